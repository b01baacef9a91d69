/* Looking at a disk, formatting it, and mounting it. These calls block. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define FILESYSTEM_TYPE_SIZE 32

/*
 * Gives the type of the filesystem on @device, or "" if the device is blank. Anything else is an
 * error: a partition table, another signature, data that nothing recognises, or a failed read.
 */
int filesystem_probe(const char *device, char type[FILESYSTEM_TYPE_SIZE], struct fault *fault);

int filesystem_make(const char *device, const char *type, struct fault *fault);

/* These two make and remove @directory, so that nothing can be written under it by mistake. */
int filesystem_mount(const char *device, const char *directory, const char *type,
		     const char *options, struct fault *fault);
int filesystem_unmount(const char *directory, struct fault *fault);

bool filesystem_is_mounted(const char *directory);
