/* What the model target says about its disks. */
#include "target.h"

static uint8_t serial_of(unsigned int lun, bool is_stranger)
{
	return (uint8_t)((is_stranger ? 'x' : 'a') + lun);
}

bool description_is_of(unsigned int lun, const struct volume_info *info)
{
	return (uint8_t)info->identity.serial[0] == serial_of(lun, false);
}

static int answer_page(uint8_t serial, uint8_t page, uint8_t *answer)
{
	static const uint8_t pages[] = { SCSI_VPD_SUPPORTED, SCSI_VPD_SERIAL, SCSI_VPD_BLOCK_LIMITS,
					 SCSI_VPD_PROVISIONING };
	uint8_t length = 4;

	answer[1] = page;
	if (page == SCSI_VPD_SUPPORTED) {
		length -= target.lacks_provisioning_page;
		memcpy(answer + 4, pages, length);
	} else if (page == SCSI_VPD_SERIAL) {
		static const char random_part[] = "0123456789abcdef";

		memset(answer + 4, serial, length);
		memcpy(answer + 4 + length, random_part, sizeof(random_part) - 1);
		length += target.has_weak_identity ? 0 : (uint8_t)(sizeof(random_part) - 1);
	} else if (page == SCSI_VPD_BLOCK_LIMITS) {
		length = 60;
		put_be32(answer + 8, target.max_transfer_blocks);
		put_be32(answer + 20, target.max_transfer_blocks);
		put_be32(answer + 28, target.unmap_granularity_blocks);
		put_be64(answer + 36, target.max_transfer_blocks);
	} else if (page == SCSI_VPD_PROVISIONING && !target.lacks_provisioning_page) {
		answer[5] = target.is_thin ? 0xc4 : 0;
	} else {
		return -1;
	}
	answer[3] = length;
	return 4 + length;
}

static int answer_action(const struct disk *disk, uint8_t action, uint8_t *answer)
{
	if (action == SCSI_ACTION_READ_CAPACITY_16) {
		put_be64(answer, disk->blocks - 1);
		put_be32(answer + 8, BLOCK_BYTES);
		answer[14] = target.is_thin ? 0xc0 : 0;
		return 32;
	}
	if (action != SCSI_ACTION_GET_LBA_STATUS || !target.reports_holes)
		return -1;
	put_be32(answer, 20);
	put_be32(answer + 16, (uint32_t)disk->blocks);
	answer[20] = 1;
	return 24;
}

int description_answer(unsigned int lun, bool is_stranger, const uint8_t cdb[SCSI_CDB_BYTES],
		       uint8_t answer[ANSWER_BYTES])
{
	memset(answer, 0, 64);
	switch (cdb[0]) {
	case SCSI_TEST_UNIT_READY:
		return 0;
	case SCSI_INQUIRY:
		if (cdb[1] & 1)
			return answer_page(serial_of(lun, is_stranger), cdb[2], answer);
		memcpy(answer + 8, target.kind->vendor, 8);
		return 36;
	case SCSI_MODE_SENSE_6:
		answer[0] = 23;
		answer[2] = target.has_fua ? 0x10 : 0;
		answer[4] = SCSI_MODE_PAGE_CACHING;
		answer[5] = 18;
		answer[6] = target.has_write_cache ? 0x04 : 0;
		return 24;
	case SCSI_SERVICE_ACTION_IN:
		return answer_action(&disks[lun], cdb[1], answer);
	default:
		return -1;
	}
}
