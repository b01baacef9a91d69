/*
 * A LUN reset, by another queue or another host, may end our commands without any answer. Those
 * that stay unanswered after one are recovered by a new connection, long before their deadline.
 */
#include "volume_private.h"

#define WATCH_INTERVAL_MS 1000

static uint64_t count_resets(const struct volume *volume)
{
	return volume->counters ? volume->counters->resets : 0;
}

static void look(struct timer *timer)
{
	struct volume *volume = container_of(timer, struct volume, strays.timer);
	struct strays *strays = &volume->strays;
	uint64_t resets = count_resets(volume);

	if (strays->suspects)
		volume_drop_busy_links(volume);
	strays->suspects = 0;
	if (strays->heard_of_reset || resets != strays->resets_seen) {
		strays->suspects = volume->in_flight;
		strays->suspected_ns = volume->scheduler->now_ns + 1;
	}
	strays->heard_of_reset = false;
	strays->resets_seen = resets;
	if (volume->in_flight)
		timer_start(volume->scheduler, timer, WATCH_INTERVAL_MS);
}

void strays_watch(struct volume *volume)
{
	/* A reset from before these commands cannot have ended them. */
	volume->strays =
		(struct strays){ .resets_seen = count_resets(volume), .timer.expired = look };
	timer_start(volume->scheduler, &volume->strays.timer, WATCH_INTERVAL_MS);
}
