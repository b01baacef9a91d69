/*
 * Decides when a loop keeps polling instead of going to sleep. With one or two commands in flight,
 * waking up is much of a request's latency. With more, sleeping lets work gather into batches.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SPIN_COMMANDS_MAX 2U
#define SPIN_MIN_NS UINT64_C(50000)
#define SPIN_MAX_NS UINT64_C(4000000)
/* Between those, this many times what a turn's work takes, so that it scales with the machine. */
#define SPIN_TURNS 16U
#define SPIN_REST_MAX 1024U
#define SPIN_REST_FOR_DEPTH 8192U
/* After so many turns whose work came from pollers alone, a spin seldom looks at descriptors. */
#define SPIN_POLLED_TURNS 16U
#define SPIN_TURNS_PER_LOOK 16U

/* After a spin that was in vain, so many waits are slept through. */
struct spin_history {
	uint32_t rest;
	uint32_t next_rest;
};

/* Zero it. */
struct spin {
	uint64_t turn_ns;
	uint64_t worked_ns;
	uint64_t until_ns;
	uint32_t rest_for_depth;
	uint32_t polled_turns;
	uint32_t turns_without_look;
	int32_t extra_commands; /* what the user allows beyond SPIN_COMMANDS_MAX */
	struct spin_history *running;
	/* A target and a client may be of quite different speeds. */
	struct spin_history for_answer;
	struct spin_history for_request;
};

/* A turn of the loop has sent or ended a command, and leaves @commands in flight. */
void spin_note_work(struct spin *spin, uint64_t began_ns, uint64_t ended_ns, uint32_t commands);

/* Where such a turn found its work. */
void spin_note_sources(struct spin *spin, bool from_pollers, bool from_descriptors);

/* Asked in each turn that does not sleep: whether it can do without a look at the descriptors. */
bool spin_skips_look(struct spin *spin);

/* Asked each time that the loop has nothing to do. */
bool spin_goes_on(struct spin *spin, uint64_t now_ns);
