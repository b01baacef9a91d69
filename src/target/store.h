/*
 * A LUN's bytes, in a file or on a block device. Any thread may call. Every call but the
 * store_try_ pair can block, and returns 0 or a negative errno.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define STORE_IDENTITY_BYTES 16

struct store_options {
	const char *path;
	uint64_t size_bytes; /* create it, or grow it to this size; 0 to take it as it is */
	bool read_only;
};

struct store {
	int fd;
	bool is_device;
	bool created;
	bool in_memory;	    /* on tmpfs, so there is no disk to wait for */
	bool can_try_reads; /* these two belong to the thread that makes the store_try_ calls */
	bool can_try_writes;
	pthread_mutex_t flushing;
	int flush_error;
};

int store_open(struct store *store, const struct store_options *options, struct fault *fault);
void store_close(struct store *store);

int store_size(const struct store *store, uint64_t *size_bytes);

/*
 * A digest that stays the same for this very file or disk, and differs for its copies and for
 * whatever takes its place. Returns false if it will change when the host restarts.
 */
bool store_identify(const struct store *store, const char *path,
		    uint8_t identity[STORE_IDENTITY_BYTES]);

/* These return false, with some of the work perhaps done, rather than wait for the disk. */
bool store_try_read(struct store *store, void *buffer, size_t bytes, uint64_t offset);
bool store_try_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset);

/* -ENODATA if the file ends first. */
int store_read(struct store *store, void *buffer, size_t bytes, uint64_t offset);
int store_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset);

/* Once this has failed it always fails: the kernel has dropped the data that it could not write. */
int store_flush(struct store *store);

/* Repeats @pattern, whose length divides both @bytes and 64 KiB. */
int store_fill(struct store *store, const void *pattern, size_t pattern_bytes, uint64_t offset,
	       uint64_t bytes);
/* Makes a range read as zeros. With @deallocate it also frees the space, where that can be done. */
int store_zero(struct store *store, uint64_t offset, uint64_t bytes, bool deallocate);

/* Where the hole, or the data, at @offset ends. What cannot be told counts as data. */
uint64_t store_next_data(const struct store *store, uint64_t offset);
uint64_t store_next_hole(const struct store *store, uint64_t offset);
