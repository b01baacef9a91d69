/* The ways in which a disk can be in use. Each check returns 0, or sets FAULT_IN_USE. */
#pragma once

#include <sys/stat.h>

#include "blockdev/blockdev.h"

#define DISK_PARTS_MAX 257 /* the whole disk, and as many partitions as the kernel allows */

struct disk_part {
	char name[BLOCKDEV_NAME_SIZE];
	dev_t number;
};

/* A disk, first, and its partitions. */
struct disk_parts {
	unsigned int count;
	struct disk_part parts[DISK_PARTS_MAX];
};

int disk_parts_read(struct disk_parts *disk, const char *name, struct fault *fault);
/* NULL if @number is not one of them. */
const struct disk_part *disk_parts_find(const struct disk_parts *disk, dev_t number);
/* The part for which @path, below @directory, is a node. Safe on a mount that hangs. */
const struct disk_part *disk_parts_find_node(const struct disk_parts *disk, int directory,
					     const char *path, int flags);

/* Device mapper, md, loop devices and swap. */
int check_kernel_users(const struct disk_parts *disk, struct fault *fault);
/* Mounts and device nodes, in every mount namespace that has a process. */
int check_namespaces(const struct disk_parts *disk, bool counts_nodes, struct fault *fault);
int check_writable_mounts(const struct disk_parts *disk, struct fault *fault);
/* *@is_udev tells whether the opener is one that will soon be gone. */
int check_openers(const struct disk_parts *disk, bool *is_udev, struct fault *fault);

/* Calls @visit for each process but this one, until it returns other than 0, and returns that. */
int for_each_process(int (*visit)(pid_t pid, void *context), void *context);
