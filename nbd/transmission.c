/* One NBD connection's life: its events, its patience with a peer that stalls, and its end. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/log.h"
#include "stream.h"

#define KERNEL_REQUESTS 136U /* it has 128 tags */
#define KERNEL_WINDOW_BYTES (128 * KIB)
/* Many more than any client keeps in flight, because the window is what they could all take. */
#define CLIENT_REQUESTS 2048U
#define CLIENT_WINDOW_BYTES (CLIENT_REQUESTS * WIRE_REQUEST_BYTES)
#define CLIENT_SHARE_DIVISOR 2

#define STALL_TICK_MS 1000
#define STALL_TICKS_MAX 30
#define PEEK_TICK_MS 2
#define PEEK_QUIET_TICKS 10

static void destroy(struct transmission *stream)
{
	struct transmission_config config = stream->config;
	uint64_t failed_read = stream->failed_read;

	io_client_close(&stream->client);
	timer_stop(&stream->stop_timer);
	deferred_cancel(&stream->pump);
	free(stream->inputs);
	free(stream);
	config.events->closed(config.owner, failed_read);
}

static bool waits_for_peer(const struct transmission *stream)
{
	return stream->send_is_blocked ||
	       (stream->filling && stream->filling->input && !stream->piece_is_in_queue);
}

static bool buffers_are_scarce(const struct transmission *stream)
{
	const struct arena_account *all = stream->client.account.parent;

	return all->contended || arena_room(all) < stream->window_limit + stream->piece_limit;
}

/* A read that has not been answered can as well be done later, so its buffer can go to others. */
static void shed_unsent_answers(struct transmission *stream)
{
	list_for_each(node, &stream->replies) {
		struct stream_request *request = container_of(node, struct stream_request, node);

		if (!request->io.held_bytes || node == stream->replies.next)
			continue;
		list_remove(node);
		stream_request_release(request);
		stream_request_begin(request);
	}
}

static void note_tick(struct transmission *stream)
{
	bool is_quiet = stream->moved_bytes == stream->moved_bytes_at_tick;

	stream->quiet_ticks = is_quiet ? stream->quiet_ticks + 1 : 0;
	stream->moved_bytes_at_tick = stream->moved_bytes;
}

static void check_for_stall(struct timer *timer)
{
	struct transmission *stream = container_of(timer, struct transmission, stall_timer);
	const struct arena_account *memory = &stream->client.account;

	stream->is_slow = (stream->send_is_blocked ||
			   (stream->is_slow && !list_is_empty(&stream->new_reads))) &&
			  stream->moved_bytes - stream->moved_bytes_at_tick <
				  (stream->is_slow ? memory->limit_bytes : memory->held_bytes);
	note_tick(stream);
	stream_wake(stream);
	if (!waits_for_peer(stream))
		stream->quiet_ticks = 0;
	if (stream->is_slow)
		shed_unsent_answers(stream);
	if (stream->quiet_ticks >= STALL_TICKS_MAX &&
	    (buffers_are_scarce(stream) ||
	     (stream->state == STREAM_SERVING && departures_has_begun(stream->watch.fd)))) {
		log_warning(stream->config.name,
			    "an NBD client has stalled for %u s on buffers that others need, so "
			    "its connection ends",
			    stream->quiet_ticks * STALL_TICK_MS / 1000);
		stream_hang_up(stream);
	}
}

static void update_watch(struct transmission *stream, bool is_readable)
{
	/* Keep EPOLLIN during a pause until it fires: most pauses end before that. */
	bool watch_input =
		stream_can_receive(stream) || (!is_readable && (stream->watch.events & EPOLLIN));

	/* What was peeked at stays readable. */
	if (stream->state != STREAM_SERVING)
		watch_input = false;
	loop_watch_set(stream->config.loop, &stream->watch,
		       (watch_input ? EPOLLIN : 0U) | (stream->send_is_blocked ? EPOLLOUT : 0U));
}

static void pump(struct deferred *deferred)
{
	struct transmission *stream = container_of(deferred, struct transmission, pump);

	stream_send(stream);
	stream_start_requests(stream);
	if (stream->state == STREAM_FINISHING &&
	    stream->free_request_count == stream->request_count)
		stream_hang_up(stream);
	if (stream->state == STREAM_FINISHING && stream->config.departures &&
	    !stream->writes_in_queue && list_is_empty(&stream->new_writes))
		departures_leave(stream->config.departures, stream->watch.fd);
	if (stream->state == STREAM_HUNG_UP) {
		if (stream->is_drained)
			destroy(stream);
		return;
	}
	update_watch(stream, false);
	if (!stream->config.is_kernel && !timer_is_armed(&stream->stall_timer) &&
	    (waits_for_peer(stream) || stream->is_slow)) {
		stream->moved_bytes_at_tick = stream->moved_bytes;
		timer_start(stream->scheduler, &stream->stall_timer, STALL_TICK_MS);
	}
}

static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct transmission *stream = container_of(watch, struct transmission, watch);

	if (events & (EPOLLHUP | EPOLLERR)) {
		stream_hang_up(stream);
		return;
	}
	if (events & EPOLLOUT) {
		stream->send_is_blocked = false;
		stream->quiet_ticks = 0;
		stream_wake(stream);
	}
	if (!(events & EPOLLIN))
		return;
	if (stream_can_receive(stream))
		stream_receive(stream);
	else
		update_watch(stream, true);
}

static void give_up(struct timer *timer)
{
	struct transmission *stream = container_of(timer, struct transmission, stop_timer);

	stream_hang_up(stream);
	io_drain(&stream->client, 0, stream->client.drained);
}

static void check_departures(struct timer *timer)
{
	stream_wake(container_of(timer, struct transmission, departure_timer));
}

static void start_grace(struct transmission *stream)
{
	stream->is_stopping = true;
	timer_start(stream->scheduler, &stream->stop_timer, IO_DRAIN_GRACE_MS);
}

void transmission_stop(struct transmission *stream)
{
	start_grace(stream);
	stream_finish(stream);
}

static void peek(struct timer *timer)
{
	struct transmission *stream = container_of(timer, struct transmission, peek_timer);

	timer_start(stream->scheduler, timer, PEEK_TICK_MS);
	stream_receive(stream);
	note_tick(stream);

	/* The kernel sends a write again at once if it could not send all of it. */
	uint32_t unanswered =
		stream->request_count - stream->free_request_count - !!stream->filling;

	if (unanswered > 0 || !stream_can_receive(stream))
		stream->quiet_ticks = 0;
	if (stream->quiet_ticks >= PEEK_QUIET_TICKS)
		stream_hang_up(stream);
}

void transmission_hand_over(struct transmission *stream)
{
	int start = 0;

	if (stream->state != STREAM_SERVING ||
	    setsockopt(stream->watch.fd, SOL_SOCKET, SO_PEEK_OFF, &start, sizeof(start))) {
		transmission_stop(stream);
		return;
	}
	start_grace(stream);
	stream->state = STREAM_PEEKING;
	timer_start(stream->scheduler, &stream->peek_timer, 0);
	stream_wake(stream);
}

static void set_limits(struct transmission *stream)
{
	size_t all_bytes = io_memory_bytes(stream->config.queue);
	bool is_kernel = stream->config.is_kernel;

	stream->piece_limit = wire_piece_limit(stream->info);
	stream->window_limit = (uint32_t)MIN(is_kernel ? KERNEL_WINDOW_BYTES : CLIENT_WINDOW_BYTES,
					     stream->piece_limit);
	/* A peer may stall, and the first that comes after it then still finds room. */
	io_client_open(&stream->client, stream->config.queue,
		       is_kernel ? all_bytes : all_bytes / CLIENT_SHARE_DIVISOR);
}

static void init(struct transmission *stream, const struct transmission_config *config)
{
	stream->config = *config;
	stream->scheduler = loop_scheduler(config->loop);
	stream->info = io_info(config->queue);
	stream->pump.run = pump;
	stream->room.ready = stream_room_ready;
	stream->departure_timer.expired = check_departures;
	stream->stall_timer.expired = check_for_stall;
	stream->peek_timer.expired = peek;
	stream->stop_timer.expired = give_up;
	stream->sent_bytes = config->magic_bytes_sent;
	stream->failed_read = TRANSMISSION_NO_OFFSET;
	list_init(&stream->new_reads);
	list_init(&stream->new_writes);
	list_init(&stream->replies);
	list_init(&stream->free_requests);
	set_limits(stream);
	stream->free_inputs = stream->inputs;
	for (uint32_t i = 0; i < stream->request_count; i++) {
		stream->inputs[i].next_free = &stream->inputs[i + 1];
		stream->requests[i].stream = stream;
		stream_request_put(&stream->requests[i]);
	}
}

int transmission_start(const struct transmission_config *config, struct transmission **result)
{
	uint32_t request_count = config->is_kernel ? KERNEL_REQUESTS : CLIENT_REQUESTS;
	struct transmission *stream =
		calloc(1, sizeof(*stream) + request_count * sizeof(struct stream_request));
	/* One for each write, and one for the receive in progress. */
	struct input_pages *inputs = calloc(request_count + 1, sizeof(*inputs));
	int error = stream && inputs ? 0 : -ENOMEM;

	if (!error && config->departures)
		error = departures_join(config->departures, config->fd);
	if (!error) {
		stream->watch = (struct loop_watch){ .fd = config->fd, .ready = socket_ready };
		error = loop_watch_add(config->loop, &stream->watch, EPOLLIN);
		if (error && config->departures)
			departures_leave(config->departures, config->fd);
	}
	if (error) {
		free(inputs);
		free(stream);
		return error;
	}
	stream->request_count = request_count;
	stream->inputs = inputs;
	init(stream, config);
	*result = stream;
	return 0;
}
