/*
 * The support-bundle command. No configuration or state file is copied, since a comment or a
 * misspelt key may hold a secret: the bundle has what was understood from them.
 */
#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "commands.h"
#include "control/client.h"
#include "doctor/diagnosis.h"
#include "invocation.h"
#include "output.h"
#include "support_facts.h"

static void write_json(FILE *stream, json_t *value)
{
	json_dumpf(value, stream, JSON_INDENT(2) | JSON_ENCODE_ANY);
	fputc('\n', stream);
	json_decref(value);
}

static json_t *describe_fault(const struct fault *fault)
{
	return json_pack("{ss}", "error", fault->text);
}

static void write_configuration(FILE *stream, const struct invocation *invocation)
{
	const struct configuration *configuration;
	struct attach_options options;
	struct fault fault;

	if (invocation_configuration(invocation, &configuration, &fault)) {
		write_json(stream, describe_fault(&fault));
		return;
	}
	json_t *volumes = json_object();

	for (size_t i = 0; i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);
		bool failed =
			configuration_volume_options(configuration, volume, &options, &fault) != 0;

		json_object_set_new(volumes, volume->name,
				    failed ? describe_fault(&fault)
					   : attach_options_to_json(&options, OPTIONS_TO_SHOW));
	}
	write_json(stream, volumes);
}

static void write_diagnosis(FILE *stream, const struct invocation *invocation)
{
	struct diagnosis diagnosis = { .options = invocation->options, .findings = json_array() };

	diagnose_host(&diagnosis);
	write_json(stream, diagnosis.findings);
}

/* Starting a daemon would change what is to be looked at. */
static void write_reply(FILE *stream, const char *command)
{
	struct fault fault;
	json_t *result;

	if (control_call(json_pack("{ss}", "command", command), CONTROL_START_NEVER, &result,
			 &fault))
		result = describe_fault(&fault);
	write_json(stream, result);
}

static const struct member {
	const char *name;
	void (*write)(FILE *stream, const struct invocation *invocation);
	const char *daemon_command; /* instead */
} members[] = {
	{ "system.txt", facts_write_system, NULL },
	{ "network.txt", facts_write_network, NULL },
	{ "kernel.log", facts_write_kernel_log, NULL },
	{ "daemon.log", facts_write_daemon_log, NULL },
	{ "configuration.json", write_configuration, NULL },
	{ "doctor.json", write_diagnosis, NULL },
	{ "daemon.json", NULL, "daemon" },
	{ "volumes.json", NULL, "list" },
	{ "stats.json", NULL, "stats" },
	{ "events.json", NULL, "events" },
};

static bool add_file(struct archive *archive, const char *name, const char *text, size_t length)
{
	struct archive_entry *entry = archive_entry_new();
	char path[NAME_MAX];

	if (!entry)
		return false;
	text_format(path, sizeof(path), "iser-attach-support/%s", name);
	archive_entry_set_pathname(entry, path);
	archive_entry_set_mode(entry, AE_IFREG | 0600);
	archive_entry_set_size(entry, (la_int64_t)length);
	archive_entry_set_mtime(entry, time(NULL), 0);
	bool added = archive_write_header(archive, entry) == ARCHIVE_OK &&
		     archive_write_data(archive, text, length) == (la_ssize_t)length;

	archive_entry_free(entry);
	return added;
}

static bool add_member(struct archive *archive, const struct member *member,
		       const struct invocation *invocation)
{
	char *text = NULL;
	size_t length = 0;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return false;
	if (member->write)
		member->write(stream, invocation);
	else
		write_reply(stream, member->daemon_command);
	bool added = fclose(stream) == 0 && add_file(archive, member->name, text, length);

	free(text);
	return added;
}

static bool write_archive(FILE *stream, const struct invocation *invocation)
{
	struct archive *archive = archive_write_new();
	bool whole = archive && archive_write_add_filter_gzip(archive) == ARCHIVE_OK &&
		     archive_write_set_format_ustar(archive) == ARCHIVE_OK &&
		     archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
		     archive_write_open_FILE(archive, stream) == ARCHIVE_OK;

	for (size_t i = 0; whole && i < ARRAY_LENGTH(members); i++)
		whole = add_member(archive, &members[i], invocation);
	return archive_write_free(archive) == ARCHIVE_OK && whole;
}

static int check_destination(const char *path, bool is_output, struct fault *fault)
{
	struct stat status;

	if (is_output && isatty(STDOUT_FILENO))
		return fault_set(fault, FAULT_USAGE,
				 "standard output is a terminal; give a file's name");
	if (!is_output && lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return fault_set(
			fault, FAULT_USAGE,
			"%s is not a regular file; give another name, or - for standard output",
			path);
	return 0;
}

static int run_support_bundle(struct invocation *invocation, struct fault *fault)
{
	const char *path = invocation->operands[0];
	bool is_output = strcmp(path, "-") == 0;
	char *bytes = NULL;
	size_t length = 0;
	int error = check_destination(path, is_output, fault);

	if (error)
		return error;
	FILE *stream = open_memstream(&bytes, &length);
	bool whole = stream && write_archive(stream, invocation);

	if (!stream || fclose(stream) != 0 || !whole)
		error = fault_out_of_memory(fault);
	else if (is_output)
		fwrite(bytes, 1, length, stdout);
	else
		error = file_replace(path, 0600, bytes, length, fault);
	free(bytes);
	if (!error && !is_output)
		print_note("wrote %s; it has no secrets, but does have addresses, and the names of "
			   "targets and CHAP users",
			   path);
	return error;
}

const struct command command_support_bundle = {
	.name = "support-bundle",
	.operands = "FILE",
	.summary = "Gather status, logs and facts of this host, with no secrets",
	.description =
		"FILE is a gzipped tar archive, or - for standard output. No target is contacted.",
	.examples = "iser-attach support-bundle report.tar.gz",
	.operands_min = 1,
	.operands_max = 1,
	.run = run_support_bundle,
};
