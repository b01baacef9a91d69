/*
 * A user of one LUN, and the model disk that it checks every read and every landing write against.
 * Each request has a number, and a write fills each grain that it covers with that number.
 */
#pragma once

#include "world.h"

#define MODEL_BLOCKS 48U
#define GRAIN_BYTES 128U
#define MODEL_GRAINS (MODEL_BLOCKS * BLOCK_BYTES / GRAIN_BYTES)
#define MODEL_DEPTH 8

struct model_request {
	struct volume_request request;
	struct model *model;
	bool is_busy;
	uint32_t number;
	uint32_t floors[MODEL_GRAINS]; /* a read's: what had been acknowledged when it began */
};

struct model {
	struct world *world;
	unsigned int lun;
	struct volume *volume;
	bool may_fail; /* its no-path timeout is finite, or it is being abandoned */
	uint8_t data[MODEL_BLOCKS * BLOCK_BYTES];
	uint32_t acknowledged[MODEL_GRAINS]; /* the newest write or zeroing that was */
	uint32_t zeroed[MODEL_GRAINS];	     /* the newest request that may have left zeros */
	uint32_t last_number;
	unsigned int busy;
	uint64_t completed;
	struct model_request requests[MODEL_DEPTH];
};

void model_init(struct model *model, struct world *world, unsigned int lun);
/* Starts a random request, if there is room for one. */
void model_submit(struct model *model);
/* No grain of these blocks may be older than what was acknowledged. */
void model_check_disk(struct model *model, uint64_t lba, uint32_t blocks);
