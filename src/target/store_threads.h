/*
 * Threads that do what may block, for one loop. Jobs go and come back without a lock. A thread
 * works for one LUN at a time, so a LUN that hangs holds up no job of another.
 */
#pragma once

#include "base/worker.h"

struct store_threads;

struct store_job {
	void (*run)(struct store_job *job);  /* on a disk thread */
	void (*done)(struct store_job *job); /* back on the loop */
	uint16_t lun;
	/*
	 * Such jobs of one LUN run one at a time, in order. Those of one turn of the loop travel
	 * together, which suits jobs that take less time than waking a thread does.
	 */
	bool in_order;
	/* The rest is private. */
	struct list node;
	struct store_job *next;
	struct store_thread *thread;
	struct loop_message message;
};

int store_threads_new(struct loop *loop, struct store_threads **result);
/* No job is outstanding. */
void store_threads_free(struct store_threads *threads);

void store_threads_submit(struct store_threads *threads, struct store_job *job);
