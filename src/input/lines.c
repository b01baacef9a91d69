/* Small text files, as editors on any system save them. */
#include "input/lines.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define BOM "\xef\xbb\xbf"

static void copy_lines(char *to, const char *from)
{
	char last = '\n';

	if (strncmp(from, BOM, strlen(BOM)) == 0)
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

char *line_trim(char *line)
{
	while (isspace((unsigned char)*line))
		line++;
	for (size_t length = strlen(line); length && isspace((unsigned char)line[length - 1]);)
		line[--length] = '\0';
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
