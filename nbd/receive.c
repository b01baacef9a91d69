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
	if (stream->piece_is_in_queue)
		return false;
	if (stream->filling && stream->filling->input)
		return true;
	return !io_is_waiting(&stream->client) &&
	       (stream->filling || stream->free_request_count > 0);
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
	if (stream->free_request_count == 0) {
		refuse_stream(stream, "more requests than it has tags");
		return;
	}

	struct stream_request *request = stream_request_get(stream);

	request->wire = wire;
	request->error = is_failed_read(stream, &wire)
				 ? WIRE_EIO
				 : wire_request_check(&wire, &stream->config.terms, stream->info);
	if (wire.command == WIRE_WRITE && wire.length > 0) {
		/* A refused write too is answered only after its payload. */
		stream_plan_piece(request);
		stream->filling = request;
		stream->filled_bytes = 0;
	} else if (request->error) {
		stream_request_answer(request);
	} else {
		stream_request_begin(request);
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
	struct stream_request *request = stream->filling;

	stream->filled_bytes += bytes;
	if (stream->filled_bytes < request->piece_bytes)
		return;
	stream->filled_bytes = 0;
	if (is_on_last_piece(request))
		stream->filling = NULL;
	if (!request->error) {
		stream->piece_is_in_queue = !is_on_last_piece(request);
		stream_request_begin(request);
	} else if (is_on_last_piece(request)) {
		stream_request_answer(request);
	} else {
		request->earlier_bytes += request->piece_bytes;
		stream_plan_piece(request);
	}
}

/* The rest of a payload, and the header after it. Returns true if there may be more to receive. */
static bool receive_payload(struct transmission *stream)
{
	struct stream_request *request = stream->filling;
	uint32_t missing = request->piece_bytes - stream->filled_bytes;
	uint32_t extra =
		is_on_last_piece(request) && stream->free_request_count ? WIRE_REQUEST_BYTES : 0;
	struct iovec parts[] = {
		{ (uint8_t *)request->io.buffer + stream->filled_bytes, missing },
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
static uint32_t parse_next(struct transmission *stream, struct input_pages *input, uint8_t *cursor,
			   uint32_t available)
{
	struct stream_request *request = stream->filling;
	uint32_t bytes;

	if (request) {
		if (!request->error) {
			request->io.buffer = cursor;
			request->input = input;
			input->users++;
			input->bytes = (uint32_t)(cursor - input->pages) + request->piece_bytes;
		}
		bytes = MIN(available, request->piece_bytes - stream->filled_bytes);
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

/* No more than the free requests could take as headers. The kernel's tags see to that for it. */
static uint32_t window_bytes(const struct transmission *stream)
{
	uint32_t payload =
		stream->filling ? stream->filling->piece_bytes - stream->filled_bytes : 0;

	if (stream->config.is_kernel)
		return stream->window_limit;
	return MIN(stream->window_limit, payload + stream->free_request_count * WIRE_REQUEST_BYTES);
}

static bool receive_window(struct transmission *stream)
{
	size_t bytes = stream->room.held_bytes;
	struct input_pages *input = stream_input_get(stream, 0);
	uint8_t *pages = input->pages;
	struct iovec window = { pages, window_bytes(stream) };
	uint32_t received = receive_into(stream, &window, 1);
	enum stream_state state = stream->state;

	for (uint32_t parsed = 0; parsed < received && stream->state == state;)
		parsed += parse_next(stream, input, pages + parsed, received - parsed);

	uint32_t kept = roundup(input->bytes, ARENA_PAGE_BYTES);

	if (kept < bytes)
		arena_put(&stream->client.account, pages + kept, bytes - kept);
	stream_input_put(stream, input);
	return received == window.iov_len;
}

static bool awaits_long_payload(const struct transmission *stream)
{
	const struct stream_request *request = stream->filling;

	return request && !request->error &&
	       request->piece_bytes >= MIN(LONG_WRITE_BYTES, stream->piece_limit);
}

static uint32_t input_bytes(const struct transmission *stream)
{
	return awaits_long_payload(stream) ? stream->filling->piece_bytes
					   : stream->window_limit + stream->piece_limit;
}

static bool receive_into_room(struct transmission *stream)
{
	if (!awaits_long_payload(stream))
		return receive_window(stream);
	stream->filling->input = stream_input_get(stream, input_bytes(stream));
	stream->filling->io.buffer = stream->filling->input->pages;
	return receive_payload(stream);
}

static bool receive_once(struct transmission *stream)
{
	if (stream->filling && stream->filling->input)
		return receive_payload(stream);
	return io_prepare(&stream->client, &stream->room, input_bytes(stream)) &&
	       receive_into_room(stream);
}

void stream_receive(struct transmission *stream)
{
	bool more = true;

	for (int i = 0; more && i < RECEIVES_PER_TURN && stream_can_receive(stream); i++) {
		more = receive_once(stream);
		stream_start_requests(stream);
	}
	stream_wake(stream);
}

void stream_room_ready(struct io_request *room)
{
	struct transmission *stream = container_of(room, struct transmission, room);

	receive_into_room(stream);
	stream_start_requests(stream);
	stream_wake(stream);
}
