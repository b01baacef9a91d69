/* A block device's node in /dev. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "blockdev/access.h"
#include "users.h"

#define POLL_US 5000
#define POLLS_MAX 600

static bool node_is_there(const struct blockdev *device, dev_t number, struct stat *node)
{
	return lstat(device->node, node) == 0 && S_ISBLK(node->st_mode) && node->st_rdev == number;
}

/* udev sets a new node's permissions once, and that would undo ours if it came later. */
static bool udev_is_pending(dev_t number)
{
	char record[64];

	text_format(record, sizeof(record), "/run/udev/data/b%u:%u", major(number), minor(number));
	return access("/run/udev/control", F_OK) == 0 && access(record, F_OK) != 0;
}

int blockdev_publish(struct blockdev *device, const struct frontend_config *config,
		     struct fault *fault)
{
	struct disk_parts disk;
	struct stat node;
	int error = disk_parts_read(&disk, device->name, fault);

	if (error)
		return error;

	device->ignores_container_nodes = config->ignores_container_nodes;

	dev_t number = disk.parts[0].number;
	bool is_shared = config->owner != FRONTEND_DEFAULT_OWNER ||
			 config->group != FRONTEND_DEFAULT_GROUP ||
			 config->mode != FRONTEND_DEFAULT_MODE;

	for (int i = 0; i < POLLS_MAX && (!node_is_there(device, number, &node) ||
					  (is_shared && udev_is_pending(number)));
	     i++)
		usleep(POLL_US);
	if (!node_is_there(device, number, &node))
		return fault_set(fault, FAULT_HOST,
				 "the kernel made the disk, but %s did not appear; in a container, "
				 "share the host's /dev, or use --fuse or --socket",
				 device->node);
	/* What an earlier process left is not the system's own setting. */
	if (!config->resume) {
		device->old_owner = node.st_uid;
		device->old_group = node.st_gid;
		device->old_mode = node.st_mode & ACCESSPERMS;
	}
	return access_apply(device->node, config, fault);
}

void blockdev_unpublish(const struct blockdev *device)
{
	if ((lchown(device->node, device->old_owner, device->old_group) ||
	     chmod(device->node, device->old_mode)) &&
	    errno != ENOENT)
		log_warning(NULL, "cannot restore the permissions of %s: %s", device->node,
			    strerror(errno));
}
