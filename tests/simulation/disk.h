/*
 * A model disk, and the record that it is judged by. Each request has a number, and a write fills
 * each grain that it covers with that number. Numbers rise in the order in which writes must land.
 */
#pragma once

#include "world.h"

#define DISK_BLOCKS 48U
#define GRAIN_BYTES 128U
#define GRAINS_PER_BLOCK (BLOCK_BYTES / GRAIN_BYTES)
#define DISK_GRAINS (DISK_BLOCKS * GRAINS_PER_BLOCK)

enum disk_health { DISK_WELL, DISK_SLOW, DISK_HUNG, DISK_UNMAPPED };

struct disk {
	uint64_t blocks; /* as reported */
	enum disk_health health;
	bool is_swapped; /* its LUN leads to another disk */
	bool has_deferred_error;
	bool is_in_disorder; /* by a best effort, so the order of writes is not judged */
	uint64_t identified_ns;
	uint64_t
		stranger_used_ns; /* when the other disk last took a read or a flush in its place */
	uint64_t first_write_ns;

	/* For each grain, the number of a request; 0 stands for zeros. */
	uint32_t cached[DISK_GRAINS];
	uint32_t stable[DISK_GRAINS];
	uint32_t acknowledged[DISK_GRAINS]; /* the newest write or zeroing that was */
	uint32_t zeroed[DISK_GRAINS];	    /* the newest request that may have left zeros */
	uint32_t last_number;
};

struct block_range {
	uint64_t lba;
	uint32_t blocks;
};

extern struct disk disks[WORLD_LUNS];

void grain_fill(const struct disk *disk, uint8_t *grain, uint32_t index, uint32_t number);
/* The number in a grain, whose bytes must belong at @index of this disk. */
uint32_t grain_number(const struct disk *disk, const uint8_t *grain, uint32_t index,
		      const char *where);
/* Whether a grain with @number is at least as new as @floor. */
bool grain_is_current(const struct disk *disk, uint32_t index, uint32_t number, uint32_t floor);

void disk_read(const struct disk *disk, struct block_range range, uint8_t *data);
/* Into the cache. NULL writes zeros. */
void disk_write(struct disk *disk, struct block_range range, const uint8_t *data);
void disk_make_stable(struct disk *disk, struct block_range range);
/* The grain may not be older than what was acknowledged. */
void disk_check_grain(const struct disk *disk, uint32_t index);
