/* The commands that act on the daemon itself: reload, log-level, restart and shutdown. */
#include "commands.h"
#include "control/client.h"
#include "invocation.h"
#include "output.h"

/* With no daemon there is nothing to do, which is success. */
static int ask_daemon(const struct invocation *invocation, json_t *request,
		      enum control_starting starting, void (*print)(const json_t *result),
		      struct fault *fault)
{
	json_t *result;
	int error = control_call(request, starting, &result, fault);

	if (error == CONTROL_NOT_RUNNING) {
		print_note("the daemon is not running");
		return invocation->json ? command_print_json(json_object(), fault) : 0;
	}
	if (error || invocation->json)
		return error ? error : command_print_json(result, fault);
	if (print)
		print(result);
	json_decref(result);
	return 0;
}

static void print_changes(const json_t *result)
{
	static const char *const kinds[] = { "detached", "changed", "attached", "pending" };

	for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
		const json_t *names = json_object_get(result, kinds[kind]);

		for (size_t i = 0; i < json_array_size(names); i++)
			print_line("%s %s", kinds[kind],
				   json_string_value(json_array_get(names, i)));
	}
}

static void print_plan(const json_t *result)
{
	static const char *const kinds[][2] = { { "detached", "detached, if it is idle" },
						{ "reattached", "attached again, if it is idle" },
						{ "attached", "attached" },
						{ "pending", "left as it is" } };
	const char *name;
	json_t *changes;

	json_object_foreach(json_object_get(result, "changes"), name, changes)
		print_option_changes(name, changes, print_line);
	for (size_t kind = 0; kind < ARRAY_LENGTH(kinds); kind++) {
		const json_t *names = json_object_get(result, kinds[kind][0]);

		for (size_t i = 0; i < json_array_size(names); i++)
			print_line("%s: would be %s", json_string_value(json_array_get(names, i)),
				   kinds[kind][1]);
	}
}

/* A daemon that was started for this would attach the volumes. */
static int plan_reload(const struct invocation *invocation,
		       const struct configuration *configuration, struct fault *fault)
{
	json_t *result = NULL;
	int error = control_call(json_pack("{ss sb}", "command", "reload", "dry_run", true),
				 CONTROL_START_IF_NEEDED, &result, fault);

	if (error && error != CONTROL_NOT_RUNNING)
		return error;
	if (error)
		result = json_pack("{s[] s[] s[] s[] s[] s[] s{}}", "attached", "detached",
				   "changed", "reattached", "pending", "waiting", "changes");
	for (size_t i = 0; error && i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (configuration_volume_is_automatic(configuration, volume))
			json_array_append_new(json_object_get(result, "attached"),
					      json_string(volume->name));
	}
	if (invocation->json)
		return command_print_json(result, fault);
	print_plan(result);
	json_decref(result);
	return 0;
}

static int run_reload(struct invocation *invocation, struct fault *fault)
{
	const struct configuration *configuration;
	int error = invocation_configuration(invocation, &configuration, fault);

	if (error)
		return fault_append(fault, "; nothing was changed");
	if (invocation_flag(invocation, "dry-run"))
		return plan_reload(invocation, configuration, fault);
	return ask_daemon(invocation, json_pack("{ss}", "command", "reload"),
			  configuration_volume_count(configuration) ? CONTROL_START
								    : CONTROL_START_IF_NEEDED,
			  print_changes, fault);
}

const struct command command_reload = {
	.name = "reload",
	.summary = "Apply changes in the configuration",
	.description = "It attaches the volumes that were added, detaches those that were removed, "
		       "and changes the others while they are in use. What cannot change so is "
		       "pending, unless the volume is idle. It returns once each volume that it "
		       "attaches is there or has failed to be, or after 20 s. After an error in a "
		       "file, the daemon keeps the configuration it had.",
	.examples = "iser-attach reload --dry-run\niser-attach reload",
	.flags =
		(const struct command_flag[]){
			{ .name = "dry-run", .help = "Say what would change, and change nothing." },
			{ 0 },
		},
	.has_json = true,
	.run = run_reload,
};

static int run_log_level(struct invocation *invocation, struct fault *fault)
{
	const char *name = invocation->operands[0];
	enum log_level level;
	json_t *result;

	if (name && !log_level_parse(name, &level))
		return fault_set(fault, FAULT_USAGE,
				 "the level must be error, warning, info or debug");
	int error = control_call(json_pack("{ss ss*}", "command", "log-level", "level", name),
				 CONTROL_START_IF_NEEDED, &result, fault);

	if (error == CONTROL_NOT_RUNNING)
		return fault_set(fault, FAULT_IO,
				 "the daemon is not running; set log-level in the daemon section "
				 "of %s/iser-attach.conf",
				 invocation->directories.config);
	if (error || invocation->json)
		return error ? error : command_print_json(result, fault);
	print_line("%s", field_text(result, "level"));
	json_decref(result);
	return 0;
}

const struct command command_log_level = {
	.name = "log-level",
	.operands = "[error|warning|info|debug]",
	.summary = "Show or change how much the running daemon logs",
	.examples = "iser-attach log-level debug",
	.operands_max = 1,
	.has_json = true,
	.run = run_log_level,
};

static int run_restart(struct invocation *invocation, struct fault *fault)
{
	return ask_daemon(invocation, json_pack("{ss}", "command", "restart"),
			  CONTROL_START_IF_NEEDED, NULL, fault);
}

const struct command command_restart = {
	.name = "restart",
	.summary = "Hand the volumes over to a new daemon; mounts stay",
	.description = "It returns once the installed iser-attachd serves them. I/O on a block "
		       "device only pauses. A FUSE file or a socket comes back at its path, and "
		       "must be opened again.",
	.examples = "iser-attach restart",
	.has_json = true,
	.run = run_restart,
};

static int run_shutdown(struct invocation *invocation, struct fault *fault)
{
	return ask_daemon(invocation, json_pack("{ss}", "command", "shutdown"), CONTROL_START_NEVER,
			  NULL, fault);
}

const struct command command_shutdown = {
	.name = "shutdown",
	.summary = "Stop the daemon",
	.description =
		"A block device that is in use stays, and its I/O waits for the next daemon.",
	.examples = "iser-attach shutdown",
	.has_json = true,
	.run = run_shutdown,
};
