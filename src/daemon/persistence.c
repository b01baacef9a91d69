/* Bringing the daemon in line with its configuration, at start and on a reload. */
#include "persistence.h"

#include <string.h>

#include "commands.h"
#include "entry.h"
#include "settings.h"
#include "threads.h"

struct reconciling {
	struct request *request;
	const struct configuration *configuration;
	bool at_start;
	json_t *names; /* of the volumes that the daemon had before */
};

void persistence_note_detached(struct daemon_entry *entry)
{
	struct fault fault;

	entry->record.options.disk.no_path_timeout_ms = entry->configured_timeout_ms;
	if (record_save(&entry->daemon->detached, &entry->record, &fault))
		log_warning(entry_name(entry), "a restart will attach it again: %s", fault.text);
}

static bool was_detached(struct daemon *daemon, const struct attach_options *options)
{
	struct record record;
	struct fault ignored;
	bool same = !record_load(&daemon->detached, options->name, &record, &ignored) &&
		    !attach_options_differ(&record.options, options, NULL, 0);

	explicit_bzero(&record, sizeof(record));
	return same;
}

void persistence_note_attached(struct daemon_entry *entry)
{
	if (was_detached(entry->daemon, &entry->record.options))
		entry_set_persistent(entry, true);
	if (entry->record.persistent)
		record_remove(&entry->daemon->detached, entry_name(entry));
}

static void remove_note(void *store, const char *name, const struct record *record)
{
	record_remove(store, name);
}

void persistence_clear_notes(struct daemon *daemon)
{
	record_store_scan(&daemon->detached, remove_note, &daemon->detached);
}

static void list_under(struct reconciling *reconciling, const char *heading, const char *name)
{
	struct request *request = reconciling->request;

	pthread_mutex_lock(&request->daemon->lock);
	json_array_append_new(json_object_get(request->result, heading), json_string(name));
	pthread_mutex_unlock(&request->daemon->lock);
}

/* Returns false if there is a volume of that name already. */
static bool want(struct daemon *daemon, const struct attach_options *options)
{
	pthread_mutex_lock(&daemon->lock);

	bool exists = registry_find(daemon, options->name);
	struct daemon_entry *entry = exists ? NULL : registry_add(daemon, options);

	if (entry) {
		registry_want(entry);
		entry->record.persistent = true;
	}
	pthread_mutex_unlock(&daemon->lock);
	if (entry)
		registry_disown(entry);
	else if (!exists)
		log_error(options->name, "out of memory; reload to attach it");
	return entry != NULL;
}

/* The functions from here to reconcile_entry() return true if they have closed the volume. */
static bool drop(struct reconciling *reconciling, struct daemon_entry *entry)
{
	struct fault fault;

	if (!entry_detach(entry, false, reconciling->request, &fault)) {
		list_under(reconciling, "detached", entry_name(entry));
		return true;
	}
	request_warn(reconciling->request, entry_name(entry),
		     "it is no longer configured, but stays until you detach it: %s", fault.text);
	entry_set_persistent(entry, false);
	return false;
}

static bool change(struct reconciling *reconciling, struct daemon_entry *entry,
		   struct attach_options *wanted)
{
	struct request *request = reconciling->request;
	uint64_t timeout_ms = wanted->disk.no_path_timeout_ms;
	char difference[FAULT_TEXT_SIZE / 2];
	struct fault fault;

	wanted->disk.no_path_timeout_ms = entry->record.options.disk.no_path_timeout_ms;

	bool differs = attach_options_differ(&entry->record.options, wanted, difference,
					     sizeof(difference));

	wanted->disk.no_path_timeout_ms = timeout_ms;
	if (differs && (reconciling->at_start || !entry->record.persistent)) {
		request_warn(request, wanted->name, "it is attached, and not as configured (%s)",
			     difference);
		return false;
	}
	entry_set_persistent(entry, true);

	bool retimed = !reconciling->at_start && timeout_ms != entry->configured_timeout_ms;

	entry->configured_timeout_ms = timeout_ms;
	if (retimed && entry_set_no_path_timeout(entry, timeout_ms, &fault))
		request_warn(request, wanted->name, "%s", fault.text);

	bool closed = differs && !entry_detach(entry, false, request, &fault);

	if (differs && !closed)
		request_warn(request, wanted->name, "it keeps its old options (%s): %s", difference,
			     fault.text);
	if (retimed || closed)
		list_under(reconciling, "changed", wanted->name);
	return closed;
}

static void reconcile_entry(void *context, size_t index)
{
	struct reconciling *reconciling = context;
	struct daemon *daemon = reconciling->request->daemon;
	const char *name = json_string_value(json_array_get(reconciling->names, index));
	const struct configured_volume *volume =
		configuration_volume_find(reconciling->configuration, name);
	struct attach_options wanted;
	struct daemon_entry *entry;
	struct fault fault;
	bool closed = false;

	if (registry_own(daemon, name, &entry, &fault))
		return;
	if (!volume && reconciling->at_start)
		entry_set_persistent(entry, false);
	else if (!volume)
		closed = entry->record.persistent && drop(reconciling, entry);
	else if (configuration_volume_options(reconciling->configuration, volume, &wanted, &fault))
		request_warn(reconciling->request, name, "it is left as it is: %s", fault.text);
	else
		closed = change(reconciling, entry, &wanted);
	if (closed)
		registry_remove(entry);
	else
		registry_disown(entry);
	if (closed && volume)
		want(daemon, &wanted);
	explicit_bzero(&wanted, sizeof(wanted));
}

static void add_if_new(struct reconciling *reconciling, const struct configured_volume *volume)
{
	struct daemon *daemon = reconciling->request->daemon;
	struct attach_options options;
	struct fault fault;

	pthread_mutex_lock(&daemon->lock);

	bool exists = registry_find(daemon, volume->name);

	pthread_mutex_unlock(&daemon->lock);
	if (exists)
		return;
	if (configuration_volume_options(reconciling->configuration, volume, &options, &fault)) {
		request_warn(reconciling->request, volume->name,
			     "it is not attached until this is mended and reloaded: %s",
			     fault.text);
		events_add(daemon->events, volume->name, "alarm", fault.text);
	} else if (options.startup != STARTUP_MANUAL && !was_detached(daemon, &options) &&
		   want(daemon, &options)) {
		record_remove(&daemon->detached, volume->name);
		list_under(reconciling, "attached", volume->name);
	}
	explicit_bzero(&options, sizeof(options));
}

static void reconcile(struct request *request, const struct configuration *configuration,
		      bool at_start)
{
	struct reconciling reconciling = {
		.request = request,
		.configuration = configuration,
		.at_start = at_start,
		.names = registry_names(request->daemon),
	};

	side_by_side(json_array_size(reconciling.names), reconcile_entry, &reconciling);
	json_decref(reconciling.names);
	for (size_t i = 0; i < configuration_volume_count(configuration); i++)
		add_if_new(&reconciling, configuration_volume_at(configuration, i));
}

void persistence_start(struct daemon *daemon, const struct configuration *configuration)
{
	struct request request = { .daemon = daemon };

	reconcile(&request, configuration, true);
}

int serve_reload(struct request *request, struct fault *fault)
{
	struct daemon *daemon = request->daemon;
	struct configuration *configuration = NULL;

	request->result = json_pack("{s[] s[] s[]}", "attached", "detached", "changed");
	pthread_rwlock_wrlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &configuration, fault);

	if (!error)
		error = settings_apply(daemon, configuration_daemon(configuration), fault);
	if (!error)
		reconcile(request, configuration, false);
	pthread_rwlock_unlock(&daemon->configuration_lock);
	configuration_free(configuration);
	if (error) {
		fault_append(fault, "; the running configuration is kept");
		log_error(NULL, "cannot reload: %s", fault->text);
	} else {
		log_info(NULL, "reloaded the configuration");
	}
	return error;
}
