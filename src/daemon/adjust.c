/* The commands that change an attached volume: set, and those for its paths. */
#include <stdlib.h>
#include <string.h>

#include "change.h"
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "report.h"
#include "selector.h"

struct adjustment;

/* What the request changes in @options, which may be the running ones or the configured. */
typedef int change_builder(struct adjustment *adjustment, const struct attach_options *options,
			   json_t **changes, struct fault *fault);

struct adjustment {
	struct request *request;
	change_builder *build;
	struct daemon_entry *entry;
	struct configuration *configuration; /* with "persist" */
	struct attach_options options;
	json_t *configured; /* before this request; NULL if it was not */
	struct portal portal;
	bool has_changed;
};

/* With no port, the address alone will do if just one path has it. */
static void complete_port(const char *text, const struct volume_status *status,
			  struct portal *portal)
{
	uint16_t port = 0;

	if (portal->port != PORTAL_DEFAULT_PORT || strstr(text, ":3260") || strstr(text, ",3260"))
		return;
	for (unsigned int i = 0; i < status->path_count; i++) {
		struct portal other = status->paths[i].portal;

		other.port = portal->port;
		if (!portal_equal(&other, portal))
			continue;
		if (port && port != status->paths[i].portal.port)
			return;
		port = status->paths[i].portal.port;
	}
	portal->port = port ? port : portal->port;
}

static void take_status(void *status, const struct overview *overview)
{
	*(struct volume_status *)status = overview->status;
}

static void get_status(struct daemon *daemon, const char *name, struct volume_status *status)
{
	status->path_count = 0;
	registry_visit(daemon, name, take_status, status);
}

static int find_portal(struct request *request, const char *name, struct portal *portal,
		       struct fault *fault)
{
	const char *text = request_text(request, "portal");
	struct volume_status status;
	int error = url_parse_path(text, portal, fault);

	if (error)
		return error;
	get_status(request->daemon, name, &status);
	complete_port(text, &status, portal);
	return 0;
}

static const struct path_status *find_path(const struct volume_status *status,
					   const struct portal *portal)
{
	for (unsigned int i = 0; i < status->path_count; i++)
		if (portal_equal(&status->paths[i].portal, portal))
			return &status->paths[i];
	return NULL;
}

static int build_settings(struct adjustment *adjustment, const struct attach_options *options,
			  json_t **changes, struct fault *fault)
{
	json_t *settings = json_object_get(adjustment->request->fields, "options"), *value;
	const char *key;

	json_object_foreach(settings, key, value) {
		const struct option_info *option = option_find(key);
		struct attach_options unused;

		if (!option)
			return attach_options_set(&unused, key, "", fault);
		if (option->traits & OPTION_ONE_TIME)
			return fault_set(fault, FAULT_USAGE,
					 "%s is only for attach; run `iser-attach reservation "
					 "evict`, or attach it again",
					 key);
		if (!(option->traits & OPTION_LIVE) && !adjustment->configuration)
			return option_refuse_change(key, fault);
	}
	*changes = json_incref(settings);
	return 0;
}

static int changes_to(const struct attach_options *options, const struct attach_options *wanted,
		      json_t **changes, struct fault *fault)
{
	json_t *before = attach_options_to_json(options, OPTIONS_TO_SAVE);
	json_t *after = attach_options_to_json(wanted, OPTIONS_TO_SAVE);

	*changes = option_changes_between(before, after);
	json_decref(before);
	json_decref(after);
	return *changes ? 0 : fault_out_of_memory(fault);
}

static int build_addition(struct adjustment *adjustment, const struct attach_options *options,
			  json_t **changes, struct fault *fault)
{
	const char *text = request_text(adjustment->request, "portal");
	struct attach_options wanted = *options;
	int error = url_parse_path(text, &adjustment->portal, fault);

	if (!error)
		error = attach_options_set(&wanted, "portal", text, fault);
	if (!error)
		error = changes_to(options, &wanted, changes, fault);
	explicit_bzero(&wanted, sizeof(wanted));
	return error;
}

static int build_removal(struct adjustment *adjustment, const struct attach_options *options,
			 json_t **changes, struct fault *fault)
{
	const struct portal *gone = &adjustment->portal;
	struct attach_options wanted = *options;
	struct target_options *target = &wanted.volume.target;
	unsigned int kept = 0, first = 0;

	for (unsigned int i = 0; i < target->portal_count; i++)
		if (!portal_equal(&target->portals[i], gone) ||
		    (*gone->alias.target_name &&
		     strcasecmp(gone->alias.target_name,
				portal_target_name(&target->portals[i],
						   target->iscsi.target_name)) != 0))
			target->portals[kept++] = target->portals[i];
	target->portal_count = kept;
	/* The URL needs a portal that has the volume's own target name. */
	while (first < kept && *target->portals[first].alias.target_name)
		first++;

	int error = first < kept
			    ? 0
			    : fault_set(fault, FAULT_IN_USE,
					"that is the last portal that is named for its target; "
					"name another first, with `iser-attach path add`");

	if (!error) {
		struct portal heir = target->portals[first];

		target->portals[first] = target->portals[0];
		target->portals[0] = heir;
		error = changes_to(options, &wanted, changes, fault);
	}
	explicit_bzero(&wanted, sizeof(wanted));
	return error;
}

/* Leaves what is to be written in adjustment->options, once it is sure that it can be. */
static int prepare_to_persist(struct adjustment *adjustment, struct fault *fault)
{
	struct daemon_entry *entry = adjustment->entry;
	struct attach_options *options = &adjustment->options;
	const struct configured_volume *volume =
		configuration_volume_find(adjustment->configuration, entry_name(entry));
	json_t *changes = NULL;
	int error = 0;

	if (volume && entry->record.persistent) {
		error = configuration_volume_options(adjustment->configuration, volume, options,
						     fault);
		adjustment->configured = attach_options_to_json(options, OPTIONS_TO_SAVE);
	}
	/* The new value may be what the configuration lacks, such as a lost secret file. */
	if (!volume || !entry->record.persistent || error) {
		registry_options(entry, options);
		persistence_pin_identity(entry, adjustment->configuration, options);
	}
	error = adjustment->build(adjustment, options, &changes, fault);
	if (!error)
		error = attach_options_change(options, changes, entry->daemon->directories, fault);
	if (!error)
		error = configuration_persist(adjustment->configuration, options, true, fault);
	json_decref(changes);
	return error < 0 ? error : 0;
}

static int persist(struct adjustment *adjustment, const struct change *change, struct fault *fault)
{
	struct daemon_entry *entry = adjustment->entry;
	char keys[FAULT_TEXT_SIZE / 2];
	int result = configuration_persist(adjustment->configuration, &adjustment->options, false,
					   fault);

	if (result < 0)
		return json_object_size(change->made)
			       ? fault_prefix(fault, "it is changed, but not persisted")
			       : result;
	adjustment->has_changed |= result;
	persistence_note_written(entry, &adjustment->options, adjustment->configured);
	if (json_object_size(change->left))
		request_warn(adjustment->request, entry_name(entry),
			     "a change of %s is pending until the next attach, or a reload while "
			     "the volume is idle",
			     change_list_keys(change->left, keys));
	return 0;
}

static void update_pending(struct daemon_entry *entry, const struct change *change)
{
	json_t *pending = entry->record.pending ? json_copy(entry->record.pending) : json_object();
	const char *key;
	json_t *value;

	json_object_foreach(change->asked, key, value)
		json_object_del(pending, option_find(key)->name);
	json_object_update(pending, change->left);
	change_set_pending(entry, pending, &change->why);
}

static int adjust_entry(struct adjustment *adjustment, struct fault *fault)
{
	struct daemon_entry *entry = adjustment->entry;
	char keys[FAULT_TEXT_SIZE / 2];
	struct change change = { 0 };

	registry_options(entry, &adjustment->options);

	int error = adjustment->build(adjustment, &adjustment->options, &change.asked, fault);

	if (!error && adjustment->configuration)
		error = prepare_to_persist(adjustment, fault);
	if (!error)
		error = change_make(entry, &change, adjustment->request, fault);
	if (!error && (change.has_failed || (change.needs_closing && !adjustment->configuration))) {
		error = fault_copy(fault, &change.why);
		if (json_object_size(change.made))
			fault_append(fault, " (only %s changed)",
				     change_list_keys(change.made, keys));
	}
	if (!error)
		update_pending(entry, &change);
	if (!error && adjustment->configuration)
		error = persist(adjustment, &change, fault);
	adjustment->has_changed |= json_object_size(change.made) > 0;
	if (!error || adjustment->has_changed)
		entry_save_or_warn(entry, adjustment->request);
	change_release(&change);
	return error;
}

static void warn_unless_up(struct adjustment *adjustment)
{
	const char *name = entry_name(adjustment->entry);
	struct volume_status status;

	get_status(adjustment->request->daemon, name, &status);

	const struct path_status *path = find_path(&status, &adjustment->portal);

	if (!path || !adjustment->entry->attachment)
		return;
	if (path->state != PATH_UP)
		request_warn(adjustment->request, name, "the path is added, and is %s%s%s",
			     path_state_name(path->state), path->last_error.kind ? ": " : "",
			     path->last_error.text);
	else if (path->is_unproved)
		request_warn(adjustment->request, name,
			     "other disks may share this one's identity, so the path is kept for "
			     "failover until a write or a reservation proves it");
}

static int forget_if_reported(struct adjustment *adjustment, struct fault *fault)
{
	struct daemon_entry *entry = adjustment->entry;
	struct volume_status status;

	get_status(entry->daemon, entry_name(entry), &status);

	const struct path_status *path = find_path(&status, &adjustment->portal);

	if (!path || !path->discovered || !entry->attachment) {
		if (!adjustment->has_changed)
			request_warn(adjustment->request, entry_name(entry),
				     "it has no such path, so nothing is removed");
		return 0;
	}

	int error = attachment_forget_path(entry->attachment, &path->portal, fault);

	adjustment->has_changed |= !error;
	if (!error)
		request_warn(adjustment->request, entry_name(entry),
			     "the target reported that portal, and a rescan or a new attach brings "
			     "it back if it still does");
	return error;
}

static int adjust_named(struct adjustment *adjustment, const char *name, struct fault *fault)
{
	bool removes = adjustment->build == build_removal;
	int error = registry_own(adjustment->request->daemon, name, &adjustment->entry, fault);

	if (error)
		return error;
	if (removes)
		error = find_portal(adjustment->request, name, &adjustment->portal, fault);
	if (!error)
		error = adjust_entry(adjustment, fault);
	if (!error && removes)
		error = forget_if_reported(adjustment, fault);
	if (!error && adjustment->build == build_addition)
		warn_unless_up(adjustment);
	registry_disown(adjustment->entry);
	return error ? fault_prefix(fault, "%s", name) : 0;
}

static int adjust(struct request *request, change_builder *build, struct fault *fault)
{
	struct adjustment *adjustment = calloc(1, sizeof(*adjustment));
	struct daemon *daemon = request->daemon;
	bool persists = request_flag(request, "persist");
	char name[VOLUME_NAME_SIZE];

	if (!adjustment)
		return fault_out_of_memory(fault);
	adjustment->request = request;
	adjustment->build = build;

	int error = selector_resolve_one(daemon, request_text(request, "volume"), name, fault);

	/* For writing, since two of these would each build on what the file held before. */
	if (persists)
		pthread_rwlock_wrlock(&daemon->configuration_lock);
	if (!error && persists)
		error = configuration_load(daemon->directories, &adjustment->configuration, fault);
	if (!error)
		error = adjust_named(adjustment, name, fault);
	if (persists)
		pthread_rwlock_unlock(&daemon->configuration_lock);
	if (!error)
		error = report_change(request, name, adjustment->has_changed, fault);
	configuration_free(adjustment->configuration);
	json_decref(adjustment->configured);
	explicit_bzero(adjustment, sizeof(*adjustment));
	free(adjustment);
	return error;
}

int serve_set(struct request *request, struct fault *fault)
{
	return adjust(request, build_settings, fault);
}

int serve_add_path(struct request *request, struct fault *fault)
{
	return adjust(request, build_addition, fault);
}

int serve_remove_path(struct request *request, struct fault *fault)
{
	return adjust(request, build_removal, fault);
}

int serve_path(struct request *request, struct fault *fault)
{
	struct attachment *attachment;
	char name[VOLUME_NAME_SIZE];
	struct daemon_entry *entry;
	struct portal portal;
	int result =
		selector_resolve_one(request->daemon, request_text(request, "volume"), name, fault);

	if (result || (result = registry_pin(request->daemon, name, &entry, &attachment, fault)))
		return result;
	result = find_portal(request, name, &portal, fault);
	if (!result)
		result = volume_enable_path(attachment_volume(attachment), &portal,
					    request_flag(request, "enable"), fault);
	registry_unpin(entry);
	return result < 0 ? fault_prefix(fault, "%s", name)
			  : report_change(request, name, result, fault);
}
