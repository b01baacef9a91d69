/* Protection information lies between the blocks on the wire, so data with it has to be copied. */
#include "scsi/protection.h"
#include "volume_private.h"

/* For a single block, @data may be @wire itself; the same holds below. */
void bounce_protect(uint8_t *wire, const uint8_t *data, struct scsi_range range,
		    uint32_t block_size)
{
	for (uint32_t i = 0; i < range.blocks; i++) {
		protection_generate(data, block_size, range.lba + i, wire + block_size);
		memmove(wire, data, block_size);
		wire += block_size + PROTECTION_BYTES;
		data += block_size;
	}
}

uint32_t bounce_verify(uint8_t *data, const uint8_t *wire, struct scsi_range range,
		       uint32_t block_size, enum scsi_sense_code *mismatch)
{
	for (uint32_t i = 0; i < range.blocks; i++) {
		memmove(data, wire, block_size);
		*mismatch = protection_verify(data, block_size, range.lba + i, wire + block_size);
		if (*mismatch != ASC_NONE)
			return i;
		wire += block_size + PROTECTION_BYTES;
		data += block_size;
	}
	return range.blocks;
}
