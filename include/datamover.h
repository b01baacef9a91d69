/*
 * What carries an initiator's PDUs and data: src/iser/ or src/tcp/. One thread only. No event is
 * raised from inside an op; ops may be called from inside events. Sends are batched.
 */
#pragma once

#include <sys/socket.h>

#include "base/fault.h"
#include "base/scheduler.h"
#include "iscsi/settings.h"
#include "scsi/command.h"

/* Immediate PDUs (pings and their answers, task management, logout) outstanding at one time. */
#define DATAMOVER_CONTROL_SLOTS 8U

/* A command's task tag has its slot in the low 16 bits. Other PDUs use slots from `depth` up. */
#define DATAMOVER_TAG_SLOT(itt) ((itt)&0xffffU)

struct datamover {
	const struct datamover_ops *ops;
};

struct datamover_events {
	void (*connected)(void *owner);
	/* After enable(), and after Hello and HelloReply where they were negotiated. */
	void (*enabled)(void *owner);
	/*
	 * Borrowed for the call, with lengths already checked. Never R2T or Data-In: a status in
	 * Data-In is given as the SCSI Response that it stands for. A SCSI Response is raised only
	 * if its whole tag is that of a command in flight (anything else fails the connection), and
	 * only once the target can no longer reach the buffer; later PDUs keep their place behind
	 * it.
	 */
	void (*received)(void *owner, const uint8_t bhs[ISCSI_BHS_BYTES], const uint8_t *data,
			 uint32_t data_bytes);
	/* command_room() or has_control_room() said no, and might now say yes. */
	void (*room)(void *owner);
	/* At most once, and not after close(). The owner must then call close(). */
	void (*failed)(void *owner, const struct fault *fault);
	/* After close(): no buffer can be reached any more, and the datamover is gone. */
	void (*closed)(void *owner);
};

struct datamover_config {
	struct scheduler *scheduler;
	uint32_t depth; /* commands in flight */
	uint32_t connect_timeout_ms;
	uint8_t tos; /* over TCP; iSER takes its domain's */
	const struct datamover_events *events;
	void *owner;
};

/* Valid while the datamover is. */
struct datamover_description {
	const char *provider;	  /* "verbs", "soft" or "tcp" */
	const char *device;	  /* may be empty */
	const char *key_strategy; /* may be empty */
	uint64_t activity;	  /* changes when bytes arrive, whole PDU or not */
	uint64_t remote_invalidations;
};

struct datamover_ops {
	/* How many more commands have a posted receive and send-queue slots. */
	uint32_t (*command_room)(struct datamover *datamover);
	/* Commands never use up the room for control PDUs. */
	bool (*has_control_room)(struct datamover *datamover);

	/*
	 * Copies @bhs and @data, which is at most ISCSI_SEGMENT_BYTES. A PDU with data is sent only
	 * once the previous one with data was answered, as login and text are.
	 */
	void (*send_control)(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			     const void *data, uint32_t data_bytes);
	/*
	 * Copies @bhs, and sets DataSegmentLength in the copy if it sends immediate data. The
	 * command's buffer is borrowed until its response, or until `closed`.
	 */
	void (*send_command)(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			     const struct scsi_command *command);

	/* Called from inside `received` for the final Login Response. */
	void (*enable)(struct datamover *datamover, const struct iscsi_parameters *parameters);
	void (*describe)(struct datamover *datamover, struct datamover_description *description);
	/* Any state, once. Ends in `closed` within a bound, and raises no other event. */
	void (*close)(struct datamover *datamover);
	/* Optional. Whether the next command may have its buffer in a client's own memory. */
	bool (*can_reach)(struct datamover *datamover, const void *buffer, size_t bytes);
};
