/* The recent history of every volume, and waking those who follow it. Any thread. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#define EVENTS_KEPT 1024
/* Beside those, so that neither routine events nor one volume's alarms push out another's. */
#define EVENTS_OLD_ALARMS_KEPT 256
#define EVENT_FOLLOWERS_MAX 16

struct events;

struct events *events_new(void);
void events_free(struct events *events);

/* Neither allocates nor blocks, so a worker may call it. @kind is a literal. */
void events_add(struct events *events, const char *volume, const char *kind, const char *message);

/*
 * An array of the events of @volume, or of all for NULL, from number *@next on, which starts at 0
 * and is moved past them. NULL if memory ran out.
 */
json_t *events_since(struct events *events, const char *volume, uint64_t *next);

/* An eventfd that is raised by each new event, or a negative errno: -EBUSY for too many. */
int events_follow(struct events *events);
void events_unfollow(struct events *events, int fd);
