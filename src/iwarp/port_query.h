/*
 * One question to a portal's port mapper. An iWARP adapter shares its address with the host's TCP,
 * so it listens on a spare port, which only the mapper on that host can name.
 */
#pragma once

#include "base/loop.h"
#include "port_message.h"

enum port_query_state {
	PORT_QUERY_IDLE,
	PORT_QUERY_ASKING,
	PORT_QUERY_OVERDUE, /* a mapper that is near would have answered */
	PORT_QUERY_SILENT,  /* not worth waiting for, though an answer is still taken */
	PORT_QUERY_OVER,
};

struct port_query {
	enum port_query_state state;
	struct sockaddr_storage source; /* where it was told that the connection would come from */
	struct sockaddr_storage mapped; /* AF_UNSPEC unless it named a port */
	/* Set by the owner. Runs on each change of state, never from inside a call. */
	void (*changed)(struct port_query *query);

	struct loop *loop;
	struct loop_watch watch;
	struct timer timer;
	unsigned int waits;
	struct sockaddr_storage portal;
	uint8_t request[PORT_REQUEST_BYTES];
};

/* @source may be NULL. False if it cannot ask, and the portal's own port is then all there is. */
bool port_query_start(struct port_query *query, struct loop *loop,
		      const struct sockaddr_storage *portal, uint16_t mapper_port,
		      const struct sockaddr_storage *source);
/* Any state. */
void port_query_stop(struct port_query *query);
