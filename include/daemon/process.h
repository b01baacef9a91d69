/* Making a process fit to serve a disk. Each measure may be denied, and it then goes without. */
#pragma once

/*
 * Raises limits, keeps memory reclaim from waiting on this process's own I/O, locks it in memory
 * and keeps secrets out of core dumps. Call it before starting any thread. Children inherit the
 * raised limits and the reclaim setting.
 */
void process_prepare_for_io(void);

/* For the daemon, which other users' processes wait on. Children inherit it. */
void process_avoid_oom_killer(void);

/* Keeps only the capabilities that serving needs. Call it before starting any thread. */
void process_drop_capabilities(void);

/* Makes the JSON library wipe what it frees, since requests and state hold secrets. */
void process_wipe_freed_json(void);
