/* A steady load of reads or writes on a disk, with its rate and latencies. */
#pragma once

#include "volume/volume.h"

#define LOAD_DEPTH_MAX 1024
/* Each power of two is cut into this many buckets, so a percentile is within about 3%. */
#define LOAD_BUCKETS_PER_DOUBLING 16U
#define LOAD_BUCKETS (61 * LOAD_BUCKETS_PER_DOUBLING)

struct load_settings {
	bool writes;
	bool random;
	uint64_t offset; /* these three are in whole blocks of the disk */
	uint64_t length;
	uint64_t block_bytes;
	uint64_t depth; /* on each queue */
	uint64_t time_ms;
};

struct load_result {
	uint64_t requests;
	uint64_t elapsed_ns;
	uint64_t latency_total_ns;
	uint64_t latency_max_ns;
	uint64_t latencies[LOAD_BUCKETS];
	int error; /* of the first request that failed, like the next */
	uint64_t error_offset;
};

/* Ends early on a failed request or wakeup_signal(). Call wakeup_catch_signals() first. */
int load_run(struct volume *volume, const struct load_settings *settings,
	     struct load_result *result, struct fault *fault);

struct vhost_driver;

/* The same through a vhost-user socket, on this thread. */
int load_run_vhost(struct vhost_driver *driver, const struct load_settings *settings,
		   struct load_result *result, struct fault *fault);

void load_result_add(struct load_result *result, uint64_t latency_ns);
/* The latency that @fraction of the requests did not exceed. */
uint64_t load_result_percentile_ns(const struct load_result *result, double fraction);
