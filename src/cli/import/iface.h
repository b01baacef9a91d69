/* From the iface that a node record is bound to, to an address of this host. */
#pragma once

#include <jansson.h>

#include "input/portal.h"

/* Leaves @source empty if @node is not bound, or cannot be. Adds to @notes what is lost. */
void iface_find_source(const json_t *node, const struct portal *portal,
		       char source[PORTAL_HOST_SIZE], json_t *notes);
