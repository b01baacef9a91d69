/* Small files of JSON, which may hold secrets: their text is wiped. These calls block. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/fault.h"

#define JSON_FILE_DAMAGED (-EBADMSG)
#define JSON_FILE_TOO_NEW (-EPROTONOSUPPORT)

/*
 * Reads a stored format, whose "version" is from 1 to @newest_version. Fails as file_read() does,
 * or with one of the two above. *@document is NULL on any error.
 */
int json_file_load(const char *path, size_t limit_bytes, int newest_version, json_t **document,
		   struct fault *fault);

enum json_file_keeping { JSON_FILE_SYNCED, JSON_FILE_UNSYNCED };

/* As file_replace(). Takes the reference to @document; NULL counts as out of memory. */
int json_file_write(const char *path, mode_t mode, json_t *document, enum json_file_keeping keeping,
		    struct fault *fault);
