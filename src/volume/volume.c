/* Opening and closing a volume: its identity, its claim, and a queue on each of its pools. */
#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "volume_private.h"

/* The wait lets the mark drop the earlier writers. Writes wait for the fence in any case. */
#define FENCE_WAIT_MS 3000
#define QUIET_POLL_US 10000

struct queue_call {
	struct volume *volume;
	unsigned int index;
	const struct volume_info *known;
	struct disk_activity *activity;
	bool release;
	struct fault *fault;
	int error;
};

static int check_path(void *owner, const struct volume_info *info, struct fault *fault)
{
	const struct volume_hooks *hooks = &((struct queue_owner *)owner)->volume->hooks;

	return hooks->check ? hooks->check(hooks->wanted, info, fault) : 0;
}

/* The first queue speaks for all, except when another has stopped and it has not. */
static bool tells_of_state(struct queue_owner *owner, const char *state)
{
	const struct queue_owner *first = owner->volume->owners;
	bool was_told = owner->has_told_of_stop;

	owner->has_told_of_stop = strcmp(state, volume_state_name(VOLUME_UP)) != 0 &&
				  strcmp(state, volume_state_name(VOLUME_DEGRADED)) != 0 &&
				  (owner == first || !first->has_told_of_stop);
	return owner == first || owner->has_told_of_stop || (was_told && !first->has_told_of_stop);
}

static void on_event(void *context, enum volume_event_kind kind, bool is_trouble,
		     const char *message)
{
	struct queue_owner *owner = context;
	const struct volume *volume = owner->volume;

	if (kind == VOLUME_EVENT_STATE && !tells_of_state(owner, message))
		return;
	/* Every queue sees these, and one telling is enough. */
	if (kind == VOLUME_EVENT_PATH && owner != volume->owners)
		return;
	log_line(is_trouble ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, volume->name, "%s", message);
	if (volume->hooks.event)
		volume->hooks.event(volume->hooks.context, kind, message);
}

static void stop_waiting(struct timer *timer)
{
	struct queue_owner *owner = container_of(timer, struct queue_owner, timer);

	timer_stop(timer);
	owner->awaited = 0;
	worker_job_finish(owner->job);
}

static void on_reached(void *context, enum queue_milestone milestone)
{
	struct queue_owner *owner = context;

	owner->reached |= 1U << milestone;
	if (owner->reached & owner->awaited)
		stop_waiting(&owner->timer);
}

struct milestone_call {
	struct queue_owner *owner;
	struct scheduler *scheduler;
	unsigned int awaited;
	uint64_t deadline_ns;
};

static void start_waiting(struct worker_job *job, void *argument)
{
	const struct milestone_call *call = argument;
	struct queue_owner *owner = call->owner;
	uint64_t left_ms = scheduler_ms_until(call->scheduler, call->deadline_ns);

	owner->job = job;
	owner->awaited = call->awaited;
	owner->timer.expired = stop_waiting;
	if (owner->reached & owner->awaited)
		stop_waiting(&owner->timer);
	else
		timer_start(call->scheduler, &owner->timer, left_ms);
}

static void read_reached(void *argument)
{
	struct milestone_call *call = argument;

	call->awaited &= call->owner->reached;
}

/* On the first queue. Returns false if it has failed, or the time has run out. */
static bool await_milestone(struct volume *volume, enum queue_milestone milestone,
			    uint64_t deadline_ns)
{
	struct milestone_call call = {
		.owner = volume->owners,
		.scheduler = pool_scheduler(engine_target_pool(volume->target, 0)),
		.awaited = 1U << milestone | 1U << QUEUE_FAILED,
		.deadline_ns = deadline_ns,
	};

	worker_await(volume->queues[0].worker, start_waiting, &call);
	worker_call(volume->queues[0].worker, read_reached, &call);
	return call.awaited == 1U << milestone;
}

static int await_opening(struct volume *volume, enum queue_milestone milestone,
			 uint64_t deadline_ns, struct fault *fault)
{
	bool is_reached = await_milestone(volume, milestone, deadline_ns);
	struct volume_status status;
	char portal[PORTAL_TEXT_SIZE];

	volume_get_status(volume, &status);
	volume->info = status.info;
	if (is_reached)
		return 0;
	if (status.last_error.kind)
		return fault_copy(fault, &status.last_error);
	return fault_set(fault, FAULT_UNREACHABLE,
			 "%s: the target did not finish answering within %d s; `iser-attach "
			 "doctor` shows where it stops",
			 portal_format(&status.paths[0].portal, portal), OPEN_TIMEOUT_MS / 1000);
}

static void make_queue(void *argument)
{
	static const struct queue_events events = { check_path, on_reached, on_event };
	struct queue_call *call = argument;
	struct volume *volume = call->volume;
	const struct queue_config config = {
		.pool = engine_target_pool(volume->target, call->index),
		.shared = &volume->shared,
		.known = call->known,
		.is_resumed = volume->hooks.resume,
		/* Any other process would be taking it from this host's daemon. */
		.adopt_reservation = engine_is_daemon(volume->engine),
		.takes_vacant = !volume->hooks.is_unattended && !volume->options.is_orchestrated,
		.first_path = volume->use.slots[0],
		.wish = volume->reservation_is_changing
				? RESERVE_IF_OURS
				: reservation_wish_of(&volume->wanted_access),
		.events = &events,
		.owner = &volume->owners[call->index],
	};

	volume->owners[call->index].volume = volume;
	call->error = queue_new(&config, &volume->queues[call->index].io, call->fault);
}

static int add_queue(struct volume *volume, const struct volume_info *known, struct fault *fault)
{
	struct queue_call call = { volume, volume->queue_count, known, .fault = fault };

	volume->queues[call.index].worker = engine_target_worker(volume->target, call.index);
	worker_call(volume->queues[call.index].worker, make_queue, &call);
	volume->queue_count += !call.error;
	return call.error;
}

/*
 * A variant of the initiator name's key, so that a writer can tell its reservation from that of any
 * other with that name. A volume that is taken over without a saved key had the plain one.
 */
static uint64_t choose_reservation_key(const struct volume *volume)
{
	uint64_t variant = 0;

	while (!volume->hooks.resume && !(variant & RESERVATION_KEY_VARIANT_BITS))
		random_fill(&variant, sizeof(variant));
	return reservation_key_of(volume->options.target.iscsi.initiator_name) ^
	       (variant & RESERVATION_KEY_VARIANT_BITS);
}

/* The disk's identity is known, and nothing has been done to it. */
static int take_disk(struct volume *volume, struct disk_activity **activity, struct fault *fault)
{
	const struct volume_hooks *hooks = &volume->hooks;
	int error = hooks->permit ? hooks->permit(hooks->context, &volume->info, fault) : 0;

	if (!error)
		error = volume->take_key(volume, fault);
	if (error)
		return error;
	*activity = engine_activity_get(volume->engine, volume->key);
	return *activity ? 0 : fault_out_of_memory(fault);
}

static void proceed(void *argument)
{
	const struct queue_call *call = argument;

	queue_proceed(call->volume->queues[0].io, call->activity);
}

static int open_afresh(struct volume *volume, struct fault *fault)
{
	struct queue_call call = { .volume = volume };
	uint64_t started_ns = monotonic_ns();
	uint64_t left_ns = OPEN_TIMEOUT_MS * NS_PER_MS;
	int error = add_queue(volume, NULL, fault);

	if (!error)
		error = await_opening(volume, QUEUE_IDENTIFIED, started_ns + left_ns, fault);
	left_ns -= MIN(monotonic_ns() - started_ns, left_ns);
	if (!error)
		error = take_disk(volume, &call.activity, fault);
	if (error)
		return error;
	worker_call(volume->queues[0].worker, proceed, &call);
	return await_opening(volume, QUEUE_OPENED, monotonic_ns() + left_ns, fault);
}

static int resume(struct volume *volume, const struct volume_takeover *takeover,
		  struct fault *fault)
{
	volume->info = takeover->info;
	volume->info.weak_identity = disk_identity_is_weak(&volume->info);
	paths_resume(volume, takeover);
	volume->reservation_is_changing = takeover->reservation_is_changing;
	if (takeover->reservation_key)
		volume->shared.reservation_key = takeover->reservation_key;
	volume->shared.reservation_persists = takeover->reservation_persists;
	volume->shared.is_evicted = takeover->is_evicted;
	volume->shared.has_lost_write = takeover->has_lost_write;
	return take_disk(volume, &volume->shared.activity, fault);
}

/* The first queue deals with other ISIDs for all, and the barrier holds the rest back. */
static void fence_earlier_writers(void *argument)
{
	const struct queue_call *call = argument;
	const struct claim *claim = &call->volume->claim;
	struct earlier_writers writers = { .used_this_pool = call->index < claim->pools_in_doubt,
					   .unused_paths = claim->own.retired_paths };

	if (call->index == 0) {
		writers.some_are_unknown = claim->some_are_unknown;
		writers.others = claim->others;
		writers.other_count = claim->other_count;
	}
	call->volume->owners[call->index].reached &= ~(1U << QUEUE_FENCED);
	queue_fence_earlier_writers(call->volume->queues[call->index].io, &writers);
}

int volume_become_writer(struct volume *volume, uint64_t deadline_ns, struct fault *fault)
{
	struct queue_call call = { .volume = volume };
	struct claim *claim = &volume->claim;
	struct session_set own;
	bool is_new = !engine_target_sessions(volume->target, volume->queue_count, &own);

	own.lun = volume->options.lun;

	int error = claim_find_earlier_writers(claim, &own, is_new, fault);

	if (error)
		return error;
	for (; call.index < volume->queue_count; call.index++)
		worker_call(volume->queues[call.index].worker, fence_earlier_writers, &call);
	deadline_ns = MIN(deadline_ns, monotonic_ns() + FENCE_WAIT_MS * NS_PER_MS);
	return claim_begin(claim,
			   (claim->other_count || claim->some_are_unknown) && !claim->is_resuming &&
				   await_milestone(volume, QUEUE_FENCED, deadline_ns),
			   fault);
}

static int open_queues(struct volume *volume, struct fault *fault)
{
	const struct volume_takeover *takeover = volume->hooks.resume;
	uint64_t deadline_ns = monotonic_ns() + OPEN_TIMEOUT_MS * NS_PER_MS;
	const struct target_request request = {
		.options = &volume->options.target,
		.queues = volume->options.queues,
		.resumed_key = takeover ? takeover->sessions_key : NULL,
		.previous_credentials = takeover && takeover->has_previous_credentials
						? &takeover->previous_credentials
						: NULL,
		.is_returning = volume->hooks.is_returning,
	};
	int error =
		engine_target_get(volume->engine, &request, &volume->use, &volume->target, fault);

	if (error)
		return error;
	volume_share_options(volume);
	if (volume->hooks.known_paths)
		paths_recall(volume, volume->hooks.known_paths);
	error = takeover ? resume(volume, takeover, fault) : open_afresh(volume, fault);
	while (!error && volume->queue_count < volume->options.queues)
		error = add_queue(volume, &volume->info, fault);
	if (error)
		return error;
	engine_target_learn_paths(volume->target, &volume->use, &volume->info,
				  takeover ? PATHS_ASK_NOT : PATHS_ASK_ONCE);
	return volume->info.read_only ? 0 : volume_become_writer(volume, deadline_ns, fault);
}

/* A take-over keeps the count, which the device's queues and the sessions to fence depend on. */
static uint32_t count_queues(const struct volume *volume)
{
	const struct volume_takeover *takeover = volume->hooks.resume;

	if (volume->options.queues != QUEUES_AUTO)
		return volume->options.queues;
	if (takeover && takeover->queues)
		return takeover->queues;
	return engine_choose_queues(volume->engine, &volume->options.target);
}

int volume_open_with(key_taker *take_key, struct engine *engine,
		     const struct volume_options *options, const struct volume_hooks *hooks,
		     struct volume **result, struct fault *fault)
{
	const char *name = hooks->name ? hooks->name : options->target.iscsi.target_name;
	struct volume *volume = calloc(1, sizeof(*volume) + strlen(name) + 1);

	assert((options->read_only && !options->exclusive) ||
	       engine_config(engine)->state_directory);
	assert(!hooks->resume || (engine_is_daemon(engine) && !options->preempt));
	if (!volume)
		return fault_out_of_memory(fault);
	volume->take_key = take_key;
	volume->engine = engine;
	volume->options = *options;
	volume->options.exclusive |= options->preempt;
	volume->wanted_access = access_options_of(&volume->options);
	volume->hooks = *hooks;
	volume->options.queues = count_queues(volume);
	memcpy(volume->name, name, strlen(name) + 1);
	volume->shared.options = &volume->options;
	volume->shared.no_path_timeout_ms = options->no_path_timeout_ms;
	volume->shared.reservation_key = choose_reservation_key(volume);
	volume->claim = (struct claim){ engine, volume->name, .is_resuming = hooks->resume,
					.is_strict = options->strict_fencing,
					.is_returning = hooks->is_returning };

	int error = open_queues(volume, fault);

	if (error) {
		volume_close(volume, hooks->resume ? VOLUME_HAND_OVER : VOLUME_RELEASE);
		return error;
	}
	volume->hooks.resume = NULL;
	volume->hooks.known_paths = NULL;
	volume->claim.is_resuming = volume->claim.is_returning = false;
	volume->hooks.wanted = volume->hooks.name = NULL;
	*result = volume;
	return 0;
}

static void on_closed(void *context, bool in_doubt)
{
	struct queue_owner *owner = context;

	owner->left_doubt = in_doubt;
	worker_job_finish(owner->job);
}

static void close_queue(struct worker_job *job, void *argument)
{
	const struct queue_call *call = argument;
	struct queue_owner *owner = &call->volume->owners[call->index];

	owner->job = job;
	queue_close(call->volume->queues[call->index].io, call->release, on_closed, owner);
}

/* The next writer will not know that a preempted host's writes may still be landing. */
static void wait_out_fence_delay(const struct volume *volume)
{
	while (monotonic_ns() < volume->shared.quiet_until_ns)
		usleep(QUIET_POLL_US);
}

void volume_close(struct volume *volume, enum volume_closing how)
{
	enum claim_ending ending = how == VOLUME_RELEASE ? CLAIM_CLEAN : CLAIM_HANDED_OVER;
	struct queue_call call = { .volume = volume };

	if (!volume)
		return;
	wait_out_fence_delay(volume);
	/* The first queue goes last, and drops the reservation for all. */
	for (call.index = volume->queue_count; call.index-- > 0;) {
		call.release = call.index == 0 && how == VOLUME_RELEASE &&
			       !volume->options.is_orchestrated;
		worker_await(volume->queues[call.index].worker, close_queue, &call);
		if (volume->owners[call.index].left_doubt) {
			ending = CLAIM_IN_DOUBT;
			/* It never falls, and tells the first queue to keep the reservation. */
			volume->shared.barriers++;
		}
	}
	/* Once we stop logging in, the next writer may use our ISIDs to fence us. */
	if (volume->target)
		engine_target_put(volume->target, &volume->use);
	claim_stop_writing(&volume->claim, ending);
	claim_unlock(&volume->claim);
	if (volume->shared.activity)
		engine_activity_put(volume->engine, volume->shared.activity);
	explicit_bzero(&volume->options, sizeof(volume->options));
	free(volume);
}
