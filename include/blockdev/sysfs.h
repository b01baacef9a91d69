/* The kernel's one-line files, in /sys and /proc. */
#pragma once

#include <limits.h>

#define SYSFS_LINE_SIZE PATH_MAX /* some hold a path */

/* The first line of the file, or "" if it cannot be read. Returns @line. */
const char *sysfs_read(char line[SYSFS_LINE_SIZE], const char *format, ...)
	__attribute__((format(printf, 2, 3)));
