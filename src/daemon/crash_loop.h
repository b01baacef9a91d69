/*
 * Which volumes were being attached when the serving process crashed. One that crashes it every
 * time would otherwise keep it from ever serving the others. The list is in memory that the
 * supervisor shares with each serving process, so it lasts until the next restart.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* In the supervisor, before it forks. Without the memory, nothing is counted. */
void crash_loop_init(void);
/* In the supervisor, once the serving process has ended. */
void crash_loop_count(bool has_crashed);

/* Calls @attempt and returns its result, unless it has crashed the daemon too often. */
int crash_loop_guard(const char *name, int (*attempt)(void *context, struct fault *fault),
		     void *context, struct fault *fault);

/* The volume has gone, and its name may next stand for another. */
void crash_loop_forget(const char *name);
