/*
 * Which of a volume's portals were proved to lead to its disk, and which to another with the same
 * identity. It is kept through boots, so that the wrong one cannot win by answering first.
 */
#pragma once

#include <limits.h>

#include "volume/volume.h"

struct path_verdicts {
	char path[PATH_MAX]; /* empty if there is nothing to keep */
	unsigned int portal_count;
	struct known_paths known;
};

/* These block. A file that cannot be read or written is logged. */
void path_verdicts_load(struct path_verdicts *verdicts, const char *state_directory,
			const struct volume_options *options, const char *name);
void path_verdicts_save(struct path_verdicts *verdicts, const struct known_paths *now,
			const char *name);
