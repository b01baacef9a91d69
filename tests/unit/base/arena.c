/* The page allocator, its accounts, and the order in which waiters are served. */
#include "base/arena.h"

#include <criterion/criterion.h>
#include <string.h>

#define PAGE ((size_t)ARENA_PAGE_BYTES)
#define PAGES 200

static _Alignas(ARENA_PAGE_BYTES) uint8_t memory[PAGES * PAGE];
static struct scheduler scheduler;
static struct arena *arena;
static struct arena_account *root;

struct taker {
	struct arena_waiter waiter;
	void *buffer;
};

static void take(struct arena_waiter *waiter, void *buffer)
{
	container_of(waiter, struct taker, waiter)->buffer = buffer;
}

static void set_up(void)
{
	scheduler_init(&scheduler, 0, 1);
	arena = arena_new(&scheduler, memory, sizeof(memory));
	root = arena_root(arena);
}

static void tear_down(void)
{
	arena_free(arena);
}

TestSuite(arena, .init = set_up, .fini = tear_down);

Test(arena, buffers_never_overlap_and_all_come_back)
{
	struct {
		uint8_t *buffer;
		size_t bytes;
	} held[16] = { 0 };

	for (unsigned int round = 0; round < 5000; round++) {
		size_t slot = scheduler_random(&scheduler) % ARRAY_LENGTH(held);

		if (held[slot].buffer) {
			for (size_t at = 0; at < held[slot].bytes; at += PAGE)
				cr_assert_eq(held[slot].buffer[at], slot);
			arena_put(root, held[slot].buffer, held[slot].bytes);
		}
		held[slot].bytes = 1 + scheduler_random(&scheduler) % (70 * PAGE);
		held[slot].buffer = arena_get(root, held[slot].bytes, NULL);
		for (size_t at = 0; held[slot].buffer && at < held[slot].bytes; at += PAGE)
			held[slot].buffer[at] = (uint8_t)slot;
	}
	for (size_t slot = 0; slot < ARRAY_LENGTH(held); slot++)
		if (held[slot].buffer)
			arena_put(root, held[slot].buffer, held[slot].bytes);
	cr_assert_eq(arena_get(root, sizeof(memory), NULL), memory);
}

Test(arena, the_tail_of_a_buffer_can_be_given_back)
{
	uint8_t *buffer = arena_get(root, sizeof(memory), NULL);

	arena_put(root, buffer + 2 * PAGE, sizeof(memory) - 2 * PAGE);
	cr_assert_eq(root->held_bytes, 2 * PAGE);
	cr_assert_eq(arena_get(root, 1, NULL), memory + 2 * PAGE);
}

Test(arena, small_requests_do_not_starve_a_large_one)
{
	struct taker large = { .waiter.granted = take };
	void *first = arena_get(root, PAGE, NULL);

	cr_assert_null(arena_get(root, sizeof(memory), &large.waiter));
	cr_assert_null(arena_get(root, PAGE, NULL));
	arena_put(root, first, PAGE);
	cr_assert_null(large.buffer, "it was granted from inside arena_put()");
	scheduler_run_deferred(&scheduler);
	cr_assert_eq(large.buffer, memory);
}

Test(arena, an_account_at_its_limit_holds_up_nobody_else)
{
	struct taker stuck = { .waiter.granted = take };
	struct arena_account greedy, modest;

	arena_account_init(&greedy, root, 10 * PAGE);
	arena_account_init(&modest, root, 10 * PAGE);
	cr_assert_not_null(arena_get(&greedy, 10 * PAGE, NULL));
	cr_assert_null(arena_get(&greedy, PAGE, &stuck.waiter));

	void *buffer = arena_get(&modest, PAGE, NULL);

	cr_assert_not_null(buffer);
	arena_put(&modest, buffer, PAGE);
	scheduler_run_deferred(&scheduler);
	cr_assert_null(stuck.buffer);
	cr_assert_not_null(arena_get(&modest, PAGE, NULL));
}

Test(arena, a_cancelled_waiter_lets_the_next_one_through)
{
	struct taker large = { .waiter.granted = take }, small = { .waiter.granted = take };

	cr_assert_not_null(arena_get(root, PAGE, NULL));
	cr_assert_null(arena_get(root, sizeof(memory), &large.waiter));
	cr_assert_null(arena_get(root, PAGE, &small.waiter));
	arena_cancel(&large.waiter);
	scheduler_run_deferred(&scheduler);
	cr_assert_null(large.buffer);
	cr_assert_eq(small.buffer, memory + PAGE);
}

static size_t take_all_it_may(struct arena_account *account)
{
	while (arena_get(account, PAGE, NULL))
		continue;
	return account->held_bytes / PAGE;
}

Test(arena, an_account_with_siblings_leaves_as_much_as_it_holds)
{
	struct arena_account accounts[3];

	for (size_t i = 0; i < ARRAY_LENGTH(accounts); i++)
		arena_account_init(&accounts[i], root, SIZE_MAX);
	cr_assert_eq(take_all_it_may(&accounts[0]), PAGES / 2);
	cr_assert_eq(take_all_it_may(&accounts[1]), PAGES / 4);
	cr_assert_not_null(arena_get(&accounts[2], PAGES / 4 * PAGE, NULL), "it held nothing");
}

Test(arena, an_account_gets_all_once_its_sibling_has_gone)
{
	struct taker waiting = { .waiter.granted = take };
	struct arena_account staying, leaving;

	arena_account_init(&staying, root, SIZE_MAX);
	arena_account_init(&leaving, root, SIZE_MAX);
	take_all_it_may(&staying);
	cr_assert_null(arena_get(&staying, PAGE, &waiting.waiter));
	arena_account_fini(&leaving);
	scheduler_run_deferred(&scheduler);
	cr_assert_not_null(waiting.buffer);
	cr_assert_eq(take_all_it_may(&staying), PAGES);
}

static unsigned int shortages;

static void count_shortage(struct arena_backing *backing)
{
	shortages++;
}

Test(arena, only_backed_pages_are_handed_out_and_a_waiter_needs_no_more_of_them)
{
	struct arena_backing backing = { count_shortage };
	struct taker first = { .waiter.granted = take }, second = { .waiter.granted = take };

	arena_set_backing(arena, &backing);
	arena_set_backed(arena, 8 * PAGE);
	cr_assert(arena_get(root, 8 * PAGE, NULL) == memory && shortages == 0);
	cr_assert(!arena_get(root, PAGE, NULL) && shortages == 1);
	cr_assert_null(arena_get(root, 6 * PAGE, &first.waiter));
	cr_assert_null(arena_get(root, 6 * PAGE, &second.waiter));

	arena_put(root, memory, 8 * PAGE);
	scheduler_run_deferred(&scheduler);
	cr_assert(first.buffer == memory && !second.buffer);
	arena_set_backed(arena, 16 * PAGE);
	scheduler_run_deferred(&scheduler);
	cr_assert_eq(second.buffer, memory + 6 * PAGE);
}

Test(arena, high_water_counts_a_buffer_for_as_long_as_it_is_out)
{
	void *low = arena_get(root, 3 * PAGE, NULL), *high = arena_get(root, 70 * PAGE, NULL);

	cr_assert_eq(arena_take_high_water(arena), 73 * PAGE);
	arena_put(root, high, 70 * PAGE);
	cr_assert_eq(arena_take_high_water(arena), 73 * PAGE);
	cr_assert_eq(arena_take_high_water(arena), 3 * PAGE);
	arena_put(root, low, 3 * PAGE);
	cr_assert_eq(arena_take_high_water(arena), 3 * PAGE);
	cr_assert_eq(arena_take_high_water(arena), 0);
}
