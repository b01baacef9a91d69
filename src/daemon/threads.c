/* Waiting with a deadline, and doing many slow things side by side. */
#include "threads.h"

#include <stdatomic.h>
#include <time.h>

#include "base/worker.h"

struct batch {
	size_t count;
	atomic_size_t next;
	void (*step)(void *context, size_t index);
	void *context;
};

uint64_t deadline_in(uint64_t delay_ms)
{
	return monotonic_ns() + delay_ms * NS_PER_MS;
}

bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns)
{
	struct timespec deadline = {
		.tv_sec = (time_t)(deadline_ns / NS_PER_SECOND),
		.tv_nsec = (long)(deadline_ns % NS_PER_SECOND),
	};

	return !pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}

int thread_start_detached(const char *name, void *(*main)(void *), void *argument)
{
	pthread_t thread;
	int error = thread_start(&thread, name, main, argument);

	if (!error)
		pthread_detach(thread);
	return error;
}

static void *take_steps(void *argument)
{
	struct batch *batch = argument;

	for (size_t index = batch->next++; index < batch->count; index = batch->next++)
		batch->step(batch->context, index);
	return NULL;
}

void side_by_side(size_t count, void (*step)(void *context, size_t index), void *context)
{
	struct batch batch = { .count = count, .step = step, .context = context };
	pthread_t helpers[SIDE_BY_SIDE_MAX - 1];
	size_t started = 0;

	/* This thread takes steps too, so a shortage of threads only makes it slower. */
	while (started < ARRAY_LENGTH(helpers) && started + 1 < count && batch.next < count &&
	       !thread_start(&helpers[started], "batch", take_steps, &batch))
		started++;
	take_steps(&batch);
	while (started > 0)
		pthread_join(helpers[--started], NULL);
}
