/* Writes, trims and zeroings that wait until what they overwrite is on its way to scratch space. */
#include "snapshot_private.h"

/* A longer trim or zeroing first asks where the holes are, since it leaves those as they are. */
#define WORTH_MAPPING_BYTES MIB

/* Its range is not checked yet. What lies past the snapshot's size needs no saving. */
static uint64_t end_of(const struct snapshot_lane *lane, const struct io_request *write)
{
	uint64_t size = lane->shared->size_bytes;

	return write->offset >= size ? size
				     : write->offset + MIN(write->length, size - write->offset);
}

static bool overlaps_an_earlier(const struct snapshot_lane *lane, const struct io_request *write)
{
	uint64_t first = write->offset / SNAPSHOT_CHUNK_BYTES;
	uint64_t end = howmany(write->offset + write->length, SNAPSHOT_CHUNK_BYTES);

	for (struct list *node = lane->waiting.next; active_write(node) != write;
	     node = node->next) {
		const struct io_request *earlier = active_write(node);

		if (earlier->offset / SNAPSHOT_CHUNK_BYTES < end &&
		    howmany(earlier->offset + earlier->length, SNAPSHOT_CHUNK_BYTES) > first)
			return true;
	}
	return false;
}

static void release(struct snapshot_lane *lane, struct io_request *write)
{
	list_remove(&write->progress.queue_node);
	list_remove(&write->progress.active_node);
	requests_take(lane->queue, write);
}

/* In the order in which they came, so that one pass frees a chain of them. */
static void release_overlapped(struct snapshot_lane *lane)
{
	list_for_each(node, &lane->waiting) {
		struct io_request *write = active_write(node);

		if (write->progress.state == REQUEST_HELD && !overlaps_an_earlier(lane, write))
			release(lane, write);
	}
}

/* Moves its cursor past what is saved, and puts it where it has to wait next, if anywhere. */
static void advance(struct snapshot_lane *lane, struct io_request *write)
{
	struct io_progress *progress = &write->progress;
	uint64_t end = end_of(lane, write);

	if (progress->cursor < end)
		progress->cursor =
			SNAPSHOT_CHUNK_BYTES *
			snapshot_find(lane->shared, progress->cursor / SNAPSHOT_CHUNK_BYTES,
				      howmany(end, SNAPSHOT_CHUNK_BYTES), false);
	if (progress->cursor < end) {
		list_append(&lane->unsaved, &progress->queue_node);
	} else if (!progress->in_flight && overlaps_an_earlier(lane, write)) {
		progress->state = REQUEST_HELD;
		list_append(&lane->overlapped, &progress->queue_node);
	} else if (!progress->in_flight) {
		release(lane, write);
		if (!list_is_empty(&lane->overlapped))
			release_overlapped(lane);
	}
}

/* Before the instant nothing is saved, so a write past the snapshot's size is all that passes. */
void saving_take(struct snapshot_lane *lane, struct io_request *write)
{
	write->progress = (struct io_progress){ .cursor = write->offset };
	list_append(&lane->waiting, &write->progress.active_node);
	advance(lane, write);
}

static void save(struct lane_slot *slot)
{
	struct snapshot_shared *shared = slot->lane->shared;
	const struct io_request *read = &slot->io;
	uint64_t window = read->offset / SNAPSHOT_WINDOW_BYTES;
	uint64_t first = window * SNAPSHOT_WINDOW_CHUNKS;
	uint8_t *place = slot->job->data + read->offset % SNAPSHOT_WINDOW_BYTES;
	uint32_t chunks =
		snapshot_chunks(shared, window, read->offset, read->offset + read->length, false);

	if (!chunks)
		return;
	memcpy(place, read->buffer, read->length);
	memset(place + read->length, 0, roundup(read->length, SNAPSHOT_CHUNK_BYTES) - read->length);
	/* Whoever sees a bit then asks for the chunk after this job. */
	snapshot_send_job(slot, true, window, chunks);
	atomic_fetch_or(&shared->saved[first / 64], (uint64_t)chunks << first % 64);
}

static void take_map(struct io_request *write, const struct lane_slot *slot)
{
	struct io_progress *progress = &write->progress;
	const struct io_request *map = &slot->io;
	uint64_t end = map->offset + (map->error ? map->length : slot->extent.length);

	progress->is_mapping = false;
	if (!map->error && slot->extent.is_hole && end >= map->offset + SNAPSHOT_CHUNK_BYTES)
		progress->cursor = end - end % SNAPSHOT_CHUNK_BYTES;
	else
		progress->data_end = end;
}

static void on_done(struct io_request *io)
{
	struct lane_slot *slot = container_of(io, struct lane_slot, io);
	struct snapshot_lane *lane = slot->lane;
	struct io_request *write = slot->request;

	if (io->op == IO_READ && io->error)
		snapshot_fail(lane->shared, SNAPSHOT_UNREADABLE);
	if (io->op == IO_READ && !lane->shared->failure)
		save(slot);
	if (!slot->has_job)
		list_append(&lane->spare_savers, &slot->node);
	slot->request = NULL;
	if (write && !lane->shared->failure) {
		write->progress.in_flight--;
		if (io->op == IO_MAP)
			take_map(write, slot);
		if (!write->progress.is_mapping && !list_is_linked(&write->progress.queue_node))
			advance(lane, write);
	}
	snapshot_run(lane);
}

static void start(struct lane_slot *slot, struct io_request *write)
{
	struct snapshot_lane *lane = slot->lane;
	struct io_progress *progress = &write->progress;
	uint64_t end = end_of(lane, write), from = progress->cursor;
	uint64_t to = MIN(roundup(end, SNAPSHOT_CHUNK_BYTES), lane->shared->size_bytes);
	bool maps = write->op != IO_WRITE && lane->queue->info.can_map_holes &&
		    from >= progress->data_end && end - from >= WORTH_MAPPING_BYTES;

	if (!maps)
		to = progress->cursor = MIN(to, roundup(from + 1, SNAPSHOT_WINDOW_BYTES));
	slot->request = write;
	slot->io = (struct io_request){
		.op = maps ? IO_MAP : IO_READ,
		.flags = IO_UNCOUNTED,
		.offset = from,
		.length = to - from,
		.buffer = slot->staging,
		.extents = &slot->extent,
		.extent_capacity = 1,
		.done = on_done,
	};
	progress->in_flight++;
	progress->is_mapping = maps;
	io_submit(&lane->client, &slot->io);
	if (!maps)
		advance(lane, write);
}

/* They take turns, so that a long trim holds up no other. */
void saving_run(struct snapshot_lane *lane)
{
	while (!list_is_empty(&lane->unsaved) && !list_is_empty(&lane->spare_savers))
		start(container_of(list_pop(&lane->spare_savers), struct lane_slot, node),
		      queued_request(list_pop(&lane->unsaved)));
}

void saving_give_up(struct snapshot_lane *lane)
{
	for (unsigned int i = 0; !list_is_empty(&lane->waiting) && i < lane->slot_count; i++)
		if (lane->slots[i].staging)
			lane->slots[i].request = NULL;
	while (!list_is_empty(&lane->waiting))
		release(lane, active_write(lane->waiting.next));
}
