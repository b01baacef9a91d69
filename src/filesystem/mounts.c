/* Mounting, unmounting, and reading the mount table. */
#include "filesystem/mounts.h"
#include "base/kernel_abi.h"

#include <fcntl.h>
#include <libmount.h>
#include <linux/mount.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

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

/* With mount(2) it takes a second call to make it read-only, which does not propagate. */
int filesystem_bind(const char *source, const char *target, bool read_only, struct fault *fault)
{
	struct linux_mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
	int tree = (int)syscall(SYS_open_tree, AT_FDCWD, source, OPEN_TREE_CLONE | O_CLOEXEC);
	int error = 0;

	if (tree < 0 ||
	    (read_only &&
	     syscall(LINUX_SYS_MOUNT_SETATTR, tree, "", AT_EMPTY_PATH, &change, sizeof(change))) ||
	    syscall(SYS_move_mount, tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH))
		error = fault_set(fault, FAULT_IO, "cannot bind %s to %s: %s", source, target,
				  strerror(errno));
	if (tree >= 0)
		close(tree);
	return error;
}

static bool has_option(const char *options, const char *name)
{
	return options && mnt_optstr_get_option(options, name, NULL, NULL) == 0;
}

static void describe(struct libmnt_fs *mount, struct mount_entry *entry)
{
	const char *options = mnt_fs_get_fs_options(mount);
	struct stat node;

	text_copy(entry->path, sizeof(entry->path), mnt_fs_get_target(mount));
	text_copy(entry->type, sizeof(entry->type), mnt_fs_get_fstype(mount));
	entry->is_node = mnt_fs_match_fstype(mount, "devtmpfs,tmpfs") &&
			 strcmp(mnt_fs_get_root(mount), "/") != 0 && !stat(entry->path, &node) &&
			 S_ISBLK(node.st_mode);
	entry->device = entry->is_node ? node.st_rdev : mnt_fs_get_devno(mount);
	entry->is_read_only = has_option(mnt_fs_get_vfs_options(mount), "ro");
	entry->refuses_writes = has_option(options, "ro") || has_option(options, "emergency_ro");
}

/* The last that fits is the one on top. */
static bool find(const char *path, dev_t device, struct mount_entry *entry)
{
	struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	char *real_path = path ? realpath(path, NULL) : NULL;
	struct libmnt_fs *mount;
	struct mount_entry each;
	bool is_found = false;

	while (mnt_table_next_fs(table, iterator, &mount) == 0) {
		bool is_at_path = path && mnt_fs_streq_target(mount, real_path ? real_path : path);

		if (is_at_path == (device != 0))
			continue;
		describe(mount, &each);
		if (device && (each.device != device || (is_found && each.is_read_only)))
			continue;
		*entry = each;
		is_found = true;
	}
	free(real_path);
	mnt_free_iter(iterator);
	mnt_unref_table(table);
	return is_found;
}

bool filesystem_find_mount(const char *path, struct mount_entry *entry)
{
	return find(path, 0, entry);
}

bool filesystem_is_mounted(const char *path)
{
	struct mount_entry entry;

	return find(path, 0, &entry);
}

bool filesystem_find_mount_of(dev_t device, const char *other_than, struct mount_entry *entry)
{
	return device && find(other_than, device, entry);
}
