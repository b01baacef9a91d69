/* A client's own memory, offered so that an adapter can move data straight to and from it. */
#pragma once

#include <stdint.h>

#include "base/list.h"

/* Zero it, and set all above the dialer's. It belongs to one worker. */
struct memory_loan {
	const char *name; /* for the log */
	/* A shared mapping of a file, in whole pages. */
	void *memory;
	size_t bytes;
	size_t page_bytes;
	int fd;
	uint64_t file_offset;
	bool is_trusted; /* the target may hold a key to all of it */
	/* Set it before lending or reclaiming. Called once that is done, which may be at once. */
	void (*settled)(struct memory_loan *loan);

	/* The dialer's and the provider's. */
	size_t charged_bytes;
	struct list node;
	struct list pins;
};
