/*
 * The clock and the chance of the made-up world in which the real volume, engine, queue, pool,
 * iSCSI and iSER code runs. There is one thread and one generator, so a seed replays a run.
 */
#pragma once

#include "base/bytes.h"
#include "base/scheduler.h"
#include "tally.h"

#define WORLD_PATHS 3
#define WORLD_LUNS 3
#define WORLD_HOSTS 2
#define BLOCK_BYTES 512U
#define FENCE_DELAY_MS 1000
/* Longer than anything may take once the faults have stopped. */
#define PATIENCE_MS 120000

struct world {
	struct scheduler scheduler;
	uint64_t seed;
	bool is_tracing;
	bool is_stormy;	 /* the target misbehaves within the rules */
	bool is_instant; /* no delay and no data anywhere, for measuring our own code */
	bool is_strict;	 /* every volume has strict fencing */
	bool is_on_worker;
	struct process *caller; /* whose blocking call is the innermost */
	/* Optional. Runs between the steps of any wait, and may itself wait. */
	void (*interlude)(void);
};

extern struct world world;
extern uint64_t tallies[TALLY_KINDS];

void world_init(uint64_t seed);

/* Moves the clock to the next deadline and runs what is due. Returns false if there is none. */
bool world_step(void);
/* One step of a wait for @what that began at @since_ns, and then the interlude. */
void world_wait_step(uint64_t since_ns, const char *what);
void world_pause(uint64_t duration_ms);

#define world_wait_until(condition, what)                       \
	for (uint64_t since_ns = world_now_ns(); !(condition);) \
	world_wait_step(since_ns, what)

static inline uint64_t world_now_ns(void)
{
	return world.scheduler.now_ns;
}

static inline uint64_t world_ms_since(uint64_t then_ns)
{
	return (world_now_ns() - then_ns) / NS_PER_MS;
}

/* From 0 to @bound - 1. */
uint32_t world_random(uint32_t bound);

static inline bool one_in(uint32_t times)
{
	return world_random(times) == 0;
}

/* Zeroed. */
void *world_allocate(size_t bytes);

void world_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Prints the seed and the broken rule, and ends the process. */
_Noreturn void world_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
