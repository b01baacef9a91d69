/* Small files of JSON, which may hold secrets: their text is wiped. These calls block. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/fault.h"

/* As file_read(), and -EBADMSG if it is not JSON. *@document is NULL on any error. */
int json_file_read(const char *path, size_t limit_bytes, json_t **document, struct fault *fault);

enum json_file_keeping { JSON_FILE_SYNCED, JSON_FILE_UNSYNCED };

/* As file_replace(). Takes the reference to @document; NULL counts as out of memory. */
int json_file_write(const char *path, mode_t mode, json_t *document, enum json_file_keeping keeping,
		    struct fault *fault);
