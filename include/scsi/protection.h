/* T10 protection information, type 1: the 8 bytes that follow each block. */
#pragma once

#include <stdint.h>

#include "scsi/sense.h"

#define PROTECTION_BYTES 8U

uint16_t protection_guard(const uint8_t *block, uint32_t block_size);

void protection_generate(const uint8_t *block, uint32_t block_size, uint64_t lba,
			 uint8_t tuple[PROTECTION_BYTES]);

/*
 * ASC_NONE, ASC_GUARD_CHECK_FAILED or ASC_REFERENCE_TAG_CHECK_FAILED. An application tag of 0xffff
 * marks a block that was never written with protection, and turns the checks off.
 */
enum scsi_sense_code protection_verify(const uint8_t *block, uint32_t block_size, uint64_t lba,
				       const uint8_t tuple[PROTECTION_BYTES]);
