/*
 * A freeze outlives its maker. So a process of its own makes it, and undoes it when it is told to,
 * when we die, or at a deadline. Write nothing meanwhile: standard error may be among the frozen.
 */
#pragma once

#include "filesystems.h"

#define FREEZE_LIMIT_MS 10000

struct freeze {
	const struct filesystems *filesystems;
	pid_t guard;
	int socket;
	unsigned int count;	     /* of those that have been tried */
	int errors[FILESYSTEMS_MAX]; /* 0 if we froze it; EBUSY if another had */
};

/* Before any thread is started. Call freeze_end() whether or not it fails. */
int freeze_begin(struct freeze *freeze, const struct filesystems *filesystems, struct fault *fault);
/* Fails if the freeze did not last until now. */
int freeze_end(struct freeze *freeze, struct fault *fault);
