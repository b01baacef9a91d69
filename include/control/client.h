/* The client side of the daemon's socket (docs/reference/control-socket.md). These calls block. */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"
#include "control/channel.h"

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

enum control_attach_flag {
	CONTROL_PERSIST = 1 << 0,
	CONTROL_UPDATE = 1 << 1,
	CONTROL_DRY_RUN = 1 << 2,  /* which may give CONTROL_NOT_RUNNING */
	CONTROL_NO_START = 1 << 3, /* and so may this */
};

/* Has the daemon, started if need be, attach finished @options. *@volumes is an array. */
int control_attach(const struct attach_options *options, unsigned int flags, json_t **volumes,
		   struct fault *fault);

/* For json_pack()'s "o*": a field is left out unless it is set, for a daemon that is too old. */
static inline json_t *control_if_set(bool is_set)
{
	return is_set ? json_true() : NULL;
}

/*
 * Begins an exchange of several messages, which a restart of the daemon ends. An error closes
 * @channel. @request is only borrowed.
 */
int control_begin(json_t *request, struct channel *channel, struct fault *fault);
/* Takes the reference to @message. -ECONNRESET if the daemon has gone. */
int control_continue(struct channel *channel, json_t *message, json_t **result,
		     struct fault *fault);

/* @item is borrowed. Returns false to end the stream. */
typedef bool control_item_handler(void *context, json_t *item);

/*
 * For `events` with "follow". Returns 0 when @handler ends the stream or the daemon shuts down.
 * After a restart it goes on with the new daemon's events.
 */
int control_stream(json_t *request, enum control_starting starting, control_item_handler *handler,
		   void *context, struct fault *fault);
