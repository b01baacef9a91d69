/* Reading a file in libconfig's syntax without meeting the library's traps. */
#pragma once

#include <libconfig.h>

#include "base/fault.h"

/* Every number arrives as a string. On success the caller calls config_destroy(). */
int syntax_read(const char *path, config_t *tree, struct fault *fault);
