/* Attaching and mounting a volume for its first user, and undoing both after its last. */
#include "volumes.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_field.h"
#include "base/text.h"
#include "control/client.h"
#include "filesystem/mounts.h"
#include "metadata.h"
#include "settings.h"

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

/* The daemon's name for it. Unlike its settings, this can be had even if a secret file is lost. */
static const char *attachment_name(const struct plugin_metadata *metadata)
{
	return *field_text(metadata->options, "name") ? field_text(metadata->options, "name")
						      : metadata->name;
}

/* The caller releases *@volume, which is the daemon's description. */
static int attach(const struct attach_options *options, json_t **volume, struct fault *fault)
{
	json_t *result;
	int error = control_attach(options, 0, &result, fault);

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

static int check_same_options(const struct volume_call *call, const struct plugin_metadata *wanted,
			      struct fault *fault)
{
	struct plugin_metadata existing;
	int error = plugin_metadata_load(call->directories, call->name, &existing, fault);

	if (!error && json_object_size(wanted->options) &&
	    !json_equal(wanted->options, existing.options))
		error = fault_set(
			fault, FAULT_IN_USE,
			"it exists with other options; remove it first, which keeps its data");
	plugin_metadata_release(&existing);
	return error;
}

int plugin_volume_create(const struct volume_call *call, struct fault *fault)
{
	struct plugin_metadata metadata = { .options = json_object(), .users = json_object() };
	struct volume_settings settings;
	int error;

	text_copy(metadata.name, sizeof(metadata.name), call->name);
	json_object_update(metadata.options, call->options);
	json_object_del(metadata.options, "preempt");
	error = check_same_options(call, &metadata, fault);
	if (error && fault->kind == FAULT_NOT_FOUND) {
		error = volume_settings_read(call->directories, call->name, call->options,
					     &settings, fault);
		if (!error && settings.attach.volume.preempt)
			error = preempt(&settings, fault);
		if (!error)
			error = plugin_metadata_save(call->directories, &metadata, fault);
		explicit_bzero(&settings, sizeof(settings));
	}
	plugin_metadata_release(&metadata);
	return error;
}

static int set_access(const struct volume_settings *settings, const char *directory,
		      struct fault *fault)
{
	bool has_owner = settings->owner != FRONTEND_DEFAULT_OWNER ||
			 settings->group != FRONTEND_DEFAULT_GROUP;

	if (settings->attach.volume.read_only)
		return 0;
	if ((has_owner && chown(directory, settings->owner, settings->group)) ||
	    (settings->mode != FRONTEND_DEFAULT_MODE && chmod(directory, settings->mode)))
		return fault_set(fault, FAULT_IO,
				 "cannot set the owner and mode of its filesystem: %s",
				 strerror(errno));
	return 0;
}

static int mount_device(const struct volume_call *call, const struct plugin_metadata *metadata,
			const struct volume_settings *settings, json_t *volume, struct fault *fault)
{
	const char *device = field_text(volume, "path");
	const struct format_request request = {
		.name = metadata->name,
		.device = device,
		.serial = field_text(volume, "serial"),
		.type = settings->filesystem,
		.formatting = settings->formatting,
		.is_read_only = settings->attach.volume.read_only,
		.held_filesystem = metadata->disk,
	};
	char type[FILESYSTEM_TYPE_SIZE], directory[PATH_MAX];
	int error = formatting_find_or_make(&request, type, fault);

	if (!error && *settings->filesystem && strcmp(type, settings->filesystem) != 0)
		return fault_set(
			fault, FAULT_IN_USE,
			"the LUN holds %s, not %s; create the volume with fs=%s or with no fs",
			type, settings->filesystem, type);
	/* Only root may pass through it, as with the engines' own volumes. */
	text_format(directory, sizeof(directory), MOUNTS_DIRECTORY, call->directories->runtime);
	if (!error)
		error = file_make_directory(directory, 0700, fault);
	plugin_volume_directory(call->directories, call->name, directory);
	if (!error)
		error = filesystem_mount(device, directory, type, settings->mount_options, fault);
	return error ? error : set_access(settings, directory, fault);
}

static int note_attached(const struct volume_call *call, struct plugin_metadata *metadata,
			 bool attached, struct fault *fault)
{
	metadata->attached = attached;
	return plugin_metadata_save(call->directories, metadata, fault);
}

static int unmount_and_detach(const struct volume_call *call,
			      const struct plugin_metadata *metadata, struct fault *fault)
{
	char directory[PATH_MAX];
	int error = filesystem_unmount(
		plugin_volume_directory(call->directories, call->name, directory), fault);

	return error || !metadata->attached ? error : detach(attachment_name(metadata), fault);
}

static int take_down(const struct volume_call *call, struct plugin_metadata *metadata,
		     struct fault *fault)
{
	int error = unmount_and_detach(call, metadata, fault);

	return error || !metadata->attached ? error : note_attached(call, metadata, false, fault);
}

/*
 * Noted first, so that a crash in between leaves nothing attached and forgotten. What someone else
 * attached in just the same way is used, and stays theirs to detach.
 */
static int attach_noted(const struct volume_call *call, struct plugin_metadata *metadata,
			const struct attach_options *options, json_t **volume, struct fault *fault)
{
	bool was_attached = metadata->attached;
	bool is_taken;
	int error = check_name(options->name, &is_taken, fault);
	struct fault ignored;

	if (!error && !is_taken)
		error = note_attached(call, metadata, true, fault);
	if (!error)
		error = attach(options, volume, fault);
	if (error)
		note_attached(call, metadata, was_attached, &ignored);
	return error;
}

/* Leaves nothing mounted or attached on an error. */
static int bring_up(const struct volume_call *call, struct plugin_metadata *metadata,
		    struct fault *fault)
{
	struct volume_settings settings;
	json_t *volume = NULL;
	struct fault ignored;
	int error = volume_settings_read(call->directories, call->name, metadata->options,
					 &settings, fault);

	/* Another disk that has come to answer at this URL is not this volume. */
	if (!error && metadata->disk && !*settings.attach.identity)
		text_copy(settings.attach.identity, sizeof(settings.attach.identity),
			  json_string_value(metadata->disk));
	if (!error)
		error = attach_noted(call, metadata, &settings.attach, &volume, fault);
	if (!error)
		error = mount_device(call, metadata, &settings, volume, fault);
	if (!error && !metadata->disk)
		metadata->disk = json_string(field_text(volume, "serial"));
	if (error && volume)
		take_down(call, metadata, &ignored);
	json_decref(volume);
	explicit_bzero(&settings, sizeof(settings));
	return error;
}

/* A further user is not handed a filesystem whose device is gone. */
static int check_attached(const struct plugin_metadata *metadata, struct fault *fault)
{
	json_t *volume;
	int error = describe(attachment_name(metadata), &volume, fault);

	if (error && fault->kind == FAULT_NOT_FOUND)
		return fault_set(fault, FAULT_IO,
				 "it was detached while in use; stop the containers that have it");
	if (error)
		return error;
	if (!strcmp(field_text(volume, "state"), "failed"))
		error = fault_set(fault, FAULT_IO,
				  "it has failed: %s; stop the containers that have it",
				  field_text(volume, "last_error"));
	json_decref(volume);
	return error;
}

/* For `docker cp`, Docker mounts and unmounts again under the running container's ID. */
static json_int_t mounts_of(const struct plugin_metadata *metadata, const char *user)
{
	const json_t *count = json_object_get(metadata->users, user);

	return count ? MAX(MIN(json_integer_value(count), INT_MAX), 1) : 0;
}

static int add_user(const struct volume_call *call, struct plugin_metadata *metadata,
		    struct fault *fault)
{
	char directory[PATH_MAX];
	bool was_mounted = filesystem_is_mounted(
		plugin_volume_directory(call->directories, call->name, directory));
	struct fault ignored;
	int error;

	/* Users of a volume that is not mounted are from before the host restarted. */
	if (!was_mounted)
		json_object_clear(metadata->users);
	if (json_object_size(metadata->users) >= VOLUME_USERS_MAX &&
	    !json_object_get(metadata->users, call->user))
		return fault_set(fault, FAULT_IN_USE, "it has %d users already", VOLUME_USERS_MAX);
	error = was_mounted ? check_attached(metadata, fault) : bring_up(call, metadata, fault);
	if (error)
		return error;
	error = json_object_set_new(metadata->users, call->user,
				    json_integer(mounts_of(metadata, call->user) + 1))
			? fault_out_of_memory(fault)
			: plugin_metadata_save(call->directories, metadata, fault);
	if (error && !was_mounted)
		take_down(call, metadata, &ignored);
	return error;
}

static int drop_user(const struct volume_call *call, struct plugin_metadata *metadata,
		     struct fault *fault)
{
	json_int_t mounts = mounts_of(metadata, call->user);
	int error = 0;

	if (mounts > 1)
		json_integer_set(json_object_get(metadata->users, call->user), mounts - 1);
	else
		json_object_del(metadata->users, call->user);
	if (mounts)
		error = plugin_metadata_save(call->directories, metadata, fault);
	/*
	 * An engine does not ask twice, so the last user unmounts it even if nothing can be saved.
	 */
	if (json_object_size(metadata->users))
		return error;

	struct fault cause;

	return take_down(call, metadata, &cause) ? fault_copy(fault, &cause) : error;
}

/*
 * An engine that crashed may never say that its containers have ended, so the list of users does
 * not decide: the daemon does, which refuses while any namespace has the filesystem.
 */
static int forget(const struct volume_call *call, struct plugin_metadata *metadata,
		  struct fault *fault)
{
	int error = unmount_and_detach(call, metadata, fault);
	char directory[PATH_MAX];
	struct fault ignored;

	if (!error)
		return plugin_metadata_delete(call->directories, call->name, fault);
	if (json_object_size(metadata->users) && !filesystem_is_mounted(plugin_volume_directory(
							 call->directories, call->name, directory)))
		bring_up(call, metadata, &ignored);
	return error;
}

static int with_metadata(const struct volume_call *call,
			 int (*action)(const struct volume_call *, struct plugin_metadata *,
				       struct fault *),
			 struct fault *fault)
{
	struct plugin_metadata metadata;
	int error = plugin_metadata_load(call->directories, call->name, &metadata, fault);

	if (!error)
		error = action(call, &metadata, fault);
	plugin_metadata_release(&metadata);
	return error;
}

int plugin_volume_mount(const struct volume_call *call, struct fault *fault)
{
	return with_metadata(call, add_user, fault);
}

int plugin_volume_unmount(const struct volume_call *call, struct fault *fault)
{
	return with_metadata(call, drop_user, fault);
}

int plugin_volume_remove(const struct volume_call *call, struct fault *fault)
{
	int error = with_metadata(call, forget, fault);

	return error && fault->kind == FAULT_NOT_FOUND ? 0 : error;
}
