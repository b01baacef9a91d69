/* A connection's life: its memory, its endpoint, its deadlines and its end. */
#include "connection.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"

#define RINGS_BYTES (TASKS * RECEIVE_BYTES + SEND_DEPTH * REPLY_BYTES)
#define LOGIN_TIMEOUT_MS 15000U
#define HANG_UP_TIMEOUT_MS 2000U
/* After one silent period we ping, and after the last we give the initiator up. */
#define SILENT_PERIOD_MS 20000U
#define SILENT_PERIODS_MAX 3U

static void destroy(struct connection *connection)
{
	if (connection->domain)
		connection->domain->provider->ops->domain_free(connection->domain);
	arena_free(connection->pool);
	if (connection->memory != MAP_FAILED)
		munmap(connection->memory,
		       connection->server->config->connection_bytes + RINGS_BYTES);
	free(connection->nexus.units);
	free(connection);
}

void connection_reap(struct connection *connection)
{
	struct server *server = connection->server;

	if (connection->endpoint || connection->on_disk)
		return;
	list_remove(&connection->node);
	destroy(connection);
	if (server->stopped && list_is_empty(&server->connections))
		server->stopped(server->stopped_context);
}

void connection_enter(struct connection *connection, enum connection_state state)
{
	struct scheduler *scheduler = connection->server->scheduler;

	connection->state = state;
	switch (state) {
	case CONNECTION_LOGIN:
	case CONNECTION_HELLO:
		timer_start(scheduler, &connection->timer, LOGIN_TIMEOUT_MS);
		break;
	case CONNECTION_FULL_FEATURE:
		timer_start(scheduler, &connection->timer, SILENT_PERIOD_MS);
		break;
	case CONNECTION_ENDING:
		list_remove(&connection->nexus.node);
		timer_start(scheduler, &connection->timer, HANG_UP_TIMEOUT_MS);
		break;
	case CONNECTION_REINSTATING:
		/* The wait is our disk's doing. The initiator has a limit of its own. */
		timer_stop(&connection->timer);
		break;
	case CONNECTION_CLOSING:
		list_remove(&connection->nexus.node);
		timer_stop(&connection->timer);
		break;
	}
}

void connection_close(struct connection *connection)
{
	if (connection->state == CONNECTION_CLOSING)
		return;
	connection_enter(connection, CONNECTION_CLOSING);
	for (struct task *task = connection->tasks; task < connection->tasks + TASKS; task++) {
		list_remove(&task->node);
		arena_cancel(&task->waiter);
	}
	connection->endpoint->ops->close(connection->endpoint);
}

void connection_drop(struct connection *connection, const char *format, ...)
{
	char reason[FAULT_TEXT_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	if (connection->state != CONNECTION_ENDING)
		log_warning(connection->peer, "connection ended: %s", reason);
	connection_close(connection);
}

static void check_for_life(struct connection *connection)
{
	connection->silent_periods = connection->heard ? 0 : connection->silent_periods + 1;
	connection->heard = false;
	if (connection->silent_periods == SILENT_PERIODS_MAX) {
		connection_drop(connection, "the initiator has been silent for %u s",
				SILENT_PERIODS_MAX * SILENT_PERIOD_MS / 1000);
		return;
	}
	if (connection->silent_periods == 1 && !connection->negotiation.is_discovery)
		connection_ping(connection);
	timer_start(connection->server->scheduler, &connection->timer, SILENT_PERIOD_MS);
}

static void on_timer(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, timer);

	if (connection->state == CONNECTION_FULL_FEATURE)
		check_for_life(connection);
	else
		connection_drop(connection, "it did not %s within %u s",
				connection->state == CONNECTION_HELLO ? "send its Hello" : "log in",
				LOGIN_TIMEOUT_MS / 1000);
}

static void on_established(void *owner, const uint8_t *private_data, size_t private_bytes)
{
}

static void on_received(void *owner, const struct endpoint_message *message)
{
	struct connection *connection = owner;
	size_t index =
		(size_t)((uint8_t *)message->buffer - connection->tasks[0].message) / RECEIVE_BYTES;

	connection->heard = true;
	session_receive(&connection->tasks[index], message->length);
}

static void on_completed(void *owner)
{
	tasks_take_completions(owner);
}

static void on_failed(void *owner, const struct fault *fault)
{
	connection_drop(owner, "%s", fault->text);
}

static void on_closed(void *owner)
{
	struct connection *connection = owner;

	connection->endpoint = NULL;
	connection_reap(connection);
}

static const struct endpoint_events events = {
	.established = on_established,
	.received = on_received,
	.completed = on_completed,
	.failed = on_failed,
	.closed = on_closed,
};

static int allocate(struct connection *connection, struct provider *provider, struct fault *fault)
{
	struct server *server = connection->server;
	size_t pool_bytes = server->config->connection_bytes;

	connection->memory = mmap(NULL, pool_bytes + RINGS_BYTES, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	connection->nexus.units = calloc(server->device.unit_count, sizeof(struct nexus_unit));
	if (connection->memory != MAP_FAILED)
		connection->pool = arena_new(server->scheduler, connection->memory, pool_bytes);
	if (!connection->pool || !connection->nexus.units)
		return fault_out_of_memory(fault);
	return provider->ops->domain_new(provider, connection->memory, pool_bytes, KEYS_AUTO,
					 &connection->domain, fault);
}

/* Answers the request, one way or the other. */
static int open_endpoint(struct connection *connection, struct connect_request *request,
			 struct fault *fault)
{
	int error = allocate(connection, request->provider, fault);
	struct endpoint_config config = {
		.domain = connection->domain,
		.rings_bytes = RINGS_BYTES,
		.send_depth = SEND_DEPTH,
		.receive_depth = TASKS,
		.issues_reads = true,
		.private_bytes = ISER_PRIVATE_BYTES,
		.connect_timeout_ms = LOGIN_TIMEOUT_MS,
		.events = &events,
		.owner = connection,
	};

	if (error) {
		request->provider->ops->reject(request);
		return error;
	}
	config.rings = connection->memory + connection->server->config->connection_bytes;
	iser_private_encode(config.private_data, connection->invalidates);
	error = request->provider->ops->accept(request, &config, &connection->endpoint, fault);
	for (unsigned int i = 0; i < TASKS && !error; i++)
		task_init(&connection->tasks[i], connection,
			  (uint8_t *)config.rings + i * RECEIVE_BYTES);
	return error;
}

void connection_accept(struct server *server, struct connect_request *request)
{
	struct connection *connection = calloc(1, sizeof(*connection));
	uint8_t random[NEGOTIATION_RANDOM_BYTES];
	struct fault fault;

	if (!connection) {
		log_error(NULL, "refused a connection: out of memory");
		request->provider->ops->reject(request);
		return;
	}
	connection->server = server;
	connection->local = request->local;
	address_format(&request->peer, connection->peer);
	connection->invalidates =
		!server->config->no_invalidation &&
		iser_private_allows_invalidation(request->private_data, request->private_bytes);
	connection->timer.expired = on_timer;
	list_init(&connection->blocked);
	list_init(&connection->fetching);
	if (open_endpoint(connection, request, &fault)) {
		log_error(connection->peer, "refused: %s", fault.text);
		destroy(connection);
		return;
	}
	arc4random_buf(random, sizeof(random));
	negotiation_init(&connection->negotiation, &server->config->policy, random);
	list_append(&server->connections, &connection->node);
	connection_enter(connection, CONNECTION_LOGIN);
}
