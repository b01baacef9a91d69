/* Threads that do what may block, for one loop. Jobs go and come back without a lock. */
#pragma once

#include "base/worker.h"

struct lanes;

/* Set @run and @done. */
struct lane_job {
	void (*run)(struct lane_job *job);  /* on a lane's thread */
	void (*done)(struct lane_job *job); /* back on the loop */
	/* The rest is the lanes'. */
	struct lane_job *next;
	struct lane *lane;
	struct loop_message message;
};

int lanes_new(struct loop *loop, struct lanes **result);
/* No job is outstanding. */
void lanes_free(struct lanes *lanes);

/* For a job that waits for the disk: it goes at once to the least busy thread. */
void lanes_submit(struct lanes *lanes, struct lane_job *job);

/*
 * Jobs with one @key run one at a time, in order. Those of one turn of the loop travel together,
 * which suits jobs that take less time than waking a thread does.
 */
void lanes_submit_in_order(struct lanes *lanes, unsigned int key, struct lane_job *job);
