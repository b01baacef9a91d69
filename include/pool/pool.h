/*
 * One target's connections on one worker, shared by its LUNs. A path is a portal. A link is one
 * ISID on a path, which logs in again whenever its connection is lost. Links are numbered
 * path * CONNECTIONS_MAX + n, and sets of them are bit masks.
 */
#pragma once

#include "base/arena.h"
#include "pool/connection.h"
#include "scsi/sense.h"
#include "values/disk.h"
#include "values/paths.h"

#define LINKS_MAX (PATHS_MAX * CONNECTIONS_MAX)
#define LINK_BIT(link) (UINT64_C(1) << (link))
#define LINK_PATH(link) ((link) / CONNECTIONS_MAX)
#define PATH_LINKS(path) (((UINT64_C(1) << CONNECTIONS_MAX) - 1) << (path)*CONNECTIONS_MAX)
/* These two serve any bit mask, such as one of paths. */
#define FIRST_LINK(links) ((unsigned int)__builtin_ctzll(links))

#define for_each_link(link, links)                                    \
	for (uint64_t link##_left = (links), (link) = 0;              \
	     link##_left && ((link) = FIRST_LINK(link##_left), true); \
	     link##_left &= link##_left - 1)

struct pool;

/* The sessions that some pools with consecutive ISIDs have, or had, with a target. */
struct session_set {
	enum transport transport;
	char initiator_name[ISCSI_NAME_SIZE];
	char target_name[ISCSI_NAME_SIZE];
	uint32_t lun;
	char key[DIGEST_TEXT_SIZE]; /* of the options that they were made for */
	uint64_t first_isid;
	uint32_t pools;
	uint32_t connections; /* the most that a path has ever had */
	struct portal portals[PATHS_MAX];
	unsigned int path_count;
	uint8_t retired_paths; /* no longer used, and left with no session and no write in doubt */
};

/* @session is below pools * connections. */
void session_set_isid(const struct session_set *set, unsigned int path, unsigned int session,
		      uint8_t isid[ISCSI_ISID_BYTES]);
/* The portal's slot, or -1. */
int session_set_find_path(const struct session_set *set, const struct portal *portal);
/* The same portals and group tags in the same slots, as many connections, and the same retired. */
bool session_set_same_paths(const struct session_set *a, const struct session_set *b);

#define KEYRING_LAST_ACCEPTED UINT32_MAX

/* What the refusal of one try means. */
struct keyring_refusal {
	bool was_fallback; /* it had other credentials than the current ones */
	bool has_more;	   /* the next tries may bring some that have not been tried */
};

/* The credentials that a login may need, while they are being changed at one end or the other. */
struct pool_keyring {
	/* Puts those for try number @attempt in @settings. After the last comes the first again. */
	void (*choose)(struct pool_keyring *keyring, uint32_t attempt,
		       struct iscsi_settings *settings);
	void (*accepted)(struct pool_keyring *keyring, unsigned int path,
			 const struct iscsi_settings *settings);
	struct keyring_refusal (*refused)(struct pool_keyring *keyring, uint32_t attempt);
};

struct pool_config {
	struct scheduler *scheduler;
	struct dialer *dialer;
	struct pool_keyring *keyring;
	struct iscsi_settings settings; /* with no credentials */
	/* Each link puts its number in the low six bits. */
	uint8_t isid[ISCSI_ISID_BYTES];
	uint32_t known_connections; /* how many on each path may have been used before */
	uint32_t depth_max;
	/* These two are set by pool_tune(). */
	uint32_t connections; /* on each path */
	struct connection_tuning tuning;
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
	/* The rest is for the client of one LUN, and NULL otherwise. */
	uint8_t (*luns)[SCSI_LUN_BYTES]; /* its address on each path */
	/* Sense data that came in an Async Message. */
	void (*attention)(struct pool_client *client, unsigned int link, struct scsi_sense sense);
	/* A deferred error came, whichever client's command met it. */
	void (*lost_write)(struct pool_client *client, const char *cause);
	/* Whether it sits on more commands or memory than are left, with no answers coming. */
	bool (*is_hogging)(struct pool_client *client);
	/* How long its commands may stay unanswered for the sake of other clients. */
	uint64_t patience_ms;
	/* Links whose last session may still write for this client. See pool_request_fence(). */
	uint64_t doubt_links;
	uint64_t spared_links;	/* those of them that no login of their own would help */
	uint64_t refused_links; /* they are not known to lead to this client's disk, nor will be */
	struct list node;
	struct list waiting_node;
};

struct pool_links {
	uint64_t all;	     /* dormant paths' links too, since an earlier process used them */
	uint64_t up;	     /* logged in, and taking commands */
	uint64_t held;	     /* up, but their path has been flapping */
	uint64_t wanted;     /* they keep logging in */
	uint64_t discovered; /* on paths that no user has named */
	uint64_t reported;   /* on paths in use that the target lists */
	uint64_t regrouped;  /* they have left a session, unfenced, in another portal group */
	uint64_t untried;    /* they have neither succeeded yet nor failed with every secret */
};

int pool_new(const struct pool_config *config, struct pool **result, struct fault *fault);
/* No client is left. Logs out, frees the pool and then calls @closed. */
void pool_close(struct pool *pool, void (*closed)(void *context), void *context);

struct scheduler *pool_scheduler(struct pool *pool);
const struct pool_config *pool_config(const struct pool *pool);

/* Before any path is set, and whenever they change. Links that are left over drain. */
void pool_tune(struct pool *pool, uint32_t connections, const struct connection_tuning *tuning);
/* For a login beside the pool's own. @attempt is as for the keyring. Wipe the result. */
void pool_login_settings(const struct pool *pool, uint32_t attempt,
			 struct iscsi_settings *settings);
struct keyring_refusal pool_login_refused(const struct pool *pool, uint32_t attempt);

enum path_use {
	PATH_USE_DORMANT, /* nobody wants it, but its ISIDs can still be fenced */
	PATH_USE_DISABLED,
	PATH_USE_ENABLED,
};

struct path_role {
	enum path_use use;
	bool is_named, is_reported;
};

/*
 * A path keeps its number, its slot, since its ISIDs come from that. @number is one that is there,
 * or the next. One that stops being enabled is drained and logged out. Only a spent slot may be
 * given another portal.
 */
void pool_set_path(struct pool *pool, unsigned int number, const struct portal *portal,
		   struct path_role role);
/* Whether it is dormant, with no session and no write in doubt. */
bool pool_path_is_spent(const struct pool *pool, unsigned int number);
/* Whether a link that is no longer wanted has yet to log out. */
bool pool_is_draining(const struct pool *pool);
const struct portal *pool_portal(const struct pool *pool, unsigned int number);
unsigned int pool_path_count(const struct pool *pool);
/* Returns false for a dormant path, though it fills @status in all the same. */
bool pool_get_path(struct pool *pool, unsigned int number, struct path_status *status);
/* The links that log in under the same target name as this one, itself too. */
uint64_t pool_namesakes(const struct pool *pool, unsigned int link);
uint64_t pool_reconnects(const struct pool *pool);
const struct pool_links *pool_links(const struct pool *pool);

/* Once all of @links have been tried and none is up: true, and their most telling fault. */
bool pool_has_failed(const struct pool *pool, uint64_t links, struct fault *fault);
/* The same, if the target refuses the login of one of those links. */
bool pool_is_refused(const struct pool *pool, uint64_t links);

void pool_add_client(struct pool *pool, struct pool_client *client);
void pool_remove_client(struct pool *pool, struct pool_client *client);
/* Whether a client that joined now could be starved by one that is there. */
bool pool_is_clogged(struct pool *pool);

/* Memory for front ends. */
struct arena_account *pool_buffers(struct pool *pool);
/* Memory that is held only around one command, which waiting front ends cannot exhaust. */
struct arena_account *pool_scratch(struct pool *pool);

/* See connection_can_reach(). True if it is for each of @links. */
bool pool_can_reach(struct pool *pool, uint64_t links, const void *buffer, size_t bytes);

/* As the connection's. The link is up. */
const struct connection_task *pool_oldest_task(const struct pool *pool, unsigned int link,
					       const uint8_t lun[SCSI_LUN_BYTES]);
bool pool_is_writing(const struct pool *pool, unsigned int link);

/* How many commands @links could take now. */
uint32_t pool_credit(struct pool *pool, uint64_t links);

/*
 * The link among @links with most credit, weighted by its path's latency, and a task on it; or
 * NULL. The task must go to pool_send() next, and its callback must call pool_task_ended().
 */
struct connection_task *pool_take_task(struct pool *pool, uint64_t links);
void pool_send(struct connection_task *task);
void pool_task_ended(const struct connection_task *task, const struct scsi_result *result);

/* If @result is a deferred error, tells the clients of that LUN. pool_task_ended() does this. */
void pool_report_lost_write(struct pool *pool, unsigned int path, const uint8_t lun[SCSI_LUN_BYTES],
			    const struct scsi_result *result);

/* Queues the client for `credit`, which comes after any task has ended. */
void pool_wait(struct pool *pool, struct pool_client *client);
/* If others are waiting, queues the client behind them and returns true. */
bool pool_wait_behind_others(struct pool *pool, struct pool_client *client);
/* Gives waiting clients a turn, as when scratch memory was given back. */
void pool_wake(struct pool *pool);

/*
 * The client has added to its doubt_links or refused_links: log in with those ISIDs wherever that
 * is possible.
 */
void pool_request_fence(struct pool *pool);
/*
 * If a login has ended the link's last lost session: the link whose present session was at the
 * same portal at that time, *@when_ns, and so can vouch for the target that it reached. Else -1.
 */
int pool_fenced_through(const struct pool *pool, unsigned int link, uint64_t *when_ns);
/* Whether a path of that session's portal group is up, so that such a login is under way. */
bool pool_can_fence(const struct pool *pool, unsigned int link);

/* See connection_reset_lun(). The link is up. */
int pool_reset_lun(struct pool *pool, unsigned int link, const uint8_t lun[SCSI_LUN_BYTES],
		   void (*done)(void *context, int result), void *context);

/*
 * Ends a link's connection now, to get its tasks' buffers back. It logs in again. @cause is NULL
 * unless the path is to blame.
 */
void pool_drop_link(struct pool *pool, unsigned int link, const struct fault *cause);
