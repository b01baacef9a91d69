/* Mounting, unmounting, and what the mount table says. These calls block. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "filesystem/filesystem.h"

/* These two make and remove @directory, so that nothing can be written under it by mistake. */
int filesystem_mount(const char *device, const char *directory, const char *type,
		     const char *options, struct fault *fault);
int filesystem_unmount(const char *directory, struct fault *fault);

/* Shows a directory or a node at @target, which exists. It is never writable there for a moment. */
int filesystem_bind(const char *source, const char *target, bool read_only, struct fault *fault);

struct mount_entry {
	char path[PATH_MAX];
	char type[FILESYSTEM_TYPE_SIZE];
	dev_t device; /* what holds the filesystem, or what the node stands for */
	bool is_node; /* a block device's node is bound there */
	bool is_read_only;
	bool refuses_writes; /* the filesystem itself, at every one of its mounts */
};

/* These never ask the filesystem, which may hang, or have shut down and fail every question. */
bool filesystem_find_mount(const char *path, struct mount_entry *entry);
bool filesystem_is_mounted(const char *path);
/*
 * Finds a mount of @device or of its node, other than the one at @other_than (which may be NULL).
 * Prefers a writable one.
 */
bool filesystem_find_mount_of(dev_t device, const char *other_than, struct mount_entry *entry);
