/* Attaching, in the background and for as long as it takes, the volumes that are wanted. */
#include "attempts.h"

#include <string.h>

#include "base/bytes.h"
#include "base/random.h"
#include "base/threads.h"
#include "cdi.h"
#include "entry.h"
#include "input/secret.h"

#define FIRST_RETRY_MS 250U
#define LAST_RETRY_MS 10000U
/* A target that answers and refuses is unlikely to change its mind soon. */
#define LAST_REFUSED_RETRY_MS 60000U
#define DOUBLINGS_MAX 8U
#define FIRST_ATTEMPT_WAIT_MS 20000
#define TAKE_OVER_WAIT_MS 10000

/* With the daemon's lock held. */
static void back_off(struct daemon_entry *entry)
{
	bool refused = !entry->record.has_disk && entry->last_error.kind != FAULT_UNREACHABLE;
	uint32_t longest_ms = refused ? LAST_REFUSED_RETRY_MS : LAST_RETRY_MS;
	uint32_t delay_ms = MIN(FIRST_RETRY_MS << MIN(entry->failures, DOUBLINGS_MAX), longest_ms);

	entry->failures++;
	entry->next_attempt_ns = deadline_in(delay_ms - random_below(delay_ms / 4));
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
	back_off(entry);
	pthread_mutex_unlock(&daemon->lock);
}

static void read_secret_again(struct daemon_entry *entry, const char *file, char *secret)
{
	char filed[CHAP_TEXT_SIZE];
	struct fault ignored;

	if (!secret_can_be_read_again(file) || secret_read(file, filed, &ignored))
		return;
	pthread_mutex_lock(&entry->daemon->lock);
	memcpy(secret, filed, sizeof(filed));
	pthread_mutex_unlock(&entry->daemon->lock);
	explicit_bzero(filed, sizeof(filed));
}

static void read_secrets_again(struct daemon_entry *entry)
{
	struct attach_options *options = &entry->record.options;
	struct iscsi_settings *iscsi = &options->volume.target.iscsi;

	read_secret_again(entry, options->chap_secret_file, iscsi->chap.secret);
	read_secret_again(entry, options->target_chap_secret_file, iscsi->target_chap.secret);
}

static void *attempt(void *argument)
{
	struct daemon_entry *entry = argument;
	struct daemon *daemon = entry->daemon;
	struct fault fault;

	if (entry->failures && !entry->record.has_disk)
		read_secrets_again(entry);
	if (entry_open(entry, ENTRY_UNATTENDED, &fault))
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
	entry->owned = true;
	if (thread_start_detached("attach", attempt, entry)) {
		entry->owned = false;
		back_off(entry);
		return;
	}
	entry->daemon->attempts++;
}

/* With the daemon's lock held. Retries leave room, so that dead portals cannot take it all. */
static uint64_t start_due(struct daemon *daemon, bool take_overs_only)
{
	uint64_t now_ns = monotonic_ns();
	uint64_t next_ns = SCHEDULER_NEVER;

	list_for_each(node, &daemon->waiting) {
		struct daemon_entry *entry = container_of(node, struct daemon_entry, waiting_node);
		unsigned int limit = entry->failures ? PARALLEL_MAX * 3 / 4 : PARALLEL_MAX;

		/* The end of an attempt brings the main thread back here. */
		if (daemon->attempts == PARALLEL_MAX)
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
		record_copy(&entry->record, record);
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

	record_scan(&daemon->records, add_recorded, daemon);
	pthread_mutex_lock(&daemon->lock);
	do
		start_due(daemon, true);
	while (daemon->attempts && condition_wait(&daemon->changed, &daemon->lock, deadline_ns));
	pthread_mutex_unlock(&daemon->lock);
}

void attempts_await_first(struct daemon *daemon, const json_t *names)
{
	uint64_t deadline_ns = deadline_in(FIRST_ATTEMPT_WAIT_MS);

	pthread_mutex_lock(&daemon->lock);
	for (size_t i = 0; i < json_array_size(names) && !daemon->stopping;) {
		const struct daemon_entry *entry =
			registry_find(daemon, json_string_value(json_array_get(names, i)));

		if (!entry || (!entry->owned && (entry->attachment || entry->failures)))
			i++;
		else if (!condition_wait(&daemon->changed, &daemon->lock, deadline_ns))
			break;
	}
	pthread_mutex_unlock(&daemon->lock);
}
