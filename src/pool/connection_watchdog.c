/*
 * Pings and deadlines of a connection that is up. One timer looks at everything from time to time,
 * so that a command costs no timer operation.
 */
#include "connection_private.h"

#define ALERT_PERIOD_MS 250U
#define ALERT_SILENCE_MS 500U
#define STARVED_MS 100U
/*
 * A busy host or target is slow on every path. So a ping may be given up early, after this share of
 * its timeout, if another path has answered afresh at each of several looks meanwhile.
 */
#define OUTRUN_PERIOD_MS 125U
#define OUTRUN_LOOKS 4U
#define OUTRUN_TIMEOUT_DIVISOR 4U

static uint64_t ms_since(const struct connection *connection, uint64_t then_ns)
{
	return (connection_now_ns(connection) - then_ns) / NS_PER_MS;
}

static void look_in(struct connection *connection, uint64_t delay_ms)
{
	timer_start(connection->config.scheduler, &connection->timer, delay_ms);
}

static bool is_pinging(const struct connection *connection)
{
	return connection->controls[CONTROL_PING].state != CONTROL_IDLE;
}

/* A closed window counts: only the answer to a ping may be left to open it. */
static bool is_owed_something(const struct connection *connection)
{
	return connection->credit.in_flight > 0 || sequence_window(&connection->sequence) == 0 ||
	       connection->controls[CONTROL_RESET].state != CONTROL_IDLE;
}

static uint64_t allowed_silence_ms(const struct connection *connection)
{
	uint32_t interval_ms = connection->config.ping_interval_ms;

	return is_owed_something(connection) ? MIN(interval_ms, ALERT_SILENCE_MS) : interval_ms;
}

static uint64_t ms_since_ping(const struct connection *connection)
{
	return ms_since(connection, MAX(connection->controls[CONTROL_PING].wanted_ns,
					connection->watchdog.heard_ns));
}

static void plan_next_look(struct connection *connection)
{
	struct watchdog *watchdog = &connection->watchdog;
	uint64_t delay_ms = SCHEDULER_NEVER;

	watchdog->is_alert = is_owed_something(connection);
	if (is_pinging(connection))
		delay_ms = connection->config.ping_timeout_ms - ms_since_ping(connection);
	else if (connection->config.ping_interval_ms > 0)
		delay_ms =
			allowed_silence_ms(connection) - ms_since(connection, watchdog->heard_ns);
	/* The answer to a ping starts no timer, so the next ping must not depend on one. */
	if (watchdog->is_alert || is_pinging(connection))
		delay_ms =
			MIN(delay_ms, is_pinging(connection) ? OUTRUN_PERIOD_MS : ALERT_PERIOD_MS);
	if (delay_ms != SCHEDULER_NEVER)
		look_in(connection, delay_ms);
}

void watchdog_start(struct connection *connection)
{
	connection->watchdog.heard_ns = connection_now_ns(connection);
	connection->watchdog.window_open_ns = connection_now_ns(connection);
	plan_next_look(connection);
}

void watchdog_alert(struct connection *connection)
{
	uint64_t soon_ns = connection_now_ns(connection) + ALERT_PERIOD_MS * NS_PER_MS;

	connection->watchdog.is_alert = true;
	connection->watchdog.window_open_ns = connection_now_ns(connection);
	if (!timer_is_armed(&connection->timer) || connection->timer.deadline_ns > soon_ns)
		look_in(connection, ALERT_PERIOD_MS);
}

/* Time for which this process did not run is not held against the ping, which may not have left. */
static void discount_starvation(struct connection *connection)
{
	struct control *ping = &connection->controls[CONTROL_PING];
	uint64_t now_ns = connection_now_ns(connection);
	uint64_t late_ns = now_ns - connection->timer.deadline_ns;
	uint64_t since_ns = MAX(ping->wanted_ns, connection->watchdog.heard_ns);

	if (is_pinging(connection) && late_ns > STARVED_MS * NS_PER_MS)
		ping->wanted_ns = MIN(since_ns + late_ns, now_ns);
}

bool connection_check_heard(struct connection *connection, uint64_t since_ns)
{
	bool has_heard = connection->watchdog.heard_ns >= since_ns;

	if (connection->state == CONNECTION_UP && !is_pinging(connection)) {
		connection_want_control(connection, CONTROL_PING);
		watchdog_alert(connection);
	}
	return has_heard;
}

static void compare_with_other_paths(struct connection *connection)
{
	const struct connection_config *config = &connection->config;
	struct watchdog *watchdog = &connection->watchdog;

	/* A second look comes too soon after the first to tell anything new. */
	if (connection->second_looks && ms_since_ping(connection) >= OUTRUN_PERIOD_MS)
		return;
	if (is_pinging(connection) && connection->credit.in_flight > 0 &&
	    config->events->is_outrun &&
	    ms_since(connection, watchdog->heard_ns) >= ALERT_SILENCE_MS &&
	    config->events->is_outrun(config->owner, watchdog->compared_ns))
		watchdog->outrun_looks++;
	else
		watchdog->outrun_looks = 0;
	watchdog->compared_ns = connection_now_ns(connection);
}

static void note_signs_of_life(struct connection *connection)
{
	struct watchdog *watchdog = &connection->watchdog;
	struct datamover_description description;

	connection->datamover->ops->describe(connection->datamover, &description);
	/* Bytes that made no whole PDU came at some time since the last look. */
	if (description.activity != watchdog->activity && watchdog->heard_ns < watchdog->looked_ns)
		watchdog->heard_ns = connection_now_ns(connection);
	watchdog->activity = description.activity;
	watchdog->looked_ns = connection_now_ns(connection);
	if (connection->credit.in_flight > 0 || sequence_window(&connection->sequence) > 0)
		watchdog->window_open_ns = connection_now_ns(connection);
}

static bool is_overdue(const struct connection *connection, uint64_t since_ns)
{
	uint32_t timeout_ms = connection->config.command_timeout_ms;

	return timeout_ms > 0 && ms_since(connection, since_ns) >= timeout_ms;
}

/*
 * An answer to the abort means that the target is done with the task, so that a new login need not
 * wait. Only closing takes its buffer back. tgt leaves an abort unanswered if a reset follows it.
 */
static bool waits_for_abort(struct connection *connection, const struct task_slot *slot)
{
	const struct connection_config *config = &connection->config;
	bool is_current =
		connection->abort.slot && connection->abort.slot->itt == connection->abort.itt;

	if (!config->ping_interval_ms || !config->events->can_wait_for ||
	    !config->events->can_wait_for(config->owner, &slot->task))
		return false;
	if (is_current) {
		connection->abort.current_ns = connection_now_ns(connection);
		return !connection->abort.is_answered;
	}
	if (connection->controls[CONTROL_ABORT].state != CONTROL_IDLE)
		return !is_overdue(connection, connection->abort.current_ns);
	connection->abort =
		(struct task_abort){ slot, slot->itt, .current_ns = connection_now_ns(connection) };
	connection_want_control(connection, CONTROL_ABORT);
	return true;
}

static bool has_overdue_task(struct connection *connection)
{
	for (uint32_t index = 0; index < connection->config.depth; index++) {
		const struct task_slot *slot = &connection->slots[index];

		if (slot->itt != ISCSI_RESERVED_TAG && is_overdue(connection, slot->task.sent_ns) &&
		    !waits_for_abort(connection, slot))
			return true;
	}
	return false;
}

static int check_deadlines(struct connection *connection, struct fault *fault)
{
	const struct control *reset = &connection->controls[CONTROL_RESET];
	const char *overdue = NULL;

	if (is_pinging(connection) &&
	    ms_since_ping(connection) >= connection->config.ping_timeout_ms)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "the target did not answer a ping in %g s; check the link and the "
				 "target, or raise --ping-timeout",
				 connection->config.ping_timeout_ms / 1e3);
	if (is_pinging(connection) && connection->watchdog.outrun_looks >= OUTRUN_LOOKS &&
	    ms_since_ping(connection) >=
		    connection->config.ping_timeout_ms / OUTRUN_TIMEOUT_DIVISOR)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "the target did not answer a ping here in %.1f s, while it did on "
				 "another path; check the link, or raise --ping-timeout",
				 (double)ms_since_ping(connection) / 1e3);
	if (has_overdue_task(connection))
		overdue = "answer a command";
	else if (reset->state != CONTROL_IDLE && is_overdue(connection, reset->wanted_ns))
		overdue = "answer a LUN reset";
	else if (is_overdue(connection, connection->watchdog.window_open_ns))
		overdue = "make room for a command";
	if (!overdue)
		return 0;
	return fault_set(fault, FAULT_IO,
			 "the target did not %s in %g s; check its disks and its log", overdue,
			 connection->config.command_timeout_ms / 1e3);
}

void watchdog_look(struct connection *connection)
{
	struct fault fault;

	discount_starvation(connection);
	note_signs_of_life(connection);
	compare_with_other_paths(connection);
	if (check_deadlines(connection, &fault) < 0) {
		if (!connection_looks_again(connection)) {
			connection->task_timed_out = has_overdue_task(connection);
			connection_fail(connection, &fault);
		}
		return;
	}
	connection->second_looks = 0;
	if (connection->config.ping_interval_ms > 0 && !is_pinging(connection) &&
	    ms_since(connection, connection->watchdog.heard_ns) >= allowed_silence_ms(connection))
		connection_want_control(connection, CONTROL_PING);
	plan_next_look(connection);
}
