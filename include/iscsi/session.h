/* An initiator's sequence numbers, and the PDUs that it exchanges once logged in. */
#pragma once

#include "base/fault.h"
#include "iscsi/pdu.h"
#include "scsi/command.h"

struct iscsi_sequence {
	uint32_t cmd_sn; /* of the next command. Ours alone: tgt's first ExpCmdSN is one too high */
	uint32_t max_cmd_sn;
	uint32_t exp_stat_sn;
};

/* How many more commands the target has room for. */
static inline uint32_t sequence_window(const struct iscsi_sequence *sequence)
{
	int32_t window = serial_distance(sequence->max_cmd_sn + 1, sequence->cmd_sn);

	return window > 0 ? (uint32_t)window : 0;
}

/* Takes the numbers from any PDU of the full feature phase. Neither ever moves back. */
void sequence_observe(struct iscsi_sequence *sequence, const uint8_t *bhs);

/* Starts an immediate request, which carries the next CmdSN without using it up. */
void session_encode_immediate(uint8_t *bhs, const struct iscsi_sequence *sequence,
			      unsigned int opcode, unsigned int flags, uint32_t itt);

/* Uses up a CmdSN. The other requests are all immediate. */
void session_encode_command(uint8_t *bhs, struct iscsi_sequence *sequence, uint32_t itt,
			    const struct scsi_command *command);
void session_encode_ping(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt);
void session_encode_ping_answer(uint8_t *bhs, const struct iscsi_sequence *sequence,
				const uint8_t *nop_in);
void session_encode_lun_reset(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			      const uint8_t lun[SCSI_LUN_BYTES]);
void session_encode_abort(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			  const uint8_t lun[SCSI_LUN_BYTES], uint32_t task_itt,
			  uint32_t task_cmd_sn);
void session_encode_logout(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt);
/* @previous is the Text Response that this asks for more of, or NULL. */
void session_encode_text(uint8_t *bhs, const struct iscsi_sequence *sequence, uint32_t itt,
			 const uint8_t *previous, uint32_t data_bytes);

/* Finds the sense data in a data segment. Returns false if its length does not fit there. */
bool session_decode_sense(const uint8_t *data, uint32_t data_bytes, const uint8_t **sense,
			  uint32_t *sense_bytes);

/* For a command of @length_bytes. Returns false if the SCSI Response is malformed. */
bool session_decode_response(const uint8_t *bhs, const uint8_t *data, uint32_t data_bytes,
			     uint32_t length_bytes, struct scsi_result *result);

const char *session_reject_reason(const uint8_t *bhs);

/* For what no target may send: "the target broke the iSCSI protocol: ..." and a remedy. */
int iscsi_protocol_fault(struct fault *fault, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
