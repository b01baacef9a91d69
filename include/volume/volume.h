/*
 * The one block interface that front ends use: one LUN, seen from one worker. Range, alignment
 * and read-only checks happen here. All calls are made on that worker.
 */
#pragma once

#include "base/arena.h"

struct volume;

#define VOLUME_IDENTITY_SIZE 264

/* What tells this disk from another. Printable ASCII, possibly empty. */
struct volume_identity {
	char designator[VOLUME_IDENTITY_SIZE]; /* the best on VPD page 0x83, such as "naa.6001..."
						*/
	char serial[VOLUME_IDENTITY_SIZE];
};

struct volume_info {
	uint64_t size_bytes; /* only ever grows */
	uint32_t block_size;
	uint32_t physical_block_size;
	/* The longest read or write. Two buffers of this size and two pages more fit the account.
	 */
	uint32_t max_request_bytes;
	bool read_only; /* asked for, or write-protected */
	bool can_trim;
	bool can_map_holes;
	bool can_zero_fast; /* zeroing moves no payload */
	bool rotational;
	bool protection;    /* T10 protection information is generated and verified */
	bool weak_identity; /* another disk may well report the same */
	struct volume_identity identity;
	char vendor[9];
	char model[17];
};

enum volume_op {
	VOLUME_READ,  /* whole blocks: round the range out, and reply from inside the buffer */
	VOLUME_WRITE, /* any alignment */
	VOLUME_FLUSH, /* covers every write that has completed, on any worker; takes no range */
	VOLUME_TRIM,  /* any alignment; a hint, rounded inward */
	VOLUME_ZERO,  /* any alignment; the range then reads as zeros */
	VOLUME_MAP,   /* any alignment; describes a prefix of the range, of at least one byte */
};

enum volume_flag {
	VOLUME_FUA = 1 << 0,	    /* write, trim or zero: stable before it completes */
	VOLUME_KEEP_SPACE = 1 << 1, /* zero: do not deallocate */
};

struct volume_extent {
	uint64_t length;
	bool is_hole; /* only where it is sure to read as zeros */
};

/* The volume's own record of a request. It needs no initialising. */
struct volume_progress {
	struct list queue_node;
	struct list active_node;
	struct volume *volume;
	uint64_t submitted_ns;
	uint64_t cursor;
	uint64_t doubt_links;
	uint8_t *edge_block;
	uint32_t in_flight;
	uint32_t retries;
	uint8_t phase;
	uint8_t state;
	uint8_t avoid_path;
	bool must_redo;
	bool needs_flush;
	bool counted_wait;
};

struct volume_request {
	enum volume_op op;
	unsigned int flags;
	uint64_t offset;
	uint64_t length; /* 0 succeeds and does nothing */
	/* Read or write: anywhere in memory from volume_buffers(), at any alignment. */
	void *buffer;
	/* Map: ordinary memory, and how many fit. The volume sets @extent_count. */
	struct volume_extent *extents;
	uint32_t extent_capacity;
	uint32_t extent_count;
	/*
	 * Exactly once, never from inside volume_submit(); it may submit. @error is 0, -EIO,
	 * -ENOSPC (the target is full), -EROFS, -EINVAL (too long or misaligned), -ERANGE (past the
	 * end) or -ESHUTDOWN (volume_abandon()).
	 */
	void (*done)(struct volume_request *request);
	int error;
	struct volume_progress progress;
};

/* Takes any number of requests, which wait in order; the caller's buffers and slots bound them. */
void volume_submit(struct volume *volume, struct volume_request *request);

/* The result lives as long as the volume. Each call takes in growth that other queues have found.
 */
const struct volume_info *volume_info(struct volume *volume);

/* This volume's share of the target's arena. A client's account is a child of it. */
struct arena_account *volume_buffers(struct volume *volume);

/*
 * Changes after any write, trim or zero of this LUN ends in this process, on any worker or
 * volume, and before it is acknowledged. Bytes read ahead are current only while it is what it
 * was when their read was submitted.
 */
uint64_t volume_write_generation(const struct volume *volume);

/*
 * Ends every request, and each later one, with -ESHUTDOWN as soon as its buffer is safe, within
 * a few seconds even if the target is gone. A front end that is handing over answers none of them.
 */
void volume_abandon(struct volume *volume);
