/* Handing chains of jobs to threads, and taking them back. */
#include "store_threads.h"

#include <errno.h>
#include <stdlib.h>

#define THREADS 32
/* Besides the one for its jobs in order, which a long flush therefore never holds up. */
#define THREADS_FOR_A_LUN_MAX 12U

struct store_thread {
	struct store_threads *threads;
	struct worker *worker;
	unsigned int jobs; /* given to it, and not yet back */
	uint16_t lun;	   /* these two describe all of @jobs */
	bool in_order;
	struct store_job *gathered;
	struct store_job **gathered_end;
	struct deferred send;
};

struct store_threads {
	struct loop *loop;
	struct list waiting; /* jobs, from the first that found every thread taken */
	struct store_thread all[THREADS];
};

static void start_waiting_jobs(struct store_threads *threads);

static void finish_chain(struct loop_message *message)
{
	struct store_job *job = container_of(message, struct store_job, message);
	struct store_thread *thread = job->thread;

	while (job) {
		struct store_job *next = job->next;

		thread->jobs--;
		job->done(job);
		job = next;
	}
	start_waiting_jobs(thread->threads);
}

static void run_chain(struct loop_message *message)
{
	struct store_job *first = container_of(message, struct store_job, message);

	message->run = finish_chain;
	first->run(first);
	for (struct store_job *job = first->next; job; job = job->next)
		job->run(job);
	loop_post(first->thread->threads->loop, message);
}

static void send_chain(struct store_job *first)
{
	first->message.run = run_chain;
	loop_post(worker_loop(first->thread->worker), &first->message);
}

static void send_gathered(struct deferred *deferred)
{
	struct store_thread *thread = container_of(deferred, struct store_thread, send);

	send_chain(thread->gathered);
	thread->gathered_end = &thread->gathered;
}

/* A LUN gets a further thread only while it has fewer than are idle, so some stay for the rest. */
static struct store_thread *choose_thread(struct store_threads *threads,
					  const struct store_job *job)
{
	struct store_thread *first_idle = NULL, *least_busy = NULL;
	unsigned int idle = 0, own = 0;

	for (struct store_thread *each = threads->all; each < threads->all + THREADS; each++) {
		if (!each->jobs) {
			if (!idle++)
				first_idle = each;
		} else if (each->lun == job->lun && each->in_order == job->in_order) {
			if (!own++ || each->jobs < least_busy->jobs)
				least_busy = each;
		}
	}
	return own < idle && own < (job->in_order ? 1 : THREADS_FOR_A_LUN_MAX) ? first_idle
									       : least_busy;
}

static void give_job(struct store_thread *thread, struct store_job *job)
{
	thread->jobs++;
	thread->lun = job->lun;
	thread->in_order = job->in_order;
	job->thread = thread;
	job->next = NULL;
	if (!job->in_order) {
		send_chain(job);
		return;
	}
	*thread->gathered_end = job;
	thread->gathered_end = &job->next;
	deferred_schedule(loop_scheduler(thread->threads->loop), &thread->send);
}

static void start_waiting_jobs(struct store_threads *threads)
{
	while (!list_is_empty(&threads->waiting)) {
		struct store_job *job = container_of(threads->waiting.next, struct store_job, node);
		struct store_thread *thread = choose_thread(threads, job);

		if (!thread)
			return;
		list_remove(&job->node);
		give_job(thread, job);
	}
}

void store_threads_submit(struct store_threads *threads, struct store_job *job)
{
	list_append(&threads->waiting, &job->node);
	start_waiting_jobs(threads);
}

int store_threads_new(struct loop *loop, struct store_threads **result)
{
	struct store_threads *threads = calloc(1, sizeof(*threads));

	if (!threads)
		return -ENOMEM;
	threads->loop = loop;
	list_init(&threads->waiting);
	for (size_t i = 0; i < THREADS; i++) {
		struct store_thread *thread = &threads->all[i];
		int error = worker_new("disk", &thread->worker);

		if (error) {
			store_threads_free(threads);
			return error;
		}
		thread->threads = threads;
		thread->gathered_end = &thread->gathered;
		thread->send.run = send_gathered;
	}
	*result = threads;
	return 0;
}

void store_threads_free(struct store_threads *threads)
{
	if (!threads)
		return;
	for (size_t i = 0; i < THREADS; i++)
		worker_free(threads->all[i].worker);
	free(threads);
}
