/* Starting the daemon when nothing else has. */
#include "launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/text.h"
#include "control/channel.h"

#define PROGRAM "iser-attachd"
#define UNIT PROGRAM ".service"
#define SYSTEMCTL_NO_SUCH_UNIT 5

bool launch_is_needed(const struct directories *directories)
{
	char path[PATH_MAX];
	bool found = false;

	text_format(path, sizeof(path), "%s/" CONTROL_RECORDS_DIRECTORY, directories->state);

	DIR *records = opendir(path);

	if (!records)
		return false;
	for (struct dirent *file; !found && (file = readdir(records));)
		found = !fnmatch("*" CONTROL_RECORD_SUFFIX, file->d_name, 0);
	closedir(records);
	return found;
}

/* The daemon outlives this command, so it gets neither its secrets nor its service manager. */
static char **environment_for_child(void)
{
	size_t count = 0;

	while (environ[count])
		count++;

	char **kept = calloc(count + 1, sizeof(*kept));

	for (size_t from = 0, to = 0; kept && from < count; from++) {
		if (fnmatch("LIBISCSI_*", environ[from], 0) &&
		    fnmatch("NOTIFY_SOCKET=*", environ[from], 0))
			kept[to++] = environ[from];
	}
	return kept;
}

static int spawn(char *const arguments[], int messages, pid_t *child)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t no_signals;
	char **environment = environment_for_child();

	if (!environment)
		return -ENOMEM;
	sigemptyset(&no_signals);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &no_signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
	posix_spawn_file_actions_adddup2(&actions, messages, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

	int error =
		posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environment);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	free(environment);
	return -error;
}

/* Returns the exit status, or a negative errno. @output gets the first line that it printed. */
static int run(char *const arguments[], char output[FAULT_TEXT_SIZE])
{
	int messages = memfd_create("messages", MFD_CLOEXEC);
	int status = 0;
	pid_t child;

	memset(output, 0, FAULT_TEXT_SIZE);
	if (messages < 0)
		return -errno;

	int error = spawn(arguments, messages, &child);

	/* A caller that ignores SIGCHLD gets no status; connecting shows what happened. */
	if (!error && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
	    pread(messages, output, FAULT_TEXT_SIZE - 1, 0) > 0)
		output[strcspn(output, "\n")] = '\0';
	close(messages);
	if (error)
		return error;
	return WIFEXITED(status) ? WEXITSTATUS(status) : FAULT_IO;
}

static bool is_systemd_in_charge(const struct directories *directories)
{
	return !geteuid() && sd_booted() > 0 && !strcmp(directories->config, "/etc/iser-attach") &&
	       !strcmp(directories->state, "/var/lib/iser-attach") &&
	       !strcmp(directories->runtime, "/run/iser-attach");
}

/* The daemon beside this program comes first, so that a build directory works uninstalled. */
static void find_program(char path[PATH_MAX])
{
	char self[PATH_MAX] = "";

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0 ||
	    !text_format(path, PATH_MAX, "%s/" PROGRAM, dirname(self)) || access(path, X_OK))
		text_copy(path, PATH_MAX, ISER_ATTACH_SBINDIR "/" PROGRAM);
}

int launch_daemon(const struct directories *directories, struct fault *fault)
{
	char output[FAULT_TEXT_SIZE];
	char program[PATH_MAX];
	int status;

	if (is_systemd_in_charge(directories)) {
		status = run((char *[]){ "systemctl", "start", UNIT, NULL }, output);
		if (!status)
			return 0;
		if (status > 0 && status != SYSTEMCTL_NO_SUCH_UNIT)
			return fault_set(fault, FAULT_HOST,
					 "systemd cannot start the daemon (%s); see `journalctl -u "
					 "%s`",
					 output, UNIT);
	}
	find_program(program);
	status = run((char *[]){ program, "--background", NULL }, output);
	if (status < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot run %s: %s; install it, or attach with --foreground",
				 program, strerror(-status));
	if (status > 0)
		return fault_set(fault, status <= FAULT_HOST ? (enum fault_kind)status : FAULT_HOST,
				 "cannot start the daemon: %s", *output ? output : "it crashed");
	return 0;
}
