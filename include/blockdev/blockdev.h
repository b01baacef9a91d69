/* What the front ends that make a kernel block device share. These calls block. */
#pragma once

#include "frontend.h"

#define BLOCKDEV_NAME_SIZE 32

struct blockdev {
	char name[BLOCKDEV_NAME_SIZE]; /* such as "nbd0" */
	char node[BLOCKDEV_NAME_SIZE + 8];
	int claim_fd;
	/* The node's permissions before blockdev_publish(). */
	uid_t old_owner;
	gid_t old_group;
	mode_t old_mode;
};

void blockdev_init(struct blockdev *device, const char *driver, unsigned int index);

/* 0 if the device is not there. */
uint64_t blockdev_size_bytes(const struct blockdev *device);

/* Sets an attribute under queue/. Only while no I/O can be in flight: that wait cannot be killed.
 */
int blockdev_tune(const struct blockdev *device, const char *attribute, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Waits for the node, and gives it the permissions in @config. Does no I/O on the device. */
int blockdev_publish(struct blockdev *device, const struct frontend_config *config,
		     struct fault *fault);
/* For a node that outlives us, and may next stand for another disk. */
void blockdev_unpublish(const struct blockdev *device);

/* As frontend_ops.claim and unclaim. Unclaiming is harmless without a claim. */
int blockdev_claim(struct blockdev *device, struct fault *fault);
void blockdev_unclaim(struct blockdev *device);
