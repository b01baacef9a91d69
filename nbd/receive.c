/*
 * Takes requests off the socket, many for each system call, with payloads landing where the target
 * will read them.
 *
 * What comes next on the socket is unknown, so a window of it is received into arena pages that
 * have room behind them for the rest of any write that the window cuts short. Every byte of the
 * window is dealt with at once, and the pages that hold no payload go straight back. A connection
 * therefore never holds one buffer while it waits for another, and none while it is idle.
 */
#include <errno.h>
#include <sys/socket.h>

#include "base/log.h"
#include "stream.h"

#define RECEIVES_PER_TURN 8
/* A write this long is worth a system call of its own, which puts it in pages of its own. */
#define LONG_WRITE_BYTES (32 * KIB)

bool stream_can_receive(const struct transmission *stream)
{
	if (stream->state != STREAM_SERVING && stream->state != STREAM_PEEKING)
		return false;
	if (list_is_linked(&stream->input_waiter.node) || stream->piece_is_in_volume)
		return false;
	if (stream->filling && stream->filling->parcel)
		return true;
	return list_is_empty(&stream->needy) && (stream->filling || stream->free_slot_count > 0);
}

/* Returns how many bytes came. With none, the stream may have changed state. */
static uint32_t receive_into(struct transmission *stream, struct iovec *parts, size_t count)
{
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = count };
	int flags = MSG_DONTWAIT | (stream->state == STREAM_PEEKING ? MSG_PEEK : 0);
	ssize_t received = recvmsg(stream->watch.fd, &message, flags);

	if (received > 0) {
		stream->moved_bytes += (size_t)received;
		return (uint32_t)received;
	}
	if (received == 0)
		stream_finish(stream);
	else if (errno != EAGAIN && errno != EINTR)
		stream_hang_up(stream);
	return 0;
}

static void refuse_stream(struct transmission *stream, const char *reason)
{
	log_warning(stream->config.name, "an NBD client sent %s, so its connection ends", reason);
	stream_hang_up(stream);
}

static bool is_failed_read(struct transmission *stream, const struct wire_request *wire)
{
	if (wire->command != WIRE_READ || wire->offset != stream->config.failed_read ||
	    wire->length <= stream->piece_limit)
		return false;
	stream->config.failed_read = TRANSMISSION_NO_OFFSET;
	return true;
}

static void take_request(struct transmission *stream, const uint8_t *header)
{
	struct wire_request wire;

	if (!wire_request_decode(header, &wire)) {
		refuse_stream(stream, "something that is not a request");
		return;
	}
	if (wire.command == WIRE_DISCONNECT) {
		stream_finish(stream);
		return;
	}
	if (stream->free_slot_count == 0) {
		refuse_stream(stream, "more requests than it has tags");
		return;
	}

	struct slot *slot = slot_get(stream);

	slot->wire = wire;
	slot->error = is_failed_read(stream, &wire)
			      ? WIRE_EIO
			      : wire_request_check(&wire, &stream->config.terms, stream->info);
	if (wire.command == WIRE_WRITE && wire.length > 0) {
		/* A refused write too is answered only after its payload. */
		slot_plan_piece(slot);
		stream->filling = slot;
		stream->filled_bytes = 0;
	} else if (slot->error) {
		slot_answer(slot);
	} else {
		slot_begin(slot);
	}
}

/* @bytes more are in stream->header. */
static void note_header(struct transmission *stream, uint32_t bytes)
{
	stream->header_bytes += bytes;
	if (stream->header_bytes < WIRE_REQUEST_BYTES)
		return;
	stream->header_bytes = 0;
	take_request(stream, stream->header);
}

static void note_payload(struct transmission *stream, uint32_t bytes)
{
	struct slot *slot = stream->filling;

	stream->filled_bytes += bytes;
	if (stream->filled_bytes < slot->piece_bytes)
		return;
	stream->filled_bytes = 0;
	if (slot_is_on_last_piece(slot))
		stream->filling = NULL;
	if (!slot->error) {
		stream->piece_is_in_volume = !slot_is_on_last_piece(slot);
		slot_submit(slot);
	} else if (slot_is_on_last_piece(slot)) {
		slot_answer(slot);
	} else {
		slot->earlier_bytes += slot->piece_bytes;
		slot_plan_piece(slot);
	}
}

/* The rest of a payload, and the header after it. Returns true if there may be more to receive. */
static bool receive_payload(struct transmission *stream)
{
	struct slot *slot = stream->filling;
	uint32_t missing = slot->piece_bytes - stream->filled_bytes;
	uint32_t extra =
		slot_is_on_last_piece(slot) && stream->free_slot_count ? WIRE_REQUEST_BYTES : 0;
	struct iovec parts[] = {
		{ (uint8_t *)slot->request.buffer + stream->filled_bytes, missing },
		{ stream->header, extra },
	};
	uint32_t received = receive_into(stream, parts, ARRAY_LENGTH(parts));

	if (received > 0)
		note_payload(stream, MIN(received, missing));
	if (received > missing)
		note_header(stream, received - missing);
	return received == missing + extra;
}

/* Deals with the header or payload at @cursor, and returns how many bytes that was. */
static uint32_t parse_next(struct transmission *stream, struct parcel *parcel, uint8_t *cursor,
			   uint32_t available)
{
	struct slot *slot = stream->filling;
	uint32_t bytes;

	if (slot) {
		if (!slot->error) {
			slot->request.buffer = cursor;
			slot->parcel = parcel;
			parcel->users++;
			parcel->bytes = (uint32_t)(cursor - parcel->pages) + slot->piece_bytes;
		}
		bytes = MIN(available, slot->piece_bytes - stream->filled_bytes);
		note_payload(stream, bytes);
	} else if (stream->header_bytes == 0 && available >= WIRE_REQUEST_BYTES) {
		bytes = WIRE_REQUEST_BYTES;
		take_request(stream, cursor);
	} else {
		bytes = MIN(available, WIRE_REQUEST_BYTES - stream->header_bytes);
		memcpy(stream->header + stream->header_bytes, cursor, bytes);
		note_header(stream, bytes);
	}
	return bytes;
}

/* No more than the free slots could take as headers. The kernel's tags see to that for it. */
static uint32_t window_bytes(const struct transmission *stream)
{
	uint32_t payload =
		stream->filling ? stream->filling->piece_bytes - stream->filled_bytes : 0;

	if (stream->config.is_kernel)
		return stream->window_limit;
	return MIN(stream->window_limit, payload + stream->free_slot_count * WIRE_REQUEST_BYTES);
}

static bool receive_window(struct transmission *stream, uint8_t *pages, uint32_t bytes)
{
	struct iovec window = { pages, window_bytes(stream) };
	uint32_t received = receive_into(stream, &window, 1);
	struct parcel *parcel = parcel_get(stream, pages, 0);
	enum stream_state state = stream->state;

	for (uint32_t parsed = 0; parsed < received && stream->state == state;)
		parsed += parse_next(stream, parcel, pages + parsed, received - parsed);

	uint32_t kept = roundup(parcel->bytes, ARENA_PAGE_BYTES);

	if (kept < bytes)
		arena_put(&stream->account, pages + kept, bytes - kept);
	parcel_put(stream, parcel);
	return received == window.iov_len;
}

static bool awaits_long_payload(const struct transmission *stream)
{
	const struct slot *slot = stream->filling;

	return slot && !slot->error &&
	       slot->piece_bytes >= MIN(LONG_WRITE_BYTES, stream->piece_limit);
}

static uint32_t input_bytes(const struct transmission *stream)
{
	return awaits_long_payload(stream) ? stream->filling->piece_bytes
					   : stream->window_limit + stream->piece_limit;
}

static bool receive_with(struct transmission *stream, uint8_t *pages)
{
	if (!awaits_long_payload(stream))
		return receive_window(stream, pages, input_bytes(stream));
	stream->filling->parcel = parcel_get(stream, pages, input_bytes(stream));
	stream->filling->request.buffer = pages;
	return receive_payload(stream);
}

static bool receive_once(struct transmission *stream)
{
	if (stream->filling && stream->filling->parcel)
		return receive_payload(stream);

	uint8_t *pages = arena_get(&stream->account, input_bytes(stream), &stream->input_waiter);

	return pages && receive_with(stream, pages);
}

void stream_receive(struct transmission *stream)
{
	bool more = true;

	for (int i = 0; more && i < RECEIVES_PER_TURN && stream_can_receive(stream); i++) {
		more = receive_once(stream);
		stream_feed_needy(stream);
	}
	stream_wake(stream);
}

void stream_input_granted(struct arena_waiter *waiter, void *buffer)
{
	struct transmission *stream = container_of(waiter, struct transmission, input_waiter);

	receive_with(stream, buffer);
	stream_feed_needy(stream);
	stream_wake(stream);
}
