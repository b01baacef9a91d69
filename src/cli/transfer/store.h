/* One side of a transfer: a LUN, a file, a block device or a pipe. Used from the main thread. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "engine/engine.h"

#define STORE_SLOTS_MAX 32
#define STORE_UNBOUNDED UINT64_MAX

struct store;

/*
 * Set the request as for a volume, but for @done. For a file, its @error is the system's own, and
 * the read that meets the end has its @length cut short.
 */
struct store_io {
	struct volume_request request;
	struct store *store;
	struct loop_message message;
	atomic_bool busy;
};

struct store_ops {
	/* A file does it at once. A LUN clears @busy later, and calls wakeup_post(). */
	void (*start)(struct store *store, struct store_io *io);
	/* Sets @buffers and @slot_count, of up to @count buffers. */
	void (*get_buffers)(struct store *store, unsigned int count, size_t bytes);
	/* Optional. The first write is next, and @length bytes are to come. */
	int (*begin)(struct store *store, uint64_t length, struct fault *fault);
	/* Optional. Nothing will be written from @offset on. Returns 0 or the system's errno. */
	int (*end)(struct store *store, uint64_t offset);
	/* Optional. Makes all that is busy end soon. */
	void (*abandon)(struct store *store);
	/* Adds the cause of a request's @error, and its remedy, to @fault. */
	void (*explain)(struct store *store, int error, struct fault *fault);
	/* Nothing is busy. */
	void (*free)(struct store *store);
};

struct store {
	const struct store_ops *ops;
	const char *name;
	uint64_t start;	     /* the offset of the transfer's first byte */
	uint64_t size;	     /* STORE_UNBOUNDED for a stream, or a file that grows */
	uint32_t block_size; /* reads are of whole blocks */
	uint32_t max_request_bytes;
	size_t max_buffer_bytes; /* of all buffers together */
	bool is_lun;		 /* it can use no buffers but its own */
	bool is_stream;		 /* it goes in order, once */
	bool can_reread;
	bool can_map_holes;
	bool can_zero_fast;
	unsigned int slot_count;
	uint8_t *buffers[STORE_SLOTS_MAX];
};

/* @disk and @name outlive the store. */
int lun_store_new(struct disk *disk, const char *name, struct store **store, struct fault *fault);

/* "-" is standard input or output. What an existing destination holds is kept until begin(). */
int file_store_open_source(const char *path, struct store **store, struct fault *fault);
int file_store_open_destination(const char *path, bool will_verify, bool will_flush,
				struct store **store, struct fault *fault);

static inline void store_free(struct store *store)
{
	if (store)
		store->ops->free(store);
}

static inline bool is_all_zeros(const uint8_t *data, size_t length)
{
	return length == 0 || (data[0] == 0 && memcmp(data, data + 1, length - 1) == 0);
}
