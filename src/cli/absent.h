/* Configured volumes that the daemon does not have. */
#pragma once

#include "command.h"

/*
 * Adds to the array @volumes, with the state "absent", those that should be attached at boot; with
 * @takes_manual, the others too, as "manual". With @name, only that one. One whose options cannot
 * be read is "failed".
 */
int absent_add(const struct invocation *invocation, const char *name, bool takes_manual,
	       json_t *volumes, struct fault *fault);
