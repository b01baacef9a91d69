/* The client side of the daemon's socket (docs/control-socket.md). These calls block. */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

/* Returned, with FAULT_NOT_FOUND, when no daemon runs and none was to be started. */
#define CONTROL_NOT_RUNNING (-ESRCH)

enum control_starting {
	CONTROL_START,
	/* Only if an earlier daemon left volumes to take over, so that `list` starts nothing. */
	CONTROL_START_IF_NEEDED,
	CONTROL_START_NEVER,
};

/*
 * Sends one request, such as json_pack("{ss ss}", "command", "detach", "volume", name), and takes
 * its reference; NULL counts as out of memory. The version is added here. The reply's warnings go
 * to log_warning(), and its error becomes @fault. The caller releases *@result; @result may be
 * NULL. A request that a restart cuts off is sent again. `restart` returns once the new daemon
 * serves the volumes, and `shutdown` once the daemon has gone. Any thread, several at once.
 */
int control_call(json_t *request, enum control_starting starting, json_t **result,
		 struct fault *fault);

struct attach_options;

/* Has the daemon, started if need be, attach finished @options. *@volumes is an array. */
int control_attach(const struct attach_options *options, bool persist, json_t **volumes,
		   struct fault *fault);

/* @item is borrowed. Returns false to end the stream. */
typedef bool control_item_handler(void *context, json_t *item);

/*
 * For `events` with "follow". Returns 0 when @handler ends the stream or the daemon shuts down.
 * After a restart it goes on with the new daemon's events.
 */
int control_stream(json_t *request, enum control_starting starting, control_item_handler *handler,
		   void *context, struct fault *fault);
