/* Starting the daemon when nothing else has. */
#include "launch.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/program.h"
#include "base/text.h"
#include "control/record_store.h"

#define PROGRAM "iser-attachd"
#define UNIT PROGRAM ".service"
#define SYSTEMCTL_NO_SUCH_UNIT 5

bool launch_is_needed(const struct directories *directories)
{
	struct record_store store;
	struct fault ignored;
	json_t *names = record_store_open(&store, directories, RECORDS_ATTACHED, &ignored)
				? NULL
				: record_store_names(&store);
	bool found = false;

	/* A stale or damaged record counts too: the daemon cleans it up, or says why not. */
	for (size_t i = 0; i < json_array_size(names) && !found; i++) {
		json_t *document, *secrets;

		found = record_store_read(&store, json_string_value(json_array_get(names, i)),
					  &document, &secrets, &ignored) != -ENOENT;
		json_decref(document);
		json_decref(secrets);
	}
	json_decref(names);
	return found;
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
		status = program_run((char *[]){ "systemctl", "start", UNIT, NULL }, output);
		if (!status)
			return 0;
		if (status > 0 && status != SYSTEMCTL_NO_SUCH_UNIT)
			return fault_set(fault, FAULT_HOST,
					 "systemd cannot start the daemon (%s); see `journalctl -u "
					 "%s`",
					 output, UNIT);
	}
	find_program(program);
	status = program_run((char *[]){ program, "--background", NULL }, output);
	if (status < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot run %s: %s; install it, or attach with --foreground",
				 program, strerror(-status));
	if (status > 0)
		return fault_set(fault, status <= FAULT_HOST ? (enum fault_kind)status : FAULT_HOST,
				 "cannot start the daemon: %s", *output ? output : "it crashed");
	return 0;
}
