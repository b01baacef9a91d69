/* The daemon's volumes: finding them, and who may touch one when. */
#include "registry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "suspects.h"
#include "threads.h"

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
	entry->wanted = true;
	list_append(&entry->daemon->waiting, &entry->waiting_node);
}

struct daemon_entry *registry_add(struct daemon *daemon, const struct attach_options *options)
{
	struct daemon_entry *entry = calloc(1, sizeof(*entry));
	struct list *before = daemon->entries.previous;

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
	entry->record.options.disk.preempt = false;
	entry->configured_timeout_ms = options->disk.no_path_timeout_ms;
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

	registry_take_attachment(entry);
	suspects_forget(entry_name(entry));
	pthread_mutex_lock(&daemon->lock);
	list_remove(&entry->node);
	tdelete(entry_name(entry), &daemon->names, compare_names);
	pthread_cond_broadcast(&daemon->changed);
	pthread_mutex_unlock(&daemon->lock);
	pthread_mutex_destroy(&entry->saving);
	explicit_bzero(entry, sizeof(*entry));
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
	const struct disk_options *disk = &entry->record.options.disk;

	status->state = VOLUME_WAITING;
	status->info.read_only = disk->read_only;
	status->last_error = entry->last_error;
	status->path_count = disk->target.portal_count;
	for (unsigned int i = 0; i < status->path_count; i++) {
		status->paths[i].portal = disk->target.portals[i];
		status->paths[i].state = entry->failures ? PATH_DOWN : PATH_CONNECTING;
	}
}

static void describe(const struct daemon_entry *entry, struct snapshot *snapshot)
{
	const struct attach_options *options = &entry->record.options;

	*snapshot = (struct snapshot){
		.frontend = options->frontend,
		.persistent = entry->record.persistent,
		.no_path_timeout_ms = options->disk.no_path_timeout_ms,
	};
	text_copy(snapshot->name, sizeof(snapshot->name), options->name);
	text_copy(snapshot->initiator_name, sizeof(snapshot->initiator_name),
		  options->disk.target.iscsi.initiator_name);
	attach_options_url(options, snapshot->url);
	if (!entry->attachment) {
		describe_waiting(entry, &snapshot->status);
		return;
	}

	const char *link = attachment_link(entry->attachment);

	text_copy(snapshot->path, sizeof(snapshot->path), attachment_path(entry->attachment));
	text_copy(snapshot->link, sizeof(snapshot->link), link ? link : "");
}

/* Called and returns with the daemon's lock held, and the entry still in the list. */
static void visit_entry(struct daemon_entry *entry, snapshot_visitor *visit, void *context)
{
	struct attachment *attachment = entry->attachment;
	struct snapshot snapshot;

	if (!is_listed(entry))
		return;
	describe(entry, &snapshot);
	entry->pins++;
	pthread_mutex_unlock(&entry->daemon->lock);
	if (attachment) {
		disk_get_status(attachment_disk(attachment), &snapshot.status);
		disk_get_stats(attachment_disk(attachment), &snapshot.stats);
	}
	visit(context, &snapshot);
	pthread_mutex_lock(&entry->daemon->lock);
	unpin_locked(entry);
}

void registry_visit(struct daemon *daemon, const char *name, snapshot_visitor *visit, void *context)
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
