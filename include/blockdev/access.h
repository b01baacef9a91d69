/* Who may open a front end's device node or socket. */
#pragma once

#include "base/socket_file.h"
#include "frontend.h"

/* Applies the owner, group and mode of @config to @path, without following a link. */
int access_apply(const char *path, const struct frontend_config *config, struct fault *fault);

/* Listens at the location of @config, with that access. */
int access_open_socket(struct socket_file *file, const struct frontend_config *config,
		       struct fault *fault);
