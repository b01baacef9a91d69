/*
 * Tells the clients of one export, on any worker, whether another has hung up with writes still on
 * their way. A client that takes its place must not have a write overtaken by one of those. The
 * kernel is asked, since it knows before the worker of the client that has gone.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct departures {
	int epoll_fd;
	atomic_uint members;
};

int departures_init(struct departures *departures);
void departures_fini(struct departures *departures);

int departures_join(struct departures *departures, int fd);
/* None of its writes is left. Harmless to repeat. */
void departures_leave(struct departures *departures, int fd);

/* Ask after receiving a write, and before starting it. */
bool departures_are_pending(struct departures *departures);
/* Whether this client has shut its side. Its own last writes must not wait for it to leave. */
bool departures_has_begun(int fd);
