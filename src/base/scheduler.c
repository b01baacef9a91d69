/* Timers, deferred calls and randomness, on the caller's clock. */
#include "base/scheduler.h"

/* Calls that keep deferring each other must not keep the loop from its descriptors. */
#define DEFERRED_ROUNDS 8

void scheduler_init(struct scheduler *scheduler, uint64_t now_ns, uint64_t seed)
{
	*scheduler = (struct scheduler){ .now_ns = now_ns, .random_state = seed };
	list_init(&scheduler->timers);
	list_init(&scheduler->deferred);
}

static struct timer *timer_of(struct list *node)
{
	return container_of(node, struct timer, node);
}

void scheduler_advance(struct scheduler *scheduler, uint64_t now_ns)
{
	scheduler->now_ns = now_ns;
	while (!list_is_empty(&scheduler->timers) &&
	       timer_of(scheduler->timers.next)->deadline_ns <= now_ns) {
		struct timer *timer = timer_of(list_pop(&scheduler->timers));

		timer->expired(timer);
	}
}

void scheduler_run_deferred(struct scheduler *scheduler)
{
	for (int round = 0; round < DEFERRED_ROUNDS && !list_is_empty(&scheduler->deferred);
	     round++) {
		struct list batch;

		list_move_all(&scheduler->deferred, &batch);
		for (struct list *node; (node = list_pop(&batch));) {
			struct deferred *deferred = container_of(node, struct deferred, node);

			deferred->run(deferred);
		}
	}
}

uint64_t scheduler_next_deadline_ns(const struct scheduler *scheduler)
{
	if (!list_is_empty(&scheduler->deferred))
		return scheduler->now_ns;
	if (list_is_empty(&scheduler->timers))
		return SCHEDULER_NEVER;
	return timer_of(scheduler->timers.next)->deadline_ns;
}

/* SplitMix64. The C library's generators promise no particular sequence, and a seed must replay. */
uint64_t scheduler_random(struct scheduler *scheduler)
{
	uint64_t value = scheduler->random_state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
	return value ^ (value >> 31);
}

void timer_start(struct scheduler *scheduler, struct timer *timer, uint64_t delay_ms)
{
	uint64_t room_ms = (SCHEDULER_NEVER - scheduler->now_ns) / NS_PER_MS;

	timer_stop(timer);
	/* Strictly in the future, so that a timer which restarts itself cannot spin the loop. */
	timer->deadline_ns = delay_ms >= room_ms ? SCHEDULER_NEVER
			     : delay_ms == 0	 ? scheduler->now_ns + 1
						 : scheduler->now_ns + delay_ms * NS_PER_MS;

	struct list *position = scheduler->timers.previous;

	while (position != &scheduler->timers &&
	       timer_of(position)->deadline_ns > timer->deadline_ns)
		position = position->previous;
	list_insert_after(position, &timer->node);
}
