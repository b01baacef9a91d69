/* Keeps the wire busy for a sequential reader that asks for one piece at a time. One worker. */
#pragma once

#include <sys/uio.h>

#include "queue/io.h"

#define READ_AHEAD_CHUNKS 24
/* Bytes that have waited this long for their reader are dropped. This is checked as often. */
#define READ_AHEAD_AGE_MS 500U

/* Set all but @node. The range is not empty, and is inside the volume. */
struct read_ahead_reader {
	uint64_t offset;
	uint64_t length;
	/* @parts are valid only during the call. Neither callback may call into the read-ahead. */
	void (*serve)(struct read_ahead_reader *reader, const struct iovec *parts, size_t count);
	/* The reader must go to the volume itself. */
	void (*miss)(struct read_ahead_reader *reader);
	struct list node;
};

enum chunk_state { CHUNK_FREE, CHUNK_READING, CHUNK_READY, CHUNK_UNWANTED };

struct read_ahead_chunk {
	struct io_request request;
	struct read_ahead *owner;
	enum chunk_state state;
	uint64_t ready_ns;
	struct list node;
};

struct read_ahead {
	struct io_client *client;
	struct scheduler *scheduler;
	struct arena_account account;
	uint64_t generation; /* of every chunk in @window */
	uint64_t run_start;  /* the sequential reader began here... */
	uint64_t run_end;    /* ...and is expected here next */
	uint64_t window_end;
	struct list window;  /* adjacent chunks, in order */
	struct list waiting; /* readers, in order */
	struct list spare;
	struct timer expiry;
	struct read_ahead_chunk chunks[READ_AHEAD_CHUNKS];
};

/* It never holds more than @limit_bytes of the client's memory, and none while it is idle. */
void read_ahead_init(struct read_ahead *ahead, struct io_client *client,
		     struct scheduler *scheduler, size_t limit_bytes);

/* Calls exactly one of @reader's callbacks, perhaps before it returns. */
void read_ahead_read(struct read_ahead *ahead, struct read_ahead_reader *reader);

/* Forgets every byte. */
void read_ahead_drop(struct read_ahead *ahead);
/* It has been dropped, and the client has no request left. */
void read_ahead_fini(struct read_ahead *ahead);
