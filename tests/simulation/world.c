/* The simulation's clock and chance. */
#include "world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct world world;
uint64_t tallies[TALLY_KINDS];

void world_init(uint64_t seed)
{
	world = (struct world){ .seed = seed };
	scheduler_init(&world.scheduler, NS_PER_SECOND, seed);
}

bool world_step(void)
{
	uint64_t next_ns = scheduler_next_deadline_ns(&world.scheduler);

	if (world.is_on_worker)
		world_violation("blocking: a worker waits");
	if (next_ns == SCHEDULER_NEVER)
		return false;
	world.is_on_worker = true;
	scheduler_advance(&world.scheduler, MAX(next_ns, world_now_ns()));
	scheduler_run_deferred(&world.scheduler);
	world.is_on_worker = false;
	return true;
}

void world_wait_step(uint64_t since_ns, const char *what)
{
	struct process *caller = world.caller;

	if (world_ms_since(since_ns) > PATIENCE_MS || !world_step())
		world_violation("stuck: waiting for %s", what);
	if (world.interlude)
		world.interlude();
	world.caller = caller;
}

static void do_nothing(struct timer *timer)
{
}

void world_pause(uint64_t duration_ms)
{
	struct timer timer = { .expired = do_nothing };

	timer_start(&world.scheduler, &timer, duration_ms);
	world_wait_until(!timer_is_armed(&timer), "a pause to end");
}

uint32_t world_random(uint32_t bound)
{
	return (uint32_t)(scheduler_random(&world.scheduler) % bound);
}

void *world_allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		world_violation("out of memory");
	return memory;
}

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list list)
{
	printf("seed %" PRIu64 " at %" PRIu64 " ms: ", world.seed, world_now_ns() / NS_PER_MS);
	vprintf(format, list);
	putchar('\n');
}

void world_trace(const char *format, ...)
{
	va_list list;

	va_start(list, format);
	if (world.is_tracing)
		say(format, list);
	va_end(list);
}

void world_violation(const char *format, ...)
{
	va_list list;

	va_start(list, format);
	say(format, list);
	va_end(list);
	fflush(stdout);
	_Exit(EXIT_FAILURE);
}
