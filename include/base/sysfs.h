/* The kernel's one-line files, in /sys and /proc. */
#pragma once

#include <glob.h>
#include <limits.h>
#include <stdbool.h>

#define SYSFS_LINE_SIZE PATH_MAX /* some hold a path */

/* The first line of the file, or "" if it cannot be read. Returns @line. */
const char *sysfs_read(char line[SYSFS_LINE_SIZE], const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Whether any path matches. @matches may be NULL; otherwise the caller always calls globfree(). */
bool sysfs_find(glob_t *matches, const char *format, ...) __attribute__((format(printf, 2, 3)));
