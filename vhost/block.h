/* What virtio-blk makes of a disk: its features, its configuration and its requests. No I/O. */
#pragma once

#include <linux/virtio_blk.h>

#include "queue/io.h"
#include "ring.h"

/* QEMU asks for one for each virtual CPU, and refuses to start with fewer. */
#define RINGS_MAX 256U

uint64_t block_features(const struct volume_info *info);
void block_configuration(const struct volume_info *info, struct virtio_blk_config *configuration);
/* The same on every host. Padded with zeros, but not ended by one. */
void block_serial(const struct volume_info *info, const char *name,
		  char serial[VIRTIO_BLK_ID_BYTES]);

struct block_request {
	struct io_request io;
	uint8_t status;
	uint32_t returned_bytes; /* if it succeeds */
	struct chain chain;
};

/* Returns true if @io is to be submitted. Otherwise the request is done, and has its status. */
bool block_prepare(struct block_request *request, uint64_t features,
		   const char serial[VIRTIO_BLK_ID_BYTES]);
void block_answer(struct block_request *request, struct ring *ring);
