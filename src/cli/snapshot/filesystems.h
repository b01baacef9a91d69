/* The filesystems that lie on a volume, through partitions, device mapper, md and loop devices. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/fault.h"

#define FILESYSTEMS_MAX 256

struct filesystem {
	dev_t device;
	int height; /* how many layers lie between it and the volume */
	int fd;	    /* of one of its mounts, or -1 if none can be opened */
	char *mountpoint;
};

struct filesystems {
	dev_t volume; /* a block device, or else the filesystem that is the volume's file */
	unsigned int count;
	struct filesystem each[FILESYSTEMS_MAX];
};

/* Those that are mounted for writing in any namespace, the highest first. A socket has none. */
int filesystems_find(struct filesystems *found, const char *volume_path, struct fault *fault);
bool filesystems_hold(const struct filesystems *found, const char *path);
void filesystems_release(struct filesystems *found);
