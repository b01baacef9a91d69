/*
 * One worker's part of a client's device: the rings whose numbers fall to it. The session's thread
 * keeps a description of the whole device, and has each lane adopt it after a change. These calls
 * are made on that thread, and wait for the worker.
 */
#pragma once

#include "block.h"
#include "frontend.h"
#include "mapping.h"

struct ring_setup {
	uint32_t size;
	uint16_t base; /* a lane sets it when the ring stops */
	struct vhost_vring_addr addresses;
	bool has_addresses;
	bool is_disabled;
	bool is_stopping;
	int kick_fd; /* it runs from when it has this, a size and addresses */
	int call_fd;
	struct ring_record *record;
	uint32_t record_size;
};

enum device_state {
	DEVICE_RUNNING,
	DEVICE_HELD,	 /* no new request is taken */
	DEVICE_DESERTED, /* and none is answered */
	/* These two end the requests that take too long. */
	DEVICE_REMOVED,
	DEVICE_HANDED_OVER,
};

struct device_setup {
	const struct frontend_config *config;
	enum device_state state;
	uint64_t features;
	struct client_memory memory;
	struct ring_setup rings[RINGS_MAX];

	/* A lane sets these at any time, and then signals @wake_fd. */
	_Atomic(const char *) offence;
	atomic_bool has_lost_memory;
	int wake_fd;
};

struct lane;

int lane_new(struct device_setup *setup, unsigned int number, struct lane **result,
	     struct fault *fault);
/* It is idle, past DEVICE_HELD, and has no mapping. */
void lane_free(struct lane *lane);

/*
 * Afterwards it uses no descriptor that is not in the setup, and takes no request that needs one.
 */
void lane_adopt(struct lane *lane);

#define EVERY_RING RINGS_MAX

/* Whether a ring that takes no new requests has none left. */
bool lane_is_idle(struct lane *lane, unsigned int ring);
bool lane_has_doubt(struct lane *lane);

/* Before the setup names the mapping, and once neither it nor any request does. */
void lane_add_mapping(struct lane *lane, struct mapping *mapping);
void lane_remove_mapping(struct lane *lane, struct mapping *mapping);
