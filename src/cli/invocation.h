/* What the commands share beyond command.h: the configuration, and options from it. */
#pragma once

#include "command.h"
#include "config/configuration.h"

/* Read once, and kept until the process ends. */
int invocation_configuration(const struct invocation *invocation,
			     const struct configuration **configuration, struct fault *fault);

/* As invocation_options() for a command's own process, but for another target at @url's portal. */
int invocation_target_options(const struct invocation *invocation, const char *url,
			      const char *target_name, struct attach_options *options,
			      struct fault *fault);
