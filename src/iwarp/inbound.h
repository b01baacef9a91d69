/*
 * Turns a byte stream into FPDUs whose payload is already in its buffer. No I/O of its own.
 *
 * A header must be checked before its payload is placed, and a read for each header would be slow.
 * So a round peeks at what has arrived, checks every header there, and makes one read that
 * scatters all the payloads. Large FPDUs are not worth peeking at: each is read together with the
 * header that follows it.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "placement.h"

#define INBOUND_PEEK_BYTES (256U * 1024)
#define INBOUND_ARRIVALS_MAX 256U

struct byte_source {
	/* As recvmsg(), with a negative errno for an error. A peek leaves the bytes to be read. */
	ssize_t (*read)(struct byte_source *source, struct iovec *vectors, size_t count, bool peek);
};

/* The workspace and result of a round. The connections of one thread can share it. */
struct inbound_batch {
	/* The FPDUs that need an action, in order. Writes and unfinished messages need none. */
	struct arrival arrivals[INBOUND_ARRIVALS_MAX + 1];
	uint32_t arrival_count;
	uint32_t fpdu_count; /* every one that was finished */
	size_t bytes_read;

	int error;		    /* with INBOUND_ENDED: an errno, or 0 for an orderly end */
	enum terminate_code code;   /* with INBOUND_VIOLATED */
	const struct fpdu *culprit; /* likewise; NULL if its header is not to be trusted */

	struct iovec vectors[2 * INBOUND_ARRIVALS_MAX + 3];
	size_t vector_count;
	size_t planned_bytes; /* of the view, up to the payload of an unfinished FPDU */
	uint8_t view[FPDU_HEADER_BYTES_MAX + INBOUND_PEEK_BYTES];
};

/* Zero it, then placement_init(). */
struct inbound {
	struct placement placement;
	bool use_crc;
	bool expects_large;

	/* Between FPDUs: the part of the next header that has been read already. */
	uint8_t header[FPDU_HEADER_BYTES_MAX];
	uint32_t header_bytes;

	/* Inside one: how much has been read after its header, and the CRC of that. */
	bool unfinished;
	struct arrival current;
	uint32_t progress;
	uint32_t crc;
	uint8_t tail[FPDU_TRAILER_BYTES_MAX + FPDU_TAGGED_HEADER_BYTES];
};

enum inbound_result {
	INBOUND_DRAINED,
	INBOUND_MORE,
	/* These two come with no arrivals. */
	INBOUND_ENDED,
	INBOUND_VIOLATED,
};

/* The caller acts on all of the arrivals before the next round. */
enum inbound_result inbound_round(struct inbound *inbound, struct byte_source *source,
				  struct inbound_batch *batch);

/* Whether an RDMA Write under @key has been let in but not yet read to its end. */
bool inbound_is_writing(const struct inbound *inbound, uint32_t key);
