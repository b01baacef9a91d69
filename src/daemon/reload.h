/* Bringing the daemon in line with its configuration, at start and on a reload. */
#pragma once

#include "daemon.h"

/* Adds the volumes that it lists, and changes none that was taken over. */
void reload_at_start(struct daemon *daemon, const struct configuration *configuration);
