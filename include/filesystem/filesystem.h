/* Looking at a disk, and making and growing a filesystem on it. These calls block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define FILESYSTEM_TYPE_SIZE 32

/* From filesystem_probe(): it has no signature, and is not blank either. */
#define FILESYSTEM_UNKNOWN_DATA (-ENOMSG)

/*
 * Gives the type of the filesystem on @device, or "" if it has no signature, and zeros at its ends
 * and in samples. Anything else is an error: a partition table, another signature, data that
 * nothing recognises, or a failed read.
 */
int filesystem_probe(const char *device, char type[FILESYSTEM_TYPE_SIZE], struct fault *fault);

struct blank_check {
	/* The length of the extent at @offset. If unknown, UINT64_MAX and no hole. */
	uint64_t (*find_extent)(const void *context, uint64_t offset, bool *is_hole);
	const void *context;
	uint64_t budget_bytes; /* of reading */
	uint64_t unseen_bytes; /* the result: what is left at the end, once the budget is spent */
};

/* Reads all that is no hole, from the start. Any byte but zero is an error. */
int filesystem_check_blank(const char *device, struct blank_check *check, struct fault *fault);

int filesystem_make(const char *device, const char *type, bool overwrites, struct fault *fault);

/* Makes the ext4 or XFS that is mounted on @directory fill @device. */
int filesystem_grow(const char *device, const char *directory, const char *type,
		    struct fault *fault);
