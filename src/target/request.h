/*
 * The SCSI device server. A request is decoded, given a buffer, started, and perhaps run on a disk
 * thread; moving it between those steps is the caller's job. Only request_run() blocks.
 */
#pragma once

#include "device.h"
#include "scsi/sense.h"

#define TRANSFER_BYTES_MAX (1024U * 1024U)
/* The largest transfer, with protection information after each 512-byte block. */
#define REQUEST_BUFFER_BYTES_MAX (TRANSFER_BYTES_MAX / 512U * 520U)

struct request {
	/* The caller sets these and zeroes the rest. */
	struct device *device;
	struct nexus *nexus;
	struct unit *unit; /* NULL if there is no such LUN */
	const uint8_t *cdb;
	/* The initiator sent it before it could have heard of the latest LUN reset. */
	bool may_predate_reset;

	/* After request_decode(). */
	enum scsi_direction direction;
	uint32_t buffer_bytes;
	uint32_t transfer_bytes; /* exact towards the target; from it, exact only at the end */
	uint8_t *buffer; /* the caller's, of @buffer_bytes, with any data from the initiator */

	uint8_t status;
	struct scsi_sense sense;

	const struct operation *operation;
	uint64_t lba;
	uint64_t blocks;
	bool with_tuples;
	bool checks_tuples;
	bool force_unit_access;
};

enum request_step {
	REQUEST_DONE,
	REQUEST_RUN,	      /* call request_run() on another thread */
	REQUEST_RUN_IN_ORDER, /* the same, but one at a time with the unit's others of this kind */
	REQUEST_AWAIT_FENCE,  /* done once the unit's aborted_on_disk is 0 */
	REQUEST_AWAIT_CHANGE, /* start it again once the unit has no change under way */
	REQUEST_AWAIT_RESUME, /* start it again once the unit's writes are no longer held */
};

/* Returns false if the request has ended already. */
bool request_decode(struct request *request);
bool request_writes(const struct request *request);
enum request_step request_start(struct request *request);
void request_run(struct request *request);
/* Back on the loop after request_run(), even if nobody waits for the answer any more. */
enum request_step request_finish(struct request *request);

/* Ends a request in CHECK CONDITION. Returns false. */
bool request_fail(struct request *request, enum scsi_sense_key key, enum scsi_sense_code code);
