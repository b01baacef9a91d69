/* An open connection: moves FPDUs through its socket, and gives the caller's ops their effect. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/address.h"
#include "base/bytes.h"
#include "base/guard.h"
#include "stream.h"

/* System calls for one connection before the others have their turn. */
#define READ_ROUNDS_MAX 16
#define WRITE_ROUNDS_MAX 4
/* The most whole pages that fit a loopback segment, and their framing. */
#define LOOPBACK_FPDU_BYTES (60 * 1024 + FPDU_UNTAGGED_HEADER_BYTES + FPDU_CRC_BYTES)

static void fail_violated(struct stream *stream, enum terminate_code code,
			  const struct fpdu *culprit)
{
	if (stream_has_ended(stream))
		return;
	fault_set(&stream->fault, FAULT_IO,
		  "the peer sent %s, so the connection was terminated; %s",
		  terminate_describe(code),
		  code == TERMINATE_MPA_CRC ? "check the cables, switches and adapters on the way"
					    : "look for a fault in its software or adapter");
	stream_fail(stream, code, culprit);
}

static void fail_disconnected(struct stream *stream, int error)
{
	if (error && error != ECONNRESET && error != EPIPE) {
		fault_set(&stream->fault, FAULT_UNREACHABLE, "the connection was lost: %s",
			  strerror(error));
	} else {
		fault_set(&stream->fault, FAULT_UNREACHABLE, "the peer closed the connection");
		stream->fault.detail = FAULT_PEER_CLOSED;
	}
	stream_fail(stream, TERMINATE_NONE, NULL);
}

static void ring_doorbell(struct stream *stream)
{
	if (stream->state == STREAM_OPEN && !outbound_is_backed_up(&stream->outbound))
		deferred_schedule(stream->provider->scheduler, &stream->flush);
}

static void raise_completed(struct stream *stream)
{
	uint32_t count = outbound_retire(&stream->outbound);

	if (!count)
		return;
	stream->base.completed += count;
	stream->config.events->completed(stream->config.owner);
}

static void flush(struct deferred *deferred)
{
	struct stream *stream = container_of(deferred, struct stream, flush);
	struct msghdr message = { 0 };

	for (int round = 0; round < WRITE_ROUNDS_MAX; round++) {
		message.msg_iovlen = outbound_gather(&stream->outbound, &message.msg_iov);
		if (!message.msg_iovlen)
			break;

		ssize_t bytes = guard_sendmsg(stream->watch.fd, &message, MSG_NOSIGNAL);

		/* The reading side reports these, after any Terminate that says why. */
		if (bytes < 0 && errno != EAGAIN && errno != EPIPE && errno != ECONNRESET) {
			fail_disconnected(stream, errno);
			return;
		}
		if (bytes > 0)
			outbound_written(&stream->outbound, (size_t)bytes);
		if (outbound_is_backed_up(&stream->outbound))
			break;
	}
	loop_watch_set(stream->provider->loop, &stream->watch,
		       message.msg_iovlen ? EPOLLIN | EPOLLOUT : EPOLLIN);
	raise_completed(stream);
}

static void deliver_send(struct stream *stream, const struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;
	struct endpoint_message message = {
		.buffer = arrival->message,
		.length = fpdu->offset + fpdu->payload_bytes,
		.invalidated = fpdu->opcode == RDMAP_SEND_INVALIDATE,
		.invalidated_key = fpdu->invalidate_key,
	};

	if (message.buffer)
		stream->config.events->received(stream->config.owner, &message);
}

static void deliver(struct stream *stream, const struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;

	if (fpdu->opcode == RDMAP_READ_REQUEST) {
		enum terminate_code code = outbound_serve_read(&stream->outbound, fpdu);

		if (code != TERMINATE_NONE)
			fail_violated(stream, code, fpdu);
		ring_doorbell(stream);
	} else if (fpdu->opcode == RDMAP_READ_RESPONSE) {
		stream->outbound.reads_answered++;
		ring_doorbell(stream);
		raise_completed(stream);
	} else if (fpdu->opcode == RDMAP_TERMINATE) {
		fault_set(&stream->fault, FAULT_IO,
			  "the peer terminated the connection, having received %s (code %#06x)",
			  terminate_describe(fpdu->terminate_code), fpdu->terminate_code);
		stream_fail(stream, TERMINATE_NONE, NULL);
	} else {
		deliver_send(stream, arrival);
	}
}

/* Returns whether there may be more to read. */
static bool receive_batch(struct stream *stream)
{
	struct inbound_batch *batch = &stream->provider->batch;
	enum inbound_result result = inbound_round(&stream->inbound, &stream->socket, batch);

	stream->base.activity += batch->bytes_read;
	if (result == INBOUND_ENDED)
		fail_disconnected(stream, batch->error);
	if (result == INBOUND_VIOLATED)
		fail_violated(stream, batch->code, batch->culprit);
	if (stream->state == STREAM_AWAITING_FPDU && batch->fpdu_count) {
		stream->state = STREAM_OPEN;
		timer_stop(&stream->timer);
		ring_doorbell(stream);
	}
	for (uint32_t i = 0; i < batch->arrival_count && !stream_has_ended(stream); i++)
		deliver(stream, &batch->arrivals[i]);
	return result == INBOUND_MORE && !stream_has_ended(stream);
}

static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);

	if (events & EPOLLOUT)
		deferred_schedule(stream->provider->scheduler, &stream->flush);
	if (events == EPOLLOUT)
		return;
	for (int round = 0; round < READ_ROUNDS_MAX && receive_batch(stream); round++)
		continue;
}

static ssize_t read_socket(struct byte_source *source, struct iovec *vectors, size_t count,
			   bool peek)
{
	struct stream *stream = container_of(source, struct stream, socket);
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = count };
	ssize_t bytes = guard_recvmsg(stream->watch.fd, &message, peek ? MSG_PEEK : 0);

	return bytes < 0 ? -errno : bytes;
}

/* Adapters want an FPDU to fit a segment. Loopback's segments start small but soon grow. */
static uint32_t segment_bytes(const struct stream *stream)
{
	int bytes = 0;
	socklen_t length = sizeof(bytes);

	if (address_is_loopback(&stream->peer))
		return LOOPBACK_FPDU_BYTES;
	getsockopt(stream->watch.fd, IPPROTO_TCP, TCP_MAXSEG, &bytes, &length);
	return (uint32_t)bytes;
}

void transfer_start(struct stream *stream, enum stream_state state)
{
	stream->state = state;
	stream->watch.ready = socket_ready;
	stream->socket.read = read_socket;
	stream->flush.run = flush;
	stream->inbound.use_crc = stream->terms.crc;
	outbound_open(&stream->outbound, &stream->terms, segment_bytes(stream));
	ring_doorbell(stream);
}

static void post(struct stream *stream, const struct outbound_message *message)
{
	stream->base.posted += message->counted;
	if (stream_has_ended(stream))
		return;
	outbound_post(&stream->outbound, message);
	ring_doorbell(stream);
}

void transfer_post_empty(struct stream *stream, enum rdmap_opcode opcode)
{
	/* The key is never checked, but some adapters treat 0 specially. */
	post(stream,
	     &(struct outbound_message){ .opcode = opcode, .remote.key = opcode != RDMAP_SEND });
}

void transfer_post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	struct stream *stream = stream_of(endpoint);

	if (!stream_has_ended(stream))
		placement_post_receive(&stream->inbound.placement, buffer, bytes);
}

void transfer_post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct outbound_message message = {
		.opcode = send->invalidate ? RDMAP_SEND_INVALIDATE : RDMAP_SEND,
		.counted = true,
		.header = send->header,
		.header_bytes = send->header_bytes,
		.payload = send->payload,
		.payload_bytes = send->payload_bytes,
		.remote.key = send->invalidate ? send->invalidate_key : 0,
	};

	post(stream_of(endpoint), &message);
}

static void post_rdma(struct stream *stream, enum rdmap_opcode opcode, const void *buffer,
		      uint32_t bytes, struct remote_buffer remote)
{
	struct outbound_message message = {
		.opcode = opcode,
		.counted = true,
		.payload = buffer,
		.payload_bytes = bytes,
		.remote = remote,
	};

	post(stream, &message);
}

void transfer_post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
			 struct remote_buffer remote)
{
	post_rdma(stream_of(endpoint), RDMAP_WRITE, buffer, bytes, remote);
}

void transfer_post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
			struct remote_buffer remote)
{
	struct stream *stream = stream_of(endpoint);

	if (!stream->terms.ord && !stream_has_ended(stream)) {
		fault_set(
			&stream->fault, FAULT_IO,
			"the peer answers no RDMA Reads, so its data cannot be fetched; raise its "
			"IRD (responder resources) above 0");
		stream_fail(stream, TERMINATE_RDMAP_LOCAL, NULL);
	}
	post_rdma(stream, RDMAP_READ_REQUEST, buffer, bytes, remote);
}

struct remote_buffer transfer_expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				     uint32_t bytes, enum remote_access access)
{
	return key_expose(&stream_of(endpoint)->inbound.placement.keys, slot, buffer, bytes,
			  access);
}

uint64_t transfer_revoke(struct endpoint *endpoint, uint32_t slot,
			 const struct endpoint_message *answer)
{
	struct stream *stream = stream_of(endpoint);
	struct key_slot *exposure = &stream->inbound.placement.keys.slots[slot];

	exposure->valid = false;
	if (answer && answer->invalidated && answer->invalidated_key != exposure->key)
		fail_violated(stream, TERMINATE_RDMAP_CANNOT_INVALIDATE, NULL);
	else if (exposure->responses_unsent || inbound_is_writing(&stream->inbound, exposure->key))
		fail_violated(stream, TERMINATE_RDMAP_STREAM, NULL);
	/* An answer that broke the rules is never to be believed. */
	return stream_has_ended(stream) ? UINT64_MAX : 0;
}
