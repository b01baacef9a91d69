/* How to reach a target and use one of its LUNs. Plain values, which hold secrets. */
#pragma once

#include "iscsi/settings.h"
#include "values/paths.h"
#include "values/rdma.h"

#define QUEUES_MAX 16
#define QUEUES_AUTO 0
#define WAIT_FOREVER UINT64_MAX
#define SOURCES_MAX PATHS_MAX

#define DEFAULT_BUFFER_BYTES (32U << 20)
#define DEFAULT_QUEUE_DEPTH 112U /* LIO posts 128 receives whatever its window says */
#define DEFAULT_PING_INTERVAL_MS 5000U
#define DEFAULT_PING_TIMEOUT_MS 2500U
#define DEFAULT_COMMAND_TIMEOUT_MS 60000U
#define DEFAULT_FENCE_DELAY_MS 1000U

/* How to reach a target. Volumes whose options are equal share their pools. */
struct target_options {
	struct iscsi_settings iscsi;
	struct portal portals[PATHS_MAX];
	unsigned int portal_count;
	/* Local addresses. A path takes the one nearest to its portal, of the same family. */
	char sources[SOURCES_MAX][PORTAL_HOST_SIZE];
	unsigned int source_count;
	enum rdma_choice rdma;
	enum key_strategy keys;
	struct traffic_options traffic;
	uint32_t buffer_bytes; /* for each queue; 0 for the default */
	uint32_t poll_depth;   /* 0 for the default */
	uint32_t connections;  /* 1 to CONNECTIONS_MAX */
	uint32_t queue_depth;  /* 1 to DEFAULT_QUEUE_DEPTH, on each connection */
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;
	uint32_t command_timeout_ms;
	bool discover_paths; /* also use the portals that the target reports */
};

struct volume_options {
	struct target_options target;
	uint32_t lun;
	uint32_t queues; /* 1 to QUEUES_MAX, or QUEUES_AUTO */
	bool read_only;
	bool exclusive;
	bool exclusive_if_supported;
	bool preempt;
	bool is_distinct; /* the user says that it is no disk that has another address here */
	bool protection;
	bool is_orchestrated;	     /* a cluster manager decides which host attaches it */
	bool strict_fencing;	     /* wait or fail, where we would otherwise make a best effort */
	uint64_t no_path_timeout_ms; /* or WAIT_FOREVER */
	uint32_t fence_delay_ms;     /* settling time, for targets whose fence does not wait */
	uint64_t limit_iops;	     /* these two are 0 for no limit */
	uint64_t limit_bandwidth;    /* in bytes a second */
};

struct credentials {
	struct chap_credentials ours, targets;
};

/* Options of the connections. A change reaches every volume that shares them. */
struct connection_options {
	struct credentials credentials;
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;
	uint32_t command_timeout_ms;
};

/* Who may write. */
struct access_options {
	bool read_only;
	bool exclusive;
	bool exclusive_if_supported;
};

bool chap_credentials_equal(const struct chap_credentials *a, const struct chap_credentials *b);
bool credentials_equal(const struct credentials *a, const struct credentials *b);

struct connection_options connection_options_of(const struct target_options *options);
void connection_options_apply(const struct connection_options *part,
			      struct target_options *options);
bool connection_options_equal(const struct connection_options *a,
			      const struct connection_options *b);

struct access_options access_options_of(const struct volume_options *options);
void access_options_apply(const struct access_options *part, struct volume_options *options);
bool access_options_equal(const struct access_options *a, const struct access_options *b);

/* The shape is the portals, discover_paths, connections and queue_depth. */
void target_options_copy_shape(struct target_options *to, const struct target_options *from);

/* Whether every named portal of @some is one of @all. */
bool portals_are_among(const struct target_options *some, const struct target_options *all);

/* Sets every default: no portal, no names, LUN 0, waiting for ever. */
void volume_options_init(struct volume_options *options);
