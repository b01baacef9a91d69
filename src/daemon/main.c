/* iser-attachd: its command line, and going into the background. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/build.h"
#include "base/process.h"
#include "base/text.h"
#include "input/quantity.h"
#include "supervisor.h"

static const char usage[] =
	"Usage: iser-attachd [OPTION]...\n"
	"Serve attached iSER volumes. iser-attach starts this when nothing else has.\n"
	"\n"
	"  --background         return once ready, log to daemon.log in the runtime directory,\n"
	"                       and stop after a minute with no volume\n"
	"  --log-level LEVEL    error, warning, info (the default) or debug\n"
	"  --log-format FORMAT  auto (the default), text, json or journal\n"
	"  --help, --version\n"
	"\n"
	"SIGHUP reloads the configuration. SIGTERM stops the daemon, and leaves the devices that\n"
	"are in use for the next one. After SIGPWR, I/O waits at most 15 s for a path.\n";

static int inherit_descriptor(const char *text, int *fd, struct fault *fault)
{
	uint64_t number;

	if (!text || number_parse(text, STDERR_FILENO + 1, INT_MAX, &number, fault) ||
	    fcntl((int)number, F_SETFD, FD_CLOEXEC))
		return fault_set(fault, FAULT_USAGE, "--inherit is for the daemon's own restart");
	*fd = (int)number;
	return 0;
}

static int inherit(struct instance *instance, const char *descriptors, struct fault *fault)
{
	char copy[32];
	char *rest = copy;

	text_copy(copy, sizeof(copy), descriptors);
	instance->inherited = true;

	int error = inherit_descriptor(strsep(&rest, ","), &instance->lock_fd, fault);

	return error ? error : inherit_descriptor(rest, &instance->listener_fd, fault);
}

static int take_option(struct instance *instance, int option, struct fault *fault)
{
	enum log_format format;
	enum log_level level;

	switch (option) {
	case 'b':
		instance->background = true;
		return 0;
	case 'l':
		if (!log_level_parse(optarg, &level))
			return fault_set(fault, FAULT_USAGE,
					 "--log-level takes error, warning, info or debug");
		log_set_level(level);
		instance->log_level = optarg;
		return 0;
	case 'f':
		if (!log_format_parse(optarg, &format))
			return fault_set(fault, FAULT_USAGE,
					 "--log-format takes auto, text, json or journal");
		instance->log_format = optarg;
		return 0;
	case 'i':
		return inherit(instance, optarg, fault);
	case 'h':
		fputs(usage, stdout);
		exit(0);
	case 'v':
		puts("iser-attachd " ISER_ATTACH_VERSION);
		exit(0);
	default:
		return fault_set(fault, FAULT_USAGE, "see `iser-attachd --help`");
	}
}

static int parse_arguments(struct instance *instance, int count, char **arguments,
			   struct fault *fault)
{
	static const struct option options[] = {
		{ "background", no_argument, NULL, 'b' },
		{ "log-level", required_argument, NULL, 'l' },
		{ "log-format", required_argument, NULL, 'f' },
		{ "inherit", required_argument, NULL, 'i' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ 0 },
	};
	int error = 0;

	for (int option;
	     !error && (option = getopt_long(count, arguments, "h", options, NULL)) != -1;)
		error = take_option(instance, option, fault);
	if (!error && optind < count)
		return fault_set(fault, FAULT_USAGE,
				 "the daemon takes no operand; attach with `iser-attach URL`");
	return error;
}

/* The daemon must keep no directory busy, and a restart must still find the same ones. */
static int locate(struct instance *instance, struct fault *fault)
{
	const struct directories *directories = &instance->directories;
	int error = directories_find(&instance->directories, fault);

	if (error)
		return error;
	if (readlink("/proc/self/exe", instance->program, sizeof(instance->program) - 1) < 0)
		return fault_set(fault, FAULT_HOST, "cannot read /proc/self/exe; mount /proc");
	if (setenv("ISER_ATTACH_CONFIG_DIR", directories->config, true) ||
	    setenv("ISER_ATTACH_STATE_DIR", directories->state, true) ||
	    setenv("ISER_ATTACH_RUNTIME_DIR", directories->runtime, true) || chdir("/"))
		return fault_out_of_memory(fault);
	return 0;
}

static void take_over_signals(void)
{
	sigset_t signals;

	/* What the starting shell ignored would stay ignored. */
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	instance_signals(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
}

/* Exits in the first process, with what the serving one reports. Returns in the supervisor. */
static int enter_background(struct instance *instance, struct fault *fault)
{
	int ready[2];
	pid_t child = pipe2(ready, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		return fault_set(fault, FAULT_HOST, "cannot start a process: %s", strerror(errno));
	if (child == 0) {
		close(ready[0]);
		instance->ready_fd = ready[1];
		setsid();
		instance_keep_log(instance);
		return freopen("/dev/null", "r", stdin)
			       ? 0
			       : fault_set(fault, FAULT_HOST, "cannot open /dev/null");
	}
	close(ready[1]);
	close(instance->lock_fd);
	close(instance->listener_fd);
	/* With no report it was killed while starting, and the supervisor tries again. */
	if (read(ready[0], fault, sizeof(*fault)) != sizeof(*fault) || !fault->kind)
		exit(0);
	return -EIO;
}

int main(int count, char **arguments)
{
	static struct instance instance = { .ready_fd = -1 };
	struct fault fault;

	process_wipe_freed_json();
	umask(022);

	int error = parse_arguments(&instance, count, arguments, &fault);

	if (!error)
		error = locate(&instance, &fault);
	if (!error && !instance.inherited) {
		error = instance_claim(&instance, &fault);
		if (error && fault.kind == FAULT_IN_USE && instance.background)
			return 0;
		if (!error && instance.background)
			error = enter_background(&instance, &fault);
	}
	if (error) {
		log_error(NULL, "%s", fault.text);
		return (int)fault.kind;
	}
	take_over_signals();
	process_avoid_oom_killer();
	return supervisor_run(&instance);
}
