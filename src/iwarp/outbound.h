/* Turns queued messages into FPDUs, gathered for one write, and tracks their completion. No I/O. */
#pragma once

#include <sys/uio.h>

#include "placement.h"

#define OUTBOUND_VECTORS_MAX 512U
#define OUTBOUND_GLUE_BYTES (16U * 1024)

struct outbound_message {
	enum rdmap_opcode opcode;
	bool counted;	       /* it is one of endpoint.posted */
	const uint8_t *header; /* a Send's first part */
	uint32_t header_bytes;
	const uint8_t *payload; /* for a Read Request, where the response goes */
	uint32_t payload_bytes;
	struct remote_buffer remote; /* a Send with Invalidate uses only the key */
	struct key_slot *slot;	     /* what a Read Response borrows from, if anything */
	uint64_t end_position;	     /* in the stream, once it is framed */
};

struct outbound_queue {
	struct outbound_message *messages;
	uint32_t mask;
	uint32_t queued;
	uint32_t framed;
	uint32_t retired;
};

struct outbound {
	struct placement *placement;
	bool use_crc;
	uint32_t ord;
	uint32_t payload_bytes_max; /* in one FPDU */

	/* Apart, so that requests that wait for ORD never hold up the peer's reads. */
	struct outbound_queue requests;
	struct outbound_queue responses;
	struct outbound_queue *framing; /* whose next message is partly framed, or NULL */
	uint32_t framing_offset;

	uint32_t send_msn;
	uint32_t reads_requested;
	uint32_t reads_answered;
	uint32_t reads_retired;
	uint64_t framed_position;
	uint64_t written_position;

	struct iovec vectors[OUTBOUND_VECTORS_MAX];
	uint32_t vector_count;
	uint32_t vectors_written;
	uint8_t glue[OUTBOUND_GLUE_BYTES]; /* all that goes between the payloads */
	uint32_t glue_bytes;
};

/* @outbound is zeroed. @placement is told of each Read Request. */
int outbound_init(struct outbound *outbound, struct placement *placement, uint32_t depth);
void outbound_fini(struct outbound *outbound);
/* Before anything is framed. No FPDU will be longer than a TCP segment of @segment_bytes. */
void outbound_open(struct outbound *outbound, const struct mpa_terms *terms,
		   uint32_t segment_bytes);

void outbound_post(struct outbound *outbound, const struct outbound_message *message);
/* Checks a peer's Read Request, and queues its response. */
enum terminate_code outbound_serve_read(struct outbound *outbound, const struct fpdu *request);

/* What to write next. Returns how many vectors, or 0 if nothing can go now. */
size_t outbound_gather(struct outbound *outbound, struct iovec **vectors);
void outbound_written(struct outbound *outbound, size_t bytes);

/* Whether part of a gather is unwritten, so that the stream may be in the middle of an FPDU. */
static inline bool outbound_is_backed_up(const struct outbound *outbound)
{
	return outbound->written_position != outbound->framed_position;
}

/* Lets go of the messages that are done with. Returns how many of them were counted. */
uint32_t outbound_retire(struct outbound *outbound);
