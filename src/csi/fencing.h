/* The controller's own logins to a LUN. These calls block. */
#pragma once

#include "backend.h"

#define FENCING_OPT_OUT                                                                         \
	"; to use it all the same, set fencing: best-effort in the volume's attributes or its " \
	"class"

/* Whether @initiator is @node's own name, or that of one of its publications. */
bool fencing_is_name_of(const char *initiator, const char *node);
/* A node on the access list of @disk, which may be NULL, other than @except. NULL if none is. */
const char *fencing_find_node(const struct call *call, const json_t *disk, const char *except);

grpc_status_code fencing_measure(struct call *call, const struct backend *backend,
				 const json_t *disk, struct pairs secrets, int64_t *size_bytes);
