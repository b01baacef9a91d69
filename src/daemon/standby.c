/* A file for each volume that stands by, which says why. */
#include "standby.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

/* The runtime directory stands in for a state directory that is full. */
enum place { LASTING, STOPGAP, PLACES };

static const char *path_of(const struct daemon *daemon, enum place place, const char *name,
			   char path[PATH_MAX])
{
	text_format(path, PATH_MAX, STANDBY_FILE_FORMAT,
		    place == LASTING ? daemon->directories->state : daemon->directories->runtime,
		    name);
	return path;
}

void standby_begin(struct daemon *daemon, const char *name, const char *cause)
{
	char path[PATH_MAX];
	struct fault fault;

	for (enum place place = LASTING; place < PLACES; place++) {
		if (!file_make_directory(path_of(daemon, place, "", path), 0700, &fault) &&
		    !file_replace(path_of(daemon, place, name, path), 0600, cause,
				  strcspn(cause, ";"), &fault))
			return;
		log_error(name, "it may take the LUN by itself after a boot: %s", fault.text);
	}
}

void standby_end(struct daemon *daemon, const char *name)
{
	char path[PATH_MAX];
	struct fault fault;

	for (enum place place = LASTING; place < PLACES; place++)
		if (access(path_of(daemon, place, name, path), F_OK) == 0 &&
		    file_remove(path, &fault) < 0)
			log_warning(name, "it will not be attached at boot: %s", fault.text);
}

int standby_check(struct daemon *daemon, const char *name, struct fault *fault)
{
	char path[PATH_MAX], *cause = NULL;
	size_t length;

	if (access(path_of(daemon, LASTING, name, path), F_OK) != 0 &&
	    access(path_of(daemon, STOPGAP, name, path), F_OK) != 0)
		return 0;
	if (file_read(path, FAULT_TEXT_SIZE, &cause, &length, fault))
		cause = NULL;

	int error = fault_set(fault, FAULT_IN_USE,
			      "it stands by (last seen: %s); `iser-attach attach %s` takes the LUN "
			      "once that is free or vacant",
			      cause ? cause : "another host has the LUN", name);

	free(cause);
	return error;
}
