/* The steps in a volume's life, each with its saved state. */
#include "entry.h"

#include <string.h>

#include "base/text.h"
#include "cdi.h"
#include "suspects.h"

static void note(struct daemon_entry *entry, const char *kind, const char *action, const char *path)
{
	char message[FAULT_TEXT_SIZE];

	text_format(message, sizeof(message), "%s %s", action, path);
	log_info(entry_name(entry), "%s", message);
	events_add(entry->daemon->events, entry_name(entry), kind, message);
}

int entry_save(struct daemon_entry *entry, struct fault *fault)
{
	struct daemon *daemon = entry->daemon;

	pthread_mutex_lock(&entry->saving);
	pthread_mutex_lock(&daemon->lock);

	struct record copy = entry->record;

	pthread_mutex_unlock(&daemon->lock);

	int error = record_save(&daemon->records, &copy, fault);

	pthread_mutex_unlock(&entry->saving);
	explicit_bzero(&copy, sizeof(copy));
	return error;
}

static void save_or_log(struct daemon_entry *entry)
{
	struct fault fault;

	if (entry_save(entry, &fault))
		log_warning(entry_name(entry), "%s", fault.text);
}

static void on_event(void *context, enum volume_event_kind kind, const char *message)
{
	struct daemon_entry *entry = context;

	events_add(entry->daemon->events, entry_name(entry), volume_event_kind_name(kind), message);
}

/* Knowing it beforehand saves writing the record twice. Only a device's is the kernel's choice. */
static void foresee_path(struct record *record)
{
	const struct attach_options *options = &record->options;

	if (options->frontend == FRONTEND_SOCKET)
		text_copy(record->path, sizeof(record->path), options->location);
	else if (options->frontend == FRONTEND_FUSE)
		text_format(record->path, sizeof(record->path), "%s/%s", options->location,
			    options->name);
}

static int on_record(void *context, const char *identifier, const struct volume_info *info,
		     struct fault *fault)
{
	struct daemon_entry *entry = context;
	struct record *record = &entry->record;

	pthread_mutex_lock(&entry->daemon->lock);

	/* A take-over writes nothing, so that a full disk cannot stop it. */
	bool known = record->has_disk && record->info.size_bytes == info->size_bytes;
	uint64_t saved_bytes = record->info.size_bytes;

	if (!record->has_disk)
		foresee_path(record);
	record->has_disk = true;
	record->info = *info;
	text_copy(record->identifier, sizeof(record->identifier), identifier);
	pthread_mutex_unlock(&entry->daemon->lock);

	int error = known ? 0 : entry_save(entry, fault);

	if (error) {
		pthread_mutex_lock(&entry->daemon->lock);
		record->info.size_bytes = saved_bytes;
		pthread_mutex_unlock(&entry->daemon->lock);
	}
	return error;
}

void entry_publish(struct daemon_entry *entry, const char *cdi_directory, bool present)
{
	const struct attach_options *options = &entry->record.options;
	struct fault fault;

	if (options->frontend != FRONTEND_NBD && options->frontend != FRONTEND_UBLK)
		return;
	if (!present)
		cdi_remove(cdi_directory, options->name);
	else if (entry->attachment && cdi_write(cdi_directory, options->name, entry->record.path,
						options->disk.read_only, &fault))
		log_warning(options->name, "containers cannot ask for it by name: %s", fault.text);
}

static void publish(struct daemon_entry *entry, bool present)
{
	char directory[PATH_MAX];

	pthread_mutex_lock(&entry->daemon->lock);
	text_copy(directory, sizeof(directory), entry->daemon->cdi_directory);
	pthread_mutex_unlock(&entry->daemon->lock);
	entry_publish(entry, directory, present);
}

static void forget_disk(struct daemon_entry *entry)
{
	pthread_mutex_lock(&entry->daemon->lock);
	entry->record.has_disk = false;
	entry->record.path[0] = '\0';
	pthread_mutex_unlock(&entry->daemon->lock);
	record_remove(&entry->daemon->records, entry_name(entry));
}

void entry_apply_no_path_timeout(struct daemon_entry *entry, struct attachment *attachment)
{
	pthread_mutex_lock(&entry->daemon->lock);

	uint64_t timeout_ms = entry->record.options.disk.no_path_timeout_ms;

	pthread_mutex_unlock(&entry->daemon->lock);
	if (entry->daemon->host_going_down && timeout_ms > ENTRY_POWER_OFF_TIMEOUT_MS)
		timeout_ms = ENTRY_POWER_OFF_TIMEOUT_MS;
	disk_set_no_path_timeout(attachment_disk(attachment), timeout_ms);
}

static void adopt(struct daemon_entry *entry, struct attachment *attachment)
{
	const char *path = attachment_path(attachment);
	bool moved = strcmp(entry->record.path, path) != 0;

	pthread_mutex_lock(&entry->daemon->lock);
	entry->attachment = attachment;
	list_remove(&entry->waiting_node);
	entry->failures = 0;
	entry->last_error = (struct fault){ 0 };
	text_copy(entry->record.path, sizeof(entry->record.path), path);
	pthread_mutex_unlock(&entry->daemon->lock);
	if (entry->daemon->host_going_down)
		entry_apply_no_path_timeout(entry, attachment);
	if (moved)
		save_or_log(entry);
	publish(entry, true);
}

struct opening {
	struct daemon_entry *entry;
	bool preempt;
};

static int open_now(void *context, struct fault *fault)
{
	const struct opening *opening = context;
	struct daemon_entry *entry = opening->entry;
	struct record before = entry->record;
	struct attachment_hooks hooks = {
		.event = on_event,
		.record = on_record,
		.context = entry,
		.resume = before.has_disk ? &before.info : NULL,
		.identifier = before.identifier,
		.previous_path = before.path,
	};
	struct attachment *attachment;

	before.options.disk.preempt = opening->preempt && !before.has_disk;

	int error =
		attachment_open(entry->daemon->engine, &before.options, &hooks, &attachment, fault);

	if (!error) {
		adopt(entry, attachment);
		note(entry, "attach", before.has_disk ? "took over" : "attached as",
		     entry->record.path);
	} else if (!before.has_disk && entry->record.has_disk) {
		forget_disk(entry);
	}
	explicit_bzero(&before, sizeof(before));
	return error;
}

int entry_open(struct daemon_entry *entry, bool preempt, struct fault *fault)
{
	return suspects_watch(entry_name(entry), open_now, &(struct opening){ entry, preempt },
			      fault);
}

void entry_close(struct daemon_entry *entry)
{
	struct attachment *attachment = registry_take_attachment(entry);

	if (*entry->record.path)
		publish(entry, false);
	if (attachment) {
		attachment_close(attachment);
		note(entry, "detach", "detached from", entry->record.path);
	}
	forget_disk(entry);
}

int entry_detach(struct daemon_entry *entry, bool force, struct request *request,
		 struct fault *fault)
{
	bool left_behind = !entry->attachment && entry->record.has_disk;
	int error = left_behind ? entry_open(entry, false, fault) : 0;

	if (entry->attachment)
		error = attachment_quiesce(entry->attachment,
					   force ? ATTACHMENT_HURRIED : ATTACHMENT_PATIENT, fault);
	if (error && force)
		request_warn(request, entry_name(entry), "detached by force, although %s",
			     fault->text);
	else if (error)
		return fault->kind == FAULT_IN_USE
			       ? error
			       : fault_append(fault, "; --force detaches it all the same, and may "
						     "lose recent writes");
	entry_close(entry);
	return 0;
}

void entry_set_persistent(struct daemon_entry *entry, bool persistent)
{
	if (entry->record.persistent == persistent)
		return;
	pthread_mutex_lock(&entry->daemon->lock);
	entry->record.persistent = persistent;
	pthread_mutex_unlock(&entry->daemon->lock);
	if (entry->attachment)
		save_or_log(entry);
}

int entry_set_no_path_timeout(struct daemon_entry *entry, uint64_t timeout_ms, struct fault *fault)
{
	pthread_mutex_lock(&entry->daemon->lock);
	entry->record.options.disk.no_path_timeout_ms = timeout_ms;
	pthread_mutex_unlock(&entry->daemon->lock);
	if (!entry->attachment)
		return 0;
	entry_apply_no_path_timeout(entry, entry->attachment);
	return entry_save(entry, fault);
}
