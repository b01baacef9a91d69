/* Reading and writing the plugin's files of volumes. */
#include "metadata.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/text.h"

#define VERSION 1
#define DIRECTORY "%s/plugin"
#define SUFFIX ".json"
#define FILE_BYTES_MAX (4 * MIB)

static const char *path_of(const struct directories *directories, const char *name,
			   char path[PATH_MAX])
{
	text_format(path, PATH_MAX, DIRECTORY "/%s" SUFFIX, directories->state, name);
	return path;
}

static int unpack(json_t *root, const char *path, struct plugin_metadata *metadata,
		  struct fault *fault)
{
	metadata->options = json_incref(json_object_get(root, "options"));
	metadata->users = json_incref(json_object_get(root, "users"));
	metadata->disk = json_incref(json_object_get(root, "disk"));
	metadata->attached = json_is_true(json_object_get(root, "attached"));
	if (!json_is_object(metadata->options) || !json_is_object(metadata->users) ||
	    (metadata->disk && !json_is_string(metadata->disk)))
		return fault_set(fault, FAULT_IO,
				 "%s is damaged; delete it and create the volume again, which "
				 "leaves the LUN's data as it is",
				 path);
	return 0;
}

int plugin_metadata_load(const struct directories *directories, const char *name,
			 struct plugin_metadata *metadata, struct fault *fault)
{
	char path[PATH_MAX];
	json_t *root;
	int error = json_file_load(path_of(directories, name, path), FILE_BYTES_MAX, VERSION, &root,
				   fault);

	*metadata = (struct plugin_metadata){ 0 };
	text_copy(metadata->name, sizeof(metadata->name), name);
	if (error == -ENOENT)
		return fault_set(fault, FAULT_NOT_FOUND, "no such volume");
	if (error && error != JSON_FILE_DAMAGED)
		return error;
	error = unpack(root, path, metadata, fault);
	json_decref(root);
	return error;
}

void plugin_metadata_release(struct plugin_metadata *metadata)
{
	json_decref(metadata->options);
	json_decref(metadata->users);
	json_decref(metadata->disk);
}

int plugin_metadata_save(const struct directories *directories,
			 const struct plugin_metadata *metadata, struct fault *fault)
{
	char path[PATH_MAX];

	text_format(path, sizeof(path), DIRECTORY, directories->state);

	int error = file_make_directory(path, 0700, fault);

	if (error)
		return error;
	return json_file_write(path_of(directories, metadata->name, path), 0600,
			       json_pack("{si sO sO sO* sb}", "version", VERSION, "options",
					 metadata->options, "users", metadata->users, "disk",
					 metadata->disk, "attached", metadata->attached),
			       JSON_FILE_SYNCED, fault);
}

int plugin_metadata_delete(const struct directories *directories, const char *name,
			   struct fault *fault)
{
	char path[PATH_MAX];
	int removed = file_remove(path_of(directories, name, path), fault);

	return MIN(removed, 0);
}

json_t *plugin_metadata_names(const struct directories *directories, struct fault *fault)
{
	struct dirent **entries = NULL;
	char path[PATH_MAX];
	json_t *names;
	int count;

	text_format(path, sizeof(path), DIRECTORY, directories->state);
	count = scandir(path, &entries, NULL, alphasort);
	if (count < 0 && errno != ENOENT) {
		fault_set(fault, FAULT_IO, "cannot list %s: %s", path, strerror(errno));
		return NULL;
	}
	names = json_array();
	for (int i = 0; i < count; i++) {
		char *name = entries[i]->d_name, *suffix = strrchr(name, '.');
		struct fault unused;

		if (suffix && !strcmp(suffix, SUFFIX)) {
			*suffix = '\0';
			if (!volume_name_check(name, &unused))
				json_array_append_new(names, json_string(name));
		}
		free(entries[i]);
	}
	free(entries);
	if (!names)
		fault_out_of_memory(fault);
	return names;
}
