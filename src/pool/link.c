/* One ISID's life: logging in, backing off, fencing its old session, draining and closing. */
#include <assert.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "pool_private.h"

#define CONNECT_TIMEOUT_MS 6000
/* LIO answers a login only once the old session's commands have ended. */
#define LOGIN_TIMEOUT_MS 20000
#define BACKOFF_FIRST_MS 50U
#define BACKOFF_MAX_MS 2000U
/* A reported portal that has never answered is probably on a network that we are not on. */
#define BACKOFF_NEVER_ANSWERED_MS 60000U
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

static bool is_wanted(const struct link *link)
{
	return link->pool->masks.wanted & LINK_BIT(link->number);
}

/* One that nobody wants any more may still have to log in, since that ends its lost session. */
static bool owes_login(const struct link *link)
{
	list_for_each(node, &link->pool->clients) {
		const struct pool_client *client = container_of(node, struct pool_client, node);

		if (client->doubt_links & ~client->spared_links & LINK_BIT(link->number))
			return link->path->use != PATH_USE_DISABLED;
	}
	return false;
}

static uint64_t age_ms(const struct link *link)
{
	return (link->pool->config.scheduler->now_ns - link->entered_ns) / NS_PER_MS;
}

static void start_timer(struct link *link, uint64_t delay_ms)
{
	timer_start(link->pool->config.scheduler, &link->timer, delay_ms);
}

/*
 * A login at one of these links' portals has reached another target than the one that has the
 * link's writes.
 */
static uint64_t astray_links(const struct link *link)
{
	uint64_t links = 0;

	list_for_each(node, &link->pool->clients) {
		const struct pool_client *client = container_of(node, struct pool_client, node);

		if (client->doubt_links & LINK_BIT(link->number))
			links |= client->refused_links;
	}
	return links;
}

static bool is_in_doubt(const struct link *link)
{
	if (link->fenced_through >= 0 && !(astray_links(link) & LINK_BIT(link->fenced_through)))
		return false;
	list_for_each(node, &link->pool->clients)
		if (container_of(node, struct pool_client, node)->doubt_links &
		    LINK_BIT(link->number))
			return true;
	return false;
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

	bool older_is_unfenced =
		link->fenced_through < 0 && link->stale_group != link->session_group;

	/* The tasks of this session have yet to end, so any doubt is about the older one. */
	link->stale_group =
		older_is_unfenced && is_in_doubt(link) ? GROUP_AMBIGUOUS : link->session_group;
	pool->masks.regrouped |= older_is_unfenced ? bit : 0;
	link->fenced_through = -1;
	link->guessed_links = 0;
	if (!pool->masks.up)
		pool->last_lost_ns = link->entered_ns;
	for_each_link(number, pool->masks.all) {
		struct link *other = &pool->links[number];

		if (other->fenced_through == (int)link->number)
			other->fenced_through = -1;
		if (other->fencing_beside == (int)link->number)
			other->fencing_beside = -1;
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

int pool_link_in_stale_group(const struct link *link)
{
	const struct pool *pool = link->pool;
	uint64_t links = pool->masks.up & ~astray_links(link);
	uint64_t namesakes = pool_namesakes(pool, link->number);

	if (link->stale_group == GROUP_AMBIGUOUS)
		return -1;
	for_each_link(other, link->stale_group == PORTAL_GROUP_UNKNOWN ? 0 : links & namesakes)
		if (pool->links[other].session_group == link->stale_group)
			return (int)other;
	/* A portal that we use under another name may serve this one too. */
	links &= ~link->guessed_links &
		 (link->stale_group == PORTAL_GROUP_UNKNOWN ? UINT64_MAX : ~namesakes);
	return links ? (int)FIRST_LINK(links) : -1;
}

/* The other path through which the link should fence itself, or -1. */
static int path_to_fence_through(const struct link *link)
{
	int beside = is_in_doubt(link) ? pool_link_in_stale_group(link) : -1;

	return beside < 0 || LINK_PATH(beside) == (int)path_number(link) ? -1 : LINK_PATH(beside);
}

struct keyring_refusal pool_login_refused(const struct pool *pool, uint32_t attempt)
{
	return pool->config.keyring->refused(pool->config.keyring, attempt);
}

static void note_failure(struct link *link, const struct fault *fault, bool may_be_the_secret)
{
	struct keyring_refusal refusal = { 0 };
	char portal[PORTAL_TEXT_SIZE];

	if (may_be_the_secret)
		refusal = pool_login_refused(link->pool, link->refusals++);
	link->failures++;
	if (link->state == LINK_FENCING) {
		if (fault->kind != FAULT_UNREACHABLE)
			link->guessed_links |= PATH_LINKS(link->dialled_path) &
					       ~pool_namesakes(link->pool, link->number);
		log_info(portal_format(&link->pool->paths[link->dialled_path].portal, portal),
			 "cannot end a lost session through this portal: %s", fault->text);
		return;
	}
	/* That an old secret is refused too says nothing of what is wrong with the current ones. */
	if (!refusal.was_fallback || fault->kind != FAULT_AUTHENTICATION ||
	    link->path->last_error.kind != FAULT_AUTHENTICATION)
		link->path->last_error = *fault;
	link->pool->false_starts &= ~LINK_BIT(link->number);
	if (!refusal.has_more || age_ms(link) >= LOGIN_TIMEOUT_MS)
		link->pool->masks.untried &= ~LINK_BIT(link->number);
	log_debug(portal_format(&link->path->portal, portal), "%s", fault->text);
}

static void back_off(struct link *link)
{
	bool never_answered = link->path->discovered && !link->path->has_been_up;
	uint64_t ceiling_ms = MIN((uint64_t)BACKOFF_FIRST_MS << MIN(link->failures, 16),
				  never_answered ? BACKOFF_NEVER_ANSWERED_MS : BACKOFF_MAX_MS);

	enter(link, LINK_IDLE);
	link->connection = NULL;
	if (!link->pool->closed)
		start_timer(link, ceiling_ms / 2 + scheduler_random(link->pool->config.scheduler) %
							   (ceiling_ms / 2));
}

void pool_login_settings(const struct pool *pool, uint32_t attempt, struct iscsi_settings *settings)
{
	*settings = pool->config.settings;
	pool->config.keyring->choose(pool->config.keyring, attempt, settings);
}

void pool_link_tune(struct link *link)
{
	struct connection_tuning tuning = link->pool->config.tuning;

	tuning.command_timeout_ms = link->pool->command_timeout_ms;
	if (link->connection)
		connection_tune(link->connection, &tuning);
}

static void connect_through(struct link *link, unsigned int path)
{
	const struct pool_config *pool = &link->pool->config;
	struct iscsi_settings settings;
	struct connection_config config = {
		.scheduler = pool->scheduler,
		.dialer = pool->dialer,
		.settings = &settings,
		.portal = link->pool->paths[path].portal,
		.depth = path == path_number(link) ? pool->depth_max : 1,
		.connect_timeout_ms = CONNECT_TIMEOUT_MS,
		.login_timeout_ms = LOGIN_TIMEOUT_MS,
		.events = &link_events,
		.owner = link,
	};
	struct fault fault;

	pool_login_settings(link->pool, link->refusals, &settings);
	text_copy(settings.target_name, ISCSI_NAME_SIZE,
		  portal_target_name(&link->path->portal, pool->settings.target_name));
	memcpy(config.isid, pool->isid, sizeof(config.isid));
	config.isid[ISCSI_ISID_BYTES - 1] |= (uint8_t)link->number;
	link->dialled_path = path;
	link->fencing_beside = pool_link_in_stale_group(link);
	link->fenced_last = path != path_number(link);
	enter(link, link->fenced_last ? LINK_FENCING : LINK_CONNECTING);
	if (connection_open(&config, &link->connection, &fault)) {
		note_failure(link, &fault, fault.kind == FAULT_USAGE);
		back_off(link);
	} else if (link->state == LINK_CONNECTING) {
		start_timer(link, PATIENCE_MS);
	}
	explicit_bzero(&settings, sizeof(settings));
	pool_link_tune(link);
}

static void attempt(struct link *link)
{
	int through = path_to_fence_through(link);
	bool is_enabled = is_wanted(link) || (through < 0 && is_in_doubt(link) && owes_login(link));

	if (through >= 0 && !(is_enabled && link->fenced_last))
		connect_through(link, (unsigned int)through);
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

/*
 * Whether it has been waiting since before the last link went. Its cable may be back by now, and
 * then a fresh attempt gets through at once, where this one would sit out its whole timeout.
 */
static bool is_needed_sooner(const struct link *link)
{
	const struct pool *pool = link->pool;

	return !pool->masks.up &&
	       link->entered_ns + PATIENCE_MS * NS_PER_MS / 2 < pool->last_lost_ns &&
	       link->path->has_been_up;
}

static void on_timer(struct timer *timer)
{
	struct link *link = container_of(timer, struct link, timer);

	switch (link->state) {
	case LINK_IDLE:
		attempt(link);
		break;
	case LINK_CONNECTING:
		if (path_to_fence_through(link) < 0) {
			start_timer(link, PATIENCE_MS);
			break;
		}
		link->failures = 0;
		close_connection(link, true);
		break;
	case LINK_DRAINING:
		drain(link);
		break;
	case LINK_FENCING:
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

static void note_fence(struct link *link, int fenced_through)
{
	link->fenced_through = fenced_through;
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
	struct pool_keyring *keyring = link->pool->config.keyring;
	struct connection_status status;

	link->refusals = 0;
	keyring->accepted(keyring, link->dialled_path, connection_settings(link->connection));
	connection_get_status(link->connection, &status);
	if (link->state == LINK_CONNECTING) {
		come_up(link, status.parameters.group_tag);
		return;
	}
	assert(link->state == LINK_FENCING);
	if (link->stale_group != PORTAL_GROUP_UNKNOWN &&
	    status.parameters.group_tag == link->stale_group) {
		note_fence(link, link->fencing_beside);
	} else {
		link->guessed_links |= PATH_LINKS(link->dialled_path);
		link->failures += link->stale_group != PORTAL_GROUP_UNKNOWN;
	}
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

	pool_report_lost_write(link->pool, path_number(link), lun,
			       &(struct scsi_result){ .status = SCSI_CHECK_CONDITION,
						      .sense = sense,
						      .sense_bytes = sense_bytes });
	list_for_each(node, &link->pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		if (pool_client_has_lun(client, path_number(link), lun) && link->state == LINK_UP)
			client->attention(client, link->number,
					  scsi_sense_parse(sense, sense_bytes));
	}
}

/* A target that waits for a hung LUN before it lets us log in again would stop the others too. */
static bool can_wait_for(void *owner, const struct connection_task *task)
{
	const struct pool *pool = ((struct link *)owner)->pool;
	uint64_t waited_ms = (pool->config.scheduler->now_ns - task->sent_ns) / NS_PER_MS;
	bool has_others = false;

	list_for_each(node, &pool->clients) {
		const struct pool_client *client = container_of(node, struct pool_client, node);

		if (!pool_client_has_lun(client, path_number(owner), task->command.lun))
			has_others |= client->luns != NULL;
		else if (waited_ms >= client->patience_ms)
			return false;
	}
	return has_others;
}

/* Asks the other paths, so that the next look can tell even if they are idle. */
static bool is_outrun(void *owner, uint64_t since_ns)
{
	const struct link *link = owner;
	bool is_answered = false;

	for_each_link(other, link->pool->masks.up & ~PATH_LINKS(path_number(link)))
		is_answered |=
			connection_check_heard(link->pool->links[other].connection, since_ns);
	return is_answered;
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	struct link *link = owner;
	struct pool *pool = link->pool;

	if (link->state == LINK_CLOSING)
		return;
	/* Some targets hang up on a wrong secret, or call it something else. */
	note_failure(link, fault, stage == CONNECTION_STAGE_LOGIN);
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
				COMMAND_TIMEOUT_GROWTH *
					(uint64_t)pool->config.tuning.command_timeout_ms);
		else if (was_stable)
			pool->command_timeout_ms = pool->config.tuning.command_timeout_ms;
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
	.can_wait_for = can_wait_for,
	.is_outrun = is_outrun,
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
		.fenced_last = true,
		.stale_group = path->portal.group_tag,
		.fenced_through = -1,
	};
}

void pool_link_review(struct link *link)
{
	bool is_closing = link->pool->closed;
	bool is_kept = !is_closing && (is_wanted(link) || owes_login(link));

	switch (link->state) {
	case LINK_IDLE:
		if (is_closing)
			timer_stop(&link->timer);
		else if (!timer_is_armed(&link->timer) || is_needed_sooner(link) ||
			 (!link->fenced_last && path_to_fence_through(link) >= 0))
			attempt(link);
		break;
	case LINK_CONNECTING:
		if (!is_kept ||
		    (is_needed_sooner(link) && !connection_has_reached_peer(link->connection))) {
			link->failures = 0;
			close_connection(link, !is_kept);
		}
		break;
	case LINK_UP:
		if (!is_kept) {
			enter(link, LINK_DRAINING);
			drain(link);
		} else if (link->session_group == link->stale_group &&
			   path_to_fence_through(link) >= 0) {
			/* Its own portal has led it astray, and its ISID is needed at another. */
			close_connection(link, true);
		}
		break;
	case LINK_FENCING:
		/*
		 * With no session beside it the login proves nothing, and its path is likely dead.
		 */
		if (is_closing || link->fencing_beside < 0) {
			link->failures = 0;
			close_connection(link, is_closing);
		}
		break;
	case LINK_DRAINING:
	case LINK_CLOSING:
		break;
	}
}

void pool_link_drop(struct link *link, const struct fault *cause)
{
	if (link->state != LINK_UP && link->state != LINK_DRAINING)
		return;
	if (cause)
		link->path->last_error = *cause;
	link->failures = 0;
	close_connection(link, false);
}
