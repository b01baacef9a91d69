/* A window of chunks in front of one sequential reader, served without a copy. */
#include "read_ahead.h"

#include "base/bytes.h"

/*
 * The lead over the reader is this fraction of what it has read in a row. That also bounds what
 * is read in vain, which matters to a program that skips from one run of data to the next.
 */
#define LEAD_DIVISOR 16
#define LEAD_MAX_BYTES (2 * MIB)
#define CHUNK_MIN_BYTES (16 * KIB)
#define CHUNK_MAX_BYTES (256 * KIB)

static struct read_ahead_chunk *chunk_of(struct list *node)
{
	return container_of(node, struct read_ahead_chunk, node);
}

static uint64_t chunk_end(const struct read_ahead_chunk *chunk)
{
	return chunk->request.offset + chunk->request.length;
}

/* The target can still write to a chunk that is being read, so that one is freed when it ends. */
static void chunk_release(struct read_ahead_chunk *chunk)
{
	list_remove(&chunk->node);
	if (chunk->state == CHUNK_READING) {
		chunk->state = CHUNK_UNWANTED;
		return;
	}
	arena_put(&chunk->owner->account, chunk->request.buffer, chunk->request.length);
	chunk->state = CHUNK_FREE;
	list_insert_after(&chunk->owner->spare, &chunk->node);
}

void read_ahead_drop(struct read_ahead *ahead)
{
	struct list *waiter;

	list_for_each(node, &ahead->window)
		chunk_release(chunk_of(node));
	timer_stop(&ahead->expiry);
	ahead->run_start = ahead->run_end;
	while ((waiter = list_pop(&ahead->waiting))) {
		struct read_ahead_reader *reader =
			container_of(waiter, struct read_ahead_reader, node);

		reader->miss(reader);
	}
}

static void drop_if_written(struct read_ahead *ahead)
{
	uint64_t generation = io_write_generation(ahead->client->queue);

	if (generation == ahead->generation)
		return;
	ahead->generation = generation;
	read_ahead_drop(ahead);
}

/* Returns how many @parts hold the reader's bytes, or 0 if some have yet to arrive. */
static size_t gather(struct read_ahead *ahead, const struct read_ahead_reader *reader,
		     struct iovec parts[READ_AHEAD_CHUNKS])
{
	uint64_t position = reader->offset;
	uint64_t end = reader->offset + reader->length;
	size_t count = 0;

	list_for_each(node, &ahead->window) {
		struct read_ahead_chunk *chunk = chunk_of(node);

		if (chunk_end(chunk) <= position)
			continue;
		if (chunk->state != CHUNK_READY)
			break;
		parts[count].iov_base =
			(uint8_t *)chunk->request.buffer + (position - chunk->request.offset);
		parts[count].iov_len = MIN(end, chunk_end(chunk)) - position;
		position += parts[count++].iov_len;
		if (position == end)
			return count;
	}
	return 0;
}

static void release_before(struct read_ahead *ahead, uint64_t offset)
{
	list_for_each(node, &ahead->window) {
		if (chunk_end(chunk_of(node)) > offset)
			break;
		chunk_release(chunk_of(node));
	}
}

static void serve_waiting(struct read_ahead *ahead)
{
	list_for_each(node, &ahead->waiting) {
		struct read_ahead_reader *reader =
			container_of(node, struct read_ahead_reader, node);
		uint64_t end = reader->offset + reader->length;
		struct iovec parts[READ_AHEAD_CHUNKS];
		size_t count = gather(ahead, reader, parts);

		if (count == 0)
			break;
		list_remove(node);
		reader->serve(reader, parts, count);
		release_before(ahead, end);
	}
}

static void chunk_done(struct io_request *request)
{
	struct read_ahead_chunk *chunk = container_of(request, struct read_ahead_chunk, request);
	struct read_ahead *ahead = chunk->owner;

	if (chunk->state == CHUNK_UNWANTED) {
		chunk_release(chunk);
	} else {
		chunk->state = CHUNK_READY;
		chunk->ready_ns = ahead->scheduler->now_ns;
		/* The bad block may be one that nobody wants: let each reader find out. */
		if (request->error)
			read_ahead_drop(ahead);
		drop_if_written(ahead);
		serve_waiting(ahead);
	}
}

static bool chunk_start(struct read_ahead *ahead, uint64_t length)
{
	struct read_ahead_chunk *chunk;
	void *buffer;

	if (list_is_empty(&ahead->spare) || length > ahead->account.limit_bytes)
		return false;
	buffer = arena_get(&ahead->account, length, NULL);
	if (!buffer)
		return false;
	chunk = chunk_of(list_pop(&ahead->spare));
	chunk->state = CHUNK_READING;
	chunk->request = (struct io_request){
		.op = IO_READ,
		.offset = ahead->window_end,
		.length = length,
		.buffer = buffer,
		.done = chunk_done,
	};
	list_append(&ahead->window, &chunk->node);
	ahead->window_end += length;
	io_submit(ahead->client, &chunk->request);
	if (!timer_is_armed(&ahead->expiry))
		timer_start(ahead->scheduler, &ahead->expiry, READ_AHEAD_AGE_MS);
	return true;
}

/* Returns true if the window now holds, or is fetching, all that @reader wants. */
static bool extend_window(struct read_ahead *ahead, const struct read_ahead_reader *reader)
{
	const struct volume_info *info = io_info(ahead->client->queue);
	uint64_t lead = MIN((reader->offset - ahead->run_start) / LEAD_DIVISOR, LEAD_MAX_BYTES);
	uint64_t step = MIN(MAX(lead, reader->length), CHUNK_MAX_BYTES);

	if (lead < CHUNK_MIN_BYTES || reader->length > ahead->account.limit_bytes / 2)
		return false;
	step = MIN(step, info->max_request_bytes);
	step = MAX(step - step % info->block_size, info->block_size);
	if (list_is_empty(&ahead->window))
		ahead->window_end = reader->offset - reader->offset % info->block_size;
	while (ahead->window_end < info->size_bytes) {
		uint64_t length = MIN(step, info->size_bytes - ahead->window_end);
		uint64_t allowed = ahead->run_end + lead;

		if (ahead->window_end + length > allowed) {
			if (ahead->window_end >= ahead->run_end)
				break;
			length =
				MIN(length, roundup(allowed - ahead->window_end, info->block_size));
		}
		if (!chunk_start(ahead, length))
			break;
	}
	return ahead->window_end >= ahead->run_end;
}

void read_ahead_read(struct read_ahead *ahead, struct read_ahead_reader *reader)
{
	if (reader->offset != ahead->run_end) {
		ahead->run_end = reader->offset;
		read_ahead_drop(ahead);
	}
	drop_if_written(ahead);
	ahead->run_end += reader->length;
	if (extend_window(ahead, reader)) {
		list_append(&ahead->waiting, &reader->node);
		serve_waiting(ahead);
		return;
	}
	if (!list_is_empty(&ahead->window))
		read_ahead_drop(ahead);
	reader->miss(reader);
}

/* Another host may write at any time, and no generation tells us. */
static void expire(struct timer *timer)
{
	struct read_ahead *ahead = container_of(timer, struct read_ahead, expiry);

	list_for_each(node, &ahead->window) {
		struct read_ahead_chunk *chunk = chunk_of(node);

		if (chunk->state == CHUNK_READY &&
		    ahead->scheduler->now_ns - chunk->ready_ns >= READ_AHEAD_AGE_MS * NS_PER_MS) {
			read_ahead_drop(ahead);
			return;
		}
	}
	if (!list_is_empty(&ahead->window))
		timer_start(ahead->scheduler, timer, READ_AHEAD_AGE_MS);
}

void read_ahead_init(struct read_ahead *ahead, struct io_client *client,
		     struct scheduler *scheduler, size_t limit_bytes)
{
	*ahead = (struct read_ahead){
		.client = client,
		.scheduler = scheduler,
		.expiry.expired = expire,
	};
	arena_account_init(&ahead->account, &client->account, limit_bytes);
	list_init(&ahead->window);
	list_init(&ahead->waiting);
	list_init(&ahead->spare);
	for (size_t i = 0; i < READ_AHEAD_CHUNKS; i++) {
		ahead->chunks[i].owner = ahead;
		list_append(&ahead->spare, &ahead->chunks[i].node);
	}
}

void read_ahead_fini(struct read_ahead *ahead)
{
	arena_account_fini(&ahead->account);
}
