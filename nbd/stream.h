/*
 * The state that a transmission's parts share. Each calls only those before it: stream.c,
 * request.c, receive.c and send.c, transmission.c.
 */
#pragma once

#include "transmission.h"

/* Pages that one receive filled. The writes whose payloads lie in them share them. */
struct input_pages {
	union {
		uint8_t *pages;
		struct input_pages *next_free;
	};
	uint32_t bytes;
	uint32_t users;
};

/* One request. One that is longer than the volume takes goes through it a piece at a time. */
struct stream_request {
	struct list node;
	struct transmission *stream;
	struct wire_request wire;
	enum wire_error error;
	uint32_t earlier_bytes; /* in the pieces before this one */
	uint32_t piece_limit;
	uint32_t piece_bytes;
	struct input_pages *input; /* a write's */
	const uint8_t *data;
	uint32_t data_bytes;
	uint8_t reply_bytes;
	uint8_t reply[WIRE_REPLY_BYTES_MAX];
	struct io_request io; /* a read, or a block status, has its buffer from the gate */
};

enum stream_state {
	STREAM_SERVING,
	STREAM_PEEKING,	  /* see transmission_hand_over() */
	STREAM_FINISHING, /* answering the requests that it has taken */
	STREAM_HUNG_UP,	  /* waiting for the queue to give its buffers back */
};

struct transmission {
	struct transmission_config config;
	struct scheduler *scheduler;
	const struct volume_info *info;
	enum stream_state state;
	struct loop_watch watch;
	struct deferred pump;
	struct io_client client;
	uint32_t piece_limit;
	uint32_t window_limit;

	/* Receiving. */
	uint8_t header[WIRE_REQUEST_BYTES];
	uint32_t header_bytes;
	struct stream_request *filling; /* the write whose payload comes next */
	uint32_t filled_bytes;
	bool piece_is_in_queue; /* and its buffer is needed for the next piece */
	struct io_request room; /* only asks the gate for pages to receive into */

	/* Requests received whole, which stream_start_requests() has yet to run. */
	struct list new_reads;
	struct list new_writes;
	uint32_t writes_in_queue; /* trims and zeroings too */
	struct timer departure_timer;

	/* Sending. */
	struct list replies;
	uint32_t sent_bytes; /* of the first reply */
	struct stream_request
		*streaming; /* a simple reply that has begun, and waits for its next piece */
	bool send_is_blocked;
	uint64_t failed_read;

	/* Watching for a peer that stalls, and stopping. */
	uint64_t moved_bytes;
	uint64_t moved_bytes_at_tick;
	uint32_t quiet_ticks;
	bool is_slow; /* the peer reads slowly, so it gets one answer at a time */
	struct timer stall_timer;
	struct timer peek_timer;
	struct timer stop_timer;
	bool is_stopping;
	bool is_drained;

	struct input_pages *inputs;
	struct input_pages *free_inputs;
	struct list free_requests;
	uint32_t free_request_count;
	uint32_t request_count;
	struct stream_request requests[];
};

static inline void stream_wake(struct transmission *stream)
{
	deferred_schedule(stream->scheduler, &stream->pump);
}

static inline bool is_on_last_piece(const struct stream_request *request)
{
	return request->earlier_bytes + request->piece_bytes == request->wire.length;
}

/* stream.c */
struct stream_request *stream_request_get(struct transmission *stream);
void stream_request_put(struct stream_request *request);
void stream_request_release(struct stream_request *request);
/* Takes over the pages of stream->room. */
struct input_pages *stream_input_get(struct transmission *stream, uint32_t bytes);
void stream_input_put(struct transmission *stream, struct input_pages *input);
/* Takes no more requests, and answers those that it has. */
void stream_finish(struct transmission *stream);
void stream_hang_up(struct transmission *stream);
/* Closes the socket of a stream that has hung up, once other clients need not wait for it. */
void stream_depart(struct transmission *stream);

/* request.c */
/* Sets piece_bytes for the piece that follows earlier_bytes. */
void stream_plan_piece(struct stream_request *request);
/* It has been received, or its next piece has. */
void stream_request_begin(struct stream_request *request);
void stream_start_requests(struct transmission *stream);
void stream_request_submit(struct stream_request *request);
void stream_request_answer(struct stream_request *request);

/* receive.c */
bool stream_can_receive(const struct transmission *stream);
void stream_receive(struct transmission *stream);
void stream_room_ready(struct io_request *room);

/* send.c */
void stream_send(struct transmission *stream);
