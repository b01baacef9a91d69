/* READ, WRITE and SYNCHRONIZE CACHE, with or without protection information. */
#include <errno.h>

#include "base/log.h"
#include "operation.h"
#include "scsi/codes.h"
#include "tuples.h"

#define TUPLES_BYTES_MAX (TRANSFER_BYTES_MAX / 512 * PROTECTION_BYTES)

bool range_decode(struct request *request)
{
	const uint8_t *cdb = request->cdb;
	uint64_t capacity = request->unit->blocks;

	switch (cdb_bytes(cdb[0])) {
	case 6:
		request->lba = get_be24(cdb + 1);
		request->blocks = cdb[4] ? cdb[4] : 256;
		break;
	case 10:
		request->lba = get_be32(cdb + 2);
		request->blocks = get_be16(cdb + 7);
		break;
	case 12:
		request->lba = get_be32(cdb + 2);
		request->blocks = get_be32(cdb + 6);
		break;
	default:
		request->lba = get_be64(cdb + 2);
		request->blocks = get_be32(cdb + 10);
	}
	return (request->lba <= capacity && request->blocks <= capacity - request->lba) ||
	       request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_LBA_OUT_OF_RANGE);
}

bool protect_field_decode(struct request *request)
{
	enum { NONE = 0, CHECKED = 1, UNCHECKED = 3, CHECKED_TOO = 5 };
	unsigned int field = request->cdb[1] >> 5;

	request->with_tuples = field != NONE;
	request->checks_tuples = field != UNCHECKED;
	if (field == NONE || (request->unit->is_protected &&
			      (field == CHECKED || field == UNCHECKED || field == CHECKED_TOO)))
		return true;
	return request_refuse_cdb(request);
}

bool transfer_decode(struct request *request)
{
	uint32_t size = request->unit->block_size;

	if (!protect_field_decode(request) || !range_decode(request))
		return false;
	if (request->blocks * size > TRANSFER_BYTES_MAX)
		return request_refuse_cdb(request);
	request->force_unit_access =
		cdb_bytes(request->cdb[0]) > 6 && request->cdb[1] & SCSI_FLAG_FUA;
	request->direction =
		request->operation->class == CLASS_WRITES ? SCSI_TO_TARGET : SCSI_FROM_TARGET;
	request->transfer_bytes =
		(uint32_t)request->blocks * (size + (request->with_tuples ? PROTECTION_BYTES : 0));
	request->buffer_bytes = request->transfer_bytes;
	return true;
}

static uint64_t offset_bytes(const struct request *request)
{
	return request->lba * request->unit->block_size;
}

static size_t data_bytes(const struct request *request)
{
	return request->blocks * request->unit->block_size;
}

bool request_check_tuple(struct request *request, const uint8_t *block, uint64_t lba,
			 const uint8_t *tuple)
{
	const struct unit *unit = request->unit;
	enum scsi_sense_code code = protection_verify(block, unit->block_size, lba, tuple);

	if (code == ASC_NONE || !request->checks_tuples)
		return true;
	log_error(unit->path, "block %ju fails its %s check %s", (uintmax_t)lba,
		  code == ASC_GUARD_CHECK_FAILED ? "guard" : "reference tag",
		  request->direction == SCSI_TO_TARGET
			  ? "as it arrived, and was not written"
			  : "on disk; writing it again mends it. If another program changed the "
			    "image, remove its " TUPLES_SUFFIX " file and restart");
	request_fail(request, SENSE_ABORTED_COMMAND, code);
	request->sense.has_information = true;
	request->sense.information = lba;
	return false;
}

enum request_step read_start(struct request *request)
{
	struct unit *unit = request->unit;

	if (!request->blocks || (!unit->is_protected && !request->force_unit_access &&
				 store_try_read(&unit->data, request->buffer, data_bytes(request),
						offset_bytes(request))))
		return REQUEST_DONE;
	return REQUEST_RUN;
}

static int verify_stored_blocks(struct request *request)
{
	uint32_t size = request->unit->block_size, count = (uint32_t)request->blocks;
	uint8_t tuples[TUPLES_BYTES_MAX];
	uint64_t first = request->lba;
	int error = tuples_read(request->unit, first, count, tuples);

	for (uint32_t i = 0; i < count && !error; i++) {
		if (!request_check_tuple(request, request->buffer + i * size, first + i,
					 tuples + i * PROTECTION_BYTES))
			return 0;
	}
	/* From the last, so that no block is overwritten before it has moved. */
	for (uint32_t i = count; request->with_tuples && !error && i-- > 0;) {
		uint8_t *place = request->buffer + i * (size + PROTECTION_BYTES);

		memmove(place, request->buffer + i * size, size);
		memcpy(place + size, tuples + i * PROTECTION_BYTES, PROTECTION_BYTES);
	}
	return error;
}

void read_run(struct request *request)
{
	struct unit *unit = request->unit;
	int error = request->force_unit_access ? unit_flush(unit) : 0;

	if (!error)
		error = store_read(&unit->data, request->buffer, data_bytes(request),
				   offset_bytes(request));
	if (!error && unit->is_protected)
		error = verify_stored_blocks(request);
	if (!error)
		return;
	log_error(unit->path, "cannot read at byte %ju: %s", (uintmax_t)offset_bytes(request),
		  error == -ENODATA ? "the file has been cut short" : strerror(-error));
	request_fail(request, SENSE_MEDIUM_ERROR, ASC_READ_ERROR);
}

enum request_step write_start(struct request *request)
{
	struct unit *unit = request->unit;

	if (!request->blocks)
		return REQUEST_DONE;
	if (request->force_unit_access || unit->is_protected)
		return REQUEST_RUN;
	if (store_try_write(&unit->data, request->buffer, data_bytes(request),
			    offset_bytes(request)))
		return REQUEST_DONE;
	return REQUEST_RUN_IN_ORDER;
}

/* Leaves the blocks side by side in the buffer. Returns false if one fails its check. */
static bool gather_tuples(struct request *request, uint8_t *tuples)
{
	uint32_t size = request->unit->block_size;

	for (uint32_t i = 0; i < request->blocks; i++, tuples += PROTECTION_BYTES) {
		const uint8_t *arrived = request->buffer + i * (size + PROTECTION_BYTES);
		uint8_t *block = request->buffer + i * size;

		if (!request->with_tuples) {
			protection_generate(block, size, request->lba + i, tuples);
			continue;
		}
		if (!request_check_tuple(request, arrived, request->lba + i, arrived + size))
			return false;
		memcpy(tuples, arrived + size, PROTECTION_BYTES);
		memmove(block, arrived, size);
	}
	return true;
}

void request_end_write(struct request *request, int error)
{
	if (!error)
		return;
	log_error(request->unit->path, "cannot write: %s", strerror(-error));
	if (error == -ENOSPC || error == -EDQUOT || error == -EFBIG)
		request_fail(request, SENSE_DATA_PROTECT, ASC_OUT_OF_SPACE);
	else
		request_fail(request, SENSE_MEDIUM_ERROR, ASC_WRITE_ERROR);
}

void write_run(struct request *request)
{
	struct unit *unit = request->unit;
	uint8_t tuples[TUPLES_BYTES_MAX];
	int error;

	if (unit->is_protected && !gather_tuples(request, tuples))
		return;
	error = store_write(&unit->data, request->buffer, data_bytes(request),
			    offset_bytes(request));
	if (!error && unit->is_protected)
		error = tuples_write(unit, request->lba, (uint32_t)request->blocks, tuples);
	if (!error && request->force_unit_access)
		error = unit_flush(unit);
	request_end_write(request, error);
}

void flush_run(struct request *request)
{
	int error = unit_flush(request->unit);

	if (!error)
		return;
	log_error(request->unit->path,
		  "cannot flush: %s; writes may have been lost, so flushes fail until a restart",
		  strerror(-error));
	request_fail(request, SENSE_MEDIUM_ERROR, ASC_WRITE_ERROR);
}
