/* A connection's life: its memory, its endpoint, its deadlines and its end. */
#include "client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/random.h"

#define RINGS_BYTES (TASKS * RECEIVE_BYTES + SEND_DEPTH * REPLY_BYTES)
#define LOGIN_TIMEOUT_MS 15000U
/* Long, because libiscsi 1.19 stays connected after a logout, and crashes when we hang up. */
#define HANG_UP_TIMEOUT_MS 60000U
/* After one silent period we ping, and after the last we give the initiator up. */
#define SILENT_PERIOD_MS 20000U
#define SILENT_PERIODS_MAX 3U

static void destroy(struct client *client)
{
	if (client->domain)
		client->domain->provider->ops->domain_free(client->domain);
	arena_free(client->arena);
	if (client->memory != MAP_FAILED)
		munmap(client->memory, client->server->config->connection_bytes + RINGS_BYTES);
	free(client->unit_accounts);
	free(client->nexus.units);
	free(client);
}

void client_reap(struct client *client)
{
	struct server *server = client->server;

	if (client->endpoint || client->on_disk)
		return;
	list_remove(&client->node);
	destroy(client);
	if (server->stopped && list_is_empty(&server->clients))
		server->stopped(server->stopped_context);
}

void client_enter(struct client *client, enum client_state state)
{
	struct scheduler *scheduler = client->server->scheduler;

	client->state = state;
	switch (state) {
	case CLIENT_LOGIN:
	case CLIENT_HELLO:
		timer_start(scheduler, &client->timer, LOGIN_TIMEOUT_MS);
		break;
	case CLIENT_FULL_FEATURE:
		timer_start(scheduler, &client->timer, SILENT_PERIOD_MS);
		break;
	case CLIENT_ENDING:
		list_remove(&client->nexus.node);
		timer_start(scheduler, &client->timer, HANG_UP_TIMEOUT_MS);
		break;
	case CLIENT_REINSTATING:
		/* The wait is our disk's doing. The initiator has a limit of its own. */
		timer_stop(&client->timer);
		break;
	case CLIENT_CLOSING:
		list_remove(&client->nexus.node);
		timer_stop(&client->timer);
		break;
	}
}

void client_close(struct client *client)
{
	if (client->state == CLIENT_CLOSING)
		return;
	client_enter(client, CLIENT_CLOSING);
	for (struct task *task = client->tasks; task < client->tasks + TASKS; task++) {
		list_remove(&task->node);
		arena_cancel(&task->waiter);
	}
	client->endpoint->ops->close(client->endpoint);
}

void client_drop(struct client *client, const char *format, ...)
{
	char reason[FAULT_TEXT_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	if (client->state != CLIENT_ENDING)
		log_warning(client->peer, "connection ended: %s", reason);
	client_close(client);
}

static void check_for_life(struct client *client)
{
	client->silent_periods = client->heard ? 0 : client->silent_periods + 1;
	client->heard = false;
	if (client->silent_periods == SILENT_PERIODS_MAX) {
		client_drop(client, "the initiator has been silent for %u s",
			    SILENT_PERIODS_MAX * SILENT_PERIOD_MS / 1000);
		return;
	}
	if (client->silent_periods == 1 && !client->negotiation.is_discovery)
		client_ping(client);
	timer_start(client->server->scheduler, &client->timer, SILENT_PERIOD_MS);
}

static void on_timer(struct timer *timer)
{
	struct client *client = container_of(timer, struct client, timer);

	if (client->state == CLIENT_FULL_FEATURE)
		check_for_life(client);
	else
		client_drop(client, "it did not %s within %u s",
			    client->state == CLIENT_HELLO ? "send its Hello" : "log in",
			    LOGIN_TIMEOUT_MS / 1000);
}

static void on_established(void *owner, const uint8_t *private_data, size_t private_bytes)
{
}

static void on_received(void *owner, const struct endpoint_message *message)
{
	struct client *client = owner;
	size_t index =
		(size_t)((uint8_t *)message->buffer - client->tasks[0].message) / RECEIVE_BYTES;

	client->heard = true;
	target_session_receive(&client->tasks[index], message->length);
}

static void on_completed(void *owner)
{
	tasks_take_completions(owner);
}

static void on_failed(void *owner, const struct fault *fault)
{
	const struct client *client = owner;

	/* That is how most initiators end a discovery. */
	if (client->negotiation.is_discovery && fault->detail == FAULT_PEER_CLOSED)
		client_close(owner);
	else
		client_drop(owner, "%s", fault->text);
}

static void on_closed(void *owner)
{
	struct client *client = owner;

	client->endpoint = NULL;
	client_reap(client);
}

static const struct endpoint_events events = {
	.established = on_established,
	.received = on_received,
	.completed = on_completed,
	.failed = on_failed,
	.closed = on_closed,
};

static int allocate(struct client *client, struct provider *provider, struct fault *fault)
{
	struct server *server = client->server;
	size_t arena_bytes = server->config->connection_bytes;

	client->memory = mmap(NULL, arena_bytes + RINGS_BYTES, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	client->nexus.units = calloc(server->device.lun_count, sizeof(struct nexus_unit));
	client->unit_accounts = calloc(server->device.lun_count, sizeof(struct arena_account));
	if (client->memory != MAP_FAILED)
		client->arena = arena_new(server->scheduler, client->memory, arena_bytes);
	if (!client->arena || !client->nexus.units || !client->unit_accounts)
		return fault_out_of_memory(fault);
	return provider->ops->domain_new(provider, client->memory, arena_bytes, KEYS_AUTO,
					 &client->domain, fault);
}

/* Answers the request, one way or the other. */
static int open_endpoint(struct client *client, struct connect_request *request,
			 struct fault *fault)
{
	int error = allocate(client, request->provider, fault);
	struct endpoint_config config = {
		.domain = client->domain,
		.rings_bytes = RINGS_BYTES,
		.send_depth = SEND_DEPTH,
		.receive_depth = TASKS,
		.issues_reads = true,
		.private_bytes = ISER_PRIVATE_BYTES,
		.connect_timeout_ms = LOGIN_TIMEOUT_MS,
		.events = &events,
		.owner = client,
	};

	if (error) {
		request->provider->ops->reject(request);
		return error;
	}
	config.rings = client->memory + client->server->config->connection_bytes;
	iser_private_encode(config.private_data, client->invalidates);
	error = request->provider->ops->accept(request, &config, &client->endpoint, fault);
	for (unsigned int i = 0; i < TASKS && !error; i++)
		task_init(&client->tasks[i], client, (uint8_t *)config.rings + i * RECEIVE_BYTES);
	return error;
}

void client_accept(struct server *server, struct connect_request *request)
{
	struct client *client = calloc(1, sizeof(*client));
	uint8_t random[NEGOTIATION_RANDOM_BYTES];
	struct fault fault;

	if (!client) {
		log_error(NULL, "refused a connection: out of memory");
		request->provider->ops->reject(request);
		return;
	}
	client->server = server;
	client->local = request->local;
	address_format(&request->peer, client->peer);
	client->invalidates =
		!server->config->no_invalidation &&
		iser_private_allows_invalidation(request->private_data, request->private_bytes);
	client->timer.expired = on_timer;
	list_init(&client->blocked);
	list_init(&client->fetching);
	if (open_endpoint(client, request, &fault)) {
		log_error(client->peer, "refused: %s", fault.text);
		destroy(client);
		return;
	}
	random_fill(random, sizeof(random));
	target_negotiation_init(&client->negotiation, &server->config->policy, random);
	list_append(&server->clients, &client->node);
	client_enter(client, CLIENT_LOGIN);
}
