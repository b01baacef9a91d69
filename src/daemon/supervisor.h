/* The small parent process that brings the serving one back after a crash. */
#pragma once

#include "instance.h"

/* Returns an exit code once the daemon is to stop. */
int supervisor_run(struct instance *instance);
