/* The doctor command. */
#include "../commands.h"
#include "../invocation.h"
#include "../output.h"
#include "examination.h"

static int examine_configuration(struct examination *examination,
				 const struct invocation *invocation)
{
	const struct configuration *configuration;
	struct fault fault;
	int error = invocation_configuration(invocation, &configuration, &fault);

	examination->options = invocation->options;
	if (!error && examination->has_portal)
		error = invocation_options(invocation, invocation->operands[0], FOR_ATTACHED_VOLUME,
					   &examination->options, &fault);
	else if (!error)
		error = configuration_apply(configuration, &examination->options, &fault);
	if (error)
		return finding_fail(examination, "configuration", fault.kind, "%s", fault.text);
	finding_ok(examination, "configuration", "%s is valid", invocation->directories.config);
	return 0;
}

static int examine(struct examination *examination, const struct invocation *invocation)
{
	int error = examine_configuration(examination, invocation);

	if (!error && examination->has_portal)
		route_find(&examination->options.disk.target, &examination->route);
	if (!error)
		error = examine_host(examination);
	if (error || !examination->has_portal)
		return error;
	error = examine_route(examination);
	/* The findings say what the engine's own warnings would. */
	if (log_get_level() == LOG_LEVEL_WARNING)
		log_set_level(LOG_LEVEL_ERROR);
	return error ? error : examine_target(examination, invocation);
}

static int run_doctor(struct invocation *invocation, struct fault *fault)
{
	struct examination examination = {
		.has_portal = invocation->operand_count > 0,
		.prints = !invocation->json,
		.findings = json_array(),
	};
	bool failed = examine(&examination, invocation) != 0;
	json_t *report = json_pack("{sb ss? so}", "ok", !failed, "failed_layer",
				   examination.failed_layer, "findings", examination.findings);
	int error = 0;

	if (invocation->json)
		error = command_print_json(json_incref(report), fault);
	else if (!failed && !examination.has_portal)
		print_note("this host is ready; 'iser-attach doctor PORTAL' examines the way to a "
			   "target");
	json_decref(report);
	return error ? error : (int)examination.fault.kind;
}

const struct command command_doctor = {
	.name = "doctor",
	.operands = "[PORTAL|URL|VOLUME]",
	.summary = "Find the first layer that fails, and its fix",
	.description = "It examines the configuration, modules, devices, port state, GIDs, locked "
		       "memory and "
		       "privileges. Given a portal, a URL or a configured volume, it goes on to "
		       "the route, connection, login, "
		       "authentication, access list, LUN, and a small and a large read.\n"
		       "It never writes to a disk, and exits as the command that met the same "
		       "fault would.",
	.examples = "iser-attach doctor\niser-attach doctor 192.0.2.2\n"
		    "iser-attach doctor \"$URL\" --chap-user db --chap-secret-file db.secret",
	.operands_max = 1,
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.has_json = true,
	.run = run_doctor,
};
