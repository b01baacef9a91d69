/*
 * Workers, providers and pools behind calls that block. The daemon and the commands that run in
 * their own process both use this. Any thread but a worker may call, several at once; every call
 * ends within a bound.
 */
#pragma once

#include "base/worker.h"
#include "pool/discovery.h"
#include "provider.h"
#include "volume/status.h"

#define QUEUES_MAX 16
#define WAIT_FOREVER UINT64_MAX
#define SOURCES_MAX PATHS_MAX

#define DEFAULT_QUEUE_DEPTH 112U /* LIO posts 128 receives whatever its window says */
#define DEFAULT_PING_INTERVAL_MS 5000U
#define DEFAULT_PING_TIMEOUT_MS 2500U
#define DEFAULT_COMMAND_TIMEOUT_MS 60000U
#define DEFAULT_FENCE_DELAY_MS 1000U

/* How to reach a target. Disks whose options are equal share their pools. */
struct target_options {
	struct iscsi_settings iscsi;
	struct portal portals[PATHS_MAX];
	unsigned int portal_count;
	/* Local addresses. A path takes the one nearest to its portal, of the same family. */
	char sources[SOURCES_MAX][PORTAL_HOST_SIZE];
	unsigned int source_count;
	enum rdma_choice rdma;
	enum key_strategy keys;
	uint32_t connections; /* 1 to CONNECTIONS_MAX */
	uint32_t queue_depth; /* 1 to DEFAULT_QUEUE_DEPTH, on each connection */
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;
	uint32_t command_timeout_ms;
	bool discover_paths; /* also use the portals that the target reports */
};

struct disk_options {
	struct target_options target;
	uint16_t lun;
	uint32_t queues; /* 1 to QUEUES_MAX */
	bool read_only;
	bool exclusive;
	bool exclusive_if_supported;
	bool preempt;
	bool protection;
	uint64_t no_path_timeout_ms; /* or WAIT_FOREVER */
	uint32_t fence_delay_ms;     /* settling time, for targets whose fence does not wait */
};

/* Sets every default: no portal, no names, LUN 0, waiting for ever. */
void disk_options_init(struct disk_options *options);

/* How much memory this process may lock, or SIZE_MAX if it is not limited. */
size_t engine_lockable_bytes(void);

struct engine;
struct disk;

/*
 * @state_directory keeps ISIDs and the record of which LUNs may have writes in doubt. With NULL,
 * ISIDs are drawn afresh and nothing is saved.
 */
int engine_new(const char *state_directory, struct engine **result, struct fault *fault);
/* Every disk is closed. */
void engine_free(struct engine *engine);

/* Asks the first portal, over TCP too if the target has no discovery over iSER. */
int engine_discover(struct engine *engine, const struct target_options *options,
		    struct discovery_result *result, struct fault *fault);

/* The target's LUNs that are disks, in order. The caller frees *@luns. */
int engine_list_disks(struct engine *engine, const struct target_options *options, uint16_t **luns,
		      size_t *count, struct fault *fault);

struct disk_hooks {
	const char *name; /* for logs; copied */
	/* Optional. Runs on a worker, so it must not block. It is already logged. */
	void (*event)(void *context, enum volume_event_kind kind, const char *message);
	void *context;
	/* Optional. May refuse a LUN before it is reserved. Runs on a worker, during disk_open().
	 */
	int (*check)(const void *wanted, const struct volume_info *info, struct fault *fault);
	const void *wanted;
	/*
	 * Optional: the disk as an earlier process knew it. disk_open() then returns at once, even
	 * with the target down, and I/O waits for a path that proves to lead to this very disk. A
	 * reservation is expected to be ours still, and is never taken from another host.
	 */
	const struct volume_info *resume;
};

/*
 * Returns once one path works, or within 15 seconds with nothing left behind. A second writable
 * disk on one LUN is FAULT_IN_USE. A lost connection is always retried from then on.
 */
int disk_open(struct engine *engine, const struct disk_options *options,
	      const struct disk_hooks *hooks, struct disk **result, struct fault *fault);

enum disk_closing {
	DISK_RELEASE,	/* give up any reservation */
	DISK_HAND_OVER, /* keep it, for the process that follows */
};

/* No request is outstanding. Logs out if it was its pool's last disk. Bounded, target or none. */
void disk_close(struct disk *disk, enum disk_closing how);

/* Where requests go: use @volume only on @worker. */
struct disk_queue {
	struct worker *worker;
	struct volume *volume;
};

unsigned int disk_queue_count(const struct disk *disk);
const struct disk_queue *disk_queues(const struct disk *disk);

void disk_get_info(struct disk *disk, struct volume_info *info);
void disk_get_status(struct disk *disk, struct volume_status *status);
void disk_get_stats(struct disk *disk, struct volume_stats *stats);

/* Fails, leaving the disk as it was, if the target has not answered within @timeout_ms. */
int disk_flush(struct disk *disk, uint64_t timeout_ms, struct fault *fault);
/* What begins at @offset, which is inside the disk: a hole, or what may be data. Fails likewise. */
int disk_find_extent(struct disk *disk, uint64_t offset, uint64_t timeout_ms,
		     struct volume_extent *extent, struct fault *fault);
/* Reads the capacity and limits again, and tries refused paths again. */
int disk_rescan(struct disk *disk, struct fault *fault);
void disk_set_no_path_timeout(struct disk *disk, uint64_t timeout_ms);
/* Disabling waits for the path to drain, and refuses the last one. Other disks share the path. */
int disk_enable_path(struct disk *disk, const struct portal *portal, bool enable,
		     struct fault *fault);
/* volume_abandon() on every queue. */
void disk_abandon(struct disk *disk);
