/* INQUIRY and its pages: what a disk is, and what it can do. */
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "scsi/answers.h"
#include "scsi_text.h"

enum designator_type {
	DESIGNATOR_T10 = 1,
	DESIGNATOR_EUI = 2,
	DESIGNATOR_NAA = 3,
	DESIGNATOR_PORT_GROUP = 5,
	DESIGNATOR_NAME = 8,
};

enum association { OF_THE_LUN = 0, OF_THE_PORT = 1 };

#define CODE_SET_BINARY 1

void scsi_text_copy(char *text, size_t size, const uint8_t *field, size_t length)
{
	length = strnlen((const char *)field, length);
	while (length > 0 && field[length - 1] == ' ')
		length--;
	while (length > 0 && *field == ' ')
		field++, length--;
	length = MIN(length, size - 1);
	for (size_t i = 0; i < length; i++)
		text[i] = (char)(field[i] >= ' ' && field[i] <= '~' ? field[i] : '?');
	text[length] = '\0';
}

void scsi_parse_inquiry(struct scsi_disk *disk, struct scsi_answer answer)
{
	if (answer.length < 36)
		return;
	disk->is_present = answer.data[0] >> 5 == 0;
	disk->is_disk = answer.data[0] == 0;
	disk->has_port_groups = answer.data[5] & 0x30;
	scsi_text_copy(disk->vendor, sizeof(disk->vendor), answer.data + 8, 8);
	scsi_text_copy(disk->model, sizeof(disk->model), answer.data + 16, 16);
}

/* Higher is better; among equals the longer is, as a 16-byte NAA name says more than its half. */
static unsigned int designator_rank(const uint8_t *descriptor)
{
	unsigned int length = descriptor[3];

	switch (length ? descriptor[1] & 0x0f : 0) {
	case DESIGNATOR_NAA:
		return 0x400 + length;
	case DESIGNATOR_EUI:
		return 0x300 + length;
	case DESIGNATOR_NAME:
		return 0x200 + length;
	case DESIGNATOR_T10:
		return 0x100 + length;
	default:
		return 0;
	}
}

static void name_disk(struct scsi_disk *disk, const uint8_t *descriptor)
{
	unsigned int type = descriptor[1] & 0x0f;
	char value[SCSI_IDENTITY_SIZE - 4];

	if ((descriptor[0] & 0x0f) == CODE_SET_BINARY)
		text_from_hex_bytes(value, descriptor + 4,
				    MIN(descriptor[3], sizeof(value) / 2 - 1));
	else
		scsi_text_copy(value, sizeof(value), descriptor + 4, descriptor[3]);
	text_format(disk->designator, sizeof(disk->designator), "%s%s",
		    type == DESIGNATOR_NAA   ? "naa."
		    : type == DESIGNATOR_EUI ? "eui."
		    : type == DESIGNATOR_T10 ? "t10."
					     : "",
		    value);
}

static void parse_designators(struct scsi_disk *disk, const uint8_t *page, size_t length)
{
	unsigned int best = 0;

	for (size_t at = 4; at + 4 <= length && at + 4 + page[at + 3] <= length;
	     at += 4U + page[at + 3]) {
		const uint8_t *descriptor = page + at;
		unsigned int association = descriptor[1] >> 4 & 3;

		if (association == OF_THE_LUN && designator_rank(descriptor) > best) {
			best = designator_rank(descriptor);
			name_disk(disk, descriptor);
		} else if (association == OF_THE_PORT &&
			   (descriptor[1] & 0x0f) == DESIGNATOR_PORT_GROUP && descriptor[3] == 4) {
			disk->knows_port_group = true;
			disk->port_group = get_be16(descriptor + 6);
		}
	}
}

static void parse_limits(struct scsi_disk *disk, const uint8_t *page, size_t length)
{
	if (length >= 12)
		disk->max_transfer_blocks = get_be32(page + 8);
	if (length >= 24)
		disk->max_unmap_blocks = get_be32(page + 20);
	if (length >= 32)
		disk->unmap_granularity_blocks = get_be32(page + 28);
	if (length >= 44)
		disk->max_write_same_blocks = (uint32_t)MIN(get_be64(page + 36), UINT32_MAX);
}

void scsi_parse_vpd(struct scsi_disk *disk, enum scsi_vpd_page page, struct scsi_answer answer)
{
	const uint8_t *data = answer.data;

	if (answer.length < 4 || data[1] != page)
		return;

	size_t length = MIN(answer.length, 4U + get_be16(data + 2));

	switch (page) {
	case SCSI_VPD_SUPPORTED:
		for (size_t at = 4; at < length; at++)
			disk->vpd_pages[data[at] / 64] |= UINT64_C(1) << data[at] % 64;
		break;
	case SCSI_VPD_SERIAL:
		scsi_text_copy(disk->serial, sizeof(disk->serial), data + 4, length - 4);
		break;
	case SCSI_VPD_DESIGNATORS:
		parse_designators(disk, data, length);
		break;
	case SCSI_VPD_BLOCK_LIMITS:
		parse_limits(disk, data, length);
		break;
	case SCSI_VPD_CHARACTERISTICS:
		disk->is_rotational = length >= 6 && get_be16(data + 4) > 0x400;
		break;
	case SCSI_VPD_PROVISIONING:
		disk->has_unmap = length >= 6 && (data[5] & 0x80);
		disk->has_write_same_unmap = length >= 6 && (data[5] & 0x60);
		break;
	case SCSI_VPD_EXTENDED_INQUIRY:
		break;
	}
}

bool scsi_has_vpd(const struct scsi_disk *disk, enum scsi_vpd_page page)
{
	return disk->vpd_pages[page / 64] >> page % 64 & 1;
}
