/* Starting threads, waiting with a deadline, and doing many slow things in parallel. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The monotonic clock, for threads that have no scheduler. */
uint64_t monotonic_ns(void);

/* In monotonic nanoseconds. */
uint64_t deadline_in(uint64_t delay_ms);

/* pthread_cond_wait(). Returns false once @deadline_ns has passed. */
bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);

/*
 * pthread_create() with a small stack, because the daemon locks all of it, and with every signal
 * blocked. Returns 0 or a negative errno.
 */
int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument);

/* A thread that nobody joins. Returns 0 or a negative errno. */
int thread_start_detached(const char *name, void *(*main)(void *), void *argument);

/* How many logins, take-overs or detaches run at once. Each waits far more than it computes. */
#define PARALLEL_MAX 256

/* Calls @step for each index below @count, and returns when all have. */
void run_in_parallel(size_t count, void (*step)(void *context, size_t index), void *context);
