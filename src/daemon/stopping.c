/* Letting go of every volume when the daemon stops, within a bound. */
#include "stopping.h"

#include <unistd.h>

#include "entry.h"
#include "persistence.h"
#include "threads.h"

/* I/O goes on while requests finish. */
#define REQUESTS_WAIT_MS 3000
#define REQUESTS_POLL_US 2000
#define PATHLESS_WAIT_MS 4000
/* Every volume that has been handed over is paused for this long, at worst. */
#define HAND_OVER_WAIT_MS 1200
#define FULL_STOP_WAIT_MS 12000
#define LAST_FLUSH_MS 2000

/* It outlives the call, since a sweep that is late is left running. */
struct sweep {
	struct daemon *daemon;
	json_t *names;
	bool finished;
};

/* A volume that was not detached by its user is attached again by the next daemon. */
static void close_idle(struct daemon_entry *entry)
{
	struct fault fault;

	entry_close(entry);
	if (entry->daemon->stopping == DAEMON_TERMINATE && !entry->record.persistent &&
	    entry_save(entry, &fault))
		log_warning(entry_name(entry), "the next daemon will not attach it: %s",
			    fault.text);
}

static bool is_in_use(struct daemon_entry *entry)
{
	struct fault fault;

	if (!entry->attachment)
		return entry->record.has_disk;

	int error = attachment_quiesce(entry->attachment, ATTACHMENT_HURRIED, &fault);

	if (!error)
		return false;
	if (error == ATTACHMENT_NOT_FLUSHED) {
		log_warning(entry_name(entry), "detaching, although it %s", fault.text);
		return false;
	}
	log_warning(entry_name(entry), "left for the next daemon: %s", fault.text);
	if (disk_flush(attachment_disk(entry->attachment), LAST_FLUSH_MS, &fault))
		log_warning(entry_name(entry), "cannot flush: %s", fault.text);
	return true;
}

static struct daemon_entry *own_if_free(struct daemon *daemon, const char *name)
{
	pthread_mutex_lock(&daemon->lock);

	struct daemon_entry *entry = registry_find(daemon, name);

	if (entry && entry->owned)
		entry = NULL;
	if (entry)
		entry->owned = true;
	pthread_mutex_unlock(&daemon->lock);
	return entry;
}

static void release_one(void *context, size_t index)
{
	struct sweep *sweep = context;
	struct daemon_entry *entry =
		own_if_free(sweep->daemon, json_string_value(json_array_get(sweep->names, index)));

	if (!entry)
		return;
	if (sweep->daemon->stopping != DAEMON_RESTART && !is_in_use(entry))
		close_idle(entry);
	else if (entry->attachment && !attachment_hand_over(registry_take_attachment(entry)))
		return;
	registry_remove(entry);
}

static void *run_sweep(void *argument)
{
	struct sweep *sweep = argument;
	struct daemon *daemon = sweep->daemon;

	side_by_side(json_array_size(sweep->names), release_one, sweep);
	pthread_mutex_lock(&daemon->lock);
	json_decref(sweep->names);
	sweep->finished = true;
	pthread_cond_broadcast(&daemon->changed);
	pthread_mutex_unlock(&daemon->lock);
	return NULL;
}

static bool sweep_within(struct sweep *sweep, struct daemon *daemon, json_t *names,
			 uint64_t timeout_ms)
{
	uint64_t deadline_ns = deadline_in(timeout_ms);

	*sweep = (struct sweep){ .daemon = daemon, .names = names };
	if (thread_start_detached("stop", run_sweep, sweep))
		return false;
	pthread_mutex_lock(&daemon->lock);
	while (!sweep->finished && condition_wait(&daemon->changed, &daemon->lock, deadline_ns))
		continue;

	bool finished = sweep->finished;

	pthread_mutex_unlock(&daemon->lock);
	return finished;
}

static void name_if_pathless(void *names, const struct snapshot *snapshot)
{
	if (snapshot->status.state == VOLUME_WAITING)
		json_array_append_new(names, json_string(snapshot->name));
}

/* Volumes with no path are slow to let go and paused anyway, so they go before the others. */
static bool hand_all_over(struct daemon *daemon)
{
	static struct sweep pathless, rest;
	json_t *names = json_array();

	registry_visit(daemon, NULL, name_if_pathless, names);

	bool finished = sweep_within(&pathless, daemon, names, PATHLESS_WAIT_MS);

	return sweep_within(&rest, daemon, registry_names(daemon), HAND_OVER_WAIT_MS) && finished;
}

static void await_requests(struct daemon *daemon)
{
	uint64_t deadline_ns = deadline_in(REQUESTS_WAIT_MS);

	while (daemon->requests > daemon->followers && monotonic_ns() < deadline_ns)
		usleep(REQUESTS_POLL_US);
}

/* One that is still logging in has nothing on this host. One that is further on soon ends. */
static void await_attempts(struct daemon *daemon)
{
	uint64_t deadline_ns = deadline_in(HAND_OVER_WAIT_MS);

	pthread_mutex_lock(&daemon->lock);
	while (daemon->attempts && condition_wait(&daemon->changed, &daemon->lock, deadline_ns))
		continue;
	pthread_mutex_unlock(&daemon->lock);
}

void stopping_expect_power_off(struct daemon *daemon)
{
	struct attachment *attachment;
	struct fault ignored;
	struct daemon_entry *entry;

	if (atomic_exchange(&daemon->host_going_down, true))
		return;
	log_info(NULL, "the host is going down, so I/O waits at most %d s for a path",
		 ENTRY_POWER_OFF_TIMEOUT_MS / 1000);

	json_t *names = registry_names(daemon);

	for (size_t i = 0; i < json_array_size(names); i++) {
		if (registry_pin(daemon, json_string_value(json_array_get(names, i)), &entry,
				 &attachment, &ignored))
			continue;
		entry_apply_no_path_timeout(entry, attachment);
		registry_unpin(entry);
	}
	json_decref(names);
}

bool stopping_release_volumes(struct daemon *daemon)
{
	static struct sweep all;
	bool finished;

	await_requests(daemon);
	await_attempts(daemon);
	if (daemon->stopping == DAEMON_RESTART) {
		finished = hand_all_over(daemon);
	} else {
		if (daemon->stopping != DAEMON_UNUSED)
			persistence_clear_notes(daemon);
		finished = sweep_within(&all, daemon, registry_names(daemon), FULL_STOP_WAIT_MS);
	}
	pthread_mutex_lock(&daemon->lock);
	finished &= list_is_empty(&daemon->entries) && !daemon->requests;
	pthread_mutex_unlock(&daemon->lock);
	return finished;
}
