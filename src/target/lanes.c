/* Handing chains of jobs to threads, and taking them back. */
#include "lanes.h"

#include <errno.h>
#include <stdlib.h>

/* Apart, so that a long flush never holds up the writes that only reach the page cache. */
#define ORDERED_LANES 4
#define WAITING_LANES 12

struct lane {
	struct lanes *lanes;
	struct worker *worker;
	unsigned int chains; /* sent, and not yet back */
	struct lane_job *gathered;
	struct lane_job **gathered_end;
	struct deferred send;
};

struct lanes {
	struct loop *loop;
	struct lane all[ORDERED_LANES + WAITING_LANES];
};

static void finish_chain(struct loop_message *message)
{
	struct lane_job *job = container_of(message, struct lane_job, message);

	job->lane->chains--;
	while (job) {
		struct lane_job *next = job->next;

		job->done(job);
		job = next;
	}
}

static void run_chain(struct loop_message *message)
{
	struct lane_job *first = container_of(message, struct lane_job, message);

	message->run = finish_chain;
	first->run(first);
	for (struct lane_job *job = first->next; job; job = job->next)
		job->run(job);
	loop_post(first->lane->lanes->loop, message);
}

static void send_chain(struct lane *lane, struct lane_job *first)
{
	lane->chains++;
	first->lane = lane;
	first->message.run = run_chain;
	loop_post(worker_loop(lane->worker), &first->message);
}

static void send_gathered(struct deferred *deferred)
{
	struct lane *lane = container_of(deferred, struct lane, send);

	send_chain(lane, lane->gathered);
	lane->gathered_end = &lane->gathered;
}

void lanes_submit(struct lanes *lanes, struct lane_job *job)
{
	struct lane *best = &lanes->all[ORDERED_LANES];

	for (size_t i = ORDERED_LANES; i < ARRAY_LENGTH(lanes->all) && best->chains; i++) {
		if (lanes->all[i].chains < best->chains)
			best = &lanes->all[i];
	}
	job->next = NULL;
	send_chain(best, job);
}

void lanes_submit_in_order(struct lanes *lanes, unsigned int key, struct lane_job *job)
{
	struct lane *lane = &lanes->all[key % ORDERED_LANES];

	job->next = NULL;
	*lane->gathered_end = job;
	lane->gathered_end = &job->next;
	deferred_schedule(loop_scheduler(lanes->loop), &lane->send);
}

int lanes_new(struct loop *loop, struct lanes **result)
{
	struct lanes *lanes = calloc(1, sizeof(*lanes));

	if (!lanes)
		return -ENOMEM;
	lanes->loop = loop;
	for (size_t i = 0; i < ARRAY_LENGTH(lanes->all); i++) {
		struct lane *lane = &lanes->all[i];
		int error = worker_new("disk", &lane->worker);

		if (error) {
			lanes_free(lanes);
			return error;
		}
		lane->lanes = lanes;
		lane->gathered_end = &lane->gathered;
		lane->send.run = send_gathered;
	}
	*result = lanes;
	return 0;
}

void lanes_free(struct lanes *lanes)
{
	if (!lanes)
		return;
	for (size_t i = 0; i < ARRAY_LENGTH(lanes->all) && lanes->all[i].worker; i++)
		worker_free(lanes->all[i].worker);
	free(lanes);
}
