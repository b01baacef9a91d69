/* One NBD connection's life: its events, its patience with a peer that stalls, and its end. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "frontend.h"
#include "stream.h"

#define KERNEL_SLOTS 136U /* it has 128 tags */
#define KERNEL_WINDOW_BYTES (128 * KIB)
/* Many more than any client keeps in flight, because the window is what they could all take. */
#define CLIENT_SLOTS 2048U
#define CLIENT_WINDOW_BYTES (CLIENT_SLOTS * WIRE_REQUEST_BYTES)
#define CLIENT_SHARE_DIVISOR 2

#define STALL_TICK_MS 1000
#define STALL_TICKS_MAX 30
#define PEEK_TICK_MS 2
#define PEEK_QUIET_TICKS 10

static void stop_receiving(struct transmission *stream)
{
	arena_cancel(&stream->input_waiter);
	timer_stop(&stream->peek_timer);
	if (stream->filling && !stream->piece_is_in_volume)
		slot_put(stream->filling);
	stream->filling = NULL;
	stream_wake(stream);
}

void stream_finish(struct transmission *stream)
{
	if (stream->state == STREAM_HUNG_UP)
		return;
	stream->state = STREAM_FINISHING;
	stop_receiving(stream);
}

static void put_all(struct list *slots)
{
	while (!list_is_empty(slots))
		slot_put(container_of(list_pop(slots), struct slot, node));
}

void stream_hang_up(struct transmission *stream)
{
	if (stream->state == STREAM_HUNG_UP)
		return;
	stream->state = STREAM_HUNG_UP;
	stop_receiving(stream);
	timer_stop(&stream->stall_timer);
	arena_cancel(&stream->needy_waiter);
	put_all(&stream->needy);
	put_all(&stream->replies);
	if (stream->config.events->hung_up)
		stream->config.events->hung_up(stream->config.owner);
	loop_watch_remove(stream->config.loop, &stream->watch);
	close(stream->watch.fd);
}

static void destroy(struct transmission *stream)
{
	struct transmission_config config = stream->config;
	uint64_t failed_read = stream->failed_read;

	assert(stream->account.held_bytes == 0);
	timer_stop(&stream->stop_timer);
	deferred_cancel(&stream->pump);
	free(stream->parcels);
	free(stream);
	config.events->closed(config.owner, failed_read);
}

static bool waits_for_peer(const struct transmission *stream)
{
	return stream->send_is_blocked ||
	       (stream->filling && stream->filling->parcel && !stream->piece_is_in_volume);
}

static bool buffers_are_scarce(struct transmission *stream)
{
	uint32_t bytes = stream->window_limit + stream->piece_limit;
	void *buffer = arena_get(stream->account.parent, bytes, NULL);

	if (buffer)
		arena_put(stream->account.parent, buffer, bytes);
	return !buffer;
}

/* A read that has not been answered can as well be done later, so its buffer can go to others. */
static void shed_unsent_answers(struct transmission *stream)
{
	arena_cancel(&stream->needy_waiter);
	list_for_each(node, &stream->replies) {
		struct slot *slot = container_of(node, struct slot, node);

		if (slot->buffer && node != stream->replies.next)
			slot_redo(slot);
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

	note_tick(stream);
	stream_wake(stream);
	if (!waits_for_peer(stream))
		stream->quiet_ticks = 0;
	if (stream->quiet_ticks > 0 && stream->send_is_blocked)
		shed_unsent_answers(stream);
	if (stream->quiet_ticks >= STALL_TICKS_MAX && buffers_are_scarce(stream)) {
		log_warning(stream->config.name,
			    "an NBD client has stalled for %u s on buffers that others need, so "
			    "its connection ends",
			    stream->quiet_ticks * STALL_TICK_MS / 1000);
		stream_hang_up(stream);
	}
}

static void update_watch(struct transmission *stream, bool is_readable)
{
	/* Input is watched until it proves a nuisance, since most pauses end before it does. */
	bool watch_input =
		stream_can_receive(stream) || (!is_readable && (stream->watch.events & EPOLLIN));

	/* What was peeked at stays readable. */
	if (stream->state != STREAM_SERVING)
		watch_input = false;
	loop_watch_set(stream->config.loop, &stream->watch,
		       (watch_input ? EPOLLIN : 0) | (stream->send_is_blocked ? EPOLLOUT : 0));
}

static void pump(struct deferred *deferred)
{
	struct transmission *stream = container_of(deferred, struct transmission, pump);

	stream_send(stream);
	stream_feed_needy(stream);
	if (stream->state == STREAM_FINISHING && stream->free_slot_count == stream->slot_count)
		stream_hang_up(stream);
	if (stream->state == STREAM_HUNG_UP) {
		if (stream->in_volume == 0)
			destroy(stream);
		return;
	}
	update_watch(stream, false);
	if (!stream->config.is_kernel && !timer_is_armed(&stream->stall_timer) &&
	    waits_for_peer(stream)) {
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
	if (stream->in_volume > 0)
		volume_abandon(stream->config.volume);
}

static void start_grace(struct transmission *stream)
{
	stream->is_stopping = true;
	timer_start(stream->scheduler, &stream->stop_timer, FRONTEND_STOP_GRACE_MS);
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
	uint32_t unanswered = stream->slot_count - stream->free_slot_count - !!stream->filling;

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
	struct arena_account *volume_share = volume_buffers(stream->config.volume);
	size_t share = volume_share->limit_bytes;
	bool is_kernel = stream->config.is_kernel;

	stream->piece_limit = wire_piece_limit(stream->info);
	stream->window_limit = (uint32_t)MIN(is_kernel ? KERNEL_WINDOW_BYTES : CLIENT_WINDOW_BYTES,
					     stream->piece_limit);
	if (!is_kernel)
		share = MAX(share / CLIENT_SHARE_DIVISOR,
			    roundup(stream->window_limit + stream->piece_limit, ARENA_PAGE_BYTES));
	arena_account_init(&stream->account, volume_share, share);
}

static void init(struct transmission *stream, const struct transmission_config *config)
{
	stream->config = *config;
	stream->scheduler = loop_scheduler(config->loop);
	stream->info = volume_info(config->volume);
	stream->watch = (struct loop_watch){ .fd = config->fd, .ready = socket_ready };
	stream->pump.run = pump;
	stream->input_waiter.granted = stream_input_granted;
	stream->needy_waiter.granted = stream_needy_granted;
	stream->stall_timer.expired = check_for_stall;
	stream->peek_timer.expired = peek;
	stream->stop_timer.expired = give_up;
	stream->sent_bytes = config->magic_bytes_sent;
	stream->failed_read = TRANSMISSION_NO_OFFSET;
	list_init(&stream->needy);
	list_init(&stream->replies);
	list_init(&stream->free_slots);
	set_limits(stream);
	stream->free_parcels = stream->parcels;
	for (uint32_t i = 0; i < stream->slot_count; i++) {
		stream->parcels[i].next_free = &stream->parcels[i + 1];
		stream->slots[i].stream = stream;
		slot_put(&stream->slots[i]);
	}
}

int transmission_start(const struct transmission_config *config, struct transmission **result)
{
	uint32_t slot_count = config->is_kernel ? KERNEL_SLOTS : CLIENT_SLOTS;
	struct transmission *stream = calloc(1, sizeof(*stream) + slot_count * sizeof(struct slot));
	/* One for each write, and one for the receive in progress. */
	struct parcel *parcels = calloc(slot_count + 1, sizeof(*parcels));
	int error = -ENOMEM;

	if (stream && parcels) {
		stream->slot_count = slot_count;
		stream->parcels = parcels;
		init(stream, config);
		error = loop_watch_add(config->loop, &stream->watch, EPOLLIN);
	}
	if (error) {
		free(parcels);
		free(stream);
		return error;
	}
	*result = stream;
	return 0;
}
