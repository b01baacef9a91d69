/* Sends every reply that is ready in one system call, with data straight from its buffer. */
#include <errno.h>
#include <sys/socket.h>

#include "stream.h"

#define PARTS_PER_SEND 256

struct batch {
	struct iovec parts[PARTS_PER_SEND];
	size_t count;
	size_t bytes;
	uint32_t skip_bytes;
};

static void batch_add(struct batch *batch, const uint8_t *data, uint32_t bytes)
{
	uint32_t skipped = MIN(bytes, batch->skip_bytes);

	batch->skip_bytes -= skipped;
	if (skipped == bytes)
		return;
	batch->parts[batch->count++] = (struct iovec){ (void *)(data + skipped), bytes - skipped };
	batch->bytes += bytes - skipped;
}

static bool has_more_pieces(const struct slot *slot)
{
	return slot->wire.command == WIRE_READ && !slot->error && !slot_is_on_last_piece(slot);
}

static void gather(struct transmission *stream, struct batch *batch)
{
	batch->count = 0;
	batch->bytes = 0;
	batch->skip_bytes = stream->sent_bytes;
	list_for_each(node, &stream->replies) {
		struct slot *slot = container_of(node, struct slot, node);

		batch_add(batch, slot->reply, slot->reply_bytes);
		batch_add(batch, slot->data, slot->data_bytes);
		if (batch->count + 2 > PARTS_PER_SEND || has_more_pieces(slot))
			break;
	}
}

/* The buffer is reused, so that a reply which has begun never waits for memory. */
static void read_next_piece(struct slot *slot)
{
	if (!slot->stream->config.terms.structured_replies)
		slot->stream->streaming = slot;
	slot->earlier_bytes += slot->piece_bytes;
	slot_plan_piece(slot);
	slot_submit(slot);
}

static void retire(struct transmission *stream, size_t bytes)
{
	stream->moved_bytes += bytes;
	bytes += stream->sent_bytes;
	while (bytes > 0) {
		struct slot *slot = container_of(stream->replies.next, struct slot, node);
		size_t whole = (size_t)slot->reply_bytes + slot->data_bytes;

		if (bytes < whole)
			break;
		bytes -= whole;
		list_pop(&stream->replies);
		if (has_more_pieces(slot))
			read_next_piece(slot);
		else
			slot_put(slot);
	}
	stream->sent_bytes = (uint32_t)bytes;
}

void stream_send(struct transmission *stream)
{
	struct batch batch;

	while (!list_is_empty(&stream->replies) && !stream->streaming && !stream->send_is_blocked) {
		gather(stream, &batch);

		struct msghdr message = { .msg_iov = batch.parts, .msg_iovlen = batch.count };
		ssize_t sent = sendmsg(stream->watch.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN && errno != EINTR) {
			stream_hang_up(stream);
			return;
		}
		if (sent > 0)
			retire(stream, (size_t)sent);
		stream->send_is_blocked = sent < (ssize_t)batch.bytes;
	}
}
