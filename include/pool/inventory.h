/* Asks a target which of its LUNs are disks. */
#pragma once

#include "pool/pool.h"

/* @fault is NULL on success, and then the receiver frees @luns. */
typedef void inventory_done(void *context, uint32_t *luns, size_t count, const struct fault *fault);

/* Unless this returns an error, @done runs once, soon after @patience_ms without an answer. */
int inventory_start(struct pool *pool, uint32_t patience_ms, inventory_done *done, void *context,
		    struct fault *fault);
