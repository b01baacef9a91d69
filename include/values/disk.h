/* What a volume knows of its disk. Plain values, safe to copy anywhere. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "values/options.h"

#define VOLUME_IDENTITY_SIZE 264

/* What tells this disk from another. Printable ASCII, possibly empty. */
struct volume_identity {
	/* The best on VPD page 0x83, such as "naa.6001...". */
	char designator[VOLUME_IDENTITY_SIZE];
	char serial[VOLUME_IDENTITY_SIZE];
};

struct volume_info {
	uint64_t size_bytes; /* only ever grows */
	uint32_t block_size;
	uint32_t physical_block_size;
	uint32_t trim_granularity; /* in bytes: a smaller trim frees nothing. 0 if not stated */
	/* The longest read or write. The queue's memory holds four buffers of this size. */
	uint32_t max_request_bytes;
	bool read_only; /* asked for, or write-protected */
	bool can_trim;
	bool can_map_holes;
	bool can_zero_fast; /* zeroing moves no payload */
	bool rotational;
	bool protection;    /* T10 protection information is generated and verified */
	bool weak_identity; /* see disk_identity_is_weak() */
	bool is_twin;	    /* another disk, which was there first, is known to report the same */
	struct volume_identity identity;
	char vendor[9];
	char model[17];
};

/* A digest of strings, as 32 hex digits. Stored files are named by these. */
#define DIGEST_TEXT_SIZE 33

void digest_of(char text[DIGEST_TEXT_SIZE], const char *const *parts, size_t count);
/* Its first 64 bits. */
uint64_t digest_number(const char text[DIGEST_TEXT_SIZE]);

/*
 * The one rule for "the same disk": two are the same if their keys are. A weak identity counts only
 * together with the target's name and the LUN. One target has many portals, so they prove nothing.
 */
void disk_key(const struct volume_info *info, const char *target_name, uint32_t lun,
	      char key[DIGEST_TEXT_SIZE]);

struct disk_keys {
	unsigned int count;
	char keys[PATHS_MAX][DIGEST_TEXT_SIZE];
};

/* Its key under each name that @options reach it by, in sorted order and without repeats. */
void disk_find_keys(const struct volume_info *info, const struct volume_options *options,
		    struct disk_keys *keys);
bool disk_keys_include(const struct disk_keys *keys, const char *key);

/* Shared by every volume on one disk in this process. */
struct disk_activity {
	_Atomic uint64_t writes;
	_Atomic uint64_t resets;
	_Atomic bool has_lost_write; /* a reader has heard of one, for the writer */
};

/*
 * Whether the identity could be a default, which other disks report too. It is, unless it has the
 * form of a registered name or is too long and varied to come about twice.
 */
bool disk_identity_is_weak(const struct volume_info *info);
