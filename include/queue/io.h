/*
 * The one block interface: a volume as a client sees it, through one of its queues. Every request
 * passes the same gate, which admits it before it gets a buffer. Range, alignment and read-only
 * checks happen behind it. All calls are made on the queue's worker, and no callback runs from
 * inside one.
 */
#pragma once

#include <sys/uio.h>

#include "base/arena.h"
#include "values/disk.h"
#include "values/loan.h"

struct io_queue;
struct worker;

/* Where a volume's requests go: use @io only on @worker. */
struct volume_queue {
	struct worker *worker;
	struct io_queue *io;
};

enum io_op {
	IO_READ,  /* whole blocks: round the range out, and reply from inside the buffer */
	IO_WRITE, /* any alignment */
	IO_FLUSH, /* covers every write that has completed, on any queue; takes no range */
	IO_TRIM,  /* any alignment; a hint, rounded inward */
	IO_ZERO,  /* any alignment; the range then reads as zeros */
	IO_MAP,	  /* any alignment; describes a prefix of the range, of at least one byte */
};

enum io_flag {
	IO_FUA = 1 << 0,	/* write, trim or zero: stable before it completes */
	IO_KEEP_SPACE = 1 << 1, /* zero: do not deallocate */
	IO_KEEP_LOSS = 1 << 2,	/* flush: a later one is to tell of a lost write */
	IO_UNCOUNTED = 1 << 3,	/* a snapshot's: no part of the volume's counters or limits */
};

struct io_extent {
	uint64_t length;
	bool is_hole; /* only where it is sure to read as zeros */
};

/* The queue's own notes on a request. */
struct io_progress {
	struct list queue_node;
	struct list active_node;
	struct io_queue *queue;
	uint64_t submitted_ns;
	uint64_t cursor;
	union {
		uint64_t doubt_links;
		uint64_t data_end; /* while it waits for a snapshot: no hole is known before this */
	};
	uint8_t *edge_block;
	uint32_t in_flight;
	uint32_t retries;
	uint8_t phase;
	uint8_t state;
	/* A bit for each path. */
	uint8_t used_paths;
	uint8_t failed_paths; /* since it last had tried them all */
	uint8_t last_path;    /* a number */
	bool was_corrupt;
	bool is_scattered;
	bool must_redo;
	bool needs_flush;
	bool counted_wait;
	bool is_mapping;
};

/* Zero it before its first use. */
struct io_request {
	enum io_op op;
	unsigned int flags;
	uint64_t offset;
	uint64_t length; /* 0 succeeds and does nothing */
	/* Read or write: anywhere in memory from the gate, at any alignment. */
	void *buffer;
	/*
	 * Or, for any number of whole blocks, places in the client's own memory that hold at least
	 * @length, none of them empty. They are used in place where that is safe, and else copied.
	 * A queue that is given these lends no buffers, which could hold the memory for the copy.
	 */
	const struct iovec *segments;
	/* Map: ordinary memory, and how many fit. The queue sets @extent_count. */
	struct io_extent *extents;
	uint32_t extent_capacity;
	uint32_t extent_count;
	/* Once for each io_prepare() that returned false: it is admitted, and has its buffer. */
	void (*ready)(struct io_request *request);
	/*
	 * Once for each io_submit(); it may submit. @error is 0, -EIO, -ENOSPC (the target is
	 * full), -EROFS, -EINVAL (too long or misaligned), -ERANGE (past the end) or -ESHUTDOWN
	 * (io_abandon()).
	 */
	void (*done)(struct io_request *request);
	int error;

	/* The gate's. */
	bool is_submitted;
	struct io_client *client;
	size_t held_bytes; /* at @buffer, from io_prepare(); while it waits, what it wants */
	struct list waiting_node;
	struct io_progress progress;
};

/* One source of requests, such as a connection or a file. Each has its share of the queue's. */
struct io_client {
	struct io_queue *queue;
	/* For memory that is not worth waiting for, or that outlasts a request. */
	struct arena_account account;
	uint32_t requests; /* submitted, and not yet done */

	/* The gate's. */
	struct io_gate *gate;
	struct list waiting;
	struct arena_waiter waiter;
	void (*drained)(struct io_client *client);
	struct deferred review;
	struct timer grace;
};

/* It will hold at most @limit_bytes, which may be SIZE_MAX, or else one buffer. */
void io_client_open(struct io_client *client, struct io_queue *queue, size_t limit_bytes);
/* It has no request and no buffer. Not from inside `ready`. */
void io_client_close(struct io_client *client);

/*
 * Admits a request and gives it a page-aligned buffer. Returns false if it has to wait its turn,
 * and then `ready` follows. A client that holds one buffer must not need another to give it back.
 */
bool io_prepare(struct io_client *client, struct io_request *request, size_t bytes);
/* Returns whether the request was waiting for `ready`, which now never comes. */
bool io_withdraw(struct io_request *request);
/* Gives back all but the first @bytes of the buffer from io_prepare(), if it has one. */
void io_keep(struct io_request *request, size_t bytes);

/* Lets an adapter reach the client's memory, where it may and can. `settled` follows. */
void io_lend(struct io_queue *queue, struct memory_loan *loan);
/* No request uses it. After `settled` neither does any adapter. */
void io_reclaim(struct io_queue *queue, struct memory_loan *loan);

/* Takes any number of requests. Overlapping writes run in the order in which they came. */
void io_submit(struct io_client *client, struct io_request *request);

#define IO_DRAIN_GRACE_MS 1000
#define IO_DRAIN_FOREVER UINT64_MAX

/*
 * Withdraws every request that waits for a buffer, and calls @drained once the others are done.
 * If that takes longer than @grace_ms, it abandons the queue. Call it again to set another limit.
 */
void io_drain(struct io_client *client, uint64_t grace_ms,
	      void (*drained)(struct io_client *client));

/*
 * Ends every request, and each later one, with -ESHUTDOWN as soon as its buffer is safe, within
 * a few seconds even if the target is gone. A front end that is handing over answers none of them.
 */
void io_abandon(struct io_queue *queue);

/* The result lives as long as the queue. Each call takes in growth that others have found. */
const struct volume_info *io_info(struct io_queue *queue);

/* The most memory that its clients can ever hold together. */
size_t io_memory_bytes(struct io_queue *queue);

/*
 * Changes after any write, trim or zero of this disk ends in this process, on any queue or
 * volume, and before it is acknowledged. Bytes read ahead are current only while it is what it
 * was when their read was submitted.
 */
uint64_t io_write_generation(const struct io_queue *queue);

/* Whether requests are made to wait, for a path or for a fence. */
bool io_is_stalled(const struct io_queue *queue);

/* Whether a write, of this process or an earlier one, may yet land though it is over. */
bool io_has_doubt(const struct io_queue *queue);

static inline void io_release(struct io_request *request)
{
	io_keep(request, 0);
}

/* The buffer is now the caller's, to give back to the client's account in whole pages. */
static inline void *io_take_buffer(struct io_request *request)
{
	request->held_bytes = 0;
	return request->buffer;
}

static inline bool io_is_waiting(const struct io_client *client)
{
	return !list_is_empty(&client->waiting);
}

static inline bool io_changes_disk(enum io_op op)
{
	return op == IO_WRITE || op == IO_TRIM || op == IO_ZERO;
}
