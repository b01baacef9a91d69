/* `run`: serves a LUN from this process for as long as one command runs. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "child.h"
#include "commands.h"
#include "own_volume.h"

#define FLUSH_LIMIT_MS 10000U
#define RUNTIME_DIRECTORY_MODE 0755

struct run {
	const struct invocation *invocation;
	struct engine *engine;
	struct own_volume own;
	bool chose_directory;
	struct child_watch watch;
};

static int attach(struct run *run, struct fault *fault)
{
	struct attach_options *options = &run->own.options;
	const char *runtime = run->invocation->directories.runtime;
	int error;

	run->chose_directory =
		!attach_options_given(options, frontend_traits(options->frontend)->name);
	if (run->chose_directory) {
		error = file_make_directory(runtime, RUNTIME_DIRECTORY_MODE, fault);
		if (error)
			return error;
		options->frontend = FRONTEND_FUSE;
		text_format(options->location, sizeof(options->location), "%s/files", runtime);
	}
	error = own_volume_attach(&run->own, run->engine, ATTACHMENT_SERVE, fault);
	if (!error || !run->chose_directory || fault->detail != FAULT_PATH_TAKEN)
		return error;
	/* Backup programs find their last snapshot by path, so it changes only when it is taken. */
	text_format(options->location, sizeof(options->location), "%s/files-%d", runtime, getpid());
	return own_volume_attach(&run->own, run->engine, ATTACHMENT_SERVE, fault);
}

/* No signal ends a process that waits for I/O, so the I/O has to end first. */
static void abandon_if_stuck(void *context)
{
	struct run *run = context;
	struct volume_status status;

	volume_get_status(run->own.volume, &status);
	if (status.state == VOLUME_WAITING)
		volume_abandon(run->own.volume);
}

/* What the command left running is its own affair, but losing what it wrote is ours. */
static int detach(struct run *run, struct fault *fault)
{
	struct volume *volume = run->own.volume;
	bool hurried = run->watch.was_stopped;
	int error = attachment_quiesce(run->own.attachment,
				       hurried ? ATTACHMENT_HURRIED : ATTACHMENT_PATIENT, fault);
	struct volume_stats stats;

	if (error && fault->kind == FAULT_IN_USE) {
		log_warning(NULL, "detaching all the same, as the command has ended: %s",
			    fault->text);
		error = run->own.options.volume.read_only
				? 0
				: volume_flush(volume, FLUSH_LIMIT_MS, fault);
	}
	volume_get_stats(volume, &stats);
	if (stats.errors)
		log_warning(run->own.url, "%" PRIu64 " requests failed", stats.errors);
	attachment_close(run->own.attachment);
	if (run->chose_directory)
		rmdir(run->own.options.location);
	if (!error || stats.writes + stats.zeroes + stats.trims == 0)
		return 0;
	return fault_prefix(fault, "what was written to %s may not be stable", run->own.url);
}

static int serve_child(struct run *run, struct fault *fault)
{
	int status;
	int error;

	run->watch = (struct child_watch){ .unstick = abandon_if_stuck, .context = run };
	child_block_signals(&run->watch);
	error = attach(run, fault);
	if (error)
		return error;
	process_prepare_for_child();
	status = child_run(&run->watch, run->invocation->child,
			   attachment_path(run->own.attachment));
	error = detach(run, fault);
	if (error && status)
		log_error(NULL, "%s", fault->text);
	return status ? status : error;
}

/* --limit is copy's name for the volume's limit-bandwidth. */
static int take_limit(struct invocation *invocation, struct fault *fault)
{
	char text[sizeof("18446744073709551615")];
	uint64_t rate = 0;
	int error = invocation_rate(invocation, "limit", &rate, fault);

	if (error || !rate)
		return error;
	text_format(text, sizeof(text), "%" PRIu64, rate);
	error = attach_options_set(&invocation->options, "limit-bandwidth", text, fault);
	return error ? fault_prefix(fault, "--limit") : 0;
}

static int run_command(struct invocation *invocation, struct fault *fault)
{
	struct run run = { .invocation = invocation };
	int result = take_limit(invocation, fault);

	if (result == 0)
		result = own_volume_prepare(&run.own, invocation, invocation->operands[0], fault);
	if (result == 0)
		result = own_engine_new(invocation, true, &run.engine, fault);
	if (result < 0)
		return result;
	result = serve_child(&run, fault);
	own_engine_free(run.engine);
	return result;
}

static const struct command_flag run_flags[] = {
	{ .name = "limit",
	  .value_name = "RATE",
	  .help = "At most this many bytes a second, such as 100M. Default: no limit." },
	{ 0 },
};

const struct command command_run = {
	.name = "run",
	.operands = "URL -- COMMAND...",
	.summary = "Attach a LUN for as long as one command runs",
	.description =
		"Each {} in the command becomes the LUN's path, which is also in ISER_ATTACH_PATH. "
		"That is a FUSE file, at the same path each time, unless an option asks for "
		"another kind. It needs no daemon, and for a file or a socket no root.\n"
		"Signals are passed on to the command. However that ends, the LUN is flushed and "
		"detached, and the exit status is the command's.",
	.examples = "iser-attach run iser://192.0.2.2/iqn.2026-01.com.example:db/1 --read-only -- "
		    "restic backup {}",
	.operands_min = 1,
	.operands_max = 1,
	.flags = run_flags,
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.takes_child = true,
	.run = run_command,
};
