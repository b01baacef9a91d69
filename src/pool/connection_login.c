/* Getting a connection up: lookup, each address in turn, login, redirections and retries. */
#include "base/log.h"
#include "connection_private.h"

#define REDIRECTIONS_MAX 4
#define RETRIES_MAX 3
#define FIRST_RETRY_PAUSE_MS 50U
#define NO_PAUSE_MS 1
/* The datamover times a connection attempt out, in better words. This is in case it does not. */
#define CONNECT_GRACE_MS 500

/* At least 1. */
static uint32_t ms_until(const struct connection *connection, uint64_t deadline_ns)
{
	uint64_t now_ns = connection_now_ns(connection);

	return deadline_ns > now_ns ? (uint32_t)howmany(deadline_ns - now_ns, NS_PER_MS) : 1;
}

static void start_connect_clock(struct connection *connection)
{
	struct dialling *dialling = &connection->dialling;
	uint64_t deadline_ns =
		connection_now_ns(connection) + connection->config.connect_timeout_ms * NS_PER_MS;

	dialling->connect_deadline_ns = MIN(deadline_ns, dialling->login_deadline_ns);
}

static void connect_to_next_route(struct connection *connection)
{
	struct dialling *dialling = &connection->dialling;
	struct dialer *dialer = connection->config.dialer;
	struct datamover_config config = {
		.scheduler = connection->config.scheduler,
		.depth = connection->config.depth,
		.events = &connection_datamover_events,
		.owner = connection,
	};
	struct fault fault;

	connection->stage = CONNECTION_STAGE_CONNECT;
	dialling->advanced_ns = connection_now_ns(connection);
	do {
		struct datamover *datamover;

		/* An address that swallows packets must leave time for the others. */
		config.connect_timeout_ms =
			howmany(ms_until(connection, dialling->connect_deadline_ns),
				dialling->route_count - dialling->route);
		connection_enter(connection, CONNECTION_CONNECTING,
				 config.connect_timeout_ms + CONNECT_GRACE_MS);
		if (dialer->ops->open(dialer, &dialling->routes[dialling->route],
				      connection->config.settings->transport, &config, &datamover,
				      &fault) == 0) {
			connection->datamover = datamover;
			return;
		}
	} while (++dialling->route < dialling->route_count);
	connection_fail(connection, &fault);
}

static void looked_up(struct dialer_lookup *lookup, const struct dialer_route *routes,
		      unsigned int count, const struct fault *fault)
{
	struct connection *connection = container_of(lookup, struct connection, dialling.lookup);
	struct dialling *dialling = &connection->dialling;

	/* There is no lookup to cancel any more. */
	connection_enter(connection, CONNECTION_CONNECTING, 0);
	if (fault) {
		connection_fail(connection, fault);
		return;
	}
	dialling->route = 0;
	dialling->route_count = MIN(count, DIALER_ROUTES_MAX);
	memcpy(dialling->routes, routes, dialling->route_count * sizeof(*routes));
	connect_to_next_route(connection);
}

int connection_look_up(struct connection *connection, struct fault *fault)
{
	struct dialling *dialling = &connection->dialling;
	struct dialer *dialer = connection->config.dialer;

	connection->stage = CONNECTION_STAGE_LOOKUP;
	dialling->lookup.done = looked_up;
	int error = dialer->ops->resolve(dialer, &dialling->lookup, fault);
	if (error)
		return error;
	start_connect_clock(connection);
	connection_enter(connection, CONNECTION_LOOKING_UP,
			 ms_until(connection, dialling->connect_deadline_ns));
	return 0;
}

static void forget_login(struct connection *connection)
{
	login_free(connection->dialling.login);
	connection->dialling.login = NULL;
}

static void hang_up(struct connection *connection, uint32_t pause_ms)
{
	if (connection->owner_closed) {
		connection_close(connection, false);
		return;
	}
	forget_login(connection);
	connection->dialling.pause_ms = pause_ms;
	connection_enter(connection, CONNECTION_HANGING_UP, 0);
	connection->datamover->ops->close(connection->datamover);
}

void connection_dial_again(struct connection *connection)
{
	struct fault fault;

	if (connection->dialling.route_count == 0) {
		if (connection_look_up(connection, &fault) < 0)
			connection_fail(connection, &fault);
		return;
	}
	if (connection->stage == CONNECTION_STAGE_LOGIN)
		start_connect_clock(connection);
	connect_to_next_route(connection);
}

static void retry_or_fail(struct connection *connection, const struct fault *fault)
{
	struct dialling *dialling = &connection->dialling;
	uint32_t pause_ms = FIRST_RETRY_PAUSE_MS << dialling->retries;

	/* An attempt cut short by the deadline would only hide this fault behind a timeout. */
	if (dialling->retries == RETRIES_MAX ||
	    ms_until(connection, dialling->login_deadline_ns) <
		    pause_ms + connection->config.login_timeout_ms / 2) {
		connection_fail(connection, fault);
		return;
	}
	log_debug(dialling->lookup.portal.host, "logging in again: %s", fault->text);
	dialling->retries++;
	hang_up(connection, pause_ms);
}

static void redirect(struct connection *connection)
{
	struct dialling *dialling = &connection->dialling;
	struct portal portal;
	struct fault fault;

	if (dialling->redirections == REDIRECTIONS_MAX) {
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the login was redirected more than %d times; look for a loop in the "
			  "targets' redirections",
			  REDIRECTIONS_MAX);
		connection_fail(connection, &fault);
	} else if (portal_parse_tagged(login_redirection(dialling->login), &portal, &fault) < 0) {
		iscsi_protocol_fault(&fault, "it redirected us to '%.80s', which is no address",
				     login_redirection(dialling->login));
		connection_fail(connection, &fault);
	} else {
		dialling->redirections++;
		dialling->lookup.portal = portal;
		dialling->route_count = 0;
		hang_up(connection, NO_PAUSE_MS);
	}
}

static void send_login_request(struct connection *connection)
{
	const struct login_request *request = login_request(connection->dialling.login);
	struct datamover *datamover = connection->datamover;
	struct fault fault;

	/* Login runs in lock-step, so only a target that answers unasked can use the room up. */
	if (!datamover->ops->has_control_room(datamover)) {
		iscsi_protocol_fault(&fault, "it answered login requests that it had not read");
		connection_fail(connection, &fault);
		return;
	}
	connection->dialling.advanced_ns = connection_now_ns(connection);
	datamover->ops->send_control(datamover, request->bhs, request->text,
				     bhs_data_bytes(request->bhs));
}

void connection_start_login(struct connection *connection)
{
	struct dialling *dialling = &connection->dialling;
	struct dialer *dialer = connection->config.dialer;
	struct login_config config = {
		.settings = connection->config.settings,
		.sequence = &connection->sequence,
		.itt = connection_new_tag(connection, connection->config.depth + CONTROL_LOGIN),
		.offer_only_md5 = dialling->offer_only_md5,
		/* LIO's refusals are often lost as it hangs up, and its choice of CHAP is not. */
		.is_last_try = dialling->retries == RETRIES_MAX,
	};
	struct fault fault;

	if (dialling->login_deadline_ns == SCHEDULER_NEVER)
		dialling->login_deadline_ns = connection_now_ns(connection) +
					      connection->config.login_timeout_ms * NS_PER_MS;
	connection->stage = CONNECTION_STAGE_LOGIN;
	connection_enter(connection, CONNECTION_LOGGING_IN,
			 ms_until(connection, dialling->login_deadline_ns));

	memcpy(config.isid, connection->config.isid, sizeof(config.isid));
	if (config.settings->target_chap.user[0])
		dialer->ops->random(dialer, config.random, sizeof(config.random));
	dialling->login = login_new(&config);
	if (!dialling->login) {
		fault_out_of_memory(&fault);
		connection_fail(connection, &fault);
		return;
	}
	send_login_request(connection);
}

static void enable(struct connection *connection)
{
	connection->parameters = *login_parameters(connection->dialling.login);
	forget_login(connection);
	connection_enter(connection, CONNECTION_ENABLING,
			 ms_until(connection, connection->dialling.login_deadline_ns));
	connection->datamover->ops->enable(connection->datamover, &connection->parameters);
}

void connection_receive_login(struct connection *connection, const uint8_t *bhs,
			      const uint8_t *data, uint32_t data_bytes)
{
	struct fault fault;

	switch (login_receive(connection->dialling.login, bhs, data, data_bytes, &fault)) {
	case LOGIN_CONTINUES:
		send_login_request(connection);
		break;
	case LOGIN_COMPLETE:
		enable(connection);
		break;
	case LOGIN_REDIRECTED:
		redirect(connection);
		break;
	case LOGIN_FAILED:
		connection_fail(connection, &fault);
		break;
	case LOGIN_WORTH_RETRYING_WITH_MD5:
		connection->dialling.offer_only_md5 = true;
		retry_or_fail(connection, &fault);
		break;
	case LOGIN_WORTH_RETRYING:
		retry_or_fail(connection, &fault);
		break;
	}
}

void connection_dial_failed(struct connection *connection, const struct fault *fault)
{
	struct dialling *dialling = &connection->dialling;

	if (connection->state == CONNECTION_LOGGING_IN) {
		struct fault explained = *fault;

		/* tgt's iSER hangs up on a request that it reaps before its own last send. */
		if (fault->kind != FAULT_HOST)
			login_explain_hangup(dialling->login, &explained);
		retry_or_fail(connection, &explained);
	} else if (++dialling->route < dialling->route_count) {
		hang_up(connection, NO_PAUSE_MS);
	} else {
		connection_fail(connection, fault);
	}
}

void connection_dial_timed_out(struct connection *connection)
{
	struct fault fault;

	if (connection->state == CONNECTION_CONNECTING) {
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the portal does not answer; check its address, the network and any "
			  "firewall");
		connection_dial_failed(connection, &fault);
		return;
	}
	if (connection->state == CONNECTION_LOOKING_UP)
		fault_set(
			&fault, FAULT_UNREACHABLE,
			"looking up %s takes too long; check the name service, or give an address",
			connection->dialling.lookup.portal.host);
	else
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the portal took the connection but did not finish the login in %g s; "
			  "check that it is an iSCSI target, and see its log",
			  connection->config.login_timeout_ms / 1e3);
	connection_fail(connection, &fault);
}
