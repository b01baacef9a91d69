/* A small client of any vhost-user-blk server, with one ring, for measuring. One thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define VHOST_DRIVER_DEPTH_MAX 256U

struct vhost_driver;

struct vhost_disk {
	uint64_t size_bytes;
	uint32_t block_size;
	bool read_only;
};

int vhost_driver_open(const char *path, struct vhost_driver **result, struct vhost_disk *disk,
		      struct fault *fault);
void vhost_driver_close(struct vhost_driver *driver);

/* Once. Shares memory for @depth requests, whose buffers lie one after another at *@buffers. */
int vhost_driver_start(struct vhost_driver *driver, unsigned int depth, uint32_t buffer_bytes,
		       void **buffers, struct fault *fault);

/* For the whole buffer of a request that is not in flight. The next wait sends it. */
void vhost_driver_submit(struct vhost_driver *driver, unsigned int request, bool writes,
			 uint64_t offset);
/* Returns once a request may have ended, or after a quarter of a second. */
int vhost_driver_wait(struct vhost_driver *driver, struct fault *fault);
/* Returns false if no more have ended. */
bool vhost_driver_reap(struct vhost_driver *driver, unsigned int *request, bool *has_failed);
