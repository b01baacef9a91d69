/* MPA (RFC 5044 and 6581): the frames that open a connection, and what they settle. No I/O. */
#pragma once

#include "iwarp/iwarp.h"

#define MPA_HEADER_BYTES 20U
#define MPA_PRIVATE_BYTES_MAX 512U
#define MPA_FRAME_BYTES_MAX (MPA_HEADER_BYTES + MPA_PRIVATE_BYTES_MAX)

/* RDMA Reads outstanding in one direction: the most that we offer as IRD or ORD. */
#define MPA_READS_MAX 128U

enum mpa_direction { MPA_REQUEST, MPA_REPLY };

/* In peer-to-peer mode, the empty message with which the connecting side says that it is ready. */
enum mpa_ready_signal {
	MPA_READY_NONE = 0,
	MPA_READY_WRITE = 1,
	MPA_READY_READ = 2,
	MPA_READY_SEND = 4,
};

struct mpa_frame {
	uint8_t revision;
	bool markers;
	bool crc;
	bool rejected;
	bool enhanced; /* the next four fields are present */
	bool peer_to_peer;
	unsigned int ready_signals;
	uint16_t ird;
	uint16_t ord;
	const uint8_t *private_data;
	size_t private_bytes;
};

struct mpa_terms {
	bool crc;
	enum mpa_ready_signal ready_signal;
	uint32_t ord;
};

/*
 * How many more bytes the frame that starts with these @length needs: 0 once it is whole. -EPROTO
 * as soon as it cannot be MPA, and -EMSGSIZE if its private data is too long or too short.
 */
int mpa_frame_missing(enum mpa_direction direction, const uint8_t *bytes, size_t length);
/* For a whole frame. @frame points into @bytes. */
void mpa_frame_decode(const uint8_t *bytes, struct mpa_frame *frame);
/* Returns its length. */
size_t mpa_frame_encode(enum mpa_direction direction, const struct mpa_frame *frame,
			uint8_t bytes[MPA_FRAME_BYTES_MAX]);

/* The connecting side. The caller adds the private data. */
void mpa_make_request(enum iwarp_opening opening, bool ask_for_crc, bool issues_reads,
		      struct mpa_frame *request);
/* Returns an enum terminate_code, with @fault set unless it is TERMINATE_NONE. */
int mpa_check_reply(const struct mpa_frame *request, const struct mpa_frame *reply,
		    struct mpa_terms *terms, struct fault *fault);

/* The accepting side. */
int mpa_check_request(const struct mpa_frame *request, struct fault *fault);
void mpa_make_reply(const struct iwarp_options *options, bool issues_reads,
		    const struct mpa_frame *request, struct mpa_frame *reply,
		    struct mpa_terms *terms);
