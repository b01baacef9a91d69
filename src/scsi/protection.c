/* T10 protection information, type 1. */
#include "scsi/protection.h"

#include <isa-l/crc.h>

#include "base/bytes.h"

#define APPLICATION_TAG_ESCAPE 0xffff

uint16_t protection_guard(const uint8_t *block, uint32_t block_size)
{
	return crc16_t10dif(0, block, block_size);
}

void protection_generate(const uint8_t *block, uint32_t block_size, uint64_t lba,
			 uint8_t tuple[PROTECTION_BYTES])
{
	put_be16(tuple, protection_guard(block, block_size));
	put_be16(tuple + 2, 0);
	put_be32(tuple + 4, (uint32_t)lba);
}

enum scsi_sense_code protection_verify(const uint8_t *block, uint32_t block_size, uint64_t lba,
				       const uint8_t tuple[PROTECTION_BYTES])
{
	if (get_be16(tuple + 2) == APPLICATION_TAG_ESCAPE)
		return ASC_NONE;
	if (get_be16(tuple) != protection_guard(block, block_size))
		return ASC_GUARD_CHECK_FAILED;
	return get_be32(tuple + 4) == (uint32_t)lba ? ASC_NONE : ASC_REFERENCE_TAG_CHECK_FAILED;
}
