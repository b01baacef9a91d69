/* Finding a volume's filesystems from the mount tables, and the layers under each from sysfs. */
#include "filesystems.h"

#include <fcntl.h>
#include <libmount/libmount.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/sysfs.h"
#include "base/text.h"

#define LAYERS_MAX 16
#define ELSEWHERE (-1)

/*
 * The block device at @path, or else that of its filesystem. No filesystem is asked, since it could
 * hang.
 */
static dev_t device_at(const char *path)
{
	struct statx status;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0 ||
	    S_ISSOCK(status.stx_mode))
		return 0;
	return S_ISBLK(status.stx_mode) ? makedev(status.stx_rdev_major, status.stx_rdev_minor)
					: makedev(status.stx_dev_major, status.stx_dev_minor);
}

static dev_t device_in_file(const char *path)
{
	char line[SYSFS_LINE_SIZE], *rest;
	unsigned long major = strtoul(sysfs_read(line, "%s", path), &rest, 10);

	return *rest == ':'
		       ? makedev((unsigned int)major, (unsigned int)strtoul(rest + 1, NULL, 10))
		       : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): LAYERS_MAX bounds it */
static int height_above(dev_t volume, dev_t device, unsigned int layers)
{
	char directory[64], path[SYSFS_LINE_SIZE];
	int below = ELSEWHERE;
	glob_t slaves;

	if (!device || device == volume || layers == LAYERS_MAX)
		return device && device == volume ? 0 : ELSEWHERE;
	text_format(directory, sizeof(directory), "/sys/dev/block/%u:%u", major(device),
		    minor(device));
	if (*sysfs_read(path, "%s/loop/backing_file", directory))
		below = height_above(volume, device_at(path), layers + 1);
	sysfs_find(&slaves,
		   *sysfs_read(path, "%s/partition", directory) ? "%s/../dev" : "%s/slaves/*/dev",
		   directory);
	for (size_t i = 0; i < slaves.gl_pathc; i++) {
		int height = height_above(volume, device_in_file(slaves.gl_pathv[i]), layers + 1);

		below = MAX(below, height);
	}
	globfree(&slaves);
	return below == ELSEWHERE ? ELSEWHERE : below + 1;
}

/* Btrfs and FUSE have a device number of their own, and Btrfs one for each subvolume. */
static dev_t device_under(struct libmnt_fs *mount)
{
	const char *source = mnt_fs_get_srcpath(mount);
	dev_t device = mnt_fs_get_devno(mount);

	if (major(device))
		return device;
	return source && strncmp(source, "/dev/", 5) == 0 ? device_at(source) : 0;
}

/* Another mount may cover it, and that one must not be frozen. */
static int open_mount(const char *process, struct libmnt_fs *mount)
{
	char path[PATH_MAX];
	struct statx status;

	text_format(path, sizeof(path), "%s/root%s", process, mnt_fs_get_target(mount));
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_MNT_ID | STATX_TYPE, &status) < 0 ||
	    status.stx_mnt_id != (uint64_t)mnt_fs_get_id(mount) ||
	    !(S_ISDIR(status.stx_mode) || S_ISREG(status.stx_mode)))
		return -1;
	return open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
}

static bool add_mount(struct filesystems *found, const char *process, struct libmnt_fs *mount)
{
	const char *options = mnt_fs_get_fs_options(mount);
	dev_t device = device_under(mount);
	struct filesystem *each = found->each;

	if (options && mnt_optstr_get_option(options, "ro", NULL, NULL) == 0)
		return true;
	while (each < found->each + found->count && each->device != device)
		each++;
	if (each == found->each + found->count) {
		int height = height_above(found->volume, device, 0);

		if (height == ELSEWHERE || found->count == FILESYSTEMS_MAX)
			return height == ELSEWHERE;
		*each = (struct filesystem){ device, height, -1, strdup(mnt_fs_get_target(mount)) };
		found->count++;
	}
	if (each->fd < 0)
		each->fd = open_mount(process, mount);
	return each->mountpoint;
}

static bool add_namespace(struct filesystems *found, const char *process)
{
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	struct libmnt_fs *mount;
	char path[64];

	text_format(path, sizeof(path), "%s/mountinfo", process);

	struct libmnt_table *mounts = mnt_new_table_from_file(path);
	bool is_whole = iterator;

	while (is_whole && mounts && mnt_table_next_fs(mounts, iterator, &mount) == 0)
		is_whole = add_mount(found, process, mount);
	mnt_unref_table(mounts);
	mnt_free_iter(iterator);
	return is_whole;
}

static int compare_namespaces(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(ino_t));
}

static bool add_every_namespace(struct filesystems *found)
{
	glob_t processes;

	sysfs_find(&processes, "/proc/[0-9]*");

	ino_t *seen = calloc(processes.gl_pathc + 1, sizeof(*seen));
	bool is_whole = seen && add_namespace(found, "/proc/self");
	size_t seen_count = 0;

	for (size_t i = 0; is_whole && i < processes.gl_pathc; i++) {
		size_t count_before = seen_count;
		struct stat space;
		char path[64];

		text_format(path, sizeof(path), "%s/ns/mnt", processes.gl_pathv[i]);
		if (stat(path, &space) == 0)
			lsearch(&space.st_ino, seen, &seen_count, sizeof(*seen),
				compare_namespaces);
		if (seen_count > count_before)
			is_whole = add_namespace(found, processes.gl_pathv[i]);
	}
	free(seen);
	globfree(&processes);
	return is_whole;
}

static int compare_heights(const void *left, const void *right)
{
	return ((const struct filesystem *)right)->height -
	       ((const struct filesystem *)left)->height;
}

int filesystems_find(struct filesystems *found, const char *volume_path, struct fault *fault)
{
	found->count = 0;
	found->volume = device_at(volume_path);
	if (found->volume && !add_every_namespace(found))
		return fault_set(
			fault, FAULT_HOST,
			"cannot list its filesystems: there are more than %d, or memory ran out",
			FILESYSTEMS_MAX);
	/* One that lies in a file of another cannot be frozen after it. */
	qsort(found->each, found->count, sizeof(*found->each), compare_heights);
	return 0;
}

static struct libmnt_fs *mount_of(struct libmnt_table *mounts, const char *path)
{
	char *resolved = realpath(path, NULL);
	struct libmnt_fs *mount =
		resolved ? mnt_table_find_mountpoint(mounts, resolved, MNT_ITER_BACKWARD) : NULL;

	free(resolved);
	return mount;
}

bool filesystems_hold(const struct filesystems *found, const char *path)
{
	struct libmnt_table *mounts = mnt_new_table_from_file("/proc/self/mountinfo");
	struct libmnt_fs *mount = mounts ? mount_of(mounts, path) : NULL;
	char upper[PATH_MAX], *value;
	size_t length;

	/* That is where an overlay's new files go. */
	if (mount && mnt_fs_get_option(mount, "upperdir", &value, &length) == 0 &&
	    text_format(upper, sizeof(upper), "%.*s", (int)length, value))
		mount = mount_of(mounts, upper);

	bool holds = mount && height_above(found->volume, device_under(mount), 0) != ELSEWHERE;

	mnt_unref_table(mounts);
	return holds;
}

void filesystems_release(struct filesystems *found)
{
	for (struct filesystem *each = found->each; each < found->each + found->count; each++) {
		if (each->fd >= 0)
			close(each->fd);
		free(each->mountpoint);
	}
	found->count = 0;
}
