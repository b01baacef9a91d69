/*
 * The file of protection information beside an image, whose format docs/reference/target.md gives.
 * Every call blocks. A range of zero bytes in it stands for blocks of zeros, so it is as thin as
 * the image is.
 */
#pragma once

#include "scsi/protection.h"
#include "unit.h"

#define TUPLES_SUFFIX ".protection"

/* Sets unit->is_protected if the file is there, or if @create has it made. */
int tuples_open(struct unit *unit, bool create, struct fault *fault);

/* Makes the file describe exactly @blocks, reading from the image those that it lacks. */
int tuples_cover(struct unit *unit, uint64_t blocks, struct fault *fault);

int tuples_read(struct unit *unit, uint64_t lba, uint32_t blocks, uint8_t *tuples);
int tuples_write(struct unit *unit, uint64_t lba, uint32_t blocks, const uint8_t *tuples);

/* For a range in which every block is @block, or zeros. */
int tuples_repeat(struct unit *unit, uint64_t lba, uint32_t blocks, const uint8_t *block);
int tuples_zero(struct unit *unit, uint64_t lba, uint32_t blocks);
