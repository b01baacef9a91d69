/* The recent history of every volume, in a ring. */
#include "events.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/name.h"

struct event {
	struct timespec time;
	const char *kind;
	char volume[VOLUME_NAME_SIZE];
	char message[FAULT_TEXT_SIZE];
};

struct events {
	pthread_mutex_t lock; /* held only to copy one event, since workers take it */
	uint64_t count;
	int followers[EVENT_FOLLOWERS_MAX];
	unsigned int follower_count;
	struct event ring[EVENTS_KEPT];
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

void events_add(struct events *events, const char *volume, const char *kind, const char *message)
{
	struct event event = { .kind = kind };

	clock_gettime(CLOCK_REALTIME, &event.time);
	text_copy(event.volume, sizeof(event.volume), volume);
	text_copy(event.message, sizeof(event.message), message);
	text_make_printable(event.message);
	pthread_mutex_lock(&events->lock);
	events->ring[events->count++ % EVENTS_KEPT] = event;
	for (unsigned int i = 0; i < events->follower_count; i++)
		eventfd_write(events->followers[i], 1);
	pthread_mutex_unlock(&events->lock);
}

static bool copy_next(struct events *events, uint64_t *next, struct event *event)
{
	pthread_mutex_lock(&events->lock);

	bool found = *next < events->count;

	if (events->count - *next > EVENTS_KEPT)
		*next = events->count - EVENTS_KEPT;
	if (found)
		*event = events->ring[(*next)++ % EVENTS_KEPT];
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

	for (size_t seen = 0; seen < EVENTS_KEPT && copy_next(events, next, &event); seen++) {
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
