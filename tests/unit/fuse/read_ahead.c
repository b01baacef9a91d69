/* The real read-ahead and arena, over a volume whose reads end when the test says so. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "fuse/read_ahead.h"

#define DISK_BYTES (16 * MIB)
#define ARENA_BYTES (4 * MIB)
#define LIMIT_BYTES (2 * MIB)
#define BLOCK_BYTES 512

struct reader {
	struct read_ahead_reader wanted;
	enum { PENDING, SERVED, MISSED } outcome;
};

static const struct volume_info info = {
	.size_bytes = DISK_BYTES,
	.block_size = BLOCK_BYTES,
	.max_request_bytes = MIB,
};
static struct scheduler scheduler;
static struct read_ahead ahead;
static struct io_client client;
static struct arena *arena;
static _Alignas(ARENA_PAGE_BYTES) uint8_t memory[ARENA_BYTES];
static uint8_t disk[DISK_BYTES];
static struct io_request *pending[READ_AHEAD_CHUNKS];
static size_t pending_count;
static uint64_t generation;
static uint64_t fetched_bytes;

const struct volume_info *__wrap_io_info(struct io_queue *queue);
uint64_t __wrap_io_write_generation(const struct io_queue *queue);
void __wrap_io_submit(struct io_client *owner, struct io_request *request);

const struct volume_info *__wrap_io_info(struct io_queue *queue)
{
	return &info;
}

uint64_t __wrap_io_write_generation(const struct io_queue *queue)
{
	return generation;
}

/* The bytes are taken at once, which makes them as old as they can be. */
void __wrap_io_submit(struct io_client *owner, struct io_request *request)
{
	cr_assert(request->offset % BLOCK_BYTES == 0 && request->length % BLOCK_BYTES == 0 &&
		  request->length > 0 && request->offset + request->length <= DISK_BYTES);
	memcpy(request->buffer, disk + request->offset, request->length);
	fetched_bytes += request->length;
	pending[pending_count++] = request;
}

static void complete(size_t index, int error)
{
	struct io_request *request = pending[index];

	pending[index] = pending[--pending_count];
	if (error)
		memset(request->buffer, 0xee, request->length);
	request->error = error;
	request->done(request);
}

static void complete_all(void)
{
	while (pending_count)
		complete(0, 0);
}

static void check_served(struct read_ahead_reader *wanted, const struct iovec *parts, size_t count)
{
	uint64_t offset = wanted->offset;
	bool current = true;

	for (size_t i = 0; i < count; offset += parts[i++].iov_len)
		current &= memcmp(parts[i].iov_base, disk + offset, parts[i].iov_len) == 0;
	cr_assert(current && offset == wanted->offset + wanted->length, "wrong bytes at %lu",
		  wanted->offset);
	container_of(wanted, struct reader, wanted)->outcome = SERVED;
}

static void note_miss(struct read_ahead_reader *wanted)
{
	fetched_bytes += wanted->length;
	container_of(wanted, struct reader, wanted)->outcome = MISSED;
}

static void start(struct reader *reader, uint64_t offset, uint64_t length)
{
	*reader = (struct reader){ .wanted = { offset, length, check_served, note_miss, { 0 } } };
	read_ahead_read(&ahead, &reader->wanted);
}

/* Returns how many bytes came from the window. */
static uint64_t read_run(uint64_t offset, uint64_t end, uint64_t step)
{
	uint64_t served = 0;

	for (; offset < end; offset += step) {
		struct reader reader;

		start(&reader, offset, MIN(step, end - offset));
		complete_all();
		cr_assert_neq(reader.outcome, PENDING);
		served += reader.outcome == SERVED ? reader.wanted.length : 0;
	}
	return served;
}

static void write_block(uint64_t offset)
{
	memset(disk + offset - offset % BLOCK_BYTES, (int)++generation, BLOCK_BYTES);
}

static void set_up(void)
{
	scheduler_init(&scheduler, 0, 1);
	for (size_t i = 0; i < DISK_BYTES; i += sizeof(i))
		memcpy(disk + i, &i, sizeof(i));
	arena = arena_new(&scheduler, memory, ARENA_BYTES);
	arena_account_init(&client.account, arena_root(arena), SIZE_MAX);
	read_ahead_init(&ahead, &client, &scheduler, LIMIT_BYTES);
}

static void tear_down(void)
{
	arena_free(arena);
}

TestSuite(read_ahead, .init = set_up, .fini = tear_down);

Test(read_ahead, serves_an_unaligned_sequential_reader_to_the_last_byte)
{
	cr_assert_gt(read_run(7, DISK_BYTES, 10240), DISK_BYTES - 300 * KIB);
	cr_assert_leq(fetched_bytes, DISK_BYTES + BLOCK_BYTES);
	cr_assert_eq(arena_root(arena)->held_bytes, 0);
}

Test(read_ahead, leaves_a_random_reader_alone)
{
	for (uint64_t i = 0; i < 200; i++)
		cr_assert_eq(read_run(i * 64 * KIB, i * 64 * KIB + 4 * KIB, 4 * KIB), 0);
	cr_assert_eq(fetched_bytes, 200 * 4 * KIB);
}

Test(read_ahead, wastes_under_a_sixteenth_on_a_reader_that_skips)
{
	for (uint64_t offset = 0; offset < DISK_BYTES; offset += 2 * MIB)
		read_run(offset, offset + MIB, 4 * KIB);
	cr_assert_gt(fetched_bytes, 8 * MIB);
	cr_assert_leq(fetched_bytes, 8 * MIB + 8 * MIB / 16);
}

Test(read_ahead, never_serves_what_a_write_has_replaced)
{
	read_run(0, 4 * MIB, 64 * KIB);
	cr_assert_gt(ahead.window_end, 4 * MIB);
	write_block(4 * MIB);
	cr_assert_eq(read_run(4 * MIB, 4 * MIB + 64 * KIB, 64 * KIB), 0);
}

Test(read_ahead, gives_its_memory_back_within_a_second_of_idling)
{
	read_run(0, 4 * MIB, 64 * KIB);
	cr_assert_gt(arena_root(arena)->held_bytes, 0);
	for (uint64_t ms = 100; ms <= 1000; ms += 100)
		scheduler_advance(&scheduler, ms * NS_PER_MS);
	cr_assert_eq(arena_root(arena)->held_bytes, 0);
	cr_assert_eq(scheduler_next_deadline_ns(&scheduler), SCHEDULER_NEVER);
}

Test(read_ahead, a_failed_chunk_sends_its_reader_to_the_volume)
{
	struct reader reader;

	read_run(0, 256 * KIB, 256 * KIB);
	start(&reader, 256 * KIB, 256 * KIB);
	cr_assert_eq(reader.outcome, PENDING);
	complete(0, -EIO);
	cr_assert_eq(reader.outcome, MISSED);
}

Test(read_ahead, a_chunk_that_is_dropped_keeps_its_buffer_until_its_read_ends)
{
	struct reader reader;

	read_run(0, 256 * KIB, 256 * KIB);
	start(&reader, 256 * KIB, 256 * KIB);
	read_ahead_drop(&ahead);
	cr_assert_geq(arena_root(arena)->held_bytes, 256 * KIB);
	complete_all();
	cr_assert_eq(arena_root(arena)->held_bytes, 0);
}

static uint64_t below(uint64_t bound)
{
	return scheduler_random(&scheduler) % bound;
}

Test(read_ahead, any_mix_of_readers_writes_errors_and_delays_serves_current_bytes)
{
	struct reader readers[4];
	uint64_t position = 0;
	unsigned int served = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(readers); i++)
		readers[i].outcome = MISSED;
	for (int step = 0; step < 40000; step++) {
		struct reader *reader = &readers[below(ARRAY_LENGTH(readers))];
		uint64_t dice = below(1000);

		if (dice < 3 || position == DISK_BYTES) {
			position = below(DISK_BYTES);
		} else if (dice < 10) {
			uint64_t offset = position + below(64 * KIB);

			write_block(MIN(offset, DISK_BYTES - 1));
		} else if (dice < 15) {
			scheduler_advance(&scheduler, scheduler.now_ns + below(NS_PER_SECOND));
		} else if (dice < 600 && pending_count) {
			complete(below(pending_count), dice < 20 ? -EIO : 0);
		} else if (reader->outcome != PENDING) {
			uint64_t length = 1 + below(UINT64_C(1) << below(20));

			served += reader->outcome == SERVED;
			start(reader, position, MIN(length, DISK_BYTES - position));
			position += reader->wanted.length;
		}
	}
	complete_all();
	for (size_t i = 0; i < ARRAY_LENGTH(readers); i++)
		cr_assert_neq(readers[i].outcome, PENDING);
	read_ahead_drop(&ahead);
	cr_assert_eq(arena_root(arena)->held_bytes, 0);
	cr_assert_gt(served, 3000);
}
