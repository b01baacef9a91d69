/* What makes a daemon the one of its runtime directory. It outlasts crashes and restarts. */
#pragma once

#include <signal.h>

#include "config/configuration.h"

/* The exit statuses of the serving process, beside 0 for a stop that was asked for. */
#define SERVER_EXIT_RESTART 75
#define SERVER_EXIT_CANNOT_START 78

struct instance {
	struct directories directories;
	char program[PATH_MAX]; /* where the program is installed, whichever file is there now */
	int lock_fd;
	int listener_fd;
	int ready_fd;	/* takes one struct fault from the first serving process; else -1 */
	int last_crash; /* the wait status of the previous serving process, or 0 */
	bool background;
	bool inherited;	       /* from an earlier program, by a restart */
	const char *log_level; /* these two are flags, or NULL */
	const char *log_format;
};

/* Takes the lock and listens. FAULT_IN_USE if another daemon has them. */
int instance_claim(struct instance *instance, struct fault *fault);
void instance_release(struct instance *instance);

int instance_write_pid(const struct instance *instance, struct fault *fault);

/* Tells the command that started the daemon, once. */
void instance_report_start(struct instance *instance, const struct fault *fault);

/* In the background, standard error is daemon.log. This opens it, or a new one if it is full. */
void instance_keep_log(const struct instance *instance);

/* Runs the installed program in this process, as the same instance. Returns only on failure. */
void instance_execute(const struct instance *instance);

/* The signals that both processes keep blocked, and take one at a time. */
void instance_signals(sigset_t *signals);

/* Whether @program runs at all, asked before any volume is handed over to it. */
int instance_check_program(const char *program, struct fault *fault);
