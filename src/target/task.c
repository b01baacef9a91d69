/* What a task can wait for (a buffer, the send queue, data, a fence), and how it replies. */
#include "connection.h"

#define REQUESTS_FOR_A_REPLY 2U /* an RDMA Write and a Send */
#define PING_TAG 0x70696e67U

static void on_buffer(struct arena_waiter *waiter, void *buffer)
{
	struct task *task = container_of(waiter, struct task, waiter);

	task->buffer = buffer;
	task->next_step(task);
}

static void post_receive(struct task *task)
{
	struct endpoint *endpoint = task->connection->endpoint;

	endpoint->ops->post_receive(endpoint, task->message, RECEIVE_BYTES);
}

void task_init(struct task *task, struct connection *connection, uint8_t *message)
{
	*task = (struct task){
		.connection = connection,
		.message = message,
		.waiter.granted = on_buffer,
	};
	post_receive(task);
}

void task_get_buffer(struct task *task, uint32_t bytes, task_step *step)
{
	task->buffer_bytes = bytes;
	task->next_step = step;
	task->buffer = arena_get(arena_root(task->connection->pool), bytes, &task->waiter);
	if (task->buffer)
		step(task);
}

void task_release(struct task *task)
{
	struct connection *connection = task->connection;

	if (task->buffer)
		arena_put(arena_root(connection->pool), task->buffer, task->buffer_bytes);
	connection->in_window -= task->in_window;
	task_init(task, connection, task->message);
}

static bool has_room(const struct connection *connection)
{
	const struct endpoint *endpoint = connection->endpoint;

	return endpoint->posted - endpoint->completed + REQUESTS_FOR_A_REPLY <= SEND_DEPTH;
}

static void when_there_is_room(struct task *task, task_step *post)
{
	struct connection *connection = task->connection;

	if (list_is_empty(&connection->blocked) && has_room(connection)) {
		post(task);
		return;
	}
	task->post = post;
	list_append(&connection->blocked, &task->node);
}

static void post_fetch(struct task *task)
{
	struct connection *connection = task->connection;
	struct endpoint *endpoint = connection->endpoint;

	endpoint->ops->post_read(endpoint, task->buffer + task->data_bytes,
				 task->request.transfer_bytes - task->data_bytes, task->keys.write);
	task->fetch_sequence = endpoint->posted;
	list_append(&connection->fetching, &task->node);
}

void task_fetch(struct task *task, task_step *step)
{
	task->next_step = step;
	when_there_is_room(task, post_fetch);
}

void task_await_fence(struct task *task, bool (*is_clear)(const struct task *task), task_step *step)
{
	if (is_clear(task)) {
		step(task);
		return;
	}
	task->fence_is_clear = is_clear;
	task->next_step = step;
	list_append(&task->connection->server->fences, &task->node);
}

void tasks_check_fences(struct deferred *deferred)
{
	struct server *server = container_of(deferred, struct server, check_fences);
	struct list waiting;

	list_move_all(&server->fences, &waiting);
	for (struct list *node; (node = list_pop(&waiting));) {
		struct task *task = container_of(node, struct task, node);

		task_await_fence(task, task->fence_is_clear, task->next_step);
	}
}

/* A slot is free again by the time its turn comes round, since each reply takes a request. */
static uint8_t *next_reply_slot(struct connection *connection)
{
	return connection->tasks[0].message + TASKS * RECEIVE_BYTES +
	       connection->replies_sent++ % SEND_DEPTH * REPLY_BYTES;
}

static void write_headers(struct connection *connection, uint8_t *slot, const uint8_t *pdu,
			  uint32_t pdu_bytes)
{
	uint8_t *bhs = slot + ISER_HEADER_BYTES;

	iser_header_encode(slot, &(struct iser_header){ 0 });
	memcpy(bhs, pdu, pdu_bytes);
	connection->max_cmd_sn =
		connection->exp_cmd_sn + COMMAND_WINDOW - connection->in_window - 1;
	put_be32(bhs + BHS_STAT_SN, connection->stat_sn);
	put_be32(bhs + BHS_EXP_CMD_SN, connection->exp_cmd_sn);
	put_be32(bhs + BHS_MAX_CMD_SN, connection->max_cmd_sn);
}

static void post_reply(struct task *task)
{
	struct connection *connection = task->connection;
	struct endpoint *endpoint = connection->endpoint;
	uint8_t *slot = next_reply_slot(connection);
	bool lends = task->placed_bytes || task->segment_bytes;
	struct endpoint_send send = {
		.header = slot,
		.header_bytes = ISER_PDU_HEADERS_BYTES + task->inline_bytes,
		.payload = task->segment_bytes ? task->buffer : NULL,
		.payload_bytes = task->segment_bytes,
		.invalidate = connection->invalidates &&
			      bhs_opcode(task->reply) == ISCSI_OP_SCSI_RESPONSE &&
			      (task->keys.read_valid || task->keys.write_valid),
		.invalidate_key =
			task->keys.read_valid ? task->keys.read.key : task->keys.write.key,
		.notify = lends,
	};

	connection->in_window -= task->in_window;
	task->in_window = false;
	bhs_set_data_bytes(task->reply, task->inline_bytes + task->segment_bytes);
	write_headers(connection, slot, task->reply, ISCSI_BHS_BYTES + task->inline_bytes);
	connection->stat_sn++;
	if (task->placed_bytes)
		endpoint->ops->post_write(endpoint, task->buffer, task->placed_bytes,
					  task->keys.read);
	if (lends) {
		connection->loans[connection->loans_made++ % SEND_DEPTH] =
			(struct loan){ endpoint->posted + 1, task->buffer, task->buffer_bytes };
		task->buffer = NULL;
	}
	/* The reply opens the window, so the receive must be back first. */
	task_release(task);
	endpoint->ops->post_send(endpoint, &send);
}

uint8_t *task_begin_reply(struct task *task, enum iscsi_opcode opcode)
{
	bhs_init(task->reply, opcode, ISCSI_FINAL, bhs_itt(task->bhs));
	return task->reply;
}

void task_reply(struct task *task)
{
	when_there_is_room(task, post_reply);
}

void task_reject(struct task *task, enum iscsi_reject_reason reason)
{
	bhs_init(task->reply, ISCSI_OP_REJECT, ISCSI_FINAL, ISCSI_RESERVED_TAG);
	task->reply[BHS_REJECT_REASON] = (uint8_t)reason;
	memcpy(task->reply + ISCSI_BHS_BYTES, task->bhs, ISCSI_BHS_BYTES);
	task->inline_bytes = ISCSI_BHS_BYTES;
	task_reply(task);
}

void connection_ping(struct connection *connection)
{
	struct endpoint_send send = { .header_bytes = ISER_PDU_HEADERS_BYTES };
	uint8_t bhs[ISCSI_BHS_BYTES], *slot;

	if (!has_room(connection))
		return;
	bhs_init(bhs, ISCSI_OP_NOP_IN, ISCSI_FINAL, ISCSI_RESERVED_TAG);
	put_be32(bhs + BHS_TTT, PING_TAG);
	send.header = slot = next_reply_slot(connection);
	write_headers(connection, slot, bhs, sizeof(bhs));
	connection->endpoint->ops->post_send(connection->endpoint, &send);
}

void connection_send_hello_reply(struct connection *connection,
				 const struct iser_hello_reply *reply)
{
	uint8_t *slot = next_reply_slot(connection);
	struct endpoint_send send = { .header = slot, .header_bytes = ISER_HEADER_BYTES };

	iser_hello_reply_encode(slot, reply);
	connection->endpoint->ops->post_send(connection->endpoint, &send);
}

void tasks_take_completions(struct connection *connection)
{
	uint64_t completed = connection->endpoint->completed;

	for (; connection->loans_returned != connection->loans_made; connection->loans_returned++) {
		const struct loan *loan =
			&connection->loans[connection->loans_returned % SEND_DEPTH];

		if (loan->sequence > completed)
			break;
		arena_put(arena_root(connection->pool), loan->buffer, loan->bytes);
	}
	while (!list_is_empty(&connection->fetching)) {
		struct task *task = container_of(connection->fetching.next, struct task, node);

		if (task->fetch_sequence > completed)
			break;
		connection->heard = true;
		list_remove(&task->node);
		task->next_step(task);
	}
	while (!list_is_empty(&connection->blocked) && has_room(connection)) {
		struct task *task = container_of(list_pop(&connection->blocked), struct task, node);

		task->post(task);
	}
}
