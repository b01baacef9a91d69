/* A lane's life, and what its two kinds of work share. */
#include <errno.h>
#include <stdlib.h>

#include "snapshot_private.h"

#define WATCH_MS 250
#define STAGING_DIVISOR 16
/* Giving up a read that is in flight costs the volume its connection. */
#define LEAVING_PATIENCE_MS 2000

uint64_t snapshot_find(const struct snapshot_shared *shared, uint64_t first, uint64_t end,
		       bool is_saved)
{
	for (uint64_t chunk = first; chunk < end; chunk = (chunk | 63) + 1) {
		uint64_t word = shared->saved[chunk / 64];
		uint64_t matches = (is_saved ? word : ~word) >> chunk % 64;

		if (matches)
			return MIN(chunk + (uint64_t)__builtin_ctzll(matches), end);
	}
	return end;
}

uint32_t snapshot_chunks(const struct snapshot_shared *shared, uint64_t window, uint64_t offset,
			 uint64_t end, bool is_saved)
{
	uint64_t base = window * SNAPSHOT_WINDOW_CHUNKS;
	uint64_t first = MAX(offset / SNAPSHOT_CHUNK_BYTES, base) - base;
	uint64_t last = MIN(howmany(end, SNAPSHOT_CHUNK_BYTES) - base, SNAPSHOT_WINDOW_CHUNKS);
	uint64_t bits = shared->saved[base / 64] >> base % 64;

	return (uint32_t)(is_saved ? bits : ~bits) & ((1U << last) - (1U << first));
}

void snapshot_send_job(struct lane_slot *slot, bool is_write, uint64_t window, uint32_t chunks)
{
	struct scratch *scratch = slot->lane->shared->scratch;
	struct scratch_job *job = slot->job;

	job->is_write = is_write;
	job->lane = slot->lane->number;
	job->window = window;
	job->chunks = chunks;
	job->result = SCRATCH_BUSY;
	slot->has_job = true;
	slot->job_sent_ns = slot->lane->queue->scheduler->now_ns;
	scratch->submit(scratch, job);
}

void snapshot_run(struct snapshot_lane *lane)
{
	if (lane->shared->failure) {
		saving_give_up(lane);
		reading_give_up(lane);
	} else if (lane->state == LANE_RUNNING) {
		saving_run(lane);
		reading_run(lane);
	}
	if (lane->left && !lane->client.requests)
		timer_start(lane->queue->scheduler, &lane->watch, 0);
}

static void reap(void *context)
{
	struct snapshot_lane *lane = context;

	for (struct lane_slot *slot = lane->slots; slot < lane->slots + lane->slot_count; slot++) {
		if (!slot->has_job || slot->job->result == SCRATCH_BUSY)
			continue;
		slot->has_job = false;
		if (slot->job->result)
			snapshot_fail(lane->shared, SNAPSHOT_SCRATCH_FAILED);
		if (slot->job->is_write)
			list_append(&lane->spare_savers, &slot->node);
		else
			reading_job_ended(slot);
	}
	snapshot_run(lane);
}

static struct arena_account *shared_buffers(struct io_queue *queue)
{
	return queue_gate(queue)->account.parent;
}

static void free_lane(struct snapshot_lane *lane)
{
	struct scratch *scratch = lane->shared->scratch;

	scratch->listen(scratch, lane->number, lane->worker, NULL, NULL);
	timer_stop(&lane->watch);
	deferred_cancel(&lane->deliver);
	shared_buffers(lane->queue)->staging_bytes -= lane->staging.held_bytes;
	io_withdraw(&lane->staging);
	io_release(&lane->staging);
	io_client_close(&lane->client);
	lane->queue->snapshot = NULL;
	free(lane);
}

static void on_watch(struct timer *timer)
{
	struct snapshot_lane *lane = container_of(timer, struct snapshot_lane, watch);
	struct scheduler *scheduler = lane->queue->scheduler;
	void (*left)(void *context) = lane->left;
	void *context = lane->left_context;

	if (left && !lane->client.requests) {
		free_lane(lane);
		left(context);
		return;
	}
	timer_start(scheduler, timer, WATCH_MS);
	for (struct lane_slot *slot = lane->slots; slot < lane->slots + lane->slot_count; slot++) {
		if (slot->has_job && slot->job->result == SCRATCH_BUSY &&
		    scheduler->now_ns - slot->job_sent_ns >= SNAPSHOT_STALL_MS * NS_PER_MS)
			snapshot_fail(lane->shared, SNAPSHOT_SCRATCH_STALLED);
		if (slot->io.is_submitted && scheduler->now_ns >= lane->cancel_ns)
			queue_cancel(&slot->io);
	}
	snapshot_run(lane);
}

static void on_staged(struct io_request *staging)
{
	struct snapshot_lane *lane = container_of(staging, struct snapshot_lane, staging);
	uint8_t *next = staging->buffer;

	list_for_each(node, &lane->spare_savers) {
		container_of(node, struct lane_slot, node)->staging = next;
		next += SNAPSHOT_WINDOW_BYTES;
	}
}

static void add_slots(struct snapshot_lane *lane, struct list *spares, unsigned int first_job,
		      size_t count)
{
	list_init(spares);
	for (unsigned int i = 0; i < count; i++) {
		struct lane_slot *slot = &lane->slots[lane->slot_count++];

		slot->lane = lane;
		slot->job = &lane->shared->scratch->jobs[first_job + i];
		list_append(spares, &slot->node);
	}
}

int snapshot_join(const struct volume_queue *queue, struct snapshot_shared *shared,
		  unsigned int lane_number, unsigned int lane_count)
{
	struct arena_account *buffers = shared_buffers(queue->io);
	unsigned int jobs = MIN(SCRATCH_SAVING_JOBS / lane_count, LANE_SAVERS_MAX);
	size_t affordable = buffers->limit_bytes / STAGING_DIVISOR / SNAPSHOT_WINDOW_BYTES;
	size_t savers = MAX(MIN(jobs, affordable), 1);
	size_t staging_bytes = savers * SNAPSHOT_WINDOW_BYTES;

	if (buffers->staging_bytes &&
	    buffers->staging_bytes + staging_bytes > buffers->limit_bytes / 2)
		return -ENOBUFS;

	struct snapshot_lane *lane = calloc(1, sizeof(*lane));
	struct scratch *scratch = shared->scratch;
	int error =
		lane ? scratch->listen(scratch, lane_number, queue->worker, reap, lane) : -ENOMEM;

	if (error) {
		free(lane);
		return error;
	}
	buffers->staging_bytes += staging_bytes;
	lane->queue = queue->io;
	lane->worker = queue->worker;
	lane->shared = shared;
	lane->number = lane_number;
	lane->cancel_ns = SCHEDULER_NEVER;
	lane->watch.expired = on_watch;
	lane->staging.ready = on_staged;
	list_init(&lane->waiting);
	list_init(&lane->unsaved);
	list_init(&lane->overlapped);
	add_slots(lane, &lane->spare_savers, lane_number * jobs, savers);
	add_slots(lane, &lane->spare_readers, SCRATCH_SAVING_JOBS,
		  lane_number ? 0 : SCRATCH_READING_JOBS);
	reading_init(lane);
	io_client_open(&lane->client, lane->queue, SIZE_MAX);
	if (io_prepare(&lane->client, &lane->staging, staging_bytes))
		on_staged(&lane->staging);
	timer_start(lane->queue->scheduler, &lane->watch, WATCH_MS);
	lane->queue->snapshot = lane;
	return 0;
}

bool snapshot_is_ready(const struct io_queue *queue)
{
	return queue->snapshot->staging.buffer;
}

void snapshot_hold(struct io_queue *queue)
{
	queue->snapshot->state = LANE_HOLDING;
}

void snapshot_begin(struct io_queue *queue)
{
	queue->snapshot->state = LANE_RUNNING;
	snapshot_run(queue->snapshot);
}

struct io_queue *snapshot_view(struct io_queue *queue)
{
	return &queue->snapshot->view;
}

bool snapshot_takes(struct io_queue *queue, struct io_request *request)
{
	struct snapshot_lane *lane = queue->snapshot;

	if (queue->origin)
		reading_take(lane, request);
	else if (io_changes_disk(request->op) && lane->state != LANE_PREPARING)
		saving_take(lane, request);
	else
		return false;
	snapshot_run(lane);
	return true;
}

void snapshot_abandon(struct io_queue *view)
{
	struct snapshot_lane *lane = view->snapshot;

	lane->cancel_ns = MIN(lane->cancel_ns,
			      lane->queue->scheduler->now_ns + LEAVING_PATIENCE_MS * NS_PER_MS);
	snapshot_fail(lane->shared, SNAPSHOT_ENDED);
	snapshot_run(lane);
}

void snapshot_leave(struct io_queue *queue, void (*left)(void *context), void *context)
{
	queue->snapshot->left = left;
	queue->snapshot->left_context = context;
	snapshot_abandon(snapshot_view(queue));
}
