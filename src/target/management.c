/* Task management and logout. Neither is answered while a command that it ends could still land. */
#include "base/log.h"
#include "client.h"

#define LOGOUT_NO_RECOVERY 2

bool management_unit_is_quiet(const struct task *task)
{
	return !task->request.unit->aborted_on_disk;
}

static bool own_commands_are_gone(const struct task *task)
{
	return !task->client->silenced;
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
			command_abort(task, silence);
	}
}

void management_abort_commands(struct device *device, const struct initiator_port *port,
			       struct unit *unit)
{
	/* A connection that is closing is no nexus any more, but may have writes on the disk. */
	list_for_each(node, &container_of(device, struct server, device)->clients) {
		struct client *client = container_of(node, struct client, node);

		if (initiator_port_equal(&client->nexus.port, port))
			abort_commands(client, unit, false);
	}
}

static enum iscsi_tmf_response abort_task(struct task *request)
{
	struct client *client = request->client;

	for (struct task *task = client->tasks; task < client->tasks + TASKS; task++) {
		if (task->is_live_command &&
		    bhs_itt(task->bhs) == get_be32(request->bhs + BHS_REFERENCED_TAG)) {
			command_abort(task, true);
			return ISCSI_TMF_COMPLETE;
		}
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
		if (client != task->client) {
			client->nexus.units[unit->number].was_reset = true;
			client->reset_unseen = true;
			client->reset_stat_sn = client->stat_sn;
		}
	}
}

void management_receive(struct task *task)
{
	unsigned int function = task->bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK;
	uint8_t *response = task_begin_reply(task, ISCSI_OP_TMF_RESPONSE) + BHS_RESPONSE;
	struct client *client = task->client;
	struct unit *unit = device_find_unit(&client->server->device, task->bhs + BHS_LUN);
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
	task_await_fence(task, clears && unit ? all_commands_are_gone : own_commands_are_gone,
			 task_reply);
}

static void end_session(struct task *task)
{
	log_info(task->client->peer, "%s logged out", task->client->admission.port.name);
	client_enter(task->client, CLIENT_ENDING);
	task_reply(task);
}

void logout_receive(struct task *task)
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
