/* Running mkfs, mounting and unmounting. */
#include "filesystem.h"

#include <fcntl.h>
#include <libmount.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/program.h"
#include "base/text.h"

/* With no terminal to ask on, a mkfs that has doubts gives up. */
int filesystem_make(const char *device, const char *type, struct fault *fault)
{
	char program[FILESYSTEM_TYPE_SIZE + 8], complaint[FAULT_TEXT_SIZE];
	int status;

	text_format(program, sizeof(program), "mkfs.%s", type);
	status = program_run((char *[]){ program, (char *)device, NULL }, complaint);
	if (status < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot run %s: %s; install it, or choose another fs", program,
				 strerror(-status));
	return status ? fault_set(fault, FAULT_IO, "%s failed: %s", program, complaint) : 0;
}

static struct libmnt_context *new_context(const char *directory)
{
	struct libmnt_context *context = mnt_new_context();

	if (context && mnt_context_set_target(context, directory)) {
		mnt_free_context(context);
		return NULL;
	}
	if (context)
		mnt_context_disable_helpers(context, true);
	return context;
}

/* Frees @context. */
static int conclude(struct libmnt_context *context, int result, const char *action,
		    struct fault *fault)
{
	char cause[FAULT_TEXT_SIZE / 2] = "";
	bool failed =
		mnt_context_get_excode(context, result, cause, sizeof(cause)) != MNT_EX_SUCCESS;
	int error = failed ? fault_set(fault, FAULT_IO, "cannot %s %s: %s", action,
				       mnt_context_get_target(context), cause)
			   : 0;

	mnt_free_context(context);
	return error;
}

int filesystem_mount(const char *device, const char *directory, const char *type,
		     const char *options, struct fault *fault)
{
	int error = file_make_directory(directory, 0700, fault);
	struct libmnt_context *context;

	if (error)
		return error;
	context = new_context(directory);
	if (!context)
		return fault_out_of_memory(fault);
	/* A writable volume that came up read-only would fail later, and less clearly. */
	mnt_context_enable_rwonly_mount(context, true);
	error = mnt_context_set_source(context, device);
	if (!error)
		error = mnt_context_set_fstype(context, type);
	if (!error)
		error = mnt_context_set_options(context, options);
	error = conclude(context, error ? error : mnt_context_mount(context), "mount", fault);
	if (error)
		rmdir(directory);
	return error;
}

int filesystem_unmount(const char *directory, struct fault *fault)
{
	if (filesystem_is_mounted(directory)) {
		struct libmnt_context *context = new_context(directory);
		int error =
			context ? conclude(context, mnt_context_umount(context), "unmount", fault)
				: fault_out_of_memory(fault);

		if (error)
			return error;
	}
	/* This also drops the copies of the mount that other namespaces inherited. */
	rmdir(directory);
	return 0;
}

bool filesystem_is_mounted(const char *directory)
{
	struct statx status;

	return !statx(AT_FDCWD, directory, AT_STATX_DONT_SYNC, 0, &status) &&
	       status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}
