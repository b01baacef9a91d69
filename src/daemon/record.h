/* What the next daemon needs to take a volume over (docs/reference/formats.md). Calls block. */
#pragma once

#include "attachment/attachment.h"
#include "control/record_store.h"

struct record {
	struct attach_options options; /* never with preempt */
	bool persistent;
	/* False if nothing of it is on this host, so that it is attached afresh. */
	bool has_disk;
	char identifier[ATTACHMENT_IDENTIFIER_SIZE];
	struct volume_takeover volume;
	char path[PATH_MAX]; /* empty until the front end has started */
	/* These two may be NULL. They hold secrets, and are replaced, never changed. */
	json_t *configured; /* what the configuration said, as far as that has been applied */
	json_t *pending;    /* changes that were asked for, and could not be made */
};

/* @options, with what has changed in the volume since. Wipe the result. */
void record_options(const struct record *record, struct attach_options *options);
/* Writes those changes into its @options, before its disk is forgotten. */
void record_keep_changes(struct record *record);
/* Makes @copy one that must be released too. */
void record_copy(struct record *copy, const struct record *record);
/* Also wipes it. */
void record_release(struct record *record);

/* @record is NULL if it was from an earlier boot, and has been removed. */
typedef void record_handler(void *context, const char *name, const struct record *record);

void record_scan(struct record_store *store, record_handler *found, void *context);

/* Release @record even after an error, as with record_from_json(). */
int record_load(struct record_store *store, const char *name, struct record *record,
		struct fault *fault);
/* Succeeds if the state directory or the runtime directory can be written. */
int record_save(struct record_store *store, const struct record *record, struct fault *fault);
/* record_store_remove(), for a caller with nobody to tell but the log. */
void record_remove(struct record_store *store, const char *name);

/* Pure. @secrets may be NULL. */
int record_from_json(json_t *document, json_t *secrets, struct record *record, struct fault *fault);
