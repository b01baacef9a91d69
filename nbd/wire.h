/* NBD's transmission phase as bytes: decoding and judging requests, encoding replies. No I/O. */
#pragma once

#include "base/bytes.h"
#include "queue/io.h"

#define WIRE_REQUEST_BYTES 28U
#define WIRE_REPLY_BYTES_MAX 28U
/* What a client that was told no limits may send, and the kernel's ceiling. */
#define WIRE_PAYLOAD_BYTES_MAX (32 * MIB)
#define WIRE_ALLOCATION_CONTEXT 1U

#define WIRE_REQUEST_MAGIC 0x25609513U
#define WIRE_SIMPLE_REPLY_MAGIC 0x67446698U
#define WIRE_STRUCTURED_REPLY_MAGIC 0x668e33efU

enum wire_command {
	WIRE_READ = 0,
	WIRE_WRITE = 1,
	WIRE_DISCONNECT = 2,
	WIRE_FLUSH = 3,
	WIRE_TRIM = 4,
	WIRE_WRITE_ZEROES = 6,
	WIRE_BLOCK_STATUS = 7,
};

enum wire_command_flag {
	WIRE_FUA = 1 << 0,
	WIRE_NO_HOLE = 1 << 1,
	WIRE_ONE_EXTENT = 1 << 3,
	WIRE_FAST_ZERO = 1 << 4,
};

enum wire_export_flag {
	WIRE_HAS_FLAGS = 1 << 0,
	WIRE_READ_ONLY = 1 << 1,
	WIRE_CAN_FLUSH = 1 << 2,
	WIRE_CAN_FUA = 1 << 3,
	WIRE_ROTATIONAL = 1 << 4,
	WIRE_CAN_TRIM = 1 << 5,
	WIRE_CAN_WRITE_ZEROES = 1 << 6,
	WIRE_CAN_MULTI_CONN = 1 << 8,
	WIRE_CAN_FAST_ZERO = 1 << 11,
};

enum wire_error {
	WIRE_OK = 0,
	WIRE_EPERM = 1,
	WIRE_EIO = 5,
	WIRE_EINVAL = 22,
	WIRE_ENOSPC = 28,
	WIRE_ENOTSUP = 95,
	WIRE_ESHUTDOWN = 108,
};

/* What a connection has agreed on. All false suits the kernel. */
struct wire_terms {
	bool structured_replies;
	bool allocation_context;
	/* Other workers write too, and a read-modify-write is safe only against its own. */
	bool whole_block_writes;
};

struct wire_request {
	uint64_t cookie;
	uint64_t offset;
	uint32_t length;
	uint16_t command;
	uint16_t flags;
};

/*
 * The longest request that is served whole. Every receive needs this much room in one run of pages,
 * so it is no more than covers the kernel's default.
 */
static inline uint32_t wire_piece_limit(const struct volume_info *info)
{
	return (uint32_t)MIN(info->max_request_bytes, 2 * MIB);
}

uint16_t wire_export_flags(const struct volume_info *info);

/* Returns false if these bytes are not a request, after which the stream means nothing. */
bool wire_request_decode(const uint8_t bytes[WIRE_REQUEST_BYTES], struct wire_request *request);

/* Why @request is refused, or WIRE_OK. */
enum wire_error wire_request_check(const struct wire_request *request,
				   const struct wire_terms *terms, const struct volume_info *info);

enum wire_error wire_error_from_volume(int error);

/* Each of these returns how much of @reply it filled. */

/* The last word on a request, with no data behind it. */
uint8_t wire_reply_result(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			  const struct wire_terms *terms, enum wire_error error);

/* What goes before @bytes of a read's data, of which @earlier_bytes have been sent already. */
uint8_t wire_reply_data(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			const struct wire_terms *terms, uint32_t earlier_bytes, uint32_t bytes);

/* Also rewrites @extents in place as descriptors, which take *@data_bytes. */
uint8_t wire_reply_extents(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			   struct io_extent *extents, uint32_t count, uint32_t *data_bytes);
