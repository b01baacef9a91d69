/* A loaded configuration, and the reading of one file's sections into it. */
#pragma once

#include "config/configuration.h"

#define CONFIGURATION_VERSION 1

/* `defaults`, or an element of `targets` or `volumes`. */
struct section {
	struct configured_volume place; /* first; only a volume has a name */
	char target[ISCSI_NAME_SIZE];	/* only an element of `targets` has one */
	json_t *options;
};

struct section_list {
	struct section *items;
	size_t count;
	size_t capacity;
};

struct configuration {
	struct directories directories;
	struct daemon_settings daemon;
	struct section_list defaults;
	struct section_list targets;
	struct section_list volumes;
	json_t *volume_index; /* from a name to its place in @volumes */
	json_t *target_index; /* from a name, in lower case, to its places in @targets */
	json_t *files;	      /* from each file's path to its number of sections */
};

/* The array in target_index for @name, or NULL. */
json_t *sections_of_target(const struct configuration *configuration, const char *name);

int sections_read(struct configuration *configuration, const char *path, struct fault *fault);
