/* The recent history of every volume, in a ring. */
#include "events.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/name.h"

struct event {
	uint64_t number;
	struct timespec time;
	const char *kind;
	char volume[VOLUME_NAME_SIZE];
	char message[FAULT_TEXT_SIZE];
};

/* One that has left the ring. */
struct old_alarm {
	struct event event;
	unsigned int newer; /* old alarms of the same volume */
};

struct events {
	pthread_mutex_t lock; /* held only to find and copy one event, since workers take it */
	uint64_t count;
	int followers[EVENT_FOLLOWERS_MAX];
	unsigned int follower_count;
	struct event ring[EVENTS_KEPT];
	struct old_alarm old_alarms[EVENTS_OLD_ALARMS_KEPT];
	size_t old_alarm_count;
};

struct events *events_new(void)
{
	struct events *events = calloc(1, sizeof(*events));

	if (events)
		pthread_mutex_init(&events->lock, NULL);
	return events;
}

void events_free(struct events *events)
{
	if (events)
		pthread_mutex_destroy(&events->lock);
	free(events);
}

static bool is_alarm(const struct event *event)
{
	return !strcmp(event->kind, "alarm") || !strcmp(event->kind, "protection") ||
	       !strcmp(event->kind, "reservation");
}

/* With the lock. When there is no room, the volume that has the most loses its oldest. */
static void keep_old_alarm(struct events *events, const struct event *event)
{
	struct old_alarm *place = events->old_alarms;

	for (size_t i = 0; i < events->old_alarm_count; i++) {
		struct old_alarm *old = &events->old_alarms[i];

		old->newer += !strcmp(old->event.volume, event->volume);
		if (old->newer > place->newer ||
		    (old->newer == place->newer && old->event.number < place->event.number))
			place = old;
	}
	if (events->old_alarm_count < EVENTS_OLD_ALARMS_KEPT)
		place = &events->old_alarms[events->old_alarm_count++];
	*place = (struct old_alarm){ .event = *event };
}

void events_add(struct events *events, const char *volume, const char *kind, const char *message)
{
	struct event event = { .kind = kind };

	clock_gettime(CLOCK_REALTIME, &event.time);
	text_copy(event.volume, sizeof(event.volume), volume);
	text_copy(event.message, sizeof(event.message), message);
	text_make_printable(event.message);
	pthread_mutex_lock(&events->lock);
	event.number = events->count++;

	struct event *place = &events->ring[event.number % EVENTS_KEPT];

	if (event.number >= EVENTS_KEPT && is_alarm(place))
		keep_old_alarm(events, place);
	*place = event;
	for (unsigned int i = 0; i < events->follower_count; i++)
		eventfd_write(events->followers[i], 1);
	pthread_mutex_unlock(&events->lock);
}

/* With the lock. The first that is kept of those from @number on, of which there is one. */
static const struct event *find_from(const struct events *events, uint64_t number)
{
	if (events->count - number <= EVENTS_KEPT)
		return &events->ring[number % EVENTS_KEPT];

	const struct event *first = &events->ring[events->count % EVENTS_KEPT];

	for (size_t i = 0; i < events->old_alarm_count; i++) {
		const struct event *old = &events->old_alarms[i].event;

		if (old->number >= number && old->number < first->number)
			first = old;
	}
	return first;
}

static bool copy_next(struct events *events, uint64_t *next, struct event *event)
{
	pthread_mutex_lock(&events->lock);

	bool found = *next < events->count;

	if (found) {
		*event = *find_from(events, *next);
		*next = event->number + 1;
	}
	pthread_mutex_unlock(&events->lock);
	return found;
}

static json_t *event_to_json(const struct event *event)
{
	char seconds[32];
	struct tm parts;

	strftime(seconds, sizeof(seconds), "%FT%T", gmtime_r(&event->time.tv_sec, &parts));
	return json_pack("{so ss ss ss}", "time",
			 json_sprintf("%s.%03ldZ", seconds, event->time.tv_nsec / 1000000),
			 "volume", event->volume, "kind", event->kind, "message", event->message);
}

json_t *events_since(struct events *events, const char *volume, uint64_t *next)
{
	json_t *found = json_array();
	struct event event;

	for (size_t seen = 0;
	     seen < EVENTS_KEPT + EVENTS_OLD_ALARMS_KEPT && copy_next(events, next, &event);
	     seen++) {
		if (volume && strcmp(volume, event.volume) != 0)
			continue;
		if (json_array_append_new(found, event_to_json(&event))) {
			json_decref(found);
			return NULL;
		}
	}
	return found;
}

int events_follow(struct events *events)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return -errno;
	pthread_mutex_lock(&events->lock);

	bool has_room = events->follower_count < EVENT_FOLLOWERS_MAX;

	if (has_room)
		events->followers[events->follower_count++] = fd;
	pthread_mutex_unlock(&events->lock);
	if (has_room)
		return fd;
	close(fd);
	return -EBUSY;
}

void events_unfollow(struct events *events, int fd)
{
	pthread_mutex_lock(&events->lock);
	for (unsigned int i = 0; i < events->follower_count; i++) {
		if (events->followers[i] == fd)
			events->followers[i] = events->followers[--events->follower_count];
	}
	pthread_mutex_unlock(&events->lock);
	close(fd);
}
