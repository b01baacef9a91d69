/* Encodes and decodes the headers and trailers of FPDUs. */
#include "fpdu.h"

#include <isa-l/crc.h>

#include "base/bytes.h"

#define LENGTH_BYTES 2U
#define TERMINATE_HEADER_BYTES (FPDU_UNTAGGED_HEADER_BYTES + 4)

#define DDP_TAGGED 0x80
#define DDP_LAST 0x40
#define DDP_VERSION_MASK 0x03
#define DDP_VERSION 0x01
#define RDMAP_VERSION_MASK 0xc0
#define RDMAP_VERSION 0x40
#define RDMAP_OPCODE_MASK 0x0f

#define TERMINATE_QUOTES_LENGTH 0x80
#define TERMINATE_QUOTES_DDP 0x40
#define TERMINATE_QUOTES_RDMAP 0x20

enum field_offset {
	AT_DDP_CONTROL = 2,
	AT_RDMAP_CONTROL = 3,
	AT_TAGGED_SINK = 4,
	AT_INVALIDATE_KEY = 4,
	AT_QUEUE = 8,
	AT_MSN = 12,
	AT_MESSAGE_OFFSET = 16,
	AT_READ_SINK = 20,
	AT_READ_BYTES = 32,
	AT_READ_SOURCE = 36,
	AT_TERMINATE_CODE = 20,
	AT_TERMINATE_QUOTES = 22,
};

static bool is_tagged(enum rdmap_opcode opcode)
{
	return opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE;
}

static uint32_t queue_number(enum rdmap_opcode opcode)
{
	if (opcode == RDMAP_TERMINATE)
		return 2;
	return opcode == RDMAP_READ_REQUEST ? 1 : 0;
}

static struct remote_buffer get_buffer(const uint8_t *field)
{
	return (struct remote_buffer){ .key = get_be32(field), .address = get_be64(field + 4) };
}

static void put_buffer(uint8_t *field, struct remote_buffer buffer)
{
	put_be32(field, buffer.key);
	put_be64(field + 4, buffer.address);
}

uint32_t fpdu_header_bytes(enum rdmap_opcode opcode)
{
	if (is_tagged(opcode))
		return FPDU_TAGGED_HEADER_BYTES;
	if (opcode == RDMAP_READ_REQUEST)
		return FPDU_HEADER_BYTES_MAX;
	return opcode == RDMAP_TERMINATE ? TERMINATE_HEADER_BYTES : FPDU_UNTAGGED_HEADER_BYTES;
}

enum terminate_code fpdu_decode_prefix(const uint8_t *bytes, struct fpdu *fpdu)
{
	uint32_t length = LENGTH_BYTES + get_be16(bytes);
	uint8_t ddp = bytes[AT_DDP_CONTROL];
	bool tagged = ddp & DDP_TAGGED;
	enum rdmap_opcode opcode = bytes[AT_RDMAP_CONTROL] & RDMAP_OPCODE_MASK;

	if ((ddp & DDP_VERSION_MASK) != DDP_VERSION)
		return tagged ? TERMINATE_DDP_TAGGED_VERSION : TERMINATE_DDP_UNTAGGED_VERSION;
	if ((bytes[AT_RDMAP_CONTROL] & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return TERMINATE_RDMAP_VERSION;
	if (opcode > RDMAP_TERMINATE || tagged != is_tagged(opcode))
		return TERMINATE_RDMAP_OPCODE;
	if (length < fpdu_header_bytes(opcode))
		return TERMINATE_RDMAP_MALFORMED;

	/* Every message wakes us, so a request to be woken says nothing. */
	if (opcode == RDMAP_SEND_SOLICITED)
		opcode = RDMAP_SEND;
	if (opcode == RDMAP_SEND_SOLICITED_INVALIDATE)
		opcode = RDMAP_SEND_INVALIDATE;
	*fpdu = (struct fpdu){
		.opcode = opcode,
		.last = ddp & DDP_LAST,
		.payload_bytes = length - fpdu_header_bytes(opcode),
	};
	return TERMINATE_NONE;
}

enum terminate_code fpdu_decode_header(const uint8_t *bytes, struct fpdu *fpdu)
{
	if (is_tagged(fpdu->opcode)) {
		fpdu->sink = get_buffer(bytes + AT_TAGGED_SINK);
		return TERMINATE_NONE;
	}
	fpdu->invalidate_key = get_be32(bytes + AT_INVALIDATE_KEY);
	fpdu->msn = get_be32(bytes + AT_MSN);
	fpdu->offset = get_be32(bytes + AT_MESSAGE_OFFSET);
	if (get_be32(bytes + AT_QUEUE) != queue_number(fpdu->opcode))
		return TERMINATE_DDP_QUEUE;

	if (fpdu->opcode == RDMAP_TERMINATE)
		fpdu->terminate_code = get_be16(bytes + AT_TERMINATE_CODE);
	if (fpdu->opcode == RDMAP_READ_REQUEST) {
		fpdu->sink = get_buffer(bytes + AT_READ_SINK);
		fpdu->read_bytes = get_be32(bytes + AT_READ_BYTES);
		fpdu->source = get_buffer(bytes + AT_READ_SOURCE);
		if (fpdu->payload_bytes || !fpdu->last)
			return TERMINATE_RDMAP_MALFORMED;
	}
	return TERMINATE_NONE;
}

uint32_t fpdu_encode_header(const struct fpdu *fpdu, uint8_t *bytes)
{
	uint32_t header_bytes = fpdu_header_bytes(fpdu->opcode);
	bool tagged = is_tagged(fpdu->opcode);

	put_be16(bytes, (uint16_t)(header_bytes - LENGTH_BYTES + fpdu->payload_bytes));
	bytes[AT_DDP_CONTROL] =
		(uint8_t)((tagged ? DDP_TAGGED : 0) | (fpdu->last ? DDP_LAST : 0) | DDP_VERSION);
	bytes[AT_RDMAP_CONTROL] = (uint8_t)(RDMAP_VERSION | fpdu->opcode);
	if (tagged) {
		put_buffer(bytes + AT_TAGGED_SINK, fpdu->sink);
		return header_bytes;
	}
	put_be32(bytes + AT_INVALIDATE_KEY, fpdu->invalidate_key);
	put_be32(bytes + AT_QUEUE, queue_number(fpdu->opcode));
	put_be32(bytes + AT_MSN, fpdu->msn);
	put_be32(bytes + AT_MESSAGE_OFFSET, fpdu->offset);
	if (fpdu->opcode == RDMAP_TERMINATE)
		put_be32(bytes + AT_TERMINATE_CODE, (uint32_t)fpdu->terminate_code << 16);
	if (fpdu->opcode == RDMAP_READ_REQUEST) {
		put_buffer(bytes + AT_READ_SINK, fpdu->sink);
		put_be32(bytes + AT_READ_BYTES, fpdu->read_bytes);
		put_buffer(bytes + AT_READ_SOURCE, fpdu->source);
	}
	return header_bytes;
}

uint32_t fpdu_crc_add(uint32_t crc, const void *bytes, size_t length)
{
	return length ? crc32_iscsi((unsigned char *)bytes, (int)length, crc) : crc;
}

/* The CRC covers the padding, and is the one field that is little-endian. */
static uint32_t crc_field(uint32_t crc, const uint8_t *padding, uint32_t padding_bytes)
{
	return htole32(~fpdu_crc_add(crc, padding, padding_bytes));
}

uint32_t fpdu_encode_trailer(uint32_t payload_bytes, bool use_crc, uint32_t crc, uint8_t *bytes)
{
	uint32_t padding_bytes = fpdu_trailer_bytes(payload_bytes) - FPDU_CRC_BYTES;
	uint32_t field = 0;

	memcpy(bytes, &field, sizeof(field));
	if (use_crc)
		field = crc_field(crc, bytes, padding_bytes);
	memcpy(bytes + padding_bytes, &field, sizeof(field));
	return padding_bytes + FPDU_CRC_BYTES;
}

bool fpdu_trailer_matches(uint32_t payload_bytes, uint32_t crc, const uint8_t *bytes)
{
	uint32_t padding_bytes = fpdu_trailer_bytes(payload_bytes) - FPDU_CRC_BYTES;
	uint32_t field = crc_field(crc, bytes, padding_bytes);

	return memcmp(bytes + padding_bytes, &field, sizeof(field)) == 0;
}

uint32_t fpdu_encode_terminate(enum terminate_code code, const struct fpdu *culprit, bool use_crc,
			       uint8_t bytes[FPDU_TERMINATE_BYTES_MAX])
{
	struct fpdu fpdu = {
		.opcode = RDMAP_TERMINATE,
		.last = true,
		.msn = 1,
		.terminate_code = (uint16_t)code,
	};

	if (culprit)
		fpdu.payload_bytes = fpdu_encode_header(culprit, bytes + TERMINATE_HEADER_BYTES);

	uint32_t length = fpdu_encode_header(&fpdu, bytes) + fpdu.payload_bytes;

	if (culprit)
		bytes[AT_TERMINATE_QUOTES] =
			TERMINATE_QUOTES_LENGTH | TERMINATE_QUOTES_DDP |
			(culprit->opcode == RDMAP_READ_REQUEST ? TERMINATE_QUOTES_RDMAP : 0);
	return length + fpdu_encode_trailer(fpdu.payload_bytes, use_crc,
					    fpdu_crc_add(FPDU_CRC_SEED, bytes, length),
					    bytes + length);
}
