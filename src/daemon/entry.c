/* The steps in a volume's life, each with its saved state. */
#include "entry.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "cdi.h"
#include "crash_loop.h"
#include "secret_copies.h"
#include "standby.h"

#define LOST_RESERVATION "this host lost its reservation"

static void announce(struct daemon_entry *entry, const char *kind, const char *action,
		     const char *path)
{
	char message[FAULT_TEXT_SIZE];

	text_format(message, sizeof(message), "%s %s", action, path);
	log_info(entry_name(entry), "%s", message);
	events_add(entry->daemon->events, entry_name(entry), kind, message);
}

int entry_save(struct daemon_entry *entry, struct fault *fault)
{
	struct daemon *daemon = entry->daemon;
	struct record copy;

	pthread_mutex_lock(&entry->saving);
	pthread_mutex_lock(&daemon->lock);
	record_copy(&copy, &entry->record);
	pthread_mutex_unlock(&daemon->lock);

	int error = record_save(&daemon->records, &copy, fault);

	pthread_mutex_unlock(&entry->saving);
	record_release(&copy);
	if (daemon->records.uses_fallback)
		daemon_wake(daemon);
	return error;
}

void entry_save_or_warn(struct daemon_entry *entry, struct request *request)
{
	struct fault fault;

	if (entry_save(entry, &fault))
		request_warn(request, entry_name(entry), "a restart will undo this: %s",
			     fault.text);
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

	if (frontend_traits(options->frontend)->location == LOCATION_SOCKET)
		text_copy(record->path, sizeof(record->path), options->location);
	else if (frontend_traits(options->frontend)->location == LOCATION_DIRECTORY)
		text_format(record->path, sizeof(record->path), "%s/%s", options->location,
			    options->name);
}

static int on_record(void *context, const char *identifier, const struct volume_takeover *volume,
		     struct fault *fault)
{
	struct daemon_entry *entry = context;
	struct record *record = &entry->record;

	pthread_mutex_lock(&entry->daemon->lock);

	bool stands_by = volume->is_evicted && record->persistent;

	if (!record->has_disk)
		foresee_path(record);
	record->has_disk = true;
	record->volume = *volume;
	text_copy(record->identifier, sizeof(record->identifier), identifier);
	pthread_mutex_unlock(&entry->daemon->lock);
	if (stands_by)
		standby_begin(entry->daemon, entry_name(entry), LOST_RESERVATION);
	secret_copies_renew(entry);
	return entry_save(entry, fault);
}

void entry_publish(struct daemon_entry *entry, const char *cdi_directory, bool present)
{
	const struct attach_options *options = &entry->record.options;
	struct fault fault;

	assert(entry->owned);
	if (!frontend_traits(options->frontend)->is_block_device)
		return;
	if (!present)
		cdi_remove(cdi_directory, options->name);
	else if (entry->attachment && cdi_write(cdi_directory, options->name, entry->record.path,
						options->volume.read_only, &fault))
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

void entry_publish_again(struct daemon_entry *entry)
{
	publish(entry, true);
}

static void forget_disk(struct daemon_entry *entry)
{
	pthread_mutex_lock(&entry->daemon->lock);
	if (entry->record.has_disk)
		record_keep_changes(&entry->record);
	entry->record.has_disk = false;
	entry->record.path[0] = '\0';
	pthread_mutex_unlock(&entry->daemon->lock);
}

void entry_apply_no_path_timeout(struct daemon_entry *entry, struct attachment *attachment)
{
	pthread_mutex_lock(&entry->daemon->lock);

	uint64_t timeout_ms = entry->record.options.volume.no_path_timeout_ms;

	pthread_mutex_unlock(&entry->daemon->lock);
	if (entry->daemon->host_going_down && timeout_ms > ENTRY_POWER_OFF_TIMEOUT_MS)
		timeout_ms = ENTRY_POWER_OFF_TIMEOUT_MS;
	volume_set_no_path_timeout(attachment_volume(attachment), timeout_ms);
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
	enum entry_opening how;
};

static int open_now(void *context, struct fault *fault)
{
	const struct opening *opening = context;
	struct daemon_entry *entry = opening->entry;
	struct record before = entry->record;
	struct attachment_hooks hooks = {
		.is_returning = entry->wanted,
		.is_unattended = opening->how == ENTRY_UNATTENDED,
		.event = on_event,
		.record = on_record,
		.context = entry,
	};
	const struct attachment_takeover takeover = { &before.volume, before.identifier,
						      before.path };
	struct attachment *attachment;

	before.options.volume.preempt = opening->how == ENTRY_PREEMPTING && !before.has_disk;

	int error = attachment_open(entry->daemon->engine, &before.options, &hooks,
				    before.has_disk ? &takeover : NULL, &attachment, fault);

	if (!error) {
		adopt(entry, attachment);
		announce(entry, "attach", before.has_disk ? "took over" : "attached as",
			 entry->record.path);
	} else if (!before.has_disk && entry->record.has_disk) {
		forget_disk(entry);
		record_remove(&entry->daemon->records, entry_name(entry));
	}
	explicit_bzero(&before, sizeof(before));
	return error;
}

int entry_open(struct daemon_entry *entry, enum entry_opening how, struct fault *fault)
{
	const struct volume_options *options = &entry->record.options.volume;
	bool would_take = !entry->record.has_disk && (!options->read_only || options->exclusive);
	bool may_stand_by = would_take && how == ENTRY_UNATTENDED;
	const char *name = entry_name(entry);
	int error = may_stand_by ? standby_check(entry->daemon, name, fault) : 0;

	assert(entry->owned && !entry->attachment);
	if (!error)
		error = crash_loop_guard(name, open_now, &(struct opening){ entry, how }, fault);
	if (!error && would_take)
		standby_end(entry->daemon, name);
	if (error && may_stand_by && fault->detail == FAULT_RESERVED) {
		standby_begin(entry->daemon, name, fault->text);
		standby_check(entry->daemon, name, fault);
	}
	return error;
}

static void close_for(struct daemon_entry *entry, const struct attach_options *next)
{
	struct attachment *attachment = registry_take_attachment(entry);

	if (*entry->record.path)
		publish(entry, false);
	if (attachment && next)
		attachment_close_for(attachment, next);
	else if (attachment)
		attachment_close(attachment);
	else if (!next && frontend_traits(entry->record.options.frontend)->is_block_device)
		attachment_free_link(entry_name(entry));
	if (attachment)
		announce(entry, "detach", "detached from", entry->record.path);
	forget_disk(entry);
	if (next)
		entry_set_options(entry, next);
}

void entry_close(struct daemon_entry *entry)
{
	close_for(entry, NULL);
}

static int vacate(struct daemon_entry *entry, struct fault *fault)
{
	if (!entry->attachment)
		return fault_set(fault, FAULT_USAGE,
				 "it is not attached yet, so it has no reservation to hand over");

	int error = attachment_vacate(entry->attachment, fault);

	if (error)
		attachment_let_in(entry->attachment);
	else
		standby_begin(entry->daemon, entry_name(entry), "this host handed the LUN over");
	return error;
}

/* Its record may not say so yet. */
static bool stands_by_if_evicted(struct daemon_entry *entry)
{
	struct volume_status status;

	volume_get_status(attachment_volume(entry->attachment), &status);
	if (status.reservation == RESERVATION_LOST && entry->record.persistent)
		standby_begin(entry->daemon, entry_name(entry), LOST_RESERVATION);
	return status.reservation == RESERVATION_LOST;
}

int entry_detach(struct daemon_entry *entry, struct detaching how, struct request *request,
		 struct fault *fault)
{
	bool force = how.force;

	assert(entry->owned && !(force && how.vacate));
	if (!force && entry->record.has_disk &&
	    record_store_check_removable(&entry->daemon->records, fault))
		return fault_prefix(fault,
				    "it stays attached, since a restart would bring it back");

	bool left_behind = !entry->attachment && entry->record.has_disk;
	int error = left_behind ? entry_open(entry, ENTRY_UNATTENDED, fault) : 0;

	if (entry->attachment)
		error = attachment_quiesce(entry->attachment,
					   force ? ATTACHMENT_HURRIED : ATTACHMENT_PATIENT, fault);
	if (error && force)
		request_warn(request, entry_name(entry),
			     "detached by force, so recent writes may be lost: %.*s",
			     (int)strcspn(fault->text, ";"), fault->text);
	else if (error)
		return fault->kind == FAULT_IN_USE || how.next || how.vacate
			       ? error
			       : fault_append(fault, "; --force detaches it all the same, and may "
						     "lose recent writes");
	if (entry->attachment && stands_by_if_evicted(entry) && how.next) {
		attachment_let_in(entry->attachment);
		return fault_set(fault, FAULT_IN_USE, "it has lost its reservation; detach it");
	}
	if (how.vacate && vacate(entry, fault))
		return fault_copy(fault, fault);
	close_for(entry, how.next);
	return 0;
}

int entry_remove_record(struct daemon_entry *entry, struct request *request, struct fault *fault)
{
	struct record_store *records = &entry->daemon->records;

	assert(entry->owned && !entry->attachment);

	int result = record_store_remove(records, entry_name(entry), fault);

	if (result < 0)
		return fault_append(fault, "; remove that file before the daemon next starts");
	if (result == RECORD_MASKED)
		request_warn(request, entry_name(entry),
			     "%s; until that is mended, only %s keeps it detached", fault->text,
			     records->directories[RECORD_FALLBACK]);
	return 0;
}

void entry_set_persistent(struct daemon_entry *entry, bool persistent)
{
	assert(entry->owned);
	if (entry->record.persistent == persistent)
		return;
	pthread_mutex_lock(&entry->daemon->lock);
	entry->record.persistent = persistent;
	pthread_mutex_unlock(&entry->daemon->lock);
	if (entry->attachment)
		save_or_log(entry);
}

void entry_set_options(struct daemon_entry *entry, const struct attach_options *options)
{
	assert(entry->owned && !strcmp(options->name, entry_name(entry)));

	/* The name stays where it is, for other threads read that without the lock. */
	size_t start = offsetof(struct attach_options, name), end = start + VOLUME_NAME_SIZE;
	uint8_t *running = (uint8_t *)&entry->record.options;

	pthread_mutex_lock(&entry->daemon->lock);
	memcpy(running, options, start);
	memcpy(running + end, (const uint8_t *)options + end, sizeof(*options) - end);
	entry->record.options.volume.preempt = false;
	if (!entry->attachment) {
		if (!entry->wanted)
			registry_want(entry);
		entry->failures = 0;
		entry->next_attempt_ns = 0;
	}
	pthread_mutex_unlock(&entry->daemon->lock);
}
