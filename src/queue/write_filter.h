/*
 * Tells in a few steps that a range shares no page with any running write, so that the writes
 * need searching only when it might. Pages far apart share a count, so it errs, but only that way.
 */
#pragma once

#include "base/arena.h"

/* A prime, so that writes a power of two apart do not all meet. */
#define WRITE_FILTER_COUNTS 509U
/* A longer write costs more to count than a search does. */
#define WRITE_FILTER_MAX_BYTES (UINT64_C(16) * ARENA_PAGE_BYTES)

/* Start it zeroed. No block is larger than a page, so writes that share a block share a page. */
struct write_filter {
	uint32_t long_writes;
	uint32_t counts[WRITE_FILTER_COUNTS];
};

/* @change is 1 when a write starts, and -1 when it ends. Here and below, @length is not 0. */
static inline void write_filter_count(struct write_filter *filter, uint64_t offset, uint64_t length,
				      int change)
{
	uint64_t last = (offset + length - 1) / ARENA_PAGE_BYTES;

	if (length > WRITE_FILTER_MAX_BYTES) {
		filter->long_writes += (uint32_t)change;
		return;
	}
	for (uint64_t page = offset / ARENA_PAGE_BYTES; page <= last; page++)
		filter->counts[page % WRITE_FILTER_COUNTS] += (uint32_t)change;
}

static inline bool write_filter_may_overlap(const struct write_filter *filter, uint64_t offset,
					    uint64_t length)
{
	uint64_t last = (offset + length - 1) / ARENA_PAGE_BYTES;

	if (filter->long_writes || length > WRITE_FILTER_MAX_BYTES)
		return true;
	for (uint64_t page = offset / ARENA_PAGE_BYTES; page <= last; page++)
		if (filter->counts[page % WRITE_FILTER_COUNTS])
			return true;
	return false;
}
