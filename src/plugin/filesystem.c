/* Running mkfs, mounting and unmounting. */
#include "filesystem.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

/* With no terminal to ask on, a mkfs that has doubts gives up. Returns 0 or an errno. */
static int spawn(char *const arguments[], int output_fd, pid_t *child)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	int error;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
	error = posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return error;
}

static int await_program(const char *program, pid_t child, int output_fd, struct fault *fault)
{
	char output[FAULT_TEXT_SIZE / 2] = "";
	int status;

	if (waitpid(child, &status, 0) == child && !status)
		return 0;
	if (pread(output_fd, output, sizeof(output) - 1, 0) <= 0)
		return fault_set(fault, FAULT_IO, "%s failed, and did not say why", program);
	for (char *end = output; (end = strchr(end, '\n'));)
		*end = ' ';
	return fault_set(fault, FAULT_IO, "%s failed: %s", program, output);
}

int filesystem_make(const char *device, const char *type, struct fault *fault)
{
	char program[FILESYSTEM_TYPE_SIZE + 8];
	char *const arguments[] = { program, (char *)device, NULL };
	int error, output_fd = memfd_create("mkfs", MFD_CLOEXEC);
	pid_t child;

	if (output_fd < 0)
		return fault_out_of_memory(fault);
	text_format(program, sizeof(program), "mkfs.%s", type);
	error = spawn(arguments, output_fd, &child);
	if (error)
		error = fault_set(fault, FAULT_HOST,
				  "cannot run %s: %s; install it, or choose another fs", program,
				  strerror(error));
	else
		error = await_program(program, child, output_fd, fault);
	close(output_fd);
	return error;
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
