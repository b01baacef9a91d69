/*
 * Contiguous buffers, in whole pages, from memory that was registered once. One thread only.
 * Every buffer is charged to an account, and to that account's parents, so that no volume or
 * client can hold all of the memory.
 */
#pragma once

#include <stdint.h>

#include "base/scheduler.h"

#define ARENA_PAGE_BYTES 4096U

struct arena;

struct arena_account {
	struct arena *arena;
	struct arena_account *parent;
	size_t limit_bytes;
	size_t held_bytes;
	bool contended; /* a waiter needs room here, and later requests queue behind it */
};

/* Zero it and set @granted. */
struct arena_waiter {
	/* Called from a deferred call, never from inside an arena function. */
	void (*granted)(struct arena_waiter *waiter, void *buffer);
	struct arena_account *account;
	size_t bytes;
	struct list node;
};

/* @memory is page-aligned and stays the caller's. */
struct arena *arena_new(struct scheduler *scheduler, void *memory, size_t bytes);
void arena_free(struct arena *arena);

/* The account that may hold all of the arena, and is the parent of the others. */
struct arena_account *arena_root(struct arena *arena);
void arena_account_init(struct arena_account *account, struct arena_account *parent,
			size_t limit_bytes);

/*
 * Returns a page-aligned buffer, or NULL if there is no room or others are waiting for it. On
 * NULL a @waiter, if given, is queued and later granted the buffer. @bytes is more than 0 and
 * within the limit of @account and its parents.
 */
void *arena_get(struct arena_account *account, size_t bytes, struct arena_waiter *waiter);

/* Gives back a buffer, or any run of whole pages in one. @bytes is rounded up to pages. */
void arena_put(struct arena_account *account, void *buffer, size_t bytes);

/* Harmless on a waiter that is not queued. */
void arena_cancel(struct arena_waiter *waiter);
