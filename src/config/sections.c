/* Checking the sections of one configuration file, and adding them to those read before. */
#include "sections.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "option_table.h"
#include "syntax.h"

#define VOLUMES_MAX 16384

enum section_kind { SECTION_DEFAULTS, SECTION_TARGET, SECTION_VOLUME };

struct reader {
	struct configuration *configuration;
	const char *path; /* lasts as long as the configuration */
	json_int_t section_count;
	struct attach_options scratch;
	struct fault *fault;
};

struct key_handler {
	const char *key;
	int (*read)(struct reader *reader, const config_setting_t *setting);
};

static int locate(const struct reader *reader, const config_setting_t *setting)
{
	return fault_prefix(reader->fault, "%s:%u", reader->path,
			    config_setting_source_line(setting));
}

static int refuse(const struct reader *reader, const config_setting_t *setting, const char *problem)
{
	const char *key = setting->name ? setting->name : setting->parent->name;

	fault_set(reader->fault, FAULT_USAGE, "%s: %s", key, problem);
	return locate(reader, setting);
}

static int refuse_as_faulted(const struct reader *reader, const config_setting_t *setting)
{
	struct fault cause = *reader->fault;

	return refuse(reader, setting, cause.text);
}

static const char *text_of(const config_setting_t *setting)
{
	const char *text = config_setting_get_string(setting);

	return text ? text : "";
}

static const config_setting_t *element(const config_setting_t *setting, int index)
{
	return config_setting_get_elem(setting, (unsigned int)index);
}

/* A relative path starts from the configuration directory, wherever the program was started. */
static int resolve_path(const struct reader *reader, const char *text, char path[PATH_MAX])
{
	char joined[PATH_MAX + 1];

	if (!*text || *text == '/' || *text == '~')
		return path_make_absolute(text, path, reader->fault);
	text_format(joined, sizeof(joined), "%s/%s", reader->configuration->directories.config,
		    text);
	return path_make_absolute(joined, path, reader->fault);
}

/* What is neither text nor a switch becomes null, which no option takes. */
static json_t *scalar_to_json(const config_setting_t *setting)
{
	if (config_setting_type(setting) == CONFIG_TYPE_BOOL)
		return json_boolean(config_setting_get_bool(setting));
	if (config_setting_type(setting) == CONFIG_TYPE_STRING)
		return json_string_nocheck(text_of(setting));
	return json_null();
}

static json_t *value_to_json(const config_setting_t *setting)
{
	if (!config_setting_is_array(setting) && !config_setting_is_list(setting))
		return scalar_to_json(setting);
	json_t *list = json_array();

	for (int i = 0; list && i < config_setting_length(setting); i++) {
		if (json_array_append_new(list, scalar_to_json(element(setting, i)))) {
			json_decref(list);
			return NULL;
		}
	}
	return list;
}

static int read_option(struct reader *reader, const config_setting_t *setting,
		       enum section_kind kind, struct section *section)
{
	const struct option_row *row = option_row_find(setting->name);
	char path[PATH_MAX];

	if (!row &&
	    (key_matches(setting->name, "persist") || key_matches(setting->name, "foreground")))
		return refuse(reader, setting, "this is for the command line only; take it out");
	if (!row) {
		option_unknown(setting->name, reader->fault);
		return locate(reader, setting);
	}
	if (row->info.traits & OPTION_ONE_TIME)
		return refuse(
			reader, setting,
			"this would be done again at every start; give it on the command line");
	if (kind != SECTION_VOLUME && (row->info.traits & OPTION_OWN))
		return refuse(reader, setting,
			      kind == SECTION_TARGET
				      ? "this belongs to one volume; a target is named by the key "
					"'target'"
				      : "this belongs to one volume; move it to 'volumes'");
	if (json_object_get(section->options, row->info.name))
		return refuse(reader, setting, "a key is given twice in one group; keep one");
	if (config_setting_type(setting) == CONFIG_TYPE_STRING && !*text_of(setting))
		return refuse(reader, setting, "the value is empty; give one, or take the key out");
	bool is_path = row->type->is_path && *text_of(setting);

	if (is_path && resolve_path(reader, text_of(setting), path))
		return refuse_as_faulted(reader, setting);
	json_t *value = is_path ? json_string_nocheck(path) : value_to_json(setting);

	if (json_object_set_new(section->options, row->info.name, value))
		return fault_out_of_memory(reader->fault);
	if (option_set_json(&reader->scratch, row->info.name, value, reader->fault))
		return locate(reader, setting);
	return 0;
}

static const char *in_lower_case(const char *name, char lower[ISCSI_NAME_SIZE])
{
	text_copy(lower, ISCSI_NAME_SIZE, name);
	for (char *letter = lower; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return lower;
}

json_t *sections_of_target(const struct configuration *configuration, const char *name)
{
	char lower[ISCSI_NAME_SIZE];

	return json_object_get(configuration->target_index, in_lower_case(name, lower));
}

static int index_target(struct reader *reader, const struct section *section, const char *name)
{
	struct configuration *configuration = reader->configuration;
	char lower[ISCSI_NAME_SIZE];

	if (!sections_of_target(configuration, name))
		json_object_set_new_nocheck(configuration->target_index, in_lower_case(name, lower),
					    json_array());
	if (json_array_append_new(sections_of_target(configuration, name),
				  json_integer(section - configuration->targets.items)))
		return fault_out_of_memory(reader->fault);
	return 0;
}

static int read_target_name(struct reader *reader, const config_setting_t *setting,
			    struct section *section)
{
	if (iscsi_name_check(text_of(setting), reader->fault))
		return refuse_as_faulted(reader, setting);
	if (url_has_scheme(text_of(setting)))
		return refuse(reader, setting, "give the target's name alone, not a URL");
	text_copy(section->target, sizeof(section->target), text_of(setting));
	return index_target(reader, section, section->target);
}

static int name_volume(struct reader *reader, const config_setting_t *group,
		       struct section *section)
{
	struct configuration *configuration = reader->configuration;
	struct attach_options *options = &reader->scratch;
	const config_setting_t *url = config_setting_get_member(group, "url");

	if (!url)
		return refuse(reader, group, "this volume has no url; add one");
	if (!options->has_lun)
		return refuse(reader, url, "it names no LUN; write it as iser://HOST/TARGET/LUN");
	if (attach_options_select_lun(options, options->volume.lun, false, reader->fault))
		return locate(reader, group);
	const struct configured_volume *earlier =
		configuration_volume_find(configuration, options->name);

	if (earlier) {
		fault_set(reader->fault, FAULT_USAGE,
			  "name: '%s' is already defined at %s:%u; give one of them another name",
			  earlier->name, earlier->file, earlier->line);
		return locate(reader, group);
	}
	if (configuration->volumes.count > VOLUMES_MAX)
		return refuse(reader, group, "there are more than 16384; take some out");
	text_copy(section->place.name, sizeof(section->place.name), options->name);
	if (json_object_set_new(configuration->volume_index, options->name,
				json_integer(section - configuration->volumes.items)))
		return fault_out_of_memory(reader->fault);
	return 0;
}

static struct section *add_section(struct section_list *list)
{
	if (list->count == list->capacity) {
		size_t capacity = 2 * list->capacity + 4;
		struct section *items = reallocarray(list->items, capacity, sizeof(*items));

		if (!items)
			return NULL;
		list->items = items;
		list->capacity = capacity;
	}
	list->items[list->count] = (struct section){ .options = json_object() };
	return &list->items[list->count++];
}

static int read_section(struct reader *reader, const config_setting_t *group,
			enum section_kind kind, struct section_list *list)
{
	int error = 0;

	if (!config_setting_is_group(group))
		return refuse(reader, group, "this must be a group; write { key = \"value\"; }");
	struct section *section = add_section(list);

	if (!section)
		return fault_out_of_memory(reader->fault);
	section->place.file = reader->path;
	section->place.line = config_setting_source_line(group);
	reader->section_count++;
	attach_options_init(&reader->scratch);
	for (int i = 0; !error && i < config_setting_length(group); i++) {
		const config_setting_t *setting = element(group, i);

		if (kind == SECTION_TARGET && strcmp(setting->name, "target") == 0)
			error = read_target_name(reader, setting, section);
		else
			error = read_option(reader, setting, kind, section);
	}
	if (!error && kind == SECTION_TARGET && !section->target[0])
		error = refuse(reader, group, "this group has no name; add target = \"iqn...\";");
	return !error && kind == SECTION_VOLUME ? name_volume(reader, group, section) : error;
}

static int read_sections(struct reader *reader, const config_setting_t *setting,
			 enum section_kind kind, struct section_list *list)
{
	int error = 0;

	if (!config_setting_is_list(setting))
		return refuse(reader, setting,
			      "this must be a list of groups; write ( { ... }, { ... } )");
	for (int i = 0; !error && i < config_setting_length(setting); i++)
		error = read_section(reader, element(setting, i), kind, list);
	return error;
}

static int read_defaults(struct reader *reader, const config_setting_t *setting)
{
	return read_section(reader, setting, SECTION_DEFAULTS, &reader->configuration->defaults);
}

static int read_targets(struct reader *reader, const config_setting_t *setting)
{
	return read_sections(reader, setting, SECTION_TARGET, &reader->configuration->targets);
}

static int read_volumes(struct reader *reader, const config_setting_t *setting)
{
	return read_sections(reader, setting, SECTION_VOLUME, &reader->configuration->volumes);
}

static int read_version(struct reader *reader, const config_setting_t *setting)
{
	if (strcmp(text_of(setting), "1") != 0)
		return refuse(reader, setting,
			      "it must be 1; a file from a later release needs that release");
	return 0;
}

static int read_log_level(struct reader *reader, const config_setting_t *setting)
{
	if (!log_level_parse(text_of(setting), &reader->configuration->daemon.log_level))
		return refuse(reader, setting, "it must be error, warning, info or debug");
	return 0;
}

bool log_format_parse(const char *name, enum log_format *format)
{
	static const char *const names[] = {
		[LOG_FORMAT_AUTO] = "auto",
		[LOG_FORMAT_TEXT] = "text",
		[LOG_FORMAT_JSON] = "json",
		[LOG_FORMAT_JOURNAL] = "journal",
	};

	for (unsigned int i = 0; i < ARRAY_LENGTH(names); i++) {
		if (strcasecmp(name, names[i]) == 0) {
			*format = (enum log_format)i;
			return true;
		}
	}
	return false;
}

static int read_log_format(struct reader *reader, const config_setting_t *setting)
{
	if (!log_format_parse(text_of(setting), &reader->configuration->daemon.log_format))
		return refuse(reader, setting, "it must be auto, text, json or journal");
	return 0;
}

static int read_metrics_listen(struct reader *reader, const config_setting_t *setting)
{
	struct daemon_settings *daemon = &reader->configuration->daemon;
	const char *text = text_of(setting);
	const char *colon = strrchr(text, ':');

	daemon->has_metrics_listener = strcasecmp(text, "off") != 0;
	if (!daemon->has_metrics_listener)
		return 0;
	/* Without a port, the default would be iSCSI's own. */
	if (!colon || colon == text || (strchr(text, ':') != colon && colon[-1] != ']'))
		return refuse(reader, setting,
			      "give an address and a port, as in \"127.0.0.1:9326\", or \"off\"");
	if (portal_parse_tagged(text, &daemon->metrics_listener, reader->fault))
		return refuse_as_faulted(reader, setting);
	return 0;
}

static int read_cdi_directory(struct reader *reader, const config_setting_t *setting)
{
	if (resolve_path(reader, text_of(setting), reader->configuration->daemon.cdi_directory))
		return refuse_as_faulted(reader, setting);
	return 0;
}

static int read_keys(struct reader *reader, const config_setting_t *group,
		     const struct key_handler *handlers)
{
	int error = 0;

	for (int i = 0; !error && i < config_setting_length(group); i++) {
		const config_setting_t *setting = element(group, i);
		struct suggestion suggestion = { .typed = setting->name };
		const struct key_handler *handler = handlers;

		for (; handler->key && !key_matches(setting->name, handler->key); handler++)
			suggestion_consider(&suggestion, handler->key);
		if (handler->key) {
			error = handler->read(reader, setting);
		} else if (option_find(setting->name)) {
			error = refuse(
				reader, setting,
				"this is an attach option; move it to 'defaults' or a volume");
		} else {
			fault_set(reader->fault, FAULT_USAGE,
				  "unknown key '%.64s'; the nearest is '%s'", setting->name,
				  suggestion.nearest);
			error = locate(reader, setting);
		}
	}
	return error;
}

static int read_daemon(struct reader *reader, const config_setting_t *setting)
{
	static const struct key_handler handlers[] = {
		{ "log-level", read_log_level },
		{ "log-format", read_log_format },
		{ "metrics-listen", read_metrics_listen },
		{ "cdi-directory", read_cdi_directory },
		{ NULL, NULL },
	};

	if (!config_setting_is_group(setting))
		return refuse(reader, setting, "this must be a group; write { key = \"value\"; }");
	reader->section_count++;
	return read_keys(reader, setting, handlers);
}

int sections_read(struct configuration *configuration, const char *path, struct fault *fault)
{
	static const struct key_handler handlers[] = {
		{ "version", read_version },   { "daemon", read_daemon },
		{ "defaults", read_defaults }, { "targets", read_targets },
		{ "volumes", read_volumes },   { NULL, NULL },
	};
	struct reader reader = { .configuration = configuration, .fault = fault };
	json_t *count = json_integer(0);
	config_t tree;

	if (json_object_set_new_nocheck(configuration->files, path, count))
		return fault_out_of_memory(fault);
	reader.path = json_object_iter_key(json_object_iter_at(configuration->files, path));
	int error = syntax_read(path, &tree, fault);

	if (error)
		return error;
	error = read_keys(&reader, config_root_setting(&tree), handlers);
	json_integer_set(count, reader.section_count);
	config_destroy(&tree);
	return error;
}
