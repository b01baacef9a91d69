/* iSER's own wire formats (RFC 7145), for both sides: private data, the header, and Hello. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "provider.h"

/* Every message starts with this many bytes. Hello and HelloReply are nothing more. */
#define ISER_HEADER_BYTES 28U
/* An iSCSI PDU follows the header, so its data segment starts here. */
#define ISER_PDU_HEADERS_BYTES (ISER_HEADER_BYTES + 48U)

/* Connection private data is a byte of these flags and three zeros. Both flags are negative. */
#define ISER_PRIVATE_BYTES 4U
#define ISER_PRIVATE_NO_ZERO_BASED 0x80U
#define ISER_PRIVATE_NO_INVALIDATE 0x40U

#define ISER_VERSION 10U

enum iser_opcode {
	ISER_OPCODE_PDU = 0x10,
	ISER_OPCODE_HELLO = 0x20,
	ISER_OPCODE_HELLO_REPLY = 0x30,
};

#define ISER_OPCODE_MASK 0xf0U
#define ISER_FLAG_WRITE_VALID 0x08U
#define ISER_FLAG_READ_VALID 0x04U
#define ISER_FLAG_REJECTED 0x01U

/* "Write" and "read" are SCSI's: the target RDMA Reads @write, and RDMA Writes @read. */
struct iser_header {
	bool write_valid;
	bool read_valid;
	/* The first byte that was not sent as immediate data, as Linux has it. */
	struct remote_buffer write;
	struct remote_buffer read;
};

struct iser_hello {
	uint8_t max_version;
	uint8_t min_version;
	uint16_t ird;
};

struct iser_hello_reply {
	bool rejected;
	uint8_t max_version;
	uint8_t version;
	uint16_t ord;
};

static inline void iser_private_encode(uint8_t data[ISER_PRIVATE_BYTES], bool invalidation)
{
	memset(data, 0, ISER_PRIVATE_BYTES);
	data[0] = ISER_PRIVATE_NO_ZERO_BASED | (invalidation ? 0 : ISER_PRIVATE_NO_INVALIDATE);
}

/*
 * InfiniBand and RoCE pad private data with zeros, so a peer that sent none would seem to accept
 * Send with Invalidate. Every peer that means it also sets the other flag.
 */
static inline bool iser_private_allows_invalidation(const uint8_t *data, size_t bytes)
{
	return bytes > 0 && (data[0] & (ISER_PRIVATE_NO_ZERO_BASED | ISER_PRIVATE_NO_INVALIDATE)) ==
				    ISER_PRIVATE_NO_ZERO_BASED;
}

/* May be none of enum iser_opcode. Each decoder below is for a message with its own opcode. */
static inline unsigned int iser_message_opcode(const uint8_t wire[ISER_HEADER_BYTES])
{
	return wire[0] & ISER_OPCODE_MASK;
}

static inline void iser_header_encode(uint8_t wire[ISER_HEADER_BYTES],
				      const struct iser_header *header)
{
	memset(wire, 0, ISER_HEADER_BYTES);
	wire[0] = ISER_OPCODE_PDU;
	if (header->write_valid) {
		wire[0] |= ISER_FLAG_WRITE_VALID;
		put_be32(wire + 4, header->write.key);
		put_be64(wire + 8, header->write.address);
	}
	if (header->read_valid) {
		wire[0] |= ISER_FLAG_READ_VALID;
		put_be32(wire + 16, header->read.key);
		put_be64(wire + 20, header->read.address);
	}
}

static inline struct iser_header iser_header_decode(const uint8_t wire[ISER_HEADER_BYTES])
{
	return (struct iser_header){
		.write_valid = wire[0] & ISER_FLAG_WRITE_VALID,
		.read_valid = wire[0] & ISER_FLAG_READ_VALID,
		.write = { .key = get_be32(wire + 4), .address = get_be64(wire + 8) },
		.read = { .key = get_be32(wire + 16), .address = get_be64(wire + 20) },
	};
}

static inline void iser_hello_encode(uint8_t wire[ISER_HEADER_BYTES],
				     const struct iser_hello *hello)
{
	memset(wire, 0, ISER_HEADER_BYTES);
	wire[0] = ISER_OPCODE_HELLO;
	wire[1] = (uint8_t)(hello->max_version << 4 | hello->min_version);
	put_be16(wire + 2, hello->ird);
}

static inline struct iser_hello iser_hello_decode(const uint8_t wire[ISER_HEADER_BYTES])
{
	return (struct iser_hello){
		.max_version = wire[1] >> 4,
		.min_version = wire[1] & 0x0f,
		.ird = get_be16(wire + 2),
	};
}

static inline void iser_hello_reply_encode(uint8_t wire[ISER_HEADER_BYTES],
					   const struct iser_hello_reply *reply)
{
	memset(wire, 0, ISER_HEADER_BYTES);
	wire[0] = ISER_OPCODE_HELLO_REPLY | (reply->rejected ? ISER_FLAG_REJECTED : 0);
	wire[1] = (uint8_t)(reply->max_version << 4 | reply->version);
	put_be16(wire + 2, reply->ord);
}

static inline struct iser_hello_reply iser_hello_reply_decode(const uint8_t wire[ISER_HEADER_BYTES])
{
	return (struct iser_hello_reply){
		.rejected = wire[0] & ISER_FLAG_REJECTED,
		.max_version = wire[1] >> 4,
		.version = wire[1] & 0x0f,
		.ord = get_be16(wire + 2),
	};
}
