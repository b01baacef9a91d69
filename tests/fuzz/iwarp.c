/* A peer's bytes, cut at will, into the port mapper, MPA's opening frames, DDP and RDMAP. */
#include <errno.h>
#include <netinet/in.h>

#include "fuzz.h"
#include "src/iwarp/inbound.h"
#include "src/iwarp/outbound.h"
#include "src/iwarp/port_message.h"

#define SMALL_BYTES 64
#define LARGE_BYTES 70000

enum mode { OPENING = 1, CRC = 2, IS_REPLY = 4, READY_SEND = 8, PORT_ANSWER = 16, IPV6 = 32 };
enum buffer { RECEIVE_0, RECEIVE_1, WRITABLE, READABLE, READ_SINK, BUFFERS };

static struct inbound inbound;
static struct outbound outbound;
static struct input arrived;
/* Each is an allocation of its own, so that the sanitizer sees a byte beyond it. */
static uint8_t *buffers[BUFFERS];
static struct remote_buffer remotes[BUFFERS];

static void check_opening(enum mpa_direction direction, const struct mpa_frame *frame, uint8_t mode)
{
	struct iwarp_options options = { .ask_for_crc = mode & 0x10 };
	uint8_t encoded[MPA_FRAME_BYTES_MAX];
	struct mpa_frame ours;
	struct mpa_terms terms;
	struct fault fault;

	fuzz_touch(frame->private_data, frame->private_bytes);
	if (direction == MPA_REPLY)
		mpa_make_request((mode >> 5 & 3) % 3, options.ask_for_crc, mode & 0x80, &ours);
	if (direction == MPA_REPLY ? mpa_check_reply(&ours, frame, &terms, &fault) != TERMINATE_NONE
				   : mpa_check_request(frame, &fault) < 0) {
		fuzz_check_fault(&fault);
		return;
	}
	if (direction == MPA_REQUEST) {
		mpa_make_reply(&options, mode & 0x80, frame, &ours, &terms);
		mpa_frame_encode(MPA_REPLY, &ours, encoded);
	}
	assert(terms.ord <= MPA_READS_MAX);
	fuzz_reached_depth();
}

static void run_opening(struct input input, uint8_t mode)
{
	enum mpa_direction direction = mode & IS_REPLY ? MPA_REPLY : MPA_REQUEST;
	struct mpa_frame frame;
	size_t length = 0;
	int missing;

	while ((missing = mpa_frame_missing(direction, input.bytes, length)) > 0) {
		assert(length + missing <= MPA_FRAME_BYTES_MAX);
		if (length++ == input.length)
			return;
	}
	if (missing == 0) {
		mpa_frame_decode(input.bytes, &frame);
		check_opening(direction, &frame, mode);
	}
}

static void make_port_request(uint8_t mode, uint8_t request[PORT_REQUEST_BYTES])
{
	struct sockaddr_storage address = { .ss_family = mode & IPV6 ? AF_INET6 : AF_INET };

	port_request_encode(&address, &address, 1, request);
}

static void run_port_answer(struct input input, uint8_t mode)
{
	uint8_t request[PORT_REQUEST_BYTES];
	uint16_t port;

	make_port_request(mode, request);
	if (!port_answer_decode(request, input.bytes, input.length, &port))
		return;
	/* It has our handle and the host that we asked about, and only an acceptance has a port. */
	assert(get_be64(input.bytes + 8) == 1 && get_be32(input.bytes + 32) == 0);
	assert(input.bytes[0] == ((port ? 0x10 : 0x30) | request[0]));
	fuzz_reached_depth();
}

static ssize_t read_arrived(struct byte_source *source, struct iovec *vectors, size_t count,
			    bool peek)
{
	struct input rest = arrived;

	for (size_t i = 0; i < count; i++) {
		struct input part = input_take(&rest, vectors[i].iov_len);

		fuzz_touch(vectors[i].iov_base, MIN(vectors[i].iov_len, SMALL_BYTES + 1));
		if (part.length > 0)
			memcpy(vectors[i].iov_base, part.bytes, part.length);
	}
	size_t bytes = arrived.length - rest.length;
	if (!peek)
		arrived = rest;
	return bytes > 0 ? (ssize_t)bytes : -EAGAIN;
}

static void send_all(void)
{
	struct iovec *vectors;
	size_t count;

	while ((count = outbound_gather(&outbound, &vectors)) > 0) {
		size_t bytes = 0;

		for (size_t i = 0; i < count; bytes += vectors[i++].iov_len)
			fuzz_touch(vectors[i].iov_base, vectors[i].iov_len);
		outbound_written(&outbound, bytes);
	}
	outbound_retire(&outbound);
}

static void open_stream(uint8_t mode)
{
	struct placement *placement = &inbound.placement;
	struct mpa_terms terms = { .crc = mode & CRC, .ord = 1 };

	for (size_t i = 0; i < BUFFERS; i++)
		buffers[i] = calloc(1, i == WRITABLE ? LARGE_BYTES : SMALL_BYTES);
	inbound = (struct inbound){ .use_crc = terms.crc };
	memset(&outbound, 0, sizeof(outbound));
	placement_init(placement, 2, 2);
	placement->first_send_is_ready_signal = mode & READY_SEND;
	outbound_init(&outbound, placement, 4);
	outbound_open(&outbound, &terms, 1460);
	placement_post_receive(placement, buffers[RECEIVE_0], SMALL_BYTES);
	placement_post_receive(placement, buffers[RECEIVE_1], SMALL_BYTES);
	remotes[WRITABLE] = key_expose(&placement->keys, 0, buffers[WRITABLE], LARGE_BYTES,
				       REMOTE_ACCESS_WRITE);
	remotes[READABLE] =
		key_expose(&placement->keys, 1, buffers[READABLE], SMALL_BYTES, REMOTE_ACCESS_READ);
	remotes[READ_SINK] = placement_expect_read(placement, buffers[READ_SINK], SMALL_BYTES);
}

static void close_stream(void)
{
	static const uint8_t untouched[SMALL_BYTES];

	assert(memcmp(buffers[READABLE], untouched, SMALL_BYTES) == 0);
	outbound_fini(&outbound);
	placement_fini(&inbound.placement);
	for (size_t i = 0; i < BUFFERS; i++)
		free(buffers[i]);
}

/* Returns false once the connection is over. */
static bool act_on(const struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;

	if (fpdu->opcode == RDMAP_READ_REQUEST)
		return outbound_serve_read(&outbound, fpdu) == TERMINATE_NONE;
	if (fpdu->opcode == RDMAP_TERMINATE) {
		fuzz_check_printable(terminate_describe(fpdu->terminate_code));
		return false;
	}
	if (fpdu->opcode != RDMAP_READ_RESPONSE && arrival->message) {
		fuzz_touch(arrival->message, fpdu->offset + fpdu->payload_bytes);
		placement_post_receive(&inbound.placement, arrival->message, SMALL_BYTES);
		fuzz_reached_depth();
	}
	return true;
}

static bool receive_arrived(void)
{
	static struct inbound_batch batch;
	struct byte_source source = { read_arrived };
	uint8_t terminate[FPDU_TERMINATE_BYTES_MAX];
	enum inbound_result result;

	do {
		result = inbound_round(&inbound, &source, &batch);
		if (result == INBOUND_VIOLATED) {
			fpdu_encode_terminate(batch.code, batch.culprit, inbound.use_crc,
					      terminate);
			return false;
		}
		for (uint32_t i = 0; i < batch.arrival_count; i++)
			if (!act_on(&batch.arrivals[i]))
				return false;
	} while (result == INBOUND_MORE);
	/* Bytes left behind would make the loop spin. */
	assert(result == INBOUND_DRAINED && arrived.length == 0);
	send_all();
	return true;
}

static void run(struct input input)
{
	uint8_t mode = input_byte(&input);

	if (mode & OPENING) {
		run_opening(input, mode);
		return;
	}
	if (mode & PORT_ANSWER) {
		run_port_answer(input, mode);
		return;
	}
	size_t cut_bytes = 1 + input_byte(&input) * 3;
	open_stream(mode);
	do
		arrived = input_take(&input, cut_bytes);
	while (receive_arrived() && input.length > 0);
	close_stream();
}

static void seed_opening(enum mpa_direction direction, const struct mpa_frame *frame, uint8_t mode)
{
	uint8_t bytes[MPA_FRAME_BYTES_MAX];

	seed_byte(OPENING | mode | (direction == MPA_REPLY ? IS_REPLY : 0));
	seed_bytes(bytes, mpa_frame_encode(direction, frame, bytes));
	seed_finish();
}

static void seed_fpdu(uint8_t mode, struct fpdu fpdu)
{
	static const uint8_t payload[LARGE_BYTES];
	uint8_t bytes[FPDU_HEADER_BYTES_MAX];
	uint32_t length = fpdu_encode_header(&fpdu, bytes);
	uint32_t crc = fpdu_crc_add(FPDU_CRC_SEED, bytes, length);

	seed_bytes(bytes, length);
	seed_bytes(payload, fpdu.payload_bytes);
	crc = fpdu_crc_add(crc, payload, fpdu.payload_bytes);
	seed_bytes(bytes, fpdu_encode_trailer(fpdu.payload_bytes, mode & CRC, crc, bytes));
}

static void seed_stream(uint8_t mode, uint32_t write_bytes)
{
	open_stream(mode);
	close_stream();
	seed_byte(mode);
	seed_byte(write_bytes > SMALL_BYTES ? 255 : 7);
	seed_fpdu(mode, (struct fpdu){ RDMAP_WRITE, true, write_bytes, .sink = remotes[WRITABLE] });
	seed_fpdu(mode, (struct fpdu){ RDMAP_READ_REQUEST, true, .msn = 1,
				       .source = remotes[READABLE], .read_bytes = 30 });
	seed_fpdu(mode, (struct fpdu){ RDMAP_READ_RESPONSE, true, SMALL_BYTES,
				       .sink = remotes[READ_SINK] });
	seed_fpdu(mode, (struct fpdu){ RDMAP_SEND, false, 5, .msn = 1 });
	seed_fpdu(mode, (struct fpdu){ RDMAP_SEND, true, 6, .msn = 1, .offset = 5 });
	seed_fpdu(mode, (struct fpdu){ RDMAP_SEND_INVALIDATE, true, 8, .msn = 2,
				       .invalidate_key = remotes[WRITABLE].key });
	seed_fpdu(mode, (struct fpdu){ RDMAP_TERMINATE, true, 4, .msn = 1 });
	seed_finish();
}

static void seed_port_answer(uint8_t mode, uint8_t type)
{
	uint8_t answer[PORT_REQUEST_BYTES];

	make_port_request(mode, answer);
	answer[0] |= type;
	put_be16(answer + 4, 40000);
	seed_byte(PORT_ANSWER | mode);
	seed_bytes(answer, PORT_ANSWER_BYTES);
	seed_finish();
}

static void make_seeds(void)
{
	for (unsigned int bits = 0; bits < 6; bits++) {
		struct iwarp_options options = { .ask_for_crc = bits & 1 };
		struct mpa_frame request, reply;
		struct mpa_terms terms;

		mpa_make_request(bits >> 1, options.ask_for_crc, false, &request);
		mpa_make_reply(&options, true, &request, &reply, &terms);
		seed_opening(MPA_REQUEST, &request, bits << 4);
		seed_opening(MPA_REPLY, &reply, bits << 4);
	}
	seed_port_answer(0, 0x10);
	seed_port_answer(IPV6, 0x10);
	seed_port_answer(0, 0x30);
	seed_stream(0, 10);
	seed_stream(CRC, 33);
	seed_stream(0, 40000);
}

const struct harness harness_iwarp = { "iwarp", run, make_seeds };
