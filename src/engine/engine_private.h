/*
 * The engine's parts:
 *   engine.c     workers, and discovery
 *   dialer.c     names, routes and providers for one pool
 *   memory.c     how much a pool may register, and the memory itself
 *   targets.c    the pools of one target, shared by its disks
 *   paths.c      portals that a target reports, as further paths
 *   records.c    ISIDs and writers' marks on disk
 *   disk.c       opening and closing a disk
 *   disk_calls.c questions and orders to an open one
 */
#pragma once

#include <limits.h>

#include "engine/engine.h"
#include "volume/control.h"

/* All that it takes to open a disk or to fail must fit in 15 seconds. */
#define OPEN_TIMEOUT_MS 10000
#define DIGEST_TEXT_SIZE 33
#define ISID_RANDOM_FORMAT 0x80 /* RFC 7143, section 11.12.5 */

/* One worker, and the providers that live on its loop. They are made when first needed. */
struct engine_worker {
	struct worker *worker;
	struct provider *verbs;
	struct provider *soft;
};

struct engine {
	char *state_directory;
	/* Two, so that a name server which hangs delays no portal that is given as an address. */
	struct worker *address_resolver;
	struct worker *name_resolver;
	pthread_mutex_t records_lock; /* several sets of options share a target's file */

	pthread_mutex_t lock; /* for all below */
	struct engine_worker workers[QUEUES_MAX];
	unsigned int worker_limit;
	unsigned int next_worker;
	struct list targets;
	struct list disks;
	size_t pinned_bytes;
};

struct engine_dialer {
	struct dialer dialer;
	struct engine *engine;
	struct engine_worker *home;
	const struct target_options *options;
	void *memory;
	size_t memory_bytes;
	struct provider_domain *verbs_domain;
	struct provider_domain *soft_domain;
};

struct memory_plan {
	size_t memory_bytes;
	size_t pinned_bytes; /* what it counts against the locked-memory limit */
	uint32_t depth;
	bool is_tight; /* it leaves no room for more paths */
};

/* A pool, which is one queue's connections to a target. */
struct engine_pool {
	struct engine_dialer dialer;
	struct memory_plan plan;
	struct pool *pool;
	struct worker_job *awaited_by; /* while it closes */
};

struct saved_path {
	struct portal portal; /* with the group tag that a login or discovery gave */
	enum path_origin origin;
};

/* What must be the same after a restart for logins to end the sessions from before it. */
struct session_record {
	uint8_t isid_prefix[4];
	unsigned int slot; /* tells this set of options from others for the same target */
	struct saved_path paths[PATHS_MAX];
	unsigned int path_count;
};

struct engine_target {
	struct list node;
	struct engine *engine;
	struct target_options options;
	char key[DIGEST_TEXT_SIZE]; /* of the options that decide what its ISIDs stand for */
	unsigned int references;    /* under the engine's lock */
	unsigned int first_worker;

	pthread_mutex_t lock; /* for all below */
	unsigned int users;
	struct session_record record;
	bool has_asked_for_paths;
	struct engine_pool pools[QUEUES_MAX];
	unsigned int pool_count;
};

struct disk_lane {
	struct disk *disk;
	struct volume *volume;
	struct worker_job *job; /* the caller that waits for it to open or close */
	struct timer timer;
	struct fault fault;
};

struct disk {
	struct list node;
	struct engine_target *target;
	struct disk_options options;
	struct disk_hooks hooks;
	char *name;
	struct volume_info claimed; /* under the engine's lock; zero until it is identified */
	struct volume_info info;
	char mark[DIGEST_TEXT_SIZE]; /* empty if it has left none */
	struct volume_siblings siblings;
	unsigned int queue_count;
	struct disk_queue queues[QUEUES_MAX];
	struct disk_lane lanes[]; /* options.queues of them */
};

/* engine.c */
int engine_get_worker(struct engine *engine, unsigned int number, struct engine_worker **result,
		      struct fault *fault);
int engine_discover_at(struct engine *engine, const struct target_options *options,
		       const struct portal *portal, uint32_t timeout_ms,
		       struct discovery_result *result, struct fault *fault);

/* dialer.c */
void engine_dialer_init(struct engine_dialer *dialer, struct engine *engine,
			struct engine_worker *home, const struct target_options *options);
/* On its worker, once every connection has closed. */
void engine_dialer_fini(struct engine_dialer *dialer);

/* memory.c */
/* Plans one of @pools pools that are still to be made, and counts it as pinned. */
int memory_reserve(struct engine *engine, const struct target_options *options, unsigned int pools,
		   struct memory_plan *plan, void **memory, struct fault *fault);
void memory_release(struct engine *engine, const struct memory_plan *plan, void *memory);

/* targets.c */
/* The target for these options, with at least @queues pools. */
int engine_target_get(struct engine *engine, const struct target_options *options,
		      unsigned int queues, struct engine_target **result, struct fault *fault);
void engine_target_put(struct engine_target *target);
/* With the target's lock: brings every pool in line with the record's paths. */
void engine_target_apply_paths(struct engine_target *target);

/* paths.c */
/* After a disk has opened: saves the group tags, and adds the paths that the target reports. */
void paths_learn(struct engine_target *target, const struct volume_info *info, bool is_resuming);

/* records.c */
/* A digest of @count strings. */
void record_digest(char text[DIGEST_TEXT_SIZE], const char *const *parts, size_t count);
/* With the engine's lock, before the target is listed. */
void session_record_choose_key(struct engine_target *target);
/* Loads the target's record, or makes one and saves it. */
int session_record_open(struct engine_target *target, struct fault *fault);
int session_record_save(struct engine_target *target, struct fault *fault);

enum predecessor { PREDECESSOR_NONE, PREDECESSOR_SAME_ISIDS, PREDECESSOR_OTHER_ISIDS };

/* Who has left a mark on the disk's LUN. */
int mark_read(struct disk *disk, enum predecessor *predecessor, struct fault *fault);
/* Before the first write. */
int mark_place(struct disk *disk, enum predecessor predecessor, struct fault *fault);
void mark_remove(struct disk *disk);
