/* The receiving machine on a stream in memory, cut at random, and how many reads it needs. */
#include "src/iwarp/inbound.h"

#include <criterion/criterion.h>
#include <errno.h>

#include "base/bytes.h"
#include "base/scheduler.h"
#include "wire.h"

#define COMMANDS 32

static struct wire wire;
static struct inbound inbound;
static struct inbound_batch batch;
static uint8_t payload[sizeof(wire.bytes)];
static uint8_t placed[sizeof(wire.bytes)];
static uint8_t answers[COMMANDS][4];
static size_t ends[COMMANDS];

static size_t position, arrived, answered, reads, peeked_bytes;

static ssize_t read_wire(struct byte_source *source, struct iovec *vectors, size_t count, bool peek)
{
	size_t done = 0;

	for (size_t i = 0; i < count; i++) {
		size_t part = MIN(vectors[i].iov_len, arrived - position - done);

		memcpy(vectors[i].iov_base, wire.bytes + position + done, part);
		done += part;
	}
	*(peek ? &peeked_bytes : &position) += done;
	reads++;
	return done ? (ssize_t)done : -EAGAIN;
}

static void start(bool crc)
{
	placement_fini(&inbound.placement);
	inbound = (struct inbound){ .use_crc = crc };
	cr_assert_eq(placement_init(&inbound.placement, COMMANDS, COMMANDS), 0);
	position = arrived = answered = reads = peeked_bytes = wire.length = 0;
	wire.crc = crc;
	memset(placed, 0, sizeof(placed));
	if (payload[1])
		return;
	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (uint8_t)(i % 251);
}

/* A read as a target answers it: RDMA Writes, then a Send. */
static void add_command(uint32_t number, uint32_t bytes, uint32_t segment_bytes)
{
	size_t base = number ? ends[number - 1] : 0;
	struct remote_buffer remote = key_expose(&inbound.placement.keys, number, placed + base,
						 bytes, REMOTE_ACCESS_WRITE);

	ends[number] = base + bytes;
	placement_post_receive(&inbound.placement, answers[number], sizeof(answers[number]));
	for (uint32_t offset = 0; offset < bytes; offset += segment_bytes)
		wire_tagged(&wire,
			    bytes - offset > segment_bytes ? WIRE_NOT_LAST(WIRE_WRITE) : WIRE_WRITE,
			    remote.key, remote.address + offset, payload + base + offset,
			    MIN(segment_bytes, bytes - offset));
	wire_untagged(&wire, WIRE_SEND_INVALIDATE, remote.key, 0, number + 1, 0, &number, 4);
}

static void receive(size_t bytes)
{
	struct byte_source source = { read_wire };
	enum inbound_result result;

	arrived = MIN(arrived + bytes, wire.length);
	do {
		result = inbound_round(&inbound, &source, &batch);
		for (uint32_t i = 0; i < batch.arrival_count; i++, answered++) {
			size_t base = answered ? ends[answered - 1] : 0;
			uint32_t number = answered;

			cr_assert_eq(memcmp(batch.arrivals[i].message, &number, 4), 0);
			cr_assert_eq(memcmp(placed + base, payload + base, ends[number] - base), 0);
		}
	} while (result == INBOUND_MORE);
	/* Bytes left behind would make the loop spin. */
	if (result != INBOUND_DRAINED || position != arrived)
		cr_assert_fail("result %d at %zu of %zu", result, position, arrived);
}

/* From 1 up to @limit, with small values as likely as large ones. */
static uint32_t pick(struct scheduler *random, uint32_t limit)
{
	uint32_t scale = limit >> scheduler_random(random) % 16;

	return 1 + scheduler_random(random) % MAX(scale, 1U);
}

Test(inbound, any_cutting_of_the_stream_gives_the_same_result)
{
	for (uint64_t seed = 1; seed <= 60; seed++) {
		struct scheduler random;

		scheduler_init(&random, 0, seed);
		start(seed % 2);
		for (uint32_t i = 0; i < 8; i++)
			add_command(i, pick(&random, 100000), 200 + pick(&random, 65000));
		while (arrived < wire.length)
			receive(pick(&random, seed % 3 ? 200000 : 40));
		cr_assert_eq(answered, 8, "seed %d", (int)seed);
	}
}

Test(inbound, thirty_two_small_reads_take_two_system_calls)
{
	start(false);
	for (uint32_t i = 0; i < COMMANDS; i++)
		add_command(i, 4096, 65000);
	receive(wire.length);
	cr_assert_eq(answered, COMMANDS);
	cr_assert_eq(reads, 2);
}

Test(inbound, large_payloads_are_not_peeked_at)
{
	start(false);
	for (uint32_t i = 0; i < 3; i++)
		add_command(i, 256 * KIB, 65508);
	receive(100);
	receive(wire.length);
	cr_assert_eq(answered, 3);
	cr_assert_lt(peeked_bytes, wire.length / 50);
	cr_assert_leq(reads, 3 * 8);
}

Test(inbound, crc_matches_the_example_of_rfc_3720)
{
	static const uint8_t zeros[32];
	uint8_t trailer[FPDU_TRAILER_BYTES_MAX];

	cr_assert_eq(fpdu_encode_trailer(32, true, fpdu_crc_add(FPDU_CRC_SEED, zeros, 32), trailer),
		     4);
	cr_assert_arr_eq(trailer, "\xaa\x36\x91\x8a", 4);
}
