/*
 * A LUN reset, by another queue or another host, may end our commands without any answer. Those
 * that stay unanswered after one are recovered by a new connection, long before their deadline.
 */
#include "queue_private.h"

#define WATCH_INTERVAL_MS 1000

static uint64_t count_resets(const struct io_queue *queue)
{
	return queue->shared->activity ? queue->shared->activity->resets : 0;
}

static void look(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, reset_watch.timer);
	struct reset_watch *reset_watch = &queue->reset_watch;
	uint64_t resets = count_resets(queue);

	if (reset_watch->unanswered)
		queue_drop_busy_links(queue);
	reset_watch->unanswered = 0;
	if (reset_watch->heard_of_reset || resets != reset_watch->resets_seen) {
		reset_watch->unanswered = queue->in_flight;
		reset_watch->unanswered_from_ns = queue->scheduler->now_ns + 1;
	}
	reset_watch->heard_of_reset = false;
	reset_watch->resets_seen = resets;
	if (queue->in_flight)
		timer_start(queue->scheduler, timer, WATCH_INTERVAL_MS);
}

void reset_watch_start(struct io_queue *queue)
{
	/* A reset from before these commands cannot have ended them. */
	queue->reset_watch =
		(struct reset_watch){ .resets_seen = count_resets(queue), .timer.expired = look };
	timer_start(queue->scheduler, &queue->reset_watch.timer, WATCH_INTERVAL_MS);
}
