/*
 * Signals a client's eventfd. A plain write would block if the client filled the counter, and it
 * shares the flag that says not to. So the kernel is asked to do it, as the end of an AIO request.
 */
#pragma once

#include <linux/aio_abi.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

struct signaller {
	aio_context_t context;
	int ready_fd;
	unsigned int unreaped;
};

/* These two block. @ready_fd can always be written, and outlives it. */
int signaller_init(struct signaller *signaller, int ready_fd, struct fault *fault);
void signaller_fini(struct signaller *signaller);

/* Fails if @fd is no eventfd. */
bool signaller_signal(struct signaller *signaller, int fd);
