/* One side of a transfer: a LUN, a file, a block device or a pipe. Used from the main thread. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/bytes.h"
#include "volume/volume.h"

#define MEDIUM_SLOTS_MAX 32
#define MEDIUM_UNBOUNDED UINT64_MAX

struct medium;

/*
 * Set the request as for a volume, but for @done. For a file, its @error is the system's own, and
 * the read that meets the end has its @length cut short.
 */
struct medium_io {
	struct io_request request;
	struct medium *medium;
	struct loop_message message;
	atomic_bool busy;
};

struct medium_ops {
	/* A file does it at once. A LUN clears @busy later, and calls wakeup_post(). */
	void (*start)(struct medium *medium, struct medium_io *io);
	/* Sets @buffers and @slot_count, of up to @count buffers. */
	void (*get_buffers)(struct medium *medium, unsigned int count, size_t bytes);
	/* Optional. The first write is next. Of the @length bytes, the first @kept must stay. */
	int (*begin)(struct medium *medium, uint64_t length, uint64_t kept, struct fault *fault);
	/* Optional. What is written so far ends at @offset. Returns 0 or the system's errno. */
	int (*end)(struct medium *medium, uint64_t offset);
	/* Optional. Makes all that is busy end soon. */
	void (*abandon)(struct medium *medium);
	/* Optional. Whether a connection to it has been lost since it was opened. */
	bool (*has_reconnected)(struct medium *medium);
	/* Adds the cause of a request's @error, and its remedy, to @fault. */
	void (*explain)(struct medium *medium, int error, struct fault *fault);
	/* Nothing is busy. */
	void (*free)(struct medium *medium);
};

struct medium {
	const struct medium_ops *ops;
	const char *name;
	uint64_t start;	     /* the offset of the transfer's first byte */
	uint64_t size;	     /* MEDIUM_UNBOUNDED for a stream, or a file that grows */
	uint32_t block_size; /* reads are of whole blocks */
	uint32_t max_request_bytes;
	size_t max_buffer_bytes; /* of all buffers together */
	bool is_lun;		 /* it can use no buffers but its own */
	bool is_stream;		 /* it goes in order, once */
	bool can_reread;
	bool can_map_holes;
	bool can_zero_fast;
	unsigned int slot_count;
	uint8_t *buffers[MEDIUM_SLOTS_MAX];
};

/* @volume and @name outlive the medium. */
int lun_medium_new(struct volume *volume, const char *name, struct medium **medium,
		   struct fault *fault);

/* "-" is standard input or output. What an existing destination holds is kept until begin(). */
int file_medium_open_source(const char *path, struct medium **medium, struct fault *fault);
int file_medium_open_destination(const char *path, bool will_read, bool will_flush,
				 struct medium **medium, struct fault *fault);
/* A destination that is open already. @fd stays the caller's. */
int file_medium_share_destination(int fd, const char *name, bool will_flush, struct medium **medium,
				  struct fault *fault);
int file_medium_descriptor(struct medium *medium);
/* Locks a regular file until it is closed. FAULT_IN_USE if another program has a lock on it. */
int file_medium_lock(int fd, const char *name, struct fault *fault);

static inline void medium_free(struct medium *medium)
{
	if (medium)
		medium->ops->free(medium);
}

static inline bool is_device_path(const char *path)
{
	return strncmp(path, "/dev/", 5) == 0 && strncmp(path, "/dev/shm/", 9) != 0;
}
