/* Making a block device read-only, and writable again. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "users.h"

static int fail(const struct blockdev *device, const char *action, struct fault *fault)
{
	return fault_set(fault, FAULT_IO, "cannot %s %s: %s", action, device->node,
			 strerror(errno));
}

static int mark(const struct blockdev *device, int fd, bool read_only, struct fault *fault)
{
	int flag = read_only;

	if (ioctl(fd, BLKROSET, &flag) || ioctl(fd, BLKROGET, &flag))
		return fail(device, "set the read-only flag of", fault);
	return flag;
}

int blockdev_mark_read_only(struct blockdev *device, bool read_only, struct fault *fault)
{
	int fd = open(device->node, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return fail(device, "open", fault);

	int result = mark(device, fd, read_only, fault);

	close(fd);
	return result < 0 ? result : 0;
}

/* Each partition has a cache of its own. */
static int write_back(const struct disk_parts *disk, const struct blockdev *device,
		      struct fault *fault)
{
	int error = 0;

	for (unsigned int i = 0; !error && i < disk->count; i++) {
		int directory = open("/dev", O_PATH | O_DIRECTORY | O_CLOEXEC);
		int fd = openat(directory, disk->parts[i].name, O_RDONLY | O_CLOEXEC);

		if (fd >= 0 && fsync(fd))
			error = fail(device, "write out what is cached for", fault);
		if (fd >= 0)
			close(fd);
		if (directory >= 0)
			close(directory);
	}
	return error;
}

static int stop_writes(const struct blockdev *device, int fd, struct fault *fault)
{
	struct disk_parts disk;
	struct fault ignored;
	int error = disk_parts_read(&disk, device->name, fault);

	if (error)
		return error;
	error = check_writable_mounts(&disk, fault);
	if (!error)
		error = check_kernel_users(&disk, fault);
	if (!error)
		error = write_back(&disk, device, fault);
	if (error)
		return error;
	error = mark(device, fd, true, fault);
	if (error >= 0)
		error = write_back(&disk, device, fault);
	if (error)
		mark(device, fd, false, &ignored);
	return error;
}

/* Another host may have written while this one only read. */
static int allow_writes(const struct blockdev *device, int fd, struct fault *fault)
{
	int result = mark(device, fd, false, fault);

	if (result == 1)
		return fault_set(
			fault, FAULT_IN_USE,
			"%s was made read-only for good, by an earlier release; detach it, "
			"and attach it again",
			device->node);
	if (result == 0)
		ioctl(fd, BLKFLSBUF, 0);
	return result;
}

int blockdev_set_read_only(struct blockdev *device, bool read_only, struct fault *fault)
{
	int fd = open(device->node, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return fail(device, "open", fault);

	int error = (read_only ? stop_writes : allow_writes)(device, fd, fault);

	close(fd);
	return error;
}
