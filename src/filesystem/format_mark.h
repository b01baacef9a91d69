/*
 * A block near the end of a disk that says that it was found blank, and that mkfs has not finished.
 * It is on the disk itself because the next try may be on another host. docs/reference/formats.md
 * has it.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* False also if it cannot be read. */
bool format_mark_is_set(const char *device, const char *serial);
int format_mark_set(const char *device, const char *serial, struct fault *fault);
/* Does nothing if mkfs has used the block. */
int format_mark_clear(const char *device, const char *serial, struct fault *fault);

/* mkfs.xfs writes its signature first, with a flag that it clears last. mke2fs writes it last. */
bool xfs_is_unfinished(const char *device);
