/*
 * Time, timers, deferred calls and randomness for code that does no I/O. An event loop drives it
 * from the real clock, and a test from a fake one. One thread only; nothing here allocates.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)
#define SCHEDULER_NEVER UINT64_MAX

struct scheduler {
	uint64_t now_ns; /* monotonic; as of the start of this turn of the loop */
	struct list timers;
	struct list deferred;
	uint64_t random_state;
	/* SCSI commands in flight, from which the loop chooses how to wait. */
	uint32_t commands;
	bool commands_have_moved;
};

/* Zero it and set @expired. It is disarmed before @expired runs. */
struct timer {
	void (*expired)(struct timer *timer);
	uint64_t deadline_ns;
	struct list node;
};

/* Zero it and set @run. It runs before the loop next polls, which is how work is batched. */
struct deferred {
	void (*run)(struct deferred *deferred);
	struct list node;
};

void scheduler_init(struct scheduler *scheduler, uint64_t now_ns, uint64_t seed);

/* Moves the clock forward and runs the timers that are due. */
void scheduler_advance(struct scheduler *scheduler, uint64_t now_ns);

/* Runs deferred calls, and those that they defer, for a bounded number of rounds. */
void scheduler_run_deferred(struct scheduler *scheduler);

/* When there is next work to do: now if a call is deferred, or SCHEDULER_NEVER. */
uint64_t scheduler_next_deadline_ns(const struct scheduler *scheduler);

/* For jitter and simulations. Not for secrets. */
uint64_t scheduler_random(struct scheduler *scheduler);

/* Restarts a timer that is armed. Takes time linear in the armed timers: not for each I/O. */
void timer_start(struct scheduler *scheduler, struct timer *timer, uint64_t delay_ms);

/* Rounded down, and 0 once it has passed. */
static inline uint64_t scheduler_ms_until(const struct scheduler *scheduler, uint64_t deadline_ns)
{
	return deadline_ns > scheduler->now_ns ? (deadline_ns - scheduler->now_ns) / NS_PER_MS : 0;
}

static inline void scheduler_command_sent(struct scheduler *scheduler)
{
	scheduler->commands++;
	scheduler->commands_have_moved = true;
}

static inline void scheduler_command_ended(struct scheduler *scheduler)
{
	scheduler->commands--;
	scheduler->commands_have_moved = true;
}

static inline void timer_stop(struct timer *timer)
{
	list_remove(&timer->node);
}

static inline bool timer_is_armed(const struct timer *timer)
{
	return list_is_linked(&timer->node);
}

/* Does nothing if the call is already waiting to run. */
static inline void deferred_schedule(struct scheduler *scheduler, struct deferred *deferred)
{
	if (!list_is_linked(&deferred->node))
		list_append(&scheduler->deferred, &deferred->node);
}

static inline void deferred_cancel(struct deferred *deferred)
{
	list_remove(&deferred->node);
}
