/* Starting a program cleanly, and collecting what it complains of. */
#include "base/program.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOT_FOUND_STATUS 127

static pthread_mutex_t spawn_lock = PTHREAD_MUTEX_INITIALIZER;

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

/*
 * Even those that exec would close, since posix_spawn() returns before it does. glibc has one call
 * for this only from 2.34.
 */
static int close_other_descriptors(posix_spawn_file_actions_t *actions)
{
	DIR *descriptors = opendir("/proc/self/fd");
	int error = 0;

	if (!descriptors)
		return errno;
	for (struct dirent *entry; !error && (entry = readdir(descriptors));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > STDERR_FILENO)
			error = posix_spawn_file_actions_addclose(actions, fd);
	}
	closedir(descriptors);
	return error;
}

static int spawn(char *const arguments[], const struct program_streams *streams, int messages,
		 pid_t *child)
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
	if (streams) {
		posix_spawn_file_actions_adddup2(&actions, streams->output, STDOUT_FILENO);
		posix_spawn_file_actions_adddup2(&actions, streams->input, STDIN_FILENO);
	} else {
		posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	}
	pthread_mutex_lock(&spawn_lock);

	int error = close_other_descriptors(&actions);

	if (!error)
		error = posix_spawnp(child, arguments[0], &actions, &attributes, arguments,
				     environment);
	pthread_mutex_unlock(&spawn_lock);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	free(environment);
	return -error;
}

void program_close_for_good(int fd)
{
	close(fd);
	pthread_mutex_lock(&spawn_lock);
	pthread_mutex_unlock(&spawn_lock);
}

static void join_lines(char *text)
{
	size_t length = strlen(text);

	while (length && text[length - 1] == '\n')
		text[--length] = '\0';
	while ((text = strchr(text, '\n')))
		*text = ' ';
}

static bool is_killed_after(pid_t child, int timeout_ms)
{
	struct pollfd ending = { (int)syscall(SYS_pidfd_open, child, 0), .events = POLLIN };

	if (ending.fd < 0)
		return false;

	bool is_late = TEMP_FAILURE_RETRY(poll(&ending, 1, timeout_ms)) == 0;

	if (is_late)
		kill(child, SIGKILL);
	close(ending.fd);
	return is_late;
}

int program_run_with(char *const arguments[], const struct program_streams *streams,
		     char complaint[FAULT_TEXT_SIZE])
{
	int messages = memfd_create("messages", MFD_CLOEXEC);
	int status = 0;
	pid_t child = 0;

	memset(complaint, 0, FAULT_TEXT_SIZE);
	if (messages < 0)
		return -errno;

	int error = spawn(arguments, streams, messages, &child);
	bool is_late = !error && streams && is_killed_after(child, streams->timeout_ms);

	/* A caller that ignores SIGCHLD gets no status and sees success. */
	if (!error && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
	    pread(messages, complaint, FAULT_TEXT_SIZE - 1, 0) > 0)
		join_lines(complaint);
	close(messages);
	if (error || is_late)
		return error ? error : -ETIMEDOUT;
	/* POSIX lets posix_spawn() report a missing program in this way too, as under qemu-user. */
	if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND_STATUS && !*complaint)
		return -ENOENT;
	return WIFEXITED(status) ? WEXITSTATUS(status) : FAULT_IO;
}

int program_run(char *const arguments[], char complaint[FAULT_TEXT_SIZE])
{
	return program_run_with(arguments, NULL, complaint);
}
