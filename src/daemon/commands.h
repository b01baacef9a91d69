/* The commands of docs/reference/control-socket.md. Each sets request.result, or fails. */
#pragma once

#include "daemon.h"

/* How long a client may leave a reply unread. */
#define REPLY_TIMEOUT_MS 10000

/* Checks the version, the command and its fields, and runs it. */
int command_dispatch(struct request *request, struct fault *fault);

int serve_attach(struct request *request, struct fault *fault);
int serve_detach(struct request *request, struct fault *fault);
int serve_snapshot(struct request *request, struct fault *fault);
int serve_reload(struct request *request, struct fault *fault);
int serve_set(struct request *request, struct fault *fault);
int serve_path(struct request *request, struct fault *fault);
int serve_add_path(struct request *request, struct fault *fault);
int serve_remove_path(struct request *request, struct fault *fault);
