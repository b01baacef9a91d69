/* Questions and orders to an open disk, carried to its queues' workers. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "engine_private.h"

#define POLL_INTERVAL_US 10000
#define RESCAN_TIMEOUT_MS 10000
#define DRAIN_TIMEOUT_MS 15000

struct volume_call {
	struct volume *volume;
	struct volume_info *info;
	struct volume_status *status;
	struct volume_stats *stats;
	uint64_t timeout_ms;
	bool is_busy;
};

struct path_call {
	struct pool *pool;
	unsigned int path;
	bool enable;
	bool is_busy;
};

struct request_call {
	struct volume_request request;
	struct volume *volume;
	struct scheduler *scheduler;
	struct worker_job *job;
	struct timer timer;
	uint64_t timeout_ms;
};

unsigned int disk_queue_count(const struct disk *disk)
{
	return disk->queue_count;
}

const struct disk_queue *disk_queues(const struct disk *disk)
{
	return disk->queues;
}

static void call_queue(struct disk *disk, unsigned int queue, void (*function)(void *argument),
		       struct volume_call *call)
{
	call->volume = disk->queues[queue].volume;
	worker_call(disk->queues[queue].worker, function, call);
}

static void call_every_queue(struct disk *disk, void (*function)(void *argument),
			     struct volume_call *call)
{
	for (unsigned int queue = 0; queue < disk->queue_count; queue++)
		call_queue(disk, queue, function, call);
}

static void get_info(void *argument)
{
	const struct volume_call *call = argument;

	*call->info = *volume_info(call->volume);
}

void disk_get_info(struct disk *disk, struct volume_info *info)
{
	struct volume_info other;

	call_queue(disk, 0, get_info, &(struct volume_call){ .info = info });
	info->size_bytes = disk->siblings.size_bytes;
	/* Under a tight locked-memory limit the queues' arenas differ. */
	for (unsigned int queue = 1; queue < disk->queue_count; queue++) {
		call_queue(disk, queue, get_info, &(struct volume_call){ .info = &other });
		info->max_request_bytes = MIN(info->max_request_bytes, other.max_request_bytes);
	}
}

static void get_status(void *argument)
{
	const struct volume_call *call = argument;

	volume_get_status(call->volume, call->status);
}

static void add_status(struct volume_status *sum, const struct volume_status *other)
{
	if (other->state > sum->state || !sum->last_error.kind)
		sum->last_error = other->last_error;
	sum->state = MAX(sum->state, other->state);
	sum->reservation = MAX(sum->reservation, other->reservation);
	sum->shrunk_to_bytes = MAX(sum->shrunk_to_bytes, other->shrunk_to_bytes);
	sum->waiting_requests += other->waiting_requests;
	sum->in_flight += other->in_flight;
	sum->awaiting_fence |= other->awaiting_fence;
	for (unsigned int i = 0; i < MIN(sum->path_count, other->path_count); i++) {
		struct path_status *path = &sum->paths[i];

		path->connections_up += other->paths[i].connections_up;
		path->credits += other->paths[i].credits;
		path->in_flight += other->paths[i].in_flight;
		path->commands += other->paths[i].commands;
		path->reconnects += other->paths[i].reconnects;
		path->remote_invalidations += other->paths[i].remote_invalidations;
	}
}

void disk_get_status(struct disk *disk, struct volume_status *status)
{
	struct volume_status other;

	call_queue(disk, 0, get_status, &(struct volume_call){ .status = status });
	for (unsigned int queue = 1; queue < disk->queue_count; queue++) {
		call_queue(disk, queue, get_status, &(struct volume_call){ .status = &other });
		add_status(status, &other);
	}
}

static void add_stats(void *argument)
{
	const struct volume_call *call = argument;
	union counters {
		struct volume_stats stats;
		uint64_t each[sizeof(struct volume_stats) / sizeof(uint64_t)];
	} sum = { *call->stats }, own;

	volume_get_stats(call->volume, &own.stats);
	for (size_t i = 0; i < ARRAY_LENGTH(sum.each); i++)
		sum.each[i] += own.each[i];
	*call->stats = sum.stats;
}

void disk_get_stats(struct disk *disk, struct volume_stats *stats)
{
	*stats = (struct volume_stats){ 0 };
	call_every_queue(disk, add_stats, &(struct volume_call){ .stats = stats });
}

static void on_request_done(struct volume_request *request)
{
	struct request_call *call = container_of(request, struct request_call, request);

	timer_stop(&call->timer);
	worker_job_finish(call->job);
}

static void on_request_timeout(struct timer *timer)
{
	volume_cancel(&container_of(timer, struct request_call, timer)->request);
}

static void start_request(struct worker_job *job, void *argument)
{
	struct request_call *call = argument;

	call->job = job;
	timer_start(call->scheduler, &call->timer, call->timeout_ms);
	volume_submit(call->volume, &call->request);
}

/* @what names it in a fault. */
static int await_request(struct disk *disk, const struct volume_request *request, const char *what,
			 uint64_t timeout_ms, struct fault *fault)
{
	struct request_call call = {
		.request = *request,
		.volume = disk->queues[0].volume,
		.scheduler = loop_scheduler(worker_loop(disk->queues[0].worker)),
		.timer.expired = on_request_timeout,
		.timeout_ms = timeout_ms,
	};
	struct volume_status status;

	call.request.done = on_request_done;
	worker_await(disk->queues[0].worker, start_request, &call);
	if (!call.request.error)
		return 0;
	disk_get_status(disk, &status);
	if (call.request.error == -ECANCELED)
		fault_set(fault, FAULT_IO, "the target did not answer %s in time", what);
	else
		fault_set(fault, FAULT_IO, "%s failed", what);
	return fault_append(fault, "%s%s", status.last_error.kind ? ": " : "",
			    status.last_error.text);
}

int disk_flush(struct disk *disk, uint64_t timeout_ms, struct fault *fault)
{
	return await_request(disk, &(struct volume_request){ .op = VOLUME_FLUSH }, "a flush",
			     timeout_ms, fault);
}

int disk_find_extent(struct disk *disk, uint64_t offset, uint64_t timeout_ms,
		     struct volume_extent *extent, struct fault *fault)
{
	struct volume_request request = {
		.op = VOLUME_MAP,
		.offset = offset,
		.length = disk->siblings.size_bytes - offset,
		.extents = extent,
		.extent_capacity = 1,
	};

	return await_request(disk, &request, "a search for holes", timeout_ms, fault);
}

static bool pause_before(uint64_t deadline_ns)
{
	usleep(POLL_INTERVAL_US);
	return monotonic_ns() < deadline_ns;
}

static void start_rescan(void *argument)
{
	volume_rescan(((struct volume_call *)argument)->volume);
}

static void check_rescan(void *argument)
{
	struct volume_call *call = argument;

	call->is_busy |= volume_is_examining(call->volume);
}

int disk_rescan(struct disk *disk, struct fault *fault)
{
	uint64_t deadline_ns = monotonic_ns() + RESCAN_TIMEOUT_MS * NS_PER_MS;
	struct volume_call call = { 0 };
	struct volume_status status;

	call_every_queue(disk, start_rescan, &call);
	do {
		call.is_busy = false;
		call_every_queue(disk, check_rescan, &call);
	} while (call.is_busy && pause_before(deadline_ns));
	disk_get_status(disk, &status);
	if (status.state <= VOLUME_DEGRADED && !call.is_busy)
		return 0;
	return fault_set(fault, FAULT_IO, "cannot examine the LUN: %s",
			 status.last_error.kind ? status.last_error.text : "no path answers");
}

static void set_timeout(void *argument)
{
	const struct volume_call *call = argument;

	volume_set_no_path_timeout(call->volume, call->timeout_ms);
}

void disk_set_no_path_timeout(struct disk *disk, uint64_t timeout_ms)
{
	call_every_queue(disk, set_timeout, &(struct volume_call){ .timeout_ms = timeout_ms });
}

static void abandon(void *argument)
{
	volume_abandon(((struct volume_call *)argument)->volume);
}

void disk_abandon(struct disk *disk)
{
	call_every_queue(disk, abandon, &(struct volume_call){ 0 });
}

static void switch_path(void *argument)
{
	struct path_call *call = argument;
	struct path_status status;

	pool_enable_path(call->pool, call->path, call->enable);
	pool_get_path(call->pool, call->path, &status);
	call->is_busy |= status.state == PATH_DRAINING;
}

static int check_path(struct disk *disk, const struct portal *portal, bool enable,
		      struct fault *fault)
{
	struct volume_status status;
	char text[PORTAL_TEXT_SIZE];
	bool is_listed = false;
	bool has_other = false;

	disk_get_status(disk, &status);
	for (const struct path_status *path = status.paths; path < status.paths + status.path_count;
	     path++) {
		if (portal_equal(&path->portal, portal))
			is_listed = true;
		else
			has_other |= path->state == PATH_UP || path->state == PATH_HELD;
	}
	if (!is_listed)
		return fault_set(fault, FAULT_NOT_FOUND,
				 "%s is not one of its paths; `iser-attach status` lists them",
				 portal_format(portal, text));
	if (!enable && !has_other)
		return fault_set(fault, FAULT_IN_USE,
				 "no other path is up, so I/O would stop without %s; enable or "
				 "mend another first",
				 portal_format(portal, text));
	return 0;
}

int disk_enable_path(struct disk *disk, const struct portal *portal, bool enable,
		     struct fault *fault)
{
	uint64_t deadline_ns = monotonic_ns() + DRAIN_TIMEOUT_MS * NS_PER_MS;
	struct engine_target *target = disk->target;
	struct path_call call = { .enable = enable };

	pthread_mutex_lock(&target->lock);

	int error = check_path(disk, portal, enable, fault);

	while (!error && !portal_equal(&target->record.paths[call.path].portal, portal))
		call.path++;
	while (!error) {
		call.is_busy = false;
		for (unsigned int i = 0; i < target->pool_count; i++) {
			call.pool = target->pools[i].pool;
			worker_call(target->pools[i].dialer.home->worker, switch_path, &call);
		}
		if (!call.is_busy || !pause_before(deadline_ns))
			break;
	}
	pthread_mutex_unlock(&target->lock);
	return error;
}
