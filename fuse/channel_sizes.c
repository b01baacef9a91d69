/* How large FUSE messages may be, for the memory that a queue has. */
#include "channel_sizes.h"

#include "base/arena.h"
#include "base/bytes.h"

#define TRANSFER_MAX_BYTES MIB /* the kernel's own limit */
#define READ_AHEAD_MAX_BYTES (4 * MIB)

struct channel_sizes channel_sizes_choose(const struct volume_info *info, size_t memory_bytes,
					  size_t page_bytes)
{
	size_t share = memory_bytes / 4 * 3;
	/* A read that is rounded out to blocks grows by one of them. */
	size_t margin = MAX(info->block_size, ARENA_PAGE_BYTES);
	size_t unit = MAX(margin, page_bytes);
	size_t room = info->max_request_bytes - MIN(margin, info->max_request_bytes);
	/* With little locked memory, smaller requests leave room for several, and to read ahead. */
	size_t wanted = MAX(MAX(share / 8, 64 * KIB), unit);
	size_t transfer = MIN(MIN(room, wanted), TRANSFER_MAX_BYTES) / unit * unit;

	return (struct channel_sizes){
		.transfer_bytes = (uint32_t)transfer,
		.message_bytes = transfer + margin,
		.read_ahead_bytes = MIN(share / 2, READ_AHEAD_MAX_BYTES),
	};
}
