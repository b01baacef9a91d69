/* Task management and logout. Neither is answered while a command that it ends could still land. */
#include "base/log.h"
#include "connection.h"

#define LOGOUT_NO_RECOVERY 2

bool management_unit_is_quiet(const struct task *task)
{
	return !task->request.unit->aborted_on_disk;
}

static bool own_commands_are_gone(const struct task *task)
{
	return !task->connection->silenced;
}

static bool all_commands_are_gone(const struct task *task)
{
	return own_commands_are_gone(task) && management_unit_is_quiet(task);
}

/* With a NULL @unit, those of every unit. */
static void abort_commands(struct connection *connection, const struct unit *unit, bool silence)
{
	for (struct task *task = connection->tasks; task < connection->tasks + TASKS; task++) {
		if (task->is_live_command && (!unit || task->request.unit == unit))
			command_abort(task, silence);
	}
}

void management_abort_commands(struct device *device, const struct initiator_port *port,
			       struct unit *unit)
{
	/* A connection that is closing is no nexus any more, but may have writes on the disk. */
	list_for_each(node, &container_of(device, struct server, device)->connections) {
		struct connection *connection = container_of(node, struct connection, node);

		if (initiator_port_equal(&connection->nexus.port, port))
			abort_commands(connection, unit, false);
	}
}

static enum iscsi_tmf_response abort_task(struct task *request)
{
	struct connection *connection = request->connection;

	for (struct task *task = connection->tasks; task < connection->tasks + TASKS; task++) {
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

	list_for_each(node, &task->connection->server->connections) {
		struct connection *connection = container_of(node, struct connection, node);

		abort_commands(connection, unit, connection == task->connection);
		if (!is_reset || !list_is_linked(&connection->nexus.node))
			continue;
		nexus_raise(&connection->nexus, unit, ATTENTION_RESET);
		/* On the resetting connection, what came before the reset has arrived before it. */
		if (connection != task->connection) {
			connection->nexus.units[unit->number].was_reset = true;
			connection->reset_unseen = true;
			connection->reset_stat_sn = connection->stat_sn;
		}
	}
}

void management_receive(struct task *task)
{
	unsigned int function = task->bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK;
	uint8_t *response = task_begin_reply(task, ISCSI_OP_TMF_RESPONSE) + BHS_RESPONSE;
	struct connection *connection = task->connection;
	struct unit *unit = device_find_unit(&connection->server->device, task->bhs + BHS_LUN);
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
		abort_commands(connection, unit, true);
	log_info(connection->peer, "task management function %u gets response %u", function,
		 *response);
	task_await_fence(task, clears && unit ? all_commands_are_gone : own_commands_are_gone,
			 task_reply);
}

static void end_session(struct task *task)
{
	log_info(task->connection->peer, "%s logged out", task->connection->negotiation.port.name);
	connection_enter(task->connection, CONNECTION_ENDING);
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
	abort_commands(task->connection, NULL, true);
	task_await_fence(task, own_commands_are_gone, end_session);
}
