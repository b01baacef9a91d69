/* The ways to make a volume visible on this host. Code outside them asks for their traits. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/fault.h"

#define FRONTEND_DEFAULT_OWNER ((uid_t)-1)
#define FRONTEND_DEFAULT_GROUP ((gid_t)-1)
#define FRONTEND_DEFAULT_MODE ((mode_t)-1)

enum frontend_kind {
	FRONTEND_NBD,
	FRONTEND_UBLK,
	FRONTEND_FUSE,
	FRONTEND_SOCKET,
	FRONTEND_VHOST_USER
};

/* What the location in a volume's options stands for. */
enum frontend_location {
	LOCATION_NONE,	    /* the kernel chooses the path */
	LOCATION_DIRECTORY, /* the path is the volume's name in it */
	LOCATION_SOCKET,    /* the path itself, so that no two volumes can share it */
};

struct frontend_traits {
	const char *name; /* its option, and its word in JSON */
	bool is_left_out; /* of this build */
	enum frontend_location location;
	/* It needs CAP_SYS_ADMIN, outlives its process, and memory reclaim may write to it. */
	bool is_block_device;
	bool uses_one_queue;
	bool needs_modprobe;   /* not every kernel loads its module on demand */
	bool shows_identifier; /* in sysfs, from the moment that the device exists */
	bool uses_client_memory;
	const char *user_node; /* optional: what a user without privileges must be able to open */
	/* Optional: the kernel's part. */
	const char *module;
	const char *module_sign; /* exists once it is loaded or built in */
	const char *module_file; /* a pattern under the kernel's modules */
};

const struct frontend_traits *frontend_traits(enum frontend_kind kind);
int frontend_check_built(const struct frontend_traits *traits, struct fault *fault);

/* Loads a module that needs it. For a process that still has root's capabilities. Blocks. */
void frontend_load_module(const struct frontend_traits *traits);
