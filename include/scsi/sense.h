/* Sense data: reading it, making it, and putting it in words. */
#pragma once

#include <stddef.h>

#include "scsi/command.h"

#define SCSI_FIXED_SENSE_BYTES 18

enum scsi_sense_key {
	SENSE_NONE = 0x0,
	SENSE_RECOVERED_ERROR = 0x1,
	SENSE_NOT_READY = 0x2,
	SENSE_MEDIUM_ERROR = 0x3,
	SENSE_HARDWARE_ERROR = 0x4,
	SENSE_ILLEGAL_REQUEST = 0x5,
	SENSE_UNIT_ATTENTION = 0x6,
	SENSE_DATA_PROTECT = 0x7,
	SENSE_ABORTED_COMMAND = 0xb,
};

/* The additional sense code in the high byte, and its qualifier in the low one. */
enum scsi_sense_code {
	ASC_NONE = 0x0000,
	ASC_BECOMING_READY = 0x0401,
	ASC_START_REQUIRED = 0x0402,
	ASC_PORT_IN_TRANSITION = 0x040a,
	ASC_PORT_STANDBY = 0x040b,
	ASC_PORT_UNAVAILABLE = 0x040c,
	ASC_PORT_OFFLINE = 0x0412,
	ASC_ALLOCATING_SPACE = 0x0414,
	ASC_COMMUNICATION_FAILURE = 0x0800,
	ASC_WRITE_ERROR = 0x0c00,
	ASC_INVALID_FIELD_IN_COMMAND_UNIT = 0x0e03,
	ASC_GUARD_CHECK_FAILED = 0x1001,
	ASC_APPLICATION_TAG_CHECK_FAILED = 0x1002,
	ASC_REFERENCE_TAG_CHECK_FAILED = 0x1003,
	ASC_READ_ERROR = 0x1100,
	ASC_PARAMETER_LIST_LENGTH = 0x1a00,
	ASC_INVALID_OPCODE = 0x2000,
	ASC_LBA_OUT_OF_RANGE = 0x2100,
	ASC_INVALID_FIELD_IN_CDB = 0x2400,
	ASC_LUN_NOT_SUPPORTED = 0x2500,
	ASC_INVALID_FIELD_IN_PARAMETERS = 0x2600,
	ASC_INVALID_RELEASE = 0x2604,
	ASC_WRITE_PROTECTED = 0x2700,
	ASC_OUT_OF_SPACE = 0x2707,
	ASC_MEDIUM_CHANGED = 0x2800,
	ASC_POWER_ON_OR_RESET = 0x2900,
	ASC_LUN_RESET = 0x2903,
	ASC_MODE_PARAMETERS_CHANGED = 0x2a01,
	ASC_RESERVATIONS_PREEMPTED = 0x2a03,
	ASC_RESERVATIONS_RELEASED = 0x2a04,
	ASC_REGISTRATIONS_PREEMPTED = 0x2a05,
	ASC_ACCESS_STATE_CHANGED = 0x2a06,
	ASC_CAPACITY_CHANGED = 0x2a09,
	ASC_COMMANDS_CLEARED = 0x2f00,
	ASC_SPACE_IS_LOW = 0x3807,
	ASC_SAVING_NOT_SUPPORTED = 0x3900,
	ASC_MEDIUM_NOT_PRESENT = 0x3a00,
	ASC_INQUIRY_DATA_CHANGED = 0x3f03,
	ASC_LUNS_CHANGED = 0x3f0e,
	ASC_INTERNAL_FAILURE = 0x4400,
	ASC_NO_REGISTRATION_RESOURCES = 0x5504,
};

struct scsi_sense {
	uint8_t key;
	uint16_t code;
	bool has_information;
	bool deferred;	      /* it is about an earlier command */
	uint64_t information; /* for most errors of a disk, the first bad block */
};

/* Fixed or descriptor format. What is missing or malformed reads as zero. */
struct scsi_sense scsi_sense_parse(const uint8_t *data, size_t length);

/* The target could not complete a write that it had acknowledged from its cache. */
static inline bool scsi_sense_is_lost_write(struct scsi_sense sense)
{
	return sense.deferred && sense.key != SENSE_RECOVERED_ERROR;
}

/* Fixed format. */
void scsi_sense_encode(struct scsi_sense sense, uint8_t data[SCSI_FIXED_SENSE_BYTES]);

#define SCSI_RESULT_TEXT_SIZE 160

/* Such as "medium error: unrecovered read error (03/11/00)". Returns @text. */
const char *scsi_result_describe(const struct scsi_result *result,
				 char text[SCSI_RESULT_TEXT_SIZE]);

/* What a result asks of the initiator. */
enum scsi_verdict {
	SCSI_SUCCEEDED,
	SCSI_ATTENTION,	 /* not run; something changed, which the sense code tells */
	SCSI_TRY_LATER,	 /* not run; the target is busy or is getting ready */
	SCSI_TRY_AGAIN,	 /* interrupted; worth a few more tries */
	SCSI_OTHER_PORT, /* not run; this port is on standby or unavailable */
	SCSI_NO_LUN,
	SCSI_CONFLICT, /* with a reservation */
	SCSI_UNSUPPORTED,
	SCSI_READ_ONLY,
	SCSI_FULL,
	SCSI_CORRUPT, /* protection information did not match */
	SCSI_FAILED,
};

/* Also gives the sense, which is all zero unless the status was CHECK CONDITION. */
enum scsi_verdict scsi_result_judge(const struct scsi_result *result, struct scsi_sense *sense);
