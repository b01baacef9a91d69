/* Rings whose counters run freely, which needs a size that is a power of two. */
#pragma once

#include <stdint.h>

/* One less than the size of the smallest such ring that holds @entries. */
static inline uint32_t ring_mask(uint32_t entries)
{
	return entries < 2 ? 0 : UINT32_MAX >> __builtin_clz(entries - 1);
}
