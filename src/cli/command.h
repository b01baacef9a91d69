/* The frame of every command: its description, its parsed arguments, and what most of them need. */
#pragma once

#include "config/options.h"
#include "volume/volume.h"

#define COMMAND_FLAGS_MAX 16
#define OPERANDS_ANY (-1)

/* A flag of one command, beside the attach options. */
struct command_flag {
	const char *name;	/* without "--" */
	const char *value_name; /* such as "SIZE" or "read|write"; NULL for a switch */
	const char *help;	/* a sentence, with the default */
	bool value_is_optional; /* then it is given only as --name=VALUE */
};

struct invocation;

struct command {
	const char *name;
	const char *operands;	 /* for the usage line: "URL -- COMMAND..." */
	const char *summary;	 /* one line, with no full stop */
	const char *description; /* optional; wrapped when printed, and '\n' parts paragraphs */
	const char *examples;	 /* optional; one command a line */
	int operands_min;
	int operands_max;		  /* or OPERANDS_ANY */
	const struct command_flag *flags; /* optional; ends with a NULL name */
	unsigned int option_scopes;	  /* the attach options that it takes: enum option_scope */
	bool has_json;
	bool takes_child; /* what follows "--" is a command to run, not operands */
	bool is_monitor;  /* with --check, every error exits with 3 */
	/* An exit status, or a negative errno with @fault, which the frame prints and exits by. */
	int (*run)(struct invocation *invocation, struct fault *fault);
};

struct invocation {
	const struct command *command;
	char **operands; /* these may hold secrets: show attach_options_url() instead */
	int operand_count;
	char **child; /* NULL-terminated and not empty, if the command takes one */
	bool json;
	struct directories directories;
	struct attach_options options; /* from the flags alone, with no URL */
	const char *flag_values[COMMAND_FLAGS_MAX];
};

/* The value of one of the command's own flags: NULL if it is absent, and "" for a switch. */
const char *invocation_flag(const struct invocation *invocation, const char *name);

/* These leave the result as it was when the flag is absent. A fault names the flag. */
int invocation_size(const struct invocation *invocation, const char *name, uint64_t *bytes,
		    struct fault *fault);
int invocation_rate(const struct invocation *invocation, const char *name,
		    uint64_t *bytes_per_second, struct fault *fault);
int invocation_duration(const struct invocation *invocation, const char *name, uint64_t *ms,
			struct fault *fault);
int invocation_number(const struct invocation *invocation, const char *name, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct fault *fault);

enum options_use {
	FOR_ATTACHED_VOLUME,
	FOR_OWN_PROCESS, /* by default waits two minutes for a path, and discovers none */
};

/* Finished options for @url, from it, the flags, the environment and the configuration. */
int invocation_options(const struct invocation *invocation, const char *url, enum options_use use,
		       struct attach_options *options, struct fault *fault);

/* For a command that works on one disk. With no LUN in @options, selects the target's only disk. */
int command_select_lun(struct engine *engine, struct attach_options *options, struct fault *fault);

/* Prints @value on standard output and releases it. NULL is taken for a lack of memory. */
int command_print_json(json_t *value, struct fault *fault);
