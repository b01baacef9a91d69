/* The transmission engine on a socket pair, as the kernel and raw clients drive it. */
#include "nbd/transmission.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/log.h"
#include "peer.h"

static struct io_queue *queue;
static struct transmission *transmission;
static struct transmission_config config;
static atomic_bool is_closed;
static _Atomic uint64_t failed_read;
static uint8_t payload[4 * MIB];
static int fd;

static void closed(void *owner, uint64_t offset)
{
	failed_read = offset;
	is_closed = true;
}

static void start(void *argument)
{
	if (transmission_start(&config, &transmission))
		abort();
}

static void hand_over(void *argument)
{
	transmission_hand_over(transmission);
}

static void connect_as(bool is_kernel)
{
	static const struct transmission_events events = { .closed = closed };
	int ends[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	fd = ends[0];
	config = (struct transmission_config){
		.loop = worker_loop(queue->worker),
		.queue = queue,
		.fd = ends[1],
		.is_kernel = is_kernel,
		.failed_read = failed_read,
		.events = &events,
	};
	is_closed = false;
	worker_call(queue->worker, start, NULL);
}

static void set_up(void)
{
	log_set_level(LOG_LEVEL_ERROR);
	fill_randomly(disk, sizeof(disk), 1);
	fill_randomly(payload, sizeof(payload), 2);
	queue = fake_queue_new(disk, SCARCE_MEMORY_BYTES);
	failed_read = TRANSMISSION_NO_OFFSET;
}

static void tear_down(void)
{
	close(fd);
	wait_for(is_closed);
	if (fake_queue_held_bytes(queue))
		abort();
	fake_queue_free(queue);
}

static uint32_t write_payload(uint64_t offset, uint32_t length)
{
	send_request(fd, WRITE, 0, 1, offset, length);
	send_all(fd, payload, length);
	return receive_reply(fd, NULL);
}

static uint32_t ask(uint16_t command, uint16_t flags, uint64_t offset, uint32_t length)
{
	send_request(fd, command, flags, 1, offset, length);
	return receive_reply(fd, NULL);
}

TestSuite(transmission, .init = set_up, .fini = tear_down, .timeout = 60);

struct flood {
	uint8_t *bytes;
	size_t length;
	uint64_t seed;
};

static void *send_in_fragments(void *argument)
{
	struct flood *flood = argument;
	struct scheduler dice;

	scheduler_init(&dice, 0, flood->seed);
	for (size_t sent = 0; sent < flood->length;) {
		size_t limit = scheduler_random(&dice) % 2 ? 40 : 300000;
		size_t bytes = 1 + scheduler_random(&dice) % limit;

		bytes = MIN(bytes, flood->length - sent);
		if (send(fd, flood->bytes + sent, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
			abort();
		sent += bytes;
	}
	return NULL;
}

/* Requests that do not overlap, of every size and alignment, cut up anywhere. */
static void run_flood(uint64_t seed, uint32_t count, uint32_t rarity_of_long_ones)
{
	static uint8_t expected[FAKE_DISK_BYTES], stream[FAKE_DISK_BYTES + MIB], data[MIB];
	static struct wire_request requests[8192];
	struct flood flood = { stream, 0, seed };
	struct scheduler dice;
	uint64_t offset = 0;
	pthread_t sender;
	uint32_t made = 0;

	scheduler_init(&dice, 0, seed);
	memcpy(expected, disk, sizeof(disk));
	for (; made < count && offset + MIB < FAKE_DISK_BYTES; made++) {
		uint32_t limit = scheduler_random(&dice) % rarity_of_long_ones ? 3000 : MIB;
		uint32_t length = 1 + scheduler_random(&dice) % limit;
		uint16_t command = scheduler_random(&dice) % 2 ? READ : WRITE;

		requests[made] = (struct wire_request){ made, offset, length, command, 0 };
		put_request(stream + flood.length, command, 0, made, offset, length);
		flood.length += 28;
		if (command == WRITE) {
			fill_randomly(expected + offset, length, seed + made);
			memcpy(stream + flood.length, expected + offset, length);
			flood.length += length;
		}
		offset += length;
	}
	cr_assert_eq(pthread_create(&sender, NULL, send_in_fragments, &flood), 0);
	for (uint32_t i = 0; i < made; i++) {
		uint64_t cookie;

		cr_assert_eq(receive_reply(fd, &cookie), 0);
		cr_assert(cookie < made && requests[cookie].length > 0, "seed %ju", seed);
		if (requests[cookie].command == READ) {
			receive_all(fd, data, requests[cookie].length);
			cr_assert(!memcmp(data, expected + requests[cookie].offset,
					  requests[cookie].length));
		}
		requests[cookie].length = 0;
	}
	pthread_join(sender, NULL);
	cr_assert_eq(memcmp(disk, expected, sizeof(disk)), 0, "seed %ju", seed);
	wait_for(fake_queue_held_bytes(queue) == 0);
}

Test(transmission, kernel_requests_cut_up_anywhere_reach_the_right_bytes)
{
	connect_as(true);
	for (uint64_t seed = 1; seed <= 6; seed++)
		run_flood(seed, 128, 5);
}

Test(transmission, client_may_send_more_requests_than_there_are_slots)
{
	connect_as(false);
	for (uint64_t seed = 1; seed <= 3; seed++)
		run_flood(seed, 8192, 1000);
}

Test(transmission, full_slots_stop_the_reading_and_lose_nothing)
{
	static uint8_t flushes[3000][28];

	connect_as(false);
	for (size_t i = 0; i < ARRAY_LENGTH(flushes); i++)
		put_request(flushes[i], FLUSH, 0, i, 0, 0);
	fake_queue_hold(queue, true);
	send_all(fd, flushes, sizeof(flushes));
	wait_for(queue->submitted == 2048);
	fake_queue_hold(queue, false);
	for (size_t i = 0; i < ARRAY_LENGTH(flushes); i++)
		cr_assert_eq(receive_reply(fd, NULL), 0);
}

Test(transmission, flags_reach_the_volume)
{
	connect_as(true);
	cr_assert_eq(ask(ZERO, 1 | 2, 4096, 8 * MIB), 0);
	cr_assert_eq(queue->last_op, IO_ZERO);
	cr_assert_eq(queue->last_flags, IO_FUA | IO_KEEP_SPACE);
	cr_assert_eq(ask(TRIM, 0, 0, 4096), 0);
	cr_assert_eq(queue->last_op, IO_TRIM);
	cr_assert_eq(ask(FLUSH, 0, 0, 0), 0);
	cr_assert_eq(queue->last_op, IO_FLUSH);
	send_request(fd, WRITE, 1, 1, 0, 4096);
	send_all(fd, payload, 4096);
	cr_assert_eq(receive_reply(fd, NULL), 0);
	cr_assert_eq(queue->last_flags, IO_FUA);
}

Test(transmission, refused_requests_get_their_own_errors_and_touch_nothing)
{
	connect_as(false);
	cr_assert_eq(ask(READ, 0, FAKE_DISK_BYTES - 1, 2), 22);
	cr_assert_eq(ask(READ, 0, UINT64_MAX, 2), 22);
	cr_assert_eq(ask(READ, 0, 0, 0), 22);
	cr_assert_eq(ask(READ, 0x100, 0, 512), 22);
	cr_assert_eq(ask(99, 0, 0, 512), 22);
	cr_assert_eq(ask(STATUS, 0, 0, 512), 22);
	cr_assert_eq(ask(ZERO, 16, 0, 512), 95);
	cr_assert_eq(write_payload(FAKE_DISK_BYTES - MIB, 2 * MIB), 28);
	queue->info.read_only = true;
	cr_assert_eq(write_payload(0, 100), 1);
	cr_assert_eq(ask(TRIM, 0, 0, 512), 1);
	cr_assert_eq(queue->submitted, 0);
	check_read(fd, 0, 512);
}

Test(transmission, fast_zeroing_is_refused_unless_it_deallocates)
{
	connect_as(true);
	queue->info.can_zero_fast = true;
	cr_assert_eq(ask(ZERO, 16 | 2, 0, 512), 95);
	cr_assert_eq(queue->submitted, 0);
	cr_assert_eq(ask(ZERO, 16, 0, 512), 0);
	queue->info.can_zero_fast = false;
	cr_assert_eq(ask(ZERO, 16, 0, 512), 95);
}

Test(transmission, an_oversize_payload_is_invalid_with_structured_replies_too)
{
	connect_as(true);
	queue->info.size_bytes = GIB;
	cr_assert_eq(ask(READ, 0, 0, 32 * MIB + 1), 22);
	cr_assert_eq(queue->submitted, 0);
}

Test(transmission, long_write_that_fails_halfway_is_drained_and_reported)
{
	connect_as(true);
	queue->failing_offset = MIB;
	queue->failure = -ENOSPC;
	cr_assert_eq(write_payload(0, 4 * MIB), 28);
	check_read(fd, 2 * MIB, 4096);
}

Test(transmission, long_read_that_fails_halfway_never_looks_whole)
{
	connect_as(true);
	queue->failing_offset = 2 * MIB;
	send_request(fd, READ, 0, 1, MIB, 4 * MIB);
	cr_assert_eq(drain(fd), 16 + MIB);
	wait_for(is_closed);
	close(fd);

	connect_as(true);
	cr_assert_eq(ask(READ, 0, MIB, 4 * MIB), 5);
	queue->failing_offset = FAKE_NO_FAILURE;
	check_read(fd, MIB, 4 * MIB);
}

Test(transmission, disconnect_waits_for_the_answers)
{
	connect_as(false);
	fake_queue_hold(queue, true);
	send_request(fd, READ, 0, 1, 0, 4096);
	send_request(fd, DISC, 0, 2, 0, 0);
	wait_for(queue->submitted == 1);
	fake_queue_hold(queue, false);
	cr_assert_eq(drain(fd), 16 + 4096);
}

Test(transmission, half_a_write_is_not_written)
{
	connect_as(false);
	send_request(fd, WRITE, 0, 1, 0, 8192);
	send_all(fd, payload, 8191);
	shutdown(fd, SHUT_WR);
	cr_assert_eq(drain(fd), 0);
	cr_assert_eq(queue->submitted, 0);
}

Test(transmission, hand_over_answers_every_request_that_was_sent)
{
	uint8_t header[28];
	size_t sent = 0;
	int least = 0;

	connect_as(true);
	if (setsockopt(fd, SOL_SOCKET, SO_PEEK_OFF, &(int){ -1 }, sizeof(int)))
		cr_skip_test("qemu-user has no SO_PEEK_OFF");
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &least, sizeof(least));
	/* A request in flight keeps it from taking a slow test for an idle peer. */
	fake_queue_hold(queue, true);
	put_request(header, FLUSH, 0, 1, 0, 0);
	send_all(fd, header, sizeof(header));
	wait_for(queue->submitted == 1);
	worker_call(queue->worker, hand_over, NULL);
	for (sent = 1; send(fd, header, sizeof(header), MSG_DONTWAIT) > 0; sent++)
		wait_for(queue->submitted == sent + 1);
	cr_assert_eq(errno, EAGAIN);
	cr_assert_gt(sent, 1);
	fake_queue_hold(queue, false);
	cr_assert_eq(drain(fd), sent * 16);
	cr_assert_not(queue->is_abandoned);
}

Test(transmission, hand_over_in_an_outage_fails_no_request)
{
	connect_as(true);
	fake_queue_hold(queue, true);
	send_request(fd, READ, 0, 1, 0, 4096);
	wait_for(queue->submitted == 1);
	worker_call(queue->worker, hand_over, NULL);
	cr_assert_eq(drain(fd), 0);
	wait_for(is_closed);
	cr_assert(queue->is_abandoned);
}
