/* The lock, socket, process id, log and program of a runtime directory's one daemon. */
#include "instance.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/threads.h"
#include "control/channel.h"

#define LOCK_NAME "daemon.lock"
#define PID_NAME "daemon.pid"
#define LOG_NAME "daemon.log"
#define OLD_LOG_NAME "daemon.log.1"
#define LOG_BYTES_MAX (4 * MIB)
#define CHECK_WAIT_MS 10000
#define CHECK_POLL_US 2000

static const char *path_of(const struct instance *instance, const char *name, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/%s", instance->directories.runtime, name);
	return path;
}

static int cannot(const char *action, const char *path, int error, struct fault *fault)
{
	return fault_set(fault, FAULT_HOST,
			 "cannot %s %s: %s; set ISER_ATTACH_RUNTIME_DIR to a directory of your own",
			 action, path, strerror(error));
}

int instance_claim(struct instance *instance, struct fault *fault)
{
	const char *runtime = instance->directories.runtime;
	char path[PATH_MAX];
	int error = file_make_directory(runtime, 0755, fault);

	if (error)
		return error;
	instance->lock_fd = open(path_of(instance, LOCK_NAME, path),
				 O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (instance->lock_fd < 0)
		return cannot("open", path, errno, fault);
	if (flock(instance->lock_fd, LOCK_EX | LOCK_NB))
		return errno == EWOULDBLOCK
			       ? fault_set(fault, FAULT_IN_USE,
					   "another daemon runs in %s; `iser-attach shutdown` "
					   "stops it",
					   runtime)
			       : cannot("lock", path, errno, fault);
	instance->listener_fd = channel_listen(runtime);
	if (instance->listener_fd < 0)
		return cannot("listen in", runtime, -instance->listener_fd, fault);
	return 0;
}

static bool is_same_file(int fd, const char *path)
{
	struct stat opened, named;

	return !fstat(fd, &opened) && !stat(path, &named) && opened.st_dev == named.st_dev &&
	       opened.st_ino == named.st_ino;
}

void instance_release(struct instance *instance)
{
	char path[PATH_MAX];

	/* If the directory was removed meanwhile, what is there now is another daemon's. */
	if (is_same_file(instance->lock_fd, path_of(instance, LOCK_NAME, path))) {
		unlink(path_of(instance, PID_NAME, path));
		unlink(path_of(instance, CONTROL_SOCKET_NAME, path));
	}
	close(instance->lock_fd);
	close(instance->listener_fd);
}

int instance_write_pid(const struct instance *instance, struct fault *fault)
{
	char path[PATH_MAX];
	char text[16];

	text_format(text, sizeof(text), "%d\n", getpid());
	return file_replace(path_of(instance, PID_NAME, path), 0644, text, strlen(text), fault);
}

void instance_report_start(struct instance *instance, const struct fault *fault)
{
	if (instance->ready_fd < 0)
		return;
	if (write(instance->ready_fd, fault, sizeof(*fault)) < 0)
		log_debug(NULL, "the command that started the daemon has gone");
	close(instance->ready_fd);
	instance->ready_fd = -1;
}

void instance_keep_log(const struct instance *instance)
{
	char path[PATH_MAX];
	char old_path[PATH_MAX];
	struct stat status;

	if (!instance->background)
		return;
	path_of(instance, LOG_NAME, path);
	if (!stat(path, &status) && (uint64_t)status.st_size > LOG_BYTES_MAX)
		rename(path, path_of(instance, OLD_LOG_NAME, old_path));
	if (is_same_file(STDERR_FILENO, path))
		return;

	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0)
		return;
	dup2(fd, STDOUT_FILENO);
	dup2(fd, STDERR_FILENO);
	close(fd);
}

static void set_inherited(const struct instance *instance, bool inherited)
{
	fcntl(instance->lock_fd, F_SETFD, inherited ? 0 : FD_CLOEXEC);
	fcntl(instance->listener_fd, F_SETFD, inherited ? 0 : FD_CLOEXEC);
}

void instance_execute(const struct instance *instance)
{
	const char *arguments[9] = { instance->program, "--inherit" };
	char descriptors[32];
	size_t count = 2;

	text_format(descriptors, sizeof(descriptors), "%d,%d", instance->lock_fd,
		    instance->listener_fd);
	arguments[count++] = descriptors;
	if (instance->background)
		arguments[count++] = "--background";
	if (instance->log_level) {
		arguments[count++] = "--log-level";
		arguments[count++] = instance->log_level;
	}
	if (instance->log_format) {
		arguments[count++] = "--log-format";
		arguments[count++] = instance->log_format;
	}
	set_inherited(instance, true);
	execv(instance->program, (char *const *)arguments);
	log_error(NULL, "cannot run %s, so the old program carries on: %s", instance->program,
		  strerror(errno));
	set_inherited(instance, false);
}

void instance_signals(sigset_t *signals)
{
	sigemptyset(signals);
	sigaddset(signals, SIGTERM);
	sigaddset(signals, SIGINT);
	sigaddset(signals, SIGHUP);
	sigaddset(signals, SIGPWR);
	sigaddset(signals, SIGCHLD);
}

static bool ends_well(pid_t child)
{
	uint64_t deadline_ns = deadline_in(CHECK_WAIT_MS);
	int status = -1;

	while (!waitpid(child, &status, WNOHANG)) {
		if (monotonic_ns() > deadline_ns)
			kill(child, SIGKILL);
		usleep(CHECK_POLL_US);
	}
	return !status;
}

int instance_check_program(const char *program, struct fault *fault)
{
	const char *arguments[] = { program, "--version", NULL };
	posix_spawn_file_actions_t actions;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

	int error = posix_spawn(&child, program, &actions, NULL, (char *const *)arguments, environ);

	posix_spawn_file_actions_destroy(&actions);
	if (error)
		return fault_set(fault, FAULT_HOST, "cannot run %s: %s", program, strerror(error));
	if (!ends_well(child))
		return fault_set(fault, FAULT_HOST, "`%s --version` fails; install it again",
				 program);
	return 0;
}
