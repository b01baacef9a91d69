/* Status, limits and single requests of an open volume, carried to its queues' workers. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "volume_private.h"

#define POLL_INTERVAL_US 10000
#define EXAMINATION_TIMEOUT_MS 10000

struct volume_call {
	struct io_queue *io;
	struct volume_info *info;
	struct volume_status *status;
	struct volume_stats *stats;
	bool (*function)(struct io_queue *queue, int argument);
	int argument;
	bool has_dissent;
};

struct request_call {
	struct io_request request;
	struct io_client client;
	struct io_queue *io;
	struct scheduler *scheduler;
	struct worker_job *job;
	struct timer timer;
	uint64_t timeout_ms;
	void *copy;
};

const struct volume_options *volume_options(const struct volume *volume)
{
	return &volume->options;
}

unsigned int volume_queue_count(const struct volume *volume)
{
	return volume->queue_count;
}

const struct volume_queue *volume_queues(const struct volume *volume)
{
	return volume->queues;
}

const char *volume_disk_key(const struct volume *volume)
{
	return volume->key;
}

static void call_queue(struct volume *volume, unsigned int queue, void (*function)(void *argument),
		       struct volume_call *call)
{
	call->io = volume->queues[queue].io;
	worker_call(volume->queues[queue].worker, function, call);
}

static void call_every_queue(struct volume *volume, void (*function)(void *argument),
			     struct volume_call *call)
{
	for (unsigned int queue = 0; queue < volume->queue_count; queue++)
		call_queue(volume, queue, function, call);
}

static void get_info(void *argument)
{
	const struct volume_call *call = argument;

	*call->info = *io_info(call->io);
}

void volume_get_info(struct volume *volume, struct volume_info *info)
{
	struct volume_info other;

	call_queue(volume, 0, get_info, &(struct volume_call){ .info = info });
	info->size_bytes = volume->shared.size_bytes;
	info->is_twin = volume->is_twin;
	/* Under a tight locked-memory limit the queues' arenas differ. */
	for (unsigned int queue = 1; queue < volume->queue_count; queue++) {
		call_queue(volume, queue, get_info, &(struct volume_call){ .info = &other });
		info->max_request_bytes = MIN(info->max_request_bytes, other.max_request_bytes);
	}
}

static void get_status(void *argument)
{
	const struct volume_call *call = argument;

	queue_get_status(call->io, call->status);
}

static void add_status(struct volume_status *sum, const struct volume_status *other)
{
	if (other->state > sum->state || !sum->last_error.kind)
		sum->last_error = other->last_error;
	sum->state = MAX(sum->state, other->state);
	sum->reservation = MAX(sum->reservation, other->reservation);
	sum->reservation_persists |= other->reservation_persists;
	sum->shrunk_to_bytes = MAX(sum->shrunk_to_bytes, other->shrunk_to_bytes);
	sum->waiting_requests += other->waiting_requests;
	sum->in_flight += other->in_flight;
	sum->awaiting_fence |= other->awaiting_fence;
	for (unsigned int i = 0; i < MIN(sum->path_count, other->path_count); i++) {
		struct path_status *path = &sum->paths[i];

		if (path->slot != other->paths[i].slot)
			continue;
		path->connections_up += other->paths[i].connections_up;
		path->credits += other->paths[i].credits;
		path->in_flight += other->paths[i].in_flight;
		path->commands += other->paths[i].commands;
		path->reconnects += other->paths[i].reconnects;
		path->remote_invalidations += other->paths[i].remote_invalidations;
	}
}

void volume_get_status(struct volume *volume, struct volume_status *status)
{
	struct volume_status other;

	call_queue(volume, 0, get_status, &(struct volume_call){ .status = status });
	for (unsigned int queue = 1; queue < volume->queue_count; queue++) {
		call_queue(volume, queue, get_status, &(struct volume_call){ .status = &other });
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

	queue_get_stats(call->io, &own.stats);
	for (size_t i = 0; i < ARRAY_LENGTH(sum.each); i++)
		sum.each[i] += own.each[i];
	*call->stats = sum.stats;
}

void volume_get_stats(struct volume *volume, struct volume_stats *stats)
{
	*stats = (struct volume_stats){ 0 };
	call_every_queue(volume, add_stats, &(struct volume_call){ .stats = stats });
}

void volume_get_takeover(struct volume *volume, struct volume_takeover *takeover)
{
	const struct volume_shared *shared = &volume->shared;
	const struct volume_options *options = &volume->options;

	*takeover = (struct volume_takeover){
		.queues = volume->queue_count,
		.reservation_persists = shared->reservation_persists,
		.is_evicted = shared->is_evicted,
		.has_lost_write = !volume->info.read_only &&
				  (shared->has_lost_write || shared->activity->has_lost_write),
		.proved_paths = shared->proved_paths,
		.disproved_paths = shared->disproved_paths | shared->suspect_paths,
		.slot_count = (uint8_t)volume->use.slot_count,
		.reservation_is_changing = volume->reservation_is_changing,
		.access = access_options_of(options),
	};
	memcpy(takeover->slots, volume->use.slots, sizeof(takeover->slots));
	takeover->has_previous_credentials = engine_target_options(
		volume->target, &takeover->connection, &takeover->previous_credentials);
	if (options->exclusive || options->exclusive_if_supported ||
	    volume->reservation_is_changing)
		takeover->reservation_key = shared->reservation_key;
	text_copy(takeover->sessions_key, DIGEST_TEXT_SIZE, engine_target_key(volume->target));
	volume_get_info(volume, &takeover->info);
}

int volume_explain(struct volume *volume, struct fault *fault)
{
	struct volume_status status;

	volume_get_status(volume, &status);
	return fault_append(fault, "%s%s", status.last_error.kind ? ": " : "",
			    status.last_error.text);
}

static void on_request_done(struct io_request *request)
{
	struct request_call *call = container_of(request, struct request_call, request);

	timer_stop(&call->timer);
	if (call->copy && !request->error)
		memcpy(call->copy, request->buffer, request->length);
	io_release(request);
	io_client_close(&call->client);
	worker_job_finish(call->job);
}

static void on_request_timeout(struct timer *timer)
{
	struct io_request *request = &container_of(timer, struct request_call, timer)->request;

	if (io_withdraw(request)) {
		request->error = -ECANCELED;
		on_request_done(request);
	} else {
		queue_cancel(request);
	}
}

static void on_request_ready(struct io_request *request)
{
	io_submit(&container_of(request, struct request_call, request)->client, request);
}

static void start_request(struct worker_job *job, void *argument)
{
	struct request_call *call = argument;
	struct io_request *request = &call->request;

	call->job = job;
	request->ready = on_request_ready;
	request->done = on_request_done;
	timer_start(call->scheduler, &call->timer, call->timeout_ms);
	io_client_open(&call->client, call->io, SIZE_MAX);
	if (request->op != IO_READ || io_prepare(&call->client, request, request->length))
		on_request_ready(request);
}

/* A read's data goes to @copy, if there is one. @what names it in a fault. */
static int await_request(struct volume *volume, const struct io_request *request, void *copy,
			 const char *what, uint64_t timeout_ms, struct fault *fault)
{
	struct request_call call = {
		.request = *request,
		.io = volume->queues[0].io,
		.scheduler = pool_scheduler(engine_target_pool(volume->target, 0)),
		.timer.expired = on_request_timeout,
		.timeout_ms = timeout_ms,
		.copy = copy,
	};

	worker_await(volume->queues[0].worker, start_request, &call);
	if (!call.request.error)
		return 0;
	if (call.request.error == -ECANCELED)
		fault_set(fault, FAULT_IO, "the target did not answer %s in time", what);
	else
		fault_set(fault, FAULT_IO, "%s failed", what);
	volume_explain(volume, fault);
	return call.request.error == -ECANCELED ? -ETIMEDOUT : -EIO;
}

int volume_flush(struct volume *volume, uint64_t timeout_ms, struct fault *fault)
{
	return await_request(volume, &(struct io_request){ .op = IO_FLUSH }, NULL, "a flush",
			     timeout_ms, fault);
}

int volume_write_back(struct volume *volume, uint64_t timeout_ms, struct fault *fault)
{
	return await_request(volume, &(struct io_request){ .op = IO_FLUSH, .flags = IO_KEEP_LOSS },
			     NULL, "a flush", timeout_ms, fault);
}

int volume_find_extent(struct volume *volume, uint64_t offset, uint64_t timeout_ms,
		       struct io_extent *extent, struct fault *fault)
{
	struct io_request request = {
		.op = IO_MAP,
		.offset = offset,
		.length = volume->shared.size_bytes - offset,
		.extents = extent,
		.extent_capacity = 1,
	};

	return await_request(volume, &request, NULL, "a search for holes", timeout_ms, fault);
}

int volume_read_sample(struct volume *volume, uint64_t offset, uint64_t bytes, void *copy,
		       uint64_t timeout_ms, struct fault *fault)
{
	return await_request(
		volume, &(struct io_request){ .op = IO_READ, .offset = offset, .length = bytes },
		copy, "a read", timeout_ms, fault);
}

int volume_try_read(struct volume *volume, uint64_t bytes, uint64_t timeout_ms, struct fault *fault)
{
	return volume_read_sample(volume, 0, bytes, NULL, timeout_ms, fault);
}

bool volume_pause_before(uint64_t deadline_ns)
{
	usleep(POLL_INTERVAL_US);
	return monotonic_ns() < deadline_ns;
}

static void ask_queue(void *argument)
{
	struct volume_call *call = argument;

	call->has_dissent |= !call->function(call->io, call->argument);
}

bool volume_each_queue(struct volume *volume,
		       bool (*function)(struct io_queue *queue, int argument), int argument)
{
	struct volume_call call = { .function = function, .argument = argument };

	call_every_queue(volume, ask_queue, &call);
	return !call.has_dissent;
}

bool volume_await_queues(struct volume *volume,
			 bool (*function)(struct io_queue *queue, int argument),
			 uint64_t timeout_ms)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ms * NS_PER_MS;

	while (!volume_each_queue(volume, function, 0))
		if (!volume_pause_before(deadline_ns))
			return false;
	return true;
}

static bool is_examined(struct io_queue *queue, int unused)
{
	return !queue_is_examining(queue);
}

bool volume_await_examinations(struct volume *volume)
{
	return volume_await_queues(volume, is_examined, EXAMINATION_TIMEOUT_MS);
}

static void note_change(void *argument)
{
	queue_changed(((struct volume_call *)argument)->io);
}

void volume_set_no_path_timeout(struct volume *volume, uint64_t timeout_ms)
{
	volume->shared.no_path_timeout_ms = timeout_ms;
	call_every_queue(volume, note_change, &(struct volume_call){ 0 });
}

static void set_limit(struct rate_limit *limit, uint64_t per_second)
{
	if (atomic_exchange(&limit->per_second, per_second) != per_second)
		limit->due_ns = 0;
}

void volume_share_options(struct volume *volume)
{
	struct volume_shared *shared = &volume->shared;

	shared->named_paths = volume->use.named_paths;
	shared->discovers_paths = volume->use.discovers_paths;
	shared->connections = volume->use.connections;
	shared->queue_depth = volume->use.queue_depth;
	shared->fence_delay_ms = volume->options.fence_delay_ms;
	set_limit(&shared->request_limit, volume->options.limit_iops);
	set_limit(&shared->byte_limit, volume->options.limit_bandwidth);
	call_every_queue(volume, note_change, &(struct volume_call){ 0 });
}

void volume_set_limits(struct volume *volume, const struct volume_options *options)
{
	volume->options.fence_delay_ms = options->fence_delay_ms;
	volume->options.limit_iops = options->limit_iops;
	volume->options.limit_bandwidth = options->limit_bandwidth;
	volume_share_options(volume);
}

int volume_set_connection_options(struct volume *volume, const struct connection_options *before,
				  const struct connection_options *after, struct fault *fault)
{
	int error = engine_target_retune(volume->target, before, after, fault);

	/* A comparison with a twin logs in with these. */
	if (!error)
		connection_options_apply(after, &volume->options.target);
	return error;
}

void volume_watch_secrets(struct volume *volume, const char *our_file, const char *targets_file)
{
	engine_target_watch_secrets(volume->target, our_file, targets_file);
}

static void abandon(void *argument)
{
	io_abandon(((struct volume_call *)argument)->io);
}

void volume_abandon(struct volume *volume)
{
	call_every_queue(volume, abandon, &(struct volume_call){ 0 });
}
