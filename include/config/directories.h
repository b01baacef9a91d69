/* Where configuration, state and sockets are kept. */
#pragma once

#include <limits.h>

#include "base/fault.h"

/* Absolute. Each leaves room for a file name or two within PATH_MAX. */
#define DIRECTORY_PATH_SIZE (PATH_MAX - 1024)

struct directories {
	char config[DIRECTORY_PATH_SIZE];
	char state[DIRECTORY_PATH_SIZE];
	char runtime[DIRECTORY_PATH_SIZE];
};

/*
 * From ISER_ATTACH_CONFIG_DIR, _STATE_DIR and _RUNTIME_DIR; else the system's for root, and the XDG
 * ones for others. With no XDG_RUNTIME_DIR the runtime directory is "run" in the state directory.
 * Creates nothing.
 */
int directories_find(struct directories *directories, struct fault *fault);

/* Puts the working directory, or the home directory for "~/", before a relative @path. */
int path_make_absolute(const char *path, char absolute[PATH_MAX], struct fault *fault);
