/* A thread that runs an event loop, and calls on it from other threads. */
#include "base/worker.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

struct worker {
	struct loop *loop;
	pthread_t thread;
};

struct worker_job {
	struct loop_message message;
	void (*start)(struct worker_job *job, void *argument);
	void *argument;
	sem_t finished;
};

struct plain_call {
	void (*function)(void *argument);
	void *argument;
};

static void *run_loop(void *loop)
{
	loop_run(loop);
	return NULL;
}

int worker_new(const char *name, struct worker **result)
{
	struct worker *worker = calloc(1, sizeof(*worker));

	if (!worker)
		return -ENOMEM;

	int error = loop_new(&worker->loop);

	if (!error)
		error = thread_start(&worker->thread, name, run_loop, worker->loop);
	if (error) {
		loop_free(worker->loop);
		free(worker);
		return error;
	}
	*result = worker;
	return 0;
}

static void stop_loop(void *loop)
{
	loop_stop(loop);
}

void worker_free(struct worker *worker)
{
	if (!worker)
		return;
	worker_call(worker, stop_loop, worker->loop);
	pthread_join(worker->thread, NULL);
	loop_free(worker->loop);
	free(worker);
}

struct loop *worker_loop(struct worker *worker)
{
	return worker->loop;
}

static void start_job(struct loop_message *message)
{
	struct worker_job *job = container_of(message, struct worker_job, message);

	job->start(job, job->argument);
}

void worker_await(struct worker *worker, void (*start)(struct worker_job *job, void *argument),
		  void *argument)
{
	struct worker_job job = { .message.run = start_job, .start = start, .argument = argument };

	sem_init(&job.finished, 0, 0);
	loop_post(worker->loop, &job.message);
	while (sem_wait(&job.finished) && errno == EINTR)
		continue;
	sem_destroy(&job.finished);
}

void worker_job_finish(struct worker_job *job)
{
	sem_post(&job->finished);
}

static void run_plain_call(struct worker_job *job, void *argument)
{
	struct plain_call *call = argument;

	call->function(call->argument);
	worker_job_finish(job);
}

void worker_call(struct worker *worker, void (*function)(void *argument), void *argument)
{
	struct plain_call call = { function, argument };

	worker_await(worker, run_plain_call, &call);
}
