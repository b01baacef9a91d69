/* The commands that change an attached volume: path, set and rescan. */
#include <string.h>

#include "commands.h"
#include "input/quantity.h"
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

static int run_path(struct invocation *invocation, struct fault *fault)
{
	bool enable = strcmp(invocation->operands[0], "enable") == 0;
	struct portal portal;

	if (!enable && strcmp(invocation->operands[0], "disable") != 0)
		return fault_set(fault, FAULT_USAGE, "usage: iser-attach path %s",
				 command_path.operands);
	int error = portal_parse(invocation->operands[2], &portal, fault);
	char text[PORTAL_TEXT_SIZE];

	if (error)
		return error;
	return adjust(invocation,
		      json_pack("{ss ss sb}", "command", "path", "portal",
				portal_format(&portal, text), "enable", enable),
		      invocation->operands[1], fault);
}

const struct command command_path = {
	.name = "path",
	.operands = "enable|disable VOLUME PORTAL",
	.summary = "Take a path out of use, or put it back",
	.description = "Disabling waits for the path's I/O to end, and refuses the last path. "
		       "Volumes that "
		       "share the target's connections share the change.",
	.examples =
		"iser-attach path disable db 198.51.100.2\niser-attach path enable db 198.51.100.2",
	.operands_min = 3,
	.operands_max = 3,
	.has_json = true,
	.run = run_path,
};

static int add_setting(struct invocation *invocation, char *setting, json_t *settings,
		       struct fault *fault)
{
	char *value = setting;
	const char *key = strsep(&value, "=");

	if (!value)
		return fault_set(fault, FAULT_USAGE,
				 "a setting is KEY=VALUE, as in no-path-timeout=10s");
	int error = attach_options_change(&invocation->options, key, value, fault);

	if (!error && json_object_set_new(settings, option_find(key)->name, json_string(value)))
		error = fault_out_of_memory(fault);
	return error;
}

static int run_set(struct invocation *invocation, struct fault *fault)
{
	json_t *settings = json_object();
	int error = 0;

	for (int i = 1; !error && i < invocation->operand_count; i++)
		error = add_setting(invocation, invocation->operands[i], settings, fault);
	if (!error)
		error = adjust(invocation,
			       json_pack("{ss sO}", "command", "set", "options", settings),
			       invocation->operands[0], fault);
	json_decref(settings);
	return error;
}

const struct command command_set = {
	.name = "set",
	.operands = "VOLUME KEY=VALUE...",
	.summary = "Change no-path-timeout at once, in an outage too",
	.description = "The change lasts until the volume is detached. The configuration is left "
		       "as it is.",
	.examples = "iser-attach set db no-path-timeout=10s\niser-attach set db "
		    "no-path-timeout=forever",
	.operands_min = 2,
	.operands_max = OPERANDS_ANY,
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
	.summary = "Apply a LUN's growth, and try refused paths again",
	.description = "A LUN that has shrunk raises an alarm, and the volume keeps its size.",
	.examples = "iser-attach rescan db && resize2fs /dev/iser/db",
	.operands_min = 1,
	.operands_max = 1,
	.has_json = true,
	.run = run_rescan,
};
