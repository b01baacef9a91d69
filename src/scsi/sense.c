/* Sense data, and the one place where a result is judged. */
#include "scsi/sense.h"

#include "base/bytes.h"
#include "base/list.h"
#include "base/text.h"

static const char *const key_names[16] = {
	"no sense",	  "recovered error", "not ready",      "medium error",
	"hardware error", "illegal request", "unit attention", "data protect",
	"blank check",	  "vendor specific", "copy aborted",   "aborted command",
	"reserved",	  "volume overflow", "miscompare",     "completed",
};

static const struct {
	enum scsi_sense_code code;
	const char *words;
} code_names[] = {
	{ ASC_BECOMING_READY, "the disk is becoming ready" },
	{ ASC_START_REQUIRED, "the disk has to be started" },
	{ ASC_ALLOCATING_SPACE, "the target is allocating space" },
	{ ASC_SPACE_IS_LOW, "the thin pool has reached its threshold" },
	{ ASC_PORT_IN_TRANSITION, "this port is changing its access state" },
	{ ASC_PORT_STANDBY, "this port is on standby" },
	{ ASC_PORT_UNAVAILABLE, "this port is unavailable" },
	{ ASC_PORT_OFFLINE, "this port is offline" },
	{ ASC_COMMUNICATION_FAILURE, "the target could not reach its own disk" },
	{ ASC_WRITE_ERROR, "write error" },
	{ ASC_GUARD_CHECK_FAILED, "a block does not match its checksum" },
	{ ASC_APPLICATION_TAG_CHECK_FAILED, "a block has the wrong application tag" },
	{ ASC_REFERENCE_TAG_CHECK_FAILED, "a block belongs at another address" },
	{ ASC_READ_ERROR, "unrecovered read error" },
	{ ASC_PARAMETER_LIST_LENGTH, "the parameter list has the wrong length" },
	{ ASC_INVALID_OPCODE, "the command is not supported" },
	{ ASC_LBA_OUT_OF_RANGE, "the block address is past the end of the disk" },
	{ ASC_INVALID_FIELD_IN_CDB, "invalid field in the command" },
	{ ASC_LUN_NOT_SUPPORTED, "no such LUN" },
	{ ASC_INVALID_FIELD_IN_PARAMETERS, "invalid field in the parameter list" },
	{ ASC_INVALID_RELEASE, "invalid release of a reservation" },
	{ ASC_WRITE_PROTECTED, "the disk is write-protected" },
	{ ASC_OUT_OF_SPACE, "the target has run out of space" },
	{ ASC_MEDIUM_CHANGED, "the medium may have changed" },
	{ ASC_POWER_ON_OR_RESET, "power on or reset" },
	{ ASC_LUN_RESET, "the LUN was reset" },
	{ ASC_MODE_PARAMETERS_CHANGED, "mode parameters changed" },
	{ ASC_RESERVATIONS_PREEMPTED, "the reservation was preempted" },
	{ ASC_RESERVATIONS_RELEASED, "the reservation was released" },
	{ ASC_REGISTRATIONS_PREEMPTED, "our registration was preempted" },
	{ ASC_ACCESS_STATE_CHANGED, "the ports' access states changed" },
	{ ASC_CAPACITY_CHANGED, "the capacity changed" },
	{ ASC_COMMANDS_CLEARED, "another initiator cleared our commands" },
	{ ASC_SAVING_NOT_SUPPORTED, "saving parameters is not supported" },
	{ ASC_MEDIUM_NOT_PRESENT, "no medium is present" },
	{ ASC_INQUIRY_DATA_CHANGED, "the disk's description changed" },
	{ ASC_LUNS_CHANGED, "the list of LUNs changed" },
	{ ASC_INTERNAL_FAILURE, "internal target failure" },
	{ ASC_NO_REGISTRATION_RESOURCES, "the target has no room for another registration" },
};

static void parse_descriptors(struct scsi_sense *sense, const uint8_t *data, size_t length)
{
	for (size_t at = 8; at + 12 <= length; at += 2U + data[at + 1]) {
		if (data[at] == 0) {
			sense->has_information = data[at + 2] & 0x80;
			sense->information = get_be64(data + at + 4);
			return;
		}
	}
}

struct scsi_sense scsi_sense_parse(const uint8_t *data, size_t length)
{
	struct scsi_sense sense = { 0 };
	uint8_t format = length >= 4 ? data[0] & 0x7f : 0;

	if (format == 0x70 || format == 0x71) {
		sense.key = data[2] & 0x0f;
		sense.code = length >= 14 ? get_be16(data + 12) : 0;
		sense.has_information = length >= 7 && (data[0] & 0x80);
		sense.information = sense.has_information ? get_be32(data + 3) : 0;
	} else if (format == 0x72 || format == 0x73) {
		sense.key = data[1] & 0x0f;
		sense.code = get_be16(data + 2);
		parse_descriptors(&sense, data, length);
	}
	sense.deferred = format == 0x71 || format == 0x73;
	return sense;
}

void scsi_sense_encode(struct scsi_sense sense, uint8_t data[SCSI_FIXED_SENSE_BYTES])
{
	memset(data, 0, SCSI_FIXED_SENSE_BYTES);
	data[0] = sense.deferred ? 0x71 : 0x70;
	data[2] = sense.key;
	data[7] = SCSI_FIXED_SENSE_BYTES - 8;
	put_be16(data + 12, sense.code);
	if (sense.has_information && sense.information <= UINT32_MAX) {
		data[0] |= 0x80;
		put_be32(data + 3, (uint32_t)sense.information);
	}
}

static const char *status_words(const struct scsi_result *result)
{
	if (result->target_failure)
		return "the target rejected the command, or failed while running it";
	switch (result->status) {
	case SCSI_GOOD:
		return "the target moved the wrong amount of data";
	case SCSI_BUSY:
		return "the target is busy";
	case SCSI_RESERVATION_CONFLICT:
		return "another host has reserved the LUN";
	case SCSI_TASK_SET_FULL:
		return "the target's queue is full";
	case SCSI_TASK_ABORTED:
		return "the target aborted the command";
	default:
		return "unknown status";
	}
}

const char *scsi_result_describe(const struct scsi_result *result, char text[SCSI_RESULT_TEXT_SIZE])
{
	if (result->target_failure || result->status != SCSI_CHECK_CONDITION) {
		text_format(text, SCSI_RESULT_TEXT_SIZE, "%s (status %02x)", status_words(result),
			    result->status);
		return text;
	}

	struct scsi_sense sense = scsi_sense_parse(result->sense, result->sense_bytes);
	const char *words = NULL;

	for (size_t i = 0; i < ARRAY_LENGTH(code_names); i++)
		if (code_names[i].code == sense.code)
			words = code_names[i].words;
	text_format(text, SCSI_RESULT_TEXT_SIZE, "%s%s%s%s (%02x/%02x/%02x)",
		    sense.deferred ? "deferred " : "", key_names[sense.key], words ? ": " : "",
		    words ? words : "", sense.key, sense.code >> 8, sense.code & 0xff);
	return text;
}

static enum scsi_verdict judge_not_ready(uint16_t code)
{
	/* Those that Linux waits for: something is in progress, such as a format or a rebuild. */
	static const uint16_t passing[] = { ASC_BECOMING_READY,
					    0x0404,
					    0x0405,
					    0x0406,
					    0x0407,
					    0x0408,
					    0x0409,
					    ASC_PORT_IN_TRANSITION,
					    0x0411,
					    ASC_ALLOCATING_SPACE,
					    0x041a,
					    0x041b,
					    0x041d,
					    0x0424,
					    0x0425 };

	for (size_t i = 0; i < ARRAY_LENGTH(passing); i++)
		if (code == passing[i])
			return SCSI_TRY_LATER;
	if (code == ASC_PORT_STANDBY || code == ASC_PORT_UNAVAILABLE || code == ASC_PORT_OFFLINE)
		return SCSI_OTHER_PORT;
	return SCSI_TRY_AGAIN;
}

/* The disk has tried all that it can: an unrecovered read, or a block that it cannot find. */
static bool is_bad_block(uint16_t code)
{
	return code >> 8 == 0x11 || code >> 8 == 0x13 || code >> 8 == 0x14;
}

static enum scsi_verdict judge_sense(struct scsi_sense sense)
{
	/* It is about another command, and this one did not run. */
	if (sense.deferred)
		return SCSI_TRY_AGAIN;
	if (sense.code >= ASC_GUARD_CHECK_FAILED && sense.code <= ASC_REFERENCE_TAG_CHECK_FAILED)
		return SCSI_CORRUPT;
	switch (sense.key) {
	case SENSE_RECOVERED_ERROR:
		return SCSI_SUCCEEDED;
	case SENSE_UNIT_ATTENTION:
		return SCSI_ATTENTION;
	case SENSE_NOT_READY:
		return judge_not_ready(sense.code);
	case SENSE_NONE:
	case SENSE_ABORTED_COMMAND:
		return SCSI_TRY_AGAIN;
	case SENSE_MEDIUM_ERROR:
		return is_bad_block(sense.code) ? SCSI_FAILED : SCSI_TRY_AGAIN;
	case SENSE_DATA_PROTECT:
		return sense.code == ASC_OUT_OF_SPACE ? SCSI_FULL : SCSI_READ_ONLY;
	case SENSE_ILLEGAL_REQUEST:
		if (sense.code == ASC_LUN_NOT_SUPPORTED)
			return SCSI_NO_LUN;
		return sense.code == ASC_LBA_OUT_OF_RANGE ? SCSI_FAILED : SCSI_UNSUPPORTED;
	default:
		return SCSI_FAILED;
	}
}

enum scsi_verdict scsi_result_judge(const struct scsi_result *result, struct scsi_sense *sense)
{
	*sense = (struct scsi_sense){ 0 };
	if (result->target_failure)
		return SCSI_TRY_AGAIN;
	switch (result->status) {
	case SCSI_GOOD: /* whatever sense came with it: tgt's UNMAP adds some */
		return SCSI_SUCCEEDED;
	case SCSI_CHECK_CONDITION:
		*sense = scsi_sense_parse(result->sense, result->sense_bytes);
		return judge_sense(*sense);
	case SCSI_BUSY:
	case SCSI_TASK_SET_FULL:
		return SCSI_TRY_LATER;
	case SCSI_ACA_ACTIVE:
	case SCSI_TASK_ABORTED:
		return SCSI_TRY_AGAIN;
	case SCSI_RESERVATION_CONFLICT:
		return SCSI_CONFLICT;
	default:
		return SCSI_FAILED;
	}
}
