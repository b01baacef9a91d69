/* A queue in memory, on a real worker and behind the real gate. */
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "frontend.h"
#include "src/queue/gate.h"

#define FAKE_DISK_BYTES (16 * MIB)
#define FAKE_BLOCK_BYTES 4096U
#define FAKE_REQUEST_BYTES (256 * KIB)
#define FAKE_NO_FAILURE UINT64_MAX

struct io_queue {
	struct worker *worker;
	struct volume_info info;
	uint8_t *disk;
	uint8_t *memory;
	size_t memory_bytes;
	struct arena *arena;
	struct io_gate gate;
	struct list pending;
	struct deferred complete;
	bool is_holding;
	atomic_bool is_abandoned;
	_Atomic uint64_t failing_offset; /* a request that covers it fails with @failure */
	atomic_int failure;
	atomic_uint submitted;
	atomic_uint last_op;
	atomic_uint last_flags;
};

/* @disk is FAKE_DISK_BYTES long. Blocks of zeros in it are holes. */
struct io_queue *fake_queue_new(uint8_t *disk, size_t memory_bytes);
void fake_queue_free(struct io_queue *queue);

/* While held, no request completes. */
void fake_queue_hold(struct io_queue *queue, bool hold);
size_t fake_queue_held_bytes(struct io_queue *queue);
