/* Finding the kernel's files by a pattern. */
#pragma once

#include <glob.h>
#include <stdbool.h>

#include "blockdev/sysfs.h"

/* Whether any path matches. @matches may be NULL; otherwise the caller always calls globfree(). */
bool sysfs_find(glob_t *matches, const char *format, ...) __attribute__((format(printf, 2, 3)));
