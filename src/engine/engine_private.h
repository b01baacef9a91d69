/*
 * The engine's parts:
 *   engine.c          what volumes share, and discovery
 *   workers.c         the workers, in groups by the CPUs that they run on
 *   dialer.c          names, routes and providers for one pool
 *   memory.c          how much a pool may register, and the memory itself
 *   residency.c       how much of that memory has pages behind it
 *   targets.c         the pools of one target, shared by its volumes
 *   slots.c           the paths and links that those volumes want of it
 *   paths.c           portals that a target reports, as further paths
 *   keyring.c         its CHAP credentials, old and new
 *   saved_sessions.c  the daemon's ISIDs and paths on disk
 */
#pragma once

#include <limits.h>

#include "base/locality.h"
#include "engine/target.h"
#include "provider.h"
#include "verbs/verbs.h"

#define ISID_RANDOM_FORMAT 0x80 /* RFC 7143, section 11.12.5 */
/* An ISID is a random prefix, a range for each set of options, and within that one per queue. */
#define ISID_PREFIX_SHIFT 16
#define ISIDS_IN_RANGE (QUEUES_MAX * LINKS_MAX)
#define ISID_RANGES ((1 << ISID_PREFIX_SHIFT) / ISIDS_IN_RANGE)

/* One worker, and the providers that live on its loop. They are made when first needed. */
struct engine_worker {
	struct worker *worker;
	struct provider *verbs;
	struct provider *soft;
};

/* At most one worker for each of its CPUs. They start when first needed. */
struct worker_group {
	struct list node;
	struct locality locality; /* only the CPUs that this process may use */
	bool is_near_adapter;	  /* else it has them all, and no node */
	unsigned int limit;
	unsigned int next_worker;
	struct engine_worker workers[QUEUES_MAX];
};

struct engine {
	struct engine_config config;
	/* Two, so that a name server which hangs delays no portal that is given as an address. */
	struct worker *address_resolver;
	struct worker *name_resolver;
	struct worker *pager;	       /* see residency.c; only in a process that serves */
	pthread_mutex_t sessions_lock; /* several sets of options share a target's file */

	pthread_mutex_t lock; /* for all below */
	struct worker_group anywhere;
	struct list near_groups;
	struct list targets;
	struct list activities;
	size_t pinned_bytes;
};

struct engine_dialer {
	struct dialer dialer;
	struct engine *engine;
	struct engine_worker *home;
	const struct target_options *options; /* for those that cannot change */
	uint32_t patience_ms;
	void *memory;
	struct memory_plan *plan;    /* NULL with no memory */
	struct residency *residency; /* NULL while all of the memory has pages for good */
	struct provider_domain *verbs_domain;
	struct provider_domain *soft_domain;
};

static inline struct engine_dialer *dialer_of(struct dialer *dialer)
{
	return container_of(dialer, struct engine_dialer, dialer);
}

struct device_set {
	char names[PATHS_MAX][VERBS_NAME_SIZE];
	unsigned int count;
};

struct memory_plan {
	size_t memory_bytes;
	size_t pinned_bytes; /* what it counts against the locked-memory limit */
	uint32_t depth;
	bool is_tight;	 /* it leaves no room for more paths */
	bool is_elastic; /* it need not have all of its pages while it is idle */
	size_t limit_bytes;
	size_t counted_connections;
	unsigned int counted_devices; /* in @pinned_bytes; 0 if nothing is counted */
	struct device_set used_devices;
};

/* A pool, which is one queue's connections to a target. */
struct engine_pool {
	struct engine_dialer dialer;
	struct memory_plan plan;
	struct pool *pool;
	struct worker_job *awaited_by; /* while it closes */
};

/* Each slot's portal, and what is saved with it. */
struct path_slots {
	/* What must be the same after a restart, for logins to end the sessions from before it. */
	struct session_set sessions;
	uint8_t reported_paths;
	uint8_t disabled_paths;
};

struct engine_target {
	struct list node;
	struct engine *engine;
	/*
	 * As a volume last set them, and what a new one must have to share the target. They change
	 * under both locks. Its credentials are out of date: the keyring has those.
	 */
	struct target_options options;
	char key[DIGEST_TEXT_SIZE]; /* its identity, from the options that it was made with */
	struct keyring *keyring;
	unsigned int references; /* under the engine's lock */

	pthread_mutex_t lock; /* for all below */
	struct worker_group *group;
	unsigned int first_worker;
	struct list uses;
	struct path_slots slots;
	bool had_sessions; /* in an earlier process */
	bool has_asked_for_paths;
	struct engine_pool pools[QUEUES_MAX];
	unsigned int pool_count;
};

/* workers.c */
int workers_init(struct engine *engine, struct fault *fault);
void workers_fini(struct engine *engine);
/* The group near the adapter that all of the named portals lie behind, or else engine->anywhere. */
struct worker_group *workers_find_group(struct engine *engine,
					const struct target_options *options);
/* A target's queues take the workers of @group from @first on. Any more run anywhere. */
int workers_get(struct engine *engine, struct worker_group *group, unsigned int first,
		unsigned int queue, struct engine_worker **result, struct fault *fault);

/* engine.c */
int engine_discover_at(struct engine *engine, const struct target_options *options,
		       const struct portal *portal, uint32_t timeout_ms,
		       struct discovery_result *result, struct fault *fault);

/* dialer.c */
void engine_dialer_init(struct engine_dialer *dialer, struct engine *engine,
			struct engine_worker *home, const struct target_options *options);
/* On its worker, once every connection has closed. @done follows when no memory is pinned. */
void engine_dialer_fini(struct engine_dialer *dialer, void (*done)(void *context), void *context);

/* lookup.c */
int lookup_start(struct dialer *base, struct dialer_lookup *lookup, struct fault *fault);
void lookup_cancel(struct dialer *dialer, struct dialer_lookup *lookup);
/* The device that a portal's route leaves by now. It asks no name server. */
bool engine_portal_device(const struct target_options *options, const struct portal *portal,
			  char device[VERBS_NAME_SIZE]);
/* False unless every named portal's device is on one node. */
bool engine_portals_locality(const struct target_options *options, struct locality *locality);

/* memory.c */
/* How many pools, at least one, the locked-memory limit allows at their full size. */
unsigned int memory_pools_that_fit(const struct target_options *options);
/* Maps one of @pools pools that are still to be made, with no pages, and counts it as pinned. */
int memory_reserve(const struct engine_target *target, unsigned int pools, struct memory_plan *plan,
		   void **memory, struct fault *fault);
/* On the pool's worker: counts the rings of that many connections, if they are more than before. */
int memory_count_connections(struct engine *engine, struct memory_plan *plan, size_t connections,
			     struct fault *fault);
/* On the pool's worker, before it connects by @device: counts the memory for that one too. */
int memory_use_device(struct engine *engine, struct memory_plan *plan, const char *device,
		      struct fault *fault);
void memory_release(struct engine *engine, const struct memory_plan *plan, void *memory);

/* residency.c */
/* Before the pool has paths or volumes. Blocks, like the next. */
void residency_start(struct engine_pool *pool);
/* Before the pool closes. */
void residency_stop(struct engine_pool *pool);
/*
 * On the pool's worker, before a device may pin the memory: no page is given back from now on.
 * False if some are going just now, which is over once a message has been through the pager.
 */
bool residency_keep_pages(struct residency *residency);

/* slots.c. All need the target's lock. */
uint8_t slots_named(const struct engine_target *target);
/* The portal's slot, which may be a new one, or a spent one that is not in @taken. Else -1. */
int slots_find_or_add(struct engine_target *target, const struct portal *portal, uint8_t taken);
/* Fills in @use. An error leaves it as it was, but not the slots. */
int slots_assign(struct engine_target *target, struct target_use *use,
		 const struct target_options *options, struct fault *fault);
/* Saves them if they differ from @before, to which they go back if that fails. */
int slots_save(struct engine_target *target, const struct path_slots *before, struct fault *fault);
bool slots_differ(const struct path_slots *a, const struct path_slots *b);
/* Brings every pool in line with the slots, the uses and the options. */
void slots_apply(struct engine_target *target);

/* keyring.c. Any thread. */
struct keyring *keyring_new(const struct credentials *credentials);
void keyring_put(struct keyring *keyring);
struct pool_keyring *keyring_for_pools(struct keyring *keyring);
/* Returns whether @previous differs from @current. */
bool keyring_get(struct keyring *keyring, struct credentials *current,
		 struct credentials *previous);
void keyring_set(struct keyring *keyring, const struct credentials *credentials);
/* They are tried too, unless there are previous ones already. */
void keyring_offer(struct keyring *keyring, const struct credentials *previous);
/* The previous credentials go once those of @used that are named, or have worked, take the new. */
void keyring_set_paths(struct keyring *keyring, uint8_t used, uint8_t named);
void keyring_watch(struct keyring *keyring, const char *our_file, const char *targets_file);

/* saved_sessions.c */
/* With the engine's lock, before the target is listed. Takes @wanted, if that is free. */
void saved_sessions_choose_key(struct engine_target *target, const char *wanted);
/* Gives the target its ISIDs and slots: those that were saved, or new ones, which it saves. */
int saved_sessions_open(struct engine_target *target, struct fault *fault);
int saved_sessions_write(struct engine_target *target, struct fault *fault);

static inline struct worker *engine_pool_worker(const struct engine_pool *pool)
{
	return pool->dialer.home->worker;
}
