/* Small files of JSON. */
#include "base/json_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

int json_file_read(const char *path, size_t limit_bytes, json_t **document, struct fault *fault)
{
	json_error_t problem;
	size_t length;
	char *text;
	int error = file_read(path, limit_bytes, &text, &length, fault);

	*document = NULL;
	if (error)
		return error;
	*document = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
	explicit_bzero(text, length);
	free(text);
	if (*document)
		return 0;
	/* The parser's own words quote the text. */
	fault_set(fault, FAULT_IO, "line %d of %s is not JSON", problem.line, path);
	return -EBADMSG;
}

int json_file_write(const char *path, mode_t mode, json_t *document, enum json_file_keeping keeping,
		    struct fault *fault)
{
	char *text = json_dumps(document, JSON_INDENT(2));

	json_decref(document);
	if (!text)
		return fault_out_of_memory(fault);

	size_t length = strlen(text);

	text[length++] = '\n';

	int error = (keeping == JSON_FILE_SYNCED ? file_replace : file_replace_unsynced)(
		path, mode, text, length, fault);

	explicit_bzero(text, length);
	free(text);
	return error;
}
