/* The config command. */
#include <string.h>
#include <sys/stat.h>

#include "commands.h"
#include "invocation.h"
#include "output.h"

static void warn_if_readable(const char *file)
{
	struct stat status;

	if (*file && stat(file, &status) == 0 && (status.st_mode & S_IROTH))
		log_warning(NULL, "every user can read the secret in %s; run 'chmod 600' on it",
			    file);
}

/* Reports every volume at fault, so that one run shows all that there is to mend. */
static int check_volumes(const struct configuration *configuration, json_t *volumes,
			 struct fault *fault)
{
	int result = 0;

	for (size_t i = 0; i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);
		struct attach_options options;
		struct fault cause;

		if (configuration_volume_options(configuration, volume, &options, &cause)) {
			if (result)
				log_error(NULL, "%s", fault->text);
			result = fault_copy(fault, &cause);
			continue;
		}
		warn_if_readable(options.chap_secret_file);
		warn_if_readable(options.target_chap_secret_file);
		json_array_append_new(volumes,
				      json_pack("{ss so? sI so}", "name", volume->name, "file",
						json_string(volume->file), "line",
						(json_int_t)volume->line, "options",
						attach_options_to_json(&options, OPTIONS_TO_SHOW)));
	}
	return result;
}

static int run_config(struct invocation *invocation, struct fault *fault)
{
	const struct configuration *configuration;

	if (strcmp(invocation->operands[0], "check") != 0)
		return fault_set(fault, FAULT_USAGE, "usage: iser-attach config check");
	int error = invocation_configuration(invocation, &configuration, fault);

	if (error)
		return error;
	json_t *volumes = json_array();
	size_t count = configuration_volume_count(configuration);

	error = check_volumes(configuration, volumes, fault);
	if (!error && invocation->json)
		error = command_print_json(json_pack("{sO}", "volumes", volumes), fault);
	else if (!error)
		print_line("%s: valid, with %zu volume%s", invocation->directories.config, count,
			   plural(count));
	json_decref(volumes);
	return error;
}

const struct command command_config = {
	.name = "config",
	.operands = "check",
	.summary = "Check the configuration files",
	.description = "It reads iser-attach.conf, conf.d/*.conf and the secret files that volumes "
		       "name, and contacts no target. With --json it prints every option that each "
		       "volume would get, secrets apart.",
	.examples = "iser-attach config check\nISER_ATTACH_CONFIG_DIR=./staging iser-attach config "
		    "check --json",
	.operands_min = 1,
	.operands_max = 1,
	.has_json = true,
	.run = run_config,
};
