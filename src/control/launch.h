/* Starting the daemon when nothing else has. */
#pragma once

#include <stdbool.h>

#include "config/directories.h"

/* Whether an earlier daemon left volumes that nothing now serves. */
bool launch_is_needed(const struct directories *directories);

/* Returns once a daemon is ready, or another process is found to be starting or stopping one. */
int launch_daemon(const struct directories *directories, struct fault *fault);
