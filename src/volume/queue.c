/* Requests from their checks to their callbacks: waiting in order, running, and being held. */
#include <errno.h>

#include "base/probe.h"
#include "volume_private.h"

#define PAUSE_FIRST_MS 4U
#define PAUSE_MAX_MS 500U
/* Another worker's barrier sends no message when it falls. */
#define BARRIER_POLL_MS 10

static struct volume_request *queued_request(struct list *node)
{
	return container_of(node, struct volume_request, progress.queue_node);
}

static struct volume_request *writing_request(struct list *node)
{
	return container_of(node, struct volume_request, progress.active_node);
}

static void count_latency(struct latency_histogram *histogram, uint64_t latency_ns)
{
	uint64_t microseconds = latency_ns / NS_PER_US;
	unsigned int bucket = microseconds ? 64U - (unsigned int)__builtin_clzll(microseconds) : 0;

	histogram->buckets[MIN(bucket, LATENCY_BUCKETS - 1)]++;
	histogram->total_ns += latency_ns;
}

static void count(struct volume_stats *stats, const struct volume_request *request,
		  uint64_t latency_ns)
{
	if (request->error) {
		stats->errors += request->error != -ESHUTDOWN;
	} else if (request->op == VOLUME_READ) {
		stats->reads++;
		stats->read_bytes += request->length;
		count_latency(&stats->read_latency, latency_ns);
	} else if (request->op == VOLUME_WRITE) {
		stats->writes++;
		stats->written_bytes += request->length;
		count_latency(&stats->write_latency, latency_ns);
	} else {
		stats->flushes += request->op == VOLUME_FLUSH;
		stats->trims += request->op == VOLUME_TRIM;
		stats->zeroes += request->op == VOLUME_ZERO;
	}
}

static void retire(struct volume *volume, struct volume_request *request)
{
	struct volume_progress *progress = &request->progress;

	progress->state = REQUEST_ENDED;
	list_remove(&progress->queue_node);
	if (progress->edge_block)
		transfer_drop_edge(request);
	if (!list_is_linked(&progress->active_node))
		return;
	list_remove(&progress->active_node);
	write_filter_count(&volume->write_filter, request->offset, request->length, -1);
	if (progress->doubt_links)
		fence_raise_barrier(volume, progress->doubt_links);
	volume->counters->writes++;
}

static void call_back(struct volume *volume, struct volume_request *request)
{
	uint64_t latency_ns = volume->scheduler->now_ns - request->progress.submitted_ns;

	PROBE(complete, request, request->op, request->error, latency_ns);
	count(&volume->stats, request, latency_ns);
	volume->requests--;
	request->done(request);
}

static void end_later(struct volume *volume, struct volume_request *request)
{
	retire(volume, request);
	list_append(&volume->ended, &request->progress.queue_node);
	deferred_schedule(volume->scheduler, &volume->deliver);
}

static void deliver_ended(struct deferred *deferred)
{
	struct volume *volume = container_of(deferred, struct volume, deliver);
	struct list batch;

	list_move_all(&volume->ended, &batch);
	queue_run(volume);
	for (struct list *node; (node = list_pop(&batch));)
		call_back(volume, queued_request(node));
}

/* By whole blocks, since an edge is read and written back whole. */
static bool overlaps_a_write(const struct volume *volume, const struct volume_request *request)
{
	uint64_t first = request->offset >> volume->block_shift;
	uint64_t last = (request->offset + request->length - 1) >> volume->block_shift;

	if (!write_filter_may_overlap(&volume->write_filter, request->offset, request->length))
		return false;
	list_for_each(node, &volume->writing) {
		const struct volume_request *other = writing_request(node);

		if (other->offset >> volume->block_shift <= last &&
		    (other->offset + other->length - 1) >> volume->block_shift >= first)
			return true;
	}
	return false;
}

/* Overlapping writes run one after the other, so that a resent one never overtakes a newer. */
static bool start_next(struct volume *volume)
{
	if (list_is_empty(&volume->fresh))
		return false;

	struct volume_request *request = queued_request(volume->fresh.next);
	struct volume_progress *progress = &request->progress;

	if (request_changes_disk(request)) {
		if (atomic_load(&volume->config.siblings->barriers)) {
			if (!volume->fence.barrier)
				timer_start(volume->scheduler, &volume->pause_timer,
					    BARRIER_POLL_MS);
			return false;
		}
		if (overlaps_a_write(volume, request))
			return false;
		list_append(&volume->writing, &progress->active_node);
		write_filter_count(&volume->write_filter, request->offset, request->length, 1);
	}
	list_remove(&progress->queue_node);
	progress->state = REQUEST_RUNNING;
	transfer_begin(request);
	if (progress->phase == PHASE_DONE)
		end_later(volume, request);
	else
		list_append(&volume->ready, &progress->queue_node);
	return true;
}

void queue_run(struct volume *volume)
{
	if (!volume->usable || volume->fence.reset != RESET_NONE ||
	    timer_is_armed(&volume->pause_timer))
		return;
	while (!list_is_empty(&volume->ready) || start_next(volume)) {
		if (list_is_empty(&volume->ready))
			continue;

		struct volume_request *request = queued_request(volume->ready.next);

		if (!transfer_send(request)) {
			PROBE(credit_wait, request, request->op, request->offset,
			      volume->in_flight);
			volume->stats.credit_waits += !request->progress.counted_wait;
			request->progress.counted_wait = true;
			return;
		}
		if (!transfer_has_more(request))
			list_remove(&request->progress.queue_node);
	}
}

static void run_in_turn(struct volume *volume)
{
	if ((!list_is_empty(&volume->fresh) || !list_is_empty(&volume->ready)) &&
	    !pool_wait_behind_others(volume->pool, &volume->client))
		queue_run(volume);
}

static int check(struct volume *volume, const struct volume_request *request)
{
	const struct volume_info *info = &volume->info;

	if (volume->refusal || request->op == VOLUME_FLUSH)
		return volume->refusal;
	if (info->read_only && request_changes_disk(request))
		return -EROFS;
	if (request->offset + request->length > info->size_bytes)
		volume_adopt_size(volume);
	if (request->offset > info->size_bytes ||
	    request->length > info->size_bytes - request->offset)
		return -ERANGE;
	if ((request->op == VOLUME_READ || request->op == VOLUME_WRITE) &&
	    request->length > info->max_request_bytes)
		return -EINVAL;
	if (request->op == VOLUME_READ &&
	    ((request->offset | request->length) & (info->block_size - 1)))
		return -EINVAL;
	return request->op == VOLUME_MAP && request->extent_capacity == 0 ? -EINVAL : 0;
}

void volume_submit(struct volume *volume, struct volume_request *request)
{
	PROBE(submit, request, request->op, request->offset, request->length);
	request->progress = (struct volume_progress){
		.volume = volume,
		.submitted_ns = volume->scheduler->now_ns,
		.avoid_path = NO_PATH_AVOIDED,
	};
	request->extent_count = 0;
	request->error = check(volume, request);
	volume->requests++;
	if (request->error ||
	    (request->op == VOLUME_FLUSH ? volume->info.read_only : request->length == 0)) {
		end_later(volume, request);
		return;
	}
	list_append(&volume->fresh, &request->progress.queue_node);
	run_in_turn(volume);
}

void queue_advance(struct volume_request *request)
{
	struct volume_progress *progress = &request->progress;
	struct volume *volume = progress->volume;

	if (progress->in_flight == 0 && !request->error)
		transfer_next_phase(request);

	bool is_written = progress->phase == PHASE_DONE;

	if (volume->refusal && !request->error && (!is_written || progress->doubt_links))
		request->error = volume->refusal;
	if (!transfer_has_more(request))
		list_remove(&progress->queue_node);
	else if (!list_is_linked(&progress->queue_node))
		/* First, so that one which holds scratch memory never waits behind one that needs
		 * it. */
		list_insert_after(progress->edge_block ? &volume->ready : volume->ready.previous,
				  &progress->queue_node);

	bool is_over = progress->in_flight == 0 && (request->error || is_written);

	if (is_over && !request->error && progress->doubt_links) {
		progress->state = REQUEST_HELD;
		is_over = false;
	}
	if (is_over)
		retire(volume, request);
	run_in_turn(volume);
	if (is_over)
		call_back(volume, request);
}

static void refuse(struct volume_request *request, int error)
{
	request->error = error;
	list_remove(&request->progress.queue_node);
	if (request->progress.in_flight == 0)
		end_later(request->progress.volume, request);
}

void volume_cancel(struct volume_request *request)
{
	if (request->progress.state == REQUEST_ENDED)
		return;
	refuse(request, -ECANCELED);
	if (request->progress.in_flight)
		volume_drop_busy_links(request->progress.volume);
}

void queue_refuse_waiting(struct volume *volume)
{
	list_for_each(node, &volume->writing)
		if (writing_request(node)->progress.state == REQUEST_HELD)
			refuse(writing_request(node), volume->refusal);
	list_for_each(node, &volume->ready)
		refuse(queued_request(node), volume->refusal);
	list_for_each(node, &volume->fresh)
		refuse(queued_request(node), volume->refusal);
}

void queue_links_fenced(struct volume *volume, uint64_t links)
{
	list_for_each(node, &volume->writing) {
		struct volume_request *request = writing_request(node);

		request->progress.doubt_links &= ~links;
		if (request->progress.state == REQUEST_HELD && !request->progress.doubt_links)
			end_later(volume, request);
	}
}

void queue_back_off(struct volume *volume)
{
	if (timer_is_armed(&volume->pause_timer))
		return;
	volume->pause_ms = MIN(MAX(2 * volume->pause_ms, PAUSE_FIRST_MS), PAUSE_MAX_MS);
	timer_start(volume->scheduler, &volume->pause_timer, volume->pause_ms);
}

void queue_keep_quiet(struct volume *volume)
{
	uint64_t until_ns = volume->config.siblings->quiet_until_ns;
	uint64_t now_ns = volume->scheduler->now_ns;

	if (until_ns > now_ns)
		timer_start(volume->scheduler, &volume->pause_timer,
			    howmany(until_ns - now_ns, NS_PER_MS));
}

static void on_pause_over(struct timer *timer)
{
	queue_run(container_of(timer, struct volume, pause_timer));
}

void queue_init(struct volume *volume)
{
	list_init(&volume->fresh);
	list_init(&volume->ready);
	list_init(&volume->writing);
	list_init(&volume->ended);
	volume->deliver.run = deliver_ended;
	volume->pause_timer.expired = on_pause_over;
}

void queue_fini(struct volume *volume)
{
	deferred_cancel(&volume->deliver);
	timer_stop(&volume->pause_timer);
}
