/* A target's bytes, cut at will, into the TCP datamover's stream. */
#include "fuzz.h"
#include "src/tcp/stream.h"
#include "tests/support/wire.h"

#define DEPTH 4
#define TASK_BYTES 40

enum mode { HEADER_DIGEST = 1, DATA_DIGEST = 2, IMMEDIATE_DATA = 4 };
/* The low two bits of a step. The others are its argument. */
enum action { ARRIVE, SEND, READ, WRITE };
#define STEP(action, argument) ((action) | (argument) << 2)

static struct stream stream;
static struct stream_task tasks[DEPTH];
/* Each lives only while its command is in flight, so that the sanitizer sees any later use. */
static uint8_t *buffers[DEPTH];

static void start_command(uint32_t slot, enum scsi_direction direction)
{
	struct scsi_command command = { .direction = direction, .length_bytes = TASK_BYTES };

	if (buffers[slot])
		return;
	command.buffer = buffers[slot] = calloc(1, TASK_BYTES);
	tcp_stream_queue_command(&stream, HEADER(0x01800000, [4] = slot), &command);
}

static void send_some(size_t most_bytes)
{
	struct iovec vectors[STREAM_SEND_VECTORS];
	size_t count = tcp_stream_send_vectors(&stream, vectors);
	size_t bytes = 0;

	for (size_t i = 0; i < count; i++) {
		fuzz_touch(vectors[i].iov_base, vectors[i].iov_len);
		bytes += vectors[i].iov_len;
	}
	tcp_stream_sent(&stream, MIN(bytes, most_bytes));
}

static void take_pdu(const struct stream_pdu *pdu)
{
	uint32_t slot = bhs_itt(pdu->bhs);

	assert(bhs_opcode(pdu->bhs) != ISCSI_OP_DATA_IN && bhs_opcode(pdu->bhs) != ISCSI_OP_R2T);
	assert(pdu->data_bytes <= ISCSI_SEGMENT_BYTES);
	fuzz_touch(pdu->data, pdu->data_bytes);
	if (bhs_opcode(pdu->bhs) != ISCSI_OP_SCSI_RESPONSE)
		return;
	assert(slot < DEPTH && buffers[slot]);
	free(buffers[slot]);
	buffers[slot] = NULL;
	fuzz_reached_depth();
}

static bool arrive(struct input bytes)
{
	struct iovec vectors[STREAM_RECEIVE_VECTORS];
	struct stream_pdu pdu;
	struct fault fault;
	int result = 0;

	while (bytes.length > 0 && result == 0) {
		size_t before = bytes.length;

		tcp_stream_receive_vectors(&stream, vectors);
		assert(vectors[1].iov_len > 0);
		assert(stream.staged_to + vectors[1].iov_len <= sizeof(stream.stage));
		for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
			struct input part = input_take(&bytes, vectors[i].iov_len);

			if (part.length > 0)
				memcpy(vectors[i].iov_base, part.bytes, part.length);
		}
		tcp_stream_received(&stream, before - bytes.length);
		while ((result = tcp_stream_next(&stream, &pdu, &fault)) > 0)
			take_pdu(&pdu);
	}
	if (result < 0)
		fuzz_check_fault(&fault);
	return result == 0;
}

static void run(struct input input)
{
	uint8_t mode = input_byte(&input);

	memset(&stream, 0, sizeof(stream));
	tcp_stream_init(&stream, tasks, DEPTH);
	stream.has_heard_iscsi = true;
	stream.parameters = (struct iscsi_parameters){ .header_digest = mode & HEADER_DIGEST,
						       .data_digest = mode & DATA_DIGEST,
						       .immediate_data = mode & IMMEDIATE_DATA,
						       .first_burst_bytes = 6,
						       .send_segment_bytes = 16,
						       .receive_segment_bytes = 1 << 20 };
	for (bool is_open = true; is_open && input.length > 0;) {
		uint8_t step = input_byte(&input);
		enum action action = step & 3;

		if (action == ARRIVE)
			is_open = arrive(input_record(&input));
		else if (action == SEND)
			send_some((step >> 2) * 9);
		else
			start_command((step >> 2) % DEPTH,
				      action == READ ? SCSI_FROM_TARGET : SCSI_TO_TARGET);
	}
	for (size_t slot = 0; slot < DEPTH; slot++) {
		free(buffers[slot]);
		buffers[slot] = NULL;
	}
}

static void seed_part(const uint8_t *bytes, uint32_t length, bool with_digest)
{
	uint8_t digest[ISCSI_DIGEST_BYTES];

	seed_byte(ARRIVE);
	seed_record(bytes, length);
	if (with_digest && length > 0) {
		tcp_stream_digest(bytes, length, NULL, 0, digest);
		seed_byte(ARRIVE);
		seed_record(digest, sizeof(digest));
	}
}

static void seed_pdu(enum mode mode, const uint8_t *bhs)
{
	static const uint8_t data[TASK_BYTES];

	seed_part(bhs, ISCSI_BHS_BYTES, mode & HEADER_DIGEST);
	seed_part(data, roundup(bhs_data_bytes(bhs), 4), mode & DATA_DIGEST);
}

static void make_seeds(void)
{
	for (unsigned int mode = 0; mode < 8; mode++) {
		uint32_t immediate = mode & IMMEDIATE_DATA ? 6 : 0;

		seed_byte(mode);
		seed_byte(STEP(READ, 0));
		seed_byte(STEP(WRITE, 1));
		seed_byte(STEP(SEND, 63));
		seed_pdu(mode, HEADER(0x25000000, 17));
		seed_pdu(mode,
			 HEADER(0x31800000, [4] = 1, [10] = immediate, TASK_BYTES - immediate));
		seed_byte(STEP(SEND, 63));
		seed_pdu(mode, HEADER(0x20800000, 3, [4] = ~0U));
		seed_pdu(mode, HEADER(0x25810000, 23, [9] = 1, 17));
		seed_pdu(mode, HEADER(0x21800002, 20, [4] = 1));
		seed_finish();
	}
}

const struct harness harness_tcp = { "tcp", run, make_seeds };
