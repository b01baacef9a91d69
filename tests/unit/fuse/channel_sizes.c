/* The size of FUSE messages, on hosts with pages of any size. */
#include "fuse/channel_sizes.h"

#include <criterion/criterion.h>

#include "base/bytes.h"

static uint32_t transfer_for(size_t memory_bytes, uint32_t request_bytes, size_t page_bytes)
{
	struct volume_info info = { .block_size = 512, .max_request_bytes = request_bytes };
	struct channel_sizes sizes = channel_sizes_choose(&info, memory_bytes, page_bytes);

	cr_assert_leq(sizes.message_bytes, request_bytes);
	return sizes.transfer_bytes;
}

Test(channel_sizes, a_transfer_is_whole_pages_that_fit_a_request)
{
	cr_assert_eq(transfer_for(30 * MIB, 4 * MIB, 4 * KIB), MIB);
	cr_assert_eq(transfer_for(30 * MIB, 4 * MIB, 64 * KIB), MIB);
	cr_assert_eq(transfer_for(448 * KIB, 64 * KIB, 4 * KIB), 60 * KIB);
	cr_assert_eq(transfer_for(448 * KIB, 64 * KIB, 16 * KIB), 48 * KIB);
	cr_assert_eq(transfer_for(512 * KIB, 128 * KIB, 64 * KIB), 64 * KIB);
	cr_assert_eq(transfer_for(2 * MIB, 512 * KIB, 256 * KIB), 256 * KIB);
}

Test(channel_sizes, there_is_none_if_a_page_and_a_block_do_not_fit)
{
	cr_assert_eq(transfer_for(448 * KIB, 64 * KIB, 64 * KIB), 0);
}
