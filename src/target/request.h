/*
 * The SCSI device server. A request is decoded, given a buffer, started, and perhaps run on a disk
 * thread; moving it between those steps is the caller's job. Only request_run() blocks.
 */
#pragma once

#include "scsi/sense.h"
#include "unit.h"

#define TRANSFER_BYTES_MAX (1024U * 1024U)
/* The largest transfer, with protection information after each 512-byte block. */
#define REQUEST_BUFFER_BYTES_MAX (TRANSFER_BYTES_MAX / 512U * 520U)

/* In the order in which they are reported. */
enum attention {
	ATTENTION_RESET,
	ATTENTION_REGISTRATIONS_PREEMPTED,
	ATTENTION_RESERVATIONS_PREEMPTED,
	ATTENTION_RESERVATIONS_RELEASED,
	ATTENTION_CAPACITY_CHANGED,
	ATTENTION_COUNT,
};

struct nexus_unit {
	uint8_t attentions; /* a bit for each enum attention */
	bool was_reset;	    /* and commands from before the reset may still be on their way */
};

/* An initiator port that is logged in. */
struct nexus {
	struct list node;
	struct initiator_port port;
	struct nexus_unit *units; /* by LUN */
};

struct device {
	struct unit *units; /* by LUN */
	unsigned int unit_count;
	struct list nexuses;
	/* Aborts what @port has asked of @unit, for PREEMPT AND ABORT. */
	void (*abort_commands)(struct device *device, const struct initiator_port *port,
			       struct unit *unit);
};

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
};

/* Returns false if the request has ended already. */
bool request_decode(struct request *request);
enum request_step request_start(struct request *request);
void request_run(struct request *request);

/* Ends a request in CHECK CONDITION. Returns false. */
bool request_fail(struct request *request, enum scsi_sense_key key, enum scsi_sense_code code);

/* NULL if there is none. */
struct unit *device_find_unit(const struct device *device, const uint8_t lun[SCSI_LUN_BYTES]);
void nexus_raise(struct nexus *nexus, const struct unit *unit, enum attention attention);
void device_set_capacity(struct device *device, struct unit *unit, uint64_t blocks);
