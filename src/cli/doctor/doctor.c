/* The doctor command. */
#include "../commands.h"
#include "../invocation.h"
#include "../output.h"
#include "diagnosis.h"

static int diagnose_configuration(struct diagnosis *diagnosis, const struct invocation *invocation)
{
	const struct configuration *configuration;
	struct fault fault;
	int error = invocation_configuration(invocation, &configuration, &fault);

	if (diagnosis->has_portal && !invocation->options.given &&
	    running_find(diagnosis, &invocation->directories, invocation->operands[0])) {
		if (error)
			finding_note(diagnosis, "configuration", "%s", fault.text);
		else
			finding_ok(diagnosis, "configuration", "%s is valid",
				   invocation->directories.config);
		running_describe(diagnosis);
		return 0;
	}
	diagnosis->options = invocation->options;
	if (!error && diagnosis->has_portal)
		error = invocation_options(invocation, invocation->operands[0], FOR_ATTACHED_VOLUME,
					   &diagnosis->options, &fault);
	else if (!error)
		error = configuration_apply(configuration, &diagnosis->options, &fault);
	if (error)
		return finding_fail(diagnosis, "configuration", fault.kind, "%s", fault.text);
	finding_ok(diagnosis, "configuration", "%s is valid", invocation->directories.config);
	return 0;
}

static int diagnose(struct diagnosis *diagnosis, const struct invocation *invocation)
{
	int error = diagnose_configuration(diagnosis, invocation);

	if (!error && diagnosis->has_portal)
		route_find(&diagnosis->options.volume.target, &diagnosis->route);
	if (!error)
		error = diagnose_host(diagnosis);
	if (error || !diagnosis->has_portal)
		return error;
	error = diagnose_route(diagnosis);
	/* The findings say what the engine's own warnings would. */
	if (log_get_level() == LOG_LEVEL_WARNING)
		log_set_level(LOG_LEVEL_ERROR);
	if (!error)
		error = diagnose_target(diagnosis, invocation);
	return error || !diagnosis->running ? error : diagnose_running(diagnosis);
}

static int run_doctor(struct invocation *invocation, struct fault *fault)
{
	struct diagnosis diagnosis = {
		.has_portal = invocation->operand_count > 0,
		.prints = !invocation->json,
		.findings = json_array(),
	};
	bool failed = diagnose(&diagnosis, invocation) != 0;
	json_t *report = json_pack("{sb ss? so}", "ok", !failed, "failed_layer",
				   diagnosis.failed_layer, "findings", diagnosis.findings);
	int error = 0;

	if (invocation->json)
		error = command_print_json(json_incref(report), fault);
	else if (!failed && !diagnosis.has_portal)
		print_note("this host is ready; 'iser-attach doctor PORTAL' examines the way to a "
			   "target");
	json_decref(report);
	json_decref(diagnosis.running);
	return error ? error : (int)diagnosis.fault.kind;
}

const struct command command_doctor = {
	.name = "doctor",
	.operands = "[PORTAL|URL|VOLUME]",
	.summary = "Find the first layer that fails, and its fix",
	.description = "It examines the configuration, modules, devices, port state, GIDs, locked "
		       "memory and privileges. Given a portal, a URL or a volume, it goes on to "
		       "the route, connection, login, authentication, access list, LUN, and a "
		       "small and a large read, and the reservation. For an attached volume it "
		       "uses the options in force in the daemon.\n"
		       "It never writes to a disk, and exits as the command that met the same "
		       "fault would.",
	.examples = "iser-attach doctor\niser-attach doctor 192.0.2.2\n"
		    "iser-attach doctor \"$URL\" --chap-user db --chap-secret-file db.secret",
	.operands_max = 1,
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.has_json = true,
	.run = run_doctor,
};
