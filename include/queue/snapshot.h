/*
 * A volume as it was at one instant. Before a chunk is first overwritten its old contents go to
 * scratch space, and a view reads from there what the disk no longer has. Whatever goes wrong, it
 * is the snapshot that fails, and the volume's writes go on. Calls are made on the queue's worker.
 */
#pragma once

#include <stdatomic.h>

#include "queue/io.h"
#include "values/options.h"

#define SNAPSHOT_CHUNK_BYTES UINT64_C(4096)
/* An aligned run of chunks, which is the most that one job moves. */
#define SNAPSHOT_WINDOW_CHUNKS 16U
#define SNAPSHOT_WINDOW_BYTES (SNAPSHOT_WINDOW_CHUNKS * SNAPSHOT_CHUNK_BYTES)
#define SNAPSHOT_STALL_MS 5000

#define SCRATCH_SAVING_JOBS 64U
#define SCRATCH_READING_JOBS 16U
#define SCRATCH_BUSY 1

struct scratch_job {
	bool is_write;
	unsigned int lane;
	uint64_t window;
	uint32_t chunks;   /* a bit for each of the window's that it moves */
	uint8_t *data;	   /* the scratch space's own memory, laid out as the window is */
	atomic_int result; /* SCRATCH_BUSY, and then 0 or a negative errno */
	struct scratch_job *next;
};

/*
 * The jobs for one window run in the order in which they were submitted, from whichever worker, and
 * none succeeds after one has failed. A job may never end, so it touches no memory but its own.
 */
struct scratch {
	void (*submit)(struct scratch *scratch, struct scratch_job *job);
	/* Has @reap called on @worker when a job of the lane has ended. NULL ends that. */
	int (*listen)(struct scratch *scratch, unsigned int lane, struct worker *worker,
		      void (*reap)(void *context), void *context);
	struct scratch_job jobs[SCRATCH_SAVING_JOBS + SCRATCH_READING_JOBS];
};

enum snapshot_failure {
	SNAPSHOT_SOUND,
	SNAPSHOT_ENDED,
	SNAPSHOT_SCRATCH_FAILED,
	SNAPSHOT_SCRATCH_STALLED,
	SNAPSHOT_UNREADABLE,
	SNAPSHOT_UNGUARDED, /* others may write to the disk now */
};

/* What the queues of one snapshot share. */
struct snapshot_shared {
	struct scratch *scratch;
	uint64_t size_bytes;
	_Atomic uint64_t
		*saved; /* a bit for each chunk whose write to scratch has been submitted */
	_Atomic(enum snapshot_failure) failure; /* set before any write passes unsaved */
};

/* Any thread. The first cause stands. */
static inline void snapshot_fail(struct snapshot_shared *shared, enum snapshot_failure cause)
{
	enum snapshot_failure sound = SNAPSHOT_SOUND;

	atomic_compare_exchange_strong(&shared->failure, &sound, cause);
}

/* Makes the queue lane number @lane of @lane_count. Writes pass as before. Fails with -ENOBUFS if
 * snapshots would hold more than half of the buffers that the target's volumes share. */
int snapshot_join(const struct volume_queue *queue, struct snapshot_shared *shared,
		  unsigned int lane, unsigned int lane_count);
/* Whether it has its buffers. */
bool snapshot_is_ready(const struct io_queue *queue);
/* New writes wait. The instant is when every lane holds them, and has written all before them. */
void snapshot_hold(struct io_queue *queue);
void snapshot_begin(struct io_queue *queue);
/* Of lane 0, once it has begun: a read-only queue for a front end, on the same worker. */
struct io_queue *snapshot_view(struct io_queue *queue);
/* It has failed, and its view has no client. Calls @left within a few seconds. */
void snapshot_leave(struct io_queue *queue, void (*left)(void *context), void *context);
