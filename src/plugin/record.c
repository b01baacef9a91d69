/* Reading and writing the plugin's files of volumes. */
#include "record.h"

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

static int unpack(json_t *root, const char *path, struct plugin_record *record, struct fault *fault)
{
	json_int_t version = json_integer_value(json_object_get(root, "version"));

	if (version > VERSION)
		return fault_set(fault, FAULT_USAGE,
				 "%s was written by a later release; upgrade iser-attach", path);
	record->options = json_incref(json_object_get(root, "options"));
	record->users = json_incref(json_object_get(root, "users"));
	record->disk = json_incref(json_object_get(root, "disk"));
	record->attached = json_is_true(json_object_get(root, "attached"));
	if (version != VERSION || !json_is_object(record->options) ||
	    !json_is_object(record->users) || (record->disk && !json_is_string(record->disk)))
		return fault_set(fault, FAULT_IO,
				 "%s is damaged; delete it and create the volume again, which "
				 "leaves the LUN's data as it is",
				 path);
	return 0;
}

int plugin_record_load(const struct directories *directories, const char *name,
		       struct plugin_record *record, struct fault *fault)
{
	char path[PATH_MAX];
	json_t *root;
	int error = json_file_read(path_of(directories, name, path), FILE_BYTES_MAX, &root, fault);

	*record = (struct plugin_record){ 0 };
	text_copy(record->name, sizeof(record->name), name);
	if (error == -ENOENT)
		return fault_set(fault, FAULT_NOT_FOUND, "no such volume");
	if (error && error != -EBADMSG)
		return error;
	error = unpack(root, path, record, fault);
	json_decref(root);
	return error;
}

void plugin_record_release(struct plugin_record *record)
{
	json_decref(record->options);
	json_decref(record->users);
	json_decref(record->disk);
}

int plugin_record_save(const struct directories *directories, const struct plugin_record *record,
		       struct fault *fault)
{
	char path[PATH_MAX];

	text_format(path, sizeof(path), DIRECTORY, directories->state);

	int error = file_make_directory(path, 0700, fault);

	if (error)
		return error;
	return json_file_write(path_of(directories, record->name, path), 0600,
			       json_pack("{si sO sO sO* sb}", "version", VERSION, "options",
					 record->options, "users", record->users, "disk",
					 record->disk, "attached", record->attached),
			       JSON_FILE_SYNCED, fault);
}

int plugin_record_delete(const struct directories *directories, const char *name,
			 struct fault *fault)
{
	char path[PATH_MAX];
	int removed = file_remove(path_of(directories, name, path), fault);

	return MIN(removed, 0);
}

json_t *plugin_record_names(const struct directories *directories, struct fault *fault)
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
