/* iser-attach: finds the command, runs it, and turns its result into an exit status. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "commands.h"
#include "help.h"
#include "output.h"

#include "base/build.h"

#define MONITOR_UNKNOWN 3

static void hide_secrets(char *argument)
{
	char *equals = strchr(argument, '=');

	url_hide_secrets(argument);
	if (!equals)
		return;
	*equals = '\0';

	const struct option_info *option = option_find(argument);

	*equals = '=';
	if (option && option->traits & OPTION_SECRET)
		memset(equals + 1, '*', strlen(equals + 1));
}

/* Works on a copy, and hides secrets in the original, which every user can see in `ps`. */
static char **take_arguments(int count, char **original)
{
	size_t bytes = ((size_t)count + 1) * sizeof(char *);

	for (int i = 0; i < count; i++)
		bytes += strlen(original[i]) + 1;
	char **copy = calloc(1, bytes);

	if (!copy)
		return NULL;
	char *strings = (char *)(copy + count + 1);

	for (int i = 0; i < count; i++) {
		copy[i] = strings;
		strings = stpcpy(strings, original[i]) + 1;
		if (i > 0)
			hide_secrets(original[i]);
	}
	return copy;
}

static bool asks_for_check(const struct invocation *invocation, char **arguments)
{
	for (; invocation->command && invocation->command->is_monitor && *arguments; arguments++) {
		if (strcmp(*arguments, "--check") == 0)
			return true;
	}
	return false;
}

/* Also where the arguments were refused before that one was reached. */
static bool asks_for_json(const struct invocation *invocation, char **arguments)
{
	if (invocation->command && !invocation->command->has_json)
		return false;
	for (; *arguments && strcmp(*arguments, "--") != 0; arguments++)
		if (strcmp(*arguments, "--json") == 0)
			return true;
	return false;
}

static int run(struct invocation *invocation, char **arguments, struct fault *fault)
{
	switch (arguments_parse(arguments, invocation, fault)) {
	case ARGUMENTS_RUN:
		return invocation->command->run(invocation, fault);
	case ARGUMENTS_HELP:
		help_print(stdout, invocation->command);
		return 0;
	case ARGUMENTS_VERSION:
		puts("iser-attach " ISER_ATTACH_VERSION);
		return 0;
	case ARGUMENTS_NONE:
		help_print(stderr, NULL);
		return FAULT_USAGE;
	case ARGUMENTS_BAD:
		break;
	}
	return -EINVAL;
}

int main(int count, char **original)
{
	static struct invocation invocation;
	struct fault fault = { .kind = FAULT_IO };
	char **arguments = take_arguments(count, original);

	if (!arguments || count < 1) {
		free(arguments);
		return FAULT_HOST;
	}
	bool is_check = false;
	int status = run(&invocation, arguments + 1, &fault);

	if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
		status = fault_set(&fault, FAULT_IO, "cannot write to standard output: %m");
	if (status < 0)
		is_check = asks_for_check(&invocation, arguments);
	if (is_check) {
		printf("ISER UNKNOWN - %s\n", fault.text);
		status = MONITOR_UNKNOWN;
	} else if (status < 0) {
		status = fault.kind == FAULT_NONE ? FAULT_IO : (int)fault.kind;
		if (asks_for_json(&invocation, arguments))
			print_json_error(&fault, status);
		fflush(stdout);
		fprintf(stderr, "iser-attach: %s\n", fault.text);
	}
	arguments_release(&invocation);
	free(arguments);
	return status;
}
