/* This host's initiator name. */
#pragma once

#include <limits.h>

#include "base/fault.h"
#include "iscsi/settings.h"

struct initiator_name {
	char name[ISCSI_NAME_SIZE];
	char file[PATH_MAX]; /* where it is kept */
};

/* Reads a file in the format of initiatorname.iscsi. -ENOENT if it is absent or holds no name. */
int initiator_name_read(const char *path, struct initiator_name *name, struct fault *fault);

/*
 * The first name in initiatorname.iscsi of @config_directory, of @state_directory and of
 * /etc/iscsi. With none, makes one and keeps it in @state_directory. A file that cannot be read is
 * an error.
 */
int initiator_name_find(const char *config_directory, const char *state_directory,
			struct initiator_name *name, struct fault *fault);
