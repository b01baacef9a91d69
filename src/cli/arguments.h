/* Turning a command line into an invocation. */
#pragma once

#include "command.h"

enum arguments_result {
	ARGUMENTS_RUN,
	ARGUMENTS_HELP, /* for the invocation's command, or for the program if that is NULL */
	ARGUMENTS_VERSION,
	ARGUMENTS_NONE,
	ARGUMENTS_BAD, /* with a fault */
};

/* The flags of every command, for help. Ends with a NULL name. */
extern const struct command_flag common_flags[];

/* Whether @option is a flag of @command. */
bool command_takes_option(const struct command *command, const struct option_info *option);

/* @arguments is NULL-terminated, has no program name, and outlives the zeroed @invocation. */
enum arguments_result arguments_parse(char **arguments, struct invocation *invocation,
				      struct fault *fault);
void arguments_release(struct invocation *invocation);
