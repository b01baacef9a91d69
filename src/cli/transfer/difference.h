/* Finds where two buffers differ. NULL stands for a buffer of zeros. */
#pragma once

#include <stdint.h>

struct compared {
	const uint8_t *wanted;
	const uint8_t *present;
	uint64_t length;
	uint64_t offset; /* of both on the disk, whose blocks they need not line up with */
	uint32_t block_bytes;
};

struct difference {
	uint64_t at;
	uint64_t length;
};

/* Returns @length if they are equal. */
uint64_t difference_first_byte(const uint8_t *one, const uint8_t *other, uint64_t length);

/*
 * The next run of differing blocks, in which all or none are to become zeros. If there is none, it
 * is empty and at the end. Reads nothing before @from.
 */
struct difference difference_next(const struct compared *compared, uint64_t from);
