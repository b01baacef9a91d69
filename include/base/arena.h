/*
 * Contiguous buffers, in whole pages, from memory that was registered once. One thread only.
 * Every buffer is charged to an account, and to that account's parents. An account that has
 * siblings may hold no more than it leaves free, so that no volume or client, however long it
 * keeps its buffers, leaves the others without. One that holds nothing may always ask for one.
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
	size_t leaves_bytes;  /* it gets nothing that would leave the arena less room than this */
	size_t staging_bytes; /* what snapshots hold of it; they do the counting */
	unsigned int children;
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

/* For memory that has pages only at its start. Shares and limits go by all of it regardless. */
struct arena_backing {
	/* A request did not fit the backed part. It may not call the arena. */
	void (*ran_short)(struct arena_backing *backing);
};

void arena_set_backing(struct arena *arena, struct arena_backing *backing);
/* Buffers come from the first @bytes only. None is out beyond them. */
void arena_set_backed(struct arena *arena, size_t bytes);
/* Where the highest buffer ended that has been out since the last call. */
size_t arena_take_high_water(struct arena *arena);

/* The account that may hold all of the arena, and is the parent of the others. */
struct arena_account *arena_root(struct arena *arena);
void arena_account_init(struct arena_account *account, struct arena_account *parent,
			size_t limit_bytes);
/* It holds nothing. */
void arena_account_fini(struct arena_account *account);
/* What it holds already may be more. */
void arena_set_limit(struct arena_account *account, size_t limit_bytes);
/* How much more its limit and its share let it hold. */
size_t arena_room(const struct arena_account *account);

/*
 * Returns a page-aligned buffer, or NULL if there is no room or others are waiting for it. On
 * NULL a @waiter, if given, is queued and later granted the buffer. @bytes is more than 0 and
 * within the arena's size.
 */
void *arena_get(struct arena_account *account, size_t bytes, struct arena_waiter *waiter);

/* Gives back a buffer, or any run of whole pages in one. @bytes is rounded up to pages. */
void arena_put(struct arena_account *account, void *buffer, size_t bytes);

/* Harmless on a waiter that is not queued. */
void arena_cancel(struct arena_waiter *waiter);
