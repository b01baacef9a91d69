/* Applying the `daemon` section of the configuration. */
#pragma once

#include "daemon.h"

/* Changes only what differs from the last call. An error changes nothing. */
int settings_apply(struct daemon *daemon, const struct daemon_settings *settings,
		   struct fault *fault);

const char *settings_cdi_directory(const struct daemon_settings *settings);
