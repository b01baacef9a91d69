/* What a task can wait for (a buffer, the send queue, data, a fence), and how it replies. */
#include "client.h"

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
	struct endpoint *endpoint = task->client->endpoint;

	endpoint->ops->post_receive(endpoint, task->message, RECEIVE_BYTES);
}

void task_init(struct task *task, struct client *client, uint8_t *message)
{
	*task = (struct task){
		.client = client,
		.message = message,
		.waiter.granted = on_buffer,
	};
	post_receive(task);
}

/* Where there are other LUNs, one that hangs must leave them buffers. */
static struct arena_account *choose_account(const struct task *task)
{
	struct client *client = task->client;
	const struct server *server = client->server;
	struct arena_account *root = arena_root(client->arena), *account;

	if (!task->request.unit || server->device.lun_count == 1)
		return root;
	account = &client->unit_accounts[task->request.unit->number];
	if (!account->arena)
		arena_account_init(
			account, root,
			roundup(MAX(server->config->connection_bytes / 2, REQUEST_BUFFER_BYTES_MAX),
				ARENA_PAGE_BYTES));
	return account;
}

void task_get_buffer(struct task *task, uint32_t bytes, task_step *step)
{
	task->buffer_bytes = bytes;
	task->next_step = step;
	task->account = choose_account(task);
	task->buffer = arena_get(task->account, bytes, &task->waiter);
	if (task->buffer)
		step(task);
}

void task_release(struct task *task)
{
	struct client *client = task->client;

	if (task->buffer)
		arena_put(task->account, task->buffer, task->buffer_bytes);
	client->in_window -= task->in_window;
	task_init(task, client, task->message);
}

static bool has_room(const struct client *client)
{
	const struct endpoint *endpoint = client->endpoint;

	return endpoint->posted - endpoint->completed + REQUESTS_FOR_A_REPLY <= SEND_DEPTH;
}

static void when_there_is_room(struct task *task, task_step *post)
{
	struct client *client = task->client;

	if (list_is_empty(&client->blocked) && has_room(client)) {
		post(task);
		return;
	}
	task->post = post;
	list_append(&client->blocked, &task->node);
}

static void post_fetch(struct task *task)
{
	struct client *client = task->client;
	struct endpoint *endpoint = client->endpoint;

	endpoint->ops->post_read(endpoint, task->buffer + task->data_bytes,
				 task->request.transfer_bytes - task->data_bytes, task->keys.write);
	task->fetch_sequence = endpoint->posted;
	list_append(&client->fetching, &task->node);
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
	list_append(&task->client->server->fences, &task->node);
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

/* Each reply takes a request, so a reply buffer is free again before its next turn. */
static uint8_t *next_reply_buffer(struct client *client)
{
	return client->tasks[0].message + TASKS * RECEIVE_BYTES +
	       client->replies_sent++ % SEND_DEPTH * REPLY_BYTES;
}

static void write_headers(struct client *client, uint8_t *headers, const uint8_t *pdu,
			  uint32_t pdu_bytes)
{
	uint8_t *bhs = headers + ISER_HEADER_BYTES;

	iser_header_encode(headers, &(struct iser_header){ 0 });
	memcpy(bhs, pdu, pdu_bytes);
	client->max_cmd_sn = client->exp_cmd_sn + COMMAND_WINDOW - client->in_window - 1;
	put_be32(bhs + BHS_STAT_SN, client->stat_sn);
	put_be32(bhs + BHS_EXP_CMD_SN, client->exp_cmd_sn);
	put_be32(bhs + BHS_MAX_CMD_SN, client->max_cmd_sn);
}

static void post_reply(struct task *task)
{
	struct client *client = task->client;
	struct endpoint *endpoint = client->endpoint;
	uint8_t *headers = next_reply_buffer(client);
	bool lends = task->placed_bytes || task->segment_bytes;
	struct endpoint_send send = {
		.header = headers,
		.header_bytes = ISER_PDU_HEADERS_BYTES + task->inline_bytes,
		.payload = task->segment_bytes ? task->buffer : NULL,
		.payload_bytes = task->segment_bytes,
		.invalidate = client->invalidates &&
			      bhs_opcode(task->reply) == ISCSI_OP_SCSI_RESPONSE &&
			      (task->keys.read_valid || task->keys.write_valid),
		.invalidate_key =
			task->keys.read_valid ? task->keys.read.key : task->keys.write.key,
		.notify = lends,
	};

	client->in_window -= task->in_window;
	task->in_window = false;
	bhs_set_data_bytes(task->reply, task->inline_bytes + task->segment_bytes);
	write_headers(client, headers, task->reply, ISCSI_BHS_BYTES + task->inline_bytes);
	client->stat_sn++;
	if (task->placed_bytes)
		endpoint->ops->post_write(endpoint, task->buffer, task->placed_bytes,
					  task->keys.read);
	if (lends) {
		client->loans[client->loans_made++ % SEND_DEPTH] =
			(struct loan){ endpoint->posted + 1, task->account, task->buffer,
				       task->buffer_bytes };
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

void client_ping(struct client *client)
{
	struct endpoint_send send = { .header_bytes = ISER_PDU_HEADERS_BYTES };
	uint8_t bhs[ISCSI_BHS_BYTES], *headers;

	if (!has_room(client))
		return;
	bhs_init(bhs, ISCSI_OP_NOP_IN, ISCSI_FINAL, ISCSI_RESERVED_TAG);
	put_be32(bhs + BHS_TTT, PING_TAG);
	send.header = headers = next_reply_buffer(client);
	write_headers(client, headers, bhs, sizeof(bhs));
	client->endpoint->ops->post_send(client->endpoint, &send);
}

void client_send_hello_reply(struct client *client, const struct iser_hello_reply *reply)
{
	uint8_t *headers = next_reply_buffer(client);
	struct endpoint_send send = { .header = headers, .header_bytes = ISER_HEADER_BYTES };

	iser_hello_reply_encode(headers, reply);
	client->endpoint->ops->post_send(client->endpoint, &send);
}

void tasks_take_completions(struct client *client)
{
	uint64_t completed = client->endpoint->completed;

	for (; client->loans_returned != client->loans_made; client->loans_returned++) {
		const struct loan *loan = &client->loans[client->loans_returned % SEND_DEPTH];

		if (loan->sequence > completed)
			break;
		arena_put(loan->account, loan->buffer, loan->bytes);
	}
	while (!list_is_empty(&client->fetching)) {
		struct task *task = container_of(client->fetching.next, struct task, node);

		if (task->fetch_sequence > completed)
			break;
		client->heard = true;
		list_remove(&task->node);
		task->next_step(task);
	}
	while (!list_is_empty(&client->blocked) && has_room(client)) {
		struct task *task = container_of(list_pop(&client->blocked), struct task, node);

		task->post(task);
	}
}
