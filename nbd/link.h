/* The socket between a kernel NBD device and the worker that serves it. These calls block. */
#pragma once

#include "frontend.h"
#include "transmission.h"

struct kernel_link {
	const char *name;
	const char *identifier;
	const struct disk_queue *queue;
	unsigned int index;
	int kernel_fd; /* our copy of the kernel's end */

	/* The worker's. */
	struct transmission *transmission;
	struct worker_job *stopping;
	bool is_closing;
	uint64_t failed_read;
	bool has_mender;
	pthread_t mender;
};

void link_init(struct kernel_link *link, const struct frontend_config *config);

/* Makes a new device, of size 0, and sets @link->index. On an error there is none. */
int link_connect(struct kernel_link *link, const struct volume_info *info, struct fault *fault);

/* Serves device @index, once the kernel has seen its socket die. */
int link_take_over(struct kernel_link *link, unsigned int index, struct fault *fault);

/* Whether the volume is making requests wait, for a path or for a fence. */
bool link_is_stalled(struct kernel_link *link);

/* The socket is about to be closed from the kernel's side, and is then not to be replaced. */
void link_expect_end(struct kernel_link *link);

/* Stops serving, as frontend_ops.stop says. The device stays, and its I/O waits. */
void link_close(struct kernel_link *link, enum frontend_stopping how);
