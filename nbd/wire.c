/* NBD's transmission phase as bytes. */
#include "wire.h"

#include <errno.h>

#define SIMPLE_REPLY_BYTES 16U
#define CHUNK_HEADER_BYTES 20U
#define DESCRIPTOR_BYTES 8U
#define CHUNK_IS_LAST 1U
#define EXTENT_IS_ZERO_HOLE 3U

enum chunk_type { CHUNK_DATA = 1, CHUNK_BLOCK_STATUS = 5, CHUNK_ERROR = 32769 };

uint16_t wire_export_flags(const struct volume_info *info)
{
	unsigned int flags = WIRE_HAS_FLAGS | (info->rotational ? WIRE_ROTATIONAL : 0);

	if (info->read_only)
		return (uint16_t)(flags | WIRE_READ_ONLY);
	flags |= WIRE_CAN_FLUSH | WIRE_CAN_FUA | WIRE_CAN_WRITE_ZEROES | WIRE_CAN_FAST_ZERO;
	return (uint16_t)(flags | (info->can_trim ? WIRE_CAN_TRIM : 0));
}

bool wire_request_decode(const uint8_t bytes[WIRE_REQUEST_BYTES], struct wire_request *request)
{
	request->flags = get_be16(bytes + 4);
	request->command = get_be16(bytes + 6);
	request->cookie = get_be64(bytes + 8);
	request->offset = get_be64(bytes + 16);
	request->length = get_be32(bytes + 24);
	return get_be32(bytes) == WIRE_REQUEST_MAGIC;
}

static bool is_understood(const struct wire_request *request, const struct wire_terms *terms)
{
	unsigned int flags = request->flags & ~(unsigned int)WIRE_FUA;

	switch (request->command) {
	case WIRE_READ:
	case WIRE_WRITE:
	case WIRE_FLUSH:
	case WIRE_TRIM:
		return flags == 0;
	case WIRE_WRITE_ZEROES:
		return (flags & ~(unsigned int)(WIRE_NO_HOLE | WIRE_FAST_ZERO)) == 0;
	case WIRE_BLOCK_STATUS:
		return terms->allocation_context && (flags & ~(unsigned int)WIRE_ONE_EXTENT) == 0;
	default:
		return false;
	}
}

enum wire_error wire_request_check(const struct wire_request *request,
				   const struct wire_terms *terms, const struct volume_info *info)
{
	bool stores = request->command == WIRE_WRITE || request->command == WIRE_WRITE_ZEROES;
	bool has_payload = request->command == WIRE_WRITE || request->command == WIRE_READ;

	if (!is_understood(request, terms))
		return WIRE_EINVAL;
	if (request->command == WIRE_FLUSH)
		return WIRE_OK;
	if (info->read_only && (stores || request->command == WIRE_TRIM))
		return WIRE_EPERM;
	if (request->length == 0)
		return WIRE_EINVAL;
	/* The volume sees only pieces of a long request, too late to refuse the whole. */
	if (request->offset > info->size_bytes ||
	    request->length > info->size_bytes - request->offset)
		return stores ? WIRE_ENOSPC : WIRE_EINVAL;
	if (has_payload && request->length > WIRE_PAYLOAD_BYTES_MAX)
		return WIRE_EINVAL;
	if (stores && terms->whole_block_writes &&
	    (request->offset % info->block_size || request->length % info->block_size))
		return WIRE_EINVAL;
	/* Only deallocating is sure to be fast: otherwise the target writes every block. */
	if ((request->flags & WIRE_FAST_ZERO) &&
	    (!info->can_zero_fast || (request->flags & WIRE_NO_HOLE)))
		return WIRE_ENOTSUP;
	return WIRE_OK;
}

enum wire_error wire_error_from_volume(int error)
{
	switch (error) {
	case 0:
		return WIRE_OK;
	case -EROFS:
		return WIRE_EPERM;
	case -ENOSPC:
		return WIRE_ENOSPC;
	case -EINVAL:
	case -ERANGE:
		return WIRE_EINVAL;
	case -ESHUTDOWN:
		return WIRE_ESHUTDOWN;
	default:
		return WIRE_EIO;
	}
}

static uint8_t put_simple_reply(uint8_t *reply, const struct wire_request *request,
				enum wire_error error)
{
	put_be32(reply, WIRE_SIMPLE_REPLY_MAGIC);
	put_be32(reply + 4, error);
	put_be64(reply + 8, request->cookie);
	return SIMPLE_REPLY_BYTES;
}

/* Returns where the chunk's body goes. */
static uint8_t *put_chunk_header(uint8_t *reply, const struct wire_request *request,
				 enum chunk_type type, bool is_last, uint32_t body_bytes)
{
	put_be32(reply, WIRE_STRUCTURED_REPLY_MAGIC);
	put_be16(reply + 4, is_last ? CHUNK_IS_LAST : 0);
	put_be16(reply + 6, (uint16_t)type);
	put_be64(reply + 8, request->cookie);
	put_be32(reply + 16, body_bytes);
	return reply + CHUNK_HEADER_BYTES;
}

uint8_t wire_reply_result(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			  const struct wire_terms *terms, enum wire_error error)
{
	if (!terms->structured_replies || error == WIRE_OK)
		return put_simple_reply(reply, request, error);

	uint8_t *body = put_chunk_header(reply, request, CHUNK_ERROR, true, 6);

	put_be32(body, error);
	put_be16(body + 4, 0);
	return CHUNK_HEADER_BYTES + 6;
}

uint8_t wire_reply_data(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			const struct wire_terms *terms, uint32_t earlier_bytes, uint32_t bytes)
{
	if (!terms->structured_replies)
		return earlier_bytes ? 0 : put_simple_reply(reply, request, WIRE_OK);

	bool is_last = earlier_bytes + bytes == request->length;

	put_be64(put_chunk_header(reply, request, CHUNK_DATA, is_last, 8 + bytes),
		 request->offset + earlier_bytes);
	return CHUNK_HEADER_BYTES + 8;
}

uint8_t wire_reply_extents(uint8_t reply[WIRE_REPLY_BYTES_MAX], const struct wire_request *request,
			   struct io_extent *extents, uint32_t count, uint32_t *data_bytes)
{
	uint8_t *descriptor = (uint8_t *)extents;
	uint32_t left = request->length;

	*data_bytes = 0;
	for (uint32_t i = 0; i < count && left > 0; i++) {
		uint32_t length = (uint32_t)MIN(extents[i].length, left);
		uint32_t status = extents[i].is_hole ? EXTENT_IS_ZERO_HOLE : 0;

		put_be32(descriptor + *data_bytes, length);
		put_be32(descriptor + *data_bytes + 4, status);
		*data_bytes += DESCRIPTOR_BYTES;
		left -= length;
	}
	put_be32(put_chunk_header(reply, request, CHUNK_BLOCK_STATUS, true, 4 + *data_bytes),
		 WIRE_ALLOCATION_CONTEXT);
	return CHUNK_HEADER_BYTES + 4;
}
