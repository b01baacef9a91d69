/* What both ends of the control socket share: its address, and lines of JSON with deadlines. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/fault.h"

#define CONTROL_VERSION 1
#define CONTROL_SOCKET_NAME "control.sock"
#define CONTROL_NO_TIMEOUT (-1)

/* Zero it and set @fd. */
struct channel {
	int fd;
	char *buffer;
	size_t length;
	size_t capacity;
};

/* Each returns a descriptor, or the system's own errno, negated. */
int channel_connect(const char *runtime_directory);
/* To another server that speaks lines of JSON. */
int channel_connect_to(const char *directory, const char *name);
/* Replaces any socket that is there. Only its owner may connect. */
int channel_listen(const char *runtime_directory);

/* Whether the other end is this user or root. */
bool channel_peer_is_trusted(const struct channel *channel);

/*
 * The next object. -ECONNRESET if the connection ended before any of it, -ETIMEDOUT, and -EINVAL
 * for what is too long or is no JSON object. A last line needs no newline.
 */
int channel_receive(struct channel *channel, size_t limit_bytes, int timeout_ms, json_t **message,
		    struct fault *fault);

/* Adds the version to @message. Returns 0 or a negative errno. */
int channel_send(struct channel *channel, json_t *message, int timeout_ms);

/* A fault as the "error" of a reply, and back again. The second is false if @reply has none. */
json_t *channel_error_reply(const struct fault *fault);
bool channel_reply_is_error(json_t *reply, struct fault *fault);

/* Replies with @fault if that needs no waiting, and closes. */
void channel_refuse(struct channel *channel, const struct fault *fault);

/* Closes the descriptor and wipes the buffer, which may have held secrets. */
void channel_close(struct channel *channel);
