/* A block device as sysfs shows it: attributes and partitions. */
#include "base/sysfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/text.h"
#include "users.h"

#define SECTOR_BYTES 512

void blockdev_init(struct blockdev *device, const char *driver, unsigned int index)
{
	*device = (struct blockdev){ .lock_out_fd = -1, .old_mode = S_IRUSR | S_IWUSR };
	text_format(device->name, sizeof(device->name), "%s%u", driver, index);
	text_format(device->node, sizeof(device->node), "/dev/%s", device->name);
}

uint64_t blockdev_size_bytes(const struct blockdev *device)
{
	char sectors[SYSFS_LINE_SIZE];

	return strtoull(sysfs_read(sectors, "/sys/block/%s/size", device->name), NULL, 10) *
	       SECTOR_BYTES;
}

int blockdev_tune(const struct blockdev *device, const char *attribute, const char *format, ...)
{
	char path[128];
	va_list list;

	text_format(path, sizeof(path), "/sys/block/%s/queue/%s", device->name, attribute);

	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	va_start(list, format);
	int error = vdprintf(fd, format, list) < 0 ? -errno : 0;
	va_end(list);
	close(fd);
	return error;
}

static int add_part(struct disk_parts *disk, const char *name)
{
	struct disk_part *part = &disk->parts[disk->count];
	char number[SYSFS_LINE_SIZE];
	char *colon;

	if (!*sysfs_read(number, "/sys/class/block/%s/dev", name))
		return -ENOENT;

	unsigned int major_number = (unsigned int)strtoul(number, &colon, 10);

	if (*colon != ':')
		return -EINVAL;
	part->number = makedev(major_number, (unsigned int)strtoul(colon + 1, NULL, 10));
	text_copy(part->name, sizeof(part->name), name);
	disk->count++;
	return 0;
}

int disk_parts_read(struct disk_parts *disk, const char *name, struct fault *fault)
{
	char path[64];

	disk->count = 0;
	text_format(path, sizeof(path), "/sys/block/%s", name);

	int error = add_part(disk, name);
	DIR *directory = error ? NULL : opendir(path);

	if (!directory)
		return fault_set(fault, FAULT_HOST, "cannot read /sys/block/%s: %s; mount sysfs",
				 name, strerror(error ? -error : errno));
	for (struct dirent *entry; disk->count < DISK_PARTS_MAX && (entry = readdir(directory));)
		if (text_starts_with(entry->d_name, name))
			add_part(disk, entry->d_name);
	closedir(directory);
	return 0;
}

const struct disk_part *disk_parts_find(const struct disk_parts *disk, dev_t number)
{
	for (unsigned int i = 0; i < disk->count; i++)
		if (disk->parts[i].number == number)
			return &disk->parts[i];
	return NULL;
}

const struct disk_part *disk_parts_find_node(const struct disk_parts *disk, int directory,
					     const char *path, int flags)
{
	struct statx node;

	if (statx(directory, path, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_TYPE,
		  &node) ||
	    !S_ISBLK(node.stx_mode))
		return NULL;
	return disk_parts_find(disk, makedev(node.stx_rdev_major, node.stx_rdev_minor));
}
