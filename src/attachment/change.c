/* New options for an attachment that is in use. */
#include <string.h>

#include "attachment_private.h"
#include "base/log.h"

static int show_read_only(struct attachment *attachment, bool read_only, struct fault *fault)
{
	int error = 0;

	pthread_mutex_lock(&attachment->lock);
	attachment->wants_read_only = read_only;
	attachment->read_only_fault = (struct fault){ 0 };
	helper_wake(attachment);
	if (attachment->shows_read_only != read_only)
		helper_await(attachment, PATIENT_STEP_MS);
	if (attachment->shows_read_only != read_only) {
		/* If the helper gets through later, it undoes that. */
		attachment->wants_read_only = !read_only;
		error = attachment->read_only_fault.kind
				? fault_copy(fault, &attachment->read_only_fault)
				: fault_set(fault, FAULT_IO,
					    "I/O on %s is still waiting for the target",
					    attachment->path);
	}
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

static int set_access(struct attachment *attachment, const struct access_options *access,
		      struct fault *fault)
{
	pthread_mutex_lock(&attachment->recording);

	int error = volume_set_access(attachment->volume, access, fault);

	pthread_mutex_unlock(&attachment->recording);
	return error;
}

/* The front end takes writes only while the volume does. */
int attachment_change_access(struct attachment *attachment, const struct attach_options *before,
			     const struct attach_options *after, struct fault *fault)
{
	struct access_options old = access_options_of(&before->volume);
	struct access_options wanted = access_options_of(&after->volume);
	int error = wanted.read_only ? show_read_only(attachment, true, fault) : 0;
	struct volume_info info;
	struct fault cause;

	if (error)
		return error;
	if (wanted.read_only ||
	    (!wanted.exclusive && (old.exclusive || old.exclusive_if_supported)))
		attachment_unguard_snapshot(attachment);
	error = set_access(attachment, &wanted, fault);
	volume_get_info(attachment->volume, &info);
	if (info.read_only || !show_read_only(attachment, false, &cause))
		return error;
	if (!error && set_access(attachment, &old, fault))
		log_error(attachment->name, "cannot undo a change: %s", fault->text);
	return fault_copy(fault, &cause);
}

int attachment_change_paths(struct attachment *attachment, const struct attach_options *before,
			    const struct attach_options *after, struct fault *fault)
{
	pthread_mutex_lock(&attachment->recording);

	int error = volume_set_paths(attachment->volume, &after->volume.target, fault);

	if (!error)
		path_verdicts_load(&attachment->verdicts,
				   engine_config(attachment->engine)->state_directory,
				   &after->volume, attachment->name);
	pthread_mutex_unlock(&attachment->recording);
	return error;
}

static const char *file_if_changed(const struct chap_credentials *before, const char *old_file,
				   const struct chap_credentials *after, const char *file)
{
	return chap_credentials_equal(before, after) && !strcmp(old_file, file) ? NULL : file;
}

int attachment_change_settings(struct attachment *attachment, const struct attach_options *before,
			       const struct attach_options *after, struct fault *fault)
{
	struct connection_options old = connection_options_of(&before->volume.target);
	struct connection_options wanted = connection_options_of(&after->volume.target);
	struct volume_info info;

	volume_get_info(attachment->volume, &info);

	int error = attach_options_check_identity(after, &info, fault);

	pthread_mutex_lock(&attachment->recording);
	if (!error && !connection_options_equal(&old, &wanted))
		error = volume_set_connection_options(attachment->volume, &old, &wanted, fault);
	if (!error) {
		volume_watch_secrets(
			attachment->volume,
			file_if_changed(&old.credentials.ours, before->chap_secret_file,
					&wanted.credentials.ours, after->chap_secret_file),
			file_if_changed(&old.credentials.targets, before->target_chap_secret_file,
					&wanted.credentials.targets,
					after->target_chap_secret_file));
		volume_set_limits(attachment->volume, &after->volume);
	}
	pthread_mutex_unlock(&attachment->recording);
	explicit_bzero(&old, sizeof(old));
	explicit_bzero(&wanted, sizeof(wanted));
	return error;
}

int attachment_vacate(struct attachment *attachment, struct fault *fault)
{
	pthread_mutex_lock(&attachment->recording);

	int error = volume_vacate(attachment->volume, fault);

	pthread_mutex_unlock(&attachment->recording);
	return error;
}

int attachment_forget_path(struct attachment *attachment, const struct portal *portal,
			   struct fault *fault)
{
	pthread_mutex_lock(&attachment->recording);

	int error = volume_forget_path(attachment->volume, portal, fault);

	pthread_mutex_unlock(&attachment->recording);
	return error;
}
