/* The import command. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../invocation.h"
#include "../kernel_initiator.h"
#include "../output.h"
#include "base/text.h"
#include "control/client.h"
#include "input/initiator.h"
#include "node_records.h"
#include "plan.h"
#include "preflight.h"

struct importer {
	const struct invocation *invocation;
	bool is_dry_run;
	struct preflight preflight;
	json_t *volumes; /* from each name so far to its report */
	bool has_warned;
	enum fault_kind status;
};

/* It lies beside `nodes`, of which @path may be any part. */
static void find_initiator_file(const char *path, char file[PATH_MAX])
{
	char resolved[PATH_MAX];
	char *nodes = NULL;

	if (!realpath(path, resolved))
		text_copy(resolved, sizeof(resolved), path);
	for (char *at = resolved; (at = strstr(at, "/nodes/")); at++)
		nodes = at;
	text_format(file, PATH_MAX, "%s/../initiatorname.iscsi", path);
	if (access(file, F_OK) < 0 && nodes)
		text_format(file, PATH_MAX, "%.*s/initiatorname.iscsi", (int)(nodes - resolved),
			    resolved);
}

/* Leaves @initiator as it is if open-iscsi has none. */
static int read_nodes(const char *given, json_t *nodes, struct initiator_name *initiator,
		      struct fault *fault)
{
	static const char *const usual[] = { "/etc/iscsi/nodes", "/var/lib/iscsi/nodes" };
	char path[PATH_MAX], file[PATH_MAX];
	int error = 0;

	if (*given) {
		text_format(path, sizeof(path), "%s/nodes", given);
		if (access(path, F_OK) < 0)
			text_copy(path, sizeof(path), given);
		find_initiator_file(path, file);
		error = node_records_read(path, nodes, fault);
	} else {
		text_copy(file, sizeof(file), "/etc/iscsi/initiatorname.iscsi");
		for (size_t i = 0; !error && i < ARRAY_LENGTH(usual); i++)
			error = access(usual[i], F_OK) < 0 && errno == ENOENT
					? 0
					: node_records_read(usual[i], nodes, fault);
	}
	if (error || access(file, F_OK) < 0)
		return error;
	error = initiator_name_read(file, initiator, fault);
	return error == -ENOENT ? 0 : error;
}

/* Two arrays may well call a target the same after the colon. */
static void make_name_unique(const struct importer *importer, struct attach_options *options)
{
	char stem[VOLUME_NAME_SIZE];

	text_copy(stem, sizeof(stem), options->name);
	for (unsigned int number = 2; json_object_get(importer->volumes, options->name); number++)
		text_format(options->name, sizeof(options->name), "%.56s.%u", stem, number);
}

static void report_error(struct importer *importer, json_t *report, const char *subject,
			 const struct fault *fault)
{
	if (!*field_text(report, "error"))
		json_object_set_new(report, "error", json_string(fault->text));
	if (importer->status == FAULT_NONE)
		importer->status = fault->kind;
	fflush(stdout);
	log_error(subject, "not imported: %s", fault->text);
}

static int check_kernel(const struct planned_disk *disk, struct fault *fault)
{
	struct attach_options options;
	int error = 0;

	for (; disk && !error; disk = disk->next) {
		error = plan_disk_options(disk, &options, fault);
		if (!error)
			error = kernel_initiator_check(&options, fault);
	}
	explicit_bzero(&options, sizeof(options));
	return error;
}

static int prepare_volume(struct importer *importer, const struct planned_disk *disk,
			  struct attach_options *options, struct fault *fault)
{
	int error = plan_disk_options(disk, options, fault);

	make_name_unique(importer, options);
	if (!error)
		error = check_kernel(disk, fault);
	if (!error && disk->fault.kind)
		error = fault_copy(fault, &disk->fault);
	if (!error)
		error = plan_add_other_names(disk, options, fault);
	return error ? error : preflight_admit(&importer->preflight, options, &disk->info, fault);
}

/* A plan may be made before the host is ready for it, so these do not fail a dry run. */
static void warn_of_unknowns(struct importer *importer, const struct attach_options *options)
{
	struct fault fault;

	if (importer->has_warned)
		return;
	importer->has_warned = true;
	fflush(stdout);
	if (preflight_check_frontend(options->frontend, &fault))
		log_warning(NULL,
			    "%s, so the import itself would fail with exit code %d; mend "
			    "that first, or give --fuse DIR",
			    fault.text, fault.kind);
	if ((options->volume.exclusive || options->volume.exclusive_if_supported) &&
	    !options->volume.preempt)
		log_warning(NULL, "a dry run reserves nothing, so it cannot tell whether "
				  "--exclusive will be granted");
}

static json_t *import_disk(struct importer *importer, struct planned_disk *disk)
{
	struct attach_options options;
	json_t *attached = NULL;
	char url[URL_TEXT_SIZE];
	struct fault fault;
	int error = prepare_volume(importer, disk, &options, &fault);

	if (!error && importer->is_dry_run)
		warn_of_unknowns(importer, &options);
	else if (!error)
		error = control_attach(&options, CONTROL_PERSIST, &attached, &fault);
	json_t *path = json_object_get(json_array_get(attached, 0), "path");
	json_t *report =
		json_pack("{ss ss so sO? sn}", "name", options.name, "url",
			  attach_options_url(&options, url), "options",
			  attach_options_to_json(&options, OPTIONS_TO_SHOW), "path", path, "error");

	text_copy(disk->name, sizeof(disk->name), options.name);
	json_object_set(importer->volumes, disk->name, report);
	if (error)
		report_error(importer, report, disk->name, &fault);
	else if (!importer->invocation->json)
		print_line("  LUN %u %s the volume %s%s%s%s", disk->lun, path ? "is" : "would be",
			   disk->name, path ? ", at " : "", field_text(report, "path"),
			   options.startup == disk->target->translation.options.startup
				   ? ""
				   : ", and starts at boot as it does under another name");
	json_decref(attached);
	explicit_bzero(&options, sizeof(options));
	return report;
}

static json_t *report_other_name(const struct importer *importer, const struct planned_disk *disk)
{
	const char *name = disk->first->name;

	if (!importer->invocation->json)
		print_line("  LUN %u is the same disk as %s, and %s", disk->lun, name,
			   *field_text(json_object_get(importer->volumes, name), "error")
				   ? "is left out with it"
				   : "gives it more paths");
	return json_pack("{sI ss}", "lun", (json_int_t)disk->lun, "volume", name);
}

static void print_losses(const struct translation *translation, size_t first)
{
	for (size_t i = first; i < json_array_size(translation->lost); i++)
		print_line("  not carried over: %s",
			   json_string_value(json_array_get(translation->lost, i)));
}

static void print_plan(const struct translation *translation)
{
	const struct attach_options *options = &translation->options;
	const struct target_options *target = &options->volume.target;
	char text[URL_TEXT_SIZE];

	print_line("%s", attach_options_url(options, text));
	for (unsigned int i = 1; i < target->portal_count; i++)
		print_line("  also by %s", portal_format(&target->portals[i], text));
	print_line("  as %s%s%s", target->iscsi.initiator_name,
		   target->iscsi.chap.user[0] ? ", CHAP user " : "", target->iscsi.chap.user);
	print_line("  %s at boot",
		   options->startup == STARTUP_MANUAL ? "not attached" : "attached");
	print_losses(translation, 0);
	if (json_array_size(translation->ignored))
		print_line("  not carried over: %zu key%s at a default or of no effect here, which "
			   "--json lists",
			   json_array_size(translation->ignored),
			   plural(json_array_size(translation->ignored)));
}

static void report_bad_nodes(struct importer *importer, const struct planned_target *target,
			     json_t *report)
{
	for (size_t i = 0; i < json_array_size(target->bad_nodes); i++) {
		const json_t *bad = json_array_get(target->bad_nodes, i);
		struct fault fault;

		fault_set(&fault, (enum fault_kind)field_number(bad, NODE_ERROR_KIND), "%s",
			  field_text(bad, NODE_ERROR));
		json_array_append(json_object_get(report, "bad_node_records"),
				  json_object_get(bad, NODE_ERROR));
		report_error(importer, report, NULL, &fault);
	}
}

static json_t *import_target(struct importer *importer, const struct planned_target *target)
{
	const struct translation *translation = &target->translation;
	bool prints = target->has_options && !importer->invocation->json;
	size_t told = json_array_size(translation->lost); /* joining names may add to them */
	json_t *report = json_pack(
		"{ss so? sO sO s[] s[] s[] sn}", "target", target->name, "options",
		target->has_options ? attach_options_to_json(&translation->options, OPTIONS_TO_SHOW)
				    : NULL,
		"not_carried_over", translation->lost, "ignored_keys", translation->ignored,
		"bad_node_records", "volumes", "paths_of", "error");

	report_bad_nodes(importer, target, report);
	if (prints)
		print_plan(translation);
	for (size_t i = 0; i < target->disk_count; i++) {
		struct planned_disk *disk = &target->disks[i];

		json_array_append_new(json_object_get(report, disk->first ? "paths_of" : "volumes"),
				      disk->first ? report_other_name(importer, disk)
						  : import_disk(importer, disk));
	}
	if (prints)
		print_losses(translation, told);
	if (target->fault.kind)
		report_error(importer, report, target->name, &target->fault);
	return report;
}

static int check_one_target(const struct plan *plan, struct fault *fault)
{
	const struct attach_options *given = &plan->given->options;
	size_t count = 0;

	for (size_t i = 0; i < plan->target_count; i++) {
		const struct planned_target *target = &plan->targets[i];
		bool has_own = target->fault.kind != FAULT_NONE;

		for (size_t n = 0; n < target->disk_count; n++)
			has_own |= !target->disks[n].first;
		count += has_own;
	}
	if (count > 1 && (given->name[0] || given->identity[0] ||
			  frontend_traits(given->frontend)->location == LOCATION_SOCKET))
		return fault_set(fault, FAULT_USAGE,
				 "--name, --socket and --identity suit one target, and there are "
				 "%zu; give one target's directory",
				 count);
	return 0;
}

static int carry_out(struct importer *importer, const struct plan *plan, struct fault *fault)
{
	int error = check_one_target(plan, fault);

	if (error || (error = preflight_load(&importer->preflight, fault)))
		return error;
	json_t *reports = json_array();

	if (plan->target_count == 0)
		print_note("there is no node record to import; --open-iscsi=DIR looks elsewhere");
	for (size_t i = 0; i < plan->target_count; i++)
		json_array_append_new(reports, import_target(importer, &plan->targets[i]));
	if (importer->invocation->json)
		return command_print_json(reports, fault);
	json_decref(reports);
	return 0;
}

static int run_import(struct invocation *invocation, struct fault *fault)
{
	const char *directory = invocation_flag(invocation, "open-iscsi");
	struct initiator_name initiator = { 0 };
	const struct translation given = { .options = invocation->options,
					   .initiator_name = initiator.name };
	struct plan plan = { .given = &given, .directories = &invocation->directories };

	if (!directory || (*directory && invocation->operand_count))
		return fault_set(fault, FAULT_USAGE,
				 "usage: iser-attach import --open-iscsi[=DIR] [--dry-run]");
	int error = invocation_configuration(invocation, &plan.configuration, fault);

	if (error)
		return error;
	json_t *nodes = json_array();
	struct importer importer = {
		.invocation = invocation,
		.is_dry_run = invocation_flag(invocation, "dry-run"),
		.preflight = { .configuration = plan.configuration,
			       .directories = plan.directories },
		.volumes = json_object(),
	};

	error = read_nodes(invocation->operand_count ? invocation->operands[0] : directory, nodes,
			   &initiator, fault);
	if (!error)
		error = plan_make(&plan, nodes, fault);
	if (!error)
		error = carry_out(&importer, &plan, fault);
	preflight_release(&importer.preflight);
	plan_release(&plan);
	json_decref(importer.volumes);
	json_decref(nodes);
	return error ? error : (int)importer.status;
}

const struct command command_import = {
	.name = "import",
	.operands = "--open-iscsi[=DIR]",
	.summary = "Turn open-iscsi's node records into attached, persistent volumes",
	.description = "Each disk of each target becomes a volume, and a target's portals become "
		       "its paths. It lists what did not carry over, and refuses a LUN that the "
		       "kernel's initiator has attached. open-iscsi's files are left as they are. "
		       "An attach option given here overrides the node records.",
	.examples = "iser-attach import --open-iscsi --dry-run\niser-attach import --open-iscsi "
		    "--no-path-timeout forever",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "open-iscsi",
			  .value_name = "DIR",
			  .value_is_optional = true,
			  .help = "Where the node records are. Default: /etc/iscsi/nodes and "
				  "/var/lib/iscsi/nodes." },
			{ .name = "dry-run",
			  .help = "Ask the targets for their disks, and show the plan and what "
				  "would be refused, but attach and save nothing." },
			{ 0 },
		},
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.has_json = true,
	.run = run_import,
};
