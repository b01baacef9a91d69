/*
 * One target's connections on one worker, shared by its LUNs. A path is a portal. A link is one
 * ISID on a path, which logs in again whenever its connection is lost. Links are numbered
 * path * CONNECTIONS_MAX + n, and sets of them are bit masks.
 */
#pragma once

#include "base/arena.h"
#include "pool/connection.h"
#include "pool/paths.h"

#define LINKS_MAX (PATHS_MAX * CONNECTIONS_MAX)
#define LINK_BIT(link) (UINT64_C(1) << (link))
#define LINK_PATH(link) ((link) / CONNECTIONS_MAX)
#define PATH_LINKS(path) (((UINT64_C(1) << CONNECTIONS_MAX) - 1) << (path)*CONNECTIONS_MAX)
#define FIRST_LINK(links) ((unsigned int)__builtin_ctzll(links))

#define for_each_link(link, links)                                    \
	for (uint64_t link##_left = (links), (link) = 0;              \
	     link##_left && ((link) = FIRST_LINK(link##_left), true); \
	     link##_left &= link##_left - 1)

struct pool;

struct pool_config {
	struct scheduler *scheduler;
	struct dialer *dialer;
	const struct iscsi_settings *settings; /* outlives the pool */
	/* Each link puts its number in the low six bits. */
	uint8_t isid[ISCSI_ISID_BYTES];
	uint32_t connections; /* on each path */
	uint32_t depth;
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;
	uint32_t command_timeout_ms;
	/* What the dialer's datamovers can reach. */
	void *memory;
	size_t memory_bytes;
};

/* A user of the pool. Its callbacks must not add or remove a client. */
struct pool_client {
	/* A link's session has ended; callbacks for its tasks follow. */
	void (*link_lost)(struct pool_client *client, unsigned int link);
	/* Something in pool_links() or pool_get_path() is different. From a deferred call. */
	void (*changed)(struct pool_client *client);
	/* Its turn has come after pool_wait(). */
	void (*credit)(struct pool_client *client);
	/* Optional. */
	void (*attention)(struct pool_client *client, unsigned int link,
			  const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense, uint32_t bytes);
	/* Links whose last session may still write for this client. See pool_request_fence(). */
	uint64_t doubt_links;
	struct list node;
	struct list waiting_node;
};

struct pool_links {
	uint64_t all;	     /* dormant paths' links too, since an earlier process used them */
	uint64_t up;	     /* logged in, and taking commands */
	uint64_t held;	     /* up, but their path has been flapping */
	uint64_t discovered; /* on paths that the user did not name */
	uint64_t untried;    /* they have yet to succeed or fail for the first time */
};

int pool_new(const struct pool_config *config, struct pool **result, struct fault *fault);
/* No client is left. Logs out, frees the pool and then calls @closed. */
void pool_close(struct pool *pool, void (*closed)(void *context), void *context);

struct scheduler *pool_scheduler(struct pool *pool);
const struct pool_config *pool_config(const struct pool *pool);

/* Paths are numbered in the order in which they are added. There is room for PATHS_MAX. */
void pool_add_path(struct pool *pool, const struct portal *portal, enum path_origin origin);
/* A disabled path is drained and logged out. Enabling also wakes a dormant one. */
void pool_enable_path(struct pool *pool, unsigned int number, bool enable);
unsigned int pool_path_count(const struct pool *pool);
/* Returns false for a dormant path, though it fills @status in all the same. */
bool pool_get_path(struct pool *pool, unsigned int number, struct path_status *status);
uint64_t pool_reconnects(const struct pool *pool);
const struct pool_links *pool_links(const struct pool *pool);

/* Once every path has been tried and none is up: true, and their most telling fault. */
bool pool_has_failed(const struct pool *pool, struct fault *fault);

void pool_add_client(struct pool *pool, struct pool_client *client);
void pool_remove_client(struct pool_client *client);

/* Memory for front ends. */
struct arena_account *pool_buffers(struct pool *pool);
/* Memory that is held only around one command, which waiting front ends cannot exhaust. */
struct arena_account *pool_scratch(struct pool *pool);

/*
 * The link among @links with most credit, weighted by its path's latency, and a task on it; or
 * NULL. The task must go to pool_send() next, and its callback must call pool_task_ended().
 */
struct connection_task *pool_take_task(struct pool *pool, uint64_t links);
void pool_send(struct connection_task *task);
unsigned int pool_task_link(const struct connection_task *task);
void pool_task_ended(const struct connection_task *task, const struct scsi_result *result);

/* Queues the client for `credit`, which comes after any task has ended. */
void pool_wait(struct pool *pool, struct pool_client *client);
/* If others are waiting, queues the client behind them and returns true. */
bool pool_wait_behind_others(struct pool *pool, struct pool_client *client);
/* Gives waiting clients a turn, as when scratch memory was given back. */
void pool_wake(struct pool *pool);

/* The client has added to its doubt_links: log in with those ISIDs wherever that is possible. */
void pool_request_fence(struct pool *pool);
/*
 * If a login has ended the link's last lost session: the link whose present session was at the
 * same portal at that time, *@when_ns, and so can vouch for the target that it reached. Else -1.
 */
int pool_fence_witness(const struct pool *pool, unsigned int link, uint64_t *when_ns);
/* Whether a path of that session's portal group is up, so that such a login is under way. */
bool pool_can_fence(const struct pool *pool, unsigned int link);

/* See connection_reset_lun(). The link is up. */
int pool_reset_lun(struct pool *pool, unsigned int link, const uint8_t lun[SCSI_LUN_BYTES],
		   void (*done)(void *context, int result), void *context);

/* Ends a link's connection now, to get its tasks' buffers back. It logs in again. */
void pool_drop_link(struct pool *pool, unsigned int link);
