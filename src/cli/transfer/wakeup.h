/* How a command's main thread sleeps until a worker has news, or a signal asks it to stop. */
#pragma once

#include <stdint.h>

#include "base/fault.h"

/* From now on SIGINT, SIGTERM and SIGHUP interrupt blocking calls instead of ending the process. */
void wakeup_catch_signals(void);
/* The signal that asked us to stop, or 0. */
int wakeup_signal(void);

/* Any thread. */
void wakeup_post(void);
/* Returns after a post or a signal, at @deadline_ns of monotonic_ns(), or sooner. */
void wakeup_wait(uint64_t deadline_ns);

/*
 * Returns a command's @result, unless a signal made it fail. Then it prints @fault and dies of that
 * signal, which is how a shell knows to stop a loop as well.
 */
int wakeup_conclude(int result, const struct fault *fault);
