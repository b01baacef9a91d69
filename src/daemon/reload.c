/* Bringing the daemon in line with its configuration, at start and on a reload. */
#include "reload.h"

#include <string.h>

#include "attempts.h"
#include "base/threads.h"
#include "change.h"
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "settings.h"
#include "standby.h"

struct reconciling {
	struct request *request;
	const struct configuration *configuration;
	bool at_start;
	bool is_dry_run;
	json_t *names;	 /* of the volumes that the daemon had before */
	json_t *awaited; /* those that are being attached in the background */
};

static void list_in(struct reconciling *reconciling, json_t *list, const char *name)
{
	pthread_mutex_lock(&reconciling->request->daemon->lock);
	json_array_append_new(list, json_string(name));
	pthread_mutex_unlock(&reconciling->request->daemon->lock);
}

static void list_under(struct reconciling *reconciling, const char *heading, const char *name)
{
	list_in(reconciling, json_object_get(reconciling->request->result, heading), name);
}

/* Returns whether it has closed the volume. */
static bool drop(struct reconciling *reconciling, struct daemon_entry *entry)
{
	struct fault fault;

	if (reconciling->is_dry_run ||
	    !entry_detach(entry, (struct detaching){ 0 }, reconciling->request, &fault)) {
		list_under(reconciling, "detached", entry_name(entry));
		return !reconciling->is_dry_run;
	}
	request_warn(reconciling->request, entry_name(entry),
		     "it is no longer configured, but stays until you detach it: %s", fault.text);
	list_under(reconciling, "pending", entry_name(entry));
	entry_set_persistent(entry, false);
	return false;
}

/*
 * What the configuration is taken to have said before, if no record tells. Where nothing was saved
 * of that, no-path-timeout was all that `set` could have changed.
 */
static json_t *assume_configured(struct daemon_entry *entry, json_t *configured)
{
	static const char *const keys[] = { "no-path-timeout", "identity", "startup",
					    "chap-secret-file", "target-chap-secret-file" };
	json_t *assumed = registry_options_json(entry);

	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
		if (json_object_set(assumed, keys[i], json_object_get(configured, keys[i])))
			json_object_del(assumed, keys[i]);
	return assumed;
}

static void leave_pending(struct daemon_entry *entry, struct change *change, json_t *configured)
{
	change_set_pending(entry, json_incref(change->left), &change->why);
	change_note_configured(entry, configured, NULL);
}

static void tell_of_change(struct reconciling *reconciling, struct daemon_entry *entry,
			   const struct change *change)
{
	struct request *request = reconciling->request;
	const char *name = entry_name(entry);
	char keys[FAULT_TEXT_SIZE / 2];

	if (json_object_size(change->made)) {
		list_under(reconciling, "changed", name);
		pthread_mutex_lock(&request->daemon->lock);
		json_object_set(json_object_get(request->result, "changes"), name, change->made);
		pthread_mutex_unlock(&request->daemon->lock);
	}
	if (reconciling->is_dry_run ? change->needs_closing : change->was_closed)
		list_under(reconciling, "reattached", name);
	if (!json_object_size(change->left))
		return;
	list_under(reconciling, "pending", name);
	request_warn(request, name, "it keeps its old options (%s): %s",
		     change_list_keys(change->left, keys), change->why.text);
}

/* Only what has changed in the files is applied, so that what `set` gave to other keys lasts. */
static void follow(struct reconciling *reconciling, struct daemon_entry *entry, json_t *configured)
{
	struct request *request = reconciling->request;
	json_t *before = entry->record.configured ? json_incref(entry->record.configured)
						  : assume_configured(entry, configured);
	bool only_looks = reconciling->at_start && entry->record.has_disk;
	struct change change = { .asked = option_changes_between(before, configured),
				 .is_dry_run = reconciling->is_dry_run || only_looks,
				 .may_close = true };
	bool has_news = json_object_size(change.asked) || entry->record.pending ||
			!entry->record.configured;
	char keys[FAULT_TEXT_SIZE / 2];
	struct fault fault;

	if (has_news && change_make(entry, &change, request, &fault)) {
		request_warn(request, entry_name(entry), "it is left as it is: %s", fault.text);
		list_under(reconciling, "pending", entry_name(entry));
	} else if (has_news && only_looks) {
		if (!entry->record.configured)
			change_note_configured(entry, before, NULL);
		fault_set(&fault, FAULT_IN_USE,
			  "the configuration says otherwise; run `iser-attach reload`");
		if (json_object_size(change.made)) {
			request_warn(request, entry_name(entry),
				     "it is attached, and not as configured (%s)",
				     change_list_keys(change.made, keys));
			change_set_pending(entry, json_incref(change.asked), &fault);
		}
	} else if (has_news) {
		tell_of_change(reconciling, entry, &change);
		if (!reconciling->is_dry_run) {
			leave_pending(entry, &change, configured);
			entry_save_or_warn(entry, request);
		}
	}
	change_release(&change);
	json_decref(before);
}

/* One that was attached by hand under a configured name is that volume only if it is the same. */
static bool adopt(struct reconciling *reconciling, struct daemon_entry *entry,
		  struct attach_options *wanted)
{
	uint64_t timeout_ms = wanted->volume.no_path_timeout_ms;
	char difference[FAULT_TEXT_SIZE / 2];
	struct attach_options running;

	registry_options(entry, &running);
	running.volume.no_path_timeout_ms = timeout_ms;

	bool differs = attach_options_differ(&running, wanted, difference, sizeof(difference));

	explicit_bzero(&running, sizeof(running));
	if (differs)
		request_warn(reconciling->request, wanted->name,
			     "it is attached, and not as configured (%s)", difference);
	else if (!reconciling->is_dry_run)
		entry_set_persistent(entry, true);
	return !differs;
}

static void reconcile_configured(struct reconciling *reconciling, struct daemon_entry *entry,
				 const struct configured_volume *volume)
{
	struct attach_options wanted;
	struct fault fault;

	if (configuration_volume_options(reconciling->configuration, volume, &wanted, &fault)) {
		request_warn(reconciling->request, volume->name, "it is left as it is: %s",
			     fault.text);
		list_under(reconciling, "pending", volume->name);
	} else if (entry->record.persistent || adopt(reconciling, entry, &wanted)) {
		json_t *configured = attach_options_to_json(&wanted, OPTIONS_TO_SAVE);

		follow(reconciling, entry, configured);
		json_decref(configured);
	}
	explicit_bzero(&wanted, sizeof(wanted));
}

static void reconcile_entry(void *context, size_t index)
{
	struct reconciling *reconciling = context;
	struct daemon *daemon = reconciling->request->daemon;
	const char *name = json_string_value(json_array_get(reconciling->names, index));
	const struct configured_volume *volume =
		configuration_volume_find(reconciling->configuration, name);
	struct daemon_entry *entry;
	struct fault fault;

	if (registry_own(daemon, name, &entry, &fault))
		return;
	if (volume) {
		reconcile_configured(reconciling, entry, volume);
		/* This may be the reload that has started the daemon. */
		if (!entry->attachment && !entry->failures)
			list_in(reconciling, reconciling->awaited, name);
	} else if (reconciling->at_start) {
		entry_set_persistent(entry, false);
	} else if (entry->record.persistent && drop(reconciling, entry)) {
		if (entry_remove_record(entry, reconciling->request, &fault))
			request_warn(reconciling->request, name,
				     "a restart will attach it as it was: %s", fault.text);
		standby_end(daemon, name);
		registry_remove(entry);
		return;
	}
	registry_disown(entry);
}

/* Returns false if there is a volume of that name already. */
static bool want(struct daemon *daemon, const struct attach_options *options)
{
	json_t *configured = attach_options_to_json(options, OPTIONS_TO_SAVE);

	pthread_mutex_lock(&daemon->lock);

	bool exists = registry_find(daemon, options->name);
	struct daemon_entry *entry = exists ? NULL : registry_add(daemon, options);

	if (entry) {
		registry_want(entry);
		entry->record.persistent = true;
		entry->record.configured = json_incref(configured);
	}
	pthread_mutex_unlock(&daemon->lock);
	json_decref(configured);
	if (entry) {
		record_remove(&daemon->detached, options->name);
		registry_disown(entry);
	} else if (!exists) {
		log_error(options->name, "out of memory; reload to attach it");
	}
	return entry != NULL;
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
		list_under(reconciling, "pending", volume->name);
		if (!reconciling->is_dry_run)
			events_add(daemon->events, volume->name, "alarm", fault.text);
	} else if (options.startup != STARTUP_MANUAL &&
		   !persistence_was_detached(daemon, &options) &&
		   (reconciling->is_dry_run || want(daemon, &options))) {
		list_under(reconciling, "attached", volume->name);
		list_in(reconciling, reconciling->awaited, volume->name);
	}
	explicit_bzero(&options, sizeof(options));
}

static void reconcile(struct reconciling *reconciling)
{
	const struct configuration *configuration = reconciling->configuration;

	reconciling->names = registry_names(reconciling->request->daemon);
	run_in_parallel(json_array_size(reconciling->names), reconcile_entry, reconciling);
	json_decref(reconciling->names);
	for (size_t i = 0; i < configuration_volume_count(configuration); i++)
		add_if_new(reconciling, configuration_volume_at(configuration, i));
}

void reload_at_start(struct daemon *daemon, const struct configuration *configuration)
{
	struct request request = { .daemon = daemon };

	reconcile(&(struct reconciling){ &request, configuration, .at_start = true });
}

static void tell_if_waiting(void *context, const struct overview *overview)
{
	struct reconciling *reconciling = context;

	if (*overview->path)
		return;
	list_under(reconciling, "waiting", overview->name);
	request_warn(reconciling->request, overview->name,
		     "it is not attached yet, and the daemon goes on trying: %s",
		     overview->status.last_error.kind ? overview->status.last_error.text
						      : "the target has not answered");
}

static void await_volumes(struct reconciling *reconciling)
{
	struct daemon *daemon = reconciling->request->daemon;

	attempts_await_first(daemon, reconciling->awaited);
	for (size_t i = 0; i < json_array_size(reconciling->awaited); i++)
		registry_visit(daemon, json_string_value(json_array_get(reconciling->awaited, i)),
			       tell_if_waiting, reconciling);
}

int serve_reload(struct request *request, struct fault *fault)
{
	struct reconciling reconciling = { request, .is_dry_run = request_flag(request, "dry_run"),
					   .awaited = json_array() };
	struct daemon *daemon = request->daemon;
	struct configuration *configuration = NULL;

	request->result = json_pack("{s[] s[] s[] s[] s[] s[] s{}}", "attached", "detached",
				    "changed", "reattached", "pending", "waiting", "changes");
	pthread_rwlock_wrlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &configuration, fault);

	if (!error && !reconciling.is_dry_run)
		error = settings_apply(daemon, configuration_daemon(configuration), fault);
	reconciling.configuration = configuration;
	if (!error)
		reconcile(&reconciling);
	pthread_rwlock_unlock(&daemon->configuration_lock);
	configuration_free(configuration);
	if (error) {
		fault_append(fault, "; the running configuration is kept");
		log_error(NULL, "cannot reload: %s", fault->text);
	} else if (!reconciling.is_dry_run) {
		log_info(NULL, "reloaded the configuration");
		await_volumes(&reconciling);
	}
	json_decref(reconciling.awaited);
	return error;
}
