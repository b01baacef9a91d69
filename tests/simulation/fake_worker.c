/*
 * In place of base/worker.c and random.c, the loop's clock and the C library's sleep. Every worker
 * shares the world's scheduler, and a call that would block steps the world instead.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "process.h"

struct worker {
	struct process *process;
};

struct worker_job {
	bool is_finished;
};

int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument)
{
	world_violation("the thread %s would run outside the world", name);
}

int thread_start_detached(const char *name, void *(*main)(void *), void *argument)
{
	return thread_start(NULL, name, main, argument);
}

int worker_new(const char *name, struct worker **result)
{
	*result = world_allocate(sizeof(**result));
	(*result)->process = world.caller;
	return 0;
}

void worker_free(struct worker *worker)
{
	free(worker);
}

struct process *worker_process(const struct worker *worker)
{
	return worker->process;
}

struct loop *worker_loop(struct worker *worker)
{
	return (struct loop *)&world.scheduler;
}

struct scheduler *loop_scheduler(struct loop *loop)
{
	return (struct scheduler *)loop;
}

void loop_extend_polling(struct loop *loop, int32_t commands)
{
}

static void enter(struct worker *worker)
{
	if (world.is_on_worker)
		world_violation("blocking: a worker calls on a worker");
	process_step(worker->process);
	world.is_on_worker = true;
}

void worker_call(struct worker *worker, void (*function)(void *argument), void *argument)
{
	enter(worker);
	function(argument);
	world.is_on_worker = false;
}

void worker_await(struct worker *worker, void (*start)(struct worker_job *job, void *argument),
		  void *argument)
{
	struct worker_job job = { 0 };
	bool was_alive = !worker->process->is_dead;

	enter(worker);
	start(&job, argument);
	world.is_on_worker = false;
	world_wait_until(job.is_finished, "a worker's job");
	tallies[TALLY_DEATHS_IN_CALLS] += was_alive && worker->process->is_dead;
}

void worker_job_finish(struct worker_job *job)
{
	job->is_finished = true;
}

uint64_t monotonic_ns(void)
{
	return world_now_ns();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's is reserved */
int usleep(useconds_t microseconds)
{
	world_pause(howmany(microseconds, 1000));
	return 0;
}

uint32_t random_below(uint32_t limit)
{
	return world_random(limit);
}

void random_fill(void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = (uint8_t)world_random(256);
}
