/* INQUIRY: the standard data and the pages of vital product data (SPC-4 and SBC-3). */
#include <stdio.h>

#include "base/build.h"
#include "operation.h"
#include "scsi/codes.h"

#define WANTS_PAGE 0x01
#define NO_UNIT 0x7f
#define STANDARD_BYTES 96U
#define PAGE_HEADER_BYTES 4U
#define FIXED_PAGE_BYTES 64U

/* Initiators know by this vendor that our fences wait for the disk. */
#define VENDOR_AND_PRODUCT "ISERATT iser-target     "

static size_t standard_data(const struct request *request, uint8_t *data)
{
	enum { SPC_4 = 6, HIERARCHICAL_FORMAT_2 = 0x12, QUEUES_COMMANDS = 0x02 };
	/* SAM-5, iSCSI, SPC-4 and SBC-3. */
	static const uint16_t versions[] = { 0x00a0, 0x0960, 0x0460, 0x04c0 };
	char names[sizeof(VENDOR_AND_PRODUCT) + 4];

	data[0] = request->unit ? 0 : NO_UNIT;
	data[2] = SPC_4;
	data[3] = HIERARCHICAL_FORMAT_2;
	data[4] = STANDARD_BYTES - 5;
	data[5] = request->unit && request->unit->is_protected;
	data[7] = QUEUES_COMMANDS;
	snprintf(names, sizeof(names), VENDOR_AND_PRODUCT "%-4.3s", ISER_ATTACH_VERSION);
	memcpy(data + 8, names, sizeof(names) - 1);
	for (size_t i = 0; i < ARRAY_LENGTH(versions); i++)
		put_be16(data + 58 + 2 * i, versions[i]);
	return STANDARD_BYTES;
}

/* Each of these fills a page, all but its header, and returns its whole length. */

static size_t supported_pages(const struct unit *unit, uint8_t *page);

static size_t serial_page(const struct unit *unit, uint8_t *page)
{
	size_t length = strnlen(unit->serial, sizeof(unit->serial));

	memcpy(page + PAGE_HEADER_BYTES, unit->serial, length);
	return PAGE_HEADER_BYTES + length;
}

static size_t designators_page(const struct unit *unit, uint8_t *page)
{
	enum { BINARY = 1, ASCII = 2, T10_VENDOR = 1, NAA = 3, NAA_LOCAL = 0x30, VENDOR_BYTES = 8 };
	uint8_t *naa = page + PAGE_HEADER_BYTES, *vendor = naa + 12;
	size_t length = strnlen(unit->serial, sizeof(unit->serial));

	/* The locally assigned format, since the others need an IEEE company identifier. */
	naa[0] = BINARY;
	naa[1] = NAA;
	naa[3] = 8;
	memcpy(naa + 4, unit->identity, 8);
	naa[4] = (uint8_t)(NAA_LOCAL | (naa[4] & 0x0f));

	vendor[0] = ASCII;
	vendor[1] = T10_VENDOR;
	vendor[3] = (uint8_t)(VENDOR_BYTES + length);
	memcpy(vendor + 4, VENDOR_AND_PRODUCT, VENDOR_BYTES);
	memcpy(vendor + 4 + VENDOR_BYTES, unit->serial, length);
	return (size_t)(vendor - page) + 4 + vendor[3];
}

static size_t extended_page(const struct unit *unit, uint8_t *page)
{
	enum { CHECKS_GUARD_AND_REFERENCE = 0x05, SIMPLE_TASKS = 0x01, VOLATILE_CACHE = 0x01 };

	page[4] = unit->is_protected ? CHECKS_GUARD_AND_REFERENCE : 0;
	page[5] = SIMPLE_TASKS;
	page[6] = VOLATILE_CACHE;
	return FIXED_PAGE_BYTES;
}

static size_t limits_page(const struct unit *unit, uint8_t *page)
{
	enum { WRITE_SAME_NEEDS_A_COUNT = 0x01, ALIGNMENT_VALID = 0x80 };
	uint32_t physical = PHYSICAL_BLOCK_BYTES / unit->block_size;

	page[4] = WRITE_SAME_NEEDS_A_COUNT;
	put_be16(page + 6, (uint16_t)physical);
	put_be32(page + 8, TRANSFER_BYTES_MAX / unit->block_size);
	put_be32(page + 20, (uint32_t)(UNMAP_BYTES_MAX / unit->block_size));
	put_be32(page + 24, UNMAP_DESCRIPTORS_MAX);
	put_be32(page + 28, physical);
	page[32] = ALIGNMENT_VALID;
	put_be64(page + 36, WRITE_SAME_BLOCKS_MAX);
	return FIXED_PAGE_BYTES;
}

static size_t characteristics_page(const struct unit *unit, uint8_t *page)
{
	enum { DOES_NOT_ROTATE = 1 };

	put_be16(page + 4, DOES_NOT_ROTATE);
	return FIXED_PAGE_BYTES;
}

static size_t provisioning_page(const struct unit *unit, uint8_t *page)
{
	enum { UNMAP = 0x80, WRITE_SAME_16 = 0x40, WRITE_SAME_10 = 0x20, READS_ZEROS = 0x04 };
	enum { THIN = 2 };

	page[5] = UNMAP | WRITE_SAME_16 | WRITE_SAME_10 | READS_ZEROS;
	page[6] = THIN;
	return 8;
}

static const struct {
	uint8_t code;
	size_t (*fill)(const struct unit *unit, uint8_t *page);
} pages[] = {
	{ SCSI_VPD_SUPPORTED, supported_pages },
	{ SCSI_VPD_SERIAL, serial_page },
	{ SCSI_VPD_DESIGNATORS, designators_page },
	{ SCSI_VPD_EXTENDED_INQUIRY, extended_page },
	{ SCSI_VPD_BLOCK_LIMITS, limits_page },
	{ SCSI_VPD_CHARACTERISTICS, characteristics_page },
	{ SCSI_VPD_PROVISIONING, provisioning_page },
};

static size_t supported_pages(const struct unit *unit, uint8_t *page)
{
	for (size_t i = 0; i < ARRAY_LENGTH(pages); i++)
		page[PAGE_HEADER_BYTES + i] = pages[i].code;
	return PAGE_HEADER_BYTES + ARRAY_LENGTH(pages);
}

bool inquiry_decode(struct request *request)
{
	const uint8_t *cdb = request->cdb;

	if (!(cdb[1] & WANTS_PAGE) && cdb[2])
		return request_refuse_cdb(request);
	if (cdb[1] & WANTS_PAGE && !request->unit)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_LUN_NOT_SUPPORTED);
	return request_expect_answer(request, get_be16(cdb + 3), ANSWER_BYTES_MAX);
}

enum request_step inquiry_start(struct request *request)
{
	uint8_t *page = request->buffer;

	if (!(request->cdb[1] & WANTS_PAGE))
		return request_answer(request, standard_data(request, page));
	for (size_t i = 0; i < ARRAY_LENGTH(pages); i++) {
		if (pages[i].code == request->cdb[2]) {
			size_t length = pages[i].fill(request->unit, page);

			page[1] = pages[i].code;
			put_be16(page + 2, (uint16_t)(length - PAGE_HEADER_BYTES));
			return request_answer(request, length);
		}
	}
	request_refuse_cdb(request);
	return REQUEST_DONE;
}
