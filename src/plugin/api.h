/* Docker's volume plugin protocol, which Podman speaks too, apart from HTTP. */
#pragma once

#include <jansson.h>

#include "config/directories.h"

#define API_REQUEST_BYTES_MAX 65536U

/* Any thread; blocks. Returns the reply to @body at @path, or NULL with @fault. */
json_t *api_call(const struct directories *directories, const char *path, const char *body,
		 size_t body_bytes, struct fault *fault);
