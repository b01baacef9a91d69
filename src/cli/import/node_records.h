/* open-iscsi's node records. */
#pragma once

#include <jansson.h>

#include "base/fault.h"

/* Not open-iscsi's keys: where a node record came from, and why that file cannot be read. */
#define NODE_FILE "file"
#define NODE_ERROR "error"
#define NODE_ERROR_KIND "error_kind"

/* Beginnings of its keys. */
#define NODE_AUTH "node.session.auth."
#define NODE_CONNECTION "node.conn[0]."

#define NODE_TRANSPORT "iface.transport_name"

/*
 * Adds to the array @nodes an object of keys and values for each node record in the file or tree at
 * @path, in order of their paths. Keys that are unset are left out. Fails if @path itself cannot be
 * read; a file below it that cannot becomes a node record with NODE_ERROR.
 */
int node_records_read(const char *path, json_t *nodes, struct fault *fault);
