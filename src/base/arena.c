/* A first-fit page allocator: low pages are reused at once, so they stay in the CPU's cache. */
#include "base/arena.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"

#define WORD_BITS 64U

struct arena {
	struct scheduler *scheduler;
	uint8_t *memory;
	size_t pages;
	size_t first_free; /* no page below it is free */
	struct arena_account root;
	struct list waiters;
	struct deferred grant;
	uint64_t used[];
};

static size_t pages_of(size_t bytes)
{
	return howmany(bytes, ARENA_PAGE_BYTES);
}

/* The first page in [from, limit) that is @used, or @limit. */
static size_t find_page(const struct arena *arena, size_t from, size_t limit, bool used)
{
	while (from < limit) {
		uint64_t word = arena->used[from / WORD_BITS];
		uint64_t matches = (used ? word : ~word) >> (from % WORD_BITS);

		if (matches)
			return MIN(from + (size_t)__builtin_ctzll(matches), limit);
		from += WORD_BITS - from % WORD_BITS;
	}
	return limit;
}

static void mark_pages(struct arena *arena, size_t first, size_t count, bool used)
{
	while (count > 0) {
		size_t shift = first % WORD_BITS;
		size_t bits = MIN(count, WORD_BITS - shift);
		uint64_t mask = UINT64_MAX >> (WORD_BITS - bits) << shift;
		uint64_t *word = &arena->used[first / WORD_BITS];

		assert((*word & mask) == (used ? 0 : mask));
		*word ^= mask;
		first += bits;
		count -= bits;
	}
}

static void *take_pages(struct arena *arena, size_t count)
{
	size_t start = find_page(arena, arena->first_free, arena->pages, false);

	arena->first_free = start;
	while (start + count <= arena->pages) {
		size_t end = find_page(arena, start, start + count, true);

		if (end == start + count) {
			mark_pages(arena, start, count, true);
			return arena->memory + start * ARENA_PAGE_BYTES;
		}
		start = find_page(arena, end, arena->pages, false);
	}
	return NULL;
}

/* On NULL, *@obstacle is the account that has no room; the root stands for the pages too. */
static void *try_get(struct arena_account *account, size_t bytes, struct arena_account **obstacle)
{
	struct arena *arena = account->arena;
	size_t pages = pages_of(bytes);
	size_t charge = pages * ARENA_PAGE_BYTES;

	for (struct arena_account *level = account; level; level = level->parent) {
		assert(bytes > 0 && charge <= level->limit_bytes);
		*obstacle = level;
		if (level->contended || level->held_bytes + charge > level->limit_bytes)
			return NULL;
	}

	void *buffer = take_pages(arena, pages);

	for (struct arena_account *level = account; buffer && level; level = level->parent)
		level->held_bytes += charge;
	return buffer;
}

static void clear_contention(struct arena_account *account)
{
	for (; account; account = account->parent)
		account->contended = false;
}

/* One at a time, because a callback may cancel any other waiter. */
static bool grant_first_that_fits(struct arena *arena)
{
	list_for_each(node, &arena->waiters)
		clear_contention(container_of(node, struct arena_waiter, node)->account);
	list_for_each(node, &arena->waiters) {
		struct arena_waiter *waiter = container_of(node, struct arena_waiter, node);
		struct arena_account *obstacle = &arena->root;
		void *buffer = try_get(waiter->account, waiter->bytes, &obstacle);

		if (!buffer) {
			obstacle->contended = true;
			continue;
		}
		list_remove(node);
		/* The callback must not get its next buffer ahead of those who are still waiting.
		 */
		if (!list_is_empty(&arena->waiters))
			arena->root.contended = true;
		waiter->granted(waiter, buffer);
		return true;
	}
	return false;
}

static void grant_waiters(struct deferred *deferred)
{
	struct arena *arena = container_of(deferred, struct arena, grant);

	do
		arena->root.contended = false;
	while (grant_first_that_fits(arena));
}

struct arena *arena_new(struct scheduler *scheduler, void *memory, size_t bytes)
{
	size_t pages = bytes / ARENA_PAGE_BYTES;
	struct arena *arena =
		calloc(1, sizeof(*arena) + howmany(pages, WORD_BITS) * sizeof(arena->used[0]));

	if (!arena)
		return NULL;
	arena->scheduler = scheduler;
	arena->memory = memory;
	arena->pages = pages;
	arena->root.arena = arena;
	arena->root.limit_bytes = pages * ARENA_PAGE_BYTES;
	arena->grant.run = grant_waiters;
	list_init(&arena->waiters);
	return arena;
}

void arena_free(struct arena *arena)
{
	if (!arena)
		return;
	deferred_cancel(&arena->grant);
	free(arena);
}

struct arena_account *arena_root(struct arena *arena)
{
	return &arena->root;
}

void arena_account_init(struct arena_account *account, struct arena_account *parent,
			size_t limit_bytes)
{
	*account = (struct arena_account){
		.arena = parent->arena,
		.parent = parent,
		.limit_bytes = limit_bytes,
	};
}

void *arena_get(struct arena_account *account, size_t bytes, struct arena_waiter *waiter)
{
	struct arena *arena = account->arena;
	struct arena_account *obstacle = account;
	void *buffer = try_get(account, bytes, &obstacle);

	if (!buffer && waiter) {
		assert(!list_is_linked(&waiter->node));
		obstacle->contended = true;
		waiter->account = account;
		waiter->bytes = bytes;
		list_append(&arena->waiters, &waiter->node);
	}
	return buffer;
}

void arena_put(struct arena_account *account, void *buffer, size_t bytes)
{
	struct arena *arena = account->arena;
	size_t offset = (size_t)((uint8_t *)buffer - arena->memory);
	size_t first = offset / ARENA_PAGE_BYTES;
	size_t pages = pages_of(bytes);

	assert(offset % ARENA_PAGE_BYTES == 0 && first + pages <= arena->pages);
	mark_pages(arena, first, pages, false);
	arena->first_free = MIN(arena->first_free, first);
	for (; account; account = account->parent) {
		assert(account->held_bytes >= pages * ARENA_PAGE_BYTES);
		account->held_bytes -= pages * ARENA_PAGE_BYTES;
	}
	if (!list_is_empty(&arena->waiters))
		deferred_schedule(arena->scheduler, &arena->grant);
}

void arena_cancel(struct arena_waiter *waiter)
{
	if (!list_is_linked(&waiter->node))
		return;

	struct arena *arena = waiter->account->arena;

	list_remove(&waiter->node);
	clear_contention(waiter->account);
	deferred_schedule(arena->scheduler, &arena->grant);
}
