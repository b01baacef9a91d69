/* The TCP datamover: a stream of PDUs joined to a socket and an event loop. */
#include "tcp/initiator.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/guard.h"
#include "stream.h"

/* System calls in a row for one connection, before the rest of the loop has its turn. */
#define RECEIVE_BUDGET 128
#define SEND_BUDGET 8

enum tcp_state { TCP_CONNECTING, TCP_OPEN, TCP_FAILED, TCP_CLOSED };

struct tcp_datamover {
	struct datamover datamover;
	struct datamover_config config;
	enum tcp_state state;
	struct loop *loop;
	struct loop_watch watch;
	struct timer connect_timer;
	struct deferred work; /* raises `enabled` and `closed`, and sends */
	bool owes_enabled;
	bool owes_room;
	bool is_blocked; /* until the socket takes more */
	uint64_t activity;
	struct stream stream;
	struct stream_task tasks[];
};

static struct tcp_datamover *tcp_of(struct datamover *datamover)
{
	return container_of(datamover, struct tcp_datamover, datamover);
}

static void stop(struct tcp_datamover *tcp, enum tcp_state state)
{
	if (tcp->state == TCP_CONNECTING || tcp->state == TCP_OPEN) {
		timer_stop(&tcp->connect_timer);
		loop_watch_remove(tcp->loop, &tcp->watch);
		address_set_reset_on_close(tcp->watch.fd, tcp->stream.in_flight > 0);
		close(tcp->watch.fd);
	}
	tcp->state = state;
}

static void fail(struct tcp_datamover *tcp, const struct fault *fault)
{
	stop(tcp, TCP_FAILED);
	tcp->config.events->failed(tcp->config.owner, fault);
}

/* @error is 0 for the end of the stream. */
static void fail_transfer(struct tcp_datamover *tcp, int error)
{
	struct fault fault;

	if (error == 0 || error == ECONNRESET || error == EPIPE) {
		fault_set(&fault, FAULT_UNREACHABLE, "the target closed the connection; %s",
			  tcp->stream.has_heard_iscsi
				  ? "its log should say why"
				  : "check that this port speaks iSCSI over TCP, and see its log");
		fault.detail = FAULT_PEER_CLOSED;
	} else {
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the connection was lost: %s; check the network and the target",
			  strerror(error));
	}
	fail(tcp, &fault);
}

static void send_queued(struct tcp_datamover *tcp)
{
	struct iovec vectors[STREAM_SEND_VECTORS];
	struct msghdr message = { .msg_iov = vectors };
	int budget = SEND_BUDGET;

	while ((message.msg_iovlen = tcp_stream_send_vectors(&tcp->stream, vectors)) > 0 &&
	       budget--) {
		ssize_t sent = guard_sendmsg(tcp->watch.fd, &message, MSG_NOSIGNAL);

		if (sent < 0 && errno == EAGAIN)
			break;
		if (sent < 0) {
			fail_transfer(tcp, errno);
			return;
		}
		tcp_stream_sent(&tcp->stream, (size_t)sent);
	}
	tcp->is_blocked = message.msg_iovlen > 0;
	loop_watch_set(tcp->loop, &tcp->watch, tcp->is_blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
	if (tcp->owes_room && tcp_stream_has_control_room(&tcp->stream)) {
		tcp->owes_room = false;
		tcp->config.events->room(tcp->config.owner);
	}
}

static void schedule_work(struct tcp_datamover *tcp)
{
	deferred_schedule(tcp->config.scheduler, &tcp->work);
}

static void deliver_pdus(struct tcp_datamover *tcp)
{
	struct stream_pdu pdu;
	struct fault fault;

	while (tcp->state == TCP_OPEN) {
		int result = tcp_stream_next(&tcp->stream, &pdu, &fault);

		if (result < 0)
			fail(tcp, &fault);
		if (result <= 0)
			return;
		tcp->config.events->received(tcp->config.owner, pdu.bhs, pdu.data, pdu.data_bytes);
	}
}

/* Each call takes the rest of one PDU together with the header of the next. */
static void receive_available(struct tcp_datamover *tcp)
{
	struct iovec vectors[STREAM_RECEIVE_VECTORS];
	struct msghdr message = { .msg_iov = vectors, .msg_iovlen = ARRAY_LENGTH(vectors) };

	for (int budget = RECEIVE_BUDGET; budget > 0 && tcp->state == TCP_OPEN; budget--) {
		tcp_stream_receive_vectors(&tcp->stream, vectors);
		ssize_t received = guard_recvmsg(tcp->watch.fd, &message, 0);

		if (received < 0 && errno == EAGAIN)
			break;
		if (received <= 0) {
			fail_transfer(tcp, received < 0 ? errno : 0);
			return;
		}
		tcp->activity++;
		tcp_stream_received(&tcp->stream, (size_t)received);
		deliver_pdus(tcp);
		if ((size_t)received < vectors[0].iov_len + vectors[1].iov_len)
			break;
	}
	if (!list_is_empty(&tcp->stream.jobs))
		schedule_work(tcp);
}

static void finish_connecting(struct tcp_datamover *tcp, int error)
{
	struct fault fault;

	if (error) {
		address_connect_fault(&fault, error);
		fail(tcp, &fault);
		return;
	}
	tcp->state = TCP_OPEN;
	timer_stop(&tcp->connect_timer);
	loop_watch_set(tcp->loop, &tcp->watch, EPOLLIN);
	tcp->config.events->connected(tcp->config.owner);
}

static void connect_timed_out(struct timer *timer)
{
	finish_connecting(container_of(timer, struct tcp_datamover, connect_timer), ETIMEDOUT);
}

static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct tcp_datamover *tcp = container_of(watch, struct tcp_datamover, watch);

	if (tcp->state == TCP_CONNECTING) {
		int error = 0;
		socklen_t length = sizeof(error);

		getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &length);
		finish_connecting(tcp, error);
		return;
	}
	if (events & EPOLLOUT) {
		/* The peer acknowledged something: a ping may be stuck behind a long write. */
		tcp->activity++;
		tcp->is_blocked = false;
		schedule_work(tcp);
	}
	if (events & ~(uint32_t)EPOLLOUT)
		receive_available(tcp);
}

static void do_work(struct deferred *deferred)
{
	struct tcp_datamover *tcp = container_of(deferred, struct tcp_datamover, work);

	if (tcp->state == TCP_CLOSED) {
		struct datamover_config config = tcp->config;

		explicit_bzero(tcp->stream.text, sizeof(tcp->stream.text));
		free(tcp);
		config.events->closed(config.owner);
		return;
	}
	if (tcp->state == TCP_OPEN && tcp->owes_enabled) {
		tcp->owes_enabled = false;
		tcp->config.events->enabled(tcp->config.owner);
	}
	if (tcp->state == TCP_OPEN && !tcp->is_blocked)
		send_queued(tcp);
}

static uint32_t tcp_command_room(struct datamover *datamover)
{
	const struct stream *stream = &tcp_of(datamover)->stream;

	return stream->depth - stream->in_flight;
}

static bool tcp_has_control_room(struct datamover *datamover)
{
	struct tcp_datamover *tcp = tcp_of(datamover);
	bool has_room = tcp_stream_has_control_room(&tcp->stream);

	tcp->owes_room |= !has_room;
	return has_room;
}

static void tcp_send_control(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			     const void *data, uint32_t data_bytes)
{
	tcp_stream_queue_control(&tcp_of(datamover)->stream, bhs, data, data_bytes);
	schedule_work(tcp_of(datamover));
}

static void tcp_send_command(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			     const struct scsi_command *command)
{
	tcp_stream_queue_command(&tcp_of(datamover)->stream, bhs, command);
	schedule_work(tcp_of(datamover));
}

static void tcp_enable(struct datamover *datamover, const struct iscsi_parameters *parameters)
{
	struct tcp_datamover *tcp = tcp_of(datamover);

	tcp->stream.parameters = *parameters;
	tcp->owes_enabled = true;
	schedule_work(tcp);
}

static void tcp_describe(struct datamover *datamover, struct datamover_description *description)
{
	*description = (struct datamover_description){
		.provider = "tcp",
		.device = "",
		.key_strategy = "",
		.activity = tcp_of(datamover)->activity,
	};
}

static void tcp_close(struct datamover *datamover)
{
	stop(tcp_of(datamover), TCP_CLOSED);
	schedule_work(tcp_of(datamover));
}

/* Data that changed after its digest was made would end the connection. */
static bool tcp_can_reach(struct datamover *datamover, const void *buffer, size_t bytes)
{
	return !tcp_of(datamover)->stream.parameters.data_digest;
}

static const struct datamover_ops tcp_ops = {
	.command_room = tcp_command_room,
	.has_control_room = tcp_has_control_room,
	.send_control = tcp_send_control,
	.send_command = tcp_send_command,
	.enable = tcp_enable,
	.describe = tcp_describe,
	.close = tcp_close,
	.can_reach = tcp_can_reach,
};

int tcp_datamover_open(const struct datamover_config *config, struct loop *loop,
		       const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
		       struct datamover **datamover, struct fault *fault)
{
	struct tcp_datamover *tcp = calloc(1, sizeof(*tcp) + config->depth * sizeof(tcp->tasks[0]));
	int error;

	if (!tcp)
		return fault_out_of_memory(fault);
	tcp->datamover.ops = &tcp_ops;
	tcp->config = *config;
	tcp->loop = loop;
	tcp->watch.ready = socket_ready;
	tcp->connect_timer.expired = connect_timed_out;
	tcp->work.run = do_work;
	tcp_stream_init(&tcp->stream, tcp->tasks, config->depth);

	tcp->watch.fd = address_connect(peer, source, fault);
	if (tcp->watch.fd < 0) {
		error = tcp->watch.fd;
		goto err_free;
	}
	address_set_tos(tcp->watch.fd, config->tos);
	if (loop_watch_add(loop, &tcp->watch, EPOLLOUT) < 0) {
		error = fault_out_of_memory(fault);
		goto err_close;
	}
	address_set_reset_on_close(tcp->watch.fd, true);
	timer_start(config->scheduler, &tcp->connect_timer, config->connect_timeout_ms);
	*datamover = &tcp->datamover;
	return 0;

err_close:
	close(tcp->watch.fd);
err_free:
	free(tcp);
	return error;
}
