/* The gRPC server. */
#pragma once

#include "call.h"

/* Listens on each of @sockets, which ends with NULL. Calls are served on threads of their own. */
int server_start(const struct driver *driver, const char *const *sockets, struct fault *fault);
