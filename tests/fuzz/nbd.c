/* A client's bytes, into NBD's handshake and then its requests. */
#include "fuzz.h"
#include "nbd/handshake.h"
#include "tests/support/wire.h"

static void judge_request(const uint8_t *bytes, const struct wire_terms *terms,
			  const struct volume_info *info)
{
	uint8_t reply[WIRE_REPLY_BYTES_MAX];
	struct wire_request request;

	if (!wire_request_decode(bytes, &request))
		return;
	enum wire_error error = wire_request_check(&request, terms, info);
	wire_reply_result(reply, &request, terms, error);
	if (error != WIRE_OK || request.command == WIRE_FLUSH || request.command == WIRE_DISCONNECT)
		return;
	assert(request.offset <= info->size_bytes &&
	       request.length <= info->size_bytes - request.offset);
	assert(!info->read_only || request.command == WIRE_READ ||
	       request.command == WIRE_BLOCK_STATUS);
	fuzz_reached_depth();
}

static void run(struct input input)
{
	static struct handshake handshake;
	uint8_t mode = input_byte(&input);
	struct volume_info info = { .size_bytes = GIB,
				    .block_size = mode & 1 ? 4096 : 512,
				    .physical_block_size = 4096,
				    .max_request_bytes = MIB,
				    .read_only = mode & 2,
				    .can_trim = mode & 4,
				    .can_zero_fast = mode & 8 };
	uint8_t *buffer;
	size_t room;

	handshake_init(&handshake, "disk", &info);
	while ((room = handshake_input(&handshake, &buffer)) > 0 && input.length > 0) {
		struct input part = input_take(&input, mode & 16 ? MIN(room, 3) : room);

		assert(buffer + room <= handshake.input + sizeof(handshake.input));
		memcpy(buffer, part.bytes, part.length);
		handshake_advance(&handshake, part.length);
		assert(handshake.output_bytes <= sizeof(handshake.output));
	}
	handshake.terms.whole_block_writes = mode & 32;
	while (handshake.state == HANDSHAKE_AGREED && input.length >= WIRE_REQUEST_BYTES)
		judge_request(input_take(&input, WIRE_REQUEST_BYTES).bytes, &handshake.terms,
			      &info);
}

static void seed_option(uint32_t option, const uint8_t *data, uint32_t bytes)
{
	seed_bytes("IHAVEOPT", 8);
	seed_bytes(HEADER(option, bytes), 8);
	seed_bytes(data, bytes);
}

static void make_seeds(void)
{
	enum { EXPORT_NAME = 1, LIST = 3, INFO = 6, GO, STRUCTURED, LIST_CONTEXTS, SET_CONTEXTS };

	for (int old_style = 0; old_style < 2; old_style++) {
		seed_byte(4);
		seed_bytes(TEXT("\0\0\0\3"));
		seed_option(LIST, TEXT(""));
		seed_option(STRUCTURED, TEXT(""));
		seed_option(LIST_CONTEXTS, TEXT("\0\0\0\0\0\0\0\1\0\0\0\5base:"));
		seed_option(SET_CONTEXTS, TEXT("\0\0\0\4disk\0\0\0\1\0\0\0\17base:allocation"));
		seed_option(INFO, TEXT("\0\0\0\0\0\2\0\1\0\3"));
		if (old_style)
			seed_option(EXPORT_NAME, TEXT("disk"));
		else
			seed_option(GO, TEXT("\0\0\0\4disk\0\0"));
		for (uint32_t command = WIRE_READ; command <= WIRE_BLOCK_STATUS; command++)
			seed_bytes(HEADER(WIRE_REQUEST_MAGIC, command, [5] = 8192, 4096),
				   WIRE_REQUEST_BYTES);
		seed_finish();
	}
}

const struct harness harness_nbd = { "nbd", run, make_seeds };
