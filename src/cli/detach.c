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
	json_t *detached;
	int error = request_send(
		json_pack("{ss sb sb}", "command", "detach", "force", force, "forget", forget),
		volume, &detached, fault);

	if (error == CONTROL_NOT_RUNNING && forget)
		return forget_without_daemon(invocation, volume, names, fault);
	if (error)
		return error;
	json_array_extend(names, detached);
	json_decref(detached);
	return 0;
}

/* Like rm, it goes on after a failure, and exits by the last. */
static int run_detach(struct invocation *invocation, struct fault *fault)
{
	json_t *names = json_array();
	int result = 0;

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
	json_decref(names);
	return result;
}

const struct command command_detach = {
	.name = "detach",
	.operands = "VOLUME...",
	.summary = "Flush a volume and take it away",
	.description =
		"VOLUME is a name, a device, a file or a URL. A volume that is mounted, open or "
		"under LVM, LUKS or md is refused, and its holder named.",
	.examples = "iser-attach detach db\niser-attach detach /dev/nbd0 --forget",
	.operands_min = 1,
	.operands_max = OPERANDS_ANY,
	.flags =
		(const struct command_flag[]){
			{ .name = "force",
			  .help = "Detach it even if it is in use or its target is gone. Writes "
				  "not yet acknowledged fail." },
			{ .name = "forget", .help = "Also undo --persist." },
			{ 0 },
		},
	.has_json = true,
	.run = run_detach,
};
