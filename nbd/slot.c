/* One request's way through the volume: its buffer, its pieces and its answer. */
#include <assert.h>
#include <errno.h>

#include "base/log.h"
#include "stream.h"

struct parcel *parcel_get(struct transmission *stream, uint8_t *pages, uint32_t bytes)
{
	struct parcel *parcel = stream->free_parcels;

	stream->free_parcels = parcel->next_free;
	*parcel = (struct parcel){ .pages = pages, .bytes = bytes, .users = 1 };
	return parcel;
}

void parcel_put(struct transmission *stream, struct parcel *parcel)
{
	if (--parcel->users > 0)
		return;
	if (parcel->bytes > 0)
		arena_put(&stream->account, parcel->pages, parcel->bytes);
	parcel->next_free = stream->free_parcels;
	stream->free_parcels = parcel;
}

static void release_memory(struct slot *slot)
{
	if (slot->buffer)
		arena_put(&slot->stream->account, slot->buffer, slot->buffer_bytes);
	if (slot->parcel)
		parcel_put(slot->stream, slot->parcel);
	slot->buffer = NULL;
	slot->parcel = NULL;
}

struct slot *slot_get(struct transmission *stream)
{
	assert(stream->free_slot_count > 0);

	struct slot *slot = container_of(list_pop(&stream->free_slots), struct slot, node);

	stream->free_slot_count--;
	slot->earlier_bytes = 0;
	return slot;
}

void slot_put(struct slot *slot)
{
	release_memory(slot);
	/* At the front, so that the few slots in use stay in the CPU's cache. */
	list_insert_after(&slot->stream->free_slots, &slot->node);
	slot->stream->free_slot_count++;
}

/* How far into its block the current piece starts. */
static uint32_t lead_bytes(const struct slot *slot)
{
	uint64_t offset = slot->wire.offset + slot->earlier_bytes;

	return (uint32_t)offset & (slot->stream->info->block_size - 1);
}

void slot_plan_piece(struct slot *slot)
{
	uint32_t limit = slot->stream->piece_limit;

	/* A read is rounded out to whole blocks, which must fit the limit too. */
	if (slot->wire.command == WIRE_READ)
		limit -= lead_bytes(slot);
	slot->piece_bytes = MIN(slot->wire.length - slot->earlier_bytes, limit);
}

static uint32_t rounded_read_bytes(const struct slot *slot)
{
	uint32_t block_mask = slot->stream->info->block_size - 1;

	return (lead_bytes(slot) + slot->piece_bytes + block_mask) & ~block_mask;
}

static void queue_reply(struct slot *slot)
{
	struct transmission *stream = slot->stream;

	if (stream->streaming == slot) {
		stream->streaming = NULL;
		list_insert_after(&stream->replies, &slot->node);
	} else {
		list_append(&stream->replies, &slot->node);
	}
	stream_wake(stream);
}

void slot_answer(struct slot *slot)
{
	release_memory(slot);
	slot->data_bytes = 0;
	slot->reply_bytes = wire_reply_result(slot->reply, &slot->wire, &slot->stream->config.terms,
					      slot->error);
	queue_reply(slot);
}

static void answer_with_data(struct slot *slot)
{
	slot->data = slot->buffer + lead_bytes(slot);
	slot->data_bytes = slot->piece_bytes;
	slot->reply_bytes = wire_reply_data(slot->reply, &slot->wire, &slot->stream->config.terms,
					    slot->earlier_bytes, slot->piece_bytes);
	queue_reply(slot);
}

static void answer_with_extents(struct slot *slot)
{
	slot->data = slot->buffer;
	slot->reply_bytes = wire_reply_extents(slot->reply, &slot->wire, slot->request.extents,
					       slot->request.extent_count, &slot->data_bytes);
	queue_reply(slot);
}

/* A simple reply has no way to take back the success that its header announced. */
static void fail_begun_reply(struct slot *slot)
{
	struct transmission *stream = slot->stream;

	log_warning(stream->config.name,
		    "a read of %u bytes failed after its reply had begun, so the NBD connection "
		    "ends; keep requests within %u bytes",
		    slot->wire.length, stream->piece_limit);
	stream->failed_read = slot->wire.offset;
	stream_hang_up(stream);
}

static void expect_next_piece(struct slot *slot)
{
	slot->earlier_bytes += slot->piece_bytes;
	slot_plan_piece(slot);
	slot->stream->piece_is_in_volume = false;
	if (slot->error)
		release_memory(slot);
	stream_wake(slot->stream);
}

static void piece_done(struct volume_request *request)
{
	struct slot *slot = container_of(request, struct slot, request);
	struct transmission *stream = slot->stream;

	stream->in_volume--;
	slot->error = wire_error_from_volume(request->error);
	/* Left unanswered, it is sent again to the process that takes over. */
	if (request->error == -ESHUTDOWN && stream->is_stopping)
		stream_hang_up(stream);
	else if (slot->error && stream->streaming == slot)
		fail_begun_reply(slot);

	if (stream->filling == slot) {
		expect_next_piece(slot);
	} else if (stream->state == STREAM_HUNG_UP ||
		   (request->op == VOLUME_WRITE && !slot_is_on_last_piece(slot))) {
		/* Nobody to answer, or the rest of its payload will never be received. */
		slot_put(slot);
		stream_wake(stream);
	} else if (slot->error || !slot->buffer) {
		slot_answer(slot);
	} else if (request->op == VOLUME_READ) {
		answer_with_data(slot);
	} else {
		answer_with_extents(slot);
	}
}

void slot_submit(struct slot *slot)
{
	struct volume_request *request = &slot->request;

	request->done = piece_done;
	request->flags = slot->wire.flags & WIRE_FUA ? VOLUME_FUA : 0;
	request->offset = slot->wire.offset + slot->earlier_bytes;
	request->length = slot->wire.length;
	switch (slot->wire.command) {
	case WIRE_READ:
		request->op = VOLUME_READ;
		request->flags = 0;
		request->offset -= lead_bytes(slot);
		request->length = rounded_read_bytes(slot);
		request->buffer = slot->buffer;
		break;
	case WIRE_WRITE:
		request->op = VOLUME_WRITE;
		request->length = slot->piece_bytes;
		break;
	case WIRE_TRIM:
		request->op = VOLUME_TRIM;
		break;
	case WIRE_WRITE_ZEROES:
		request->op = VOLUME_ZERO;
		request->flags |= slot->wire.flags & WIRE_NO_HOLE ? VOLUME_KEEP_SPACE : 0;
		break;
	case WIRE_BLOCK_STATUS:
		request->op = VOLUME_MAP;
		request->flags = 0;
		request->extents = (void *)slot->buffer;
		request->extent_capacity = slot->wire.flags & WIRE_ONE_EXTENT
						   ? 1
						   : ARENA_PAGE_BYTES / sizeof(*request->extents);
		break;
	default:
		assert(slot->wire.command == WIRE_FLUSH);
		request->op = VOLUME_FLUSH;
		request->flags = 0;
		request->offset = 0;
		request->length = 0;
		break;
	}
	slot->stream->in_volume++;
	volume_submit(slot->stream->config.volume, request);
}

void slot_begin(struct slot *slot)
{
	if (slot->wire.command == WIRE_READ) {
		slot_plan_piece(slot);
		slot->buffer_bytes = rounded_read_bytes(slot);
	} else if (slot->wire.command == WIRE_BLOCK_STATUS) {
		slot->buffer_bytes = ARENA_PAGE_BYTES;
	} else {
		slot_submit(slot);
		return;
	}
	list_append(&slot->stream->needy, &slot->node);
}

void slot_redo(struct slot *slot)
{
	list_remove(&slot->node);
	release_memory(slot);
	slot_begin(slot);
}

static void feed_first_needy(struct transmission *stream, void *buffer)
{
	struct slot *slot = container_of(list_pop(&stream->needy), struct slot, node);

	slot->buffer = buffer;
	slot_submit(slot);
}

void stream_feed_needy(struct transmission *stream)
{
	/* A client that has stopped reading gets no more buffers to sit on. */
	if (stream->send_is_blocked && stream->quiet_ticks > 0 && !stream->config.is_kernel)
		return;
	while (!list_is_empty(&stream->needy) && !list_is_linked(&stream->needy_waiter.node)) {
		struct slot *slot = container_of(stream->needy.next, struct slot, node);
		void *buffer =
			arena_get(&stream->account, slot->buffer_bytes, &stream->needy_waiter);

		if (buffer)
			feed_first_needy(stream, buffer);
	}
}

void stream_needy_granted(struct arena_waiter *waiter, void *buffer)
{
	struct transmission *stream = container_of(waiter, struct transmission, needy_waiter);

	feed_first_needy(stream, buffer);
	stream_feed_needy(stream);
	stream_wake(stream);
}
