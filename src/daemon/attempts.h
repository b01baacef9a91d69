/* Attaching, in the background and for as long as it takes, the volumes that are wanted. */
#pragma once

#include "daemon.h"

/* Starts each attempt that is due. Returns when the next is, or SCHEDULER_NEVER. */
uint64_t attempts_start_due(struct daemon *daemon);

/* Reads what an earlier daemon left, and waits a bounded time for it to be taken over. */
void attempts_take_over(struct daemon *daemon);

/* Waits, within a bound, until each of these volumes is attached or has failed to be. */
void attempts_await_first(struct daemon *daemon, const json_t *names);
