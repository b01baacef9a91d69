/*
 * Turning a command line into an invocation. getopt_long() would take abbreviations, and a script
 * that used one would break when a later release added a flag.
 */
#include "arguments.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "commands.h"
#include "input/secret.h"

#define FLAG_NAME_SIZE 64

const struct command_flag common_flags[] = {
	{ .name = "json", .help = "Print the result as JSON." },
	{ .name = "quiet", .help = "Print no notes or warnings (-q)." },
	{ .name = "verbose", .help = "Say what is being done (-v)." },
	{ .name = "help", .help = "Show this help (-h)." },
	{ 0 },
};

struct parser {
	char **next;
	struct invocation *invocation;
	struct fault *fault;
};

bool command_takes_option(const struct command *command, const struct option_info *option)
{
	return (option->scope & command->option_scopes) && !(option->traits & OPTION_KEY_ONLY);
}

static bool is_flag(const char *argument, const char *name, const char *letter)
{
	return (strncmp(argument, "--", 2) == 0 && strcmp(argument + 2, name) == 0) ||
	       (letter && strcmp(argument, letter) == 0);
}

static bool take_common_flag(const char *argument, struct invocation *invocation)
{
	if (is_flag(argument, "json", NULL))
		invocation->json = true;
	else if (is_flag(argument, "quiet", "-q"))
		log_set_level(LOG_LEVEL_ERROR);
	else if (is_flag(argument, "verbose", "-v"))
		log_set_level(LOG_LEVEL_DEBUG);
	else
		return false;
	return true;
}

static int refuse_flag(const struct command *command, const char *name, struct fault *fault)
{
	struct suggestion suggestion = { .typed = name };
	const struct option_info *option = option_find(name);

	if (option && (option->traits & OPTION_SECRET))
		return fault_set(fault, FAULT_USAGE,
				 "other users can see a command line; put the secret in a file and "
				 "give --%s-file",
				 option->name);
	if (option && !(option->scope & command->option_scopes))
		return fault_set(fault, FAULT_USAGE,
				 "%s does not take --%s; see 'iser-attach %s --help'",
				 command->name, name, command->name);
	for (const struct command_flag *flag = command->flags; flag && flag->name; flag++)
		suggestion_consider(&suggestion, flag->name);
	for (size_t i = 0; (option = option_at(i)); i++) {
		if (command_takes_option(command, option))
			suggestion_consider(&suggestion, option->name);
	}
	for (const struct command_flag *flag = common_flags; flag->name; flag++)
		suggestion_consider(&suggestion, flag->name);
	if (suggestion_is_likely(&suggestion))
		return fault_set(fault, FAULT_USAGE, "unknown option '%s'; did you mean --%s?",
				 name, suggestion.nearest);
	return fault_set(fault, FAULT_USAGE, "unknown option '%s'; see 'iser-attach %s --help'",
			 name, command->name);
}

/* A following flag is never taken for a value: the value was forgotten. */
static int need_value(struct parser *parser, const char *name, const char *value_name,
		      const char **value)
{
	if (!*value && *parser->next && strncmp(*parser->next, "--", 2) != 0)
		*value = *parser->next++;
	if (!*value || !**value)
		return fault_set(parser->fault, FAULT_USAGE, "--%s needs a value: %s", name,
				 value_name);
	return 0;
}

static int take_own_flag(struct parser *parser, const struct command_flag *flag, const char *value)
{
	struct invocation *invocation = parser->invocation;
	int error = 0;

	if (!flag->value_name && value)
		return fault_set(parser->fault, FAULT_USAGE, "--%s takes no value", flag->name);
	if (flag->value_name && !flag->value_is_optional)
		error = need_value(parser, flag->name, flag->value_name, &value);
	invocation->flag_values[flag - invocation->command->flags] = value ? value : "";
	return error;
}

static int take_option(struct parser *parser, const char *name, const char *value)
{
	struct invocation *invocation = parser->invocation;
	const struct option_info *option = option_find(name);

	if (!option && !value && strncmp(name, "no-", 3) == 0) {
		option = option_find(name + 3);
		option = option && !option->value_name ? option : NULL;
		value = "false";
	}
	if (!option || !command_takes_option(invocation->command, option))
		return refuse_flag(invocation->command, name, parser->fault);
	int error = option->value_name ? need_value(parser, name, option->value_name, &value) : 0;

	return error ? error
		     : attach_options_set(&invocation->options, option->name, value, parser->fault);
}

static int take_flag(struct parser *parser, const char *argument)
{
	const struct command *command = parser->invocation->command;
	const char *start = argument + strspn(argument, "-");
	const char *equals = strchr(start, '=');
	const char *value = equals ? equals + 1 : NULL;
	char name[FLAG_NAME_SIZE];

	/* What follows the name may be a secret, run into it by mistake. */
	text_format(name, sizeof(name), "%.*s", (int)strcspn(start, "=: "), start);
	if (start != argument + 2 || strlen(name) != strcspn(start, "="))
		return refuse_flag(command, name, parser->fault);
	for (const struct command_flag *flag = command->flags; flag && flag->name; flag++) {
		if (strcmp(flag->name, name) == 0)
			return take_own_flag(parser, flag, value);
	}
	return take_option(parser, name, value);
}

static int check_operands(const struct invocation *invocation, struct fault *fault)
{
	const struct command *command = invocation->command;
	const char *problem = NULL;

	if (command->operands_max != OPERANDS_ANY &&
	    invocation->operand_count > command->operands_max)
		problem = "too many arguments";
	else if (invocation->operand_count < command->operands_min ||
		 (command->takes_child && !(invocation->child && *invocation->child)))
		problem = "an argument is missing";
	if (problem)
		return fault_set(fault, FAULT_USAGE, "%s; usage: iser-attach %s %s", problem,
				 command->name, command->operands ? command->operands : "");
	if (invocation->json && !command->has_json)
		return fault_set(fault, FAULT_USAGE, "%s has no --json; leave it out",
				 command->name);
	return 0;
}

/* Once, here, since the file may be a pipe and a command may take several URLs. */
static int read_secrets(struct attach_options *options, struct fault *fault)
{
	struct iscsi_settings *iscsi = &options->volume.target.iscsi;

	if (options->chap_secret_file[0] &&
	    secret_read(options->chap_secret_file, iscsi->chap.secret, fault))
		return fault_prefix(fault, "chap-secret-file");
	if (options->target_chap_secret_file[0] &&
	    secret_read(options->target_chap_secret_file, iscsi->target_chap.secret, fault))
		return fault_prefix(fault, "target-chap-secret-file");
	return 0;
}

static int take_arguments(struct parser *parser)
{
	struct invocation *invocation = parser->invocation;
	bool flags_ended = false;
	int error = 0;

	while (*parser->next && !error && !invocation->child) {
		char *argument = *parser->next++;

		if (flags_ended || argument[0] != '-' || !argument[1])
			invocation->operands[invocation->operand_count++] = argument;
		else if (is_flag(argument, "", NULL) && invocation->command->takes_child)
			invocation->child = parser->next;
		else if (is_flag(argument, "", NULL))
			flags_ended = true;
		else if (!take_common_flag(argument, invocation))
			error = take_flag(parser, argument);
	}
	if (!error)
		error = check_operands(invocation, parser->fault);
	if (!error)
		error = read_secrets(&invocation->options, parser->fault);
	return error ? error : directories_find(&invocation->directories, parser->fault);
}

static bool asks_for_help(char **arguments)
{
	for (; *arguments && !is_flag(*arguments, "", NULL); arguments++) {
		if (is_flag(*arguments, "help", "-h"))
			return true;
	}
	return false;
}

enum arguments_result arguments_parse(char **arguments, struct invocation *invocation,
				      struct fault *fault)
{
	size_t count = 0;

	while (*arguments && take_common_flag(*arguments, invocation))
		arguments++;
	if (!*arguments)
		return ARGUMENTS_NONE;
	if (is_flag(*arguments, "help", "-h"))
		return ARGUMENTS_HELP;
	if (is_flag(*arguments, "version", "-V"))
		return ARGUMENTS_VERSION;
	/* No command's name has any of these, and every URL, portal and flag has one. */
	if (**arguments == '-' || strpbrk(*arguments, "/:."))
		invocation->command = &command_attach;
	else if (command_find(*arguments++, &invocation->command, fault))
		return ARGUMENTS_BAD;
	if (asks_for_help(arguments))
		return ARGUMENTS_HELP;
	while (arguments[count])
		count++;
	invocation->operands = calloc(count + 1, sizeof(char *));
	if (!invocation->operands) {
		fault_out_of_memory(fault);
		return ARGUMENTS_BAD;
	}
	struct parser parser = { arguments, invocation, fault };

	attach_options_init(&invocation->options);
	return take_arguments(&parser) ? ARGUMENTS_BAD : ARGUMENTS_RUN;
}

void arguments_release(struct invocation *invocation)
{
	free(invocation->operands);
	explicit_bzero(invocation, sizeof(*invocation));
}
