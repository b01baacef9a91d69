/* What the model target says about its disks. */
#include "scsi/codes.h"
#include "world.h"

static int answer_page(const struct world *world, uint8_t serial, uint8_t page, uint8_t *answer)
{
	static const uint8_t pages[] = { SCSI_VPD_SUPPORTED, SCSI_VPD_SERIAL, SCSI_VPD_BLOCK_LIMITS,
					 SCSI_VPD_PROVISIONING };
	uint8_t length = 4;

	answer[1] = page;
	if (page == SCSI_VPD_SUPPORTED) {
		memcpy(answer + 4, pages, sizeof(pages));
	} else if (page == SCSI_VPD_SERIAL) {
		memset(answer + 4, serial, length);
	} else if (page == SCSI_VPD_BLOCK_LIMITS) {
		length = 60;
		put_be32(answer + 8, world->max_transfer_blocks);
		put_be32(answer + 20, world->max_transfer_blocks);
		put_be64(answer + 36, world->max_transfer_blocks);
	} else {
		answer[5] = world->is_thin ? 0xc4 : 0;
	}
	answer[3] = length;
	return 4 + length;
}

int description_answer(const struct world *world, unsigned int lun, bool is_impostor,
		       const uint8_t cdb[SCSI_CDB_BYTES], uint8_t answer[64])
{
	/* The vendor is how the initiator knows whether the fence waits. */
	const char *vendor = world->fence_waits ? "LIO-ORG " : "IET     ";

	memset(answer, 0, 64);
	switch (cdb[0]) {
	case SCSI_TEST_UNIT_READY:
	case SCSI_SYNCHRONIZE_CACHE_10:
		return 0;
	case SCSI_INQUIRY:
		if (cdb[1] & 1)
			return answer_page(world, (uint8_t)((is_impostor ? 'x' : 'a') + lun),
					   cdb[2], answer);
		strncpy((char *)answer + 8, vendor, 28);
		return 36;
	case SCSI_SERVICE_ACTION_IN:
		if (cdb[1] != SCSI_ACTION_READ_CAPACITY_16)
			return -1;
		put_be64(answer, world->disks[lun].blocks - 1);
		put_be32(answer + 8, BLOCK_BYTES);
		answer[14] = world->is_thin ? 0xc0 : 0;
		return 32;
	default:
		return -1;
	}
}
