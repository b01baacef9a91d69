/* LUN numbers on the wire. */
#include "base/bytes.h"
#include "scsi/command.h"

void scsi_lun_from_address(uint32_t address, uint8_t lun[SCSI_LUN_BYTES])
{
	put_be64(lun, (uint64_t)(address & UINT16_MAX) << 48 | (uint64_t)(address >> 16) << 32);
}

uint32_t scsi_lun_address(const uint8_t lun[SCSI_LUN_BYTES])
{
	return get_be16(lun) | (uint32_t)get_be16(lun + 2) << 16;
}

void scsi_lun_encode(uint32_t number, uint8_t lun[SCSI_LUN_BYTES])
{
	scsi_lun_from_address(number > UINT8_MAX && number <= SCSI_LUN_MAX ? SCSI_LUN_FLAT | number
									   : number,
			      lun);
}

bool scsi_lun_decode(const uint8_t lun[SCSI_LUN_BYTES], uint32_t *number)
{
	*number = scsi_lun_number(scsi_lun_address(lun));
	return get_be32(lun + 4) == 0;
}
