/* Starting threads, waiting with a deadline, and doing many slow things in parallel. */
#include "base/threads.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "base/bytes.h"
#include "base/scheduler.h"

/* An attach needs about 130 KiB. ThreadSanitizer takes most of the rest for its own state. */
#define STACK_BYTES (1536 * KIB)

struct batch {
	size_t count;
	atomic_size_t next;
	void (*step)(void *context, size_t index);
	void *context;
};

uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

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

int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t every_signal, previous;

	sigfillset(&every_signal);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	/* The thread inherits the mask, so it never takes a signal. */
	pthread_sigmask(SIG_SETMASK, &every_signal, &previous);

	int error = pthread_create(thread, &attributes, main, argument);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_attr_destroy(&attributes);
	if (!error)
		pthread_setname_np(*thread, name);
	return -error;
}

int thread_start_detached(const char *name, void *(*main)(void *), void *argument)
{
	pthread_t thread = 0;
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

void run_in_parallel(size_t count, void (*step)(void *context, size_t index), void *context)
{
	struct batch batch = { .count = count, .step = step, .context = context };
	pthread_t helpers[PARALLEL_MAX - 1] = { 0 };
	size_t started = 0;

	/* This thread takes steps too, so a shortage of threads only makes it slower. */
	while (started < ARRAY_LENGTH(helpers) && started + 1 < count && batch.next < count &&
	       !thread_start(&helpers[started], "batch", take_steps, &batch))
		started++;
	take_steps(&batch);
	while (started > 0)
		pthread_join(helpers[--started], NULL);
}
