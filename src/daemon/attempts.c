/* Attaching, in the background and for as long as it takes, the volumes that are wanted. */
#include "attempts.h"

#include <string.h>

#include "base/bytes.h"
#include "cdi.h"
#include "entry.h"
#include "threads.h"

#define FIRST_RETRY_MS 250U
#define LAST_RETRY_MS 10000U
/* A target that answers and refuses is unlikely to change its mind soon. */
#define LAST_REFUSED_RETRY_MS 60000U
#define DOUBLINGS_MAX 8U
#define TAKE_OVER_WAIT_MS 10000

/* With the daemon's lock held. */
static void put_off(struct daemon_entry *entry)
{
	bool refused = !entry->record.has_disk && entry->last_error.kind != FAULT_UNREACHABLE;
	uint32_t longest_ms = refused ? LAST_REFUSED_RETRY_MS : LAST_RETRY_MS;
	uint32_t delay_ms = MIN(FIRST_RETRY_MS << MIN(entry->failures, DOUBLINGS_MAX), longest_ms);

	entry->failures++;
	entry->next_attempt_ns = deadline_in(delay_ms - arc4random_uniform(delay_ms / 4));
}

static void note_failure(struct daemon_entry *entry, const struct fault *fault)
{
	struct daemon *daemon = entry->daemon;

	if (strcmp(entry->last_error.text, fault->text) != 0) {
		log_warning(entry_name(entry), "not attached yet, and trying on: %s", fault->text);
		events_add(daemon->events, entry_name(entry), "state", fault->text);
	}
	pthread_mutex_lock(&daemon->lock);
	entry->last_error = *fault;
	/* To the back, so that every volume gets its turn. */
	list_remove(&entry->waiting_node);
	list_append(&daemon->waiting, &entry->waiting_node);
	put_off(entry);
	pthread_mutex_unlock(&daemon->lock);
}

static void *attempt(void *argument)
{
	struct daemon_entry *entry = argument;
	struct daemon *daemon = entry->daemon;
	struct fault fault;

	if (entry_open(entry, false, &fault))
		note_failure(entry, &fault);
	pthread_mutex_lock(&daemon->lock);
	entry->owned = false;
	daemon->attempts--;
	daemon_wake(daemon);
	pthread_cond_broadcast(&daemon->changed);
	pthread_mutex_unlock(&daemon->lock);
	return NULL;
}

static void start(struct daemon_entry *entry)
{
	if (thread_start_detached("attach", attempt, entry)) {
		put_off(entry);
		return;
	}
	entry->owned = true;
	entry->daemon->attempts++;
}

/* With the daemon's lock held. Retries leave room, so that dead portals cannot take it all. */
static uint64_t start_due(struct daemon *daemon, bool take_overs_only)
{
	uint64_t now_ns = monotonic_ns();
	uint64_t next_ns = SCHEDULER_NEVER;

	list_for_each(node, &daemon->waiting) {
		struct daemon_entry *entry = container_of(node, struct daemon_entry, waiting_node);
		unsigned int limit = entry->failures ? SIDE_BY_SIDE_MAX * 3 / 4 : SIDE_BY_SIDE_MAX;

		/* The end of an attempt brings the main thread back here. */
		if (daemon->attempts == SIDE_BY_SIDE_MAX)
			break;
		if (entry->owned || (take_overs_only && !entry->record.has_disk))
			continue;
		if (entry->next_attempt_ns <= now_ns && daemon->attempts < limit)
			start(entry);
		if (entry->next_attempt_ns > now_ns)
			next_ns = MIN(next_ns, entry->next_attempt_ns);
	}
	return next_ns;
}

uint64_t attempts_start_due(struct daemon *daemon)
{
	pthread_mutex_lock(&daemon->lock);

	uint64_t next_ns = start_due(daemon, false);

	pthread_mutex_unlock(&daemon->lock);
	return next_ns;
}

static void add_recorded(void *context, const char *name, const struct record *record)
{
	struct daemon *daemon = context;

	/* A CDI file that outlived a power cut would lead to whatever now has its device. */
	if (!record) {
		cdi_remove(daemon->cdi_directory, name);
		return;
	}
	pthread_mutex_lock(&daemon->lock);

	struct daemon_entry *entry = registry_add(daemon, &record->options);

	if (entry) {
		entry->record = *record;
		registry_want(entry);
		entry->owned = false;
	} else {
		log_error(name, "out of memory; restart to take it over");
	}
	pthread_mutex_unlock(&daemon->lock);
}

void attempts_take_over(struct daemon *daemon)
{
	uint64_t deadline_ns = deadline_in(TAKE_OVER_WAIT_MS);

	record_store_scan(&daemon->records, add_recorded, daemon);
	pthread_mutex_lock(&daemon->lock);
	do
		start_due(daemon, true);
	while (daemon->attempts && condition_wait(&daemon->changed, &daemon->lock, deadline_ns));
	pthread_mutex_unlock(&daemon->lock);
}
