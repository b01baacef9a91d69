/* The MPA exchange: what both ends share, and the accepting one. */
#include <errno.h>

#include "stream.h"

#define DEFAULT_TIMEOUT_MS 10000U

int handshake_read_frame(int fd, enum mpa_direction direction, struct frame_reader *reader)
{
	int missing;

	while ((missing = mpa_frame_missing(direction, reader->bytes, reader->length)) > 0) {
		ssize_t bytes = recv(fd, reader->bytes + reader->length, (size_t)missing, 0);

		if (bytes < 0 && (errno == EAGAIN || errno == EINTR))
			return -EAGAIN;
		if (bytes <= 0)
			return -ECONNRESET;
		reader->length += (size_t)bytes;
	}
	return missing;
}

/* It is the first thing on its socket, so it always fits. */
int handshake_write_frame(int fd, enum mpa_direction direction, const struct mpa_frame *frame)
{
	uint8_t bytes[MPA_FRAME_BYTES_MAX];
	size_t length = mpa_frame_encode(direction, frame, bytes);

	return send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length ? 0 : -ECONNRESET;
}

static uint32_t timeout_ms(const struct stream *stream)
{
	return stream->config.connect_timeout_ms ? stream->config.connect_timeout_ms
						 : DEFAULT_TIMEOUT_MS;
}

void handshake_begin(struct stream *stream, enum stream_state state,
		     void (*step)(struct deferred *), void (*time_out)(struct timer *))
{
	stream->state = state;
	stream->step.run = step;
	deferred_schedule(stream->provider->scheduler, &stream->step);
	stream->timer.expired = time_out;
	timer_start(stream->provider->scheduler, &stream->timer, timeout_ms(stream));
}

static void time_out(struct timer *timer)
{
	struct stream *stream = container_of(timer, struct stream, timer);

	fault_set(&stream->fault, FAULT_UNREACHABLE,
		  "the peer connected, then sent nothing for %u ms", timeout_ms(stream));
	stream_fail(stream, TERMINATE_NONE, NULL);
}

/* Our reply is about to leave, and the socket's event will come again. */
static void ignore_socket(struct loop_watch *watch, uint32_t events)
{
}

static void send_reply(struct deferred *deferred)
{
	struct stream *stream = container_of(deferred, struct stream, step);

	if (handshake_write_frame(stream->watch.fd, MPA_REPLY, &stream->own_frame)) {
		fault_set(&stream->fault, FAULT_UNREACHABLE, "the peer left before our MPA reply");
		stream_fail(stream, TERMINATE_NONE, NULL);
		return;
	}
	stream->inbound.placement.first_send_is_ready_signal =
		stream->terms.ready_signal == MPA_READY_SEND;
	transfer_start(stream, STREAM_AWAITING_FPDU);
	stream->config.events->established(stream->config.owner, NULL, 0);
}

int handshake_accept(const struct endpoint_config *config, int fd,
		     const struct sockaddr_storage *peer, const struct mpa_frame *request,
		     struct endpoint **endpoint, struct fault *fault)
{
	struct stream *stream;
	int error = stream_new(config, peer, &stream, fault);

	if (error)
		return error;
	error = stream_adopt(stream, fd, EPOLLIN, fault);
	if (error) {
		stream_free(stream);
		return error;
	}
	mpa_make_reply(&stream->provider->options, config->issues_reads, request,
		       &stream->own_frame, &stream->terms);
	stream->own_frame.private_data = stream->config.private_data;
	stream->own_frame.private_bytes = stream->config.private_bytes;
	stream->watch.ready = ignore_socket;
	handshake_begin(stream, STREAM_ACCEPTING, send_reply, time_out);
	*endpoint = &stream->base;
	return 0;
}
