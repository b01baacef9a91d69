/* Letting go of every volume when the daemon stops, within a bound. */
#pragma once

#include "daemon.h"

/* Unmounting comes before the daemon stops, and must not wait for ever on a dead target. */
void stopping_expect_power_off(struct daemon *daemon);

/*
 * Does what daemon.stopping says. Returns false if something is still at work, which the end of
 * the process then cuts off as a crash would.
 */
bool stopping_release_volumes(struct daemon *daemon);
