/*
 * One frame of an open connection: MPA's length, the DDP (RFC 5041) and RDMAP (RFC 5040) headers,
 * a payload, padding and a CRC. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "provider.h"
#include "terminate.h"

/* Headers as counted here include MPA's length, and all of a Read Request. */
#define FPDU_PREFIX_BYTES 4U
#define FPDU_TAGGED_HEADER_BYTES 16U
#define FPDU_UNTAGGED_HEADER_BYTES 20U
#define FPDU_HEADER_BYTES_MAX 48U
#define FPDU_CRC_BYTES 4U
#define FPDU_TRAILER_BYTES_MAX (3 + FPDU_CRC_BYTES)
#define FPDU_TERMINATE_BYTES_MAX 80U
#define FPDU_CRC_SEED 0xffffffffU

enum rdmap_opcode {
	RDMAP_WRITE = 0,
	RDMAP_READ_REQUEST = 1,
	RDMAP_READ_RESPONSE = 2,
	RDMAP_SEND = 3,
	RDMAP_SEND_INVALIDATE = 4,
	RDMAP_SEND_SOLICITED = 5,
	RDMAP_SEND_SOLICITED_INVALIDATE = 6,
	RDMAP_TERMINATE = 7,
};

struct fpdu {
	enum rdmap_opcode opcode; /* a solicited Send decodes as the plain one */
	bool last;
	uint32_t payload_bytes;
	/* Where a Write or Read Response lands, or where a Read Request wants its response. */
	struct remote_buffer sink;
	/* The others are untagged. */
	uint32_t msn;
	uint32_t offset;
	uint32_t invalidate_key;
	struct remote_buffer source; /* of a Read Request */
	uint32_t read_bytes;
	uint16_t terminate_code;
};

uint32_t fpdu_header_bytes(enum rdmap_opcode opcode);

/* Every header is a whole number of words, so only the payload decides the padding. */
static inline uint32_t fpdu_trailer_bytes(uint32_t payload_bytes)
{
	return (-payload_bytes & 3) + FPDU_CRC_BYTES;
}

/* Checks the first FPDU_PREFIX_BYTES, which tell how long the header is. */
enum terminate_code fpdu_decode_prefix(const uint8_t *bytes, struct fpdu *fpdu);
/* Follows fpdu_decode_prefix(), once all of the header is there. */
enum terminate_code fpdu_decode_header(const uint8_t *bytes, struct fpdu *fpdu);
/* Returns the header's length. */
uint32_t fpdu_encode_header(const struct fpdu *fpdu, uint8_t *bytes);

uint32_t fpdu_crc_add(uint32_t crc, const void *bytes, size_t length);
/* @crc covers the header and payload. Without @use_crc the field is sent as zeros. */
uint32_t fpdu_encode_trailer(uint32_t payload_bytes, bool use_crc, uint32_t crc, uint8_t *bytes);
bool fpdu_trailer_matches(uint32_t payload_bytes, uint32_t crc, const uint8_t *bytes);

/* A whole Terminate, quoting the header of @culprit unless that is NULL. Returns its length. */
uint32_t fpdu_encode_terminate(enum terminate_code code, const struct fpdu *culprit, bool use_crc,
			       uint8_t bytes[FPDU_TERMINATE_BYTES_MAX]);
