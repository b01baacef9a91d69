/* Builds a child's arguments and environment, and spawns it. */
#include "child.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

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

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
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
		if (!starts_with(*variable, PATH_VARIABLE) &&
		    !starts_with(*variable, SECRET_VARIABLES))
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

int child_start(char *const words[], const char *path, const sigset_t *blocked, pid_t *child)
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
