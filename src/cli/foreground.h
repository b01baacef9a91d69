/* attach --foreground: serving volumes in this process. */
#pragma once

#include "config/options.h"

/* Prints the paths once all are usable, and returns when a signal has had them detached. */
int foreground_serve(const struct attach_options *options, const struct directories *directories,
		     bool json, struct fault *fault);
