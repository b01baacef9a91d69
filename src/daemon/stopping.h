/* Letting go of every volume when the daemon stops, within a bound. */
#pragma once

#include "daemon.h"

/*
 * Does what daemon.stopping says. Returns false if something is still at work, which the end of
 * the process then cuts off as a crash would.
 */
bool stopping_release_volumes(struct daemon *daemon);
