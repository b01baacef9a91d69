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
#define SPIN_TURNS 8U
#define SPIN_REST_MAX 1024U
#define SPIN_REST_FOR_DEPTH 8192U

/* After a spin that was in vain, so many waits are slept through. */
struct spin_record {
	uint32_t rest;
	uint32_t next_rest;
};

/* Zero it. */
struct spin {
	uint64_t turn_ns;
	uint64_t worked_ns;
	uint64_t until_ns;
	uint32_t rest_for_depth;
	struct spin_record *running;
	/* A target and a client may be of quite different speeds. */
	struct spin_record for_answer;
	struct spin_record for_request;
};

/* A turn of the loop has sent or ended a command, and leaves @commands in flight. */
void spin_note_work(struct spin *spin, uint64_t began_ns, uint64_t ended_ns, uint32_t commands);

/* Asked each time that the loop has nothing to do. */
bool spin_goes_on(struct spin *spin, uint64_t now_ns);
