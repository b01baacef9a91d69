/* One hardware queue of a ublk device, served on one worker. These calls block. */
#pragma once

#include "engine/engine.h"

struct ublk_queue;

struct ublk_queue_config {
	const char *name; /* outlives the queue */
	struct disk_queue disk;
	int device_fd; /* /dev/ublkcN; stays the caller's */
	uint16_t index;
	uint16_t depth;
};

/* Returns once the kernel has been asked for a request under every tag. */
int ublk_queue_start(const struct ublk_queue_config *config, struct ublk_queue **result);

/* Takes no more requests, answers those that end within a second, then abandons the volume. */
void ublk_queue_begin_stop(struct ublk_queue *queue);

/* Waits for that, and frees the queue. The kernel keeps what is unanswered for the next server. */
void ublk_queue_finish_stop(struct ublk_queue *queue);
