/* The import command. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../invocation.h"
#include "../kernel_initiator.h"
#include "../output.h"
#include "../refusal.h"
#include "base/text.h"
#include "control/client.h"
#include "input/initiator.h"
#include "records.h"
#include "translate.h"

struct importer {
	const struct invocation *invocation;
	const struct configuration *configuration;
	struct engine *engine;
	bool is_dry_run;
	char initiator_name[ISCSI_NAME_SIZE]; /* open-iscsi's, if it was found beside the records */
	json_t *names;			      /* of the volumes so far */
	json_t *reports;
	enum fault_kind status;
};

static int read_records(struct importer *importer, const char *given, json_t *records,
			struct fault *fault)
{
	static const char *const usual[] = { "/etc/iscsi/nodes", "/var/lib/iscsi/nodes" };
	struct initiator_name initiator;
	char nodes[PATH_MAX], file[PATH_MAX];
	int error = 0;

	if (*given) {
		text_format(nodes, sizeof(nodes), "%s/nodes", given);
		if (access(nodes, F_OK) < 0)
			text_copy(nodes, sizeof(nodes), given);
		text_format(file, sizeof(file), "%s/../initiatorname.iscsi", nodes);
		error = records_read(nodes, records, fault);
	} else {
		text_copy(file, sizeof(file), "/etc/iscsi/initiatorname.iscsi");
		for (size_t i = 0; !error && i < ARRAY_LENGTH(usual); i++)
			error = access(usual[i], F_OK) < 0 && errno == ENOENT
					? 0
					: records_read(usual[i], records, fault);
	}
	if (error || access(file, F_OK) < 0)
		return error;
	error = initiator_name_read(file, &initiator, fault);
	if (!error)
		text_copy(importer->initiator_name, sizeof(importer->initiator_name),
			  initiator.name);
	return error == -ENOENT ? 0 : error;
}

/* From each target's name, in lower case, to an array of its records. */
static int group_by_target(const json_t *records, json_t *targets, struct fault *fault)
{
	for (size_t i = 0; i < json_array_size(records); i++) {
		json_t *record = json_array_get(records, i);
		char name[2 * ISCSI_NAME_SIZE];

		text_copy(name, sizeof(name), field_text(record, "node.name"));
		if (!*name)
			return fault_set(fault, FAULT_USAGE,
					 "%s has no node.name; mend it, or move it away",
					 field_text(record, RECORD_FILE));
		for (char *at = name; *at; at++)
			*at = (char)tolower((unsigned char)*at);
		if (!json_object_get(targets, name))
			json_object_set_new_nocheck(targets, name, json_array());
		if (json_array_append(json_object_get(targets, name), record))
			return fault_out_of_memory(fault);
	}
	return 0;
}

/* Two arrays may well call a target the same after the colon. */
static void make_name_unique(struct importer *importer, struct attach_options *options)
{
	char stem[VOLUME_NAME_SIZE];

	text_copy(stem, sizeof(stem), options->name);
	for (unsigned int number = 2; json_object_get(importer->names, options->name); number++)
		text_format(options->name, sizeof(options->name), "%.56s.%u", stem, number);
	json_object_set(importer->names, options->name, json_true());
}

static void report_error(struct importer *importer, json_t *report, const char *subject,
			 const struct fault *fault)
{
	json_object_set_new(report, "error", json_string(fault->text));
	if (importer->status == FAULT_NONE)
		importer->status = fault->kind;
	fflush(stdout);
	log_error(subject, "not imported: %s", fault->text);
}

static json_t *import_lun(struct importer *importer, const struct attach_options *target,
			  uint16_t lun, bool several)
{
	struct attach_options options = *target;
	json_t *attached = NULL;
	char url[URL_TEXT_SIZE];
	struct fault fault;
	int error = attach_options_select_lun(&options, lun, several, &fault);

	make_name_unique(importer, &options);
	if (!error)
		error = kernel_initiator_check(&options, &fault);
	if (!error && !importer->is_dry_run)
		error = control_attach(&options, true, &attached, &fault);
	json_t *path = json_object_get(json_array_get(attached, 0), "path");
	json_t *report = json_pack("{ss ss sO? sn}", "name", options.name, "url",
				   attach_options_url(&options, url), "path", path, "error");

	if (error)
		report_error(importer, report, options.name, &fault);
	else if (!importer->invocation->json && path)
		print_line("  LUN %u is the volume %s, at %s", lun, options.name,
			   field_text(report, "path"));
	else if (!importer->invocation->json)
		print_line("  LUN %u would be the volume %s", lun, options.name);
	json_decref(attached);
	return report;
}

static void print_plan(const struct translation *translation)
{
	const struct attach_options *options = &translation->options;
	const struct target_options *target = &options->disk.target;
	char text[URL_TEXT_SIZE];

	print_line("%s", attach_options_url(options, text));
	for (unsigned int i = 1; i < target->portal_count; i++)
		print_line("  also by %s", portal_format(&target->portals[i], text));
	print_line("  as %s%s%s", target->iscsi.initiator_name,
		   target->iscsi.chap.user[0] ? ", CHAP user " : "", target->iscsi.chap.user);
	print_line("  %s at boot",
		   options->startup == STARTUP_MANUAL ? "not attached" : "attached");
	for (size_t i = 0; i < json_array_size(translation->lost); i++)
		print_line("  not carried over: %s",
			   json_string_value(json_array_get(translation->lost, i)));
	if (json_array_size(translation->ignored))
		print_line("  not carried over: %zu tuning key%s with no counterpart, which --json "
			   "lists",
			   json_array_size(translation->ignored),
			   plural(json_array_size(translation->ignored)));
}

static int plan(const struct importer *importer, const json_t *records,
		struct translation *translation, struct fault *fault)
{
	struct attach_options *options = &translation->options;
	int error = translate_records(records, translation, fault);

	if (!error && importer->initiator_name[0] &&
	    !attach_options_given(options, "initiator-name"))
		error = attach_options_set(options, "initiator-name", importer->initiator_name,
					   fault);
	if (!error)
		error = configuration_apply(importer->configuration, options, fault);
	return error ? error
		     : attach_options_finish(options, &importer->invocation->directories, fault);
}

static int import_luns(struct importer *importer, const struct attach_options *options,
		       json_t *volumes, struct fault *fault)
{
	uint16_t *luns;
	size_t count;

	if (engine_list_disks(importer->engine, &options->disk.target, &luns, &count, fault)) {
		explain_refusal(importer->engine, options, fault);
		return fault_prefix(fault, "cannot ask the target for its LUNs");
	}
	for (size_t i = 0; i < count; i++)
		json_array_append_new(volumes, import_lun(importer, options, luns[i], count > 1));
	free(luns);
	return count ? 0
		     : fault_set(fault, FAULT_NOT_FOUND,
				 "the target has no disk for us; map a LUN to us there");
}

static void import_target(struct importer *importer, const json_t *records)
{
	struct translation translation = { importer->invocation->options, json_array(),
					   json_array() };
	char name[ISCSI_NAME_SIZE];
	struct fault fault;

	text_copy(name, sizeof(name), field_text(json_array_get(records, 0), "node.name"));
	text_make_printable(name);
	int error = plan(importer, records, &translation, &fault);
	json_t *report = json_pack(
		"{ss so? sO sO s[] sn}", "target", name, "options",
		error ? NULL : attach_options_to_json(&translation.options, OPTIONS_TO_SHOW),
		"not_carried_over", translation.lost, "ignored_keys", translation.ignored,
		"volumes", "error");

	if (!error && !importer->invocation->json)
		print_plan(&translation);
	if (!error)
		error = import_luns(importer, &translation.options,
				    json_object_get(report, "volumes"), &fault);
	if (error)
		report_error(importer, report, name, &fault);
	json_array_append_new(importer->reports, report);
	json_decref(translation.lost);
	json_decref(translation.ignored);
}

static int import_targets(struct importer *importer, json_t *targets, struct fault *fault)
{
	const struct attach_options *given = &importer->invocation->options;
	const char *name;
	json_t *records;

	if (json_object_size(targets) == 0)
		print_note("there is no node record to import; --open-iscsi=DIR looks elsewhere");
	if (json_object_size(targets) > 1 &&
	    (given->name[0] || given->identity[0] || given->frontend == FRONTEND_SOCKET))
		return fault_set(fault, FAULT_USAGE,
				 "--name, --socket and --identity suit one target, and there are "
				 "%zu; give one target's directory",
				 json_object_size(targets));
	int error = engine_new(NULL, &importer->engine, fault);

	if (error)
		return error;
	json_object_foreach(targets, name, records)
		import_target(importer, records);
	engine_free(importer->engine);
	return importer->invocation->json
		       ? command_print_json(json_incref(importer->reports), fault)
		       : 0;
}

static int run_import(struct invocation *invocation, struct fault *fault)
{
	const char *directory = invocation_flag(invocation, "open-iscsi");
	struct importer importer = { .invocation = invocation,
				     .is_dry_run = invocation_flag(invocation, "dry-run") };

	if (!directory || (*directory && invocation->operand_count))
		return fault_set(fault, FAULT_USAGE,
				 "usage: iser-attach import --open-iscsi[=DIR] [--dry-run]");
	int error = invocation_configuration(invocation, &importer.configuration, fault);

	if (error)
		return error;
	json_t *records = json_array();
	json_t *targets = json_object();

	importer.names = json_object();
	importer.reports = json_array();
	error = read_records(&importer,
			     invocation->operand_count ? invocation->operands[0] : directory,
			     records, fault);
	if (!error)
		error = group_by_target(records, targets, fault);
	if (!error)
		error = import_targets(&importer, targets, fault);
	json_decref(records);
	json_decref(targets);
	json_decref(importer.names);
	json_decref(importer.reports);
	return error ? error : (int)importer.status;
}

const struct command command_import = {
	.name = "import",
	.operands = "--open-iscsi[=DIR]",
	.summary = "Turn open-iscsi's node records into attached, persistent volumes",
	.description = "Each disk of each target becomes a volume, and a target's portals become "
		       "its paths. It lists "
		       "what did not carry over, and refuses a LUN that the kernel's initiator has "
		       "attached. "
		       "open-iscsi's files are left as they are. An attach option given here "
		       "overrides the records.",
	.examples = "iser-attach import --open-iscsi --dry-run\niser-attach import --open-iscsi "
		    "--no-path-timeout forever",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "open-iscsi",
			  .value_name = "DIR",
			  .value_is_optional = true,
			  .help = "Where the records are. Default: /etc/iscsi/nodes and "
				  "/var/lib/iscsi/nodes." },
			{ .name = "dry-run",
			  .help = "Ask the targets for their LUNs and show the plan, but attach "
				  "and save nothing." },
			{ 0 },
		},
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.has_json = true,
	.run = run_import,
};
