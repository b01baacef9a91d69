/* Requests from their checks to their callbacks: waiting in order, running, and being held. */
#include <errno.h>

#include "base/probe.h"
#include "queue_private.h"

#define PAUSE_FIRST_MS 4U
#define PAUSE_MAX_MS 500U
/* Another worker's barrier sends no message when it falls. */
#define BARRIER_POLL_MS 10

static void count_latency(struct latency_histogram *histogram, uint64_t latency_ns)
{
	uint64_t microseconds = latency_ns / NS_PER_US;
	unsigned int bucket = microseconds ? 64U - (unsigned int)__builtin_clzll(microseconds) : 0;

	histogram->buckets[MIN(bucket, LATENCY_BUCKETS - 1)]++;
	histogram->total_ns += latency_ns;
}

static void count(struct volume_stats *stats, const struct io_request *request, uint64_t latency_ns)
{
	if (request->error) {
		stats->errors += request->error != -ESHUTDOWN;
	} else if (request->op == IO_READ) {
		stats->reads++;
		stats->read_bytes += request->length;
		count_latency(&stats->read_latency, latency_ns);
	} else if (request->op == IO_WRITE) {
		stats->writes++;
		stats->written_bytes += request->length;
		count_latency(&stats->write_latency, latency_ns);
	} else {
		stats->flushes += request->op == IO_FLUSH;
		stats->trims += request->op == IO_TRIM;
		stats->zeroes += request->op == IO_ZERO;
	}
}

static void retire(struct io_queue *queue, struct io_request *request)
{
	struct io_progress *progress = &request->progress;

	progress->state = REQUEST_ENDED;
	list_remove(&progress->queue_node);
	if (progress->edge_block)
		transfer_drop_edge(request);
	if (progress->failed_paths && !request->error && !progress->was_corrupt)
		health_blame(queue,
			     progress->failed_paths & (uint8_t)~PATH_BIT(progress->last_path));
	if (request == queue->proof.write)
		proof_write_ended(queue);
	if (!list_is_linked(&progress->active_node))
		return;
	list_remove(&progress->active_node);
	write_filter_count(&queue->write_filter, request->offset, request->length, -1);
	if (progress->doubt_links)
		fence_raise_barrier(queue, progress->doubt_links);
	queue->shared->activity->writes++;
}

static bool takes_lost_write(struct io_queue *queue, const struct io_request *flush)
{
	struct volume_shared *shared = queue->shared;

	if (queue->info.read_only)
		return false;
	if (atomic_exchange(&shared->activity->has_lost_write, false))
		shared->has_lost_write = true;
	/* A client that is leaving may tell nobody, so the next flush fails as well. */
	if (flush->client->drained || flush->flags & IO_KEEP_LOSS)
		return shared->has_lost_write;
	return atomic_exchange(&shared->has_lost_write, false);
}

static inline void call_back(struct io_queue *queue, struct io_request *request)
{
	uint64_t latency_ns = queue->scheduler->now_ns - request->progress.submitted_ns;

	if (request->op == IO_FLUSH && !request->error && takes_lost_write(queue, request)) {
		request->error = -EIO;
		queue_event(queue, VOLUME_EVENT_ALARM,
			    "a flush fails, since the target has lost an earlier write");
	}
	PROBE(complete, request, request->op, request->error, latency_ns);
	if (!(request->flags & IO_UNCOUNTED))
		count(&queue->stats, request, latency_ns);
	gate_complete(request);
}

static void end_later(struct io_queue *queue, struct io_request *request)
{
	retire(queue, request);
	list_append(&queue->ended, &request->progress.queue_node);
	deferred_schedule(queue->scheduler, &queue->deliver);
}

static void deliver_ended(struct deferred *deferred)
{
	struct io_queue *queue = container_of(deferred, struct io_queue, deliver);
	struct list batch;

	list_move_all(&queue->ended, &batch);
	requests_run(queue);
	for (struct list *node; (node = list_pop(&batch));)
		call_back(queue, queued_request(node));
}

/* By whole blocks, since an edge is read and written back whole. */
static bool overlaps_a_write(const struct io_queue *queue, const struct io_request *request)
{
	uint64_t first = request->offset >> queue->block_shift;
	uint64_t last = (request->offset + request->length - 1) >> queue->block_shift;

	if (!write_filter_may_overlap(&queue->write_filter, request->offset, request->length))
		return false;
	list_for_each(node, &queue->writing) {
		const struct io_request *other = active_write(node);

		if (other->offset >> queue->block_shift <= last &&
		    (other->offset + other->length - 1) >> queue->block_shift >= first)
			return true;
	}
	return false;
}

/* Overlapping writes run one after the other, so that a resent one never overtakes a newer. */
static inline bool may_start_write(struct io_queue *queue, const struct io_request *request)
{
	if (atomic_load(&queue->shared->barriers)) {
		if (!queue->fence.barrier && !timer_is_armed(&queue->barrier_timer))
			timer_start(queue->scheduler, &queue->barrier_timer, BARRIER_POLL_MS);
		return false;
	}
	return identity_checked_links(queue, queue->usable) && !overlaps_a_write(queue, request) &&
	       ((!queue->proof.pending && queue->proof.step == PROOF_IDLE) ||
		proof_lets_write(queue, request));
}

static struct io_request *next_to_start(struct io_queue *queue)
{
	struct list *blocked = &queue->blocked;

	if (!list_is_empty(blocked) && may_start_write(queue, queued_request(blocked->next)))
		return queued_request(blocked->next);
	while (!list_is_empty(&queue->fresh)) {
		struct io_request *request = queued_request(queue->fresh.next);

		if (!io_changes_disk(request->op) ||
		    (list_is_empty(blocked) && may_start_write(queue, request)))
			return request;
		list_append(blocked, list_pop(&queue->fresh));
	}
	return NULL;
}

/* A flush is free, and is queued ahead of what waits for a limit. */
static struct io_request *next_within_limits(struct io_queue *queue)
{
	if (!list_is_empty(&queue->fresh) && queued_request(queue->fresh.next)->op == IO_FLUSH)
		return queued_request(queue->fresh.next);
	return throttle_holds_back(queue) ? NULL : next_to_start(queue);
}

static bool start_next(struct io_queue *queue)
{
	struct io_request *request =
		queue->is_limited ? next_within_limits(queue) : next_to_start(queue);

	if (!request)
		return false;
	if (queue->is_limited && !(request->flags & IO_UNCOUNTED))
		throttle_charge(queue, request);

	struct io_progress *progress = &request->progress;

	if (io_changes_disk(request->op)) {
		list_append(&queue->writing, &progress->active_node);
		write_filter_count(&queue->write_filter, request->offset, request->length, 1);
	}
	list_remove(&progress->queue_node);
	progress->state = REQUEST_RUNNING;
	transfer_begin(request);
	if (progress->phase == PHASE_DONE)
		end_later(queue, request);
	else
		list_append(&queue->ready, &progress->queue_node);
	return true;
}

static bool keeps_quiet(struct io_queue *queue)
{
	uint64_t until_ns = queue->shared->quiet_until_ns;
	uint64_t now_ns = queue->scheduler->now_ns;

	if (until_ns <= now_ns)
		return false;
	timer_start(queue->scheduler, &queue->pause_timer, howmany(until_ns - now_ns, NS_PER_MS));
	return true;
}

void requests_run(struct io_queue *queue)
{
	/*
	 * Another queue may have seen the eviction. An examination fails this queue too, and names
	 * the holder.
	 */
	if (queue->usable && queue->shared->is_evicted)
		validation_recheck(queue, UINT64_MAX, true);
	if (queue->proof.proved_paths != queue->shared->proved_paths ||
	    queue->proof.disproved_paths != queue->shared->disproved_paths)
		queue_changed(queue);
	if (!queue->usable || queue->is_paused || queue->fence.reset != RESET_NONE ||
	    timer_is_armed(&queue->pause_timer) || keeps_quiet(queue))
		return;
	if (queue->identity.unasked[0] | queue->identity.unasked[1] | queue->identity.unasked[2])
		identity_continue(queue);
	while (!list_is_empty(&queue->ready) || start_next(queue)) {
		if (list_is_empty(&queue->ready))
			continue;

		struct io_request *request = queued_request(queue->ready.next);

		if (!transfer_send(request)) {
			PROBE(credit_wait, request, request->op, request->offset, queue->in_flight);
			queue->stats.credit_waits += !request->progress.counted_wait;
			request->progress.counted_wait = true;
			return;
		}
		if (!transfer_has_more(request))
			list_remove(&request->progress.queue_node);
	}
}

static void run_in_turn(struct io_queue *queue)
{
	if ((!list_is_empty(&queue->fresh) || !list_is_empty(&queue->ready) ||
	     !list_is_empty(&queue->blocked)) &&
	    !pool_wait_behind_others(queue->pool, &queue->client))
		requests_run(queue);
}

int requests_check(struct io_queue *queue, const struct io_request *request)
{
	const struct volume_info *info = &queue->info;

	if (queue->refusal || request->op == IO_FLUSH)
		return queue->refusal;
	if (queue->refuses_writes && io_changes_disk(request->op))
		return -EROFS;
	if (request->offset + request->length > info->size_bytes)
		queue_adopt_size(queue);
	if (request->offset > info->size_bytes ||
	    request->length > info->size_bytes - request->offset)
		return -ERANGE;
	if ((request->op == IO_READ || request->op == IO_WRITE) && !request->segments &&
	    request->length > info->max_request_bytes)
		return -EINVAL;
	if ((request->op == IO_READ || request->segments) &&
	    ((request->offset | request->length) & (info->block_size - 1)))
		return -EINVAL;
	return request->op == IO_MAP && request->extent_capacity == 0 ? -EINVAL : 0;
}

void requests_take(struct io_queue *queue, struct io_request *request)
{
	PROBE(submit, request, request->op, request->offset, request->length);
	request->progress = (struct io_progress){
		.queue = queue,
		.submitted_ns = queue->scheduler->now_ns,
	};
	request->extent_count = 0;
	request->error = requests_check(queue, request);
	if (request->error ||
	    (request->op == IO_FLUSH ? queue->info.read_only : request->length == 0)) {
		end_later(queue, request);
		return;
	}
	if (request->segments)
		request->progress.is_scattered =
			bounce_is_scattered(request, queue->info.block_size);
	if (queue->is_limited && request->op == IO_FLUSH)
		list_insert_after(&queue->fresh, &request->progress.queue_node);
	else
		list_append(&queue->fresh, &request->progress.queue_node);
	run_in_turn(queue);
}

void queue_submit(struct io_queue *queue, struct io_request *request)
{
	if (!queue->snapshot || !snapshot_takes(queue, request))
		requests_take(queue, request);
}

void requests_advance(struct io_request *request)
{
	struct io_progress *progress = &request->progress;
	struct io_queue *queue = progress->queue;

	if (progress->in_flight == 0 && !request->error)
		transfer_next_phase(request);

	bool is_written = progress->phase == PHASE_DONE;

	if (queue->refusal && !request->error && (!is_written || progress->doubt_links))
		request->error = queue->refusal;
	if (is_written || !transfer_has_more(request))
		list_remove(&progress->queue_node);
	else if (!list_is_linked(&progress->queue_node))
		/* One that holds scratch memory never waits behind one that needs it. */
		list_insert_after(progress->edge_block ? &queue->ready : queue->ready.previous,
				  &progress->queue_node);

	bool is_over = progress->in_flight == 0 && (request->error || is_written);

	if (is_over && !request->error && progress->doubt_links) {
		progress->state = REQUEST_HELD;
		is_over = false;
	}
	if (is_over)
		retire(queue, request);
	run_in_turn(queue);
	if (is_over)
		call_back(queue, request);
}

static void refuse(struct io_request *request, int error)
{
	request->error = error;
	list_remove(&request->progress.queue_node);
	if (request->progress.in_flight == 0)
		end_later(request->progress.queue, request);
}

void queue_cancel(struct io_request *request)
{
	if (request->progress.state == REQUEST_ENDED)
		return;
	refuse(request, -ECANCELED);
	if (request->progress.in_flight)
		queue_drop_busy_links(request->progress.queue);
}

void requests_refuse_waiting(struct io_queue *queue)
{
	list_for_each(node, &queue->writing)
		if (active_write(node)->progress.state == REQUEST_HELD)
			refuse(active_write(node), queue->refusal);
	list_for_each(node, &queue->ready)
		refuse(queued_request(node), queue->refusal);
	list_for_each(node, &queue->blocked)
		refuse(queued_request(node), queue->refusal);
	list_for_each(node, &queue->fresh)
		refuse(queued_request(node), queue->refusal);
}

void requests_links_fenced(struct io_queue *queue, uint64_t links)
{
	list_for_each(node, &queue->writing) {
		struct io_request *request = active_write(node);

		request->progress.doubt_links &= ~links;
		if (request->progress.state == REQUEST_HELD && !request->progress.doubt_links)
			end_later(queue, request);
	}
}

bool queue_has_written_all(const struct io_queue *queue)
{
	list_for_each(node, &queue->fresh)
		if (io_changes_disk(queued_request(node)->op))
			return false;
	return list_is_empty(&queue->blocked) && list_is_empty(&queue->writing) &&
	       !io_has_doubt(queue);
}

void requests_back_off(struct io_queue *queue)
{
	if (timer_is_armed(&queue->pause_timer))
		return;
	queue->pause_ms = MIN(MAX(2 * queue->pause_ms, PAUSE_FIRST_MS), PAUSE_MAX_MS);
	timer_start(queue->scheduler, &queue->pause_timer, queue->pause_ms);
}

static void on_pause_over(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, pause_timer);

	requests_run(queue);
	probe_review(queue);
}

static void on_barrier_timer(struct timer *timer)
{
	requests_run(container_of(timer, struct io_queue, barrier_timer));
}

static void on_throttle_timer(struct timer *timer)
{
	run_in_turn(container_of(timer, struct io_queue, throttle_timer));
}

void requests_init(struct io_queue *queue)
{
	queue->throttle_timer.expired = on_throttle_timer;
	queue->barrier_timer.expired = on_barrier_timer;
	list_init(&queue->blocked);
	list_init(&queue->fresh);
	list_init(&queue->ready);
	list_init(&queue->writing);
	list_init(&queue->ended);
	queue->deliver.run = deliver_ended;
	queue->pause_timer.expired = on_pause_over;
}

void requests_fini(struct io_queue *queue)
{
	deferred_cancel(&queue->deliver);
	arena_cancel(&queue->bounce.waiter);
	timer_stop(&queue->pause_timer);
	timer_stop(&queue->barrier_timer);
	timer_stop(&queue->throttle_timer);
}
