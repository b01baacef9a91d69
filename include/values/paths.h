/* A pool's paths, as they are reported. Plain values, safe to copy anywhere. */
#pragma once

#include "input/portal.h"

#define PATHS_MAX 8
#define CONNECTIONS_MAX 8 /* on each path */

#define PATH_BIT(path) ((uint8_t)(1U << (path)))

enum path_state {
	PATH_UP,
	PATH_CONNECTING, /* its first attempts, or logged in and proving the LUN */
	PATH_DOWN,
	PATH_HELD,    /* it flapped, so it carries I/O only if no other path can */
	PATH_STANDBY, /* by ALUA */
	PATH_REFUSED, /* it leads to another disk, or to none */
	PATH_DRAINING,
	PATH_DISABLED,
};

struct path_status {
	struct portal portal;
	unsigned int slot;
	enum path_state state;
	bool discovered;
	bool optimized;
	bool has_been_up;
	bool is_unproved; /* to lead to this very disk, so that it is kept for failover */
	unsigned int connections_up;
	uint32_t credits;
	uint32_t in_flight;
	uint64_t latency_ns; /* a moving average */
	uint64_t commands;   /* of every LUN that shares the path */
	uint64_t reconnects;
	uint64_t remote_invalidations;
	char provider[8];
	char device[64];
	char key_strategy[16];
	struct fault last_error;
};

/* The words of `--json`, such as "standby". */
const char *path_state_name(enum path_state state);
