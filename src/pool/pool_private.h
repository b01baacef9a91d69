/* The pool's own structures, shared by pool.c, paths.c and link.c. */
#pragma once

#include <string.h>

#include "pool/pool.h"

/* No login matches this group, so only a LUN reset can fence the link. */
#define GROUP_AMBIGUOUS (-2)

enum link_state {
	LINK_IDLE,	 /* no connection: backing off, or its path is not in use */
	LINK_CONNECTING, /* to its own path */
	LINK_FENCING,	 /* to another path of the same group, only to end its old session */
	LINK_UP,
	LINK_DRAINING,
	LINK_CLOSING,
};

struct link {
	struct pool *pool;
	struct path *path;
	unsigned int number;
	enum link_state state;
	struct connection *connection;
	struct timer timer;
	uint64_t entered_ns;
	unsigned int failures; /* since it was last up for a good while */
	uint32_t refusals;     /* of its logins, since the last that succeeded */
	unsigned int dialled_path;
	bool fenced_last; /* fencing logins and attempts on its own path take turns */
	uint64_t sessions;
	int32_t session_group; /* of the session that is up */
	int32_t stale_group;   /* of the session that may still be there */
	int fenced_through;    /* see pool_fenced_through() */
	int fencing_beside;    /* while fencing: a link that is up at that portal, or -1 */
	uint64_t fenced_ns;
	/*
	 * It has logged in beside these to no avail, or not knowing that group, which proves
	 * nothing.
	 */
	uint64_t guessed_links;
};

struct path {
	struct pool *pool;
	struct portal portal;
	enum path_use use;
	bool discovered;
	bool has_been_up;
	unsigned int flaps;
	struct timer hold_timer;
	uint64_t latency_ns;
	uint64_t commands;
	uint64_t reconnects;
	struct fault last_error;
};

struct pool {
	struct pool_config config;
	struct pool_links masks;
	uint64_t false_starts; /* links that get another try before the pool counts as failed */
	struct arena *buffers;
	struct arena *scratch;
	struct list clients;
	struct list waiting;
	struct deferred wake;
	struct deferred announce;
	uint64_t last_lost_ns; /* when it was last left with no link up */
	uint32_t choices;
	uint32_t command_timeout_ms;
	void (*closed)(void *context); /* set once the pool is closing */
	void *closed_context;
	unsigned int path_count;
	struct path paths[PATHS_MAX];
	struct link links[LINKS_MAX];
};

static inline bool pool_client_has_lun(const struct pool_client *client, unsigned int path,
				       const uint8_t lun[SCSI_LUN_BYTES])
{
	return client->luns && !memcmp(client->luns[path], lun, SCSI_LUN_BYTES);
}

void pool_link_init(struct link *link, struct pool *pool, unsigned int number);
/* Starts, drains or stops the link, as its path's use and the clients' doubts now require. */
void pool_link_review(struct link *link);
void pool_link_drop(struct link *link, const struct fault *cause);
void pool_link_tune(struct link *link);
/* A link that is up in what may be the group of the link's stale session, or -1. */
int pool_link_in_stale_group(const struct link *link);

void pool_announce_change(struct pool *pool);
