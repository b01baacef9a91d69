/* Asking the daemon about a volume, or about all of them. */
#pragma once

#include "command.h"

/* Adds to @request, which may be NULL, the volume that the user called @volume. */
int request_name_volume(json_t *request, const char *volume, struct fault *fault);

/*
 * Sends @request, and takes its reference. With @volume it is about that one. With NULL it is
 * about all, and the result is an empty array when no daemon runs. A daemon is never started just
 * to say that it has nothing.
 */
int request_send(json_t *request, const char *volume, json_t **result, struct fault *fault);

/* The fault for a volume when no daemon runs. */
int request_no_such_volume(const char *volume, struct fault *fault);
