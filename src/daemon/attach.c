/* The attach command: every disk that it names or none, and safe to repeat. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "report.h"
#include "threads.h"

struct item {
	struct daemon_entry *entry;
	bool created;	/* the entry is this request's */
	bool opened;	/* this request attached it */
	bool persisted; /* this request added it to the configuration */
};

struct batch;

typedef int batch_step(struct batch *batch, size_t index, struct fault *fault);

struct batch {
	struct request *request;
	struct configuration *configuration; /* with "persist" */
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

	volume_name_default(options->disk.target.iscsi.target_name, options->disk.lun, name);
	return !strcmp(name, options->name);
}

/* With no name given, a volume that is the same in all else is the one that is meant. */
static struct daemon_entry *find_twin(struct daemon *daemon, struct attach_options *options)
{
	char name[VOLUME_NAME_SIZE];

	text_copy(name, sizeof(name), options->name);
	list_for_each(node, &daemon->entries) {
		struct daemon_entry *entry = container_of(node, struct daemon_entry, node);

		if (entry->record.options.disk.lun != options->disk.lun)
			continue;
		text_copy(options->name, sizeof(options->name), entry_name(entry));

		bool same = !attach_options_differ(&entry->record.options, options, NULL, 0);

		text_copy(options->name, sizeof(options->name), name);
		if (same)
			return entry;
	}
	return NULL;
}

/* Returns false if another request owns one of them. */
static bool find_existing(struct batch *batch)
{
	struct daemon *daemon = batch->request->daemon;

	for (size_t i = 0; i < batch->count; i++) {
		struct daemon_entry *entry = registry_find(daemon, batch->each[i].name);

		if (!entry && has_default_name(&batch->each[i]))
			entry = find_twin(daemon, &batch->each[i]);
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
		} else {
			item->entry = registry_add(daemon, &batch->each[i]);
			item->created = true;
			error = item->entry ? 0 : fault_out_of_memory(fault);
		}
	}
	pthread_mutex_unlock(&daemon->lock);
	return error;
}

static int check_existing(struct request *request, struct daemon_entry *entry,
			  const struct attach_options *wanted, struct fault *fault)
{
	char difference[FAULT_TEXT_SIZE - 200];
	struct volume_status status;

	if (attach_options_differ(&entry->record.options, wanted, difference, sizeof(difference)))
		return fault_set(fault, FAULT_USAGE,
				 "%s is already attached with other options (%s); detach it first, "
				 "or choose another --name",
				 wanted->name, difference);
	if (!entry->attachment)
		return 0;
	disk_get_status(attachment_disk(entry->attachment), &status);
	if (status.reservation == RESERVATION_LOST)
		return fault_set(fault, FAULT_IN_USE,
				 "%s is attached, but has lost its reservation, and what this host "
				 "has cached of it is stale; detach it first",
				 wanted->name);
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
		fault_prefix(&fault, "LUN %u", batch->each[index].disk.lun);
	batch->fault = fault;
}

/* Side by side, until the first failure. */
static int for_every_disk(struct batch *batch, batch_step *step, struct fault *fault)
{
	batch->step = step;
	side_by_side(batch->count, take_step, batch);
	return batch->failed ? fault_copy(fault, &batch->fault) : 0;
}

static int open_one(struct batch *batch, size_t index, struct fault *fault)
{
	struct item *item = &batch->items[index];

	if (item->entry->attachment)
		return 0;

	int error = entry_open(item->entry, batch->each[index].disk.preempt, fault);

	item->opened = !error;
	return error;
}

/* A definition that was written without an identity is left without one. */
static bool wants_identity(const struct configuration *configuration, const char *name)
{
	const struct configured_volume *volume = configuration_volume_find(configuration, name);
	struct attach_options configured;
	struct fault ignored;
	bool wants = !volume ||
		     configuration_volume_options(configuration, volume, &configured, &ignored) ||
		     *configured.identity;

	explicit_bzero(&configured, sizeof(configured));
	return wants;
}

static int persist(struct batch *batch, size_t index, struct fault *fault)
{
	struct item *item = &batch->items[index];
	struct attach_options *options = &batch->each[index];
	bool is_new = !configuration_volume_find(batch->configuration, options->name);
	struct volume_info info;

	/* After a reboot, only this tells the disk from another that was put in its place. */
	disk_get_info(attachment_disk(item->entry->attachment), &info);
	if (!*options->identity && !info.weak_identity &&
	    wants_identity(batch->configuration, options->name))
		text_copy(options->identity, sizeof(options->identity), info.identity.designator);

	int error = configuration_persist(batch->configuration, options, fault);

	if (error)
		return error;
	item->persisted = is_new;
	item->entry->configured_timeout_ms = options->disk.no_path_timeout_ms;
	entry_set_persistent(item->entry, true);
	return 0;
}

static int report(struct batch *batch, struct fault *fault)
{
	struct request *request = batch->request;
	const char *last_warning = NULL;

	request->result = json_array();
	for (size_t i = 0; i < batch->count; i++) {
		struct item *item = &batch->items[i];
		const char *name = entry_name(item->entry);
		const char *warning = attachment_warning(item->entry->attachment);
		json_t *volume;
		int error = report_gather(request->daemon, name, report_volume, &volume, fault);

		if (error)
			return error;
		if (json_array_append_new(request->result, volume) ||
		    json_object_set_new(volume, "changed", json_boolean(item->opened)))
			return fault_out_of_memory(fault);
		if (item->opened && warning && warning != last_warning)
			request_warn(request, name, "%s", last_warning = warning);
		persistence_note_attached(item->entry);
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
	if (item->opened)
		entry_close(item->entry);
	registry_remove(item->entry);
}

static int attach_all(struct batch *batch, struct fault *fault)
{
	int error = own_entries(batch, fault);

	for (size_t i = 0; i < batch->count && !error; i++) {
		if (!batch->items[i].created)
			error = check_existing(batch->request, batch->items[i].entry,
					       &batch->each[i], fault);
	}
	if (!error)
		error = for_every_disk(batch, open_one, fault);
	if (!error && batch->configuration)
		error = for_every_disk(batch, persist, fault);
	if (!error)
		error = report(batch, fault);
	if (error) {
		side_by_side(batch->count, undo_one, batch);
		return error;
	}
	for (size_t i = 0; i < batch->count; i++)
		registry_disown(batch->items[i].entry);
	return 0;
}

static int attach_and_persist(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;

	pthread_rwlock_rdlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &batch->configuration, fault);

	if (!error) {
		error = attach_all(batch, fault);
		configuration_free(batch->configuration);
	}
	pthread_rwlock_unlock(&daemon->configuration_lock);
	return error;
}

static int read_options(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;
	struct attach_options options;

	attach_options_init(&options);

	int error = attach_options_set_json(
		&options, json_object_get(batch->request->fields, "options"), fault);

	if (!error)
		error = attach_options_finish(&options, daemon->directories, fault);
	if (!error)
		error = attachment_options_expand(daemon->engine, &options, &batch->each,
						  &batch->count, fault);
	explicit_bzero(&options, sizeof(options));
	return error;
}

int serve_attach(struct request *request, struct fault *fault)
{
	struct batch batch = { .request = request };
	int error = read_options(&batch, fault);

	if (error)
		return error;
	batch.items = calloc(batch.count, sizeof(*batch.items));
	if (!batch.items)
		error = fault_out_of_memory(fault);
	else if (request_flag(request, "persist"))
		error = attach_and_persist(&batch, fault);
	else
		error = attach_all(&batch, fault);
	free(batch.items);
	attachment_options_free(batch.each, batch.count);
	return error;
}
