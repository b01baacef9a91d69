/* Help, from the tables of commands and options. */
#include "help.h"

#include <string.h>

#include "arguments.h"
#include "commands.h"

#include "base/build.h"

#define LINE_COLUMNS 80
#define FLAG_COLUMNS 30

static const struct {
	enum option_scope scope;
	const char *key;
	const char *title;
} scopes[] = {
	{ OPTION_EXPORT, "export", "Where the disk appears" },
	{ OPTION_DISK, "disk", "How the disk is used" },
	{ OPTION_LOGIN, "login", "Reaching the target and logging in" },
};

/* The cursor is at @indent already. */
static void print_wrapped(FILE *stream, const char *text, int indent)
{
	for (int column = indent; *text;) {
		int length = (int)strcspn(text, " \n");

		if (column > indent && column + 1 + length > LINE_COLUMNS)
			column = fprintf(stream, "\n%*s", indent, "") - 1;
		column += fprintf(stream, "%s%.*s", column > indent ? " " : "", length, text);
		text += length;
		if (*text == '\n')
			column = fprintf(stream, "\n\n%*s", indent, "") - 2;
		text += strspn(text, " \n");
	}
	fputc('\n', stream);
}

static void print_flag(FILE *stream, const struct command_flag *flag, bool negatable)
{
	int column = fprintf(stream, "  --%s%s", negatable ? "[no-]" : "", flag->name);

	if (flag->value_name)
		column += fprintf(stream, flag->value_is_optional ? "[=%s]" : " %s",
				  flag->value_name);
	if (column + 2 > FLAG_COLUMNS)
		column = fprintf(stream, "\n") - 1;
	fprintf(stream, "%*s", FLAG_COLUMNS - column, "");
	print_wrapped(stream, flag->help, FLAG_COLUMNS);
}

static struct command_flag option_as_flag(const struct option_info *option)
{
	return (struct command_flag){ option->name, option->value_name, option->help, false };
}

static bool takes_common_flag(const struct command *command, const struct command_flag *flag)
{
	return command->has_json || strcmp(flag->name, "json") != 0;
}

static void print_flags(FILE *stream, const struct command *command)
{
	const struct option_info *option;

	fputs("\nOptions:\n", stream);
	for (const struct command_flag *flag = command->flags; flag && flag->name; flag++)
		print_flag(stream, flag, false);
	for (const struct command_flag *flag = common_flags; flag->name; flag++) {
		if (takes_common_flag(command, flag))
			print_flag(stream, flag, false);
	}
	for (size_t group = 0; group < ARRAY_LENGTH(scopes); group++) {
		if (command->option_scopes & scopes[group].scope)
			fprintf(stream, "\n%s:\n", scopes[group].title);
		for (size_t i = 0; (option = option_at(i)); i++) {
			struct command_flag flag = option_as_flag(option);

			if (option->scope == scopes[group].scope &&
			    command_takes_option(command, option))
				print_flag(stream, &flag, option->traits & OPTION_NEGATABLE);
		}
	}
}

static void print_command(FILE *stream, const struct command *command)
{
	fprintf(stream, "Usage: iser-attach %s [OPTION...]%s%s\n\n%s.\n", command->name,
		command->operands ? " " : "", command->operands ? command->operands : "",
		command->summary);
	if (command->description) {
		fputc('\n', stream);
		print_wrapped(stream, command->description, 0);
	}
	if (command->examples)
		fputs("\nExamples:\n", stream);
	for (const char *line = command->examples; line && *line; line += *line == '\n') {
		int length = (int)strcspn(line, "\n");

		fprintf(stream, "  %.*s\n", length, line);
		line += length;
	}
	print_flags(stream, command);
}

void help_print(FILE *stream, const struct command *command)
{
	if (command) {
		print_command(stream, command);
		return;
	}
	fputs("Usage: iser-attach URL [OPTION...]\n"
	      "       iser-attach COMMAND [OPTION...] [ARGUMENT...]\n\n"
	      "Attaches an iSER or iSCSI disk as a block device, a file or an NBD socket.\n\n"
	      "  iser-attach discover 192.0.2.2\n"
	      "  iser-attach iser://192.0.2.2/iqn.2026-01.com.example:db/1\n\n"
	      "Commands:\n",
	      stream);
	for (size_t i = 0; (command = command_at(i)); i++)
		fprintf(stream, "  %-16s%s\n", command->name, command->summary);
	fputs("\n'iser-attach COMMAND --help' describes one; --version prints the release.\n",
	      stream);
}

static json_t *flag_to_json(const struct command_flag *flag, const char *scope, unsigned int traits)
{
	return json_pack("{ss ss? ss sb sb sb ss}", "name", flag->name, "value", flag->value_name,
			 "help", flag->help, "value_is_optional", flag->value_is_optional,
			 "repeats", (traits & OPTION_REPEATS) != 0, "negatable",
			 (traits & OPTION_NEGATABLE) != 0, "scope", scope);
}

static json_t *option_to_json(const struct option_info *option)
{
	struct command_flag flag = option_as_flag(option);
	size_t group = 0;

	while (scopes[group].scope != option->scope)
		group++;
	return flag_to_json(&flag, scopes[group].key, option->traits);
}

static json_t *command_to_json(const struct command *command)
{
	const struct option_info *option;
	json_t *flags = json_array();

	for (const struct command_flag *flag = command->flags; flag && flag->name; flag++)
		json_array_append_new(flags, flag_to_json(flag, "command", 0));
	for (const struct command_flag *flag = common_flags; flag->name; flag++) {
		if (takes_common_flag(command, flag))
			json_array_append_new(flags, flag_to_json(flag, "common", 0));
	}
	for (size_t i = 0; (option = option_at(i)); i++) {
		if (command_takes_option(command, option))
			json_array_append_new(flags, option_to_json(option));
	}
	return json_pack("{ss ss? ss ss? ss? so}", "name", command->name, "operands",
			 command->operands, "summary", command->summary, "description",
			 command->description, "examples", command->examples, "flags", flags);
}

static json_t *program_to_json(void)
{
	const struct command *command;
	const struct option_info *option;
	json_t *commands = json_array();
	json_t *keys = json_array();

	for (size_t i = 0; (command = command_at(i)); i++)
		json_array_append_new(commands, command_to_json(command));
	for (size_t i = 0; (option = option_at(i)); i++) {
		if (!(option->traits & OPTION_ONE_TIME))
			json_array_append_new(keys, option_to_json(option));
	}
	json_t *features = json_pack("{sb sb sb sb sb sb}", "csi", BUILT_CSI, "fuse", BUILT_FUSE,
				     "man", BUILT_MAN, "metrics", BUILT_METRICS, "plugin",
				     BUILT_PLUGIN, "ublk", BUILT_UBLK);

	return json_pack("{ss so so so}", "release", ISER_ATTACH_VERSION, "features", features,
			 "commands", commands, "keys", keys);
}

static int run_help(struct invocation *invocation, struct fault *fault)
{
	const struct command *command = NULL;
	int error = invocation->operand_count
			    ? command_find(invocation->operands[0], &command, fault)
			    : 0;

	if (error)
		return error;
	if (invocation->json)
		return command_print_json(command ? command_to_json(command) : program_to_json(),
					  fault);
	help_print(stdout, command);
	return 0;
}

const struct command command_help = {
	.name = "help",
	.operands = "[COMMAND]",
	.summary = "Describe the commands, or one of them",
	.description = "With --json it prints every command, flag and configuration key.",
	.examples = "iser-attach help attach",
	.operands_max = 1,
	.has_json = true,
	.run = run_help,
};
