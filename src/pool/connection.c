/* A connection's life: its states, the events that move it between them, and its end. */
#include <stdlib.h>

#include "connection_private.h"

#define LOGOUT_TIMEOUT_MS 1500
/* From the last step forward, so that a silent portal delays nothing. Both fit in a hand-over. */
#define CONNECT_FAREWELL_MS 250U
#define LOGIN_FAREWELL_MS 750U
#define SECOND_LOOKS 2
#define SECOND_LOOK_MS 10

/* @deadline_ms is 0 for a state that something else bounds. */
void connection_enter(struct connection *connection, enum connection_state state,
		      uint64_t deadline_ms)
{
	assert(connection->state != CONNECTION_CLOSING);
	connection->state = state;
	connection->second_looks = 0;
	timer_stop(&connection->timer);
	if (deadline_ms > 0)
		timer_start(connection->config.scheduler, &connection->timer, deadline_ms);
}

/*
 * If this process was kept off the CPU, what it waits for may be lying unread. So a deadline
 * counts only once the loop has polled, and handled what it found, after the deadline passed.
 */
bool connection_looks_again(struct connection *connection)
{
	if (connection->second_looks == SECOND_LOOKS)
		return false;
	connection->second_looks++;
	timer_start(connection->config.scheduler, &connection->timer, SECOND_LOOK_MS);
	return true;
}

static void free_connection(struct connection *connection)
{
	explicit_bzero(&connection->settings, sizeof(connection->settings));
	free(connection);
}

static void finish(struct connection *connection)
{
	connection_abandon_tasks(connection);
	connection->config.events->closed(connection->config.owner);
	login_free(connection->dialling.login);
	free_connection(connection);
}

static void finish_later(struct deferred *deferred)
{
	finish(container_of(deferred, struct connection, finish));
}

static void shut_down(struct connection *connection)
{
	struct dialer *dialer = connection->config.dialer;
	enum connection_state was = connection->state;

	connection_enter(connection, CONNECTION_CLOSING, 0);
	timer_stop(&connection->farewell);
	if (was == CONNECTION_LOOKING_UP)
		dialer->ops->cancel(dialer, &connection->dialling.lookup);
	if (!connection->datamover)
		deferred_schedule(connection->config.scheduler, &connection->finish);
	else if (was != CONNECTION_HANGING_UP)
		connection->datamover->ops->close(connection->datamover);
}

void connection_fail(struct connection *connection, const struct fault *fault)
{
	struct fault told = *fault;
	char portal[PORTAL_TEXT_SIZE];

	if (connection->state == CONNECTION_CLOSING)
		return;
	if (connection->stage == CONNECTION_STAGE_LOGIN && told.detail == FAULT_DETAIL_NONE)
		told.detail = FAULT_AT_LOGIN;
	if (connection->dialling.redirections > 0 &&
	    connection->stage != CONNECTION_STAGE_FULL_FEATURE)
		fault_prefix(&told, "redirected to %s",
			     portal_format(&connection->dialling.lookup.portal, portal));
	shut_down(connection);
	if (!connection->owner_closed)
		connection->config.events->failed(connection->config.owner, connection->stage,
						  &told);
}

void connection_start_logout(struct connection *connection)
{
	if (connection_sends_only_login_and_text(connection)) {
		connection_logged_out(connection);
		return;
	}
	connection_enter(connection, CONNECTION_DRAINING, LOGOUT_TIMEOUT_MS);
	connection_want_control(connection, CONTROL_LOGOUT);
}

/* The owner hears of this only if the logout was the target's idea. */
void connection_logged_out(struct connection *connection)
{
	struct fault fault;

	fault_set(&fault, FAULT_UNREACHABLE,
		  "the target asked us to log out; it may be restarting or moving");
	connection_fail(connection, &fault);
}

/*
 * Over iSER, LIO does not notice a hang-up before the end of a login, and takes no other login to
 * that portal group, from any host, for 15 s. Returns how long this one is given to finish, or 0.
 */
static uint64_t farewell_ms(const struct connection *connection)
{
	uint64_t quiet_ns = connection_now_ns(connection) - connection->dialling.advanced_ns;
	uint64_t allowed_ms = connection->state == CONNECTION_CONNECTING   ? CONNECT_FAREWELL_MS
			      : connection->state == CONNECTION_LOGGING_IN ? LOGIN_FAREWELL_MS
									   : 0;

	if (connection->settings.transport != TRANSPORT_ISER)
		return 0;
	return allowed_ms - MIN(quiet_ns / NS_PER_MS, allowed_ms);
}

static void leave_login(struct connection *connection)
{
	uint64_t delay_ms = farewell_ms(connection);

	if (delay_ms)
		timer_start(connection->config.scheduler, &connection->farewell, delay_ms);
	else
		shut_down(connection);
}

static void farewell_expired(struct timer *timer)
{
	shut_down(container_of(timer, struct connection, farewell));
}

void connection_close(struct connection *connection, bool log_out)
{
	bool is_repeat = connection->owner_closed;

	connection->owner_closed = true;
	if (connection->state == CONNECTION_CLOSING ||
	    (log_out && (is_repeat || connection->state == CONNECTION_DRAINING)))
		return;
	if (!log_out)
		shut_down(connection);
	else if (connection->state == CONNECTION_UP)
		connection_start_logout(connection);
	else
		leave_login(connection);
}

static void timer_expired(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, timer);

	switch (connection->state) {
	case CONNECTION_LOOKING_UP:
	case CONNECTION_CONNECTING:
	case CONNECTION_LOGGING_IN:
	case CONNECTION_ENABLING:
		if (!connection_looks_again(connection))
			connection_dial_timed_out(connection);
		break;
	case CONNECTION_PAUSING:
		connection_dial_again(connection);
		break;
	case CONNECTION_UP:
		watchdog_look(connection);
		break;
	case CONNECTION_DRAINING:
		connection_logged_out(connection);
		break;
	case CONNECTION_HANGING_UP:
	case CONNECTION_CLOSING:
		break;
	}
}

static void on_connected(void *owner)
{
	struct connection *connection = owner;

	connection_start_login(connection);
	if (connection->owner_closed && connection->state == CONNECTION_LOGGING_IN)
		leave_login(connection);
}

static void on_enabled(void *owner)
{
	struct connection *connection = owner;

	connection->stage = CONNECTION_STAGE_FULL_FEATURE;
	connection_enter(connection, CONNECTION_UP, 0);
	if (connection->owner_closed) {
		timer_stop(&connection->farewell);
		connection_start_logout(connection);
		return;
	}
	watchdog_start(connection);
	connection_send_controls(connection);
	connection->config.events->up(connection->config.owner);
}

static void on_received(void *owner, const uint8_t bhs[ISCSI_BHS_BYTES], const uint8_t *data,
			uint32_t data_bytes)
{
	struct connection *connection = owner;

	if (connection->state == CONNECTION_LOGGING_IN)
		connection_receive_login(connection, bhs, data, data_bytes);
	else
		connection_receive(connection, bhs, data, data_bytes);
}

static void on_room(void *owner)
{
	struct connection *connection = owner;

	connection_send_controls(connection);
	if (connection->config.events->credit && connection_credit(connection) > 0)
		connection->config.events->credit(connection->config.owner);
}

static void on_failed(void *owner, const struct fault *fault)
{
	struct connection *connection = owner;

	if (connection->state == CONNECTION_CONNECTING ||
	    connection->state == CONNECTION_LOGGING_IN)
		connection_dial_failed(connection, fault);
	else
		connection_fail(connection, fault);
}

static void on_closed(void *owner)
{
	struct connection *connection = owner;

	connection->datamover = NULL;
	if (connection->state == CONNECTION_HANGING_UP)
		connection_enter(connection, CONNECTION_PAUSING, connection->dialling.pause_ms);
	else
		finish(connection);
}

const struct datamover_events connection_datamover_events = {
	.connected = on_connected,
	.enabled = on_enabled,
	.received = on_received,
	.room = on_room,
	.failed = on_failed,
	.closed = on_closed,
};

int connection_open(const struct connection_config *config, struct connection **connection,
		    struct fault *fault)
{
	int error = login_check_settings(config->settings, fault);

	if (error)
		return error;
	struct connection *made = calloc(1, sizeof(*made) + config->depth * sizeof(made->slots[0]));
	if (!made)
		return fault_out_of_memory(fault);
	made->config = *config;
	made->settings = *config->settings;
	made->config.settings = &made->settings;
	made->timer.expired = timer_expired;
	made->farewell.expired = farewell_expired;
	made->finish.run = finish_later;
	made->dialling.lookup.portal = config->portal;
	made->dialling.login_deadline_ns = SCHEDULER_NEVER;
	credit_init(&made->credit, config->depth);
	for (uint32_t slot = 0; slot < config->depth; slot++)
		made->slots[slot].itt = ISCSI_RESERVED_TAG;

	error = connection_look_up(made, fault);
	if (error) {
		free_connection(made);
		return error;
	}
	*connection = made;
	return 0;
}

void connection_tune(struct connection *connection, const struct connection_tuning *tuning)
{
	connection->credit.limit = MIN(tuning->depth, connection->credit.depth);
	connection->config.ping_interval_ms = tuning->ping_interval_ms;
	connection->config.ping_timeout_ms = tuning->ping_timeout_ms;
	connection->config.command_timeout_ms = tuning->command_timeout_ms;
	if (connection->state == CONNECTION_UP)
		watchdog_alert(connection);
}

const struct iscsi_settings *connection_settings(const struct connection *connection)
{
	return &connection->settings;
}

void connection_get_status(struct connection *connection, struct connection_status *status)
{
	connection->datamover->ops->describe(connection->datamover, &status->datamover);
	status->parameters = connection->parameters;
	status->in_flight = connection->credit.in_flight;
}

bool connection_task_timed_out(const struct connection *connection)
{
	return connection->task_timed_out;
}

bool connection_has_reached_peer(const struct connection *connection)
{
	return connection->dialling.login_deadline_ns != SCHEDULER_NEVER;
}
