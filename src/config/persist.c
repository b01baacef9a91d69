/* Adding a volume to the configuration, and taking it out again. */
#include <dirent.h>
#include <libconfig.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "input/secret.h"
#include "option_table.h"
#include "sections.h"

/* No volume's name has this, so one's secrets are never taken for another's. */
#define SECRET_NAME_SEPARATOR '@'

static int find_own_file(const struct configuration *configuration, const char *name,
			 char path[PATH_MAX], struct fault *fault)
{
	const struct configured_volume *volume = configuration_volume_find(configuration, name);
	int error = volume_name_check(name, fault);

	if (error)
		return error;
	text_format(path, PATH_MAX, "%s/conf.d/volume-%s.conf", configuration->directories.config,
		    name);
	if (volume && strcmp(volume->file, path) != 0)
		return fault_set(fault, FAULT_USAGE,
				 "'%s' is defined at %s:%u; change or remove it there", name,
				 volume->file, volume->line);
	if (json_integer_value(json_object_get(configuration->files, path)) > (volume ? 1 : 0))
		return fault_set(fault, FAULT_USAGE,
				 "%s holds more than the volume '%s'; edit it yourself", path,
				 name);
	return 0;
}

static bool is_inside(const char *path, const char *directory)
{
	return text_starts_with(path, directory) && path[strlen(directory)] == '/';
}

static bool holds_secret(const char *file, const char *secret)
{
	char stored[CHAP_TEXT_SIZE];
	struct fault ignored;
	bool holds = secret_read(file, stored, &ignored) == 0 && strcmp(stored, secret) == 0;

	explicit_bzero(stored, sizeof(stored));
	return holds;
}

static int write_secret(const char *file, const char *secret, struct fault *fault)
{
	char line[CHAP_TEXT_SIZE + 1];

	text_format(line, sizeof(line), "%s\n", secret);

	int error = file_replace(file, 0600, line, strlen(line), fault);

	explicit_bzero(line, sizeof(line));
	return error;
}

/* A pipe, or a file in /tmp or in a home directory, may not be there at the next boot. */
static bool is_lasting(const struct configuration *configuration, const char *file,
		       const char *secret)
{
	return (is_inside(file, configuration->directories.config) || is_inside(file, "/etc")) &&
	       holds_secret(file, secret);
}

/* Under a new name, so that the old definition keeps its secret until it is replaced. */
static int keep_secret(const struct configuration *configuration, const char *name,
		       const char *secret, char file[PATH_MAX], struct fault *fault)
{
	if (!*secret || is_lasting(configuration, file, secret))
		return 0;
	text_format(file, PATH_MAX, "%s/secrets", configuration->directories.config);
	int error = file_make_directory(file, 0700, fault);

	if (error)
		return error;
	text_format(file + strlen(file), PATH_MAX - strlen(file), "/%s%c%08x.secret", name,
		    SECRET_NAME_SEPARATOR, random_below(UINT32_MAX));
	return write_secret(file, secret, fault);
}

int configuration_renew_secret(const struct directories *directories, const char *copy,
			       const char *original, const char *secret, struct fault *fault)
{
	char secrets[PATH_MAX];

	text_format(secrets, sizeof(secrets), "%s/secrets", directories->config);
	if (!is_inside(copy, secrets) || !strchr(copy + strlen(secrets), SECRET_NAME_SEPARATOR) ||
	    access(copy, F_OK) < 0 || holds_secret(copy, secret) ||
	    !secret_can_be_read_again(original) || !holds_secret(original, secret))
		return 0;
	return write_secret(copy, secret, fault);
}

/* Removes the volume's secrets, except those that @kept, which may be NULL, names. */
static void remove_secrets(const struct configuration *configuration, const char *name,
			   const struct attach_options *kept)
{
	char path[PATH_MAX];
	size_t length = strlen(name);

	text_format(path, sizeof(path), "%s/secrets", configuration->directories.config);
	DIR *directory = opendir(path);

	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));) {
		if (strncmp(entry->d_name, name, length) != 0 ||
		    entry->d_name[length] != SECRET_NAME_SEPARATOR)
			continue;
		text_format(path, sizeof(path), "%s/secrets/%s", configuration->directories.config,
			    entry->d_name);
		if (!kept || (strcmp(path, kept->chap_secret_file) != 0 &&
			      strcmp(path, kept->target_chap_secret_file) != 0))
			unlink(path);
	}
	closedir(directory);
}

static bool add_scalar(config_setting_t *parent, const char *key, const json_t *value)
{
	if (json_is_boolean(value))
		return config_setting_set_bool(config_setting_add(parent, key, CONFIG_TYPE_BOOL),
					       json_is_true(value));
	if (json_is_integer(value))
		return config_setting_set_int64(
			config_setting_add(parent, key,
					   json_integer_value(value) > INT_MAX ? CONFIG_TYPE_INT64
									       : CONFIG_TYPE_INT),
			json_integer_value(value));
	return json_is_string(value) &&
	       config_setting_set_string(config_setting_add(parent, key, CONFIG_TYPE_STRING),
					 json_string_value(value));
}

static bool add_value(config_setting_t *group, const struct option_row *row, const json_t *value)
{
	/* Left out, it would be the limit of the defaults. */
	if (row->type == &type_limit && json_is_null(value))
		return config_setting_set_string(
			config_setting_add(group, row->info.name, CONFIG_TYPE_STRING), "none");
	if (!(row->info.traits & OPTION_REPEATS))
		return json_is_null(value) || add_scalar(group, row->info.name, value);
	config_setting_t *list = config_setting_add(group, row->info.name, CONFIG_TYPE_ARRAY);
	bool added = value;

	for (size_t i = 0; added && i < json_array_size(value); i++)
		added = add_scalar(list, NULL, json_array_get(value, i));
	return added;
}

static bool family_differs(const struct option_row *row, const struct attach_options *a,
			   const struct attach_options *b)
{
	const struct option_row *other;
	bool differs = false;

	for (size_t i = 0; (other = option_row_at(i)); i++) {
		if (!(option_bit(other) & option_family_bits(row)))
			continue;
		json_t *first = other->type->get(other, a);
		json_t *second = other->type->get(other, b);

		differs |= !option_values_equal(first, second);
		json_decref(first);
		json_decref(second);
	}
	return differs;
}

/* Only what departs from @inherited, so that a later change of the defaults reaches the volume. */
static bool add_volume(config_setting_t *group, const struct attach_options *options,
		       const struct attach_options *inherited)
{
	const struct option_row *row;
	bool added = true;

	for (size_t i = 0; added && (row = option_row_at(i)); i++) {
		if ((row->info.traits & (OPTION_SECRET | OPTION_ONE_TIME)) ||
		    (!(row->info.traits & OPTION_OWN) && !family_differs(row, options, inherited)))
			continue;
		json_t *value = row->type->get(row, options);

		added = add_value(group, row, value);
		json_decref(value);
	}
	return added;
}

static int write_volume(const char *path, const struct attach_options *options,
			const struct attach_options *inherited, struct fault *fault)
{
	char *text = NULL;
	size_t length = 0;
	config_t tree;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return fault_out_of_memory(fault);
	config_init(&tree);
	config_setting_t *root = config_root_setting(&tree);

	config_setting_set_int(config_setting_add(root, "version", CONFIG_TYPE_INT),
			       CONFIGURATION_VERSION);
	config_setting_t *volumes = config_setting_add(root, "volumes", CONFIG_TYPE_LIST);
	bool whole = add_volume(config_setting_add(volumes, NULL, CONFIG_TYPE_GROUP), options,
				inherited);

	fprintf(stream, "# Written by iser-attach; 'iser-attach detach --forget %s' removes it.\n",
		options->name);
	config_write(&tree, stream);
	config_destroy(&tree);
	whole &= !ferror(stream);
	whole &= fclose(stream) == 0;
	int error =
		whole ? file_replace(path, 0600, text, length, fault) : fault_out_of_memory(fault);

	free(text);
	return error;
}

/* What a volume with this URL, and no other key, would get. */
static int find_inherited(const struct configuration *configuration,
			  const struct attach_options *options, struct attach_options *inherited,
			  struct fault *fault)
{
	char url[URL_TEXT_SIZE];
	struct fault ignored;

	attach_options_init(inherited);
	int error = attach_options_set(inherited, "url", attach_options_url(options, url), fault);

	if (!error)
		error = configuration_apply(configuration, inherited, fault);
	/* Whatever this cannot fill in then differs, and is written out. */
	attach_options_finish(inherited, &configuration->directories, &ignored);
	/* The host's name may be open-iscsi's, and go with it, while the target's list keeps it. */
	if (!attach_options_given(inherited, "initiator-name"))
		inherited->volume.target.iscsi.initiator_name[0] = '\0';
	return error;
}

struct persisting {
	struct attach_options saved;
	struct attach_options other;
};

static bool has_moved(const struct configuration *configuration, const char *old_file,
		      const char *file, const char *secret)
{
	return *old_file && strcmp(old_file, file) != 0 && is_lasting(configuration, file, secret);
}

/* 1 if the configuration says this already. One disk's definition never replaces another's. */
static int compare_with_configured(const struct configuration *configuration,
				   struct persisting *work, struct fault *fault)
{
	const struct attach_options *saved = &work->saved, *old = &work->other;
	const struct iscsi_settings *iscsi = &saved->volume.target.iscsi;
	const struct configured_volume *volume =
		configuration_volume_find(configuration, saved->name);
	char url[URL_TEXT_SIZE];

	if (!volume || access(volume->file, F_OK) < 0 ||
	    configuration_volume_options(configuration, volume, &work->other, fault))
		return 0;
	if (old->volume.lun != saved->volume.lun ||
	    strcasecmp(old->volume.target.iscsi.target_name,
		       saved->volume.target.iscsi.target_name) != 0)
		return fault_set(fault, FAULT_USAGE,
				 "%s:%u gives the name '%s' to %s; choose another --name, or run "
				 "'iser-attach detach --forget %s'",
				 volume->file, volume->line, saved->name,
				 attach_options_url(old, url), saved->name);
	return !attach_options_differ(old, saved, NULL, 0) && old->startup == saved->startup &&
	       (old->identity[0] || !saved->identity[0]) &&
	       !has_moved(configuration, old->chap_secret_file, saved->chap_secret_file,
			  iscsi->chap.secret) &&
	       !has_moved(configuration, old->target_chap_secret_file,
			  saved->target_chap_secret_file, iscsi->target_chap.secret);
}

static int persist(const struct configuration *configuration, struct persisting *work,
		   bool is_dry_run, struct fault *fault)
{
	struct attach_options *saved = &work->saved;
	const struct iscsi_settings *iscsi = &saved->volume.target.iscsi;
	char path[PATH_MAX], directory[PATH_MAX];
	int error = compare_with_configured(configuration, work, fault);

	if (error)
		return error < 0 ? error : 0;
	text_format(directory, sizeof(directory), "%s/conf.d", configuration->directories.config);
	error = find_own_file(configuration, saved->name, path, fault);
	if (!error && is_dry_run)
		return 1;
	if (!error)
		error = find_inherited(configuration, saved, &work->other, fault);
	if (!error)
		error = file_make_directory(directory, 0755, fault);
	if (!error)
		error = keep_secret(configuration, saved->name, iscsi->chap.secret,
				    saved->chap_secret_file, fault);
	if (!error)
		error = keep_secret(configuration, saved->name, iscsi->target_chap.secret,
				    saved->target_chap_secret_file, fault);
	if (!error)
		error = write_volume(path, saved, &work->other, fault);
	if (!error)
		remove_secrets(configuration, saved->name, saved);
	return error ? error : 1;
}

int configuration_persist(const struct configuration *configuration, struct attach_options *options,
			  bool is_dry_run, struct fault *fault)
{
	struct persisting *work = malloc(sizeof(*work));

	if (!work)
		return fault_out_of_memory(fault);
	work->saved = *options;
	int error = persist(configuration, work, is_dry_run, fault);

	if (error >= 0 && !is_dry_run)
		*options = error ? work->saved : work->other;
	explicit_bzero(work, sizeof(*work));
	free(work);
	return error;
}

int configuration_forget(const struct configuration *configuration, const char *name,
			 struct fault *fault)
{
	char path[PATH_MAX];
	int error = find_own_file(configuration, name, path, fault);

	if (error)
		return error;
	/* Durably and first, lest a crash bring the volume back without its secrets. */
	int removed = file_remove(path, fault);

	if (removed < 0)
		fault->kind = FAULT_IO; /* exit code 1, as in release 0.1.0 */
	else
		remove_secrets(configuration, name, NULL);
	return removed;
}

static bool is_meant(const struct configuration *configuration,
		     const struct configured_volume *volume, const char *text)
{
	struct attach_options options;
	struct fault ignored;
	struct url url;

	if (!url_has_scheme(text))
		return !strcmp(text, volume->name);

	bool meant = !url_parse(text, &url, &ignored) &&
		     !configuration_volume_options(configuration, volume, &options, &ignored) &&
		     attach_options_match_url(&options, &url);

	explicit_bzero(&options, sizeof(options));
	explicit_bzero(&url, sizeof(url));
	return meant;
}

int configuration_forget_matching(const struct configuration *configuration, const char *text,
				  json_t *names, struct fault *fault)
{
	for (size_t i = 0; i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (!is_meant(configuration, volume, text))
			continue;
		int error = configuration_forget(configuration, volume->name, fault);

		if (error < 0)
			return error;
		if (json_array_append_new(names, json_string(volume->name)))
			return fault_out_of_memory(fault);
	}
	return 0;
}
