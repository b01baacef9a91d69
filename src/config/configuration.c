/* Finding the configuration's files, and layering its sections under a volume's own options. */
#include "config/configuration.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "option_table.h"
#include "sections.h"

#define EVERY_SCOPE (OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT)

static int read_file(struct configuration *configuration, const char *path, struct fault *fault)
{
	struct stat status;

	/* A link that leads nowhere is an error, but a file that was just forgotten is none. */
	if (lstat(path, &status) < 0 && errno == ENOENT)
		return 0;
	if (stat(path, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
		return fault_set(fault, FAULT_USAGE, "%s is not a regular file; move it away",
				 path);
	return sections_read(configuration, path, fault);
}

static int is_configuration_file(const struct dirent *entry)
{
	return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

static int read_directory(struct configuration *configuration, struct fault *fault)
{
	const char *parent = configuration->directories.config;
	char path[PATH_MAX];
	struct dirent **entries;
	int error = 0;

	text_format(path, sizeof(path), "%s/conf.d", parent);
	int count = scandir(path, &entries, is_configuration_file, alphasort);

	if (count < 0)
		return errno == ENOENT ? 0
				       : fault_set(fault, FAULT_USAGE, "cannot read %s: %m", path);
	for (int i = 0; i < count; i++) {
		text_format(path, sizeof(path), "%s/conf.d/%s", parent, entries[i]->d_name);
		if (!error)
			error = read_file(configuration, path, fault);
		free(entries[i]);
	}
	free(entries);
	return error;
}

int configuration_load(const struct directories *directories, struct configuration **configuration,
		       struct fault *fault)
{
	struct configuration *loaded = calloc(1, sizeof(*loaded));
	char path[PATH_MAX];

	if (!loaded)
		return fault_out_of_memory(fault);
	loaded->directories = *directories;
	loaded->daemon.log_level = LOG_LEVEL_INFO;
	loaded->volume_index = json_object();
	loaded->target_index = json_object();
	loaded->files = json_object();
	text_format(path, sizeof(path), "%s/iser-attach.conf", directories->config);
	int error = read_file(loaded, path, fault);

	if (!error)
		error = read_directory(loaded, fault);
	if (error)
		configuration_free(loaded);
	else
		*configuration = loaded;
	return error;
}

static void free_sections(struct section_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		json_decref(list->items[i].options);
	free(list->items);
}

void configuration_free(struct configuration *configuration)
{
	if (!configuration)
		return;
	free_sections(&configuration->defaults);
	free_sections(&configuration->targets);
	free_sections(&configuration->volumes);
	json_decref(configuration->volume_index);
	json_decref(configuration->target_index);
	json_decref(configuration->files);
	free(configuration);
}

const struct daemon_settings *configuration_daemon(const struct configuration *configuration)
{
	return &configuration->daemon;
}

static int apply_section(const struct section *section, unsigned int scopes,
			 struct attach_options *options, struct fault *fault)
{
	uint64_t given = options->given;
	const char *key;
	json_t *value;

	json_object_foreach(section->options, key, value) {
		const struct option_row *row = option_row_find(key);

		if (!(row->info.scope & scopes) || (given & option_family_bits(row)))
			continue;
		if (option_set_json(options, key, value, fault))
			return fault_prefix(fault, "%s:%u", section->place.file,
					    section->place.line);
	}
	return 0;
}

/* What is set first stays, so the last section that was read goes first. */
static int apply(const struct configuration *configuration, unsigned int scopes,
		 struct attach_options *options, struct fault *fault)
{
	const json_t *places =
		sections_of_target(configuration, options->volume.target.iscsi.target_name);
	int error = 0;

	for (size_t i = json_array_size(places); !error && i-- > 0;)
		error = apply_section(
			&configuration->targets
				 .items[json_integer_value(json_array_get(places, i))],
			scopes, options, fault);
	for (size_t i = configuration->defaults.count; !error && i-- > 0;)
		error = apply_section(&configuration->defaults.items[i], scopes, options, fault);
	return error;
}

int configuration_apply(const struct configuration *configuration, struct attach_options *options,
			struct fault *fault)
{
	return apply(configuration, EVERY_SCOPE, options, fault);
}

int configuration_apply_login(const struct configuration *configuration,
			      struct attach_options *options, struct fault *fault)
{
	return apply(configuration, OPTION_LOGIN, options, fault);
}

size_t configuration_volume_count(const struct configuration *configuration)
{
	return configuration->volumes.count;
}

const struct configured_volume *configuration_volume_at(const struct configuration *configuration,
							size_t index)
{
	return &configuration->volumes.items[index].place;
}

const struct configured_volume *configuration_volume_find(const struct configuration *configuration,
							  const char *name)
{
	const json_t *index = json_object_get(configuration->volume_index, name);

	return index ? configuration_volume_at(configuration, (size_t)json_integer_value(index))
		     : NULL;
}

static int gather(const struct configuration *configuration, const struct configured_volume *volume,
		  struct attach_options *options, struct fault *fault)
{
	attach_options_init(options);
	int error = apply_section((const struct section *)volume, EVERY_SCOPE, options, fault);

	return error ? error : configuration_apply(configuration, options, fault);
}

int configuration_volume_options(const struct configuration *configuration,
				 const struct configured_volume *volume,
				 struct attach_options *options, struct fault *fault)
{
	int error = gather(configuration, volume, options, fault);

	if (!error && attach_options_finish(options, &configuration->directories, fault))
		error = fault_prefix(fault, "%s:%u", volume->file, volume->line);
	return error;
}

bool configuration_volume_is_automatic(const struct configuration *configuration,
				       const struct configured_volume *volume)
{
	struct attach_options options;
	struct fault ignored;

	gather(configuration, volume, &options, &ignored);

	char standby[PATH_MAX];

	text_format(standby, sizeof(standby), STANDBY_FILE_FORMAT, configuration->directories.state,
		    volume->name);

	bool is_automatic = options.startup == STARTUP_AUTOMATIC && access(standby, F_OK) < 0;

	explicit_bzero(&options, sizeof(options));
	return is_automatic;
}

/* A volume's name has nothing that a label would need escaped. */
void configuration_print_absences(const struct configuration *configuration, const json_t *attached,
				  FILE *stream)
{
	const char *heading =
		"# HELP iser_attach_volume_absent 1 if it should be attached at boot, and is not "
		"attached.\n# TYPE iser_attach_volume_absent gauge\n";

	for (size_t i = 0; i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (!configuration_volume_is_automatic(configuration, volume))
			continue;
		fprintf(stream, "%siser_attach_volume_absent{volume=\"%s\"} %d\n", heading,
			volume->name, !json_object_get(attached, volume->name));
		heading = "";
	}
}
