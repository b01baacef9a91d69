/* What a volume and its paths report about themselves. Plain values, safe to copy anywhere. */
#pragma once

#include "values/disk.h"
#include "values/paths.h"

enum volume_state { VOLUME_UP, VOLUME_DEGRADED, VOLUME_WAITING, VOLUME_FAILED };

enum reservation_state { RESERVATION_NONE, RESERVATION_HELD, RESERVATION_LOST };

struct volume_status {
	enum volume_state state;
	struct volume_info info;
	enum reservation_state reservation;
	uint64_t reservation_key;  /* the holder's */
	bool reservation_persists; /* the target keeps it through a restart */
	bool strict_fencing;
	uint64_t shrunk_to_bytes;  /* an alarm when not 0 */
	uint32_t waiting_requests; /* for a buffer, credit, a path or a fence */
	uint32_t in_flight;
	bool awaiting_fence;
	struct fault last_error;
	unsigned int path_count;
	struct path_status paths[PATHS_MAX];
};

/* Bucket N counts requests that took under 2^N microseconds; the last takes the rest. */
#define LATENCY_BUCKETS 26

struct latency_histogram {
	uint64_t buckets[LATENCY_BUCKETS];
	uint64_t total_ns;
};

/* Only counters, so that the queues of one disk add up field by field. */
struct volume_stats {
	uint64_t reads, writes, flushes, trims, zeroes;
	uint64_t read_bytes, written_bytes, copied_bytes;
	uint64_t errors, retries, credit_waits, reconnects, protection_errors, space_warnings;
	struct latency_histogram read_latency, write_latency;
};

enum volume_event_kind {
	VOLUME_EVENT_STATE,
	VOLUME_EVENT_PATH,
	VOLUME_EVENT_SIZE, /* it grew: resize the front end */
	VOLUME_EVENT_ALARM,
	VOLUME_EVENT_RESERVATION,
	VOLUME_EVENT_FENCE,
	VOLUME_EVENT_PROTECTION,
	VOLUME_EVENT_PROOF,   /* a path is now known to lead to this disk */
	VOLUME_EVENT_ABILITY, /* the target has refused a form of command */
};

/* The words of `--json`, such as "degraded". */
const char *volume_state_name(enum volume_state state);
const char *reservation_state_name(enum reservation_state state);
const char *volume_event_kind_name(enum volume_event_kind kind);

/* What the next process needs to take a volume over. All but @info may be zero: not known. */
struct volume_takeover {
	struct volume_info info;
	char sessions_key[DIGEST_TEXT_SIZE];
	uint64_t reservation_key;
	uint32_t queues; /* what QUEUES_AUTO came to */
	bool reservation_persists;
	bool is_evicted;
	uint8_t proved_paths, disproved_paths; /* a bit for each path */
	bool has_lost_write;		       /* that no flush has reported yet */
	/* The path of each named portal. With a count of 0 they are the first paths, in order. */
	uint8_t slots[PATHS_MAX];
	uint8_t slot_count;
	bool reservation_is_changing; /* so it may be ours or not, whatever the options say */
	bool has_previous_credentials;
	struct credentials previous_credentials; /* that some path may still need */
	/* These replace the options that it was opened with. */
	struct connection_options connection;
	struct access_options access;
};
