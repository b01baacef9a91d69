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

static bool has_more_pieces(const struct stream_request *request)
{
	return request->wire.command == WIRE_READ && !request->error && !is_on_last_piece(request);
}

static void gather(struct transmission *stream, struct batch *batch)
{
	batch->count = 0;
	batch->bytes = 0;
	batch->skip_bytes = stream->sent_bytes;
	list_for_each(node, &stream->replies) {
		struct stream_request *request = container_of(node, struct stream_request, node);

		batch_add(batch, request->reply, request->reply_bytes);
		batch_add(batch, request->data, request->data_bytes);
		if (batch->count + 2 > PARTS_PER_SEND || has_more_pieces(request))
			break;
	}
}

/* The buffer is reused, so that a reply which has begun never waits for memory. */
static void read_next_piece(struct stream_request *request)
{
	if (!request->stream->config.terms.structured_replies)
		request->stream->streaming = request;
	request->earlier_bytes += request->piece_bytes;
	stream_plan_piece(request);
	stream_request_submit(request);
}

static void retire(struct transmission *stream, size_t bytes)
{
	stream->moved_bytes += bytes;
	bytes += stream->sent_bytes;
	while (bytes > 0) {
		struct stream_request *request =
			container_of(stream->replies.next, struct stream_request, node);
		size_t whole = (size_t)request->reply_bytes + request->data_bytes;

		if (bytes < whole)
			break;
		bytes -= whole;
		list_pop(&stream->replies);
		if (has_more_pieces(request))
			read_next_piece(request);
		else
			stream_request_put(request);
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
