/* Small files of JSON. */
#include "base/json_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static int read_json(const char *path, size_t limit_bytes, json_t **document, struct fault *fault)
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
	return JSON_FILE_DAMAGED;
}

int json_file_load(const char *path, size_t limit_bytes, int newest_version, json_t **document,
		   struct fault *fault)
{
	int error = read_json(path, limit_bytes, document, fault);
	json_int_t version = json_integer_value(json_object_get(*document, "version"));

	if (error || (version >= 1 && version <= newest_version))
		return error;
	json_decref(*document);
	*document = NULL;
	if (version < 1) {
		fault_set(fault, FAULT_IO, "%s has no version", path);
		return JSON_FILE_DAMAGED;
	}
	fault_set(fault, FAULT_USAGE,
		  "%s has version %lld, from a later release; install that again", path, version);
	return JSON_FILE_TOO_NEW;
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
