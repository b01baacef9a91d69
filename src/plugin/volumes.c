/* Attaching and mounting a volume for its first user, and undoing both after its last. */
#include "volumes.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "control/client.h"
#include "formatting.h"

#define MOUNTS_DIRECTORY "%s/mounts"
/* The kernel takes a moment to dispose of a dead container's mounts. */
#define DETACH_TRIES 15
#define DETACH_PAUSE_US 200000

const char *plugin_volume_directory(const struct directories *directories, const char *name,
				    char path[PATH_MAX])
{
	text_format(path, PATH_MAX, MOUNTS_DIRECTORY "/%s", directories->runtime, name);
	return path;
}

static const char *text_at(json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

/* The daemon's name for it. Unlike its settings, this can be had even if a secret file is lost. */
static const char *attachment_name(const struct plugin_record *record)
{
	return *text_at(record->options, "name") ? text_at(record->options, "name") : record->name;
}

/* The caller releases *@volume, which is the daemon's description. */
static int attach(const struct attach_options *options, json_t **volume, struct fault *fault)
{
	json_t *result;
	int error = control_attach(options, false, &result, fault);

	if (error)
		return error;
	*volume = json_incref(json_array_get(result, 0));
	json_decref(result);
	return 0;
}

/* The caller releases *@volume. FAULT_NOT_FOUND if nothing is attached under that name. */
static int describe(const char *name, json_t **volume, struct fault *fault)
{
	return control_call(json_pack("{ss ss}", "command", "status", "volume", name),
			    CONTROL_START_IF_NEEDED, volume, fault);
}

static int check_name(const char *name, bool *is_taken, struct fault *fault)
{
	int error = describe(name, NULL, fault);

	*is_taken = !error;
	return error && fault->kind != FAULT_NOT_FOUND ? error : 0;
}

static int detach(const char *name, struct fault *fault)
{
	for (int tries = 1;; tries++) {
		int error = control_call(json_pack("{ss ss}", "command", "detach", "volume", name),
					 CONTROL_START_IF_NEEDED, NULL, fault);

		if (!error || fault->kind == FAULT_NOT_FOUND)
			return 0;
		if (fault->kind != FAULT_IN_USE || tries == DETACH_TRIES)
			return error;
		usleep(DETACH_PAUSE_US);
	}
}

/* Now, since a preemption is never saved. The volume goes on as an exclusive one. */
static int preempt(const struct volume_settings *settings, struct fault *fault)
{
	json_t *volume;
	bool is_anothers;
	int error = check_name(settings->attach.name, &is_anothers, fault);

	if (!error)
		error = attach(&settings->attach, &volume, fault);
	if (error)
		return error;
	json_decref(volume);
	return is_anothers ? 0 : detach(settings->attach.name, fault);
}

static int check_same_options(const struct volume_call *call, const struct plugin_record *wanted,
			      struct fault *fault)
{
	struct plugin_record existing;
	int error = plugin_record_load(call->directories, call->name, &existing, fault);

	if (!error && json_object_size(wanted->options) &&
	    !json_equal(wanted->options, existing.options))
		error = fault_set(
			fault, FAULT_IN_USE,
			"it exists with other options; remove it first, which keeps its data");
	plugin_record_release(&existing);
	return error;
}

int plugin_volume_create(const struct volume_call *call, struct fault *fault)
{
	struct plugin_record record = { .options = json_object(), .users = json_object() };
	struct volume_settings settings;
	int error;

	text_copy(record.name, sizeof(record.name), call->name);
	json_object_update(record.options, call->options);
	json_object_del(record.options, "preempt");
	error = check_same_options(call, &record, fault);
	if (error && fault->kind == FAULT_NOT_FOUND) {
		error = volume_settings_read(call->directories, call->name, call->options,
					     &settings, fault);
		if (!error && settings.attach.disk.preempt)
			error = preempt(&settings, fault);
		if (!error)
			error = plugin_record_save(call->directories, &record, fault);
		explicit_bzero(&settings, sizeof(settings));
	}
	plugin_record_release(&record);
	return error;
}

static int set_access(const struct volume_settings *settings, const char *directory,
		      struct fault *fault)
{
	bool has_owner = settings->owner != FRONTEND_DEFAULT_OWNER ||
			 settings->group != FRONTEND_DEFAULT_GROUP;

	if (settings->attach.disk.read_only)
		return 0;
	if ((has_owner && chown(directory, settings->owner, settings->group)) ||
	    (settings->mode != FRONTEND_DEFAULT_MODE && chmod(directory, settings->mode)))
		return fault_set(fault, FAULT_IO,
				 "cannot set the owner and mode of its filesystem: %s",
				 strerror(errno));
	return 0;
}

static int mount_device(const struct volume_call *call, const struct plugin_record *record,
			const struct volume_settings *settings, const char *device,
			struct fault *fault)
{
	char type[FILESYSTEM_TYPE_SIZE], directory[PATH_MAX];
	int error = formatting_find_or_make(record, settings, device, type, fault);

	/* Only root may pass through it, as with the engines' own volumes. */
	text_format(directory, sizeof(directory), MOUNTS_DIRECTORY, call->directories->runtime);
	if (!error)
		error = file_make_directory(directory, 0700, fault);
	plugin_volume_directory(call->directories, call->name, directory);
	if (!error)
		error = filesystem_mount(device, directory, type, settings->mount_options, fault);
	return error ? error : set_access(settings, directory, fault);
}

static int note_attached(const struct volume_call *call, struct plugin_record *record,
			 bool attached, struct fault *fault)
{
	record->attached = attached;
	return plugin_record_save(call->directories, record, fault);
}

static int take_down(const struct volume_call *call, struct plugin_record *record,
		     struct fault *fault)
{
	char directory[PATH_MAX];
	int error = filesystem_unmount(
		plugin_volume_directory(call->directories, call->name, directory), fault);

	if (error || !record->attached)
		return error;
	error = detach(attachment_name(record), fault);
	return error ? error : note_attached(call, record, false, fault);
}

/*
 * Noted first, so that a crash in between leaves nothing attached and forgotten. What someone else
 * attached in just the same way is used, and stays theirs to detach.
 */
static int attach_noted(const struct volume_call *call, struct plugin_record *record,
			const struct attach_options *options, json_t **volume, struct fault *fault)
{
	bool was_attached = record->attached;
	bool is_taken;
	int error = check_name(options->name, &is_taken, fault);
	struct fault ignored;

	if (!error && !is_taken)
		error = note_attached(call, record, true, fault);
	if (!error)
		error = attach(options, volume, fault);
	if (error)
		note_attached(call, record, was_attached, &ignored);
	return error;
}

/* Leaves nothing mounted or attached on an error. */
static int bring_up(const struct volume_call *call, struct plugin_record *record,
		    struct fault *fault)
{
	struct volume_settings settings;
	json_t *volume = NULL;
	struct fault ignored;
	int error = volume_settings_read(call->directories, call->name, record->options, &settings,
					 fault);

	/* Another disk that has come to answer at this URL is not this volume. */
	if (!error && record->disk && !*settings.attach.identity)
		text_copy(settings.attach.identity, sizeof(settings.attach.identity),
			  json_string_value(record->disk));
	if (!error)
		error = attach_noted(call, record, &settings.attach, &volume, fault);
	if (!error)
		error = mount_device(call, record, &settings, text_at(volume, "path"), fault);
	if (!error && !record->disk)
		record->disk = json_string(text_at(volume, "serial"));
	if (error && volume)
		take_down(call, record, &ignored);
	json_decref(volume);
	explicit_bzero(&settings, sizeof(settings));
	return error;
}

/* A further user is not handed a filesystem whose device is gone. */
static int check_attached(const struct plugin_record *record, struct fault *fault)
{
	json_t *volume;
	int error = describe(attachment_name(record), &volume, fault);

	if (error && fault->kind == FAULT_NOT_FOUND)
		return fault_set(fault, FAULT_IO,
				 "it was detached while in use; stop the containers that have it");
	if (error)
		return error;
	if (!strcmp(text_at(volume, "state"), "failed"))
		error = fault_set(fault, FAULT_IO,
				  "it has failed: %s; stop the containers that have it",
				  text_at(volume, "last_error"));
	json_decref(volume);
	return error;
}

static int add_user(const struct volume_call *call, struct plugin_record *record,
		    struct fault *fault)
{
	char directory[PATH_MAX];
	bool was_mounted = filesystem_is_mounted(
		plugin_volume_directory(call->directories, call->name, directory));
	struct fault ignored;
	int error;

	/* Users of a volume that is not mounted are from before the host restarted. */
	if (!was_mounted)
		json_object_clear(record->users);
	if (json_object_size(record->users) >= VOLUME_USERS_MAX)
		return fault_set(fault, FAULT_IN_USE, "it has %d users already", VOLUME_USERS_MAX);
	error = was_mounted ? check_attached(record, fault) : bring_up(call, record, fault);
	if (error)
		return error;
	error = json_object_set(record->users, call->user, json_true())
			? fault_out_of_memory(fault)
			: plugin_record_save(call->directories, record, fault);
	if (error && !was_mounted)
		take_down(call, record, &ignored);
	return error;
}

static int drop_user(const struct volume_call *call, struct plugin_record *record,
		     struct fault *fault)
{
	int error = 0;

	if (!json_object_del(record->users, call->user))
		error = plugin_record_save(call->directories, record, fault);
	return error || json_object_size(record->users) ? error : take_down(call, record, fault);
}

/*
 * An engine that crashed may never say that its containers have ended, so the list of users does
 * not decide: the daemon does, which refuses while any namespace has the filesystem.
 */
static int forget(const struct volume_call *call, struct plugin_record *record, struct fault *fault)
{
	int error = take_down(call, record, fault);
	char directory[PATH_MAX];
	struct fault ignored;

	if (!error)
		return plugin_record_delete(call->directories, call->name, fault);
	if (json_object_size(record->users) && !filesystem_is_mounted(plugin_volume_directory(
						       call->directories, call->name, directory)))
		bring_up(call, record, &ignored);
	return error;
}

static int with_record(const struct volume_call *call,
		       int (*action)(const struct volume_call *, struct plugin_record *,
				     struct fault *),
		       struct fault *fault)
{
	struct plugin_record record;
	int error = plugin_record_load(call->directories, call->name, &record, fault);

	if (!error)
		error = action(call, &record, fault);
	plugin_record_release(&record);
	return error;
}

int plugin_volume_mount(const struct volume_call *call, struct fault *fault)
{
	return with_record(call, add_user, fault);
}

int plugin_volume_unmount(const struct volume_call *call, struct fault *fault)
{
	return with_record(call, drop_user, fault);
}

int plugin_volume_remove(const struct volume_call *call, struct fault *fault)
{
	int error = with_record(call, forget, fault);

	return error && fault->kind == FAULT_NOT_FOUND ? 0 : error;
}
