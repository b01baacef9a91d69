/* One target on its portals. All of it belongs to one loop's thread. */
#pragma once

#include "provider.h"
#include "request.h"
#include "store_threads.h"

#define SERVER_PORTALS_MAX 16
#define SERVER_CONNECTIONS_MAX 512U
/* Connections that have not logged in. A newer one takes the place of the oldest. */
#define SERVER_PENDING_LOGINS_MAX 128U

struct server_config {
	struct target_policy policy;
	size_t connection_bytes; /* of buffers; whole pages, and at least the largest request */
	bool no_invalidation;
	bool adds_units; /* while it runs, at any LUN */
};

struct server_portal {
	struct sockaddr_storage address;
	struct provider_listener *listener;
};

struct server {
	const struct server_config *config;
	struct scheduler *scheduler;
	struct store_threads *threads;
	struct device device;
	struct server_portal portals[SERVER_PORTALS_MAX];
	unsigned int portal_count;
	struct list clients; /* oldest first, closing ones included */
	uint16_t last_tsih;
	struct list fences; /* tasks that wait for others to end */
	struct deferred check_fences;
	void (*stopped)(void *context);
	void *stopped_context;
};

/* The arguments outlive the server. */
void server_init(struct server *server, const struct server_config *config,
		 struct scheduler *scheduler, struct store_threads *threads, struct unit *units,
		 unsigned int unit_count);

/* A port of 0 in @address is replaced by the one chosen. */
int server_listen(struct server *server, struct provider *provider,
		  struct sockaddr_storage *address, struct fault *fault);

/* Calls @stopped once no connection and no disk I/O is left. */
void server_stop(struct server *server, void (*stopped)(void *context), void *context);

bool server_address_is_wildcard(const struct sockaddr_storage *address);
