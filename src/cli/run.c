/* `run`: serves a LUN from this process for as long as one command runs. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "child.h"
#include "own_disk.h"

/* The shell's statuses. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128

#define FLUSH_LIMIT_MS 120000U
/* Asked to stop with no path to the target, we wait this long before failing the child's I/O. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)

struct run {
	const struct invocation *invocation;
	struct own_disk own;
	struct frontend *frontend;
	char identifier[32];
	char made_directory[PATH_MAX];
	sigset_t awaited;
	sigset_t blocked_before;
	uint64_t give_up_ns;
};

static int start_frontend(struct run *run, const char *location, struct fault *fault)
{
	static const struct frontend_ops *const kinds[] = {
		[FRONTEND_NBD] = &frontend_nbd_device,
		[FRONTEND_UBLK] = &frontend_ublk_device,
		[FRONTEND_FUSE] = &frontend_fuse_file,
		[FRONTEND_SOCKET] = &frontend_nbd_socket,
	};
	const struct attach_options *options = &run->own.options;
	struct frontend_config config = {
		.name = options->name,
		.identifier = run->identifier,
		.location = location,
		.queues = disk_queues(run->own.disk),
		.queue_count = disk_queue_count(run->own.disk),
		.info = run->own.info,
		.owner = options->owner,
		.group = options->group,
		.mode = options->mode,
	};

	return kinds[options->frontend]->start(&config, &run->frontend, fault);
}

/* Backup programs find their last snapshot by path, so it changes only if it has to. */
static int start_default_file(struct run *run, struct fault *fault)
{
	const char *runtime = run->invocation->directories.runtime;
	int error;

	run->own.options.frontend = FRONTEND_FUSE;
	text_format(run->made_directory, sizeof(run->made_directory), "%s/files", runtime);
	error = start_frontend(run, run->made_directory, fault);
	if (!error || fault->kind != FAULT_IN_USE)
		return error;
	text_format(run->made_directory, sizeof(run->made_directory), "%s/files-%d", runtime,
		    getpid());
	return start_frontend(run, run->made_directory, fault);
}

static int attach(struct run *run, struct fault *fault)
{
	const struct attach_options *options = &run->own.options;

	text_format(run->identifier, sizeof(run->identifier), "run-%08x%08x", arc4random(),
		    arc4random());
	if (options->frontend == FRONTEND_NBD && !attach_options_given(options, "nbd"))
		return start_default_file(run, fault);
	return start_frontend(run, options->location, fault);
}

static void follow_disk(struct run *run)
{
	struct volume_status status;
	struct fault fault;

	disk_get_status(run->own.disk, &status);
	/* No signal ends a process that waits for I/O, so the I/O has to end first. */
	if (status.state == VOLUME_WAITING && monotonic_ns() >= run->give_up_ns)
		disk_abandon(run->own.disk);
	if (status.info.size_bytes <= run->own.info.size_bytes)
		return;
	run->own.info = status.info;
	if (run->frontend->ops->resize(run->frontend, status.info.size_bytes, &fault) < 0)
		log_warning(run->own.options.name, "%s", fault.text);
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
		follow_disk(run);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}

static int run_child(struct run *run)
{
	char **words = run->invocation->child;
	char shown[URL_SHOWN_SIZE];
	pid_t child;
	int error = child_start(words, run->frontend->path, &run->blocked_before, &child);

	if (!error)
		return wait_for_child(run, child);
	log_error(NULL, "cannot run %s: %s", url_show(words[0], shown), strerror(-error));
	return error == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

static int detach(struct run *run, struct fault *fault)
{
	struct frontend *frontend = run->frontend;
	bool stopping = run->give_up_ns != SCHEDULER_NEVER;
	struct volume_stats stats;
	struct fault holder;

	/* This also writes out what the kernel has cached for a block device. */
	if (frontend->ops->claim(frontend, &holder) < 0)
		log_warning(NULL, "detaching all the same, as the command has ended: %s",
			    holder.text);
	disk_get_stats(run->own.disk, &stats);
	if (stats.errors)
		log_warning(run->own.url, "%" PRIu64 " requests failed", stats.errors);
	frontend->ops->stop(frontend, FRONTEND_REMOVE);
	if (*run->made_directory)
		rmdir(run->made_directory);
	disk_get_stats(run->own.disk, &stats);
	if (!stats.writes && !stats.zeroes && !stats.trims)
		return 0;
	if (disk_flush(run->own.disk, stopping ? STOP_GRACE_NS / NS_PER_MS : FLUSH_LIMIT_MS,
		       fault) < 0)
		return fault_prefix(fault, "what was written to %s may not be stable",
				    run->own.url);
	return 0;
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
	struct engine *engine;
	int result = own_disk_prepare(&run.own, invocation, invocation->operands[0], fault);

	if (result == 0)
		result = engine_new(NULL, &engine, fault);
	if (result < 0)
		return result;
	result = own_disk_open(&run.own, engine,
			       run.own.options.disk.read_only ? USE_READ : USE_WRITE, fault);
	if (result == 0)
		result = serve_child(&run, fault);
	own_disk_close(&run.own);
	engine_free(engine);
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
