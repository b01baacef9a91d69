/* GET /metrics over HTTP, on a thread of its own. */
#pragma once

#include "daemon.h"

int metrics_listener_new(struct daemon *daemon, const struct portal *portal,
			 struct metrics_listener **result, struct fault *fault);
void metrics_listener_free(struct metrics_listener *listener);
