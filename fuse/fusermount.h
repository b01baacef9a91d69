/* Mounting and unmounting for users other than root, through the fusermount3 program. */
#pragma once

#include "base/fault.h"

/* Returns the mount's /dev/fuse descriptor, or a negative errno. */
int fusermount_mount(const char *path, const char *options, struct fault *fault);
int fusermount_unmount(const char *path, struct fault *fault);
