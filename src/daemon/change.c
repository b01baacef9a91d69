/* What can change live does so in groups, each whole or not at all. The rest needs a new attach. */
#include "change.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "entry.h"
#include "standby.h"

/* In order: a new secret may be what a new path needs, and a path what a reservation does. */
enum group { GROUP_SETTINGS, GROUP_PATHS, GROUP_ACCESS, GROUP_NOT_LIVE };

struct work {
	struct daemon_entry *entry;
	struct change *change;
	struct request *request;
	struct attach_options running, wanted;
	json_t *before;
	json_t *groups[GROUP_NOT_LIVE + 1];
};

static bool is_one_of(const char *key, const char *const *keys)
{
	while (*keys && strcmp(*keys, key) != 0)
		keys++;
	return *keys;
}

static enum group group_of(const char *key)
{
	static const char *const paths[] = { "url",	    "portal",	   "discover-paths",
					     "connections", "queue-depth", NULL };
	static const char *const access[] = { "read-only", "exclusive", "exclusive-if-supported",
					      NULL };

	if (!(option_find(key)->traits & OPTION_LIVE))
		return GROUP_NOT_LIVE;
	return is_one_of(key, paths)	? GROUP_PATHS
	       : is_one_of(key, access) ? GROUP_ACCESS
					: GROUP_SETTINGS;
}

/* Portals and secrets that are meant for another LUN or initiator must not reach this one. */
static bool is_another_login(const struct work *work)
{
	const struct iscsi_settings *running = &work->running.volume.target.iscsi;
	const struct iscsi_settings *wanted = &work->wanted.volume.target.iscsi;

	return !attach_options_same_lun(&work->running, &work->wanted) ||
	       strcmp(running->target_name, wanted->target_name) != 0 ||
	       strcmp(running->initiator_name, wanted->initiator_name) != 0;
}

static int sort_changes(struct work *work, struct fault *fault)
{
	json_t *after = attach_options_to_json(&work->wanted, OPTIONS_TO_SAVE);
	json_t *changes = option_changes_between(work->before, after);
	bool is_live = !is_another_login(work);
	const char *key;
	json_t *value;
	int failed = !changes;

	for (enum group group = 0; group <= GROUP_NOT_LIVE; group++)
		work->groups[group] = json_object();
	json_object_foreach(changes, key, value)
		failed |= json_object_set(work->groups[is_live ? group_of(key) : GROUP_NOT_LIVE],
					  key, value);
	json_decref(after);
	json_decref(changes);
	return failed ? fault_out_of_memory(fault) : 0;
}

static void note_made(struct work *work, enum group group)
{
	json_object_update_new(work->change->made,
			       option_changes_describe(work->before, work->groups[group]));
}

static void note_left(struct work *work, enum group group, const struct fault *why)
{
	if (!work->change->why.kind)
		work->change->why = *why;
	work->change->has_failed |= group != GROUP_NOT_LIVE;
	json_object_update(work->change->left, work->groups[group]);
}

static void note_all_made(struct work *work)
{
	for (enum group group = 0; group <= GROUP_NOT_LIVE; group++)
		note_made(work, group);
}

static bool shares_connections(const struct daemon_entry *a, const struct daemon_entry *b)
{
	return a != b && b->attachment &&
	       !strcmp(a->record.volume.sessions_key, b->record.volume.sessions_key);
}

static void tell_neighbours(struct work *work)
{
	struct daemon *daemon = work->entry->daemon;
	struct daemon_entry *neighbour;
	struct attachment *attachment;
	json_t *names = json_array();
	struct fault ignored;

	pthread_mutex_lock(&daemon->lock);
	list_for_each(node, &daemon->entries) {
		neighbour = container_of(node, struct daemon_entry, node);
		if (shares_connections(work->entry, neighbour) &&
		    !connection_options_equal(&neighbour->record.volume.connection,
					      &work->entry->record.volume.connection))
			json_array_append_new(names, json_string(entry_name(neighbour)));
	}
	pthread_mutex_unlock(&daemon->lock);
	for (size_t i = 0; i < json_array_size(names); i++) {
		if (registry_pin(daemon, json_string_value(json_array_get(names, i)), &neighbour,
				 &attachment, &ignored))
			continue;
		attachment_record_or_log(attachment);
		registry_unpin(neighbour);
	}
	if (json_array_size(names))
		request_warn(work->request, entry_name(work->entry),
			     "CHAP, ping and command timeouts belong to its connections, so they "
			     "have changed for %s%s too",
			     json_string_value(json_array_get(names, 0)),
			     json_array_size(names) > 1 ? " and the others that share them" : "");
	json_decref(names);
}

/* After a crash in the middle of one, asking again for the same must settle the reservation. */
static bool has_work(struct work *work, enum group group)
{
	if (json_object_size(work->groups[group]) || group != GROUP_ACCESS)
		return json_object_size(work->groups[group]);
	pthread_mutex_lock(&work->entry->daemon->lock);

	bool is_unsettled = work->entry->record.volume.reservation_is_changing;

	pthread_mutex_unlock(&work->entry->daemon->lock);
	return is_unsettled && json_object_get(work->change->asked, "exclusive");
}

static int change_group(struct work *work, enum group group, struct fault *fault)
{
	static attachment_change *const functions[] = {
		[GROUP_SETTINGS] = attachment_change_settings,
		[GROUP_PATHS] = attachment_change_paths,
		[GROUP_ACCESS] = attachment_change_access,
	};
	struct daemon_entry *entry = work->entry;

	work->wanted = work->running;

	int error = attach_options_change(&work->wanted, work->groups[group],
					  entry->daemon->directories, fault);

	if (!error)
		error = functions[group](entry->attachment, &work->running, &work->wanted, fault);
	if (error)
		return error;
	work->running = work->wanted;
	entry_set_options(entry, &work->running);
	entry_apply_no_path_timeout(entry, entry->attachment);
	attachment_record_or_log(entry->attachment);
	if (group == GROUP_SETTINGS)
		tell_neighbours(work);
	if (group == GROUP_ACCESS && !work->running.volume.read_only)
		standby_end(entry->daemon, entry_name(entry));
	if (group == GROUP_ACCESS)
		entry_publish_again(entry);
	return 0;
}

static void change_live(struct work *work)
{
	struct fault fault;

	for (enum group group = 0; group < GROUP_NOT_LIVE; group++) {
		if (!has_work(work, group))
			continue;
		if (!work->entry->attachment)
			fault_set(&fault, FAULT_IO, "it has not been taken over yet: %s",
				  work->entry->last_error.text);
		if (work->entry->attachment && !change_group(work, group, &fault))
			note_made(work, group);
		else
			note_left(work, group, &fault);
	}
}

/* It never takes a vacant LUN, which it could find only by having been evicted meanwhile. */
static void reopen(struct work *work)
{
	struct daemon_entry *entry = work->entry;
	enum entry_opening how = work->running.volume.read_only ? ENTRY_ASKED : ENTRY_UNATTENDED;
	struct fault fault, cause;

	/* The configuration may name a LUN that is yet to come, or a target that is away. */
	if (!entry_open(entry, how, &fault) ||
	    (!work->change->needs_target &&
	     (fault.kind == FAULT_UNREACHABLE || is_another_login(work)))) {
		note_all_made(work);
		work->change->was_closed = true;
		return;
	}
	entry_set_options(entry, &work->running);
	fault_append(&fault, entry_open(entry, how, &cause)
				     ? "; it is waiting to be attached as it was"
				     : "; it is attached as it was");
	for (enum group group = 0; group <= GROUP_NOT_LIVE; group++)
		note_left(work, group, &fault);
	work->change->has_failed = true;
}

static void make(struct work *work)
{
	struct daemon_entry *entry = work->entry;
	struct change *change = work->change;
	bool is_here = entry->attachment || entry->record.has_disk;
	struct fault fault;

	change->needs_closing = is_here && json_object_size(work->groups[GROUP_NOT_LIVE]);
	fault_set(&fault, FAULT_IN_USE, "this takes effect when the volume is next attached");
	if (change->is_dry_run) {
		note_all_made(work);
	} else if (!is_here) {
		note_all_made(work);
		if (json_object_size(change->made))
			entry_set_options(entry, &work->wanted);
	} else if (change->needs_closing && change->may_close &&
		   !entry_detach(entry, (struct detaching){ .next = &work->wanted }, work->request,
				 &fault)) {
		reopen(work);
	} else {
		change_live(work);
		if (change->needs_closing)
			note_left(work, GROUP_NOT_LIVE, &fault);
	}
}

static void announce(const struct work *work)
{
	char keys[FAULT_TEXT_SIZE / 2], message[FAULT_TEXT_SIZE];

	text_format(message, sizeof(message), "changed %s",
		    change_list_keys(work->change->made, keys));
	log_info(entry_name(work->entry), "%s", message);
	events_add(work->entry->daemon->events, entry_name(work->entry), "change", message);
}

int change_make(struct daemon_entry *entry, struct change *change, struct request *request,
		struct fault *fault)
{
	struct work *work = calloc(1, sizeof(*work));

	change->made = json_object();
	change->left = json_object();
	if (!work)
		return fault_out_of_memory(fault);
	work->entry = entry;
	work->change = change;
	work->request = request;
	registry_options(entry, &work->running);
	work->wanted = work->running;
	work->before = attach_options_to_json(&work->running, OPTIONS_TO_SAVE);

	int error = attach_options_change(&work->wanted, change->asked, entry->daemon->directories,
					  fault);

	if (!error && strcmp(work->wanted.name, entry_name(entry)) != 0)
		error = fault_set(fault, FAULT_USAGE,
				  "a volume keeps its name; detach it, and attach it as %s",
				  work->wanted.name);
	if (!error)
		error = sort_changes(work, fault);
	if (!error)
		make(work);
	if (!change->is_dry_run && json_object_size(change->made))
		announce(work);
	for (enum group group = 0; group <= GROUP_NOT_LIVE; group++)
		json_decref(work->groups[group]);
	json_decref(work->before);
	explicit_bzero(work, sizeof(*work));
	free(work);
	return error;
}

void change_release(struct change *change)
{
	json_decref(change->asked);
	json_decref(change->made);
	json_decref(change->left);
}

const char *change_list_keys(json_t *changes, char text[FAULT_TEXT_SIZE / 2])
{
	const char *key;
	json_t *value;

	*text = '\0';
	json_object_foreach(changes, key, value)
		text_format(text + strlen(text), FAULT_TEXT_SIZE / 2 - strlen(text), "%s%s",
			    *text ? ", " : "", key);
	return text;
}

static void replace(struct daemon_entry *entry, json_t **place, json_t *value)
{
	pthread_mutex_lock(&entry->daemon->lock);

	json_t *old = *place;

	*place = value;
	pthread_mutex_unlock(&entry->daemon->lock);
	json_decref(old);
}

void change_set_pending(struct daemon_entry *entry, json_t *pending, const struct fault *why)
{
	if (!json_object_size(pending)) {
		json_decref(pending);
		pending = NULL;
	}
	replace(entry, &entry->record.pending, pending);
	pthread_mutex_lock(&entry->daemon->lock);
	if (why->kind)
		entry->pending_reason = *why;
	pthread_mutex_unlock(&entry->daemon->lock);
}

/* Each key of @keys, with its value in @options. */
static json_t *values_for(json_t *keys, json_t *options)
{
	json_t *changes = json_object(), *value;
	const char *key;

	json_object_foreach(keys, key, value) {
		value = json_object_get(options, key);
		json_object_set(changes, key, value ? value : json_null());
	}
	return changes;
}

void change_note_configured(struct daemon_entry *entry, json_t *configured, json_t *only)
{
	json_t *before = entry->record.configured;
	json_t *noted = json_copy(only && before ? before : configured);
	json_t *running = registry_options_json(entry);
	json_t *news = values_for(only, configured);
	json_t *unapplied = values_for(entry->record.pending, running);

	option_changes_merge(noted, news);
	option_changes_merge(noted, unapplied);
	replace(entry, &entry->record.configured, noted);
	json_decref(running);
	json_decref(news);
	json_decref(unapplied);
}
