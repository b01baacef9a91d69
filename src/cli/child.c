/* Builds a child's arguments and environment, spawns it, and waits for it. */
#include "child.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/list.h"
#include "base/log.h"
#include "base/text.h"
#include "base/threads.h"
#include "input/url.h"

/* The shell's statuses. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128
#define STOP_GRACE_MS 2000

#define PATH_VARIABLE "ISER_ATTACH_PATH="
#define SECRET_VARIABLES "LIBISCSI_CHAP_"

char *child_expand_word(const char *word, const char *path)
{
	size_t marks = 0;
	const char *mark;
	char *result;
	char *end;

	for (mark = strstr(word, "{}"); mark; mark = strstr(mark + 2, "{}"))
		marks++;
	result = end = malloc(strlen(word) + marks * strlen(path) + 1);
	if (!result)
		return NULL;
	for (; (mark = strstr(word, "{}")); word = mark + 2)
		end = stpcpy(mempcpy(end, word, (size_t)(mark - word)), path);
	stpcpy(end, word);
	return result;
}

static size_t count_words(char *const words[])
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

static void free_words(char **words)
{
	for (size_t i = 0; words && words[i]; i++)
		free(words[i]);
	free(words);
}

static char **expand_words(char *const words[], const char *path)
{
	char **expanded = calloc(count_words(words) + 1, sizeof(*expanded));

	for (size_t i = 0; expanded && words[i]; i++) {
		expanded[i] = child_expand_word(words[i], path);
		if (!expanded[i]) {
			free_words(expanded);
			return NULL;
		}
	}
	return expanded;
}

/* Only the array is the caller's to free. */
static char **make_environment(char *path_variable)
{
	char **variables = calloc(count_words(environ) + 2, sizeof(*variables));
	size_t count = 0;

	if (!variables)
		return NULL;
	variables[count++] = path_variable;
	for (char **variable = environ; *variable; variable++) {
		if (!text_starts_with(*variable, PATH_VARIABLE) &&
		    !text_starts_with(*variable, SECRET_VARIABLES))
			variables[count++] = *variable;
	}
	return variables;
}

static int spawn(char **words, char **variables, const sigset_t *blocked, pid_t *child)
{
	posix_spawnattr_t attributes;
	sigset_t restored;
	int error;

	sigemptyset(&restored);
	sigaddset(&restored, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, blocked);
	posix_spawnattr_setsigdefault(&attributes, &restored);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	error = posix_spawnp(child, words[0], NULL, &attributes, words, variables);
	posix_spawnattr_destroy(&attributes);
	return -error;
}

static int start(char *const words[], const char *path, const sigset_t *blocked, pid_t *child)
{
	char path_variable[sizeof(PATH_VARIABLE) + PATH_MAX];
	char **expanded = expand_words(words, path);
	char **variables = make_environment(path_variable);
	int error = -ENOMEM;

	text_format(path_variable, sizeof(path_variable), PATH_VARIABLE "%s", path);
	if (expanded && expanded[0] && variables)
		error = spawn(expanded, variables, blocked, child);
	free(variables);
	free_words(expanded);
	return error;
}

void child_block_signals(struct child_watch *watch)
{
	static const int numbers[] = {
		SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2
	};

	signal(SIGCHLD, SIG_DFL); /* were it ignored, the child's status would be lost */
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&watch->awaited);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		sigaddset(&watch->awaited, numbers[i]);
	pthread_sigmask(SIG_BLOCK, &watch->awaited, &watch->blocked_before);
}

static int wait_for(struct child_watch *watch, pid_t child)
{
	uint64_t give_up_ns = UINT64_MAX;
	int status = 0;

	while (waitpid(child, &status, WNOHANG) == 0) {
		siginfo_t sent;
		int number =
			sigtimedwait(&watch->awaited, &sent, &(struct timespec){ .tv_sec = 1 });

		if (number > 0 && number != SIGCHLD) {
			/* What a terminal sends has reached the child already. */
			if (sent.si_code != SI_KERNEL || number == SIGHUP)
				kill(child, number);
			if (number != SIGUSR1 && number != SIGUSR2 && !watch->was_stopped) {
				watch->was_stopped = true;
				give_up_ns = deadline_in(STOP_GRACE_MS);
			}
		}
		if (monotonic_ns() >= give_up_ns)
			watch->unstick(watch->context);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}

int child_run(struct child_watch *watch, char *const words[], const char *path)
{
	char shown[URL_SHOWN_SIZE];
	pid_t child = 0;
	int error = start(words, path, &watch->blocked_before, &child);

	if (!error)
		return wait_for(watch, child);
	log_error(NULL, "cannot run %s: %s", url_show(words[0], shown), strerror(-error));
	return error == -ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}
