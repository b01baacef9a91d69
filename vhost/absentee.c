/* A file with the client's process ID, by which the next daemon knows whom to wait for. */
#include "absentee.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

/* The manual has QEMU reconnect every second. */
#define GRACE_MS 5000
#define PID_TEXT_SIZE 16

void absentee_init(struct absentee *absentee, const struct frontend_config *config)
{
	struct fault ignored;
	size_t length;
	char *text;

	if (!config->runtime_directory)
		return;
	text_format(absentee->path, sizeof(absentee->path), "%s/%s.client",
		    config->runtime_directory, config->name);
	if (!config->resume || file_read(absentee->path, PID_TEXT_SIZE, &text, &length, &ignored))
		return;
	absentee->pid = (pid_t)strtol(text, NULL, 10);
	absentee->deadline_ns = deadline_in(GRACE_MS);
	free(text);
}

void absentee_note_client(struct absentee *absentee, pid_t pid)
{
	char text[PID_TEXT_SIZE];
	struct fault fault;

	absentee->pid = 0;
	text_format(text, sizeof(text), "%d\n", pid);
	if (*absentee->path &&
	    file_replace_unsynced(absentee->path, 0600, text, strlen(text), &fault))
		log_warning(NULL, "a restart will not keep a client's place: %s", fault.text);
}

void absentee_forget(struct absentee *absentee)
{
	absentee->pid = 0;
	if (*absentee->path)
		unlink(absentee->path);
}

bool absentee_is_awaited(const struct absentee *absentee)
{
	return absentee->pid > 0 && monotonic_ns() < absentee->deadline_ns &&
	       (kill(absentee->pid, 0) == 0 || errno == EPERM);
}
