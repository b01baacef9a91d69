/* A SCSI command and its result, as every transport carries them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SCSI_CDB_BYTES 16
#define SCSI_LUN_BYTES 8
#define SCSI_LUN_MAX 16383

enum scsi_direction { SCSI_NO_DATA, SCSI_FROM_TARGET, SCSI_TO_TARGET };

enum scsi_status {
	SCSI_GOOD = 0x00,
	SCSI_CHECK_CONDITION = 0x02,
	SCSI_BUSY = 0x08,
	SCSI_RESERVATION_CONFLICT = 0x18,
	SCSI_TASK_SET_FULL = 0x28,
	SCSI_TASK_ABORTED = 0x40,
};

struct scsi_command {
	uint8_t cdb[SCSI_CDB_BYTES];
	uint8_t lun[SCSI_LUN_BYTES]; /* as on the wire */
	enum scsi_direction direction;
	uint32_t length_bytes;
	void *buffer; /* anywhere in the target's registered memory, at any alignment */
};

struct scsi_result {
	/* The target rejected the PDU or reported a failure of its own: @status means nothing. */
	bool target_failure;
	uint8_t status;
	bool overflow;
	uint32_t transferred_bytes; /* the command's length less any underflow; never more */
	const uint8_t *sense;	    /* without iSCSI's length prefix; borrowed for the callback */
	uint32_t sense_bytes;
};

/* Peripheral addressing below 256, flat addressing from there to SCSI_LUN_MAX. */
void scsi_lun_encode(uint16_t number, uint8_t lun[SCSI_LUN_BYTES]);
/* Returns false for an address that is not a single-level LUN. */
bool scsi_lun_decode(const uint8_t lun[SCSI_LUN_BYTES], uint16_t *number);
