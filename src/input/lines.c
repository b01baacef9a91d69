/* Small text files, as editors on any system save them. */
#include "input/lines.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

#define BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static void copy_lines(char *to, const char *from)
{
	char last = '\n';

	if (text_starts_with(from, BOM))
		from += strlen(BOM);
	for (; *from; from++) {
		if (from[0] == '\r' && from[1] == '\n')
			continue;
		last = *from == '\r' ? '\n' : *from;
		*to++ = last;
	}
	if (last != '\n')
		*to++ = '\n';
	*to = '\0';
}

int lines_read(const char *path, size_t limit_bytes, char **text, struct fault *fault)
{
	char *bytes;
	size_t length;
	int error = file_read(path, limit_bytes, &bytes, &length, fault);

	if (error) {
		fault->kind = FAULT_USAGE;
		return error;
	}
	if (strlen(bytes) != length)
		error = fault_set(fault, FAULT_USAGE,
				  "%s has NUL bytes, as UTF-16 does; save it as UTF-8", path);
	else if ((*text = malloc(length + 2)))
		copy_lines(*text, bytes);
	else
		error = fault_out_of_memory(fault);
	explicit_bzero(bytes, length);
	free(bytes);
	return error;
}

size_t blank_length(const char *text)
{
	if (text_starts_with(text, NO_BREAK_SPACE))
		return strlen(NO_BREAK_SPACE);
	return isspace((unsigned char)*text) ? 1 : 0;
}

char *line_trim(char *line)
{
	while (blank_length(line))
		line += blank_length(line);
	char *end = line;

	for (char *at = line; *at;) {
		if (blank_length(at))
			at += blank_length(at);
		else
			end = ++at;
	}
	*end = '\0';
	return line;
}

bool line_split(char *line, char **key, char **value)
{
	char *equals = strchr(line, '=');

	if (!equals)
		return false;
	*equals = '\0';
	*key = line_trim(line);
	*value = line_trim(equals + 1);
	return **key != '#';
}
