/* A client that lost its connection when the daemon went away. Its place is kept for a while. */
#pragma once

#include "lane.h"

struct absentee {
	char path[PATH_MAX]; /* of the file that tells the next daemon; empty outside a daemon */
	pid_t pid;
	uint64_t deadline_ns;
};

/* On a take-over, awaits the client that the last daemon had. */
void absentee_init(struct absentee *absentee, const struct frontend_config *config);
void absentee_note_client(struct absentee *absentee, pid_t pid);
void absentee_forget(struct absentee *absentee);
bool absentee_is_awaited(const struct absentee *absentee);
