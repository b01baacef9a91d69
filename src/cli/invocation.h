/* What the commands share beyond command.h: the configuration, and logins made for a lookup. */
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

/* If @fault says "not found", asks discovery for the name that was meant. Returns its errno. */
int explain_missing_target(struct engine *engine, const struct attach_options *options,
			   struct fault *fault);
