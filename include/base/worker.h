/* A thread that runs an event loop, and the way other threads make calls on it. */
#pragma once

#include "base/loop.h"

struct worker;

int worker_new(const char *name, struct worker **result);
/* Stops the loop and joins the thread. */
void worker_free(struct worker *worker);

struct loop *worker_loop(struct worker *worker);

/* Runs @function on the worker and waits for it to return. Never call this from a worker. */
void worker_call(struct worker *worker, void (*function)(void *argument), void *argument);

/* A call that ends later than its function returns. */
struct worker_job;

/* Like worker_call(), but waits until something on the worker calls worker_job_finish(). */
void worker_await(struct worker *worker, void (*start)(struct worker_job *job, void *argument),
		  void *argument);
void worker_job_finish(struct worker_job *job);
