/*
 * Judging a path by its answers. An error alone may be the disk's, so it counts against a path only
 * when another path then does the job. A suspended path comes back once a real read has worked.
 */
#include "queue_private.h"

/* A success takes one strike away, so a path is suspended if it fails over a fifth of its work. */
#define STRIKES_FOR_ERROR 4
#define STRIKES_TO_SUSPEND 12
/* A path that fails again this soon, as one that only fails writes will, rests twice as long. */
#define RELAPSE_MS 60000
#define REST_FIRST_MS 1000U
#define REST_MAX_MS 32000U
#define TRIAL_POLL_MS 250
/* A limit grows after this many times as many successes, and faster while none is refused. */
#define LIMIT_ROUNDS 4U
#define LIMIT_ROUND_MIN 32U

static void update_watchfulness(struct health *health)
{
	health->is_watchful = health->limited_links || health->failing_paths;
	for (unsigned int path = 0; path < PATHS_MAX; path++)
		health->is_watchful |= health->paths[path].strikes > 0;
}

static uint64_t ms_since_change(const struct io_queue *queue, unsigned int path)
{
	return (queue->scheduler->now_ns - queue->health.paths[path].changed_ns) / NS_PER_MS;
}

static void take_back(struct io_queue *queue, unsigned int path)
{
	struct health *health = &queue->health;

	health->failing_paths &= (uint8_t)~PATH_BIT(path);
	health->paths[path].strikes = 0;
	health->paths[path].changed_ns = queue->scheduler->now_ns;
	update_watchfulness(health);
	queue_changed(queue);
}

static void on_trial_done(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	unsigned int path = LINK_PATH(task->link);

	queue->health.paths[path].is_on_trial = false;
	queue->health.paths[path].changed_ns = queue->scheduler->now_ns;
	if (probe_end(task, result, NULL))
		take_back(queue, path);
}

static void start_trials(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, health.trial_timer);
	struct health *health = &queue->health;

	for_each_link(number, health->failing_paths) {
		struct path_health *path = &health->paths[number];

		if (!path->is_on_trial &&
		    ms_since_change(queue, (unsigned int)number) >= path->rest_ms)
			path->is_on_trial = probe_start(
				queue, queue->validation.valid & PATH_LINKS(number),
				(struct scsi_range){ path->failed_lba, 1 }, on_trial_done);
	}
	if (health->failing_paths)
		timer_start(queue->scheduler, timer, TRIAL_POLL_MS);
}

void health_suspend(struct io_queue *queue, unsigned int path)
{
	struct health *health = &queue->health;
	uint32_t *rest_ms = &health->paths[path].rest_ms;

	if (health->failing_paths & PATH_BIT(path))
		return;
	*rest_ms = *rest_ms && ms_since_change(queue, path) < RELAPSE_MS
			   ? MIN(2 * *rest_ms, REST_MAX_MS)
			   : REST_FIRST_MS;
	health->paths[path].changed_ns = queue->scheduler->now_ns;
	health->failing_paths |= PATH_BIT(path);
	health->is_watchful = true;
	timer_start(queue->scheduler, &health->trial_timer, TRIAL_POLL_MS);
	queue_changed(queue);
}

void health_blame(struct io_queue *queue, uint8_t paths)
{
	struct health *health = &queue->health;

	for_each_link(path, paths & (uint8_t)~health->failing_paths) {
		health->paths[path].strikes += STRIKES_FOR_ERROR;
		if (health->paths[path].strikes >= STRIKES_TO_SUSPEND)
			health_suspend(queue, (unsigned int)path);
	}
	health->is_watchful = true;
}

void health_note_error(struct io_queue *queue, const struct connection_task *task,
		       const struct scsi_result *result)
{
	unsigned int path = LINK_PATH(task->link);
	char words[SCSI_RESULT_TEXT_SIZE];

	/* A flush has no address of its own. */
	queue->health.paths[path].failed_lba =
		task->offset < queue->info.size_bytes ? task->offset >> queue->block_shift : 0;
	if (queue->validation.valid & PATH_LINKS(path))
		fault_set(
			&queue->refusals[path], FAULT_IO,
			"it answers I/O with an error: %s; check this portal's side of the target",
			scsi_result_describe(result, words));
}

void health_limit_depth(struct io_queue *queue, unsigned int link)
{
	queue->health.limits[link] = (struct depth_limit){
		.commands = (uint8_t)MAX(MIN(queue->link_in_flight[link], UINT8_MAX), 1), .step = 1
	};
	queue->health.limited_links |= LINK_BIT(link);
	queue->health.is_watchful = true;
}

static void raise_limit(struct io_queue *queue, unsigned int link)
{
	struct depth_limit *limit = &queue->health.limits[link];

	if (++limit->successes < MAX(LIMIT_ROUNDS * limit->commands, LIMIT_ROUND_MIN))
		return;
	if ((uint32_t)limit->commands + limit->step >= pool_config(queue->pool)->tuning.depth) {
		queue->health.limited_links &= ~LINK_BIT(link);
		update_watchfulness(&queue->health);
		return;
	}
	*limit = (struct depth_limit){ .commands = (uint8_t)(limit->commands + limit->step),
				       .step = (uint8_t)(2 * limit->step) };
}

void health_note_success(struct io_queue *queue, const struct connection_task *task)
{
	struct health *health = &queue->health;
	unsigned int link = task->link;
	struct path_health *path = &health->paths[LINK_PATH(link)];

	if (health->limited_links & LINK_BIT(link))
		raise_limit(queue, link);
	if (!(health->failing_paths & PATH_BIT(LINK_PATH(link)))) {
		if (path->strikes && --path->strikes == 0)
			update_watchfulness(health);
	} else if (task->command.direction == SCSI_FROM_TARGET &&
		   task->sent_ns > path->changed_ns) {
		take_back(queue, LINK_PATH(link));
	}
}

void health_init(struct io_queue *queue)
{
	queue->health.trial_timer.expired = start_trials;
}
