/* Starting the command that `run` was given. */
#pragma once

#include <signal.h>
#include <sys/types.h>

/* Returns @word with @path for each "{}" in it, or NULL if memory ran out. The caller frees it. */
char *child_expand_word(const char *word, const char *path);

/*
 * Starts @words, expanded, with no shell. It has @path in ISER_ATTACH_PATH, and none of the
 * variables that hold CHAP secrets. Returns 0 or the system's errno, negated.
 */
int child_start(char *const words[], const char *path, const sigset_t *blocked, pid_t *child);
