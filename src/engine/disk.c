/* Opening and closing a disk: one volume for each queue, on its target's pools. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "engine_private.h"

struct open_call {
	struct disk_lane *lane;
	struct volume_config config;
	enum predecessor predecessor;
};

struct close_call {
	struct disk_lane *lane;
	bool release;
	bool in_doubt;
};

static bool share_a_portal(const struct target_options *a, const struct target_options *b)
{
	for (unsigned int i = 0; i < a->portal_count; i++)
		for (unsigned int n = 0; n < b->portal_count; n++)
			if (portal_equal(&a->portals[i], &b->portals[n]))
				return true;
	return false;
}

/* Where identity is weak, two LUNs that nothing tells apart are taken for one. */
static bool is_same_lun(const struct disk *a, const struct disk *b)
{
	const struct target_options *left = &a->options.target;
	const struct target_options *right = &b->options.target;
	bool same_address = a->options.lun == b->options.lun &&
			    !strcasecmp(left->iscsi.target_name, right->iscsi.target_name);

	if (same_address && share_a_portal(left, right))
		return true;
	return a->claimed.block_size && b->claimed.block_size &&
	       !strcmp(a->claimed.identity.designator, b->claimed.identity.designator) &&
	       !strcmp(a->claimed.identity.serial, b->claimed.identity.serial) &&
	       (!a->claimed.weak_identity ||
		(same_address && a->claimed.size_bytes == b->claimed.size_bytes));
}

/* By its URL before anything is sent, when @info is NULL, and by its identity once that is known.
 */
static int claim_lun(struct disk *disk, const struct volume_info *info, struct fault *fault)
{
	struct engine *engine = disk->target->engine;
	int error = 0;

	if (disk->options.read_only)
		return 0;
	pthread_mutex_lock(&engine->lock);
	list_remove(&disk->node);
	if (info)
		disk->claimed = *info;
	list_for_each(node, &engine->disks) {
		const struct disk *other = container_of(node, struct disk, node);

		if (!error && is_same_lun(disk, other))
			error = fault_set(
				fault, FAULT_IN_USE,
				"the LUN is attached for writing as %s; detach that, or add "
				"--read-only%s",
				other->name,
				disk->claimed.weak_identity
					? "; if it is another disk, give it a serial of its own"
					: "");
	}
	if (!error)
		list_append(&engine->disks, &disk->node);
	pthread_mutex_unlock(&engine->lock);
	return error;
}

static int on_identified(void *owner, const struct volume_info *info, struct fault *fault)
{
	struct disk *disk = ((struct disk_lane *)owner)->disk;
	int error = disk->hooks.check ? disk->hooks.check(disk->hooks.wanted, info, fault) : 0;

	return error ? error : claim_lun(disk, info, fault);
}

static void on_event(void *owner, enum volume_event_kind kind, const char *message)
{
	const struct disk_lane *lane = owner;
	const struct disk *disk = lane->disk;
	bool is_alarm = kind == VOLUME_EVENT_ALARM || kind == VOLUME_EVENT_PROTECTION;
	/* Every queue sees these, and one telling is enough. */
	bool is_common = kind == VOLUME_EVENT_STATE || kind == VOLUME_EVENT_PATH;

	if (is_common && lane != disk->lanes)
		return;
	log_line(is_alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, disk->name, "%s", message);
	if (disk->hooks.event)
		disk->hooks.event(disk->hooks.context, kind, message);
}

static void on_opened(void *owner, const struct fault *fault)
{
	struct disk_lane *lane = owner;
	struct worker_job *job = lane->job;

	if (!job)
		return;
	lane->job = NULL;
	timer_stop(&lane->timer);
	if (fault)
		lane->fault = *fault;
	else if (lane == lane->disk->lanes)
		lane->disk->info = *volume_info(lane->volume);
	worker_job_finish(job);
}

static void on_open_timeout(struct timer *timer)
{
	struct disk_lane *lane = container_of(timer, struct disk_lane, timer);
	struct volume_status status;
	char portal[PORTAL_TEXT_SIZE];

	volume_get_status(lane->volume, &status);
	if (!status.last_error.kind)
		fault_set(&status.last_error, FAULT_UNREACHABLE,
			  "%s: the target did not finish answering within %d s; `iser-attach "
			  "doctor` shows where it stops",
			  portal_format(&status.paths[0].portal, portal), OPEN_TIMEOUT_MS / 1000);
	on_opened(lane, &status.last_error);
}

static void open_volume(struct worker_job *job, void *argument)
{
	struct open_call *call = argument;
	struct disk_lane *lane = call->lane;

	if (volume_new(&call->config, &lane->volume, &lane->fault)) {
		worker_job_finish(job);
		return;
	}
	lane->job = job;
	lane->timer.expired = on_open_timeout;
	if (call->config.known)
		on_opened(lane, NULL);
	else
		timer_start(pool_scheduler(call->config.pool), &lane->timer, OPEN_TIMEOUT_MS);
}

/* One key for each host, since a host has one initiator name. */
static uint64_t reservation_key(const struct iscsi_settings *settings)
{
	const char *parts[] = { "reservation key", settings->initiator_name };
	char digest[DIGEST_TEXT_SIZE];

	record_digest(digest, parts, ARRAY_LENGTH(parts));
	digest[16] = '\0';
	return strtoull(digest, NULL, 16) | 1;
}

static int open_queue(struct disk *disk, const struct volume_info *known, struct fault *fault)
{
	const struct disk_options *options = &disk->options;
	const struct engine_pool *pool = &disk->target->pools[disk->queue_count];
	struct disk_lane *lane = &disk->lanes[disk->queue_count];
	struct open_call call = {
		.lane = lane,
		.config = {
			.pool = pool->pool,
			.siblings = &disk->siblings,
			.lun = options->lun,
			.read_only = options->read_only,
			.protection = options->protection,
			.reserve = options->exclusive || options->preempt ? RESERVE_ALWAYS
				   : options->exclusive_if_supported && !options->read_only
					   ? RESERVE_IF_SUPPORTED
					   : RESERVE_NEVER,
			.reservation_key = reservation_key(&options->target.iscsi),
			/* Any other process would be taking it from this host's daemon. */
			.adopt_reservation = disk->target->engine->state_directory,
			.preempt = options->preempt && !known,
			.no_path_timeout_ms = options->no_path_timeout_ms,
			.fence_delay_ms = options->fence_delay_ms,
			.known = known,
			.identified = on_identified,
			.opened = on_opened,
			.event = on_event,
			.owner = lane,
		},
	};

	lane->disk = disk;
	worker_await(pool->dialer.home->worker, open_volume, &call);
	if (lane->volume)
		disk->queues[disk->queue_count++] =
			(struct disk_queue){ pool->dialer.home->worker, lane->volume };
	return lane->fault.kind ? fault_copy(fault, &lane->fault) : 0;
}

static void fence_predecessor(void *argument)
{
	const struct open_call *call = argument;

	volume_fence_predecessor(call->lane->volume, call->predecessor == PREDECESSOR_SAME_ISIDS);
}

static int become_writer(struct disk *disk, struct fault *fault)
{
	struct open_call call = { 0 };
	int error = mark_read(disk, &call.predecessor, fault);
	/* One LUN reset does for all queues. */
	unsigned int fencing = call.predecessor == PREDECESSOR_SAME_ISIDS    ? disk->queue_count
			       : call.predecessor == PREDECESSOR_OTHER_ISIDS ? 1
									     : 0;

	if (error)
		return error;
	for (unsigned int i = 0; i < fencing; i++) {
		call.lane = &disk->lanes[i];
		worker_call(disk->queues[i].worker, fence_predecessor, &call);
	}
	return mark_place(disk, call.predecessor, fault);
}

static int open_queues(struct disk *disk, const struct volume_info *resume, struct fault *fault)
{
	int error = claim_lun(disk, resume, fault);

	if (!error)
		error = open_queue(disk, resume, fault);

	struct volume_info first = disk->info;

	while (!error && disk->queue_count < disk->options.queues)
		error = open_queue(disk, &first, fault);
	return error || first.read_only ? error : become_writer(disk, fault);
}

int disk_open(struct engine *engine, const struct disk_options *options,
	      const struct disk_hooks *hooks, struct disk **result, struct fault *fault)
{
	struct disk *disk = calloc(1, sizeof(*disk) + options->queues * sizeof(disk->lanes[0]));

	if (!disk)
		return fault_out_of_memory(fault);
	disk->options = *options;
	disk->hooks = *hooks;
	disk->name = strdup(hooks->name ? hooks->name : options->target.iscsi.target_name);

	int error = disk->name ? engine_target_get(engine, &options->target, options->queues,
						   &disk->target, fault)
			       : fault_out_of_memory(fault);

	if (!error)
		error = open_queues(disk, hooks->resume, fault);
	if (error) {
		disk_close(disk, hooks->resume ? DISK_HAND_OVER : DISK_RELEASE);
		return error;
	}
	paths_learn(disk->target, &disk->info, hooks->resume);
	*result = disk;
	return 0;
}

static void on_closed(void *context, bool in_doubt)
{
	struct close_call *call = context;

	call->in_doubt |= in_doubt;
	worker_job_finish(call->lane->job);
}

static void close_volume(struct worker_job *job, void *argument)
{
	struct close_call *call = argument;

	call->lane->job = job;
	volume_close(call->lane->volume, call->release, on_closed, call);
}

void disk_close(struct disk *disk, enum disk_closing how)
{
	struct close_call call = { 0 };

	if (!disk)
		return;
	/* The first queue goes last, and drops the reservation for all. */
	for (unsigned int i = disk->queue_count; i-- > 0;) {
		call.lane = &disk->lanes[i];
		call.release = i == 0 && how == DISK_RELEASE;
		worker_await(disk->queues[i].worker, close_volume, &call);
	}
	if (disk->target) {
		if (!call.in_doubt)
			mark_remove(disk);
		pthread_mutex_lock(&disk->target->engine->lock);
		list_remove(&disk->node);
		pthread_mutex_unlock(&disk->target->engine->lock);
		engine_target_put(disk->target);
	}
	explicit_bzero(&disk->options, sizeof(disk->options));
	free(disk->name);
	free(disk);
}
