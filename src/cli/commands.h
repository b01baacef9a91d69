/* Every command of iser-attach. */
#pragma once

#include "command.h"

/* In the order of --help. NULL past the last. */
const struct command *command_at(size_t index);

/* A fault suggests the command that was meant. */
int command_find(const char *name, const struct command **command, struct fault *fault);

extern const struct command command_attach, command_bench, command_cat, command_compare,
	command_config, command_copy, command_detach, command_discover, command_doctor,
	command_events, command_help, command_import, command_list, command_log_level, command_path,
	command_reload, command_rescan, command_reservation, command_restart, command_run,
	command_set, command_shutdown, command_snapshot, command_stats, command_status,
	command_support_bundle, command_wait, command_whoami;
