/* Who may open a front end's device node or socket. */
#pragma once

#include "frontend.h"

/* Applies the owner, group and mode of @config to @path, without following a link. */
int access_apply(const char *path, const struct frontend_config *config, struct fault *fault);
