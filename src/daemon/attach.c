/* The attach command: every disk that it names or none, and safe to repeat. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "base/threads.h"
#include "change.h"
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "report.h"

struct item {
	struct daemon_entry *entry;
	bool created;	/* the entry is this request's */
	bool opened;	/* this request attached it */
	bool persisted; /* this request added it to the configuration */
	bool has_changed;
	struct change change; /* with "update" */
};

struct batch;

typedef int batch_step(struct batch *batch, size_t index, struct fault *fault);

struct batch {
	struct request *request;
	struct configuration *configuration; /* NULL if it cannot be read */
	bool persists, updates, is_dry_run;
	struct attach_options asked; /* perhaps with no LUN */
	struct attach_options *each;
	struct item *items;
	size_t count;
	batch_step *step;
	atomic_bool failed;
	struct fault fault; /* the first failure's */
};

static bool has_default_name(const struct attach_options *options)
{
	char name[VOLUME_NAME_SIZE];

	volume_name_default(options->volume.target.iscsi.target_name, options->volume.lun, name);
	return !strcmp(name, options->name);
}

/* With no name given, it matches a volume that has the same URL and options. */
static struct daemon_entry *find_equivalent(struct daemon *daemon, struct attach_options *options)
{
	struct attach_options running;
	char name[VOLUME_NAME_SIZE];

	text_copy(name, sizeof(name), options->name);
	list_for_each(node, &daemon->entries) {
		struct daemon_entry *entry = container_of(node, struct daemon_entry, node);

		if (entry->record.options.volume.lun != options->volume.lun)
			continue;
		text_copy(options->name, sizeof(options->name), entry_name(entry));

		record_options(&entry->record, &running);

		bool same = !attach_options_differ(&running, options, NULL, 0);

		explicit_bzero(&running, sizeof(running));
		text_copy(options->name, sizeof(options->name), name);
		if (same)
			return entry;
	}
	return NULL;
}

/*
 * A name or socket gets the -LUN suffix only when there are several disks, and the target may have
 * had another number of them before.
 */
static struct daemon_entry *find_renumbered(struct batch *batch, struct attach_options *options)
{
	struct attach_options other = batch->asked;
	struct daemon_entry *entry = NULL;
	struct fault ignored;

	if (!attach_options_select_lun(&other, options->volume.lun, batch->count == 1, &ignored))
		entry = registry_find(batch->request->daemon, other.name);
	if (entry && (!attach_options_same_lun(&entry->record.options, &other) ||
		      strcmp(entry->record.options.location, other.location) != 0))
		entry = NULL;
	if (entry)
		*options = other;
	explicit_bzero(&other, sizeof(other));
	return entry;
}

/* Returns false if another request owns one of them. */
static bool find_existing(struct batch *batch)
{
	struct daemon *daemon = batch->request->daemon;

	for (size_t i = 0; i < batch->count; i++) {
		struct daemon_entry *entry =
			batch->asked.has_lun ? NULL : find_renumbered(batch, &batch->each[i]);

		if (!entry)
			entry = registry_find(daemon, batch->each[i].name);
		if (!entry && has_default_name(&batch->each[i]))
			entry = find_equivalent(daemon, &batch->each[i]);
		if (entry && entry->owned)
			return false;
		batch->items[i].entry = entry;
	}
	return true;
}

/* All at once, so that two requests for one target cannot each hold half of it. */
static int own_entries(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;
	uint64_t deadline_ns = deadline_in(REGISTRY_WAIT_MS);
	int error = 0;

	pthread_mutex_lock(&daemon->lock);
	while (!error && !find_existing(batch))
		error = registry_wait(daemon, deadline_ns, fault);
	for (size_t i = 0; i < batch->count; i++) {
		struct item *item = &batch->items[i];

		if (error) {
			item->entry = NULL;
		} else if (item->entry) {
			item->entry->owned = true;
			text_copy(batch->each[i].name, VOLUME_NAME_SIZE, entry_name(item->entry));
		} else if (!batch->is_dry_run) {
			item->entry = registry_add(daemon, &batch->each[i]);
			item->created = true;
			error = item->entry ? 0 : fault_out_of_memory(fault);
		}
	}
	pthread_mutex_unlock(&daemon->lock);
	return error;
}

/* A neighbour may have changed their shared timeouts, and the two must not change them in turn. */
static void options_as_asked(struct daemon_entry *entry, const struct attach_options *wanted,
			     struct attach_options *running)
{
	const struct target_options *asked = &wanted->volume.target;
	const struct target_options *own = &entry->record.options.volume.target;
	struct target_options *target = &running->volume.target;

	registry_options(entry, running);
	if (own->ping_interval_ms == asked->ping_interval_ms)
		target->ping_interval_ms = own->ping_interval_ms;
	if (own->ping_timeout_ms == asked->ping_timeout_ms)
		target->ping_timeout_ms = own->ping_timeout_ms;
	if (own->command_timeout_ms == asked->command_timeout_ms)
		target->command_timeout_ms = own->command_timeout_ms;
}

static int check_options(const struct batch *batch, struct daemon_entry *entry,
			 const struct attach_options *wanted, struct fault *fault)
{
	char difference[FAULT_TEXT_SIZE - 200];
	struct attach_options running;
	int error = 0;

	options_as_asked(entry, wanted, &running);
	if (batch->updates && !attach_options_same_lun(&running, wanted))
		error = fault_set(fault, FAULT_USAGE,
				  "%s is another LUN, which an update never replaces; detach it "
				  "first, or choose another --name",
				  wanted->name);
	else if (batch->updates && wanted->volume.preempt && entry->attachment &&
		 !running.volume.exclusive)
		error = fault_set(fault, FAULT_USAGE,
				  "%s is attached, and only a new attach can preempt; detach it "
				  "first, or run `iser-attach reservation evict`",
				  wanted->name);
	else if (!batch->updates &&
		 attach_options_differ(&running, wanted, difference, sizeof(difference)))
		error = fault_set(fault, FAULT_USAGE,
				  "%s is already attached with other options (%s); add --update, "
				  "detach it first, or choose another --name",
				  wanted->name, difference);
	explicit_bzero(&running, sizeof(running));
	return error;
}

static int check_existing(struct request *request, struct daemon_entry *entry,
			  const struct attach_options *wanted, struct fault *fault)
{
	struct volume_status status;

	if (!entry->attachment)
		return 0;
	volume_get_status(attachment_volume(entry->attachment), &status);
	if (status.reservation == RESERVATION_LOST)
		return fault_set(fault, FAULT_IN_USE,
				 "%s is attached, but has lost its reservation, and what this host "
				 "has cached of it is stale; detach it first",
				 wanted->name);
	if (attachment_check_path(entry->attachment, fault))
		return fault_prefix(fault, "%s", wanted->name);
	if (status.state == VOLUME_WAITING || status.state == VOLUME_FAILED)
		request_warn(request, wanted->name, "it is attached, but its state is %s",
			     volume_state_name(status.state));
	return attach_options_check_identity(wanted, &status.info, fault);
}

static void take_step(void *context, size_t index)
{
	struct batch *batch = context;
	struct fault fault;

	if (batch->failed || !batch->step(batch, index, &fault) ||
	    atomic_exchange(&batch->failed, true))
		return;
	if (batch->count > 1)
		fault_prefix(&fault, "LUN %u", batch->each[index].volume.lun);
	batch->fault = fault;
}

/* In parallel, until the first failure. */
static int for_every_disk(struct batch *batch, batch_step *step, struct fault *fault)
{
	batch->step = step;
	run_in_parallel(batch->count, take_step, batch);
	return batch->failed ? fault_copy(fault, &batch->fault) : 0;
}

static json_t *find_changes(struct daemon_entry *entry, const struct attach_options *wanted)
{
	struct attach_options options;

	options_as_asked(entry, wanted, &options);

	json_t *running = attach_options_to_json(&options, OPTIONS_TO_SAVE);
	json_t *asked = attach_options_to_json(wanted, OPTIONS_TO_SAVE);
	json_t *changes = option_changes_between(running, asked);

	/* It may have come from --persist, and no command line has it. */
	if (!*wanted->identity)
		json_object_del(changes, "identity");
	explicit_bzero(&options, sizeof(options));
	json_decref(running);
	json_decref(asked);
	return changes;
}

static int update_one(struct batch *batch, size_t index, struct fault *fault)
{
	struct item *item = &batch->items[index];
	struct daemon_entry *entry = item->entry;
	struct change *change = &item->change;

	if (!entry || item->created)
		return 0;
	*change = (struct change){ find_changes(entry, &batch->each[index]), batch->is_dry_run,
				   .may_close = true, .needs_target = true };

	int error = change_make(entry, change, batch->request, fault);

	item->has_changed = json_object_size(change->made);
	if (!batch->is_dry_run &&
	    (item->has_changed || entry->record.pending || json_object_size(change->left))) {
		change_set_pending(entry, change->has_failed ? NULL : json_incref(change->left),
				   &change->why);
		entry_save_or_warn(entry, batch->request);
	}
	return error || !change->has_failed ? error : fault_copy(fault, &change->why);
}

/* After all else, so that what is pending has been persisted. */
static int check_converged(struct batch *batch, size_t index, struct fault *fault)
{
	const struct change *change = &batch->items[index].change;
	char keys[FAULT_TEXT_SIZE / 2];

	if (!json_object_size(change->left))
		return 0;
	fault_copy(fault, &change->why);
	return fault_prefix(fault, "%s: a change of %s needs a new attach, and is pending",
			    batch->each[index].name, change_list_keys(change->left, keys));
}

static int open_one(struct batch *batch, size_t index, struct fault *fault)
{
	struct item *item = &batch->items[index];

	if (item->entry && item->entry->attachment)
		return 0;

	enum entry_opening how = batch->each[index].volume.preempt ? ENTRY_PREEMPTING : ENTRY_ASKED;
	int error = batch->is_dry_run ? 0 : entry_open(item->entry, how, fault);

	item->opened = !error && !batch->is_dry_run;
	item->has_changed |= !error;
	return error;
}

static int persist(struct batch *batch, size_t index, struct fault *fault)
{
	struct item *item = &batch->items[index];
	struct attach_options *options = &batch->each[index];
	bool is_new = !configuration_volume_find(batch->configuration, options->name);

	if (item->entry)
		persistence_pin_identity(item->entry, batch->configuration, options);

	int result = configuration_persist(batch->configuration, options, batch->is_dry_run, fault);

	item->has_changed |= result == 1;
	if (result < 0 || batch->is_dry_run)
		return MIN(result, 0);
	item->persisted = is_new;
	persistence_note_written(item->entry, options, NULL);
	if (result && !is_new)
		entry_save_or_warn(item->entry, batch->request);
	return 0;
}

/* What is known of a volume that a dry run would attach. */
static json_t *foretell(const struct attach_options *options)
{
	char url[URL_TEXT_SIZE];

	return json_pack("{ss ss sn ss so}", "name", options->name, "url",
			 attach_options_url(options, url), "path", "state", "absent", "options",
			 attach_options_to_json(options, OPTIONS_TO_SHOW));
}

static int report(struct batch *batch, struct fault *fault)
{
	struct request *request = batch->request;
	const char *told[ATTACHMENT_WARNINGS_MAX] = { 0 };

	request->result = json_array();
	for (size_t i = 0; i < batch->count; i++) {
		struct item *item = &batch->items[i];
		const char *name = batch->each[i].name;
		const char *warnings[ATTACHMENT_WARNINGS_MAX];

		if (!batch->is_dry_run)
			persistence_remember_attached(item->entry, batch->configuration);

		size_t count =
			item->opened ? attachment_warnings(item->entry->attachment, warnings) : 0;
		json_t *volume = item->entry ? NULL : foretell(&batch->each[i]);
		int error = item->entry ? report_gather(request->daemon, name, report_volume,
							&volume, fault)
					: 0;

		if (error)
			return error;
		if (json_array_append_new(request->result, volume) ||
		    json_object_update_new(volume,
					   json_pack("{sb sO* sb}", "changed", item->has_changed,
						     "changes", item->change.made, "reattached",
						     batch->is_dry_run ? item->change.needs_closing
								       : item->change.was_closed)))
			return fault_out_of_memory(fault);
		for (size_t n = 0; n < count; n++)
			if (warnings[n] != told[n])
				request_warn(request, name, "%s", told[n] = warnings[n]);
	}
	return 0;
}

static void undo_one(void *context, size_t index)
{
	struct batch *batch = context;
	struct item *item = &batch->items[index];
	struct fault fault;

	if (!item->entry)
		return;
	if (item->persisted) {
		if (configuration_forget(batch->configuration, entry_name(item->entry), &fault) < 0)
			request_warn(batch->request, entry_name(item->entry), "%s", fault.text);
		entry_set_persistent(item->entry, false);
	}
	if (!item->created) {
		registry_disown(item->entry);
		return;
	}
	if (item->opened) {
		entry_close(item->entry);
		record_remove(&batch->request->daemon->records, entry_name(item->entry));
	}
	registry_remove(item->entry);
}

static int attach_all(struct batch *batch, struct fault *fault)
{
	int error = own_entries(batch, fault);

	for (size_t i = 0; i < batch->count && !error; i++) {
		struct item *item = &batch->items[i];

		if (!item->entry || item->created)
			continue;
		error = check_options(batch, item->entry, &batch->each[i], fault);
		if (!error)
			error = check_existing(batch->request, item->entry, &batch->each[i], fault);
	}
	if (!error && batch->updates)
		error = for_every_disk(batch, update_one, fault);
	if (!error)
		error = for_every_disk(batch, open_one, fault);
	if (!error && batch->persists)
		error = for_every_disk(batch, persist, fault);
	if (!error)
		error = report(batch, fault);
	if (error) {
		run_in_parallel(batch->count, undo_one, batch);
		return error;
	}
	for (size_t i = 0; i < batch->count; i++) {
		if (!error)
			error = check_converged(batch, i, fault);
		if (batch->items[i].entry)
			registry_disown(batch->items[i].entry);
	}
	return error;
}

static int attach_as_configured(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;

	if (batch->persists)
		pthread_rwlock_rdlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &batch->configuration, fault);

	if (!error || !batch->persists)
		error = attach_all(batch, fault);
	if (batch->persists)
		pthread_rwlock_unlock(&daemon->configuration_lock);
	configuration_free(batch->configuration);
	return error;
}

static int read_options(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;

	attach_options_init(&batch->asked);

	int error = attach_options_set_json(
		&batch->asked, json_object_get(batch->request->fields, "options"), fault);

	if (!error)
		error = attach_options_finish(&batch->asked, daemon->directories, fault);
	if (!error)
		error = attachment_options_expand(daemon->engine, &batch->asked, &batch->each,
						  &batch->count, fault);
	return error;
}

int serve_attach(struct request *request, struct fault *fault)
{
	struct batch batch = {
		.request = request,
		.persists = request_flag(request, "persist"),
		.updates = request_flag(request, "update"),
		.is_dry_run = request_flag(request, "dry_run"),
	};
	int error = read_options(&batch, fault);

	if (!error) {
		batch.items = calloc(batch.count, sizeof(*batch.items));
		error = batch.items ? attach_as_configured(&batch, fault)
				    : fault_out_of_memory(fault);
	}
	for (size_t i = 0; batch.items && i < batch.count; i++)
		change_release(&batch.items[i].change);
	free(batch.items);
	attachment_options_free(batch.each, batch.count);
	explicit_bzero(&batch.asked, sizeof(batch.asked));
	return error;
}
