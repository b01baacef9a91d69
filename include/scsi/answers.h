/*
 * What a disk's answers say. Every parser takes any bytes, reads no more than it is given, and
 * leaves alone what a short answer does not reach.
 */
#pragma once

#include <stddef.h>

#include "scsi/codes.h"
#include "scsi/command.h"

#define SCSI_IDENTITY_SIZE 264

struct scsi_answer {
	const uint8_t *data;
	size_t length;
};

/* Start it zeroed. All text is printable ASCII, trimmed. Limits of 0 mean that none was stated. */
struct scsi_disk {
	bool is_present;
	bool is_disk;
	bool has_port_groups;
	char vendor[9];
	char model[17];

	uint64_t vpd_pages[4]; /* a bit for each supported page */
	char serial[SCSI_IDENTITY_SIZE];
	char designator[SCSI_IDENTITY_SIZE];
	bool knows_port_group;
	uint16_t port_group;

	bool exceeds_capacity_10;
	uint64_t blocks;
	uint32_t block_size;
	uint8_t physical_exponent;
	uint8_t protection_type; /* 0 for none */
	bool is_thin;
	bool unmapped_reads_zero;

	uint32_t max_transfer_blocks;
	uint32_t max_unmap_blocks;
	uint32_t max_write_same_blocks;
	uint32_t unmap_granularity_blocks;
	bool has_unmap;
	bool has_write_same_unmap; /* in either form */
	bool is_rotational;

	bool is_write_protected;
	bool has_fua;
	bool tells_of_cache;
	bool has_write_cache;
};

void scsi_parse_inquiry(struct scsi_disk *disk, struct scsi_answer answer);
/* Ignores an answer that is for another page. */
void scsi_parse_vpd(struct scsi_disk *disk, enum scsi_vpd_page page, struct scsi_answer answer);
bool scsi_has_vpd(const struct scsi_disk *disk, enum scsi_vpd_page page);
void scsi_parse_capacity_16(struct scsi_disk *disk, struct scsi_answer answer);
void scsi_parse_capacity_10(struct scsi_disk *disk, struct scsi_answer answer);
void scsi_parse_caching_mode(struct scsi_disk *disk, struct scsi_answer answer);
void scsi_parse_caching_mode_10(struct scsi_disk *disk, struct scsi_answer answer);

enum scsi_access {
	SCSI_ACCESS_OPTIMIZED,
	SCSI_ACCESS_SLOWER,
	SCSI_ACCESS_NONE,
	SCSI_ACCESS_IN_TRANSITION
};

/* A group that the answer does not list counts as optimized. */
enum scsi_access scsi_parse_port_groups(struct scsi_answer answer, uint16_t port_group);

struct scsi_extent {
	uint64_t lba;
	uint32_t blocks;
	bool is_unmapped;
};

/* Returns false when the answer has no descriptor number @index. */
bool scsi_parse_lba_status(struct scsi_answer answer, size_t index, struct scsi_extent *extent);

size_t scsi_count_luns(struct scsi_answer answer);
/* False for a list that is cut short, and for an empty one, which no target should give. */
bool scsi_lists_all_luns(struct scsi_answer answer);
/* Returns false for a LUN that has no number. */
bool scsi_parse_lun(struct scsi_answer answer, size_t index, uint32_t *number);

/*
 * Targets disagree on addresses: tgt takes 300 only as a flat one, and would read LIO's form as LUN
 * 44, and some list even LUN 1 as flat. Gives the address under which the answer lists @number or,
 * as it may be cut short, the one that is like its neighbours'. Returns false if it has neither.
 */
bool scsi_address_like_listed(struct scsi_answer answer, uint32_t number,
			      uint8_t lun[SCSI_LUN_BYTES]);

struct scsi_reservation {
	bool is_held;
	uint8_t type;
	uint64_t key;
};

/* Returns false if the answer is too short to say. */
bool scsi_parse_reservation(struct scsi_answer answer, struct scsi_reservation *reservation);
/* From READ KEYS. Returns false past the last. */
bool scsi_parse_key(struct scsi_answer answer, size_t index, uint64_t *key);
/* From READ KEYS: whether @key is registered, and whether nobody has been since power on. */
bool scsi_keys_include(struct scsi_answer answer, uint64_t key);
bool scsi_keys_are_untouched(struct scsi_answer answer);
/* From READ FULL STATUS: the iSCSI name that is registered with @key, or an empty string. */
void scsi_parse_holder_name(struct scsi_answer answer, uint64_t key, char *name, size_t size);
