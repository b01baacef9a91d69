/* `run`: serves a LUN from this process for as long as one command runs. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "child.h"
#include "daemon/attachment.h"
#include "own_disk.h"

/* The shell's statuses. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128

#define FLUSH_LIMIT_MS 10000U
#define RUNTIME_DIRECTORY_MODE 0755
/* Asked to stop with no path to the target, we wait this long before failing the child's I/O. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)

struct run {
	const struct invocation *invocation;
	struct engine *engine;
	struct own_disk own;
	struct attachment *attachment;
	bool chose_directory;
	sigset_t awaited;
	sigset_t blocked_before;
	uint64_t give_up_ns;
};

static int attach(struct run *run, struct fault *fault)
{
	struct attach_options *options = &run->own.options;
	const char *runtime = run->invocation->directories.runtime;
	int error;

	run->chose_directory =
		options->frontend == FRONTEND_NBD && !attach_options_given(options, "nbd");
	if (run->chose_directory) {
		error = file_make_directory(runtime, RUNTIME_DIRECTORY_MODE, fault);
		if (error)
			return error;
		options->frontend = FRONTEND_FUSE;
		text_format(options->location, sizeof(options->location), "%s/files", runtime);
	}
	error = attachment_open(run->engine, options, NULL, &run->attachment, fault);
	if (!error || !run->chose_directory || fault->kind != FAULT_IN_USE)
		return error;
	/* Backup programs find their last snapshot by path, so it changes only when it is taken. */
	text_format(options->location, sizeof(options->location), "%s/files-%d", runtime, getpid());
	return attachment_open(run->engine, options, NULL, &run->attachment, fault);
}

/* No signal ends a process that waits for I/O, so the I/O has to end first. */
static void abandon_if_stuck(struct run *run)
{
	struct volume_status status;

	if (monotonic_ns() < run->give_up_ns)
		return;
	disk_get_status(attachment_disk(run->attachment), &status);
	if (status.state == VOLUME_WAITING)
		disk_abandon(attachment_disk(run->attachment));
}

static int wait_for_child(struct run *run, pid_t child)
{
	int status = 0;

	while (waitpid(child, &status, WNOHANG) == 0) {
		siginfo_t sent;
		int number = sigtimedwait(&run->awaited, &sent, &(struct timespec){ .tv_sec = 1 });

		if (number > 0 && number != SIGCHLD) {
			/* What a terminal sends has reached the child already. */
			if (sent.si_code != SI_KERNEL || number == SIGHUP)
				kill(child, number);
			if (number != SIGUSR1 && number != SIGUSR2 &&
			    run->give_up_ns == SCHEDULER_NEVER)
				run->give_up_ns = monotonic_ns() + STOP_GRACE_NS;
		}
		abandon_if_stuck(run);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}

static int run_child(struct run *run)
{
	char **words = run->invocation->child;
	char shown[URL_SHOWN_SIZE];
	pid_t child;
	int error =
		child_start(words, attachment_path(run->attachment), &run->blocked_before, &child);

	if (!error)
		return wait_for_child(run, child);
	log_error(NULL, "cannot run %s: %s", url_show(words[0], shown), strerror(-error));
	return error == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

/* What the command left running is its own affair, but losing what it wrote is ours. */
static int detach(struct run *run, struct fault *fault)
{
	struct disk *disk = attachment_disk(run->attachment);
	bool hurried = run->give_up_ns != SCHEDULER_NEVER;
	int error = attachment_quiesce(run->attachment,
				       hurried ? ATTACHMENT_HURRIED : ATTACHMENT_PATIENT, fault);
	struct volume_stats stats;

	if (error && fault->kind == FAULT_IN_USE) {
		log_warning(NULL, "detaching all the same, as the command has ended: %s",
			    fault->text);
		error = run->own.options.disk.read_only ? 0
							: disk_flush(disk, FLUSH_LIMIT_MS, fault);
	}
	disk_get_stats(disk, &stats);
	if (stats.errors)
		log_warning(run->own.url, "%" PRIu64 " requests failed", stats.errors);
	attachment_close(run->attachment);
	if (run->chose_directory)
		rmdir(run->own.options.location);
	if (!error || stats.writes + stats.zeroes + stats.trims == 0)
		return 0;
	return fault_prefix(fault, "what was written to %s may not be stable", run->own.url);
}

/* From here on no signal but SIGKILL can keep us from detaching. */
static void block_signals(struct run *run)
{
	static const int numbers[] = {
		SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2
	};

	signal(SIGCHLD, SIG_DFL); /* were it ignored, the child's status would be lost */
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&run->awaited);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		sigaddset(&run->awaited, numbers[i]);
	pthread_sigmask(SIG_BLOCK, &run->awaited, &run->blocked_before);
}

static int serve_child(struct run *run, struct fault *fault)
{
	int status;
	int error;

	block_signals(run);
	error = attach(run, fault);
	if (error)
		return error;
	status = run_child(run);
	error = detach(run, fault);
	if (error && status)
		log_error(NULL, "%s", fault->text);
	return status ? status : error;
}

static int run_command(struct invocation *invocation, struct fault *fault)
{
	struct run run = { .invocation = invocation, .give_up_ns = SCHEDULER_NEVER };
	int result = own_disk_prepare(&run.own, invocation, invocation->operands[0], fault);

	if (result == 0)
		result = own_engine_new(&run.engine, fault);
	if (result < 0)
		return result;
	result = own_disk_check(&run.own, run.engine,
				run.own.options.disk.read_only ? USE_READ : USE_WRITE, fault);
	if (result == 0)
		result = serve_child(&run, fault);
	own_engine_free(run.engine);
	return result;
}

const struct command command_run = {
	.name = "run",
	.operands = "URL -- COMMAND...",
	.summary = "Attach a LUN for as long as one command runs",
	.description =
		"Each {} in the command becomes the LUN's path, which is also in ISER_ATTACH_PATH. "
		"That is a FUSE file, at the same path each time, unless an option asks for "
		"another "
		"kind. It needs no daemon, and for a file or a socket no root.\n"
		"Signals are passed on to the command. However that ends, the LUN is flushed and "
		"detached, and the exit status is the command's.",
	.examples = "iser-attach run iser://192.0.2.2/iqn.2026-01.com.example:db/1 --read-only -- "
		    "restic backup {}",
	.operands_min = 1,
	.operands_max = 1,
	.option_scopes = OPTION_LOGIN | OPTION_DISK | OPTION_EXPORT,
	.takes_child = true,
	.run = run_command,
};
