/*
 * A disk's mark in the state directory: the writers whose sessions may still write to it. It is
 * there before a writer's first write, and until none of them is in doubt. See
 * docs/reference/formats.md.
 */
#pragma once

#include "engine/target.h"
#include "queue/queue.h"

#define MARK_NAME_SIZE 256

/* A stopgap is in the runtime directory, for when the state directory takes no mark. */
enum mark_place { MARK_LASTING, MARK_STOPGAP };

struct mark {
	char name[MARK_NAME_SIZE]; /* of the last writer's volume; may be empty */
	bool some_are_unknown;
	unsigned int count;
	struct session_set writers[EARLIER_WRITERS_MAX + 1];
};

/* Adds to @mark. If it is full, the oldest writer becomes an unknown one. */
void mark_add(struct mark *mark, const struct session_set *writer, unsigned int limit);

/*
 * Adds what the file for @key tells, if there is one. A damaged one tells of unknown writers.
 * @reader has the names to assume for version 1, and @is_new if its ISIDs were never used before.
 */
int mark_read(struct engine *engine, const char *key, const struct session_set *reader, bool is_new,
	      struct mark *mark, struct fault *fault);
int mark_write(struct engine *engine, enum mark_place place, const char *key,
	       const struct mark *mark, struct fault *fault);
int mark_remove(struct engine *engine, const char *key);
