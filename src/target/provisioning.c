/* Thin provisioning: WRITE SAME, UNMAP and GET LBA STATUS. What is unmapped reads as zeros. */
#include "operation.h"
#include "scsi/codes.h"
#include "tuples.h"

#define LIST_HEADER_BYTES 8U
#define DESCRIPTOR_BYTES 16U
#define EXTENTS_MAX 1024U
#define FLAG_NO_DATA 0x01 /* the block to repeat is zeros, and is not sent */

static int zero_blocks(struct unit *unit, uint64_t lba, uint32_t blocks, bool deallocate)
{
	int error = store_zero(&unit->data, lba * unit->block_size,
			       (uint64_t)blocks * unit->block_size, deallocate);

	return error || !unit->is_protected ? error : tuples_zero(unit, lba, blocks);
}

bool write_same_decode(struct request *request)
{
	uint32_t size = request->unit->block_size;

	if (!protect_field_decode(request) || !range_decode(request))
		return false;
	if (!request->blocks || request->blocks > WRITE_SAME_BLOCKS_MAX)
		return request_refuse_cdb(request);
	if (request->cdb[1] & FLAG_NO_DATA)
		return !request->with_tuples || request_refuse_cdb(request);
	request->direction = SCSI_TO_TARGET;
	request->transfer_bytes = size + (request->with_tuples ? PROTECTION_BYTES : 0);
	request->buffer_bytes = request->transfer_bytes;
	return true;
}

void write_same_run(struct request *request)
{
	struct unit *unit = request->unit;
	const uint8_t *block = request->buffer;
	uint32_t size = unit->block_size, blocks = (uint32_t)request->blocks;
	int error;

	if (request->with_tuples &&
	    !request_check_tuple(request, block, request->lba, block + size))
		return;
	if (!request->transfer_bytes || is_all_zeros(block, size)) {
		error = zero_blocks(unit, request->lba, blocks, request->cdb[1] & SCSI_FLAG_UNMAP);
	} else {
		error = store_fill(&unit->data, block, size, request->lba * size,
				   request->blocks * size);
		if (!error && unit->is_protected)
			error = tuples_repeat(unit, request->lba, blocks, block);
	}
	request_end_write(request, error);
}

bool unmap_decode(struct request *request)
{
	request->direction = SCSI_TO_TARGET;
	request->transfer_bytes = get_be16(request->cdb + 7);
	request->buffer_bytes = request->transfer_bytes;
	if (request->transfer_bytes && request->transfer_bytes < LIST_HEADER_BYTES)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_PARAMETER_LIST_LENGTH);
	return true;
}

/* A descriptor that is cut short is ignored, as the standard asks. */
static uint32_t unmap_count(const struct request *request)
{
	if (!request->transfer_bytes)
		return 0;
	return MIN(get_be16(request->buffer + 2), request->transfer_bytes - LIST_HEADER_BYTES) /
	       DESCRIPTOR_BYTES;
}

static uint32_t unmap_range(const struct request *request, uint32_t index, uint64_t *lba)
{
	const uint8_t *descriptor = request->buffer + LIST_HEADER_BYTES + index * DESCRIPTOR_BYTES;

	*lba = get_be64(descriptor);
	return get_be32(descriptor + 8);
}

static bool unmap_is_valid(struct request *request)
{
	const struct unit *unit = request->unit;
	uint64_t lba, total = 0;

	for (uint32_t i = 0; i < unmap_count(request); i++) {
		uint32_t blocks = unmap_range(request, i, &lba);

		if (lba > unit->blocks || blocks > unit->blocks - lba)
			return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_LBA_OUT_OF_RANGE);
		total += blocks;
	}
	if (unmap_count(request) > UNMAP_DESCRIPTORS_MAX ||
	    total * unit->block_size > UNMAP_BYTES_MAX)
		return request_fail(request, SENSE_ILLEGAL_REQUEST,
				    ASC_INVALID_FIELD_IN_PARAMETERS);
	return true;
}

enum request_step unmap_start(struct request *request)
{
	return unmap_is_valid(request) ? REQUEST_RUN : REQUEST_DONE;
}

void unmap_run(struct request *request)
{
	int error = 0;

	for (uint32_t i = 0; i < unmap_count(request) && !error; i++) {
		uint64_t lba;
		uint32_t blocks = unmap_range(request, i, &lba);

		if (blocks)
			error = zero_blocks(request->unit, lba, blocks, true);
	}
	request_end_write(request, error);
}

bool lba_status_decode(struct request *request)
{
	request->lba = get_be64(request->cdb + 2);
	if (request->lba >= request->unit->blocks)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_LBA_OUT_OF_RANGE);
	request->blocks = request->unit->blocks - request->lba;
	return request_expect_answer(request, get_be32(request->cdb + 10),
				     LIST_HEADER_BYTES + EXTENTS_MAX * DESCRIPTOR_BYTES);
}

/* Where the extent at @lba ends. A block that is only partly a hole is mapped. */
static uint64_t extent_end(const struct unit *unit, uint64_t lba, bool *is_hole)
{
	uint32_t size = unit->block_size;
	uint64_t end = store_next_data(&unit->data, lba * size) / size;

	*is_hole = end > lba;
	return *is_hole ? end : MAX(store_next_hole(&unit->data, lba * size) / size, lba + 1);
}

void lba_status_run(struct request *request)
{
	uint64_t lba = request->lba, end = lba + request->blocks;
	uint32_t length = LIST_HEADER_BYTES;

	do {
		uint8_t *descriptor = request->buffer + length;
		bool is_hole;
		uint64_t next = extent_end(request->unit, lba, &is_hole);
		/* The count has 32 bits; this limit keeps what follows aligned. */
		uint32_t blocks = (uint32_t)MIN(MIN(next, end) - lba, UINT32_C(1) << 31);

		put_be64(descriptor, lba);
		put_be32(descriptor + 8, blocks);
		descriptor[12] = is_hole;
		lba += blocks;
		length += DESCRIPTOR_BYTES;
	} while (lba < end && length + DESCRIPTOR_BYTES <= request->transfer_bytes);
	put_be32(request->buffer, length - 4);
	request_answer(request, length);
}
