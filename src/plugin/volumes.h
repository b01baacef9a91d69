/*
 * A container volume's life. These calls block; two of them never run at once for one name, which
 * has been checked. Each is safe to repeat, since engines retry.
 */
#pragma once

#include "metadata.h"

#define VOLUME_USERS_MAX 4096

struct volume_call {
	const struct directories *directories;
	const char *name;
	json_t *options;  /* for create: an object, or NULL */
	const char *user; /* for mount and unmount */
};

int plugin_volume_create(const struct volume_call *call, struct fault *fault);
int plugin_volume_remove(const struct volume_call *call, struct fault *fault);
int plugin_volume_mount(const struct volume_call *call, struct fault *fault);
int plugin_volume_unmount(const struct volume_call *call, struct fault *fault);

/* Where it is when it is mounted. Returns @path. */
const char *plugin_volume_directory(const struct directories *directories, const char *name,
				    char path[PATH_MAX]);
