/*
 * The files of the daemon's volume records (docs/reference/formats.md). A record goes to a fallback
 * directory while its own cannot be written, and the newest copy counts. These calls block. Any
 * thread.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "config/directories.h"

#define RECORD_BOOT_ID_SIZE 40

enum record_store_kind {
	RECORDS_ATTACHED,
	RECORDS_DETACHED, /* persisted volumes that the user has detached, as they were then */
};

enum record_place { RECORD_PRIMARY, RECORD_FALLBACK, RECORD_PLACES };

struct record_store {
	char directories[RECORD_PLACES][DIRECTORY_PATH_SIZE + 32];
	char boot_id[RECORD_BOOT_ID_SIZE];
	pthread_mutex_t lock;
	atomic_bool uses_fallback; /* record_store_settle() has work to do */
};

/* Writes nothing. */
int record_store_open(struct record_store *store, const struct directories *directories,
		      enum record_store_kind kind, struct fault *fault);

/* An array, in order, of every name that has a file. NULL if memory ran out. */
json_t *record_store_names(struct record_store *store);

/*
 * -ENOENT if there is none, -ESTALE if it is from another boot. The caller releases both results,
 * which are NULL on an error. *@secrets is also NULL if there are none.
 */
int record_store_read(struct record_store *store, const char *name, json_t **document,
		      json_t **secrets, struct fault *fault);

/* Adds its own fields to @document and to @secrets, which may be NULL. */
int record_store_write(struct record_store *store, const char *name, json_t *document,
		       json_t *secrets, struct fault *fault);

/* The record is gone only for as long as the fallback directory is kept. */
#define RECORD_MASKED 1

/* 0 or a negative errno, or RECORD_MASKED with the reason in @fault. */
int record_store_remove(struct record_store *store, const char *name, struct fault *fault);

/* Fails if record_store_remove() is sure to, so that a detach can be refused while it is time. */
int record_store_check_removable(struct record_store *store, struct fault *fault);

/* Moves what it can from the fallback directory to the primary one. */
void record_store_settle(struct record_store *store);
