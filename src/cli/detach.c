/* The detach command. */
#include "commands.h"
#include "control/client.h"
#include "invocation.h"
#include "output.h"
#include "request.h"

/* A daemon started for this would attach every other configured volume. */
static int forget_without_daemon(const struct invocation *invocation, const char *volume,
				 json_t *names, struct fault *fault)
{
	const struct configuration *configuration;
	size_t count = json_array_size(names);
	int error = invocation_configuration(invocation, &configuration, fault);

	if (!error)
		error = configuration_forget_matching(configuration, volume, names, fault);
	return error || json_array_size(names) > count ? error
						       : request_no_such_volume(volume, fault);
}

static int detach(const struct invocation *invocation, const char *volume, json_t *names,
		  struct fault *fault)
{
	bool force = invocation_flag(invocation, "force");
	bool forget = invocation_flag(invocation, "forget");
	json_t *detached = NULL;
	int error =
		request_send(json_pack("{ss sb sb so* so*}", "command", "detach", "force", force,
				       "forget", forget, "all", control_if_set(!volume), "vacate",
				       control_if_set(invocation_flag(invocation, "vacate"))),
			     volume, &detached, fault);

	if (error == CONTROL_NOT_RUNNING && forget)
		error = forget_without_daemon(invocation, volume, names, fault);
	if (error && fault->kind == FAULT_NOT_FOUND && invocation_flag(invocation, "if-attached"))
		return 0;
	if (error)
		return error;
	json_array_extend(names, detached);
	json_decref(detached);
	return 0;
}

/* As the keys of an object. */
static json_t *list_names(void)
{
	json_t *volumes = NULL, *names = json_object();
	struct fault ignored;

	request_send(json_pack("{ss}", "command", "list"), NULL, &volumes, &ignored);
	for (size_t i = 0; i < json_array_size(volumes); i++)
		json_object_set_new(names, field_text(json_array_get(volumes, i), "name"),
				    json_true());
	json_decref(volumes);
	return names;
}

/* A failed request has no result, so what it did is told by what is left. */
static int detach_all(const struct invocation *invocation, json_t *names, struct fault *fault)
{
	json_t *before = list_names(), *value;
	int error = detach(invocation, NULL, names, fault);
	json_t *after = error ? list_names() : NULL;
	const char *name;

	json_object_foreach(after ? before : NULL, name, value)
		if (!json_object_get(after, name))
			json_array_append_new(names, json_string(name));
	json_decref(before);
	json_decref(after);
	return error;
}

/* Like rm, it goes on after a failure, and exits by the last. */
static int run_detach(struct invocation *invocation, struct fault *fault)
{
	bool takes_all = invocation_flag(invocation, "all");

	if (takes_all == (invocation->operand_count > 0))
		return fault_set(
			fault, FAULT_USAGE,
			"%s; usage: iser-attach detach VOLUME..., or iser-attach detach --all",
			takes_all ? "too many arguments" : "an argument is missing");

	if (invocation_flag(invocation, "vacate") && invocation_flag(invocation, "if-attached"))
		return fault_set(
			fault, FAULT_USAGE,
			"a volume that is not attached cannot hand its LUN over; leave out "
			"--if-attached, or use `iser-attach reservation evict`");

	json_t *names = json_array();
	int result = takes_all ? detach_all(invocation, names, fault) : 0;

	for (int i = 0; i < invocation->operand_count; i++) {
		struct fault cause;

		if (detach(invocation, invocation->operands[i], names, &cause) == 0)
			continue;
		if (result)
			log_error(NULL, "%s", fault->text);
		result = fault_copy(fault, &cause);
	}
	if (invocation->json && !result)
		return command_print_json(names, fault);
	add_error_field("detached", names);
	return result;
}

const struct command command_detach = {
	.name = "detach",
	.operands = "VOLUME...",
	.summary = "Flush a volume and detach it",
	.description =
		"VOLUME is a name, a device, a file or a URL. A volume that is mounted, open or "
		"under LVM, LUKS or md is refused, and its holder named.",
	.examples = "iser-attach detach db\niser-attach detach /dev/nbd0 --forget",
	.operands_max = OPERANDS_ANY,
	.flags =
		(const struct command_flag[]){
			{ .name = "force",
			  .help = "Detach it even if it is in use or its target is gone. Writes "
				  "not yet acknowledged fail." },
			{ .name = "forget", .help = "Also undo --persist." },
			{ .name = "all", .help = "Detach every volume that the daemon has." },
			{ .name = "if-attached",
			  .help = "Succeed for a volume that is not attached." },
			{ .name = "vacate",
			  .help = "Leave the LUN reserved as vacant, for the next --exclusive "
				  "attach on another host." },
			{ 0 },
		},
	.has_json = true,
	.run = run_detach,
};
