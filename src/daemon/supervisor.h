/* The small parent process that brings the serving one back after a crash. */
#pragma once

#include <signal.h>

#include "instance.h"

/* The signals that both processes keep blocked, and take one at a time. */
void supervisor_signals(sigset_t *signals);

/* Returns an exit code once the daemon is to stop. */
int supervisor_run(struct instance *instance);

/* Whether @program runs at all, asked before any volume is handed over to it. */
int supervisor_check_program(const char *program, struct fault *fault);
