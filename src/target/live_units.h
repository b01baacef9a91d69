/*
 * Changing the units of a running server. These calls block, so they are for any thread but the
 * server's own, and for one thread at a time on each unit.
 */
#pragma once

#include "server.h"

#define LIVE_UNIT_PATIENCE_MS 10000U

struct live_server {
	struct worker *worker;
	struct server *server;
};

void live_unit_add(struct live_server live, struct unit *unit);
/* It is masked from everyone, and drained. Afterwards nothing refers to it. */
void live_unit_remove(struct live_server live, struct unit *unit);
void live_unit_set_capacity(struct live_server live, struct unit *unit, uint64_t blocks);

/* Aborts the commands of those who lose access. @access lasts until it is replaced. */
void live_unit_set_access(struct live_server live, struct unit *unit,
			  const struct access_list *access);
/* Waits until no aborted command can reach the file. Returns false if patience ran out. */
bool live_unit_drain(struct live_server live, struct unit *unit);

/* Keeps the file from changing until it is resumed. False: it timed out, and holds nothing. */
bool live_unit_hold_writes(struct live_server live, struct unit *unit);
void live_unit_resume_writes(struct live_server live, struct unit *unit);
