/* One request's way through the volume: its buffer, its pieces and its answer. */
#include <assert.h>
#include <errno.h>

#include "base/log.h"
#include "stream.h"

#define DEPARTURE_POLL_MS 2

#define SHORT_PIECE_BYTES (64 * KIB)

/* How far into its block the current piece starts. */
static uint32_t lead_bytes(const struct stream_request *request)
{
	uint64_t offset = request->wire.offset + request->earlier_bytes;

	return (uint32_t)offset & (request->stream->info->block_size - 1);
}

/* A client that holds nothing always gets one buffer, so many slow ones must not get long ones. */
static uint32_t choose_piece_limit(const struct transmission *stream)
{
	const struct arena_account *account = &stream->client.account;
	uint32_t limit = stream->piece_limit;

	if (!stream->config.departures || account->held_bytes || account->parent->children == 1)
		return limit;
	while (limit > SHORT_PIECE_BYTES && limit > arena_room(account) / 2)
		limit /= 2;
	return limit;
}

void stream_plan_piece(struct stream_request *request)
{
	if (!request->earlier_bytes)
		request->piece_limit = request->wire.length > SHORT_PIECE_BYTES
					       ? choose_piece_limit(request->stream)
					       : request->stream->piece_limit;

	uint32_t limit = request->piece_limit;

	/* A read is rounded out to whole blocks, which must fit the limit too. */
	if (request->wire.command == WIRE_READ)
		limit -= lead_bytes(request);
	request->piece_bytes = MIN(request->wire.length - request->earlier_bytes, limit);
}

static uint32_t rounded_read_bytes(const struct stream_request *request)
{
	uint32_t block_mask = request->stream->info->block_size - 1;

	return (lead_bytes(request) + request->piece_bytes + block_mask) & ~block_mask;
}

static void queue_reply(struct stream_request *request)
{
	struct transmission *stream = request->stream;

	if (stream->streaming == request) {
		stream->streaming = NULL;
		list_insert_after(&stream->replies, &request->node);
	} else {
		list_append(&stream->replies, &request->node);
	}
	stream_wake(stream);
}

void stream_request_answer(struct stream_request *request)
{
	stream_request_release(request);
	request->data_bytes = 0;
	request->reply_bytes = wire_reply_result(request->reply, &request->wire,
						 &request->stream->config.terms, request->error);
	queue_reply(request);
}

static void answer_with_data(struct stream_request *request)
{
	request->data = (uint8_t *)request->io.buffer + lead_bytes(request);
	request->data_bytes = request->piece_bytes;
	request->reply_bytes =
		wire_reply_data(request->reply, &request->wire, &request->stream->config.terms,
				request->earlier_bytes, request->piece_bytes);
	queue_reply(request);
}

static void answer_with_extents(struct stream_request *request)
{
	request->data = request->io.buffer;
	request->reply_bytes =
		wire_reply_extents(request->reply, &request->wire, request->io.extents,
				   request->io.extent_count, &request->data_bytes);
	queue_reply(request);
}

/* A simple reply has no way to take back the success that its header announced. */
static void fail_begun_reply(struct stream_request *request)
{
	struct transmission *stream = request->stream;

	log_warning(stream->config.name,
		    "a read of %u bytes failed after its reply had begun, so the NBD connection "
		    "ends; keep requests within %u bytes",
		    request->wire.length, request->piece_limit);
	stream->failed_read = request->wire.offset;
	stream_hang_up(stream);
}

static void expect_next_piece(struct stream_request *request)
{
	request->earlier_bytes += request->piece_bytes;
	stream_plan_piece(request);
	request->stream->piece_is_in_queue = false;
	if (request->error)
		stream_request_release(request);
	stream_wake(request->stream);
}

static void piece_done(struct io_request *io)
{
	struct stream_request *request = container_of(io, struct stream_request, io);
	struct transmission *stream = request->stream;

	stream->writes_in_queue -= io_changes_disk(io->op);
	if (stream->state == STREAM_HUNG_UP)
		stream_depart(stream);
	request->error = wire_error_from_volume(io->error);
	/* Left unanswered, it is sent again to the process that takes over. */
	if (io->error == -ESHUTDOWN && stream->is_stopping)
		stream_hang_up(stream);
	else if (request->error && stream->streaming == request)
		fail_begun_reply(request);

	if (stream->filling == request) {
		expect_next_piece(request);
	} else if (stream->state == STREAM_HUNG_UP ||
		   (io->op == IO_WRITE && !is_on_last_piece(request))) {
		/* Nobody to answer, or the rest of its payload will never be received. */
		stream_request_put(request);
		stream_wake(stream);
	} else if (request->error || !io->held_bytes) {
		stream_request_answer(request);
	} else if (io->op == IO_READ) {
		answer_with_data(request);
	} else {
		answer_with_extents(request);
	}
}

void stream_request_submit(struct stream_request *request)
{
	struct io_request *io = &request->io;

	io->done = piece_done;
	io->flags = request->wire.flags & WIRE_FUA ? IO_FUA : 0;
	io->offset = request->wire.offset + request->earlier_bytes;
	io->length = request->wire.length;
	switch (request->wire.command) {
	case WIRE_READ:
		io->op = IO_READ;
		io->flags = 0;
		io->offset -= lead_bytes(request);
		io->length = rounded_read_bytes(request);
		break;
	case WIRE_WRITE:
		io->op = IO_WRITE;
		io->length = request->piece_bytes;
		break;
	case WIRE_TRIM:
		io->op = IO_TRIM;
		break;
	case WIRE_WRITE_ZEROES:
		io->op = IO_ZERO;
		io->flags |= request->wire.flags & WIRE_NO_HOLE ? IO_KEEP_SPACE : 0;
		break;
	case WIRE_BLOCK_STATUS:
		io->op = IO_MAP;
		io->flags = 0;
		io->extents = io->buffer;
		io->extent_capacity = request->wire.flags & WIRE_ONE_EXTENT
					      ? 1
					      : ARENA_PAGE_BYTES / sizeof(*io->extents);
		break;
	default:
		assert(request->wire.command == WIRE_FLUSH);
		io->op = IO_FLUSH;
		io->flags = 0;
		io->offset = 0;
		io->length = 0;
		break;
	}
	request->stream->writes_in_queue += io_changes_disk(io->op);
	io_submit(&request->stream->client, io);
}

void stream_request_begin(struct stream_request *request)
{
	struct transmission *stream = request->stream;
	uint16_t command = request->wire.command;

	if (command == WIRE_FLUSH)
		stream_request_submit(request);
	else if (command == WIRE_READ || command == WIRE_BLOCK_STATUS)
		list_append(&stream->new_reads, &request->node);
	else
		list_append(&stream->new_writes, &request->node);
}

static struct stream_request *pop(struct list *requests)
{
	return container_of(list_pop(requests), struct stream_request, node);
}

static void read_ready(struct io_request *io)
{
	stream_request_submit(container_of(io, struct stream_request, io));
}

static void start_read(struct stream_request *request)
{
	uint32_t bytes = ARENA_PAGE_BYTES;

	if (request->wire.command == WIRE_READ) {
		stream_plan_piece(request);
		bytes = rounded_read_bytes(request);
	}
	request->io.ready = read_ready;
	if (io_prepare(&request->stream->client, &request->io, bytes))
		stream_request_submit(request);
}

static bool may_start_read(const struct transmission *stream)
{
	return !stream->is_slow || (list_is_empty(&stream->replies) && !stream->client.requests &&
				    !io_is_waiting(&stream->client));
}

/* Call it after a receive has given back its spare pages, so that the reads can reuse them. */
void stream_start_requests(struct transmission *stream)
{
	struct departures *departures = stream->config.departures;

	while (!list_is_empty(&stream->new_reads) && may_start_read(stream))
		start_read(pop(&stream->new_reads));
	if (list_is_empty(&stream->new_writes) || timer_is_armed(&stream->departure_timer))
		return;
	if (departures && departures_are_pending(departures) &&
	    !departures_has_begun(stream->watch.fd)) {
		timer_start(stream->scheduler, &stream->departure_timer, DEPARTURE_POLL_MS);
		return;
	}
	while (!list_is_empty(&stream->new_writes))
		stream_request_submit(pop(&stream->new_writes));
}
