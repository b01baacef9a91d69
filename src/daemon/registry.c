/* The daemon's volumes: finding them, and who may touch one when. */
#include "registry.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/threads.h"
#include "crash_loop.h"

static struct daemon_entry *entry_of(struct list *node)
{
	return container_of(node, struct daemon_entry, node);
}

static bool is_listed(const struct daemon_entry *entry)
{
	return entry->attachment || entry->wanted;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct daemon_entry *registry_find(struct daemon *daemon, const char *name)
{
	char **found = tfind(name, &daemon->names, compare_names);

	return found ? container_of(*found, struct daemon_entry, record.options.name) : NULL;
}

void registry_want(struct daemon_entry *entry)
{
	assert(entry->owned && !entry->attachment && !entry->wanted);
	entry->wanted = true;
	list_append(&entry->daemon->waiting, &entry->waiting_node);
}

struct daemon_entry *registry_add(struct daemon *daemon, const struct attach_options *options)
{
	struct daemon_entry *entry = calloc(1, sizeof(*entry));
	struct list *before = daemon->entries.previous;

	assert(!registry_find(daemon, options->name));
	if (!entry)
		return NULL;
	entry->daemon = daemon;
	entry->owned = true;
	entry->record.options = *options;
	if (!tsearch(entry_name(entry), &daemon->names, compare_names)) {
		explicit_bzero(entry, sizeof(*entry));
		free(entry);
		return NULL;
	}
	entry->record.options.volume.preempt = false;
	pthread_mutex_init(&entry->saving, NULL);
	while (before != &daemon->entries &&
	       strverscmp(entry_name(entry_of(before)), options->name) > 0)
		before = before->previous;
	list_insert_after(before, &entry->node);
	return entry;
}

int registry_wait(struct daemon *daemon, uint64_t deadline_ns, struct fault *fault)
{
	if (condition_wait(&daemon->changed, &daemon->lock, deadline_ns))
		return 0;
	return fault_set(fault, FAULT_IN_USE,
			 "another request is still working on this volume; try again");
}

void registry_options(struct daemon_entry *entry, struct attach_options *options)
{
	pthread_mutex_lock(&entry->daemon->lock);
	record_options(&entry->record, options);
	pthread_mutex_unlock(&entry->daemon->lock);
}

json_t *registry_options_json(struct daemon_entry *entry)
{
	struct attach_options options;

	registry_options(entry, &options);

	json_t *object = attach_options_to_json(&options, OPTIONS_TO_SAVE);

	explicit_bzero(&options, sizeof(options));
	return object;
}

static int not_found(const char *name, struct fault *fault)
{
	return fault_set(fault, FAULT_NOT_FOUND, "%s is not attached; see `iser-attach list`",
			 name);
}

int registry_own(struct daemon *daemon, const char *name, struct daemon_entry **result,
		 struct fault *fault)
{
	uint64_t deadline_ns = deadline_in(REGISTRY_WAIT_MS);
	struct daemon_entry *entry;
	int error = 0;

	pthread_mutex_lock(&daemon->lock);
	while ((entry = registry_find(daemon, name)) && entry->owned && !error)
		error = registry_wait(daemon, deadline_ns, fault);
	if (entry && !error)
		entry->owned = true;
	pthread_mutex_unlock(&daemon->lock);
	*result = entry;
	return entry ? error : not_found(name, fault);
}

void registry_disown(struct daemon_entry *entry)
{
	struct daemon *daemon = entry->daemon;

	pthread_mutex_lock(&daemon->lock);
	assert(entry->owned);
	entry->owned = false;
	if (!entry->attachment)
		daemon_wake(daemon);
	pthread_cond_broadcast(&daemon->changed);
	pthread_mutex_unlock(&daemon->lock);
}

struct attachment *registry_take_attachment(struct daemon_entry *entry)
{
	struct daemon *daemon = entry->daemon;
	struct attachment *attachment = entry->attachment;

	pthread_mutex_lock(&daemon->lock);
	assert(entry->owned);
	entry->attachment = NULL;
	entry->wanted = false;
	list_remove(&entry->waiting_node);
	/* Nobody pins it anew, and a pin lasts for one of the engine's bounded calls. */
	while (entry->pins)
		pthread_cond_wait(&daemon->changed, &daemon->lock);
	pthread_mutex_unlock(&daemon->lock);
	return attachment;
}

void registry_remove(struct daemon_entry *entry)
{
	struct daemon *daemon = entry->daemon;

	assert(!entry->attachment);
	registry_take_attachment(entry);
	crash_loop_forget(entry_name(entry));
	pthread_mutex_lock(&daemon->lock);
	list_remove(&entry->node);
	tdelete(entry_name(entry), &daemon->names, compare_names);
	pthread_cond_broadcast(&daemon->changed);
	pthread_mutex_unlock(&daemon->lock);
	pthread_mutex_destroy(&entry->saving);
	record_release(&entry->record);
	free(entry);
}

int registry_pin(struct daemon *daemon, const char *name, struct daemon_entry **result,
		 struct attachment **attachment, struct fault *fault)
{
	int error = 0;

	pthread_mutex_lock(&daemon->lock);

	struct daemon_entry *entry = registry_find(daemon, name);

	*result = entry;
	*attachment = entry ? entry->attachment : NULL;
	if (*attachment)
		entry->pins++;
	else if (entry && entry->wanted)
		error = fault_set(fault, FAULT_NOT_FOUND,
				  "%s is still waiting to be attached; see `iser-attach status %s`",
				  name, name);
	else
		error = not_found(name, fault);
	pthread_mutex_unlock(&daemon->lock);
	return error;
}

static void unpin_locked(struct daemon_entry *entry)
{
	assert(entry->pins > 0);
	if (--entry->pins == 0 && !entry->attachment)
		pthread_cond_broadcast(&entry->daemon->changed);
}

void registry_unpin(struct daemon_entry *entry)
{
	struct daemon *daemon = entry->daemon;

	pthread_mutex_lock(&daemon->lock);
	unpin_locked(entry);
	pthread_mutex_unlock(&daemon->lock);
}

static void describe_waiting(const struct daemon_entry *entry, struct volume_status *status)
{
	const struct volume_options *volume = &entry->record.options.volume;

	status->state = VOLUME_WAITING;
	status->info.read_only = volume->read_only;
	status->strict_fencing = volume->strict_fencing;
	status->last_error = entry->last_error;
	status->path_count = volume->target.portal_count;
	for (unsigned int i = 0; i < status->path_count; i++) {
		status->paths[i].portal = volume->target.portals[i];
		status->paths[i].state = entry->failures ? PATH_DOWN : PATH_CONNECTING;
	}
}

static void describe(const struct daemon_entry *entry, struct overview *overview)
{
	const struct attach_options *options = &entry->record.options;

	*overview = (struct overview){
		.frontend = options->frontend,
		.persistent = entry->record.persistent,
		.has_previous_credentials =
			entry->record.has_disk && entry->record.volume.has_previous_credentials,
		.pending = json_incref(entry->record.pending),
		.pending_reason = entry->pending_reason,
	};
	record_options(&entry->record, &overview->options);
	text_copy(overview->name, sizeof(overview->name), options->name);
	attach_options_url(options, overview->url);
	if (!entry->attachment) {
		describe_waiting(entry, &overview->status);
		return;
	}

	const char *link = attachment_link(entry->attachment);

	text_copy(overview->path, sizeof(overview->path), attachment_path(entry->attachment));
	text_copy(overview->link, sizeof(overview->link), link ? link : "");
}

/* Called and returns with the daemon's lock held, and the entry still in the list. */
static void visit_entry(struct daemon_entry *entry, overview_visitor *visit, void *context)
{
	struct attachment *attachment = entry->attachment;
	struct overview overview;

	if (!is_listed(entry))
		return;
	describe(entry, &overview);
	entry->pins++;
	pthread_mutex_unlock(&entry->daemon->lock);
	if (attachment) {
		volume_get_status(attachment_volume(attachment), &overview.status);
		volume_get_stats(attachment_volume(attachment), &overview.stats);
		attachment_snapshot_status(attachment, &overview.snapshot);
		overview.stuck_bytes = attachment_stuck_size(attachment);
		if (attachment_check_path(attachment, &overview.status.last_error))
			overview.status.state = VOLUME_FAILED;
	}
	visit(context, &overview);
	json_decref(overview.pending);
	explicit_bzero(&overview.options, sizeof(overview.options));
	pthread_mutex_lock(&entry->daemon->lock);
	unpin_locked(entry);
}

void registry_visit(struct daemon *daemon, const char *name, overview_visitor *visit, void *context)
{
	pthread_mutex_lock(&daemon->lock);

	struct daemon_entry *named = name ? registry_find(daemon, name) : NULL;

	if (named)
		visit_entry(named, visit, context);
	/* Only the visited entry is sure to stay, so its successor is read afterwards. */
	for (struct list *node = daemon->entries.next; !name && node != &daemon->entries;
	     node = node->next)
		visit_entry(entry_of(node), visit, context);
	pthread_mutex_unlock(&daemon->lock);
}

json_t *registry_names(struct daemon *daemon)
{
	json_t *names = json_array();
	bool complete = true;

	pthread_mutex_lock(&daemon->lock);
	list_for_each(node, &daemon->entries) {
		if (is_listed(entry_of(node)))
			complete &= !json_array_append_new(names,
							   json_string(entry_name(entry_of(node))));
	}
	pthread_mutex_unlock(&daemon->lock);
	if (complete)
		return names;
	json_decref(names);
	return NULL;
}
