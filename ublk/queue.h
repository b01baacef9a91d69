/* One hardware queue of a ublk device, served on one worker. These calls block. */
#pragma once

#include "frontend.h"

struct ublk_queue;

struct ublk_queue_config {
	const char *name; /* outlives the queue */
	struct volume_queue volume;
	int device_fd; /* /dev/ublkcN; stays the caller's */
	uint16_t index;
	uint16_t depth;
};

/* Returns once the kernel has been asked for a request under every tag. */
int ublk_queue_start(const struct ublk_queue_config *config, struct ublk_queue **result);

/* The device is about to be stopped, which is then no error. */
void ublk_queue_expect_removal(struct ublk_queue *queue);

/* Abandons the volume's queue, so that every request is soon answered with an error. */
void ublk_queue_fail_requests(struct ublk_queue *queue);

/* Takes no more requests, answers those that end within a second, then abandons the rest. */
void ublk_queue_begin_stop(struct ublk_queue *queue);

/*
 * When a ring closes, Linux 6.12 takes back the requests that its thread has, once. One that the
 * thread is handed just afterwards is lost, and the device hangs until the host restarts. A thread
 * that is exiting is handed none.
 */
enum ublk_ring_fate {
	UBLK_RING_CLOSE, /* only if the kernel sends no requests: the device is stopped or paused */
	UBLK_RING_CLOSE_AT_EXIT,
};

/* Waits for that, and frees the queue. The kernel keeps what is unanswered for the next server. */
void ublk_queue_finish_stop(struct ublk_queue *queue, enum ublk_ring_fate fate);
