/* A volume's options: those of an attachment, and the few that are about its filesystem. */
#pragma once

#include "config/options.h"
#include "filesystem/formatting.h"

#define MOUNT_OPTIONS_SIZE 1024

/* Holds secrets. */
struct volume_settings {
	struct attach_options attach;
	char filesystem[FILESYSTEM_TYPE_SIZE]; /* empty for whichever is there */
	enum formatting formatting;
	char mount_options[MOUNT_OPTIONS_SIZE];
	/* Of the filesystem's top directory, not the device. FRONTEND_DEFAULT_* if unset. */
	uid_t owner;
	gid_t group;
	mode_t mode;
};

/* Reads the configuration and any secret file, but asks no target. */
int volume_settings_read(const struct directories *directories, const char *name, json_t *options,
			 struct volume_settings *settings, struct fault *fault);
