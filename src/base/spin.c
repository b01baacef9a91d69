/* Polling for as long as it pays. */
#include "base/spin.h"

#include "base/bytes.h"

/* What comes after a pause this long may be quite another load. */
#define PAUSE_NS UINT64_C(100000000)
#define TURN_AVERAGE_WEIGHT 8U

static void end_spin(struct spin *spin, uint64_t now_ns)
{
	struct spin_history *history = spin->running;

	spin->running = NULL;
	if (now_ns < spin->until_ns) {
		history->next_rest -= howmany(history->next_rest, 16U);
		return;
	}
	history->rest = history->next_rest;
	history->next_rest = MIN(2 * history->next_rest + 1, SPIN_REST_MAX);
}

void spin_note_work(struct spin *spin, uint64_t began_ns, uint64_t ended_ns, uint32_t commands)
{
	struct spin_history *history = commands ? &spin->for_answer : &spin->for_request;

	/* Work that is found late counts against it: the CPU was yielded, and not given back. */
	if (spin->running)
		end_spin(spin, began_ns);
	spin->turn_ns -= spin->turn_ns / TURN_AVERAGE_WEIGHT;
	spin->turn_ns += MIN(ended_ns - began_ns, SPIN_MAX_NS) / TURN_AVERAGE_WEIGHT;
	if (began_ns - spin->worked_ns >= PAUSE_NS)
		spin->rest_for_depth = 0;
	spin->worked_ns = ended_ns;
	/* A deep queue looks shallow from here for as long as its client is the slower side. */
	if (commands > SPIN_COMMANDS_MAX + (uint32_t)spin->extra_commands) {
		spin->rest_for_depth = SPIN_REST_FOR_DEPTH;
	} else if (spin->rest_for_depth) {
		spin->rest_for_depth--;
	} else if (history->rest) {
		history->rest--;
	} else {
		spin->running = history;
		spin->until_ns =
			ended_ns + MIN(MAX(SPIN_TURNS * spin->turn_ns, SPIN_MIN_NS), SPIN_MAX_NS);
	}
}

/* A turn with both tells nothing: a descriptor may only have woken the loop for a poller. */
void spin_note_sources(struct spin *spin, bool from_pollers, bool from_descriptors)
{
	if (from_descriptors && !from_pollers)
		spin->polled_turns = 0;
	else if (from_pollers && !from_descriptors && spin->polled_turns < SPIN_POLLED_TURNS)
		spin->polled_turns++;
}

bool spin_skips_look(struct spin *spin)
{
	return spin->running && spin->polled_turns == SPIN_POLLED_TURNS &&
	       ++spin->turns_without_look % SPIN_TURNS_PER_LOOK != 0;
}

bool spin_goes_on(struct spin *spin, uint64_t now_ns)
{
	if (spin->running && now_ns >= spin->until_ns)
		end_spin(spin, now_ns);
	return spin->running;
}
