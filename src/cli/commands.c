/* Every command of iser-attach. */
#include "commands.h"

#include <string.h>

/* clang-format off */
static const struct command *const commands[] = {
	&command_attach,
	&command_detach,
	&command_discover,
	&command_doctor,
	&command_whoami,
	&command_list,
	&command_status,
	&command_stats,
	&command_events,
	&command_path,
	&command_set,
	&command_rescan,
	&command_wait,
	&command_reservation,
	&command_cat,
	&command_copy,
	&command_compare,
	&command_run,
	&command_snapshot,
	&command_bench,
	&command_config,
	&command_reload,
	&command_import,
	&command_log_level,
	&command_support_bundle,
	&command_restart,
	&command_shutdown,
	&command_help,
};
/* clang-format on */

/* What other tools call the same thing. */
static const char *const synonyms[][2] = {
	{ "login", "attach" },	    { "connect", "attach" },	{ "map", "attach" },
	{ "logout", "detach" },	    { "disconnect", "detach" }, { "unmap", "detach" },
	{ "ls", "list" },	    { "show", "status" },	{ "stop", "shutdown" },
	{ "version", "--version" },
};

const struct command *command_at(size_t index)
{
	return index < ARRAY_LENGTH(commands) ? commands[index] : NULL;
}

int command_find(const char *name, const struct command **command, struct fault *fault)
{
	struct suggestion suggestion = { .typed = name };
	char shown[URL_SHOWN_SIZE];

	for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
		if (strcmp(commands[i]->name, name) == 0) {
			*command = commands[i];
			return 0;
		}
		suggestion_consider(&suggestion, commands[i]->name);
	}
	const char *meant = suggestion_is_likely(&suggestion) ? suggestion.nearest : NULL;

	for (size_t i = 0; i < ARRAY_LENGTH(synonyms); i++) {
		if (strcmp(synonyms[i][0], name) == 0)
			meant = synonyms[i][1];
	}
	url_show(name, shown);
	if (meant)
		return fault_set(fault, FAULT_USAGE, "unknown command '%s'; did you mean '%s'?",
				 shown, meant);
	return fault_set(fault, FAULT_USAGE,
			 "unknown command '%s'; 'iser-attach --help' lists them", shown);
}
