/*
 * Mounts a FUSE filesystem whose root is a regular file. What it covers outlives a power cut, so
 * it must be something that no program can mistake for the disk. Root uses a socket, which nobody
 * can open. fusermount3 accepts only a regular file, which is left with no permissions.
 */
#include "mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "fusermount.h"

#define SUBTYPE "iser-attach"
#define FILESYSTEM_TYPE "fuse." SUBTYPE
/* The sticky bit means nothing on a file, so a user's own is unlikely to have it and no other. */
#define PLACEHOLDER_MODE S_ISVTX
#define OPTIONS_SIZE 160
#define MOUNT_FLAGS (MS_NOSUID | MS_NODEV | MS_NOATIME)

static const char note[] = "This is not the disk. iser-attach mounts the disk here while it is "
			   "attached, and it is not attached now.\n";

static bool is_root(void)
{
	return geteuid() == 0;
}

static int path_fault(struct fault *fault, const char *action, const char *path)
{
	int error = errno;
	bool lacks_privilege = error == EACCES || error == EPERM || error == EROFS;

	return fault_set(fault, lacks_privilege ? FAULT_HOST : FAULT_USAGE,
			 "cannot %s %s: %s; give --fuse a directory that you can write to", action,
			 path, strerror(error));
}

static bool is_placeholder(const struct stat *status)
{
	if ((status->st_mode & ALLPERMS & ~(mode_t)S_IWUSR) != PLACEHOLDER_MODE)
		return false;
	/* It is empty if its maker died before the note reached the disk. */
	return S_ISSOCK(status->st_mode) ||
	       (S_ISREG(status->st_mode) &&
		(status->st_size == 0 || status->st_size == sizeof(note) - 1));
}

static struct libmnt_fs *find_our_mount(struct libmnt_table *table, const char *path, dev_t device)
{
	struct libmnt_fs *top =
		table ? mnt_table_find_target(table, path, MNT_ITER_BACKWARD) : NULL;

	return top && mnt_fs_get_devno(top) == device && mnt_fs_match_fstype(top, FILESYSTEM_TYPE)
		       ? top
		       : NULL;
}

/*
 * Reading the mount table for each of N volumes would take N * N steps, so it is kept, and read
 * again only for a mount that it lacks. A line answers once, as its mount usually goes next.
 */
static bool is_our_mount_at(int fd, const char *path)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct libmnt_table *table;
	struct statx status;

	if (statx(fd, fd == AT_FDCWD ? path : "",
		  AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return false;

	dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);

	pthread_mutex_lock(&lock);

	struct libmnt_fs *found = find_our_mount(table, path, device);

	if (!found) {
		mnt_unref_table(table);
		table = mnt_new_table_from_file("/proc/self/mountinfo");
		found = find_our_mount(table, path, device);
	}

	bool ours = found != NULL;

	if (ours)
		mnt_table_remove_fs(table, found);
	pthread_mutex_unlock(&lock);
	return ours;
}

static int unmount_if_dead(const char *path, struct fault *fault)
{
	struct stat status;

	if (lstat(path, &status) == 0 || (errno != ENOTCONN && errno != ECONNABORTED) ||
	    !is_our_mount_at(AT_FDCWD, path))
		return 0;
	if (!is_root())
		return fusermount_unmount(path, fault);
	if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
		return fault_set(fault, FAULT_HOST, "cannot unmount %s: %s", path, strerror(errno));
	return 0;
}

static int refuse_occupant(const char *path, struct fault *fault)
{
	if (is_our_mount_at(AT_FDCWD, path))
		return fault_set(
			fault, FAULT_IN_USE,
			"another iser-attach serves %s; detach it, or choose another --name", path);
	return fault_set(fault, FAULT_IN_USE,
			 "%s already exists, and the disk would hide it; move it away, or choose "
			 "another --name or directory",
			 path);
}

/* A placeholder that suits is kept, so that nothing can create a file in its place meanwhile. */
static int make_placeholder(const char *path, struct fault *fault)
{
	mode_t type = is_root() ? S_IFSOCK : S_IFREG;
	struct stat status;

	if (lstat(path, &status) == 0) {
		if (!is_placeholder(&status))
			return refuse_occupant(path, fault);
		if ((status.st_mode & S_IFMT) == type && status.st_uid == geteuid())
			return 0;
		unlink(path);
	}
	if (mknod(path, type | PLACEHOLDER_MODE, 0) == 0)
		return 0;
	if (errno == EEXIST || errno == ENOTCONN)
		return refuse_occupant(path, fault);
	return path_fault(fault, "create", path);
}

static int open_device(struct fault *fault)
{
	int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (device >= 0)
		return device;
	return fault_set(fault, FAULT_HOST,
			 "cannot open /dev/fuse: %s; run `modprobe fuse`, give a container "
			 "`--device /dev/fuse`, or use --socket",
			 strerror(errno));
}

static int mount_as_root(const struct mountpoint *point, const char *target, struct fault *fault)
{
	unsigned long flags = MOUNT_FLAGS | (point->read_only ? MS_RDONLY : 0);
	char options[OPTIONS_SIZE];
	int device = open_device(fault);
	int error;

	if (device < 0)
		return device;
	text_format(options, sizeof(options),
		    "fd=%d,rootmode=%o,user_id=0,group_id=%u,default_permissions,allow_other",
		    device, S_IFREG, getegid());
	if (mount(SUBTYPE, target, FILESYSTEM_TYPE, flags, options) == 0)
		return device;
	error = fault_set(fault, FAULT_HOST,
			  "cannot mount %s: %s; give a container `--cap-add SYS_ADMIN`, or use "
			  "--socket",
			  point->path, strerror(errno));
	close(device);
	return error;
}

static int mount_as_user(const struct mountpoint *point, const char *target, struct fault *fault)
{
	char options[OPTIONS_SIZE];
	int device = open_device(fault);
	int placeholder;

	if (device < 0)
		return device;
	close(device);
	if (chmod(target, PLACEHOLDER_MODE | S_IWUSR) < 0 ||
	    (placeholder = open(target, O_WRONLY | O_CLOEXEC)) < 0)
		return path_fault(fault, "open", point->path);
	text_format(options, sizeof(options),
		    "fsname=" SUBTYPE ",subtype=" SUBTYPE ",default_permissions,noatime%s%s",
		    point->read_only ? ",ro" : "", point->allow_others ? ",allow_other" : "");
	if (write(placeholder, note, sizeof(note) - 1) < 0)
		device = path_fault(fault, "write", point->path);
	else
		device = fusermount_mount(point->path, options, fault);
	fchmod(placeholder, PLACEHOLDER_MODE);
	close(placeholder);
	return device;
}

/* Works through a descriptor, since whoever owns the directory could swap the name for a link. */
static int mount_on_placeholder(const struct mountpoint *point, struct fault *fault)
{
	int placeholder = open(point->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;
	char target[32];
	int device;

	if (placeholder < 0)
		return path_fault(fault, "open", point->path);
	text_format(target, sizeof(target), "/proc/self/fd/%d", placeholder);
	if (fstat(placeholder, &status) < 0 || !is_placeholder(&status))
		device = refuse_occupant(point->path, fault);
	else if (is_root())
		device = mount_as_root(point, target, fault);
	else
		device = mount_as_user(point, target, fault);
	close(placeholder);
	if (device >= 0)
		fcntl(device, F_SETFL, O_NONBLOCK);
	return device;
}

static int resolve(struct mountpoint *point, const char *directory, const char *name,
		   struct fault *fault)
{
	char resolved[PATH_MAX];

	if (access(directory, F_OK) < 0 && errno == ENOENT) {
		int error = file_make_directory(directory, 0755, fault);

		if (error)
			return error;
		point->made_directory = true;
	}
	if (!realpath(directory, resolved))
		return path_fault(fault, "use", directory);
	if (!text_format(point->path, sizeof(point->path), "%s/%s", resolved[1] ? resolved : "",
			 name))
		return fault_set(fault, FAULT_USAGE, "the --fuse directory's path is too long");
	return 0;
}

static void remove_placeholder(const char *path)
{
	struct stat status;

	if (lstat(path, &status) == 0 && is_placeholder(&status))
		unlink(path);
}

int mountpoint_mount(struct mountpoint *point, const char *directory, const char *name,
		     struct fault *fault)
{
	int result = resolve(point, directory, name, fault);

	if (result == 0)
		result = unmount_if_dead(point->path, fault);
	if (result == 0)
		result = make_placeholder(point->path, fault);
	if (result == 0) {
		result = mount_on_placeholder(point, fault);
		if (result < 0)
			remove_placeholder(point->path);
	}
	if (result < 0 && point->made_directory)
		rmdir(directory);
	return result;
}

int mountpoint_remove(const struct mountpoint *point, bool keeps_placeholder, struct fault *fault)
{
	int error = unmount_if_dead(point->path, fault);

	if (!error && !keeps_placeholder)
		remove_placeholder(point->path);
	return error;
}

void mountpoint_tidy(const char *directory, const char *name)
{
	struct mountpoint point = { 0 };
	struct fault ignored;

	if (access(directory, F_OK) == 0 && !resolve(&point, directory, name, &ignored))
		mountpoint_remove(&point, false, &ignored);
}

int mountpoint_make_writable(struct mountpoint *point, struct fault *fault)
{
	int fd = open(point->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char target[32];

	text_format(target, sizeof(target), "/proc/self/fd/%d", fd);
	point->read_only = fd < 0 || !is_our_mount_at(fd, point->path) ||
			   mount(NULL, target, NULL, MS_REMOUNT | MOUNT_FLAGS, NULL) < 0;
	if (fd >= 0)
		close(fd);
	if (point->read_only)
		return fault_set(fault, FAULT_HOST,
				 "cannot remount %s for writing; detach it, and attach it again",
				 point->path);
	return 0;
}
