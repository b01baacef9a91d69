/* open-iscsi's node records. */
#pragma once

#include <jansson.h>

#include "base/fault.h"

/* Not one of open-iscsi's keys: where the record came from. */
#define RECORD_FILE "file"

/*
 * Adds to the array @records an object of keys and values for each record in the file or tree at
 * @path, in order of their paths. Keys that are unset are left out. -ENOENT if nothing is there.
 */
int records_read(const char *path, json_t *records, struct fault *fault);
