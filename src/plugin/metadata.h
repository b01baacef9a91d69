/* What the plugin remembers of a volume: one small JSON file, replaced atomically. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "config/directories.h"
#include "input/name.h"

struct plugin_metadata {
	char name[VOLUME_NAME_SIZE];
	json_t *options; /* an object of strings, as the engine gave them */
	json_t *users;	 /* from each mount ID to its count; `true` stands for 1 */
	json_t *disk;	 /* its identity, once it has been mounted; else NULL */
	/* We may have it attached. Otherwise an attachment of its name is someone else's. */
	bool attached;
};

/* FAULT_NOT_FOUND if there is no such volume. @name has been checked. Release even on an error. */
int plugin_metadata_load(const struct directories *directories, const char *name,
			 struct plugin_metadata *metadata, struct fault *fault);
void plugin_metadata_release(struct plugin_metadata *metadata);

int plugin_metadata_save(const struct directories *directories,
			 const struct plugin_metadata *metadata, struct fault *fault);
int plugin_metadata_delete(const struct directories *directories, const char *name,
			   struct fault *fault);

/* An array of every volume's name, in order. NULL if they cannot be listed. */
json_t *plugin_metadata_names(const struct directories *directories, struct fault *fault);
