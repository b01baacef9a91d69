/* Letting go of every volume when the daemon stops, within a bound. */
#include "stopping.h"

#include <unistd.h>

#include "base/threads.h"
#include "entry.h"
#include "persistence.h"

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
	if (entry->daemon->stopping != DAEMON_TERMINATE ||
	    (entry->record.persistent && entry->record.options.startup == STARTUP_AUTOMATIC))
		record_remove(&entry->daemon->records, entry_name(entry));
	else if (entry_save(entry, &fault))
		log_warning(entry_name(entry),
			    "the next daemon will find a record that is out of date: %s",
			    fault.text);
}

static void leave_for_next_daemon(struct daemon_entry *entry, struct fault *reason)
{
	log_warning(entry_name(entry), "left for the next daemon: %s", reason->text);
	if (volume_write_back(attachment_volume(entry->attachment), LAST_FLUSH_MS, reason))
		log_warning(entry_name(entry), "cannot flush: %s", reason->text);
}

/* A fresh attach would know nothing of these. */
static int check_for_trouble(struct volume *volume, struct fault *fault)
{
	struct volume_takeover takeover;
	struct volume_status status;
	bool is_refused = false;

	volume_get_takeover(volume, &takeover);
	volume_get_status(volume, &status);
	for (unsigned int i = 0; i < status.path_count; i++)
		is_refused |= status.paths[i].state == PATH_REFUSED;
	if (volume_options(volume)->is_orchestrated)
		return fault_set(fault, FAULT_IO, "a cluster may have handed its device out");
	if (takeover.is_evicted)
		return fault_set(fault, FAULT_IO, "it has been evicted");
	if (takeover.has_lost_write)
		return fault_set(fault, FAULT_IO, "no flush has told of its lost write yet");
	return is_refused ? fault_set(fault, FAULT_IO, "a path leads to another disk, or to none")
			  : 0;
}

static bool must_stay(struct daemon_entry *entry)
{
	struct fault fault;

	if (!entry->attachment)
		return entry->record.has_disk;
	/* Attaching it afresh needs a record written, and taking it over does not. */
	if (entry->daemon->stopping == DAEMON_TERMINATE &&
	    (entry_save(entry, &fault) ||
	     check_for_trouble(attachment_volume(entry->attachment), &fault))) {
		leave_for_next_daemon(entry, &fault);
		return true;
	}

	int error = attachment_quiesce(entry->attachment, ATTACHMENT_HURRIED, &fault);

	if (!error)
		return false;
	if (error == ATTACHMENT_NOT_FLUSHED) {
		log_warning(entry_name(entry), "detaching; recent writes may be lost (%s)",
			    fault.text);
		return false;
	}
	leave_for_next_daemon(entry, &fault);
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
	if (sweep->daemon->stopping != DAEMON_RESTART && !must_stay(entry))
		close_idle(entry);
	else if (entry->attachment && !attachment_hand_over(registry_take_attachment(entry)))
		return;
	registry_remove(entry);
}

static void *run_sweep(void *argument)
{
	struct sweep *sweep = argument;
	struct daemon *daemon = sweep->daemon;

	run_in_parallel(json_array_size(sweep->names), release_one, sweep);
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

static void name_if_pathless(void *names, const struct overview *overview)
{
	if (overview->status.state == VOLUME_WAITING)
		json_array_append_new(names, json_string(overview->name));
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

	while (daemon->requests > daemon->idle_requests && monotonic_ns() < deadline_ns)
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
			persistence_forget_detached(daemon);
		finished = sweep_within(&all, daemon, registry_names(daemon), FULL_STOP_WAIT_MS);
	}
	/* The runtime directory may not outlast the daemon. */
	if (daemon->records.uses_fallback)
		record_store_settle(&daemon->records);
	pthread_mutex_lock(&daemon->lock);
	finished &= list_is_empty(&daemon->entries) && !daemon->requests;
	pthread_mutex_unlock(&daemon->lock);
	return finished;
}
