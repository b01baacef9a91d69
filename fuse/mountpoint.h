/* The mount on DIRECTORY/NAME, and the placeholder that lies under it. These calls block. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/fault.h"

struct mountpoint {
	bool read_only;
	bool allow_others;
	bool made_directory;
	char path[PATH_MAX]; /* with the directory's links resolved, as the mount table has it */
};

/*
 * Set @read_only and @allow_others. Replaces a dead mount of ours, and refuses anything else that
 * is there. Returns a non-blocking /dev/fuse descriptor, or a negative errno.
 */
int mountpoint_mount(struct mountpoint *point, const char *directory, const char *name,
		     struct fault *fault);

/* Call it after closing the descriptor. Takes away only what is ours. */
int mountpoint_remove(const struct mountpoint *point, bool keeps_placeholder, struct fault *fault);

/* The same for one that a dead process has left, if there is any. */
void mountpoint_tidy(const char *directory, const char *name);

/* For root. */
int mountpoint_make_writable(struct mountpoint *point, struct fault *fault);
