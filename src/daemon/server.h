/* The process that serves I/O and requests. */
#pragma once

#include "instance.h"

/* Returns its exit status, having been forked by @supervisor. */
int server_run(struct instance *instance, pid_t supervisor);
