/* The commands that change an attached volume: path, set and rescan. */
#include <string.h>

#include "commands.h"
#include "control/client.h"
#include "input/quantity.h"
#include "input/secret.h"
#include "output.h"
#include "request.h"

/* These say nothing when they succeed, unless asked for JSON. */
static int adjust(const struct invocation *invocation, json_t *request, const char *volume,
		  struct fault *fault)
{
	json_t *result;
	int error = request_send(request, volume, &result, fault);

	if (error || invocation->json)
		return error ? error : command_print_json(result, fault);
	json_decref(result);
	return 0;
}

static const struct command_flag persist_flag[] = {
	{ .name = "persist", .help = "Also write the change to the configuration." },
	{ 0 },
};

static int run_path(struct invocation *invocation, struct fault *fault)
{
	const char *action = invocation->operands[0], *text = invocation->operands[2];
	bool enable = strcmp(action, "enable") == 0, add = strcmp(action, "add") == 0;
	bool switches = enable || strcmp(action, "disable") == 0;
	bool persists = invocation_flag(invocation, "persist");
	struct portal portal;

	if (!switches && !add && strcmp(action, "remove") != 0)
		return fault_set(fault, FAULT_USAGE, "usage: iser-attach path %s",
				 command_path.operands);
	if (switches && persists)
		return fault_set(fault, FAULT_USAGE,
				 "--persist is for add and remove; a path stays disabled until the "
				 "volume is detached or the host boots");
	if (url_parse_path(text, &portal, fault))
		return fault_copy(fault, fault);
	return adjust(invocation,
		      json_pack("{ss ss so* so*}", "command",
				switches ? "path"
				: add	 ? "add-path"
					 : "remove-path",
				"portal", text, "enable", switches ? json_boolean(enable) : NULL,
				"persist", control_if_set(persists)),
		      invocation->operands[1], fault);
}

const struct command command_path = {
	.name = "path",
	.operands = "add|remove|enable|disable VOLUME PORTAL",
	.summary = "Add or remove a path, or take one out of use for maintenance",
	.description = "Removing and disabling wait for the path's I/O to end, and refuse the last "
		       "path that works. A path is disabled for every volume that shares the "
		       "target's connections, and stays so through a restart.",
	.examples = "iser-attach path add db 203.0.113.2 --persist\n"
		    "iser-attach path disable db 198.51.100.2\n"
		    "iser-attach path enable db 198.51.100.2",
	.operands_min = 3,
	.operands_max = 3,
	.flags = persist_flag,
	.has_json = true,
	.run = run_path,
};

/* Here, since the file may be a pipe, or one that only this user can read. */
static int add_secret(json_t *settings, const char *key, const char *file, struct fault *fault)
{
	char secret[CHAP_TEXT_SIZE];

	if (!*file)
		return 0;
	if (secret_read(file, secret, fault))
		return fault_prefix(fault, "%s-file", key);

	int failed = json_object_set_new(settings, key, json_string(secret));

	explicit_bzero(secret, sizeof(secret));
	return failed ? fault_out_of_memory(fault) : 0;
}

/* As a configuration file would have them: paths are absolute, and lists are whole. */
static int gather_settings(struct invocation *invocation, json_t *settings, struct fault *fault)
{
	struct attach_options *options = &invocation->options;
	int error = 0;

	for (int i = 1; !error && i < invocation->operand_count; i++) {
		char *value = invocation->operands[i];
		const char *key = strsep(&value, "=");

		if (!value)
			return fault_set(fault, FAULT_USAGE,
					 "a setting is KEY=VALUE, as in no-path-timeout=10s");
		if (*value || !option_find(key))
			error = attach_options_set(options, key, value, fault);
		if (!error && !(option_find(key)->traits & OPTION_LIVE) &&
		    !invocation_flag(invocation, "persist"))
			error = option_refuse_change(key, fault);
		if (!error)
			json_object_set_new(settings, option_find(key)->name,
					    *value ? json_string(value) : json_null());
	}

	json_t *values = attach_options_to_json(options, OPTIONS_TO_SEND), *typed;
	const char *key;

	json_object_foreach(settings, key, typed) {
		json_t *value = json_object_get(values, key);

		if (!json_is_null(typed) && (json_is_array(value) || json_is_string(value)) &&
		    strcmp(key, "url") != 0)
			json_object_set(settings, key, value);
	}
	json_decref(values);
	if (!error)
		error = add_secret(settings, "chap-secret", options->chap_secret_file, fault);
	return error ? error
		     : add_secret(settings, "target-chap-secret", options->target_chap_secret_file,
				  fault);
}

static int run_set(struct invocation *invocation, struct fault *fault)
{
	json_t *settings = json_object();
	int error = gather_settings(invocation, settings, fault);

	if (!error)
		error = adjust(invocation,
			       json_pack("{ss sO so*}", "command", "set", "options", settings,
					 "persist",
					 control_if_set(invocation_flag(invocation, "persist"))),
			       invocation->operands[0], fault);
	json_decref(settings);
	return error;
}

const struct command command_set = {
	.name = "set",
	.operands = "VOLUME KEY=VALUE...",
	.summary = "Change a volume's options while it is in use",
	.description = "These keys change at once: the CHAP names and secret files, url's portal, "
		       "portal, discover-paths, connections, queue-depth, read-only, exclusive, "
		       "exclusive-if-supported, limit-iops, limit-bandwidth, no-path-timeout, "
		       "ping-interval, ping-timeout, command-timeout, fence-delay, identity and "
		       "startup. Any other needs --persist, and is pending until the next attach. "
		       "KEY= gives the built-in default.\n"
		       "Without --persist a change lasts until the volume is detached, or that key "
		       "changes in the configuration.",
	.examples = "iser-attach set db no-path-timeout=10s\n"
		    "iser-attach set db limit-iops=2000 limit-bandwidth=100M --persist\n"
		    "iser-attach set db chap-secret-file=/etc/iser-attach/db.secret",
	.operands_min = 2,
	.operands_max = OPERANDS_ANY,
	.flags = persist_flag,
	.has_json = true,
	.run = run_set,
};

static int run_rescan(struct invocation *invocation, struct fault *fault)
{
	char size[QUANTITY_TEXT_SIZE];
	json_t *volume;
	int error = request_send(json_pack("{ss}", "command", "rescan"), invocation->operands[0],
				 &volume, fault);

	if (error || invocation->json)
		return error ? error : command_print_json(volume, fault);
	print_line("%s: %s", field_text(volume, "name"),
		   size_format(field_number(volume, "size_bytes"), size));
	json_decref(volume);
	return 0;
}

const struct command command_rescan = {
	.name = "rescan",
	.operands = "VOLUME",
	.summary = "Pick up a LUN's new size and the target's portals, and retry refused paths",
	.description = "A LUN that has shrunk raises an alarm, and the volume keeps its size.",
	.examples = "iser-attach rescan db && resize2fs /dev/iser/db",
	.operands_min = 1,
	.operands_max = 1,
	.has_json = true,
	.run = run_rescan,
};
