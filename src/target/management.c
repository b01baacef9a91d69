/* Task management and logout. Neither is answered while a command that it ends could still land. */
#include "base/log.h"
#include "client.h"

#define LOGOUT_NO_RECOVERY 2
#define TMF_REF_CMD_SN_AT 32

bool management_unit_is_quiet(const struct task *task)
{
	return !task->request.unit || !task->request.unit->aborted_on_disk;
}

/* Those of the task's unit alone, if it has one, so that another that hangs delays nothing. */
static bool own_commands_are_gone(const struct task *task)
{
	const struct task *tasks = task->client->tasks;
	const struct unit *unit = task->request.unit;

	for (const struct task *each = tasks; each < tasks + TASKS; each++) {
		if (each->silenced && (!unit || each->request.unit == unit))
			return false;
	}
	return true;
}

static bool all_commands_are_gone(const struct task *task)
{
	return own_commands_are_gone(task) && management_unit_is_quiet(task);
}

/* With a NULL @unit, those of every unit. */
static void abort_commands(struct client *client, const struct unit *unit, bool silence)
{
	for (struct task *task = client->tasks; task < client->tasks + TASKS; task++) {
		if (task->is_live_command && (!unit || task->request.unit == unit))
			target_command_abort(task, silence);
	}
}

static void refuse_late_writes(struct client *client, const struct unit *unit)
{
	client->nexus.units[unit->number].was_reset = true;
	client->reset_unseen = true;
	client->reset_stat_sn = client->stat_sn;
}

/* Those still in the network too, as what keeps them out may be gone by then. */
void management_fence_client(struct client *client, const struct unit *unit)
{
	abort_commands(client, unit, false);
	if (list_is_linked(&client->nexus.node))
		refuse_late_writes(client, unit);
}

void management_abort_commands(struct device *device, const struct initiator_port *port,
			       struct unit *unit)
{
	/* A connection that is closing is no nexus any more, but may have writes on the disk. */
	list_for_each(node, &container_of(device, struct server, device)->clients) {
		struct client *client = container_of(node, struct client, node);

		if (initiator_port_equal(&client->nexus.port, port))
			management_fence_client(client, unit);
	}
}

static enum iscsi_tmf_response abort_task(struct task *request)
{
	struct client *client = request->client;
	uint32_t ref_cmd_sn = get_be32(request->bhs + TMF_REF_CMD_SN_AT);

	for (struct task *task = client->tasks; task < client->tasks + TASKS; task++) {
		if (task->is_live_command &&
		    bhs_itt(task->bhs) == get_be32(request->bhs + BHS_REFERENCED_TAG)) {
			target_command_abort(task, true);
			request->request.unit = task->request.unit;
			return ISCSI_TMF_COMPLETE;
		}
	}
	/* It was numbered and never sent. RFC 7143, section 11.5.1, has it count as received. */
	if (ref_cmd_sn == client->exp_cmd_sn && !serial_before(client->max_cmd_sn, ref_cmd_sn) &&
	    serial_before(ref_cmd_sn, get_be32(request->bhs + BHS_CMD_SN))) {
		client->exp_cmd_sn++;
		return ISCSI_TMF_COMPLETE;
	}
	return ISCSI_TMF_NO_SUCH_TASK;
}

static void clear_unit(struct task *task, bool is_reset)
{
	struct unit *unit = task->request.unit;

	list_for_each(node, &task->client->server->clients) {
		struct client *client = container_of(node, struct client, node);

		abort_commands(client, unit, client == task->client);
		if (!is_reset || !list_is_linked(&client->nexus.node))
			continue;
		nexus_raise(&client->nexus, unit, ATTENTION_RESET);
		/* On the resetting connection, what came before the reset has arrived before it. */
		if (client != task->client)
			refuse_late_writes(client, unit);
	}
}

void management_receive(struct task *task)
{
	unsigned int function = task->bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK;
	uint8_t *response = task_begin_reply(task, ISCSI_OP_TMF_RESPONSE) + BHS_RESPONSE;
	struct client *client = task->client;
	struct unit *unit =
		device_find_unit(&client->server->device, &client->nexus, task->bhs + BHS_LUN);
	bool clears = function == ISCSI_TMF_LUN_RESET || function == ISCSI_TMF_CLEAR_TASK_SET;

	task->request.unit = unit;
	if (function == ISCSI_TMF_TASK_REASSIGN)
		*response = ISCSI_TMF_NO_REASSIGNMENT;
	else if (function == ISCSI_TMF_ABORT_TASK)
		*response = (uint8_t)abort_task(task);
	else if (function != ISCSI_TMF_ABORT_TASK_SET && !clears)
		*response = ISCSI_TMF_NOT_SUPPORTED;
	else if (!unit)
		*response = ISCSI_TMF_NO_SUCH_LUN;
	else if (clears)
		clear_unit(task, function == ISCSI_TMF_LUN_RESET);
	else
		abort_commands(client, unit, true);
	log_info(client->peer, "task management function %u gets response %u", function, *response);
	if (*response != ISCSI_TMF_COMPLETE)
		task_reply(task);
	else
		task_await_fence(task, clears ? all_commands_are_gone : own_commands_are_gone,
				 task_reply);
}

static void end_session(struct task *task)
{
	log_info(task->client->peer, "%s logged out", task->client->negotiation.port.name);
	client_enter(task->client, CLIENT_ENDING);
	task_reply(task);
}

void target_logout_receive(struct task *task)
{
	uint8_t *reply = task_begin_reply(task, ISCSI_OP_LOGOUT_RESPONSE);

	if ((task->bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK) == ISCSI_LOGOUT_FOR_RECOVERY) {
		reply[BHS_RESPONSE] = LOGOUT_NO_RECOVERY;
		task_reply(task);
		return;
	}
	abort_commands(task->client, NULL, true);
	task_await_fence(task, own_commands_are_gone, end_session);
}
