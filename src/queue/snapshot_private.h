/*
 * A queue's part in a snapshot:
 *   snapshot.c          its life, and its jobs
 *   snapshot_saving.c   writes that wait for old contents to be saved
 *   snapshot_reading.c  the requests of its view
 *
 * No write to a chunk starts before the chunk's bit is set. So what a read of the disk has brought
 * is of the instant wherever the bit is still clear afterwards, and lanes need no lock between
 * them.
 */
#pragma once

#include "queue/snapshot.h"
#include "queue_private.h"

#define LANE_SAVERS_MAX 32U

/* A read of the disk, and then a job. It serves a write that waits, or a request of the view. */
struct lane_slot {
	struct list node;
	struct snapshot_lane *lane;
	struct io_request *request; /* NULL once that no longer waits for it */
	struct io_request io;
	struct io_extent extent;
	uint8_t *staging;
	struct scratch_job *job;
	uint64_t job_sent_ns;
	bool has_job;
};

enum lane_state { LANE_PREPARING, LANE_HOLDING, LANE_RUNNING };

struct snapshot_lane {
	struct io_queue *queue;
	struct worker *worker;
	struct snapshot_shared *shared;
	unsigned int number;
	enum lane_state state;
	struct io_client client;
	struct io_request
		staging; /* taken beforehand, as waiting writes may hold all other memory */
	struct timer watch;

	struct list waiting;	/* writes, in the order in which they came, by active_node */
	struct list unsaved;	/* those that need another slot */
	struct list overlapped; /* those that wait only for an earlier one */
	struct list spare_savers;

	struct list unread; /* the view's requests that need a slot */
	struct list ended;  /* and those whose callbacks are due */
	struct list spare_readers;
	struct deferred deliver;

	void (*left)(void *context);
	void *left_context;
	uint64_t cancel_ns; /* once it is leaving: when reads of the disk are given up */

	unsigned int slot_count;
	struct lane_slot slots[LANE_SAVERS_MAX + SCRATCH_READING_JOBS];
	struct io_queue view;
	struct volume_shared view_shared;
	struct disk_activity view_activity;
};

/* snapshot.c */
/* The first chunk from @first, and before @end, whose bit is @is_saved. Else @end. */
uint64_t snapshot_find(const struct snapshot_shared *shared, uint64_t first, uint64_t end,
		       bool is_saved);
/* A bit for each chunk of the window that the range touches, and that is saved or not. */
uint32_t snapshot_chunks(const struct snapshot_shared *shared, uint64_t window, uint64_t offset,
			 uint64_t end, bool is_saved);
void snapshot_send_job(struct lane_slot *slot, bool is_write, uint64_t window, uint32_t chunks);
/* Goes on with whatever can, or lets everything go if the snapshot has failed. */
void snapshot_run(struct snapshot_lane *lane);

/* snapshot_saving.c */
void saving_take(struct snapshot_lane *lane, struct io_request *write);
void saving_run(struct snapshot_lane *lane);
void saving_give_up(struct snapshot_lane *lane);

/* snapshot_reading.c */
void reading_init(struct snapshot_lane *lane);
void reading_take(struct snapshot_lane *lane, struct io_request *request);
void reading_job_ended(struct lane_slot *slot);
void reading_run(struct snapshot_lane *lane);
void reading_give_up(struct snapshot_lane *lane);
