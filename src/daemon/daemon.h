/* What the serving process's threads share. */
#pragma once

#include <stdatomic.h>

#include "config/configuration.h"
#include "events.h"
#include "record.h"

enum daemon_stopping {
	DAEMON_SERVING,
	DAEMON_RESTART,	  /* hand every volume over */
	DAEMON_TERMINATE, /* hand over those in use; the next daemon attaches the rest afresh */
	DAEMON_SHUT_DOWN, /* hand over those in use, and detach the rest */
	DAEMON_UNUSED,	  /* it has no volume, and a command can start it again */
};

struct daemon {
	const struct directories *directories;
	const char *program; /* the file that a restart runs */
	bool has_level_flag; /* --log-level overrules the configuration */
	struct engine *engine;
	struct events *events;
	struct record_store records;
	struct record_store detached;
	int wake_fd; /* makes the main thread look at everything again */
	_Atomic enum daemon_stopping stopping;
	atomic_bool host_going_down;
	atomic_uint requests;	   /* being served */
	atomic_uint idle_requests; /* those of them that follow events or hold a snapshot */
	atomic_uint snapshots;

	/* A reload writes; --persist and --forget read. Taken before any entry is. */
	pthread_rwlock_t configuration_lock;
	enum log_level configured_level;
	struct metrics_listener *metrics_listener;
	struct portal metrics_address;

	/* Guards what follows, and the entries. Never held across a call that blocks. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct list entries;   /* by name */
	void *names;	       /* a search tree of their names */
	struct list waiting;   /* those that are wanted, and not attached */
	unsigned int attempts; /* running in the background */
	char cdi_directory[PATH_MAX];
};

/* One request being served, or a reload on a signal. */
struct request {
	struct daemon *daemon;
	struct channel *channel;
	json_t *fields;
	json_t *warnings;
	json_t *result;
};

void daemon_wake(struct daemon *daemon);

/* The first reason to stop is the one that counts. */
void daemon_stop(struct daemon *daemon, enum daemon_stopping how);

/* Logs it, and adds it to the reply. Several threads may share a request. */
void request_warn(struct request *request, const char *subject, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* NULL if it is absent. */
const char *request_text(const struct request *request, const char *field);
bool request_flag(const struct request *request, const char *field);
