/* The answers to every question but INQUIRY. */
#include "scsi/answers.h"

#include "base/bytes.h"
#include "scsi_text.h"

#define TRANSPORT_ID_ISCSI 5

/* How much of the answer is there, when a field at @at counts the bytes from @header on. */
static size_t stated_length(struct scsi_answer answer, size_t at, size_t header)
{
	if (answer.length < header)
		return 0;
	return (size_t)MIN(answer.length, (uint64_t)header + get_be32(answer.data + at));
}

void scsi_parse_capacity_16(struct scsi_disk *disk, struct scsi_answer answer)
{
	if (answer.length < 16)
		return;
	disk->blocks = get_be64(answer.data) + 1;
	disk->block_size = get_be32(answer.data + 8);
	disk->protection_type = answer.data[12] & 1 ? (uint8_t)((answer.data[12] >> 1 & 7) + 1) : 0;
	disk->physical_exponent = answer.data[13] & 0x0f;
	disk->is_thin = answer.data[14] & 0x80;
	disk->unmapped_reads_zero = disk->is_thin && (answer.data[14] & 0x40);
}

void scsi_parse_capacity_10(struct scsi_disk *disk, struct scsi_answer answer)
{
	/* All ones stands for a size that does not fit, which is no size at all. */
	disk->exceeds_capacity_10 = answer.length >= 8 && get_be32(answer.data) == UINT32_MAX;
	if (answer.length < 8 || disk->exceeds_capacity_10)
		return;
	disk->blocks = (uint64_t)get_be32(answer.data) + 1;
	disk->block_size = get_be32(answer.data + 4);
}

static void parse_mode(struct scsi_disk *disk, struct scsi_answer answer, uint8_t flags,
		       size_t page)
{
	disk->is_write_protected = flags & 0x80;
	disk->has_fua = flags & 0x10;
	disk->tells_of_cache =
		page + 3 <= answer.length && (answer.data[page] & 0x3f) == SCSI_MODE_PAGE_CACHING;
	disk->has_write_cache = !disk->tells_of_cache || answer.data[page + 2] & 0x04;
}

void scsi_parse_caching_mode(struct scsi_disk *disk, struct scsi_answer answer)
{
	if (answer.length >= 4)
		parse_mode(disk, answer, answer.data[2], 4U + answer.data[3]);
}

void scsi_parse_caching_mode_10(struct scsi_disk *disk, struct scsi_answer answer)
{
	if (answer.length >= 8)
		parse_mode(disk, answer, answer.data[3], 8U + get_be16(answer.data + 6));
}

enum scsi_access scsi_parse_port_groups(struct scsi_answer answer, uint16_t port_group)
{
	size_t length = stated_length(answer, 0, 4);

	for (size_t at = 4; at + 8 <= length; at += 8U + 4U * answer.data[at + 7]) {
		unsigned int state = answer.data[at] & 0x0f;

		if (get_be16(answer.data + at + 2) != port_group)
			continue;
		/* 4 is "depends on the address", which is active for some and refers the others. */
		return state == 0		  ? SCSI_ACCESS_OPTIMIZED
		       : state == 1 || state == 4 ? SCSI_ACCESS_SLOWER
		       : state == 0xf		  ? SCSI_ACCESS_IN_TRANSITION
						  : SCSI_ACCESS_NONE;
	}
	return SCSI_ACCESS_OPTIMIZED;
}

bool scsi_parse_lba_status(struct scsi_answer answer, size_t index, struct scsi_extent *extent)
{
	size_t at = 8 + 16 * index;

	if (at + 16 > stated_length(answer, 0, 4))
		return false;

	unsigned int status = answer.data[at + 12] & 0x0f;

	extent->lba = get_be64(answer.data + at);
	extent->blocks = get_be32(answer.data + at + 8);
	extent->is_unmapped = status == 1 || status == 2; /* deallocated, or anchored */
	return true;
}

size_t scsi_count_luns(struct scsi_answer answer)
{
	size_t length = stated_length(answer, 0, 8);

	return length ? (length - 8) / SCSI_LUN_BYTES : 0;
}

bool scsi_lists_all_luns(struct scsi_answer answer)
{
	return scsi_count_luns(answer) && get_be32(answer.data) <= answer.length - 8;
}

bool scsi_parse_lun(struct scsi_answer answer, size_t index, uint32_t *number)
{
	return index < scsi_count_luns(answer) &&
	       scsi_lun_decode(answer.data + 8 + SCSI_LUN_BYTES * index, number);
}

/* LUN 0 is all zeros, whatever the method of the rest. */
static bool share_a_method(uint32_t a, uint32_t b)
{
	return a && b && MAX(a, b) <= SCSI_LUN_MAX && (a > UINT8_MAX) == (b > UINT8_MAX);
}

bool scsi_address_like_listed(struct scsi_answer answer, uint32_t number,
			      uint8_t lun[SCSI_LUN_BYTES])
{
	bool is_found = false;
	uint32_t listed;

	for (size_t i = 0; i < scsi_count_luns(answer); i++) {
		if (!scsi_parse_lun(answer, i, &listed) ||
		    (listed != number && !share_a_method(listed, number)))
			continue;
		scsi_lun_from_address(
			(get_be16(answer.data + 8 + SCSI_LUN_BYTES * i) & SCSI_LUN_FLAT) | number,
			lun);
		is_found = true;
		if (listed == number)
			break;
	}
	return is_found;
}

bool scsi_parse_reservation(struct scsi_answer answer, struct scsi_reservation *reservation)
{
	*reservation = (struct scsi_reservation){ 0 };
	if (answer.length < 8)
		return false;
	if (get_be32(answer.data + 4) == 0)
		return true;
	if (answer.length < 22)
		return false;
	reservation->is_held = true;
	reservation->key = get_be64(answer.data + 8);
	reservation->type = answer.data[21] & 0x0f;
	return true;
}

bool scsi_parse_key(struct scsi_answer answer, size_t index, uint64_t *key)
{
	size_t at = 8 + 8 * index;

	if (at + 8 > stated_length(answer, 4, 8))
		return false;
	*key = get_be64(answer.data + at);
	return true;
}

bool scsi_keys_include(struct scsi_answer answer, uint64_t key)
{
	uint64_t listed;

	for (size_t index = 0; scsi_parse_key(answer, index, &listed); index++)
		if (listed == key)
			return true;
	return false;
}

bool scsi_keys_are_untouched(struct scsi_answer answer)
{
	return stated_length(answer, 4, 8) == 8 && get_be32(answer.data) == 0;
}

void scsi_parse_holder_name(struct scsi_answer answer, uint64_t key, char *name, size_t size)
{
	size_t length = stated_length(answer, 4, 8);

	*name = '\0';
	for (size_t at = 8; at + 28 <= length;) {
		const uint8_t *entry = answer.data + at;
		size_t id_bytes = MIN(get_be32(entry + 20), length - at - 24);

		if (get_be64(entry) == key && id_bytes > 4 &&
		    (entry[24] & 0x0f) == TRANSPORT_ID_ISCSI) {
			scsi_text_copy(name, size, entry + 28, id_bytes - 4);
			name[strcspn(name, ",")] = '\0'; /* ",i,0x" and the ISID */
			return;
		}
		at += 24 + id_bytes;
	}
}
