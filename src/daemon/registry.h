/* The daemon's volumes: finding them, and who may touch one when. */
#pragma once

#include "attachment/snapshot.h"
#include "daemon.h"

/*
 * One thread at a time owns an entry, to attach, change or detach it. Any number may pin it, which
 * keeps it in the list and its attachment open. Fields change only under the daemon's lock; the
 * owner may read them without it.
 */
struct daemon_entry {
	struct list node;
	struct daemon *daemon;
	bool owned;
	unsigned int pins;
	struct record record;
	pthread_mutex_t saving;	       /* orders the writes of the record */
	struct attachment *attachment; /* NULL until it is attached */
	/* Listed, and attempted in the background, while it is not attached. */
	bool wanted;
	struct list waiting_node;
	unsigned int failures;
	uint64_t next_attempt_ns;
	struct fault last_error;
	struct fault pending_reason;
};

static inline const char *entry_name(const struct daemon_entry *entry)
{
	return entry->record.options.name;
}

/* These four need the daemon's lock. */

struct daemon_entry *registry_find(struct daemon *daemon, const char *name);
/* The new entry is the caller's own. NULL if memory ran out. */
struct daemon_entry *registry_add(struct daemon *daemon, const struct attach_options *options);
/* Has a new entry attached in the background. */
void registry_want(struct daemon_entry *entry);
/* Waits for any entry to change hands. Fails once @deadline_ns has passed. */
int registry_wait(struct daemon *daemon, uint64_t deadline_ns, struct fault *fault);

/* The options in force. Takes the daemon's lock. Wipe the result. */
void registry_options(struct daemon_entry *entry, struct attach_options *options);
json_t *registry_options_json(struct daemon_entry *entry);

/* How long a request waits for another that owns its volume. Longer than any step. */
#define REGISTRY_WAIT_MS 120000

/* Waits until it is free. FAULT_NOT_FOUND if it has gone. */
int registry_own(struct daemon *daemon, const char *name, struct daemon_entry **result,
		 struct fault *fault);
void registry_disown(struct daemon_entry *entry);
/* Unlinks and frees an entry that the caller owns and that has no attachment. */
void registry_remove(struct daemon_entry *entry);
/* Takes the attachment from an entry that the caller owns, once nobody is using it. */
struct attachment *registry_take_attachment(struct daemon_entry *entry);

/* FAULT_NOT_FOUND unless it is attached. The attachment stays open until it is unpinned. */
int registry_pin(struct daemon *daemon, const char *name, struct daemon_entry **result,
		 struct attachment **attachment, struct fault *fault);
void registry_unpin(struct daemon_entry *entry);

/* All that is reported about a volume, at one moment. */
struct overview {
	char name[VOLUME_NAME_SIZE];
	char url[URL_TEXT_SIZE];
	char path[PATH_MAX]; /* these two may be empty */
	char link[2 * VOLUME_NAME_SIZE];
	enum frontend_kind frontend;
	bool persistent;
	bool has_previous_credentials;
	uint64_t stuck_bytes; /* see attachment_stuck_size() */
	struct attach_options options;
	json_t *pending; /* may be NULL */
	struct fault pending_reason;
	struct volume_status status;
	struct volume_stats stats;
	struct snapshot_status snapshot;
};

/* What its users see. */
static inline uint64_t overview_size_bytes(const struct overview *overview)
{
	return overview->stuck_bytes ? overview->stuck_bytes : overview->status.info.size_bytes;
}

typedef void overview_visitor(void *context, const struct overview *overview);

/* Visits the volume called @name, or each for NULL. */
void registry_visit(struct daemon *daemon, const char *name, overview_visitor *visit,
		    void *context);

/* An array of the names of all volumes. NULL if memory ran out. */
json_t *registry_names(struct daemon *daemon);
