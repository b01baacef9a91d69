/* Running the command that `run` or `snapshot` was given. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* Returns @word with @path for each "{}" in it, or NULL if memory ran out. The caller frees it. */
char *child_expand_word(const char *word, const char *path);

struct child_watch {
	/* Every second, once the child has been asked to stop and has not. */
	void (*unstick)(void *context);
	void *context;
	bool was_stopped;
	sigset_t awaited;
	sigset_t blocked_before;
};

/* From here on no signal but SIGKILL can keep the caller from tidying up. */
void child_block_signals(struct child_watch *watch);
/*
 * Starts @words, expanded, with no shell, and passes signals on until it ends. It has @path in
 * ISER_ATTACH_PATH, and none of the variables that hold CHAP secrets. Returns its status, as a
 * shell would.
 */
int child_run(struct child_watch *watch, char *const words[], const char *path);
