/* A SCSI command and its result, as every transport carries them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SCSI_CDB_BYTES 16
#define SCSI_LUN_BYTES 8
#define SCSI_LUN_MAX 16383 /* in peripheral or flat addressing */

enum scsi_direction { SCSI_NO_DATA, SCSI_FROM_TARGET, SCSI_TO_TARGET };

enum scsi_status {
	SCSI_GOOD = 0x00,
	SCSI_CHECK_CONDITION = 0x02,
	SCSI_BUSY = 0x08,
	SCSI_RESERVATION_CONFLICT = 0x18,
	SCSI_TASK_SET_FULL = 0x28,
	SCSI_ACA_ACTIVE = 0x30,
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

#define SCSI_LUN_FLAT 0x4000U
/* The well-known LUN that only answers REPORT LUNS. */
#define SCSI_LUN_OF_LISTS 0xc101U

/*
 * An address is a LUN's first two levels as Linux prints them, the second in the upper half. It is
 * also the LUN's number, except that a flat address of one level counts without its method.
 */
static inline uint32_t scsi_lun_number(uint32_t address)
{
	return address <= (SCSI_LUN_FLAT | SCSI_LUN_MAX) ? address & SCSI_LUN_MAX : address;
}

static inline bool scsi_is_lun_number(uint64_t number)
{
	return number <= UINT32_MAX && scsi_lun_number((uint32_t)number) == number;
}

uint32_t scsi_lun_address(const uint8_t lun[SCSI_LUN_BYTES]);
void scsi_lun_from_address(uint32_t address, uint8_t lun[SCSI_LUN_BYTES]);
/* Peripheral addressing below 256, flat addressing from there to SCSI_LUN_MAX. */
void scsi_lun_encode(uint32_t number, uint8_t lun[SCSI_LUN_BYTES]);
/* Returns false for a LUN of more than four bytes, which has no number. */
bool scsi_lun_decode(const uint8_t lun[SCSI_LUN_BYTES], uint32_t *number);
