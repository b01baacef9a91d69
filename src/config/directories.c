/* Where configuration, state and sockets are kept. */
#include "config/directories.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define PROGRAM_DIRECTORY "iser-attach"

struct directory_rule {
	const char *variable;
	const char *system_parent;
	const char *xdg_variable;
	const char *xdg_default; /* NULL: inside the state directory */
};

static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] == '/' ? value : NULL;
}

static int find_home(char home[PATH_MAX], struct fault *fault)
{
	struct passwd entry, *found = NULL;
	char strings[PATH_MAX];
	const char *directory = absolute_variable("HOME");

	if (!directory && !getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &found) && found)
		directory = found->pw_dir;
	if (!directory || !text_copy(home, PATH_MAX, directory))
		return fault_set(fault, FAULT_HOST, "this user has no home directory; set HOME");
	return 0;
}

/* Drops "." and repeated or final slashes. ".." stays: it may follow a symbolic link. */
static void tidy(char *path)
{
	char *to = path;

	for (const char *from = path; *from;) {
		size_t length = 1 + strcspn(from + 1, "/");

		if (length > 2 || (length == 2 && from[1] != '.')) {
			memmove(to, from, length);
			to += length;
		}
		from += length;
	}
	to[to == path] = '\0';
}

int path_make_absolute(const char *path, char absolute[PATH_MAX], struct fault *fault)
{
	char base[PATH_MAX] = "";
	bool in_home = path[0] == '~' && (!path[1] || path[1] == '/');

	if (!*path)
		return fault_set(fault, FAULT_USAGE, "the path is empty; give one");
	if (in_home && find_home(base, fault))
		return fault_prefix(fault, "%s", path);
	if (!in_home && path[0] != '/' && !getcwd(base, sizeof(base)))
		return fault_set(fault, FAULT_USAGE,
				 "cannot find the working directory: %m; give an absolute path");
	if (!text_format(absolute, PATH_MAX, "%s/%s", base, path + in_home))
		return fault_set(fault, FAULT_USAGE, "the path is longer than %d bytes",
				 PATH_MAX - 1);
	tidy(absolute);
	return 0;
}

static int find(const struct directory_rule *rule, const char *state,
		char directory[DIRECTORY_PATH_SIZE], struct fault *fault)
{
	const char *chosen = getenv(rule->variable);
	const char *parent =
		geteuid() == 0 ? rule->system_parent : absolute_variable(rule->xdg_variable);
	char path[PATH_MAX + 1];
	char absolute[PATH_MAX];

	if (chosen && *chosen)
		text_copy(path, sizeof(path), chosen);
	else if (parent || rule->xdg_default)
		text_format(path, sizeof(path), "%s/" PROGRAM_DIRECTORY,
			    parent ? parent : rule->xdg_default);
	else
		text_format(path, sizeof(path), "%s/run", state);
	if (path_make_absolute(path, absolute, fault))
		return fault_prefix(fault, "%s", rule->variable);
	if (!text_copy(directory, DIRECTORY_PATH_SIZE, absolute))
		return fault_set(fault, FAULT_USAGE, "%s is longer than %d bytes; shorten it",
				 rule->variable, DIRECTORY_PATH_SIZE - 1);
	return 0;
}

int directories_find(struct directories *directories, struct fault *fault)
{
	static const struct directory_rule config = { "ISER_ATTACH_CONFIG_DIR", "/etc",
						      "XDG_CONFIG_HOME", "~/.config" };
	static const struct directory_rule state = { "ISER_ATTACH_STATE_DIR", "/var/lib",
						     "XDG_STATE_HOME", "~/.local/state" };
	static const struct directory_rule runtime = { "ISER_ATTACH_RUNTIME_DIR", "/run",
						       "XDG_RUNTIME_DIR", NULL };
	int error = find(&config, "", directories->config, fault);

	if (!error)
		error = find(&state, "", directories->state, fault);
	return error ? error : find(&runtime, directories->state, directories->runtime, fault);
}
