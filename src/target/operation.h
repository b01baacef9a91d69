/* The commands of the device server, as request.c's table names them. */
#pragma once

#include "request.h"

#define ACTION_MASK 0x1f
/* Room for any answer whose length does not depend on the number of LUNs or registrations. */
#define ANSWER_BYTES_MAX 1024U

#define UNMAP_DESCRIPTORS_MAX 255U
#define UNMAP_BYTES_MAX (512 * MIB)
/* Fewer, since each block may have to be written, well within an initiator's timeout. */
#define WRITE_SAME_BLOCKS_MAX 32768U
/* What filesystems allocate in, so what is worth aligning to. */
#define PHYSICAL_BLOCK_BYTES 4096U

enum operation_class {
	CLASS_IDENTIFIES, /* answered even for an absent LUN, or ahead of a unit attention */
	CLASS_ASKS,	  /* never conflicts with a reservation */
	CLASS_READS,
	CLASS_FLUSHES, /* conflicts as a write does, but is allowed on a read-only LUN */
	CLASS_WRITES,
};

struct operation {
	/* The opcode and any service action, then a 1 for each bit of the CDB that may be set. */
	uint8_t usage[SCSI_CDB_BYTES];
	bool has_action;
	enum operation_class class;
	bool (*decode)(struct request *request);
	enum request_step (*start)(struct request *request);
	void (*run)(struct request *request);
	enum request_step (*finish)(struct request *request);
};

unsigned int cdb_bytes(uint8_t opcode);

/* These return false. */
bool request_refuse_cdb(struct request *request);
bool request_conflict(struct request *request);

/* For a decoder: the initiator takes @allocation bytes, of an answer of at most @longest. */
bool request_expect_answer(struct request *request, uint32_t allocation, uint32_t longest);
/* For an answer built in the buffer, which was zeroed. */
enum request_step request_answer(struct request *request, size_t bytes);

/* inquiry.c */
bool inquiry_decode(struct request *request);
enum request_step inquiry_start(struct request *request);

/* describe.c */
bool mode_sense_decode(struct request *request);
enum request_step mode_sense_start(struct request *request);
bool read_capacity_decode(struct request *request);
enum request_step read_capacity_start(struct request *request);
bool report_luns_decode(struct request *request);
enum request_step report_luns_start(struct request *request);

/* transfer.c */
bool range_decode(struct request *request);
bool protect_field_decode(struct request *request);
bool request_check_tuple(struct request *request, const uint8_t *block, uint64_t lba,
			 const uint8_t *tuple);
void request_end_write(struct request *request, int error);
bool transfer_decode(struct request *request);
enum request_step read_start(struct request *request);
void read_run(struct request *request);
enum request_step write_start(struct request *request);
void write_run(struct request *request);
void flush_run(struct request *request);

/* provisioning.c */
bool write_same_decode(struct request *request);
void write_same_run(struct request *request);
bool unmap_decode(struct request *request);
enum request_step unmap_start(struct request *request);
void unmap_run(struct request *request);
bool lba_status_decode(struct request *request);
void lba_status_run(struct request *request);

/* reservation_change.c and reservation_report.c */
bool reserve_out_decode(struct request *request);
enum request_step reserve_out_start(struct request *request);
void reserve_out_run(struct request *request);
enum request_step reserve_out_finish(struct request *request);
bool reserve_in_decode(struct request *request);
enum request_step reserve_in_start(struct request *request);
