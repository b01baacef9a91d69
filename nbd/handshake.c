/* The server's side of NBD's fixed newstyle handshake. */
#include "handshake.h"

#include <assert.h>

#define GREETING_MAGIC "NBDMAGICIHAVEOPT"
#define OPTION_MAGIC UINT64_C(0x49484156454f5054)
#define OPTION_REPLY_MAGIC UINT64_C(0x3e889045565a9)
#define OPTION_HEADER_BYTES 16U
#define FIXED_NEWSTYLE 1U
#define NO_ZEROES 2U
#define OLD_PADDING_BYTES 124U
#define ALLOCATION_CONTEXT "base:allocation"

enum option {
	OPTION_EXPORT_NAME = 1,
	OPTION_ABORT = 2,
	OPTION_LIST = 3,
	OPTION_INFO = 6,
	OPTION_GO = 7,
	OPTION_STRUCTURED_REPLY = 8,
	OPTION_LIST_META_CONTEXT = 9,
	OPTION_SET_META_CONTEXT = 10,
};

#define REPLY_ACK 1U
#define REPLY_SERVER 2U
#define REPLY_INFO 3U
#define REPLY_META_CONTEXT 4U
#define REPLY_UNSUPPORTED 0x80000001U
#define REPLY_INVALID 0x80000003U
#define REPLY_UNKNOWN_EXPORT 0x80000006U
#define REPLY_TOO_BIG 0x80000009U

enum info_type { INFO_EXPORT = 0, INFO_BLOCK_SIZE = 3 };

/* An option's data. Reading past its end gives nothing, and is remembered. */
struct reader {
	const uint8_t *next;
	size_t left;
	bool overran;
};

struct string {
	const uint8_t *bytes;
	size_t length;
};

static const uint8_t *take(struct reader *reader, size_t bytes)
{
	if (bytes > reader->left) {
		reader->overran = true;
		return NULL;
	}
	reader->left -= bytes;
	reader->next += bytes;
	return reader->next - bytes;
}

static uint32_t take_be32(struct reader *reader)
{
	const uint8_t *field = take(reader, 4);

	return field ? get_be32(field) : 0;
}

static struct string take_string(struct reader *reader)
{
	uint32_t length = take_be32(reader);
	const uint8_t *bytes = take(reader, length);

	return (struct string){ bytes, bytes ? length : 0 };
}

static bool string_is(struct string string, const char *text)
{
	return string.length == strlen(text) &&
	       (string.length == 0 || memcmp(string.bytes, text, string.length) == 0);
}

static bool names_export(const struct handshake *handshake, struct string name)
{
	return name.length == 0 || string_is(name, handshake->export_name);
}

static uint8_t *extend_output(struct handshake *handshake, size_t bytes)
{
	uint8_t *end = handshake->output + handshake->output_bytes;

	assert(bytes <= sizeof(handshake->output) - handshake->output_bytes);
	handshake->output_bytes += bytes;
	return memset(end, 0, bytes);
}

/* Returns where the reply's data goes. */
static uint8_t *reply(struct handshake *handshake, uint32_t type, size_t data_bytes)
{
	uint8_t *header = extend_output(handshake, 20 + data_bytes);

	put_be64(header, OPTION_REPLY_MAGIC);
	put_be32(header + 8, handshake->option);
	put_be32(header + 12, type);
	put_be32(header + 16, (uint32_t)data_bytes);
	return header + 20;
}

static void reply_error(struct handshake *handshake, uint32_t type, const char *message)
{
	size_t length = strlen(message);

	memcpy(reply(handshake, type, length), message, length);
}

static void reply_number_and_text(struct handshake *handshake, uint32_t type, uint32_t number,
				  const char *text, size_t length)
{
	uint8_t *data = reply(handshake, type, 4 + length);

	put_be32(data, number);
	memcpy(data + 4, text, length);
}

static void expect(struct handshake *handshake, enum handshake_state state, uint32_t bytes)
{
	handshake->state = state;
	handshake->wanted_bytes = bytes;
	handshake->received_bytes = 0;
}

static void end(struct handshake *handshake, const char *complaint)
{
	handshake->complaint = complaint;
	expect(handshake, HANDSHAKE_ENDED, 0);
}

static void put_size_and_flags(const struct handshake *handshake, uint8_t *field)
{
	put_be64(field, handshake->info->size_bytes);
	/* Nothing is cached, and a flush covers the whole LUN. */
	put_be16(field + 8, wire_export_flags(handshake->info) | WIRE_CAN_MULTI_CONN);
}

/* Returns false, having answered, unless all of the option was read and it names the export. */
static bool check_option(struct handshake *handshake, const struct reader *reader,
			 struct string name)
{
	if (reader->overran || reader->left > 0)
		reply_error(handshake, REPLY_INVALID, "the option's lengths do not add up");
	else if (!names_export(handshake, name))
		reply_error(handshake, REPLY_UNKNOWN_EXPORT,
			    "no such export; give the volume's name, or none");
	else
		return true;
	return false;
}

static void answer_export_name(struct handshake *handshake, const struct reader *reader)
{
	if (!names_export(handshake, (struct string){ reader->next, reader->left })) {
		end(handshake, "asked for an export that is not there");
		return;
	}
	size_t padding = handshake->omit_padding ? 0 : OLD_PADDING_BYTES;

	put_size_and_flags(handshake, extend_output(handshake, 10 + padding));
	expect(handshake, HANDSHAKE_AGREED, 0);
}

static void answer_list(struct handshake *handshake)
{
	size_t length = strnlen(handshake->export_name, HANDSHAKE_NAME_BYTES_MAX);

	reply_number_and_text(handshake, REPLY_SERVER, (uint32_t)length, handshake->export_name,
			      length);
	reply(handshake, REPLY_ACK, 0);
}

static void answer_info(struct handshake *handshake, struct reader *reader)
{
	const struct volume_info *info = handshake->info;
	struct string name = take_string(reader);
	const uint8_t *count = take(reader, 2);

	take(reader, count ? 2 * (size_t)get_be16(count) : 0);
	if (!check_option(handshake, reader, name))
		return;

	uint8_t *data = reply(handshake, REPLY_INFO, 12);
	uint32_t preferred = MAX(MAX(info->physical_block_size, info->block_size), 4096);

	put_be16(data, INFO_EXPORT);
	put_size_and_flags(handshake, data + 2);
	data = reply(handshake, REPLY_INFO, 14);
	put_be16(data, INFO_BLOCK_SIZE);
	put_be32(data + 2, info->block_size);
	put_be32(data + 6, MIN(preferred, 64 * KIB));
	/* The protocol's floor. What the volume cannot take whole is served in pieces. */
	put_be32(data + 10, (uint32_t)MAX(wire_piece_limit(info), MIB));
	reply(handshake, REPLY_ACK, 0);
	if (handshake->option == OPTION_GO)
		expect(handshake, HANDSHAKE_AGREED, 0);
}

static void answer_meta_context(struct handshake *handshake, struct reader *reader)
{
	bool listing = handshake->option == OPTION_LIST_META_CONTEXT;
	struct string name = take_string(reader);
	uint32_t count = take_be32(reader);
	bool matches = listing && count == 0;

	for (uint32_t i = 0; i < count && !reader->overran; i++) {
		struct string query = take_string(reader);

		matches |= string_is(query, ALLOCATION_CONTEXT) ||
			   (listing && string_is(query, "base:"));
	}
	if (!listing) {
		handshake->terms.allocation_context = false;
		if (!handshake->terms.structured_replies) {
			reply_error(handshake, REPLY_INVALID, "ask for structured replies first");
			return;
		}
	}
	if (!check_option(handshake, reader, name))
		return;
	if (matches)
		reply_number_and_text(handshake, REPLY_META_CONTEXT,
				      listing ? 0 : WIRE_ALLOCATION_CONTEXT, ALLOCATION_CONTEXT,
				      strlen(ALLOCATION_CONTEXT));
	if (!listing)
		handshake->terms.allocation_context = matches;
	reply(handshake, REPLY_ACK, 0);
}

static void answer_bare_option(struct handshake *handshake, const struct reader *reader)
{
	if (reader->left > 0) {
		reply_error(handshake, REPLY_INVALID, "this option takes no data");
	} else if (handshake->option == OPTION_LIST) {
		answer_list(handshake);
	} else {
		handshake->terms.structured_replies = true;
		reply(handshake, REPLY_ACK, 0);
	}
}

static void answer_option(struct handshake *handshake, uint32_t length)
{
	struct reader reader = { .next = handshake->input, .left = length };

	expect(handshake, HANDSHAKE_OPTION_HEADER, OPTION_HEADER_BYTES);
	if (length > sizeof(handshake->input)) {
		if (handshake->option == OPTION_EXPORT_NAME)
			end(handshake, "sent an export name that is too long");
		else
			reply_error(handshake, REPLY_TOO_BIG, "the option is too long");
		return;
	}
	switch (handshake->option) {
	case OPTION_EXPORT_NAME:
		answer_export_name(handshake, &reader);
		break;
	case OPTION_ABORT:
		reply(handshake, REPLY_ACK, 0);
		end(handshake, NULL);
		break;
	case OPTION_LIST:
	case OPTION_STRUCTURED_REPLY:
		answer_bare_option(handshake, &reader);
		break;
	case OPTION_INFO:
	case OPTION_GO:
		answer_info(handshake, &reader);
		break;
	case OPTION_LIST_META_CONTEXT:
	case OPTION_SET_META_CONTEXT:
		answer_meta_context(handshake, &reader);
		break;
	default:
		reply(handshake, REPLY_UNSUPPORTED, 0);
		break;
	}
}

static void take_client_flags(struct handshake *handshake)
{
	uint32_t flags = get_be32(handshake->input);

	handshake->omit_padding = flags & NO_ZEROES;
	if (flags & ~(FIXED_NEWSTYLE | NO_ZEROES))
		end(handshake, "does not speak NBD's newstyle handshake");
	else
		expect(handshake, HANDSHAKE_OPTION_HEADER, OPTION_HEADER_BYTES);
}

static void take_option_header(struct handshake *handshake)
{
	uint32_t length = get_be32(handshake->input + 12);

	handshake->option = get_be32(handshake->input + 8);
	if (get_be64(handshake->input) != OPTION_MAGIC)
		end(handshake, "sent something that is not an option");
	else if (length > MIB)
		end(handshake, "sent an option of more than 1 MiB");
	else if (length == 0)
		answer_option(handshake, 0);
	else
		expect(handshake, HANDSHAKE_OPTION_DATA, length);
}

void handshake_init(struct handshake *handshake, const char *export_name,
		    const struct volume_info *info)
{
	*handshake = (struct handshake){ .export_name = export_name, .info = info };
	memcpy(extend_output(handshake, 16), GREETING_MAGIC, 16);
	put_be16(extend_output(handshake, 2), FIXED_NEWSTYLE | NO_ZEROES);
	expect(handshake, HANDSHAKE_CLIENT_FLAGS, 4);
}

size_t handshake_input(struct handshake *handshake, uint8_t **buffer)
{
	/* An option that is too long wraps around, and is refused once it has all come. */
	size_t position = handshake->received_bytes % sizeof(handshake->input);

	*buffer = handshake->input + position;
	return MIN(handshake->wanted_bytes - handshake->received_bytes,
		   sizeof(handshake->input) - position);
}

void handshake_advance(struct handshake *handshake, size_t bytes)
{
	handshake->output_bytes = 0;
	handshake->received_bytes += (uint32_t)bytes;
	if (handshake->received_bytes < handshake->wanted_bytes)
		return;
	switch (handshake->state) {
	case HANDSHAKE_CLIENT_FLAGS:
		take_client_flags(handshake);
		break;
	case HANDSHAKE_OPTION_HEADER:
		take_option_header(handshake);
		break;
	case HANDSHAKE_OPTION_DATA:
		answer_option(handshake, handshake->wanted_bytes);
		break;
	case HANDSHAKE_AGREED:
	case HANDSHAKE_ENDED:
		break;
	}
}
