/* The filter may cry wolf, but must never miss a write. */
#include "src/queue/write_filter.h"

#include <criterion/criterion.h>

#define PAGE ((uint64_t)ARENA_PAGE_BYTES)

static struct write_filter filter;

Test(write_filter, any_shared_block_is_seen_and_an_ended_write_leaves_nothing)
{
	struct {
		uint64_t offset, length;
	} writes[4] = { 0 };
	struct scheduler chance;
	unsigned int overlaps = 0, passes = 0;

	scheduler_init(&chance, 0, 1);
	for (unsigned int round = 0; round < 100000; round++) {
		unsigned int slot = round % ARRAY_LENGTH(writes);
		uint64_t offset = scheduler_random(&chance) % (600 * PAGE);
		uint64_t length = 1 + scheduler_random(&chance) % (18 * PAGE);
		bool shares = false;

		if (writes[slot].length)
			write_filter_count(&filter, writes[slot].offset, writes[slot].length, -1);
		for (unsigned int i = 0; i < ARRAY_LENGTH(writes); i++)
			shares |= i != slot && writes[i].length &&
				  writes[i].offset / PAGE <= (offset + length - 1) / PAGE &&
				  offset / PAGE <= (writes[i].offset + writes[i].length - 1) / PAGE;
		if (!write_filter_may_overlap(&filter, offset, length)) {
			if (shares)
				cr_assert_fail("round %u", round);
			passes++;
		}
		overlaps += shares;
		write_filter_count(&filter, offset, length, 1);
		writes[slot].offset = offset;
		writes[slot].length = length;
	}
	cr_assert(overlaps > 1000 && passes > 1000);
	for (unsigned int i = 0; i < ARRAY_LENGTH(writes); i++)
		write_filter_count(&filter, writes[i].offset, writes[i].length, -1);
	cr_assert_arr_eq(&filter, &(struct write_filter){ 0 }, sizeof(filter));
}

Test(write_filter, neighbours_need_no_search)
{
	write_filter_count(&filter, 8 * PAGE, PAGE, 1);
	cr_assert_not(write_filter_may_overlap(&filter, 7 * PAGE, PAGE));
	cr_assert_not(write_filter_may_overlap(&filter, 9 * PAGE, PAGE));
	cr_assert(write_filter_may_overlap(&filter, 7 * PAGE, PAGE + 1));
	cr_assert(write_filter_may_overlap(&filter, 9 * PAGE - 1, 1));
}
