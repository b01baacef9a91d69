/* How large FUSE messages may be, for the memory that a queue has. */
#pragma once

#include "values/disk.h"

struct channel_sizes {
	/* The longest read or write, in whole pages. 0 if not even one page fits. */
	uint32_t transfer_bytes;
	size_t message_bytes;
	size_t read_ahead_bytes;
};

struct channel_sizes channel_sizes_choose(const struct volume_info *info, size_t memory_bytes,
					  size_t page_bytes);
