/* A connection that is logged in: its commands, its control requests, and all that it receives. */
#include <errno.h>

#include "connection_private.h"

static uint32_t command_room(struct connection *connection)
{
	return connection->datamover->ops->command_room(connection->datamover);
}

uint32_t connection_credit(struct connection *connection)
{
	if (connection->state != CONNECTION_UP)
		return 0;
	return credit_available(&connection->credit, &connection->sequence,
				command_room(connection));
}

bool connection_can_reach(struct connection *connection, const void *buffer, size_t bytes)
{
	struct datamover *datamover = connection->datamover;

	return connection->state == CONNECTION_UP && datamover->ops->can_reach &&
	       datamover->ops->can_reach(datamover, buffer, bytes);
}

const struct connection_task *connection_oldest_task(const struct connection *connection,
						     const uint8_t lun[SCSI_LUN_BYTES])
{
	const struct connection_task *oldest = NULL;

	for (uint32_t index = 0; index < connection->config.depth; index++) {
		const struct task_slot *slot = &connection->slots[index];

		if (slot->itt != ISCSI_RESERVED_TAG &&
		    !memcmp(slot->task.command.lun, lun, SCSI_LUN_BYTES) &&
		    (!oldest || slot->task.sent_ns < oldest->sent_ns))
			oldest = &slot->task;
	}
	return oldest;
}

bool connection_is_writing(const struct connection *connection)
{
	for (uint32_t index = 0; index < connection->config.depth; index++)
		if (connection->slots[index].itt != ISCSI_RESERVED_TAG &&
		    connection->slots[index].task.command.direction == SCSI_TO_TARGET)
			return true;
	return false;
}

struct connection_task *connection_task_get(struct connection *connection)
{
	struct credit *credit = &connection->credit;
	uint32_t room = connection->state == CONNECTION_UP ? command_room(connection) : 0;

	if (!credit_available(credit, &connection->sequence, room))
		return NULL;
	return &connection->slots[credit_spend(credit, &connection->sequence, room)].task;
}

void connection_task_send(struct connection *connection, struct connection_task *task)
{
	struct task_slot *slot = container_of(task, struct task_slot, task);
	uint8_t bhs[ISCSI_BHS_BYTES];

	assert(slot->itt == ISCSI_RESERVED_TAG);
	slot->itt = connection_new_tag(connection, (uint32_t)(slot - connection->slots));
	slot->cmd_sn = connection->sequence.cmd_sn;
	task->owner = connection->config.owner;
	task->sent_ns = connection_now_ns(connection);
	session_encode_command(bhs, &connection->sequence, slot->itt, &task->command);
	connection->datamover->ops->send_command(connection->datamover, bhs, &task->command);
	if (!connection->watchdog.is_alert)
		watchdog_alert(connection);
}

static void end_task(struct connection *connection, struct task_slot *slot,
		     const struct scsi_result *result)
{
	slot->itt = ISCSI_RESERVED_TAG;
	slot->task.done(&slot->task, result);
	credit_refund(&connection->credit, (uint32_t)(slot - connection->slots));
}

static void end_reset(struct connection *connection, int result)
{
	connection->controls[CONTROL_RESET].state = CONTROL_IDLE;
	connection->reset.done(connection->reset.context, result);
}

void connection_abandon_tasks(struct connection *connection)
{
	/*
	 * A result of its own, so that a command which is always rejected is not resent for ever.
	 */
	static const struct scsi_result rejection = { .target_failure = true };

	for (uint32_t index = 0; index < connection->config.depth; index++) {
		struct task_slot *slot = &connection->slots[index];

		if (slot->itt != ISCSI_RESERVED_TAG)
			end_task(connection, slot,
				 slot == connection->rejected ? &rejection : NULL);
	}
	assert(connection->credit.in_flight == 0);
	if (connection->controls[CONTROL_RESET].state != CONTROL_IDLE)
		end_reset(connection, -ECONNRESET);
}

static bool has_control_room(struct connection *connection)
{
	return (connection->state == CONNECTION_UP || connection->state == CONNECTION_DRAINING) &&
	       connection->datamover->ops->has_control_room(connection->datamover);
}

static void send_control(struct connection *connection, enum control_kind kind)
{
	struct control *control = &connection->controls[kind];
	const struct iscsi_sequence *sequence = &connection->sequence;
	const char *text = kind == CONTROL_TEXT ? connection->text.request : NULL;
	uint32_t text_bytes = text ? (uint32_t)strlen(text) + 1 : 0;
	uint8_t bhs[ISCSI_BHS_BYTES];

	/* Every request of one text exchange has the same tag. */
	if (kind != CONTROL_TEXT || text)
		control->itt = connection_new_tag(connection, connection->config.depth + kind);
	control->state = CONTROL_SENT;
	if (kind == CONTROL_PING)
		session_encode_ping(bhs, sequence, control->itt);
	else if (kind == CONTROL_RESET)
		session_encode_lun_reset(bhs, sequence, control->itt, connection->reset.lun);
	else if (kind == CONTROL_ABORT)
		session_encode_abort(bhs, sequence, control->itt,
				     connection->abort.slot->task.command.lun,
				     connection->abort.itt, connection->abort.slot->cmd_sn);
	else if (kind == CONTROL_TEXT)
		session_encode_text(bhs, sequence, control->itt,
				    text ? NULL : connection->text.previous, text_bytes);
	else
		session_encode_logout(bhs, sequence, control->itt);
	connection->datamover->ops->send_control(connection->datamover, bhs, text, text_bytes);
}

static bool is_ready_to_send(const struct connection *connection, enum control_kind kind)
{
	if (connection->controls[kind].state != CONTROL_WANTED)
		return false;
	return kind != CONTROL_LOGOUT ||
	       (connection->credit.in_flight == 0 &&
		connection->controls[CONTROL_RESET].state == CONTROL_IDLE);
}

void connection_send_controls(struct connection *connection)
{
	if (connection->controls[CONTROL_LOGOUT].state == CONTROL_SENT)
		return;
	if (connection->owes_ping_answer && has_control_room(connection)) {
		uint8_t bhs[ISCSI_BHS_BYTES];

		connection->owes_ping_answer = false;
		session_encode_ping_answer(bhs, &connection->sequence, connection->target_ping);
		connection->datamover->ops->send_control(connection->datamover, bhs, NULL, 0);
	}
	for (enum control_kind kind = 0; kind < CONTROL_KINDS; kind++)
		if (is_ready_to_send(connection, kind) && has_control_room(connection))
			send_control(connection, kind);
}

void connection_want_control(struct connection *connection, enum control_kind kind)
{
	assert(connection->controls[kind].state == CONTROL_IDLE);
	connection->controls[kind].state = CONTROL_WANTED;
	connection->controls[kind].wanted_ns = connection_now_ns(connection);
	connection_send_controls(connection);
}

int connection_reset_lun(struct connection *connection, const uint8_t lun[SCSI_LUN_BYTES],
			 void (*done)(void *context, int result), void *context)
{
	if (connection->state != CONNECTION_UP ||
	    connection->controls[CONTROL_RESET].state != CONTROL_IDLE ||
	    !has_control_room(connection))
		return -EBUSY;
	memcpy(connection->reset.lun, lun, SCSI_LUN_BYTES);
	connection->reset.cmd_sn = connection->sequence.cmd_sn;
	connection->reset.done = done;
	connection->reset.context = context;
	connection_want_control(connection, CONTROL_RESET);
	watchdog_alert(connection);
	return 0;
}

void connection_ask(struct connection *connection, const char *pair,
		    connection_text_handler *handler)
{
	connection->text.request = pair;
	connection->text.handler = handler;
	connection_want_control(connection, CONTROL_TEXT);
}

static void broken(struct connection *connection, const char *detail, const uint8_t *bhs)
{
	struct fault fault;

	iscsi_protocol_fault(&fault, "%s (opcode 0x%02x, tag 0x%08x)", detail, bhs_opcode(bhs),
			     bhs_itt(bhs));
	connection_fail(connection, &fault);
}

static struct task_slot *find_task(struct connection *connection, uint32_t itt)
{
	uint32_t slot = DATAMOVER_TAG_SLOT(itt);

	return slot < connection->config.depth && connection->slots[slot].itt == itt
		       ? &connection->slots[slot]
		       : NULL;
}

static void receive_response(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			     uint32_t data_bytes)
{
	struct task_slot *slot = find_task(connection, bhs_itt(bhs));
	struct scsi_result result;

	if (!slot)
		broken(connection, "it answered a command that is not in flight", bhs);
	else if (!session_decode_response(bhs, data, data_bytes, slot->task.command.length_bytes,
					  &result))
		broken(connection, "its sense data is longer than the PDU that holds it", bhs);
	else
		end_task(connection, slot, &result);
}

/* Fails the connection unless @bhs answers the outstanding request of this kind. */
static bool take_answer(struct connection *connection, enum control_kind kind, const uint8_t *bhs)
{
	struct control *control = &connection->controls[kind];

	if (control->state != CONTROL_SENT || control->itt != bhs_itt(bhs)) {
		broken(connection, "it answered a request that we did not make", bhs);
		return false;
	}
	control->state = CONTROL_IDLE;
	return true;
}

static void receive_nop(struct connection *connection, const uint8_t *bhs)
{
	if (bhs_itt(bhs) != ISCSI_RESERVED_TAG) {
		take_answer(connection, CONTROL_PING, bhs);
	} else if (bhs_ttt(bhs) != ISCSI_RESERVED_TAG &&
		   !connection_sends_only_login_and_text(connection)) {
		memcpy(connection->target_ping, bhs, ISCSI_BHS_BYTES);
		connection->owes_ping_answer = true;
	}
}

static bool reset_aborted_a_task(const struct connection *connection)
{
	for (uint32_t index = 0; index < connection->config.depth; index++) {
		const struct task_slot *slot = &connection->slots[index];

		if (slot->itt != ISCSI_RESERVED_TAG &&
		    serial_before(slot->cmd_sn, connection->reset.cmd_sn) &&
		    memcmp(slot->task.command.lun, connection->reset.lun, SCSI_LUN_BYTES) == 0)
			return true;
	}
	return false;
}

static void receive_reset_response(struct connection *connection, const uint8_t *bhs)
{
	bool completed = bhs[BHS_RESPONSE] == ISCSI_TMF_COMPLETE;
	bool has_orphans = completed && reset_aborted_a_task(connection);
	struct fault fault;

	end_reset(connection, completed ? 0 : -EOPNOTSUPP);
	/* They will never be answered, and only closing takes their buffers back. */
	if (has_orphans) {
		fault_set(&fault, FAULT_IO,
			  "a LUN reset aborted commands, which will be sent again");
		connection_fail(connection, &fault);
	}
}

static void receive_text(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			 uint32_t data_bytes)
{
	bool is_last = bhs[BHS_FLAGS] & ISCSI_FINAL;

	if (is_last ? bhs[BHS_FLAGS] & ISCSI_CONTINUE : bhs_ttt(bhs) == ISCSI_RESERVED_TAG) {
		broken(connection, "its text is unfinished, with no way to ask for the rest", bhs);
		return;
	}
	connection->text.handler(connection->config.owner, data, data_bytes, is_last);
	if (!is_last && connection->state == CONNECTION_UP) {
		memcpy(connection->text.previous, bhs, ISCSI_BHS_BYTES);
		connection_ask(connection, NULL, connection->text.handler);
	}
}

static void receive_async(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			  uint32_t data_bytes)
{
	const struct connection_events *events = connection->config.events;
	const uint8_t *sense;
	uint32_t sense_bytes;
	struct fault fault;

	switch (bhs[BHS_ASYNC_EVENT]) {
	case ISCSI_ASYNC_SENSE:
		if (!session_decode_sense(data, data_bytes, &sense, &sense_bytes))
			broken(connection, "its sense data is longer than the PDU that holds it",
			       bhs);
		else if (events->attention && sense_bytes > 0 && connection->state == CONNECTION_UP)
			events->attention(connection->config.owner, bhs + BHS_LUN, sense,
					  sense_bytes);
		break;
	case ISCSI_ASYNC_LOG_OUT:
	case ISCSI_ASYNC_RENEGOTIATE: /* a new login is one of the answers that it allows */
		if (connection->state == CONNECTION_UP)
			connection_start_logout(connection);
		else if (connection->state == CONNECTION_ENABLING)
			connection_logged_out(connection);
		break;
	case ISCSI_ASYNC_CONNECTION_DROPPED:
	case ISCSI_ASYNC_SESSION_DROPPED:
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the target is dropping the connection; its log should say why");
		connection_fail(connection, &fault);
		break;
	default:
		break;
	}
}

/* A rejected command leaves a gap in CmdSN that error recovery level 0 cannot fill. */
static void receive_reject(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			   uint32_t data_bytes)
{
	const struct control *reset = &connection->controls[CONTROL_RESET];
	struct fault fault;

	if (data_bytes < ISCSI_BHS_BYTES) {
		broken(connection, "it rejected a request without saying which", bhs);
		return;
	}
	if (bhs_opcode(data) == ISCSI_OP_SCSI_COMMAND &&
	    bhs[BHS_REJECT_REASON] != ISCSI_REJECT_DATA_DIGEST &&
	    bhs[BHS_REJECT_REASON] != ISCSI_REJECT_WAITING_FOR_LOGOUT)
		connection->rejected = find_task(connection, bhs_itt(data));
	else if (reset->state == CONTROL_SENT && reset->itt == bhs_itt(data))
		end_reset(connection, -EOPNOTSUPP);
	fault_set(&fault, FAULT_IO,
		  "the target rejected a request with opcode 0x%02x: %s (reason 0x%02x); see the "
		  "target's log",
		  bhs_opcode(data), session_reject_reason(bhs), bhs[BHS_REJECT_REASON]);
	connection_fail(connection, &fault);
}

static void receive_control(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			    uint32_t data_bytes)
{
	switch (bhs_opcode(bhs)) {
	case ISCSI_OP_NOP_IN:
		receive_nop(connection, bhs);
		break;
	case ISCSI_OP_TMF_RESPONSE:
		if (connection->controls[CONTROL_ABORT].itt == bhs_itt(bhs))
			connection->abort.is_answered = take_answer(connection, CONTROL_ABORT, bhs);
		else if (take_answer(connection, CONTROL_RESET, bhs))
			receive_reset_response(connection, bhs);
		break;
	case ISCSI_OP_TEXT_RESPONSE:
		if (take_answer(connection, CONTROL_TEXT, bhs))
			receive_text(connection, bhs, data, data_bytes);
		break;
	case ISCSI_OP_LOGOUT_RESPONSE:
		if (take_answer(connection, CONTROL_LOGOUT, bhs))
			connection_logged_out(connection);
		break;
	case ISCSI_OP_ASYNC_MESSAGE:
		receive_async(connection, bhs, data, data_bytes);
		break;
	case ISCSI_OP_REJECT:
		receive_reject(connection, bhs, data, data_bytes);
		break;
	default:
		broken(connection, "it sent a PDU that has no place here", bhs);
	}
}

void connection_receive(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			uint32_t data_bytes)
{
	bool window_was_closed = sequence_window(&connection->sequence) == 0;

	connection->watchdog.heard_ns = connection_now_ns(connection);
	sequence_observe(&connection->sequence, bhs);
	if (bhs_opcode(bhs) == ISCSI_OP_SCSI_RESPONSE) {
		receive_response(connection, bhs, data, data_bytes);
		if (connection->state == CONNECTION_DRAINING)
			connection_send_controls(connection);
		return;
	}
	receive_control(connection, bhs, data, data_bytes);
	connection_send_controls(connection);
	if (window_was_closed && connection->config.events->credit &&
	    connection_credit(connection) > 0)
		connection->config.events->credit(connection->config.owner);
}
