/* One ISID's life: logging in, backing off, fencing its old session, draining and closing. */
#include <assert.h>

#include "base/bytes.h"
#include "base/log.h"
#include "pool_private.h"

#define CONNECT_TIMEOUT_MS 6000
/* LIO answers a login only once the old session's commands have ended. */
#define LOGIN_TIMEOUT_MS 20000
#define BACKOFF_FIRST_MS 50U
#define BACKOFF_MAX_MS 2000U
/* A reported portal that has never answered is probably on a network that we are not on. */
#define BACKOFF_UNPROVEN_MS 60000U
/* How long a link's own path is given before another path is used to fence it. */
#define PATIENCE_MS 1000
#define DRAIN_POLL_MS 20
#define DRAIN_LIMIT_MS 10000
/* A session that ends younger than this is a flap, and this many in a row hold the path back. */
#define STABLE_MS 10000
#define FLAPS_TO_HOLD 3
/* tgt drops a session whose first command overtakes the completion of its own login response. */
#define FALSE_START_MS 2000
#define FALSE_STARTS_MAX 4
#define COMMAND_TIMEOUT_GROWTH 8U

static const struct connection_events link_events;

static unsigned int path_number(const struct link *link)
{
	return LINK_PATH(link->number);
}

static uint64_t age_ms(const struct link *link)
{
	return (link->pool->config.scheduler->now_ns - link->entered_ns) / NS_PER_MS;
}

static void start_timer(struct link *link, uint64_t delay_ms)
{
	timer_start(link->pool->config.scheduler, &link->timer, delay_ms);
}

static void enter(struct link *link, enum link_state state)
{
	struct pool *pool = link->pool;
	uint64_t bit = LINK_BIT(link->number);
	bool had_session = link->state == LINK_UP || link->state == LINK_DRAINING;

	link->state = state;
	link->entered_ns = pool->config.scheduler->now_ns;
	timer_stop(&link->timer);
	pool->masks.up = state == LINK_UP ? pool->masks.up | bit : pool->masks.up & ~bit;
	pool_announce_change(pool);
	if (!had_session || state != LINK_CLOSING)
		return;

	bool older_is_unfenced = link->witness < 0 && link->stale_group != link->session_group;

	link->stale_group = older_is_unfenced ? GROUP_AMBIGUOUS : link->session_group;
	link->witness = -1;
	for_each_link(number, pool->masks.all) {
		struct link *other = &pool->links[number];

		if (other->witness == (int)link->number)
			other->witness = -1;
		if (other->visit_host == (int)link->number)
			other->visit_host = -1;
	}
	list_for_each(node, &pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		client->link_lost(client, link->number);
	}
}

static void close_connection(struct link *link, bool log_out)
{
	enter(link, LINK_CLOSING);
	connection_close(link->connection, log_out);
}

int pool_link_fencing_host(const struct link *link)
{
	const struct pool *pool = link->pool;

	if (link->stale_group < 0)
		return -1;
	for_each_link(other, pool->masks.up)
		if (pool->links[other].session_group == link->stale_group)
			return (int)other;
	return -1;
}

static bool is_in_doubt(const struct link *link)
{
	if (link->witness >= 0)
		return false;
	list_for_each(node, &link->pool->clients)
		if (container_of(node, struct pool_client, node)->doubt_links &
		    LINK_BIT(link->number))
			return true;
	return false;
}

/* The other path through which the link should fence itself, or -1. */
static int path_to_visit(const struct link *link)
{
	int host = is_in_doubt(link) ? pool_link_fencing_host(link) : -1;

	return host < 0 || LINK_PATH(host) == (int)path_number(link) ? -1 : LINK_PATH(host);
}

static void note_failure(struct link *link, const struct fault *fault)
{
	char portal[PORTAL_TEXT_SIZE];

	link->failures++;
	if (link->state == LINK_VISITING) {
		log_info(portal_format(&link->pool->paths[link->visited_path].portal, portal),
			 "cannot end a lost session through this portal: %s", fault->text);
		return;
	}
	link->path->last_error = *fault;
	link->pool->false_starts &= ~LINK_BIT(link->number);
	link->pool->masks.untried &= ~LINK_BIT(link->number);
	log_debug(portal_format(&link->path->portal, portal), "%s", fault->text);
}

static void back_off(struct link *link)
{
	bool unproven = link->path->discovered && !link->path->has_been_up;
	uint64_t ceiling_ms = MIN((uint64_t)BACKOFF_FIRST_MS << MIN(link->failures, 16),
				  unproven ? BACKOFF_UNPROVEN_MS : BACKOFF_MAX_MS);

	enter(link, LINK_IDLE);
	link->connection = NULL;
	if (!link->pool->closed)
		start_timer(link, ceiling_ms / 2 + scheduler_random(link->pool->config.scheduler) %
							   (ceiling_ms / 2));
}

static void connect_through(struct link *link, unsigned int path)
{
	const struct pool_config *pool = &link->pool->config;
	struct connection_config config = {
		.scheduler = pool->scheduler,
		.dialer = pool->dialer,
		.settings = pool->settings,
		.portal = link->pool->paths[path].portal,
		.depth = path == path_number(link) ? pool->depth : 1,
		.connect_timeout_ms = CONNECT_TIMEOUT_MS,
		.login_timeout_ms = LOGIN_TIMEOUT_MS,
		.ping_interval_ms = pool->ping_interval_ms,
		.ping_timeout_ms = pool->ping_timeout_ms,
		.command_timeout_ms = link->pool->command_timeout_ms,
		.events = &link_events,
		.owner = link,
	};
	struct fault fault;

	memcpy(config.isid, pool->isid, sizeof(config.isid));
	config.isid[ISCSI_ISID_BYTES - 1] |= (uint8_t)link->number;
	link->visited_path = path;
	link->visit_host = pool_link_fencing_host(link);
	link->visited_last = path != path_number(link);
	enter(link, link->visited_last ? LINK_VISITING : LINK_CONNECTING);
	if (connection_open(&config, &link->connection, &fault)) {
		note_failure(link, &fault);
		back_off(link);
	} else if (link->state == LINK_CONNECTING) {
		start_timer(link, PATIENCE_MS);
	}
}

static void attempt(struct link *link)
{
	bool is_enabled = link->path->use == PATH_USE_ENABLED;
	int visit = path_to_visit(link);

	if (visit >= 0 && !(is_enabled && link->visited_last))
		connect_through(link, (unsigned int)visit);
	else if (is_enabled)
		connect_through(link, path_number(link));
}

static void drain(struct link *link)
{
	struct connection_status status;

	connection_get_status(link->connection, &status);
	if (status.in_flight == 0 || age_ms(link) >= DRAIN_LIMIT_MS)
		close_connection(link, true);
	else
		start_timer(link, DRAIN_POLL_MS);
}

static void on_timer(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, timer);

	switch (link->state) {
	case LINK_IDLE:
		attempt(link);
		break;
	case LINK_CONNECTING:
		if (path_to_visit(link) < 0) {
			start_timer(link, PATIENCE_MS);
			break;
		}
		link->failures = 0;
		close_connection(link, false);
		break;
	case LINK_DRAINING:
		drain(link);
		break;
	case LINK_VISITING:
	case LINK_UP:
	case LINK_CLOSING:
		break;
	}
}

static void release_hold(struct timer *timer)
{
	struct path *path = container_of(timer, struct path, hold_timer);
	uint64_t links = PATH_LINKS((unsigned int)(path - path->pool->paths));

	if (path->pool->masks.up & links)
		path->flaps = 0;
	path->pool->masks.held &= ~links;
	pool_announce_change(path->pool);
}

static void note_fence(struct link *link, int witness)
{
	link->witness = witness;
	link->fenced_ns = link->pool->config.scheduler->now_ns;
}

static void come_up(struct link *link, int32_t group)
{
	struct pool *pool = link->pool;
	struct path *path = link->path;

	/* A portal that leads to another group now, by a redirect or a name, ended nothing. */
	if (link->stale_group == group || link->stale_group == PORTAL_GROUP_UNKNOWN)
		note_fence(link, (int)link->number);
	link->session_group = group;
	path->portal.group_tag = group;
	path->reconnects += link->sessions++ > 0;
	path->has_been_up = true;
	path->latency_ns = 0;
	pool->masks.untried &= ~LINK_BIT(link->number);
	if (path->flaps >= FLAPS_TO_HOLD * pool->config.connections) {
		pool->masks.held |= PATH_LINKS(path_number(link));
		path->hold_timer.expired = release_hold;
		timer_start(pool->config.scheduler, &path->hold_timer, STABLE_MS);
	}
	enter(link, LINK_UP);
}

static void on_up(void *owner)
{
	struct link *link = owner;
	struct connection_status status;

	connection_get_status(link->connection, &status);
	if (link->state == LINK_CONNECTING) {
		come_up(link, status.parameters.group_tag);
		return;
	}
	assert(link->state == LINK_VISITING);
	if (status.parameters.group_tag == link->stale_group)
		note_fence(link, link->visit_host);
	else
		link->failures++;
	close_connection(link, true);
}

static void on_credit(void *owner)
{
	pool_wake(((struct link *)owner)->pool);
}

static void on_attention(void *owner, const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense,
			 uint32_t sense_bytes)
{
	struct link *link = owner;

	list_for_each(node, &link->pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		if (client->attention && link->state == LINK_UP)
			client->attention(client, link->number, lun, sense, sense_bytes);
	}
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	struct link *link = owner;
	struct pool *pool = link->pool;

	if (link->state == LINK_CLOSING)
		return;
	note_failure(link, fault);
	if (link->state == LINK_UP) {
		bool was_stable = age_ms(link) >= STABLE_MS;

		link->path->flaps = was_stable ? 1 : link->path->flaps + 1;
		link->failures = MIN(link->path->flaps / pool->config.connections, 5);
		if (age_ms(link) < FALSE_START_MS && link->sessions <= FALSE_STARTS_MAX)
			pool->false_starts |= LINK_BIT(link->number);
		/* The disk may only be slow, and then the same deadline would fail it for ever. */
		if (connection_task_timed_out(link->connection))
			pool->command_timeout_ms = (uint32_t)MIN(
				MIN(2 * (uint64_t)pool->command_timeout_ms, UINT32_MAX),
				COMMAND_TIMEOUT_GROWTH * (uint64_t)pool->config.command_timeout_ms);
		else if (was_stable)
			pool->command_timeout_ms = pool->config.command_timeout_ms;
	}
	enter(link, LINK_CLOSING);
}

static void on_closed(void *owner)
{
	back_off(owner);
}

static const struct connection_events link_events = {
	.up = on_up,
	.credit = on_credit,
	.attention = on_attention,
	.failed = on_failed,
	.closed = on_closed,
};

void pool_link_init(struct link *link, struct pool *pool, unsigned int number)
{
	struct path *path = &pool->paths[LINK_PATH(number)];

	/* An earlier process may have left a session under this ISID. */
	*link = (struct link){
		.pool = pool,
		.path = path,
		.number = number,
		.timer.expired = on_timer,
		.visited_last = true,
		.stale_group = path->portal.group_tag,
		.witness = -1,
	};
}

void pool_link_review(struct link *link)
{
	bool is_closing = link->pool->closed;
	bool is_wanted = !is_closing && link->path->use == PATH_USE_ENABLED;

	switch (link->state) {
	case LINK_IDLE:
		if (is_closing)
			timer_stop(&link->timer);
		else if (!timer_is_armed(&link->timer) ||
			 (!link->visited_last && path_to_visit(link) >= 0))
			attempt(link);
		break;
	case LINK_CONNECTING:
		if (!is_wanted)
			close_connection(link, false);
		break;
	case LINK_UP:
		if (!is_wanted) {
			enter(link, LINK_DRAINING);
			drain(link);
		}
		break;
	case LINK_VISITING:
		/* With its host gone the visit proves nothing, and its path is likely dead. */
		if (is_closing || link->visit_host < 0) {
			link->failures = 0;
			close_connection(link, false);
		}
		break;
	case LINK_DRAINING:
	case LINK_CLOSING:
		break;
	}
}

void pool_link_drop(struct link *link)
{
	if (link->state != LINK_UP && link->state != LINK_DRAINING)
		return;
	link->failures = 0;
	close_connection(link, false);
}
