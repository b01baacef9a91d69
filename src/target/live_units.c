/* Carrying changes of units to the server's thread, and waiting for the commands in their way. */
#include "live_units.h"

#include <unistd.h>

#include "client.h"

#define POLL_US 1000

struct unit_call {
	struct server *server;
	struct unit *unit;
	const struct access_list *access;
	uint64_t blocks;
	const unsigned int *counter;
	bool is_zero;
};

static void add_unit(void *argument)
{
	struct unit_call *call = argument;

	device_add_unit(&call->server->device, call->unit);
}

void live_unit_add(struct live_server live, struct unit *unit)
{
	worker_call(live.worker, add_unit,
		    &(struct unit_call){ .server = live.server, .unit = unit });
}

/* An aborted command may wait long for a hung initiator's data. It needs no unit to end. */
static void remove_unit(void *argument)
{
	struct unit_call *call = argument;

	call->server->device.units[call->unit->number] = NULL;
	list_for_each(node, &call->server->clients) {
		struct task *tasks = container_of(node, struct client, node)->tasks;

		for (struct task *task = tasks; task < tasks + TASKS; task++) {
			if (task->request.unit == call->unit)
				task->request.unit = NULL;
		}
	}
}

void live_unit_remove(struct live_server live, struct unit *unit)
{
	worker_call(live.worker, remove_unit,
		    &(struct unit_call){ .server = live.server, .unit = unit });
}

static void set_capacity(void *argument)
{
	struct unit_call *call = argument;

	if (call->blocks != call->unit->blocks)
		device_set_capacity(&call->server->device, call->unit, call->blocks);
}

void live_unit_set_capacity(struct live_server live, struct unit *unit, uint64_t blocks)
{
	worker_call(live.worker, set_capacity,
		    &(struct unit_call){ .server = live.server, .unit = unit, .blocks = blocks });
}

static void set_access(void *argument)
{
	struct unit_call *call = argument;

	/* Closing connections too, which are no nexus any more but may have writes on the disk. */
	list_for_each(node, &call->server->clients) {
		struct client *client = container_of(node, struct client, node);

		if (client->nexus.units[call->unit->number].is_mapped &&
		    !access_list_has(call->access, client->nexus.port.name))
			management_fence_client(client, call->unit);
	}
	device_set_access(&call->server->device, call->unit, call->access);
}

void live_unit_set_access(struct live_server live, struct unit *unit,
			  const struct access_list *access)
{
	worker_call(live.worker, set_access,
		    &(struct unit_call){ .server = live.server, .unit = unit, .access = access });
}

static void read_counter(void *argument)
{
	struct unit_call *call = argument;

	call->is_zero = !*call->counter;
}

/* By polling, which costs the data path nothing while nobody waits. */
static bool await_zero(struct live_server live, const unsigned int *counter)
{
	uint64_t deadline_ns = deadline_in(LIVE_UNIT_PATIENCE_MS);
	struct unit_call call = { .counter = counter };

	for (;;) {
		worker_call(live.worker, read_counter, &call);
		if (call.is_zero || monotonic_ns() >= deadline_ns)
			return call.is_zero;
		usleep(POLL_US);
	}
}

bool live_unit_drain(struct live_server live, struct unit *unit)
{
	return await_zero(live, &unit->aborted_on_disk);
}

static void hold_writes(void *unit)
{
	((struct unit *)unit)->holds_writes = true;
}

bool live_unit_hold_writes(struct live_server live, struct unit *unit)
{
	worker_call(live.worker, hold_writes, unit);
	if (await_zero(live, &unit->writes_on_disk))
		return true;
	live_unit_resume_writes(live, unit);
	return false;
}

static void resume_writes(void *argument)
{
	struct unit_call *call = argument;

	call->unit->holds_writes = false;
	/* At once, so that no later write overtakes those that were held. */
	tasks_check_fences(&call->server->check_fences);
}

void live_unit_resume_writes(struct live_server live, struct unit *unit)
{
	worker_call(live.worker, resume_writes,
		    &(struct unit_call){ .server = live.server, .unit = unit });
}
