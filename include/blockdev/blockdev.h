/* What the front ends that make a kernel block device share. These calls block. */
#pragma once

#include "frontend.h"

#define BLOCKDEV_NAME_SIZE 32

struct blockdev {
	char name[BLOCKDEV_NAME_SIZE]; /* such as "nbd0" */
	char node[BLOCKDEV_NAME_SIZE + 8];
	int lock_out_fd;
	bool ignores_container_nodes;
	/* The node's permissions before blockdev_publish(). */
	uid_t old_owner;
	gid_t old_group;
	mode_t old_mode;
};

void blockdev_init(struct blockdev *device, const char *driver, unsigned int index);

/* 0 if the device is not there. */
uint64_t blockdev_size_bytes(const struct blockdev *device);

/*
 * Sets an attribute under queue/. Call it only when no I/O can be in flight: the kernel waits for
 * that I/O, and the wait cannot be killed.
 */
int blockdev_tune(const struct blockdev *device, const char *attribute, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Waits for the node, and gives it the permissions in @config. Does no I/O on the device. */
int blockdev_publish(struct blockdev *device, const struct frontend_config *config,
		     struct fault *fault);
/* For a node that outlives us, and may next stand for another disk. */
void blockdev_unpublish(const struct blockdev *device);

/* The flag that `blockdev --setro` sets. It outlasts an NBD device's connection. */
int blockdev_mark_read_only(struct blockdev *device, bool read_only, struct fault *fault);
/* As frontend_ops.set_read_only. */
int blockdev_set_read_only(struct blockdev *device, bool read_only, struct fault *fault);

/* What to tell the kernel as the device is made, which cannot be changed afterwards. */
static inline struct volume_info blockdev_lasting_info(const struct frontend_config *config)
{
	struct volume_info info = config->info;

	info.read_only &= !config->may_become_writable;
	return info;
}

/* As frontend_ops.lock_out and let_in. The second is harmless without the first. */
int blockdev_lock_out(struct blockdev *device, struct fault *fault);
void blockdev_let_in(struct blockdev *device);
