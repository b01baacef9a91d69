/*
 * A disk made visible on this host: nbd/, fuse/, ublk/ and vhost/ implement this. The ops block,
 * and run on any thread but a worker: several at once, though one at a time for each front end. The
 * I/O itself runs on the queues' workers. Several descriptors are open at any time, so all are
 * close-on-exec.
 */
#pragma once

#include <limits.h>

#include "base/fault.h"
#include "base/worker.h"
#include "queue/io.h"
#include "values/frontend.h"
#include "values/options.h"

/* The strings and @queues outlive the front end, but for @previous_path. */
struct frontend_config {
	const char *name;
	/* Unique to this attachment, stable across restarts, and safe as a file name. */
	const char *identifier;
	const char *location; /* absolute: the FUSE directory, or the socket's path */
	const struct volume_queue *queues;
	unsigned int queue_count;
	struct volume_info info;
	char disk_key[DIGEST_TEXT_SIZE];
	const char *runtime_directory; /* NULL if no other process will take over */
	uid_t owner;
	gid_t group;
	mode_t mode; /* by default only the owner has access */
	bool exposes_client_memory;
	bool ignores_container_nodes; /* a container that has a node for the device is no user */
	bool may_become_writable;     /* so nothing that cannot be undone makes it read-only */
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

enum frontend_stopping {
	/* Take the device, file or socket away, so that users still there get errors. */
	FRONTEND_REMOVE,
	/* The same, but leave something at the path that keeps it for the next start(). */
	FRONTEND_REPLACE,
	/*
	 * Stop taking requests, and answer those that end within a second. Then io_abandon(),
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
	 * the kernel allows, until stop() or let_in(). It can wait on I/O for as long as the
	 * volume does, so the caller bounds that.
	 */
	int (*lock_out)(struct frontend *frontend, struct fault *fault);
	void (*let_in)(struct frontend *frontend);
	/*
	 * Optional. Called before the volume stops taking writes, and after it has begun to. The
	 * first refuses with FAULT_IN_USE if the kernel would lose writes that it has acknowledged.
	 */
	int (*set_read_only)(struct frontend *frontend, bool read_only, struct fault *fault);
	/* The volume has grown. */
	int (*resize)(struct frontend *frontend, uint64_t size_bytes, struct fault *fault);
	/*
	 * Returns with no request outstanding, having used io_abandon() on any that did not end
	 * within a second, and frees the front end.
	 */
	void (*stop)(struct frontend *frontend, enum frontend_stopping how);
	/* Optional. Takes away what a dead process has left there, and nothing else. */
	void (*tidy)(const char *location, const char *name);
};

extern const struct frontend_ops frontend_nbd_device;
extern const struct frontend_ops frontend_nbd_socket;
extern const struct frontend_ops frontend_fuse_file;
extern const struct frontend_ops frontend_ublk_device;
extern const struct frontend_ops frontend_vhost_user;
