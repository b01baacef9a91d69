/*
 * Ends the sessions that earlier writers had under other ISIDs, by logging in once with each. A LUN
 * reset would not stop a write that is still held up in the network; this does. Each login goes to
 * the session's portal group, and counts only if the LUN then shows this disk's identity.
 */
#include "base/log.h"
#include "base/text.h"
#include "queue_private.h"

#define CONNECT_TIMEOUT_MS 3000
/* LIO answers a login only once the old session's commands have ended. */
#define LOGIN_TIMEOUT_MS 20000
#define ANSWER_TIMEOUT_MS 10000
#define ROUND_PAUSE_MS 2000
/* The ISID may be in use for other LUNs, whose process then logs in again and ends our session. */
#define TRIES_MAX 4

static const struct connection_events events;

static const struct session_set *set_of(const struct session_sweep *sweep)
{
	return &sweep->sets[sweep->set];
}

static void go_on_in(struct io_queue *queue, uint64_t delay_ms)
{
	timer_start(queue->scheduler, &queue->sweep.timer, delay_ms);
}

/* Our own paths are tried first, as they are known to work, and then the session's own portal. */
static bool find_route(struct io_queue *queue, struct portal *portal)
{
	struct session_sweep *sweep = &queue->sweep;
	const struct session_set *set = set_of(sweep);
	const struct portal *theirs = &set->portals[sweep->path];
	struct path_status path;

	const char *our_name = pool_config(queue->pool)->settings.target_name;
	const char *name = portal_target_name(theirs, set->target_name);

	for (; sweep->route < pool_path_count(queue->pool); sweep->route++) {
		pool_get_path(queue->pool, sweep->route, &path);
		if (strcasecmp(portal_target_name(&path.portal, our_name), name) != 0)
			continue;
		*portal = path.portal;
		sweep->is_guess =
			theirs->group_tag == PORTAL_GROUP_UNKNOWN && !portal_equal(portal, theirs);
		if (path.connections_up && (theirs->group_tag == PORTAL_GROUP_UNKNOWN ||
					    portal->group_tag == theirs->group_tag))
			return true;
	}
	sweep->is_guess = false;
	sweep->route = MAX(sweep->route, PATHS_MAX);
	*portal = *theirs;
	return sweep->route == PATHS_MAX;
}

static int log_in(struct io_queue *queue, const struct portal *portal)
{
	struct session_sweep *sweep = &queue->sweep;
	const struct pool_config *pool = pool_config(queue->pool);
	const struct session_set *set = set_of(sweep);
	struct iscsi_settings settings;
	struct connection_config config = {
		.scheduler = pool->scheduler,
		.dialer = pool->dialer,
		.settings = &settings,
		.portal = *portal,
		.depth = 1,
		.connect_timeout_ms = CONNECT_TIMEOUT_MS,
		.login_timeout_ms = LOGIN_TIMEOUT_MS,
		.ping_interval_ms = pool->tuning.ping_interval_ms,
		.ping_timeout_ms = pool->tuning.ping_timeout_ms,
		.command_timeout_ms = ANSWER_TIMEOUT_MS,
		.events = &events,
		.owner = queue,
	};
	struct fault ignored;

	session_set_isid(set_of(sweep), sweep->path, sweep->session, config.isid);
	sweep->page = 0;
	sweep->is_up = sweep->is_identified = false;
	pool_login_settings(queue->pool,
			    sweep->refusals ? sweep->refusals - 1 : KEYRING_LAST_ACCEPTED,
			    &settings);
	text_copy(settings.initiator_name, ISCSI_NAME_SIZE, set->initiator_name);
	text_copy(settings.target_name, ISCSI_NAME_SIZE,
		  portal_target_name(&set->portals[sweep->path], set->target_name));
	if (sweep->route >= PATHS_MAX)
		settings.transport = set->transport;

	int error = connection_open(&config, &sweep->connection, &ignored);

	explicit_bzero(&settings, sizeof(settings));
	return error;
}

/* A route to the same group goes on from the session that this one has got to. */
static void next_route(struct session_sweep *sweep)
{
	if (set_of(sweep)->portals[sweep->path].group_tag == PORTAL_GROUP_UNKNOWN)
		sweep->session = 0;
	sweep->tries = 0;
	sweep->route++;
}

static void next_path(struct session_sweep *sweep)
{
	sweep->route = sweep->session = sweep->tries = 0;
	if (++sweep->path < set_of(sweep)->path_count)
		return;
	sweep->path = 0;
	sweep->set++;
}

static void end_round(struct io_queue *queue)
{
	struct session_sweep *sweep = &queue->sweep;

	sweep->set = 0;
	sweep->has_failed = false;
	for (unsigned int i = 0; i < sweep->set_count; i++)
		sweep->has_failed |= sweep->ended_paths[i] != (1U << sweep->sets[i].path_count) - 1;
	if (sweep->has_failed) {
		go_on_in(queue, ROUND_PAUSE_MS);
		return;
	}
	sweep->set_count = 0;
	queue_changed(queue);
}

static void start_next_login(struct io_queue *queue)
{
	struct session_sweep *sweep = &queue->sweep;
	struct portal portal;

	if (!queue->usable) {
		go_on_in(queue, ROUND_PAUSE_MS / 20);
		return;
	}
	while (sweep->set < sweep->set_count) {
		if (sweep->ended_paths[sweep->set] & 1U << sweep->path ||
		    !find_route(queue, &portal))
			next_path(sweep);
		else if (log_in(queue, &portal))
			next_route(sweep);
		else
			return;
	}
	end_round(queue);
}

static void hang_up(struct session_sweep *sweep)
{
	sweep->is_asking = true;
	connection_close(sweep->connection, true);
}

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct session_sweep *sweep = &queue->sweep;
	struct scsi_sense sense;
	enum scsi_vpd_page page;

	identity_page(queue, sweep->page++, &page);
	if (result && scsi_result_judge(result, &sense) == SCSI_SUCCEEDED &&
	    identity_page_matches(
		    queue, page,
		    (struct scsi_answer){ task->command.buffer, result->transferred_bytes })) {
		sweep->is_asking = false;
		go_on_in(queue, 0);
	} else {
		hang_up(sweep);
	}
	if (result)
		pool_report_lost_write(queue->pool, 0, queue->luns[0], result);
	arena_put(pool_scratch(queue->pool), task->command.buffer, SCSI_ANSWER_BYTES);
	pool_wake(queue->pool);
}

/* Under other names the disk may have had another number. */
static void address_disk(struct io_queue *queue, uint8_t lun[SCSI_LUN_BYTES])
{
	const struct session_sweep *sweep = &queue->sweep;
	const struct session_set *set = set_of(sweep);
	const struct iscsi_settings *ours = &pool_config(queue->pool)->settings;
	uint32_t number = portal_lun(&set->portals[sweep->path], set->lun);
	unsigned int path = sweep->route < PATHS_MAX ? sweep->route
			    : queue->usable	     ? LINK_PATH(FIRST_LINK(queue->usable))
						     : 0;

	if (number == queue_lun_at(queue, path) ||
	    (sweep->route < PATHS_MAX && !strcasecmp(set->initiator_name, ours->initiator_name)))
		memcpy(lun, queue->luns[path], SCSI_LUN_BYTES);
	else
		scsi_lun_encode(number, lun);
}

static void ask_next_page(struct io_queue *queue)
{
	struct session_sweep *sweep = &queue->sweep;
	enum scsi_vpd_page page = SCSI_VPD_SERIAL;

	while (sweep->page < IDENTITY_PAGES && !identity_page(queue, sweep->page, &page))
		sweep->page++;
	if (sweep->page == IDENTITY_PAGES) {
		sweep->is_identified = true;
		hang_up(sweep);
		return;
	}

	uint8_t *buffer = connection_credit(sweep->connection)
				  ? arena_get(pool_scratch(queue->pool), SCSI_ANSWER_BYTES, NULL)
				  : NULL;

	if (!buffer) {
		go_on_in(queue, ROUND_PAUSE_MS / 20);
		return;
	}

	struct connection_task *task = connection_task_get(sweep->connection);

	scsi_build_vpd(&task->command, page, buffer);
	address_disk(queue, task->command.lun);
	task->done = on_answer;
	task->context = queue;
	sweep->is_asking = true;
	connection_task_send(sweep->connection, task);
}

static void go_on(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, sweep.timer);

	if (!queue->sweep.set_count)
		return;
	if (!queue->sweep.connection)
		start_next_login(queue);
	else if (!queue->sweep.is_asking)
		ask_next_page(queue);
}

static void on_up(void *owner)
{
	struct io_queue *queue = owner;
	struct session_sweep *sweep = &queue->sweep;
	int32_t group = set_of(sweep)->portals[sweep->path].group_tag;
	struct connection_status status;

	connection_get_status(sweep->connection, &status);
	sweep->is_up = group == PORTAL_GROUP_UNKNOWN || status.parameters.group_tag == group;
	sweep->is_asking = false;
	if (sweep->is_up)
		ask_next_page(queue);
	else
		hang_up(sweep);
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	struct io_queue *queue = owner;
	struct session_sweep *sweep = &queue->sweep;

	sweep->is_asking = true;
	if (stage == CONNECTION_STAGE_LOGIN)
		pool_login_refused(queue->pool, sweep->refusals++);
	log_info(set_of(sweep)->target_name, "cannot end a session of an earlier writer: %s",
		 fault->text);
}

static void on_closed(void *owner)
{
	struct io_queue *queue = owner;
	struct session_sweep *sweep = &queue->sweep;
	const struct session_set *set = set_of(sweep);

	sweep->connection = NULL;
	timer_stop(&sweep->timer);
	if (!sweep->set_count) {
		queue_changed(queue);
		return;
	}
	if (sweep->is_identified) {
		sweep->tries = 0;
		if (++sweep->session == set->pools * set->connections && sweep->is_guess)
			next_route(sweep);
		else if (sweep->session == set->pools * set->connections)
			sweep->ended_paths[sweep->set] |= (uint8_t)(1U << sweep->path);
	} else if (!sweep->is_up || ++sweep->tries == TRIES_MAX) {
		next_route(sweep);
	}
	go_on_in(queue, 0);
}

static const struct connection_events events = {
	.up = on_up,
	.failed = on_failed,
	.closed = on_closed,
};

void sweep_start(struct io_queue *queue, const struct session_set *sets, unsigned int count)
{
	queue->sweep =
		(struct session_sweep){ .sets = sets, .set_count = count, .timer.expired = go_on };
	for (unsigned int i = 0; i < count; i++)
		queue->sweep.ended_paths[i] = sets[i].retired_paths;
	if (count)
		go_on_in(queue, 0);
}

void sweep_stop(struct io_queue *queue)
{
	struct session_sweep *sweep = &queue->sweep;

	sweep->set_count = 0;
	timer_stop(&sweep->timer);
	if (sweep->connection)
		hang_up(sweep);
}
