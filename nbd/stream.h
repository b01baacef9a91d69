/* The state that a transmission's parts share: transmission.c, receive.c, slot.c and send.c. */
#pragma once

#include "transmission.h"

/* Pages that one receive filled. The writes whose payloads lie in them share them. */
struct parcel {
	union {
		uint8_t *pages;
		struct parcel *next_free;
	};
	uint32_t bytes;
	uint32_t users;
};

/* One request. One that is longer than the volume takes goes through it a piece at a time. */
struct slot {
	struct list node;
	struct transmission *stream;
	struct wire_request wire;
	enum wire_error error;
	uint32_t earlier_bytes; /* in the pieces before this one */
	uint32_t piece_bytes;
	uint32_t buffer_bytes;
	uint8_t *buffer;       /* a read's, or a block status's */
	struct parcel *parcel; /* a write's */
	const uint8_t *data;
	uint32_t data_bytes;
	uint8_t reply_bytes;
	uint8_t reply[WIRE_REPLY_BYTES_MAX];
	struct volume_request request;
};

enum stream_state {
	STREAM_SERVING,
	STREAM_PEEKING,	  /* see transmission_hand_over() */
	STREAM_FINISHING, /* answering the requests that it has taken */
	STREAM_HUNG_UP,	  /* waiting for the volume to give its buffers back */
};

struct transmission {
	struct transmission_config config;
	struct scheduler *scheduler;
	const struct volume_info *info;
	enum stream_state state;
	struct loop_watch watch;
	struct deferred pump;
	struct arena_account account;
	uint32_t piece_limit;
	uint32_t window_limit;

	/* Receiving. */
	uint8_t header[WIRE_REQUEST_BYTES];
	uint32_t header_bytes;
	struct slot *filling; /* the write whose payload comes next */
	uint32_t filled_bytes;
	bool piece_is_in_volume; /* and its buffer is needed for the next piece */
	struct arena_waiter input_waiter;

	struct list needy; /* slots that wait for a buffer */
	struct arena_waiter needy_waiter;
	uint32_t in_volume;

	/* Sending. */
	struct list replies;
	uint32_t sent_bytes;	/* of the first reply */
	struct slot *streaming; /* a simple reply that has begun, and waits for its next piece */
	bool send_is_blocked;
	uint64_t failed_read;

	/* Watching for a peer that stalls, and stopping. */
	uint64_t moved_bytes;
	uint64_t moved_bytes_at_tick;
	uint32_t quiet_ticks;
	struct timer stall_timer;
	struct timer peek_timer;
	struct timer stop_timer;
	bool is_stopping;

	struct parcel *parcels;
	struct parcel *free_parcels;
	struct list free_slots;
	uint32_t free_slot_count;
	uint32_t slot_count;
	struct slot slots[];
};

static inline void stream_wake(struct transmission *stream)
{
	deferred_schedule(stream->scheduler, &stream->pump);
}

static inline bool slot_is_on_last_piece(const struct slot *slot)
{
	return slot->earlier_bytes + slot->piece_bytes == slot->wire.length;
}

/* transmission.c */
void stream_hang_up(struct transmission *stream);
void stream_finish(struct transmission *stream);

/* receive.c */
bool stream_can_receive(const struct transmission *stream);
void stream_receive(struct transmission *stream);
void stream_input_granted(struct arena_waiter *waiter, void *buffer);

/* send.c */
void stream_send(struct transmission *stream);

/* slot.c */
struct slot *slot_get(struct transmission *stream);
void slot_put(struct slot *slot);
struct parcel *parcel_get(struct transmission *stream, uint8_t *pages, uint32_t bytes);
void parcel_put(struct transmission *stream, struct parcel *parcel);
/* Sets piece_bytes for the piece that follows earlier_bytes. */
void slot_plan_piece(struct slot *slot);
/* Runs any request but a write, once it has the buffer that it needs. */
void slot_begin(struct slot *slot);
void slot_submit(struct slot *slot);
void slot_answer(struct slot *slot);
/* Gives up the buffer of an answer that has not begun to leave. The request will run again. */
void slot_redo(struct slot *slot);
void stream_feed_needy(struct transmission *stream);
void stream_needy_granted(struct arena_waiter *waiter, void *buffer);
