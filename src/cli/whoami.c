/* The whoami command. */
#include "commands.h"
#include "input/initiator.h"
#include "invocation.h"
#include "output.h"

static int run_whoami(struct invocation *invocation, struct fault *fault)
{
	const struct configuration *configuration;
	struct attach_options *options = &invocation->options;
	struct initiator_name found;
	const char *name = options->volume.target.iscsi.initiator_name;
	int error = invocation_configuration(invocation, &configuration, fault);

	if (!error)
		error = configuration_apply_login(configuration, options, fault);
	if (!error && !*name) {
		error = initiator_name_find(invocation->directories.config,
					    invocation->directories.state, &found, fault);
		name = found.name;
	}
	if (error)
		return error;
	if (invocation->json)
		return command_print_json(
			json_pack("{ss so?}", "initiator_name", name, "file",
				  name == found.name ? json_string(found.file) : NULL),
			fault);
	print_line("%s", name);
	return 0;
}

const struct command command_whoami = {
	.name = "whoami",
	.summary = "Print our initiator name, for a target's access list",
	.description =
		"It is initiator-name in the configuration's defaults, or else the name in "
		"initiatorname.iscsi, ours or open-iscsi's. With neither, one is made and kept.",
	.examples = "iser-attach whoami",
	.has_json = true,
	.run = run_whoami,
};
