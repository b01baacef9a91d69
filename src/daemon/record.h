/* What the next daemon needs to take a volume over (docs/formats.md). These calls block. */
#pragma once

#include "daemon/attachment.h"

#define RECORD_BOOT_ID_SIZE 40

struct record {
	struct attach_options options; /* never with preempt */
	bool persistent;
	/* False if nothing of it is on this host, so that it is attached afresh. */
	bool has_disk;
	char identifier[ATTACHMENT_IDENTIFIER_SIZE];
	struct volume_info info;
	char path[PATH_MAX]; /* empty until the front end has started */
};

struct record_store {
	char directory[DIRECTORY_PATH_SIZE + 16];
	char boot_id[RECORD_BOOT_ID_SIZE];
};

int record_store_open(struct record_store *store, const char *parent, const char *name,
		      struct fault *fault);

/* @record is NULL if it was from an earlier boot, and has been removed. */
typedef void record_handler(void *context, const char *name, const struct record *record);

void record_store_scan(const struct record_store *store, record_handler *found, void *context);

int record_load(const struct record_store *store, const char *name, struct record *record,
		struct fault *fault);
int record_save(const struct record_store *store, const struct record *record, struct fault *fault);
void record_remove(const struct record_store *store, const char *name);

/* Pure. @secrets may be NULL. -ESTALE for a record from another boot. */
int record_from_json(json_t *document, json_t *secrets, const char *boot_id, struct record *record,
		     struct fault *fault);
