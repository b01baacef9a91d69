/* The connecting side: finding the target's port, and an MPA request that it takes. */
#include <errno.h>
#include <netinet/in.h>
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

/* With its cause in stream->fault. */
static void fail_connecting(struct stream *stream)
{
	const struct port_query *query = &stream->port_query;

	if (query->mapped.ss_family != AF_UNSPEC &&
	    address_port(&query->mapped) != address_port(&query->portal))
		fault_prefix(&stream->fault, "at port %u, which the target's iwpmd named",
			     address_port(&query->mapped));
	else if (query->state == PORT_QUERY_SILENT && stream->fault.kind == FAULT_UNREACHABLE)
		fault_append(
			&stream->fault,
			"; an iWARP adapter is found through iwpmd on the target, and UDP port "
			"%u gave no answer: open it, and the target's ephemeral TCP ports",
			PORT_MAPPER_PORT);
	stream_fail(stream, TERMINATE_NONE, NULL);
}

/* The same, unless the port mapper may yet name a better port. */
static void fail_attempt(struct stream *stream)
{
	if (stream->port_query.state != PORT_QUERY_OVERDUE) {
		fail_connecting(stream);
		return;
	}
	stream_drop_socket(stream);
	stream->state = STREAM_DIALING;
}

static void explain_not_iwarp(struct stream *stream, const char *symptom)
{
	fault_set(&stream->fault, FAULT_UNREACHABLE,
		  "the portal takes TCP connections but is not iWARP (%s); if it is a RoCE or "
		  "InfiniBand target this host needs an RDMA device, and `rdma link add rxe0 type "
		  "rxe netdev INTERFACE` adds a software one; if it has iSER switched off, switch "
		  "it on or use an iscsi:// URL",
		  symptom);
}

static void explain_no_connection(struct stream *stream, int error)
{
	address_connect_fault(&stream->fault, error);
	/* RoCE and InfiniBand have ports of their own, so such a target may have no TCP port. */
	if (error == ECONNREFUSED && !address_is_loopback(&stream->peer))
		fault_append(&stream->fault,
			     "; the built-in iWARP cannot reach a RoCE or InfiniBand target, which "
			     "needs an RDMA device: `rdma link add rxe0 type rxe netdev INTERFACE` "
			     "adds a software one");
}

static void time_out(struct timer *timer)
{
	struct stream *stream = container_of(timer, struct stream, timer);

	if (stream->state == STREAM_AWAITING_REPLY)
		explain_not_iwarp(stream, "it never answered the MPA request");
	else if (stream->fault.kind == FAULT_NONE)
		explain_no_connection(stream, ETIMEDOUT);
	fail_connecting(stream);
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

	/* Revision 1 cannot say so, but Chelsio's adapters wait for an empty Read. */
	if (!reply->enhanced && stream->provider->options.read_first_in_revision_1)
		stream->terms.ready_signal = MPA_READY_READ;
	port_query_stop(&stream->port_query);
	transfer_start(stream, STREAM_OPEN);
	if (stream->terms.ready_signal != MPA_READY_NONE)
		transfer_post_empty(stream, signals[stream->terms.ready_signal]);
	stream->timer.expired = nudge;
	timer_start(stream->provider->scheduler, &stream->timer, FIRST_NUDGE_MS);
	stream->config.events->established(stream->config.owner, reply->private_data,
					   reply->private_bytes);
}

static const struct sockaddr_storage *chosen_source(const struct stream *stream)
{
	return stream->source.ss_family == AF_UNSPEC ? NULL : &stream->source;
}

/* In place of any earlier attempt. */
static int dial(struct stream *stream, const struct sockaddr_storage *source, struct fault *fault)
{
	stream_drop_socket(stream);
	stream->reply.length = 0;
	stream->fault.kind = FAULT_NONE;
	if (stream->state == STREAM_AWAITING_REPLY)
		stream->state = STREAM_DIALING;
	mpa_make_request(stream->opening, stream->provider->options.ask_for_crc,
			 stream->config.issues_reads, &stream->own_frame);

	int fd = address_connect(&stream->peer, source, fault);

	if (fd < 0)
		return fd;
	uint32_t tos = stream->config.domain->traffic.tos;
	if (tos & TOS_CHOSEN)
		address_set_tos(fd, (uint8_t)tos);

	int error = stream_adopt(stream, fd, EPOLLOUT, fault);

	if (error)
		close(fd);
	return error;
}

static void dial_or_fail(struct stream *stream)
{
	if (dial(stream, chosen_source(stream), &stream->fault))
		fail_connecting(stream);
}

static void dial_mapped_port(struct stream *stream)
{
	stream->peer = stream->port_query.mapped;
	stream->opening = stream->provider->options.first_opening;
	/* The target's kernel keeps a note of the port that we named until it connects. */
	if (dial(stream, &stream->port_query.source, &stream->fault))
		dial_or_fail(stream);
}

/* When the port mapper is overdue we try the portal's own port, so a firewall costs little. */
static void port_query_changed(struct port_query *query)
{
	struct stream *stream = container_of(query, struct stream, port_query);
	bool is_trying = stream->watch.fd >= 0;
	bool has_failed = !is_trying && stream->fault.kind != FAULT_NONE;

	if (query->mapped.ss_family != AF_UNSPEC &&
	    (!is_trying || address_port(&query->mapped) != address_port(&stream->peer)))
		dial_mapped_port(stream);
	else if (has_failed)
		fail_connecting(stream);
	else if (!is_trying)
		dial_or_fail(stream);
}

/* No adapter listens on loopback. A tunnel may, and this host's mapper knows nothing of its end. */
static bool ask_port_mapper(struct stream *stream)
{
	const struct iwarp_options *options = &stream->provider->options;
	uint16_t port = options->port_mapper_port;

	if (options->skip_port_mapper || (!port && address_is_loopback(&stream->peer)))
		return false;
	stream->port_query.changed = port_query_changed;
	return port_query_start(&stream->port_query, stream->provider->loop, &stream->peer,
				port ? port : PORT_MAPPER_PORT, chosen_source(stream));
}

/* That is how a peer turns down a form that it does not know (RFC 6581, section 10). */
static void handle_hang_up(struct stream *stream)
{
	if (stream->opening != IWARP_REVISION_1 && !stream->reply.length) {
		stream->opening++;
		dial_or_fail(stream);
		return;
	}
	explain_not_iwarp(stream, "it hung up on the MPA request");
	fault_append(&stream->fault, "; an erdma target takes only an erdma device");
	fail_attempt(stream);
}

static void read_reply(struct stream *stream)
{
	int error = handshake_read_frame(stream->watch.fd, MPA_REPLY, &stream->reply);
	struct mpa_frame reply;

	if (error == -ECONNRESET) {
		handle_hang_up(stream);
	} else if (error && error != -EAGAIN) {
		explain_not_iwarp(stream, "its answer is not an MPA reply");
		fail_attempt(stream);
	}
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
		explain_no_connection(stream, error);
		fail_attempt(stream);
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

/* While preparing, a deferred call is about to run, and the socket's event will come again. */
static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);

	if (stream->state == STREAM_DIALING)
		send_request(stream);
	else if (stream->state == STREAM_AWAITING_REPLY)
		read_reply(stream);
}

int iwarp_connect(const struct endpoint_config *config, const struct sockaddr_storage *peer,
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
	stream->opening = stream->provider->options.first_opening;
	if (!ask_port_mapper(stream))
		error = dial(stream, source, fault);
	if (error) {
		stream_free(stream);
		return error;
	}
	stream->watch.ready = socket_ready;
	handshake_begin(stream, STREAM_PREPARING, raise_prepared, time_out);
	*endpoint = &stream->base;
	return 0;
}
