/* LUN numbers on the wire. */
#include "base/bytes.h"
#include "scsi/command.h"

#define FLAT_ADDRESSING 0x4000U

void scsi_lun_encode(uint16_t number, uint8_t lun[SCSI_LUN_BYTES])
{
	put_be64(lun, (uint64_t)(number < 256 ? number : FLAT_ADDRESSING | number) << 48);
}

bool scsi_lun_decode(const uint8_t lun[SCSI_LUN_BYTES], uint16_t *number)
{
	uint16_t first_level = get_be16(lun);

	*number = first_level & SCSI_LUN_MAX;
	return get_be64(lun) << 16 == 0 && first_level <= (FLAT_ADDRESSING | SCSI_LUN_MAX);
}
