/* Making a process fit to serve a disk. Each measure may be denied, and it then goes without. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How much memory this process may lock, or SIZE_MAX if it is not limited. */
size_t process_lockable_bytes(void);

/*
 * Raises limits, keeps memory reclaim from waiting on this process's own I/O, locks it in memory
 * and keeps secrets out of core dumps. Call it before starting any thread. Children inherit the
 * raised limits and the reclaim setting.
 */
void process_prepare_for_io(void);
bool process_is_prepared(void);
/* After that: undoes, for the calling thread, what a user's program should not inherit. */
void process_prepare_for_child(void);

/* For the daemon, which other users' processes wait on. Children inherit it. */
void process_avoid_oom_killer(void);

/* Keeps only the capabilities that serving needs. Call it before starting any thread. */
void process_drop_capabilities(void);

/* Makes the JSON library wipe what it frees, since requests and state hold secrets. */
void process_wipe_freed_json(void);

/* As in "SIGTERM", for a signal that ends a process. */
const char *process_signal_name(int number);
