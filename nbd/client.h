/* One client of an NBD socket, from its handshake to its end, all on one queue's worker. */
#pragma once

#include <stdatomic.h>

#include "departures.h"
#include "frontend.h"

/* What the clients of all queues share. */
struct shared_export {
	const char *name;
	bool has_several_queues;
	struct departures departures;
};

/* The clients on one worker. */
struct client_group {
	struct shared_export *shared;
	const struct volume_queue *queue;
	atomic_uint count; /* includes those on their way to the worker */
	struct list clients;
	struct worker_job *awaiting_end;
};

void client_group_init(struct client_group *group, struct shared_export *shared,
		       const struct volume_queue *queue);

/* Any thread. Takes @fd, even on an error. */
int client_group_add(struct client_group *group, int fd);

/* The next three block, and are not for a worker. */

/* Returns false if there is no client. *@pid is 0 for one that this process cannot see. */
bool client_group_find_any(struct client_group *group, pid_t *pid);
void client_group_begin_stop(struct client_group *group);
void client_group_await_stop(struct client_group *group);
