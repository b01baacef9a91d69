/* Starting a program cleanly, and collecting what it complains of. */
#include "base/program.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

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
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

	int error =
		posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environment);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	free(environment);
	return -error;
}

static void join_lines(char *text)
{
	size_t length = strlen(text);

	while (length && text[length - 1] == '\n')
		text[--length] = '\0';
	while ((text = strchr(text, '\n')))
		*text = ' ';
}

int program_run(char *const arguments[], char complaint[FAULT_TEXT_SIZE])
{
	int messages = memfd_create("messages", MFD_CLOEXEC);
	int status = 0;
	pid_t child;

	memset(complaint, 0, FAULT_TEXT_SIZE);
	if (messages < 0)
		return -errno;

	int error = spawn(arguments, messages, &child);

	/* A caller that ignores SIGCHLD gets no status and sees success. */
	if (!error && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child &&
	    pread(messages, complaint, FAULT_TEXT_SIZE - 1, 0) > 0)
		join_lines(complaint);
	close(messages);
	if (error)
		return error;
	return WIFEXITED(status) ? WEXITSTATUS(status) : FAULT_IO;
}
