/* An initiator's sequence numbers, and the PDUs that it exchanges once logged in. */
#include "iscsi/session.h"

#include <stdarg.h>
#include <stdio.h>

#define SENSE_LENGTH_BYTES 2U

void sequence_observe(struct iscsi_sequence *sequence, const uint8_t *bhs)
{
	uint32_t stat_sn = get_be32(bhs + BHS_STAT_SN);
	uint32_t max_cmd_sn = get_be32(bhs + BHS_MAX_CMD_SN);
	bool uses_stat_sn =
		bhs_opcode(bhs) != ISCSI_OP_NOP_IN || bhs_itt(bhs) != ISCSI_RESERVED_TAG;

	if (uses_stat_sn && !serial_before(stat_sn, sequence->exp_stat_sn))
		sequence->exp_stat_sn = stat_sn + 1;
	/* RFC 7143, section 4.2.2.1: a window of less than nothing is to be ignored. */
	if (serial_before(max_cmd_sn + 1, get_be32(bhs + BHS_EXP_CMD_SN)))
		return;
	if (serial_before(sequence->max_cmd_sn, max_cmd_sn))
		sequence->max_cmd_sn = max_cmd_sn;
}

static void put_numbers(uint8_t *bhs, const struct iscsi_sequence *sequence)
{
	put_be32(bhs + BHS_CMD_SN, sequence->cmd_sn);
	put_be32(bhs + BHS_EXP_STAT_SN, sequence->exp_stat_sn);
}

void session_encode_immediate(uint8_t *bhs, const struct iscsi_sequence *sequence,
			      unsigned int opcode, unsigned int flags, uint32_t itt)
{
	bhs_init(bhs, opcode | ISCSI_IMMEDIATE, flags, itt);
	put_numbers(bhs, sequence);
}

void session_encode_command(uint8_t *bhs, struct iscsi_sequence *sequence, uint32_t itt,
			    const struct scsi_command *command)
{
	static const uint8_t direction_flags[] = {
		[SCSI_NO_DATA] = 0,
		[SCSI_FROM_TARGET] = ISCSI_COMMAND_READ,
		[SCSI_TO_TARGET] = ISCSI_COMMAND_WRITE,
	};

	bhs_init(bhs, ISCSI_OP_SCSI_COMMAND,
		 ISCSI_FINAL | ISCSI_COMMAND_SIMPLE | direction_flags[command->direction], itt);
	memcpy(bhs + BHS_LUN, command->lun, SCSI_LUN_BYTES);
	put_be32(bhs + BHS_EXPECTED_LENGTH, command->length_bytes);
	put_numbers(bhs, sequence);
	memcpy(bhs + BHS_CDB, command->cdb, SCSI_CDB_BYTES);
	sequence->cmd_sn++;
}

void session_encode_ping(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt)
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_NOP_OUT, ISCSI_FINAL, itt);
	put_be32(bhs + BHS_TTT, ISCSI_RESERVED_TAG);
}

static void echo_transfer_tag(uint8_t *bhs, const uint8_t *received)
{
	memcpy(bhs + BHS_LUN, received + BHS_LUN, SCSI_LUN_BYTES);
	put_be32(bhs + BHS_TTT, bhs_ttt(received));
}

void session_encode_ping_answer(uint8_t *bhs, const struct iscsi_sequence *sequence,
				const uint8_t *nop_in)
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_NOP_OUT, ISCSI_FINAL, ISCSI_RESERVED_TAG);
	echo_transfer_tag(bhs, nop_in);
}

void session_encode_lun_reset(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			      const uint8_t lun[SCSI_LUN_BYTES])
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_TMF_REQUEST,
				 ISCSI_FINAL | ISCSI_TMF_LUN_RESET, itt);
	memcpy(bhs + BHS_LUN, lun, SCSI_LUN_BYTES);
	put_be32(bhs + BHS_REFERENCED_TAG, ISCSI_RESERVED_TAG);
}

void session_encode_abort(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			  const uint8_t lun[SCSI_LUN_BYTES], uint32_t task_itt,
			  uint32_t task_cmd_sn)
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_TMF_REQUEST,
				 ISCSI_FINAL | ISCSI_TMF_ABORT_TASK, itt);
	memcpy(bhs + BHS_LUN, lun, SCSI_LUN_BYTES);
	put_be32(bhs + BHS_REFERENCED_TAG, task_itt);
	put_be32(bhs + BHS_REF_CMD_SN, task_cmd_sn);
}

void session_encode_logout(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt)
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_LOGOUT_REQUEST,
				 ISCSI_FINAL | ISCSI_LOGOUT_SESSION, itt);
}

void session_encode_text(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			 const uint8_t *previous, uint32_t data_bytes)
{
	session_encode_immediate(bhs, sequence, ISCSI_OP_TEXT_REQUEST, ISCSI_FINAL, itt);
	bhs_set_data_bytes(bhs, data_bytes);
	if (previous)
		echo_transfer_tag(bhs, previous);
	else
		put_be32(bhs + BHS_TTT, ISCSI_RESERVED_TAG);
}

bool session_decode_sense(const uint8_t *data, uint32_t data_bytes, const uint8_t **sense,
			  uint32_t *sense_bytes)
{
	*sense = NULL;
	*sense_bytes = 0;
	if (data_bytes == 0)
		return true;
	if (data_bytes < SENSE_LENGTH_BYTES || get_be16(data) > data_bytes - SENSE_LENGTH_BYTES)
		return false;
	*sense = data + SENSE_LENGTH_BYTES;
	*sense_bytes = get_be16(data);
	return true;
}

bool session_decode_response(const uint8_t *bhs, const uint8_t *data, uint32_t data_bytes,
			     uint32_t length_bytes, struct scsi_result *result)
{
	bool underflow = bhs[BHS_FLAGS] & ISCSI_RESIDUAL_UNDERFLOW;
	uint32_t missing_bytes = underflow ? get_be32(bhs + BHS_RESIDUAL) : 0;

	result->status = bhs[BHS_STATUS];
	result->overflow = bhs[BHS_FLAGS] & ISCSI_RESIDUAL_OVERFLOW;
	result->transferred_bytes = length_bytes - MIN(missing_bytes, length_bytes);
	/* A success with an impossible residual is not believed. A failure keeps its sense. */
	bool is_impossible = missing_bytes > length_bytes || (underflow && result->overflow);
	result->target_failure =
		bhs[BHS_RESPONSE] != 0 || (is_impossible && result->status == SCSI_GOOD);
	return session_decode_sense(data, data_bytes, &result->sense, &result->sense_bytes);
}

const char *session_reject_reason(const uint8_t *bhs)
{
	switch (bhs[BHS_REJECT_REASON]) {
	case ISCSI_REJECT_DATA_DIGEST:
		return "its data was corrupted on the way";
	case ISCSI_REJECT_PROTOCOL_ERROR:
		return "protocol error";
	case ISCSI_REJECT_NOT_SUPPORTED:
		return "not supported";
	case ISCSI_REJECT_TOO_MANY_IMMEDIATE:
		return "too many immediate commands";
	case ISCSI_REJECT_TASK_IN_PROGRESS:
		return "its tag is in use";
	case ISCSI_REJECT_INVALID_FIELD:
		return "invalid field";
	case ISCSI_REJECT_OUT_OF_RESOURCES:
		return "out of resources";
	case ISCSI_REJECT_WAITING_FOR_LOGOUT:
		return "it is waiting for a logout";
	default:
		return "no standard reason";
	}
}

int iscsi_protocol_fault(struct fault *fault, const char *format, ...)
{
	char detail[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	vsnprintf(detail, sizeof(detail), format, list);
	va_end(list);
	return fault_set(
		fault, FAULT_IO,
		"the target broke the iSCSI protocol: %s; see the target's log, and report "
		"this to its maker",
		detail);
}
