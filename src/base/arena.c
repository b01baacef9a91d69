/* A first-fit page allocator: low pages are reused at once, so they stay in the CPU's cache. */
#include "base/arena.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"

#define WORD_BITS 64U
/* The arena, a queue, a client, and a part of that client. */
#define ACCOUNT_DEPTH_MAX 4

struct arena {
	struct scheduler *scheduler;
	uint8_t *memory;
	size_t pages;
	size_t backed_pages; /* only these are handed out */
	size_t high_water_pages;
	struct arena_backing *backing;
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

/* Within one word. */
static inline void flip_bits(struct arena *arena, size_t first, size_t count, bool used)
{
	uint64_t mask = UINT64_MAX >> (WORD_BITS - count) << first % WORD_BITS;
	uint64_t *word = &arena->used[first / WORD_BITS];

	assert((*word & mask) == (used ? 0 : mask));
	*word ^= mask;
}

static void mark_pages(struct arena *arena, size_t first, size_t count, bool used)
{
	while (count > 0) {
		size_t bits = MIN(count, WORD_BITS - first % WORD_BITS);

		flip_bits(arena, first, bits, used);
		first += bits;
		count -= bits;
	}
}

static inline void *hand_out(struct arena *arena, size_t start, size_t count)
{
	arena->high_water_pages = MAX(arena->high_water_pages, start + count);
	return arena->memory + start * ARENA_PAGE_BYTES;
}

static inline void *take_pages(struct arena *arena, size_t count)
{
	size_t limit = arena->backed_pages;
	size_t start = find_page(arena, arena->first_free, limit, false);

	arena->first_free = start;
	if (count == 1 && start < limit) {
		flip_bits(arena, start, 1, true);
		return hand_out(arena, start, 1);
	}
	while (start + count <= limit) {
		size_t end = find_page(arena, start, start + count, true);

		if (end == start + count) {
			mark_pages(arena, start, count, true);
			return hand_out(arena, start, count);
		}
		start = find_page(arena, end, limit, false);
	}
	if (arena->backing && limit < arena->pages)
		arena->backing->ran_short(arena->backing);
	return NULL;
}

/* @above is the room in its parent. */
static size_t room_under(const struct arena_account *account, size_t above)
{
	size_t held = account->held_bytes;

	if (account->parent && account->parent->children > 1)
		above = (above - MIN(held, above)) / 2;
	return MIN(above, account->limit_bytes - MIN(held, account->limit_bytes));
}

/* Returns its room, and makes *@obstacle the lowest account that has none for @charge. */
static size_t find_obstacle(const struct arena_account *account, size_t charge,
			    struct arena_account **obstacle)
{
	const struct arena_account *levels[ACCOUNT_DEPTH_MAX];
	const struct arena_account *root = &account->arena->root;
	size_t room = SIZE_MAX;
	size_t depth = 0;

	for (; account; account = account->parent)
		levels[depth++] = account;
	while (depth-- > 0) {
		account = levels[depth];
		room = room_under(account, room);
		if (account->contended || (charge > room && account->held_bytes) ||
		    (account->leaves_bytes && root->held_bytes &&
		     root->held_bytes + charge + account->leaves_bytes > root->limit_bytes))
			*obstacle = (struct arena_account *)account;
	}
	return room;
}

size_t arena_room(const struct arena_account *account)
{
	struct arena_account *ignored;

	return find_obstacle(account, 0, &ignored);
}

/* The usual case: no sharing comes into it, and nobody waits. */
static bool has_plain_room(const struct arena_account *account, size_t charge)
{
	for (; account->parent; account = account->parent)
		if (account->contended || account->parent->children > 1 || account->leaves_bytes ||
		    account->held_bytes + charge > account->limit_bytes)
			return false;
	return !account->contended;
}

/* On NULL, *@obstacle is the account that has no room; the root stands for the pages too. */
static inline void *try_get(struct arena_account *account, size_t bytes,
			    struct arena_account **obstacle)
{
	struct arena *arena = account->arena;
	size_t pages = pages_of(bytes);
	size_t charge = pages * ARENA_PAGE_BYTES;

	assert(pages > 0 && pages <= arena->pages);
	*obstacle = NULL;
	if (!has_plain_room(account, charge))
		find_obstacle(account, charge, obstacle);
	if (*obstacle)
		return NULL;
	*obstacle = &arena->root;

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
		/* The callback must not get its next buffer ahead of those who still wait. */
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
	arena->backed_pages = pages;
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
		.limit_bytes = MIN(limit_bytes, parent->arena->root.limit_bytes),
	};
	parent->children++;

	size_t depth = 0;

	for (; account; account = account->parent)
		depth++;
	assert(depth <= ACCOUNT_DEPTH_MAX);
}

static void review_waiters(struct arena *arena)
{
	if (!list_is_empty(&arena->waiters))
		deferred_schedule(arena->scheduler, &arena->grant);
}

void arena_set_backing(struct arena *arena, struct arena_backing *backing)
{
	arena->backing = backing;
}

void arena_set_backed(struct arena *arena, size_t bytes)
{
	arena->backed_pages = bytes / ARENA_PAGE_BYTES;
	assert(arena->backed_pages <= arena->pages &&
	       find_page(arena, arena->backed_pages, arena->pages, true) == arena->pages);
	review_waiters(arena);
}

size_t arena_take_high_water(struct arena *arena)
{
	size_t pages = arena->high_water_pages;
	size_t words = howmany(pages, WORD_BITS);

	/* The next period begins with the buffers that are still out. */
	while (words > 0 && !arena->used[words - 1])
		words--;
	arena->high_water_pages =
		words ? words * WORD_BITS - (size_t)__builtin_clzll(arena->used[words - 1]) : 0;
	return pages * ARENA_PAGE_BYTES;
}

void arena_account_fini(struct arena_account *account)
{
	assert(account->held_bytes == 0 && account->children == 0);
	account->parent->children--;
	review_waiters(account->arena);
}

void arena_set_limit(struct arena_account *account, size_t limit_bytes)
{
	account->limit_bytes = limit_bytes;
	review_waiters(account->arena);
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
	if (pages == 1)
		flip_bits(arena, first, 1, false);
	else
		mark_pages(arena, first, pages, false);
	arena->first_free = MIN(arena->first_free, first);
	for (; account; account = account->parent) {
		assert(account->held_bytes >= pages * ARENA_PAGE_BYTES);
		account->held_bytes -= pages * ARENA_PAGE_BYTES;
	}
	review_waiters(arena);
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
