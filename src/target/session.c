/* Checking each message's framing and sequence number, and handing it to its handler. */
#include "base/log.h"
#include "client.h"

/* Returns false, having dropped the connection, if the message is not one whole PDU. */
static bool take_pdu(struct task *task, uint32_t length)
{
	struct client *client = task->client;
	const uint8_t *bhs = task->message + ISER_HEADER_BYTES;

	if (length < ISER_PDU_HEADERS_BYTES ||
	    iser_message_opcode(task->message) != ISER_OPCODE_PDU) {
		client_drop(client, "it sent a message that is not an iSCSI PDU over iSER");
		return false;
	}
	if (ISER_PDU_HEADERS_BYTES + bhs_ahs_bytes(bhs) + bhs_data_bytes(bhs) > length) {
		client_drop(
			client, "a PDU is shorter than its header says%s",
			bhs_opcode(bhs) == ISCSI_OP_SCSI_COMMAND
				? "; libiscsi 1.19 does that unless --no-immediate-data is given"
				: "");
		return false;
	}
	task->keys = iser_header_decode(task->message);
	task->bhs = bhs;
	task->data = task->message + ISER_PDU_HEADERS_BYTES + bhs_ahs_bytes(bhs);
	task->data_bytes = bhs_data_bytes(bhs);
	return true;
}

/* Returns false if the task has been disposed of. */
static bool take_sequence_numbers(struct task *task)
{
	struct client *client = task->client;
	uint32_t cmd_sn = get_be32(task->bhs + BHS_CMD_SN);

	if (client->reset_unseen &&
	    serial_before(client->reset_stat_sn, get_be32(task->bhs + BHS_EXP_STAT_SN)))
		client->reset_unseen = false;
	if (bhs_is_immediate(task->bhs))
		return true;
	if (serial_before(cmd_sn, client->exp_cmd_sn) ||
	    serial_before(client->max_cmd_sn, cmd_sn)) {
		/* RFC 7143, section 4.2.2.1, has it ignored. */
		log_warning(client->peer, "ignored a command: CmdSN %u is outside %u to %u", cmd_sn,
			    client->exp_cmd_sn, client->max_cmd_sn);
		task_release(task);
		return false;
	}
	if (cmd_sn != client->exp_cmd_sn) {
		client_drop(client, "it sent CmdSN %u where %u was next", cmd_sn,
			    client->exp_cmd_sn);
		return false;
	}
	client->exp_cmd_sn++;
	client->in_window++;
	task->in_window = true;
	return true;
}

static void echo_ping(struct task *task)
{
	uint8_t *reply = task_begin_reply(task, ISCSI_OP_NOP_IN);

	put_be32(reply + BHS_TTT, ISCSI_RESERVED_TAG);
	if (task->segment_bytes)
		memcpy(task->buffer, task->data, task->segment_bytes);
	task_reply(task);
}

static void ping_receive(struct task *task)
{
	task->segment_bytes =
		MIN(task->data_bytes, task->client->negotiation.agreed.send_segment_bytes);
	if (bhs_itt(task->bhs) == ISCSI_RESERVED_TAG)
		task_release(task);
	else if (task->segment_bytes)
		task_get_buffer(task, task->segment_bytes, echo_ping);
	else
		echo_ping(task);
}

static task_step *find_handler(const struct task *task)
{
	bool is_normal = !task->client->negotiation.is_discovery;

	switch (bhs_opcode(task->bhs)) {
	case ISCSI_OP_SCSI_COMMAND:
		return is_normal ? target_command_receive : NULL;
	case ISCSI_OP_TMF_REQUEST:
		return is_normal ? management_receive : NULL;
	case ISCSI_OP_NOP_OUT:
		return ping_receive;
	case ISCSI_OP_TEXT_REQUEST:
		return target_text_receive;
	case ISCSI_OP_LOGOUT_REQUEST:
		return target_logout_receive;
	default:
		return NULL;
	}
}

static void dispatch(struct task *task)
{
	task_step *handler = find_handler(task);

	if (!handler)
		client_drop(task->client,
			    "it sent a PDU with opcode 0x%02x, which has no place in this session",
			    bhs_opcode(task->bhs));
	else if (take_sequence_numbers(task))
		handler(task);
}

void target_session_receive(struct task *task, uint32_t length)
{
	struct client *client = task->client;

	switch (client->state) {
	case CLIENT_FULL_FEATURE:
		if (take_pdu(task, length))
			dispatch(task);
		break;
	case CLIENT_LOGIN:
		if (take_pdu(task, length))
			target_login_receive(task);
		break;
	case CLIENT_HELLO:
		if (length >= ISER_HEADER_BYTES &&
		    iser_message_opcode(task->message) == ISER_OPCODE_HELLO)
			target_hello_receive(task);
		else
			client_drop(client, "it agreed to send a Hello first, and did not");
		break;
	case CLIENT_REINSTATING:
		client_drop(client, "it did not wait for the answer to its login");
		break;
	case CLIENT_ENDING:
	case CLIENT_CLOSING:
		break;
	}
}
