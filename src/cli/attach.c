/* The attach command. */
#include <string.h>

#include "commands.h"
#include "control/client.h"
#include "foreground.h"
#include "invocation.h"
#include "kernel_initiator.h"
#include "output.h"
#include "refusal.h"

static const json_t *first_path_up(const json_t *volume)
{
	const json_t *paths = json_object_get(volume, "paths");

	for (size_t i = 0; i < json_array_size(paths); i++) {
		if (field_number(json_array_get(paths, i), "connections"))
			return json_array_get(paths, i);
	}
	return NULL;
}

static void print_volume(const json_t *volume)
{
	const json_t *path = first_path_up(volume);
	json_t *changes = json_object_get(volume, "changes");

	if (json_object_size(changes) || field_is_true(volume, "reattached"))
		print_option_changes(field_text(volume, "name"), changes, print_note);
	else if (field_is_true(volume, "changed") && path)
		print_attached_note(field_text(volume, "name"), field_number(volume, "size_bytes"),
				    field_is_true(volume, "read_only"),
				    field_text(path, "provider"), field_text(path, "device"));
	print_line("%s", field_text(volume, "path"));
}

static void print_plan(const json_t *volume)
{
	const char *name = field_text(volume, "name");
	json_t *changes = json_object_get(volume, "changes");

	print_option_changes(name, changes, print_line);
	if (!*field_text(volume, "path"))
		print_line("%s: would be attached", name);
	else if (field_is_true(volume, "reattached"))
		print_line("%s: would be attached again, if it is idle", name);
	else if (!json_object_size(changes))
		print_line("%s: %s", name,
			   field_is_true(volume, "changed") ? "would be persisted" : "no change");
}

/* A daemon that was started for this would attach every configured volume. */
static json_t *plan_without_daemon(const struct attach_options *options)
{
	char url[URL_TEXT_SIZE];

	attach_options_url(options, url);
	return json_pack("[{ss ss sn ss so sb}]", "name", *options->name ? options->name : url,
			 "url", url, "path", "state", "absent", "options",
			 attach_options_to_json(options, OPTIONS_TO_SHOW), "changed", true);
}

static int explain_failure(const struct attach_options *options, struct fault *fault)
{
	struct engine *engine;
	struct fault ignored;

	if (refusal_is_unclear(fault) && engine_new(NULL, &engine, &ignored) == 0) {
		explain_refusal(engine, options, fault);
		engine_free(engine);
	}
	return fault_copy(fault, fault);
}

static int run_attach(struct invocation *invocation, struct fault *fault)
{
	unsigned int flags = (invocation_flag(invocation, "persist") ? CONTROL_PERSIST : 0U) |
			     (invocation_flag(invocation, "update") ? CONTROL_UPDATE : 0U) |
			     (invocation_flag(invocation, "dry-run") ? CONTROL_DRY_RUN : 0U);
	bool foreground = invocation_flag(invocation, "foreground");
	struct attach_options options;
	json_t *volumes;

	if (flags && foreground)
		return fault_set(
			fault, FAULT_USAGE,
			"--%s needs the daemon, and --foreground runs without it; choose one",
			flags & CONTROL_PERSIST	 ? "persist"
			: flags & CONTROL_UPDATE ? "update"
						 : "dry-run");
	int error = invocation_options(invocation, invocation->operands[0], FOR_ATTACHED_VOLUME,
				       &options, fault);

	if (error)
		return error;
	if (attach_options_need_target(&options, fault))
		return fault_append(
			fault, "%s",
			strpbrk(invocation->operands[0], "/:")
				? ""
				: ". Nor does the configuration have a volume of that name");
	if (options.has_lun && !options.volume.read_only && kernel_initiator_check(&options, fault))
		log_warning(NULL, "%s", fault->text);
	if (foreground)
		return foreground_serve(&options, &invocation->directories, invocation->json,
					fault);
	error = control_attach(&options, flags, &volumes, fault);
	if (error == CONTROL_NOT_RUNNING)
		volumes = plan_without_daemon(&options);
	else if (error)
		return explain_failure(&options, fault);
	if (invocation->json)
		return command_print_json(volumes, fault);
	for (size_t i = 0; i < json_array_size(volumes); i++)
		(flags & CONTROL_DRY_RUN ? print_plan : print_volume)(json_array_get(volumes, i));
	json_decref(volumes);
	return 0;
}

const struct command command_attach = {
	.name = "attach",
	.operands = "URL",
	.summary = "Attach a disk and print its path (the word is optional)",
	.description = "URL is iser://HOST[:PORT]/TARGET[/LUN], or iscsi://... for TCP. With no "
		       "LUN, every disk of the target is attached. The name of a volume in the "
		       "configuration may stand for it.\n"
		       "The path is usable once it is printed. Attaching again with the same "
		       "options prints the same path; with other options it fails and lists the "
		       "difference, unless --update is given.",
	.examples = "iser-attach iser://192.0.2.2/iqn.2026-01.com.example:db/1\n"
		    "iser-attach \"$URL\" --name db --portal 198.51.100.2 --exclusive --persist\n"
		    "iser-attach \"$URL\" --name image --read-only --fuse ~/luns",
	.operands_min = 1,
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "persist",
			  .help = "Add the volume to the configuration, to attach it again at "
				  "boot." },
			{ .name = "update",
			  .help = "If it is attached with other options, change them to these. "
				  "Those left out go back to their defaults." },
			{ .name = "dry-run", .help = "Say what would change, and change nothing." },
			{ .name = "foreground",
			  .help = "Serve in this process, with no daemon, until a signal." },
			{ 0 },
		},
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.has_json = true,
	.run = run_attach,
};
