/* Both ends of the MPA exchange, from a new socket to an open connection. */
#include <errno.h>
#include <unistd.h>

#include "base/address.h"
#include "base/bytes.h"
#include "stream.h"

/*
 * LIO has a TCP portal beside each RoCE one, which says nothing until it has a 48-byte header.
 * Padding the private data, as InfiniBand does anyway, makes it refuse us at once, not in seconds.
 */
#define REQUEST_PRIVATE_BYTES_MIN 28U
#define FIRST_NUDGE_MS 200U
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

static void fail_not_iwarp(struct stream *stream, const char *symptom)
{
	fault_set(&stream->fault, FAULT_UNREACHABLE,
		  "the portal takes TCP connections but is not iWARP (%s); if it is a RoCE or "
		  "InfiniBand target this host needs an RDMA device, and `rdma link add rxe0 type "
		  "rxe netdev INTERFACE` adds a software one; if it has iSER switched off, switch "
		  "it on or use an iscsi:// URL",
		  symptom);
	stream_fail(stream, TERMINATE_NONE, NULL);
}

static void fail_to_connect(struct stream *stream, int error)
{
	address_connect_fault(&stream->fault, error);
	/* RoCE and InfiniBand have ports of their own, so such a target may have no TCP port. */
	if (error == ECONNREFUSED && !address_is_loopback(&stream->peer))
		fault_append(&stream->fault,
			     "; the built-in iWARP cannot reach a RoCE or InfiniBand target, which "
			     "needs an RDMA device: `rdma link add rxe0 type rxe netdev INTERFACE` "
			     "adds a software one");
	stream_fail(stream, TERMINATE_NONE, NULL);
}

static void time_out(struct timer *timer)
{
	struct stream *stream = container_of(timer, struct stream, timer);

	if (stream->state == STREAM_AWAITING_REPLY) {
		fail_not_iwarp(stream, "it never answered the MPA request");
	} else if (stream->is_connecting_side) {
		fail_to_connect(stream, ETIMEDOUT);
	} else {
		fault_set(&stream->fault, FAULT_UNREACHABLE,
			  "the peer connected, then sent nothing for %u ms", timeout_ms(stream));
		stream_fail(stream, TERMINATE_NONE, NULL);
	}
}

/*
 * Linux's siw sends its reply a moment before it starts to watch the socket, and leaves an FPDU
 * that arrives in between unread until more follows. An empty RDMA Write is harmless to any peer.
 */
static void nudge(struct timer *timer)
{
	struct stream *stream = container_of(timer, struct stream, timer);

	if (stream->base.activity)
		return;
	if (stream->outbound.written_position)
		transfer_post_empty(stream, RDMAP_WRITE);
	if (++stream->nudges < STREAM_NUDGES_MAX)
		timer_start(stream->provider->scheduler, timer, FIRST_NUDGE_MS << stream->nudges);
}

static void open_connecting_side(struct stream *stream, const struct mpa_frame *reply)
{
	static const enum rdmap_opcode signals[] = {
		[MPA_READY_WRITE] = RDMAP_WRITE,
		[MPA_READY_READ] = RDMAP_READ_REQUEST,
		[MPA_READY_SEND] = RDMAP_SEND,
	};

	transfer_start(stream, STREAM_OPEN);
	if (stream->terms.ready_signal != MPA_READY_NONE)
		transfer_post_empty(stream, signals[stream->terms.ready_signal]);
	stream->timer.expired = nudge;
	timer_start(stream->provider->scheduler, &stream->timer, FIRST_NUDGE_MS);
	stream->config.events->established(stream->config.owner, reply->private_data,
					   reply->private_bytes);
}

static int dial(struct stream *stream, const struct iwarp_options *options, struct fault *fault)
{
	bool has_source = stream->source.ss_family != AF_UNSPEC;
	int fd = address_connect(&stream->peer, has_source ? &stream->source : NULL, fault);

	if (fd < 0)
		return fd;

	int error = stream_adopt(stream, fd, EPOLLOUT, fault);

	if (error) {
		close(fd);
		return error;
	}
	mpa_make_request(options, stream->config.issues_reads, &stream->own_frame);
	return 0;
}

/* A peer that knows only revision 1 hangs up on revision 2 (RFC 6581, section 10). */
static void handle_hang_up(struct stream *stream)
{
	struct iwarp_options options = stream->provider->options;

	if (stream->own_frame.revision == 1 || stream->reply.length) {
		fail_not_iwarp(stream, "it hung up on the MPA request");
		return;
	}
	options.use_revision_1 = true;
	stream_drop_socket(stream);
	stream->state = STREAM_DIALING;
	if (dial(stream, &options, &stream->fault))
		stream_fail(stream, TERMINATE_NONE, NULL);
}

static void read_reply(struct stream *stream)
{
	int error = handshake_read_frame(stream->watch.fd, MPA_REPLY, &stream->reply);
	struct mpa_frame reply;

	if (error == -ECONNRESET)
		handle_hang_up(stream);
	else if (error && error != -EAGAIN)
		fail_not_iwarp(stream, "its answer is not an MPA reply");
	if (error)
		return;

	mpa_frame_decode(stream->reply.bytes, &reply);

	enum terminate_code code =
		mpa_check_reply(&stream->own_frame, &reply, &stream->terms, &stream->fault);

	if (code == TERMINATE_NONE)
		open_connecting_side(stream, &reply);
	else /* after a frame that is no good, there is no stream to put a Terminate on */
		stream_fail(stream, code == TERMINATE_MPA_BAD_FRAME ? TERMINATE_NONE : code, NULL);
}

static void send_request(struct stream *stream)
{
	uint8_t private_data[ENDPOINT_PRIVATE_BYTES_MAX] = { 0 };
	struct mpa_frame request = stream->own_frame;
	int error = 0;
	socklen_t length = sizeof(error);

	getsockopt(stream->watch.fd, SOL_SOCKET, SO_ERROR, &error, &length);
	if (error && error != ECONNRESET && error != EPIPE) {
		fail_to_connect(stream, error);
		return;
	}
	memcpy(private_data, stream->config.private_data, stream->config.private_bytes);
	request.private_data = private_data;
	request.private_bytes = MAX(stream->config.private_bytes, REQUEST_PRIVATE_BYTES_MIN);
	stream->state = STREAM_AWAITING_REPLY;
	loop_watch_set(stream->provider->loop, &stream->watch, EPOLLIN);
	if (handshake_write_frame(stream->watch.fd, MPA_REQUEST, &request))
		handle_hang_up(stream);
}

static void raise_prepared(struct deferred *deferred)
{
	struct stream *stream = container_of(deferred, struct stream, step);

	stream->state = STREAM_DIALING;
	stream->config.events->prepared(stream->config.owner, true, stream->config.private_data);
}

/* In the other states a deferred call is about to run, and the socket's event will come again. */
static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);

	if (stream->state == STREAM_DIALING)
		send_request(stream);
	else if (stream->state == STREAM_AWAITING_REPLY)
		read_reply(stream);
}

static void begin(struct stream *stream, enum stream_state state, void (*step)(struct deferred *))
{
	stream->state = state;
	stream->watch.ready = socket_ready;
	stream->step.run = step;
	deferred_schedule(stream->provider->scheduler, &stream->step);
	stream->timer.expired = time_out;
	timer_start(stream->provider->scheduler, &stream->timer, timeout_ms(stream));
}

int handshake_connect(const struct endpoint_config *config, const struct sockaddr_storage *peer,
		      const struct sockaddr_storage *source, struct endpoint **endpoint,
		      struct fault *fault)
{
	struct stream *stream;
	int error = stream_new(config, peer, &stream, fault);

	if (error)
		return error;
	stream->is_connecting_side = true;
	if (source)
		stream->source = *source;
	error = dial(stream, &stream->provider->options, fault);
	if (error) {
		stream_free(stream);
		return error;
	}
	begin(stream, STREAM_PREPARING, raise_prepared);
	*endpoint = &stream->base;
	return 0;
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
	begin(stream, STREAM_ACCEPTING, send_reply);
	*endpoint = &stream->base;
	return 0;
}
