/* Passing time on a scheduler that has no loop. */
#pragma once

#include "base/bytes.h"
#include "base/scheduler.h"

/* Each timer fires at its own deadline, with the deferred calls that follow from it. */
static inline void clock_pass_ms(struct scheduler *scheduler, uint64_t ms)
{
	uint64_t end_ns = scheduler->now_ns + ms * NS_PER_MS;
	uint64_t next_ns;

	while ((next_ns = scheduler_next_deadline_ns(scheduler)) <= end_ns) {
		scheduler_advance(scheduler, MAX(next_ns, scheduler->now_ns));
		scheduler_run_deferred(scheduler);
	}
	scheduler_advance(scheduler, end_ns);
}
