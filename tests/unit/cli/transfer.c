/* The real transfer pipeline, between files and a LUN in memory that can be made to fail. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "src/cli/transfer/transfer.h"
#include "src/cli/transfer/wakeup.h"

#define LUN_BYTES (2 * MIB)
#define BLOCK_BYTES 4096
#define OLD_BYTE 0xaa

struct fake_lun {
	struct medium medium;
	uint8_t bytes[LUN_BYTES];
	uint64_t bad_offset;	   /* a read or write of it fails */
	uint64_t forgetful_offset; /* a write of it is acknowledged and not stored */
	bool map_fails;
	bool flush_fails;
	uint64_t read_bytes;
	uint64_t written_bytes;
};

static struct fake_lun luns[2];
static struct scheduler dice;
static struct fault fault;
static uint8_t image[LUN_BYTES];

static uint64_t below(uint64_t bound)
{
	return scheduler_random(&dice) % bound;
}

static bool covers(const struct io_request *request, uint64_t offset)
{
	return offset - request->offset < request->length;
}

/* A few blocks at a time, as a target that answers in small pieces would. */
static void map_blocks(struct fake_lun *lun, struct io_request *request)
{
	uint64_t offset = request->offset;
	uint64_t end = offset + request->length;

	for (request->extent_count = 0; request->extent_count < 5 && offset < end;) {
		uint64_t block = offset - offset % BLOCK_BYTES;
		uint64_t length = MIN(block + BLOCK_BYTES, end) - offset;

		request->extents[request->extent_count++] =
			(struct io_extent){ length, is_all_zeros(lun->bytes + block, BLOCK_BYTES) };
		offset += length;
	}
}

static void fake_start(struct medium *medium, struct medium_io *io)
{
	struct fake_lun *lun = container_of(medium, struct fake_lun, medium);
	struct io_request *request = &io->request;

	if (request->op == IO_MAP) {
		request->error = lun->map_fails ? -EIO : 0;
		map_blocks(lun, request);
	} else if (request->op == IO_FLUSH) {
		request->error = lun->flush_fails ? -EIO : 0;
	} else if (covers(request, lun->bad_offset) ||
		   request->offset + request->length > LUN_BYTES ||
		   (request->op == IO_READ && (request->offset | request->length) % BLOCK_BYTES)) {
		request->error = -EIO;
	} else if (request->op == IO_READ) {
		memcpy(request->buffer, lun->bytes + request->offset, request->length);
		lun->read_bytes += request->length;
	} else if (request->op == IO_ZERO) {
		memset(lun->bytes + request->offset, 0, request->length);
	} else {
		memcpy(lun->bytes + request->offset, request->buffer, request->length);
		lun->written_bytes += request->length;
		if (covers(request, lun->forgetful_offset))
			lun->bytes[lun->forgetful_offset] ^= 1;
	}
}

static void fake_get_buffers(struct medium *medium, unsigned int count, size_t bytes)
{
	while (medium->slot_count < count)
		medium->buffers[medium->slot_count++] = malloc(bytes);
}

static void fake_explain(struct medium *medium, int error, struct fault *cause)
{
	fault_append(cause, "medium error");
}

static void fake_free(struct medium *medium)
{
	while (medium->slot_count)
		free(medium->buffers[--medium->slot_count]);
}

static struct medium *make_lun(size_t index, uint64_t start, bool thin)
{
	static const struct medium_ops ops = { .start = fake_start,
					       .get_buffers = fake_get_buffers,
					       .explain = fake_explain,
					       .free = fake_free };
	struct fake_lun *lun = &luns[index];

	memset(lun, 0, sizeof(*lun));
	lun->medium = (struct medium){ .ops = &ops,
				       .name = "the LUN",
				       .start = start,
				       .size = LUN_BYTES,
				       .block_size = BLOCK_BYTES,
				       .max_request_bytes = 68 * KIB,
				       .max_buffer_bytes = MIB,
				       .is_lun = true,
				       .can_reread = true,
				       .can_map_holes = thin,
				       .can_zero_fast = thin };
	lun->bad_offset = lun->forgetful_offset = UINT64_MAX;
	memset(lun->bytes, OLD_BYTE, LUN_BYTES);
	return &lun->medium;
}

static struct medium *open_descriptor(int fd, bool writing)
{
	struct medium *medium = NULL;
	char path[32];

	text_format(path, sizeof(path), "/proc/self/fd/%d", fd);
	cr_assert_eq(writing ? file_medium_open_destination(path, true, true, &medium, &fault)
			     : file_medium_open_source(path, &medium, &fault),
		     0, "%s", fault.text);
	return medium;
}

/* Runs of data and of zeros, of any length. */
static void make_image(void)
{
	for (size_t at = 0, length; at < LUN_BYTES; at += length) {
		length = 1 + below(UINT64_C(1) << below(19));
		length = MIN(length, LUN_BYTES - at);
		memset(image + at, below(2) ? 0 : (int)(1 + below(255)), length);
	}
}

static int run(struct transfer *transfer)
{
	int error = transfer_run(transfer, &fault);

	medium_free(transfer->source);
	medium_free(transfer->destination);
	return error;
}

static void assert_failure(struct transfer transfer, const char *words)
{
	cr_assert_lt(run(&transfer), 0);
	cr_assert(strstr(fault.text, words), "%s", fault.text);
}

static void set_up(void)
{
	scheduler_init(&dice, 0, 7);
	wakeup_catch_signals();
}

TestSuite(transfer, .init = set_up);

static void assert_lun_holds(size_t index, uint64_t start, const uint8_t *data, uint64_t length)
{
	const uint8_t *bytes = luns[index].bytes;

	cr_assert_eq(memcmp(bytes + start, data, length), 0);
	cr_assert(start == 0 || bytes[start - 1] == OLD_BYTE);
	cr_assert(start + length == LUN_BYTES || bytes[start + length] == OLD_BYTE);
}

Test(transfer, any_range_goes_from_lun_to_file_to_lun_to_lun_unchanged)
{
	for (int round = 0; round < 40; round++) {
		int file = memfd_create("image", 0);
		uint64_t from = below(LUN_BYTES);
		uint64_t length = 1 + below(LUN_BYTES - from);
		uint64_t to = below(LUN_BYTES - length + 1);
		struct transfer transfer = { .length = length, .verify = true };

		make_image();
		transfer.source = make_lun(0, from, below(2));
		transfer.destination = open_descriptor(file, true);
		memcpy(luns[0].bytes, image, LUN_BYTES);
		luns[0].map_fails = below(8) == 0;
		cr_assert_eq(run(&transfer), 0, "round %d: %s", round, fault.text);
		cr_assert_eq((uint64_t)lseek(file, 0, SEEK_END), length);

		transfer.source = open_descriptor(file, false);
		transfer.destination = make_lun(1, to, below(2));
		cr_assert_eq(run(&transfer), 0, "round %d: %s", round, fault.text);
		assert_lun_holds(1, to, image + from, length);

		transfer.source = &luns[1].medium;
		transfer.destination = make_lun(0, from, below(2));
		cr_assert_eq(run(&transfer), 0, "round %d: %s", round, fault.text);
		assert_lun_holds(0, from, image + from, length);
		close(file);
	}
}

Test(transfer, a_delta_makes_any_range_equal_and_then_writes_nothing)
{
	for (int round = 0; round < 40; round++) {
		uint64_t from = below(LUN_BYTES);
		uint64_t length = 1 + below(LUN_BYTES - from);
		uint64_t to = below(LUN_BYTES - length + 1);
		struct transfer transfer = { make_lun(0, from, below(2)), make_lun(1, to, below(2)),
					     .length = length, .delta = true };

		make_image();
		memcpy(luns[1].bytes + to, image, length);
		make_image();
		memcpy(luns[0].bytes, image, LUN_BYTES);
		memcpy(luns[1].bytes + to, image + from, below(length));
		cr_assert_eq(run(&transfer), 0, "round %d: %s", round, fault.text);
		assert_lun_holds(1, to, image + from, length);
		cr_assert_eq(run(&transfer), 0, "round %d: %s", round, fault.text);
		cr_assert_eq(transfer.written_bytes, 0);
	}
}

Test(transfer, what_was_not_flushed_or_proved_wrong_is_not_stable)
{
	struct transfer transfer = { make_lun(0, 0, false), make_lun(1, 0, false), .length = MIB,
				     .resumed_bytes = 4096, .verify = true };

	luns[1].flush_fails = true;
	cr_assert_lt(run(&transfer), 0);
	cr_assert_eq(transfer.stable_bytes, 4096);
	luns[1].flush_fails = false;
	luns[1].bytes[100] = 1;
	cr_assert_lt(run(&transfer), 0);
	cr_assert_eq(transfer.stable_bytes, 100);
}

Test(transfer, holes_are_neither_read_nor_written)
{
	struct transfer transfer = { make_lun(0, 0, true), make_lun(1, 0, true),
				     .length = LUN_BYTES };

	memset(luns[0].bytes + BLOCK_BYTES, 0, LUN_BYTES - 2 * BLOCK_BYTES);
	cr_assert_eq(run(&transfer), 0);
	assert_lun_holds(1, 0, luns[0].bytes, LUN_BYTES);
	cr_assert_eq(luns[0].read_bytes, 2 * BLOCK_BYTES);
	cr_assert_eq(luns[1].written_bytes, 2 * BLOCK_BYTES);
	cr_assert_eq(transfer.hole_bytes, LUN_BYTES - 2 * BLOCK_BYTES);
}

Test(transfer, a_read_error_gives_the_offset_and_leaves_a_file_of_that_length)
{
	int file = memfd_create("image", 0);
	struct medium *source = make_lun(0, 64 * KIB, false);

	luns[0].bad_offset = MIB + 5;
	assert_failure((struct transfer){ source, open_descriptor(file, true), .length = MIB },
		       "incomplete at offset 1048576: cannot read the LUN: medium error");
	cr_assert_eq((uint64_t)lseek(file, 0, SEEK_END), MIB - 64 * KIB);
}

Test(transfer, a_write_error_gives_the_offset_before_which_all_is_written)
{
	struct transfer transfer = { make_lun(0, 0, false), make_lun(1, 0, false), .length = MIB };

	luns[1].bad_offset = 130 * KIB;
	assert_failure(transfer, "incomplete at offset 131072: cannot write the LUN");
}

Test(transfer, a_failed_flush_fails_the_copy)
{
	struct transfer transfer = { make_lun(0, 0, false), make_lun(1, 0, false), .length = MIB };

	luns[1].flush_fails = true;
	assert_failure(transfer, "not flushed");
}

Test(transfer, verifying_finds_the_very_byte_that_was_not_stored)
{
	struct transfer transfer = { make_lun(0, 0, true), make_lun(1, 0, true), .length = MIB,
				     .verify = true };

	luns[1].forgetful_offset = 654321;
	assert_failure(transfer, "verification failed at offset 654321:");
}

static struct medium *pipe_holding(size_t length)
{
	struct medium *medium;
	int ends[2];

	cr_assert_eq(pipe(ends), 0);
	memset(image, 1, length);
	cr_assert_eq(write(ends[1], image, length), (ssize_t)length);
	medium = open_descriptor(ends[0], false);
	close(ends[1]);
	return medium;
}

Test(transfer, a_pipe_is_verified_by_its_checksum)
{
	struct transfer transfer = { pipe_holding(5000), make_lun(0, 0, true), .length = LUN_BYTES,
				     .until_end = true, .verify = true };

	luns[0].forgetful_offset = 4999;
	assert_failure(transfer, "verification failed between offsets 0 and 5000");
}

Test(transfer, a_pipe_may_fill_the_lun_but_not_overflow_it)
{
	struct transfer transfer = { pipe_holding(5000), make_lun(0, LUN_BYTES - 5000, true),
				     .length = 5000, .until_end = true, .verify = true };

	cr_assert_eq(run(&transfer), 0, "%s", fault.text);
	transfer.source = pipe_holding(5001);
	assert_failure(transfer, "holds more than fits");
}

Test(transfer, a_pipe_that_is_shorter_than_promised_fails)
{
	assert_failure(
		(struct transfer){ pipe_holding(5000), make_lun(0, 0, true), .length = 5001 },
		"ended early, after 5000 bytes");
}

Test(transfer, a_file_that_shrinks_is_not_taken_to_end_in_a_hole)
{
	int file = memfd_create("image", 0);
	struct medium *source;

	cr_assert_eq(ftruncate(file, MIB), 0);
	source = open_descriptor(file, false);
	cr_assert_eq(ftruncate(file, 8192), 0);
	assert_failure((struct transfer){ source, make_lun(0, 0, true), .length = MIB },
		       "ended early, after 8192 bytes");
}
