/* The view's requests go to the disk. What is saved by the time that they return is then mended. */
#include <errno.h>

#include "snapshot_private.h"

static void end_later(struct snapshot_lane *lane, struct io_request *request, int error)
{
	request->error = error;
	list_append(&lane->ended, &request->progress.queue_node);
	deferred_schedule(lane->queue->scheduler, &lane->deliver);
}

static void deliver(struct deferred *deferred)
{
	struct snapshot_lane *lane = container_of(deferred, struct snapshot_lane, deliver);
	struct list batch;

	list_move_all(&lane->ended, &batch);
	for (struct list *node; (node = list_pop(&batch));)
		gate_complete(queued_request(node));
}

/* A failure is looked for last, as writes may have passed unsaved while this was under way. */
static void finish(struct lane_slot *slot, int error)
{
	struct snapshot_lane *lane = slot->lane;

	end_later(lane, slot->request, lane->shared->failure ? -EIO : error);
	slot->request = NULL;
	list_append(&lane->spare_readers, &slot->node);
}

static void fetch_next_window(struct lane_slot *slot)
{
	struct snapshot_shared *shared = slot->lane->shared;
	struct io_request *read = slot->request;
	uint64_t end = read->offset + read->length, end_chunk = howmany(end, SNAPSHOT_CHUNK_BYTES);
	uint64_t chunk = snapshot_find(shared, read->progress.cursor / SNAPSHOT_CHUNK_BYTES,
				       end_chunk, true);
	uint64_t window = chunk / SNAPSHOT_WINDOW_CHUNKS;

	if (chunk == end_chunk || shared->failure) {
		finish(slot, 0);
		return;
	}
	read->progress.cursor = (window + 1) * SNAPSHOT_WINDOW_BYTES;
	snapshot_send_job(slot, false, window,
			  snapshot_chunks(shared, window, read->offset, end, true));
}

void reading_job_ended(struct lane_slot *slot)
{
	const struct scratch_job *job = slot->job;
	struct io_request *read = slot->request;
	uint64_t base = job->window * SNAPSHOT_WINDOW_BYTES;

	if (!read)
		return;
	for_each_link(chunk, job->chunks) {
		uint64_t start = base + (uint64_t)chunk * SNAPSHOT_CHUNK_BYTES;
		uint64_t from = MAX(start, read->offset);
		uint64_t to = MIN(start + SNAPSHOT_CHUNK_BYTES, read->offset + read->length);

		memcpy((uint8_t *)read->buffer + (from - read->offset), job->data + (from - base),
		       to - from);
	}
	fetch_next_window(slot);
}

/* What is a hole now was one at the instant, unless it has been saved since. */
static void mend_map(const struct snapshot_shared *shared, struct io_request *map, uint32_t count)
{
	uint64_t start = map->offset;

	for (map->extent_count = 0; map->extent_count < count;) {
		struct io_extent *extent = &map->extents[map->extent_count++];
		uint64_t end = start + extent->length, first = start / SNAPSHOT_CHUNK_BYTES;
		uint64_t end_chunk = howmany(end, SNAPSHOT_CHUNK_BYTES);
		uint64_t change =
			extent->is_hole ? snapshot_find(shared, first, end_chunk, true) : end_chunk;

		if (change == first) {
			extent->is_hole = false;
			change = snapshot_find(shared, first, end_chunk, false);
		}
		if (change < end_chunk) {
			extent->length = change * SNAPSHOT_CHUNK_BYTES - start;
			return;
		}
		start = end;
	}
}

static void on_done(struct io_request *io)
{
	struct lane_slot *slot = container_of(io, struct lane_slot, io);

	if (!io->error && io->op == IO_MAP)
		mend_map(slot->lane->shared, slot->request, io->extent_count);
	if (!io->error && io->op == IO_READ)
		fetch_next_window(slot);
	else
		finish(slot, io->error);
	snapshot_run(slot->lane);
}

void reading_run(struct snapshot_lane *lane)
{
	while (!list_is_empty(&lane->unread) && !list_is_empty(&lane->spare_readers)) {
		struct io_request *request = queued_request(list_pop(&lane->unread));
		struct lane_slot *slot =
			container_of(list_pop(&lane->spare_readers), struct lane_slot, node);

		slot->request = request;
		slot->io = (struct io_request){
			.op = request->op,
			.flags = IO_UNCOUNTED,
			.offset = request->offset,
			.length = request->length,
			.buffer = request->buffer,
			.extents = request->extents,
			.extent_capacity = request->extent_capacity,
			.done = on_done,
		};
		io_submit(&lane->client, &slot->io);
	}
}

void reading_take(struct snapshot_lane *lane, struct io_request *request)
{
	int error = requests_check(&lane->view, request);

	request->progress = (struct io_progress){ .cursor = request->offset };
	request->extent_count = 0;
	if (error || request->op == IO_FLUSH || !request->length)
		end_later(lane, request, error);
	else
		list_append(&lane->unread, &request->progress.queue_node);
}

/* One whose buffer the target may still fill has to wait for that. */
void reading_give_up(struct snapshot_lane *lane)
{
	for (struct list *node; (node = list_pop(&lane->unread));)
		end_later(lane, queued_request(node), -EIO);
	for (struct lane_slot *slot = lane->slots; slot < lane->slots + lane->slot_count; slot++)
		if (slot->request && slot->has_job && !slot->job->is_write)
			finish(slot, -EIO);
}

void reading_init(struct snapshot_lane *lane)
{
	struct io_queue *view = &lane->view;

	list_init(&lane->unread);
	list_init(&lane->ended);
	lane->deliver.run = deliver;
	lane->view_shared.activity = &lane->view_activity;
	view->origin = lane->queue;
	view->snapshot = lane;
	view->shared = &lane->view_shared;
	view->refuses_writes = true;
	view->info = lane->queue->info;
	view->info.size_bytes = lane->shared->size_bytes;
	view->info.read_only = true;
	view->info.can_trim = view->info.can_zero_fast = false;
}
