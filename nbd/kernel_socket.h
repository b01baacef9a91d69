/* The socket between a kernel NBD device and the worker that serves it. These calls block. */
#pragma once

#include "frontend.h"
#include "transmission.h"

struct kernel_socket {
	const char *name;
	const char *identifier;
	const struct volume_queue *queue;
	unsigned int index;
	int kernel_fd; /* our copy of the kernel's end */

	/* The worker's. */
	struct transmission *transmission;
	struct worker_job *stopping;
	bool is_closing;
	uint64_t failed_read;
	bool has_reconnector;
	pthread_t reconnector;
};

void kernel_socket_init(struct kernel_socket *kernel, const struct frontend_config *config);

/* Makes a new device, of size 0, and sets @kernel->index. On an error there is none. */
int kernel_socket_connect(struct kernel_socket *kernel, const struct volume_info *info,
			  struct fault *fault);

/* Serves device @index, once the kernel has seen its socket die. */
int kernel_socket_take_over(struct kernel_socket *kernel, unsigned int index, struct fault *fault);

/* Whether the volume is making requests wait, for a path or for a fence. */
bool kernel_socket_is_stalled(struct kernel_socket *kernel);

/* The socket is about to be closed from the kernel's side, and is then not to be replaced. */
void kernel_socket_expect_end(struct kernel_socket *kernel);

/* Stops serving, as frontend_ops.stop says. The device stays, and its I/O waits. */
void kernel_socket_close(struct kernel_socket *kernel, enum frontend_stopping how);
