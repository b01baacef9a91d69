/* A SCSI command's way from its PDU, through a buffer and the disk, to its response. */
#include "client.h"

#define SENSE_LENGTH_BYTES 2U

static uint32_t expected_bytes(const struct task *task)
{
	return get_be32(task->bhs + BHS_EXPECTED_LENGTH);
}

static void put_residual(const struct task *task, uint32_t moved, uint8_t *reply)
{
	uint32_t expected = expected_bytes(task);

	if (moved == expected)
		return;

	uint8_t flag = moved > expected ? ISCSI_RESIDUAL_OVERFLOW : ISCSI_RESIDUAL_UNDERFLOW;

	reply[BHS_FLAGS] |= flag;
	put_be32(reply + BHS_RESIDUAL, moved > expected ? moved - expected : expected - moved);
}

static void respond(struct task *task)
{
	struct client *client = task->client;
	const struct request *request = &task->request;
	uint32_t moved = request->status == SCSI_GOOD ? request->transfer_bytes : 0;
	uint8_t *reply;

	task->is_live_command = false;
	if (task->silenced) {
		deferred_schedule(client->server->scheduler, &client->server->check_fences);
		task_release(task);
		return;
	}
	reply = task_begin_reply(task, ISCSI_OP_SCSI_RESPONSE);
	reply[BHS_STATUS] = request->status;
	put_residual(task, moved, reply);
	if (request->direction == SCSI_FROM_TARGET)
		task->placed_bytes = MIN(moved, expected_bytes(task));
	if (request->status == SCSI_CHECK_CONDITION) {
		put_be16(reply + ISCSI_BHS_BYTES, SCSI_FIXED_SENSE_BYTES);
		scsi_sense_encode(request->sense, reply + ISCSI_BHS_BYTES + SENSE_LENGTH_BYTES);
		task->inline_bytes = SENSE_LENGTH_BYTES + SCSI_FIXED_SENSE_BYTES;
	}
	task_reply(task);
}

static void take_step(struct task *task, enum request_step step);

static void run_on_disk(struct store_job *job)
{
	request_run(&container_of(job, struct task, job)->request);
}

static void return_from_disk(struct store_job *job)
{
	struct task *task = container_of(job, struct task, job);
	struct client *client = task->client;
	struct server *server = client->server;
	enum request_step step;

	task->on_disk = false;
	client->on_disk--;
	task->request.unit->aborted_on_disk -= task->aborted;
	task->request.unit->writes_on_disk -= request_writes(&task->request);
	step = request_finish(&task->request);
	if (!list_is_empty(&server->fences))
		deferred_schedule(server->scheduler, &server->check_fences);
	if (client->state != CLIENT_CLOSING) {
		take_step(task, step);
		return;
	}
	task->is_live_command = false;
	client_reap(client);
}

static void send_to_disk(struct task *task, bool in_order)
{
	task->on_disk = true;
	task->client->on_disk++;
	task->request.unit->writes_on_disk += request_writes(&task->request);
	task->job = (struct store_job){
		.run = run_on_disk,
		.done = return_from_disk,
		.lun = task->request.unit->number,
		.in_order = in_order,
	};
	store_threads_submit(task->client->server->threads, &task->job);
}

static void execute(struct task *task)
{
	enum request_step step = REQUEST_DONE;

	if (task->aborted)
		task->request.status = SCSI_TASK_ABORTED;
	else
		step = request_start(&task->request);
	take_step(task, step);
}

static bool no_change_is_under_way(const struct task *task)
{
	return task->aborted || !task->request.unit->change;
}

static bool writes_are_not_held(const struct task *task)
{
	return task->aborted || !task->request.unit->holds_writes;
}

static void take_step(struct task *task, enum request_step step)
{
	switch (step) {
	case REQUEST_DONE:
		respond(task);
		break;
	case REQUEST_RUN:
	case REQUEST_RUN_IN_ORDER:
		send_to_disk(task, step == REQUEST_RUN_IN_ORDER);
		break;
	case REQUEST_AWAIT_FENCE:
		task_await_fence(task, management_unit_is_quiet, respond);
		break;
	case REQUEST_AWAIT_CHANGE:
		task_await_fence(task, no_change_is_under_way, execute);
		break;
	case REQUEST_AWAIT_RESUME:
		task_await_fence(task, writes_are_not_held, execute);
		break;
	}
}

static void fill_buffer(struct task *task)
{
	task->request.buffer = task->buffer;
	if (task->request.direction != SCSI_TO_TARGET || task->aborted) {
		execute(task);
		return;
	}
	memcpy(task->buffer, task->data, task->data_bytes);
	task_fetch(task, execute);
}

/* What is wrong with the PDU as a carrier of data, whatever its CDB says; or NULL. */
static const char *find_framing_error(const struct task *task)
{
	const struct iscsi_parameters *agreed = &task->client->negotiation.agreed;
	uint8_t flags = task->bhs[BHS_FLAGS];

	if (task->data_bytes &&
	    (!(flags & ISCSI_COMMAND_WRITE) || !agreed->immediate_data ||
	     task->data_bytes > MIN(agreed->first_burst_bytes, expected_bytes(task))))
		return "more immediate data than was agreed";
	if (flags & ISCSI_COMMAND_WRITE && task->data_bytes < expected_bytes(task) &&
	    !task->keys.write_valid)
		return "no key for the data that it writes";
	if (flags & ISCSI_COMMAND_READ && expected_bytes(task) && !task->keys.read_valid)
		return "no key for the data that it reads";
	return NULL;
}

/* Half a write would be worse than none, so a write's two lengths must be equal. */
static bool pdu_suits_cdb(const struct task *task)
{
	unsigned int flags = task->bhs[BHS_FLAGS] & (ISCSI_COMMAND_READ | ISCSI_COMMAND_WRITE);
	const struct request *request = &task->request;

	if (request->direction == SCSI_TO_TARGET)
		return expected_bytes(task) == request->transfer_bytes &&
		       (flags == ISCSI_COMMAND_WRITE || !request->transfer_bytes);
	return request->direction == SCSI_NO_DATA || flags == ISCSI_COMMAND_READ ||
	       !expected_bytes(task);
}

void target_command_receive(struct task *task)
{
	struct client *client = task->client;
	const char *framing_error = find_framing_error(task);
	struct request *request = &task->request;

	if (framing_error) {
		client_drop(client, "it sent a command with %s", framing_error);
		return;
	}
	task->is_live_command = true;
	request->device = &client->server->device;
	request->nexus = &client->nexus;
	request->unit = device_find_unit(request->device, request->nexus, task->bhs + BHS_LUN);
	request->cdb = task->bhs + BHS_CDB;
	request->may_predate_reset = client->reset_unseen;
	if (!request_decode(request)) {
		respond(task);
	} else if (!pdu_suits_cdb(task)) {
		request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_FIELD_IN_COMMAND_UNIT);
		respond(task);
	} else if (request->buffer_bytes >
		   (request->direction == SCSI_TO_TARGET ? task->data_bytes : 0)) {
		task_get_buffer(task, request->buffer_bytes, fill_buffer);
	} else {
		request->buffer = task->data;
		execute(task);
	}
}

void target_command_abort(struct task *task, bool silence)
{
	if (task->on_disk && !task->aborted)
		task->request.unit->aborted_on_disk++;
	task->aborted = true;
	task->silenced |= silence;
}
