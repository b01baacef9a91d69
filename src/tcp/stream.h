/* iSCSI PDUs on a byte stream, in both directions. It makes no system call itself. */
#pragma once

#include <sys/uio.h>

#include "datamover.h"
#include "iscsi/session.h"

#define STREAM_HEADER_BYTES_MAX (ISCSI_BHS_BYTES + ISCSI_DIGEST_BYTES)
#define STREAM_TRAILER_BYTES_MAX (3 + ISCSI_DIGEST_BYTES)
#define STREAM_FRAMES 64U
#define STREAM_SEND_VECTORS (3 * STREAM_FRAMES)
#define STREAM_RECEIVE_VECTORS 2

/* Something to send: a control PDU, a command, or the Data-Out PDUs of one R2T. */
struct stream_job {
	struct list node;
	uint8_t bhs[ISCSI_BHS_BYTES]; /* of its next PDU */
	const uint8_t *data;
	uint32_t data_bytes;
	uint32_t frames; /* made from it, and not yet wholly sent */
};

struct stream_task {
	struct stream_job job;
	uint32_t itt; /* ISCSI_RESERVED_TAG while it is not in flight */
	enum scsi_direction direction;
	uint8_t *buffer;
	uint32_t length_bytes;
	uint32_t moved_bytes; /* received, or asked for by the target */
	uint32_t data_sn;     /* of the next Data-In or R2T */
};

struct stream_frame {
	struct stream_job *job;
	uint8_t header[STREAM_HEADER_BYTES_MAX];
	uint8_t trailer[STREAM_TRAILER_BYTES_MAX];
	struct iovec parts[3];
};

struct stream {
	struct iscsi_parameters parameters;
	uint32_t depth;
	uint32_t in_flight;
	uint32_t reads_in_flight;
	struct stream_task *tasks;

	struct list jobs;
	uint32_t exp_stat_sn;
	uint32_t first_frame; /* these two only ever grow */
	uint32_t next_frame;
	struct stream_frame frames[STREAM_FRAMES];
	struct stream_job controls[DATAMOVER_CONTROL_SLOTS];
	struct stream_job *text_job; /* the one whose data is in @text, until it has left */
	uint8_t text[ISCSI_SEGMENT_BYTES];

	bool has_heard_iscsi;
	struct stream_task *placing; /* whose Data-In is arriving */
	uint32_t unplaced_bytes;
	uint8_t held_bhs[ISCSI_BHS_BYTES]; /* that Data-In's header, or a response of our making */
	uint32_t staged_from;
	uint32_t staged_to;
	uint8_t stage[2 * STREAM_HEADER_BYTES_MAX + ISCSI_SEGMENT_BYTES + STREAM_TRAILER_BYTES_MAX];
};

/* Borrowed until the next call that receives. */
struct stream_pdu {
	const uint8_t *bhs;
	const uint8_t *data;
	uint32_t data_bytes;
};

/* @stream is zeroed, and @tasks is room for @depth. */
void tcp_stream_init(struct stream *stream, struct stream_task *tasks, uint32_t depth);

/* Writes the CRC32C of @data followed by @padding_bytes at @padding. */
void tcp_stream_digest(const uint8_t *data, uint32_t data_bytes, const uint8_t *padding,
		       uint32_t padding_bytes, uint8_t digest[ISCSI_DIGEST_BYTES]);

static inline bool stream_job_is_busy(const struct stream_job *job)
{
	return list_is_linked(&job->node) || job->frames > 0;
}

bool tcp_stream_has_control_room(const struct stream *stream);
void tcp_stream_queue_control(struct stream *stream, const uint8_t *bhs, const void *data,
			      uint32_t data_bytes);
void tcp_stream_queue_command(struct stream *stream, const uint8_t *bhs,
			      const struct scsi_command *command);
/* Answers an R2T that has been checked. */
void tcp_stream_queue_burst(struct stream *stream, struct stream_task *task, const uint8_t *r2t);

/* What to send next; returns how many vectors. Then say how much of it went. */
size_t tcp_stream_send_vectors(struct stream *stream, struct iovec vectors[STREAM_SEND_VECTORS]);
void tcp_stream_sent(struct stream *stream, size_t bytes);

/* Where the next bytes go, once tcp_stream_next() has returned 0. Then say how many came. */
void tcp_stream_receive_vectors(struct stream *stream,
				struct iovec vectors[STREAM_RECEIVE_VECTORS]);
void tcp_stream_received(struct stream *stream, size_t bytes);

/* Returns 1 with a PDU for the session, 0 if more bytes are needed, or an error that is final. */
int tcp_stream_next(struct stream *stream, struct stream_pdu *pdu, struct fault *fault);
