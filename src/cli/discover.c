/* The discover command. */
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "invocation.h"
#include "output.h"
#include "refusal.h"

#define RESERVATION_TIMEOUT_MS 1000

struct survey {
	const struct invocation *invocation;
	struct engine *engine;
	struct attach_options options; /* of the target in hand */
	json_t *disks;
	bool has_success;
	enum fault_kind failure; /* the latest */
};

static json_t *describe_portals(const struct discovered_target *target)
{
	json_t *portals = json_array();
	char text[PORTAL_TEXT_SIZE];

	for (unsigned int i = 0; i < target->portal_count; i++)
		json_array_append_new(portals,
				      json_string(portal_format(&target->portals[i], text)));
	return portals;
}

static json_t *describe_disk(const struct volume_info *info)
{
	if (!info)
		return json_pack("{sn sn sn sn sn sn}", "size_bytes", "block_size", "vendor",
				 "model", "serial", "designator");
	return json_pack("{sI sI ss ss ss ss}", "size_bytes", (json_int_t)info->size_bytes,
			 "block_size", (json_int_t)info->block_size, "vendor", info->vendor,
			 "model", info->model, "serial", info->identity.serial, "designator",
			 info->identity.designator);
}

/* @info is NULL for what could not be looked at, and @cause, if there is one, says why. */
static void add_entry(struct survey *survey, const struct discovered_target *target,
		      const struct volume_info *info, const struct fault *cause)
{
	const struct attach_options *options = &survey->options;
	char url[URL_TEXT_SIZE];
	json_t *entry = json_pack("{ss so? so? so ss? sn}", "url", attach_options_url(options, url),
				  "target", json_string(target->name), "lun",
				  options->has_lun ? json_integer(options->volume.lun) : NULL,
				  "portals", describe_portals(target), "error",
				  cause ? cause->text : NULL, "reserved_by");

	json_object_update_new(entry, describe_disk(info));
	json_array_append_new(survey->disks, entry);
	if (cause)
		log_warning(NULL, "%s: %s", url, cause->text);
	/* One who gives no credentials may want no more than the names. */
	if (!cause ||
	    (cause->kind == FAULT_AUTHENTICATION && !options->volume.target.iscsi.chap.user[0]))
		survey->has_success = true;
	else
		survey->failure = cause->kind;
}

static bool is_served_at(const struct discovered_target *target, const struct portal *portal)
{
	for (unsigned int i = 0; i < target->portal_count; i++) {
		if (portal_equal(&target->portals[i], portal))
			return true;
	}
	return target->portal_count == 0;
}

/* The portal that was asked goes first: behind NAT it is the only one that works. */
static int list_disks(struct survey *survey, const struct discovered_target *target,
		      uint32_t **luns, size_t *count, struct fault *fault)
{
	struct target_options *options = &survey->options.volume.target;

	options->portal_count = 1;
	int error = engine_list_disks(survey->engine, options, luns, count, fault);

	if (!error || !refusal_is_unclear(fault))
		return error;
	if (is_served_at(target, &options->portals[0]))
		return explain_refusal(survey->engine, &survey->options, fault);
	options->portals[0] = target->portals[0];
	return engine_list_disks(survey->engine, options, luns, count, fault);
}

static void survey_disks(struct survey *survey, const struct discovered_target *target,
			 const uint32_t *luns, size_t count)
{
	const struct volume_hooks hooks = { .name = target->name };
	struct volume *first = NULL; /* stays open, so that all share one login */

	survey->options.has_lun = true;
	survey->options.volume.read_only = true;
	for (size_t i = 0; i < count; i++) {
		struct reservation_report report;
		struct volume_info info;
		struct fault cause;
		struct volume *volume;

		survey->options.volume.lun = luns[i];
		if (volume_open(survey->engine, &survey->options.volume, &hooks, &volume, &cause)) {
			add_entry(survey, target, NULL, &cause);
			continue;
		}
		volume_get_info(volume, &info);
		add_entry(survey, target, &info, NULL);
		volume_read_reservation(volume, RESERVATION_TIMEOUT_MS, &report, &cause);
		json_object_set_new(
			json_array_get(survey->disks, json_array_size(survey->disks) - 1),
			"reserved_by", json_pack("s?", reservation_holder_text(&report)));
		if (first)
			volume_close(volume, VOLUME_RELEASE);
		else
			first = volume;
	}
	if (first)
		volume_close(first, VOLUME_RELEASE);
}

static void survey_target(struct survey *survey, const struct discovered_target *target)
{
	const struct invocation *invocation = survey->invocation;
	struct fault cause;
	uint32_t *luns = NULL;
	size_t count = 0;
	int error = invocation_target_options(invocation, invocation->operands[0], target->name,
					      &survey->options, &cause);

	survey->options.has_lun = false;
	if (!error && !invocation_flag(invocation, "no-login")) {
		error = list_disks(survey, target, &luns, &count, &cause);
		if (!error && count == 0)
			error = fault_set(&cause, FAULT_NOT_FOUND,
					  "it has no disk for us; map a LUN to '%s' on the target",
					  survey->options.volume.target.iscsi.initiator_name);
	}
	if (count == 0)
		add_entry(survey, target, NULL, error ? &cause : NULL);
	survey_disks(survey, target, luns, count);
	free(luns);
}

static int print_disks(const json_t *disks, struct fault *fault)
{
	bool has_holders = false;
	struct table table;

	for (size_t i = 0; i < json_array_size(disks); i++)
		has_holders |= *field_text(json_array_get(disks, i), "reserved_by");
	table_init(&table, (const char *[]){ "URL", ">SIZE", "MODEL", "SERIAL",
					     has_holders ? "RESERVED" : NULL, NULL });
	for (size_t i = 0; i < json_array_size(disks); i++) {
		const json_t *disk = json_array_get(disks, i);
		const char *vendor = field_text(disk, "vendor");

		table_add(&table, "%s", field_text(disk, "url"));
		if (json_is_null(json_object_get(disk, "size_bytes")))
			table_add(&table, "-");
		else
			table_add_size(&table, field_number(disk, "size_bytes"));
		table_add(&table, "%s%s%s", vendor, *vendor ? " " : "", field_text(disk, "model"));
		table_add(&table, "%s", field_text(disk, "serial"));
		if (has_holders)
			table_add(&table, "%s", field_text(disk, "reserved_by"));
	}
	return table_print(&table, fault);
}

static int survey_named_target(struct survey *survey, struct fault *fault)
{
	const struct target_options *asked = &survey->options.volume.target;
	struct discovered_target target = { .portals = { asked->portals[0] }, .portal_count = 1 };
	uint32_t *luns;
	size_t count;

	memcpy(target.name, asked->iscsi.target_name, sizeof(target.name));
	if (engine_list_disks(survey->engine, asked, &luns, &count, fault))
		return explain_refusal(survey->engine, &survey->options, fault);
	survey_disks(survey, &target, luns, count);
	free(luns);
	return 0;
}

static int survey_portal(struct survey *survey, struct fault *fault)
{
	struct discovery_result result;

	if (survey->options.volume.target.iscsi.target_name[0])
		return survey_named_target(survey, fault);
	int error = engine_discover(survey->engine, &survey->options.volume.target, &result, fault);

	if (error)
		return error;
	for (size_t i = 0; i < result.count; i++)
		survey_target(survey, &result.targets[i]);
	free(result.targets);
	return 0;
}

static int run_discover(struct invocation *invocation, struct fault *fault)
{
	struct survey survey = { .invocation = invocation };
	int error = invocation_options(invocation, invocation->operands[0], FOR_OWN_PROCESS,
				       &survey.options, fault);

	if (!error)
		error = engine_new(NULL, &survey.engine, fault);
	if (error)
		return error;
	survey.disks = json_array();
	error = survey_portal(&survey, fault);
	engine_free(survey.engine);
	if (!error && json_array_size(survey.disks) == 0)
		print_note("the portal lists no disk for us; check that a target's access list has "
			   "'%s'",
			   survey.options.volume.target.iscsi.initiator_name);
	if (!error)
		error = invocation->json ? command_print_json(json_incref(survey.disks), fault)
					 : print_disks(survey.disks, fault);
	json_decref(survey.disks);
	return error || survey.has_success ? error : (int)survey.failure;
}

const struct command command_discover = {
	.name = "discover",
	.operands = "PORTAL",
	.summary = "List a portal's disks as URLs, with size, model and serial",
	.description = "PORTAL is HOST[:PORT], or iscsi://HOST[:PORT] for TCP. With a target's URL "
		       "it lists that target's disks alone. A target that refuses us is listed "
		       "without its LUNs, and a warning says why.",
	.examples = "iser-attach discover 192.0.2.2\niser-attach discover "
		    "iscsi://[2001:db8::1]:3260 --json",
	.operands_min = 1,
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "no-login",
			  .help = "List the portal's targets without logging in to them." },
			{ 0 },
		},
	.option_scopes = OPTION_LOGIN,
	.has_json = true,
	.run = run_discover,
};
