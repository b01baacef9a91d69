/* The requests and replies of docs/reference/back-ends.md. */
#pragma once

#include "input/portal.h"
#include "pool_changes.h"

/* Where initiators are told to find the disks. */
struct pool_address {
	const char *target_name;
	const struct portal *portals;
	unsigned int portal_count;
};

/* Blocks. These return a reply without its version, or NULL if memory is short. */
json_t *pool_protocol_answer(struct disk_pool *pool, const struct pool_address *address,
			     json_t *message);
json_t *pool_protocol_error(enum pool_reason reason, const struct fault *fault);
