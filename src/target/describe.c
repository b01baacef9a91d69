/* The commands that report a unit's modes and capacity, and the list of units. */
#include "operation.h"
#include "scsi/codes.h"

#define MODE_PAGE_CONTROL 0x0a
#define MODE_PAGE_ALL 0x3f
#define MODE_SUBPAGE_ALL 0xff
#define MODE_NO_DESCRIPTOR 0x08
#define MODE_LONG_DESCRIPTOR 0x10

enum mode_values { VALUES_CURRENT, VALUES_CHANGEABLE, VALUES_DEFAULT, VALUES_SAVED };

/* The write cache, which is the host's page cache, is on. */
static const uint8_t caching_page[20] = { SCSI_MODE_PAGE_CACHING, 18, 0x04 };
/* Commands may be reordered, and those that another initiator aborts end in TASK ABORTED. */
static const uint8_t control_page[12] = {
	MODE_PAGE_CONTROL, 10, 0, 0x10, 0, 0x40, [8] = 0xff, 0xff
};

bool mode_sense_decode(struct request *request)
{
	const uint8_t *cdb = request->cdb;
	unsigned int page = cdb[2] & MODE_PAGE_ALL;

	if (cdb[2] >> 6 == VALUES_SAVED)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_SAVING_NOT_SUPPORTED);
	if ((page != SCSI_MODE_PAGE_CACHING && page != MODE_PAGE_CONTROL &&
	     page != MODE_PAGE_ALL) ||
	    (cdb[3] && cdb[3] != MODE_SUBPAGE_ALL))
		return request_refuse_cdb(request);
	return request_expect_answer(request,
				     cdb[0] == SCSI_MODE_SENSE_6 ? cdb[4] : get_be16(cdb + 7),
				     ANSWER_BYTES_MAX);
}

static uint8_t put_block_descriptor(const struct request *request, uint8_t *at)
{
	const struct unit *unit = request->unit;

	if (request->cdb[1] & MODE_NO_DESCRIPTOR)
		return 0;
	if (request->cdb[1] & MODE_LONG_DESCRIPTOR) {
		put_be64(at, unit->blocks);
		put_be32(at + 12, unit->block_size);
		return 16;
	}
	put_be32(at, (uint32_t)MIN(unit->blocks, UINT32_MAX));
	put_be32(at + 4, unit->block_size);
	return 8;
}

static size_t put_mode_page(const struct request *request, const uint8_t *page, uint8_t *at)
{
	unsigned int wanted = request->cdb[2] & MODE_PAGE_ALL;
	size_t length = 2U + page[1];

	if (wanted != page[0] && wanted != MODE_PAGE_ALL)
		return 0;
	memcpy(at, page, request->cdb[2] >> 6 == VALUES_CHANGEABLE ? 2 : length);
	return length;
}

enum request_step mode_sense_start(struct request *request)
{
	enum { WRITE_PROTECTED = 0x80, HAS_FUA = 0x10 };
	bool is_short = request->cdb[0] == SCSI_MODE_SENSE_6;
	uint8_t *data = request->buffer;
	size_t length = is_short ? 4 : 8;
	uint8_t descriptor_bytes = put_block_descriptor(request, data + length);

	data[length - 1] = descriptor_bytes;
	data[is_short ? 2 : 3] = HAS_FUA | (request->unit->read_only ? WRITE_PROTECTED : 0);
	if (descriptor_bytes == 16)
		data[4] = 1;
	length += descriptor_bytes;
	length += put_mode_page(request, caching_page, data + length);
	length += put_mode_page(request, control_page, data + length);
	if (is_short)
		data[0] = (uint8_t)(length - 1);
	else
		put_be16(data, (uint16_t)(length - 2));
	return request_answer(request, length);
}

bool read_capacity_decode(struct request *request)
{
	if (request->cdb[0] == SCSI_READ_CAPACITY_10)
		return request_expect_answer(request, 8, 8);
	return request_expect_answer(request, get_be32(request->cdb + 10), 32);
}

enum request_step read_capacity_start(struct request *request)
{
	enum { THIN = 0x80, READS_ZEROS = 0x40 };
	const struct unit *unit = request->unit;
	uint8_t *data = request->buffer;

	if (request->cdb[0] == SCSI_READ_CAPACITY_10) {
		put_be32(data, (uint32_t)MIN(unit->blocks - 1, UINT32_MAX));
		put_be32(data + 4, unit->block_size);
		return REQUEST_DONE;
	}
	put_be64(data, unit->blocks - 1);
	put_be32(data + 8, unit->block_size);
	data[12] = unit->is_protected;
	data[13] = (uint8_t)__builtin_ctz(PHYSICAL_BLOCK_BYTES / unit->block_size);
	data[14] = THIN | READS_ZEROS;
	return REQUEST_DONE;
}

enum lun_selection { SELECT_ORDINARY, SELECT_WELL_KNOWN, SELECT_ALL };

bool report_luns_decode(struct request *request)
{
	if (request->cdb[2] > SELECT_ALL)
		return request_refuse_cdb(request);
	return request_expect_answer(request, get_be32(request->cdb + 6),
				     8 + request->device->lun_count * SCSI_LUN_BYTES);
}

enum request_step report_luns_start(struct request *request)
{
	unsigned int end = request->cdb[2] == SELECT_WELL_KNOWN ? 0 : request->device->lun_count;
	uint32_t bytes = 0;

	for (unsigned int lun = 0; lun < end; lun++) {
		if (request->nexus->units[lun].is_mapped) {
			scsi_lun_encode(lun, request->buffer + 8 + bytes);
			bytes += SCSI_LUN_BYTES;
		}
	}
	put_be32(request->buffer, bytes);
	request->nexus->luns_changed = false;
	return request_answer(request, 8 + bytes);
}
