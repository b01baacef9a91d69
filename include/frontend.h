/*
 * A disk made visible on this host: nbd/, fuse/ and ublk/ implement this. The ops block, and run
 * on any thread but a worker: several at once, though one at a time for each front end. The I/O
 * itself runs on the queues' workers. Several descriptors are open at any time, so all are
 * close-on-exec.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "engine/engine.h"

#define FRONTEND_DEFAULT_OWNER ((uid_t)-1)
#define FRONTEND_DEFAULT_GROUP ((gid_t)-1)
#define FRONTEND_DEFAULT_MODE ((mode_t)-1)

/* The strings and @queues outlive the front end. */
struct frontend_config {
	const char *name;
	/* Unique to this attachment, stable across restarts, and safe as a file name. */
	const char *identifier;
	const char *location; /* absolute: the FUSE directory, or the socket's path */
	const struct disk_queue *queues;
	unsigned int queue_count;
	struct volume_info info;
	uid_t owner;
	gid_t group;
	mode_t mode; /* by default only the owner has access */
	/*
	 * Take over what an earlier process left: the device with this identifier, or a stale mount
	 * or socket. If nothing was left, start afresh. @previous_path is a hint, and may be NULL.
	 */
	bool resume;
	const char *previous_path;
};

struct frontend {
	const struct frontend_ops *ops;
	char path[PATH_MAX]; /* what users open */
};

#define FRONTEND_STOP_GRACE_MS 1000

enum frontend_stopping {
	/* Take the device, file or socket away, so that users still there get errors. */
	FRONTEND_REMOVE,
	/*
	 * Stop taking requests, and answer those that end within a second. Then volume_abandon(),
	 * answering no more, and leave a kernel device in place for the next process. This one
	 * must then exit.
	 */
	FRONTEND_HAND_OVER,
};

struct frontend_ops {
	/* On success the path is usable. On an error nothing is left behind that was not there. */
	int (*start)(const struct frontend_config *config, struct frontend **frontend,
		     struct fault *fault);
	/*
	 * FAULT_IN_USE, naming the holder, if it is mounted, stacked on, open or connected to.
	 * Otherwise nothing is left in the kernel's caches, and new users are kept out, as far as
	 * the kernel allows, until stop() or unclaim(). It can wait on I/O for as long as the
	 * volume does, so the caller bounds that.
	 */
	int (*claim)(struct frontend *frontend, struct fault *fault);
	void (*unclaim)(struct frontend *frontend);
	/* The volume has grown. */
	int (*resize)(struct frontend *frontend, uint64_t size_bytes, struct fault *fault);
	/*
	 * Returns with no request outstanding, having used volume_abandon() on any that did not end
	 * within a second, and frees the front end.
	 */
	void (*stop)(struct frontend *frontend, enum frontend_stopping how);
};

extern const struct frontend_ops frontend_nbd_device;
extern const struct frontend_ops frontend_nbd_socket;
extern const struct frontend_ops frontend_fuse_file;
extern const struct frontend_ops frontend_ublk_device;
