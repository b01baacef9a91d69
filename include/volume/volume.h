/*
 * One LUN, open in this process. Any thread but a worker may call, several at once; every call
 * ends within a bound.
 */
#pragma once

#include "engine/engine.h"
#include "queue/io.h"
#include "values/reservation.h"
#include "values/status.h"

struct volume;

/* What one attachment has found out about a disk's paths, for the next. */
struct known_paths {
	uint8_t proved_portals, disproved_portals; /* a bit for each named one */
	char disk[DIGEST_TEXT_SIZE];		   /* its disk_key(), if it has reported paths */
	unsigned int reported_count;
	char proved_reported[PATHS_MAX][DIGEST_TEXT_SIZE]; /* a digest of each portal */
};

/* Only @event, @save and @context are used once volume_open() has returned. */
struct volume_hooks {
	const char *name; /* for logs and messages */
	/* Optional. Runs on a worker, so it must not block. It is already logged. */
	void (*event)(void *context, enum volume_event_kind kind, const char *message);
	/* Optional. May refuse the disk, and may block. Nothing is claimed or reserved before. */
	int (*permit)(void *context, const struct volume_info *info, struct fault *fault);
	/* Optional. From within a change: what volume_get_takeover() gives must be saved now. */
	int (*save)(void *context, struct fault *fault);
	void *context;
	/* Optional. May refuse the disk that one path leads to. Runs on a worker. */
	int (*check)(const void *wanted, const struct volume_info *info, struct fault *fault);
	const void *wanted;
	/*
	 * Optional: the volume as an earlier process had it. volume_open() then returns at once,
	 * even with the target down, and I/O waits for a path that proves to lead to this very
	 * disk. A reservation is expected to be ours still, and is never taken from another host.
	 */
	const struct volume_takeover *resume;
	/* The daemon had it before a stop or a boot, so it opens with a full state directory. */
	bool is_returning;
	bool is_unattended; /* nobody has asked for it just now, so it leaves a vacant LUN alone */
	const struct known_paths *known_paths; /* optional */
};

/*
 * Returns once one path works, or within 15 seconds with nothing left behind. A lost connection is
 * always retried from then on. Unless it is read-only it becomes the disk's one writer among those
 * who share the engine's state directory, else FAULT_IN_USE, and fences any writer before it.
 */
int volume_open(struct engine *engine, const struct volume_options *options,
		const struct volume_hooks *hooks, struct volume **result, struct fault *fault);

enum volume_closing {
	VOLUME_RELEASE,	  /* give up any reservation, unless it is orchestrated */
	VOLUME_HAND_OVER, /* keep it, for the process that follows */
};

/* It has no client. Logs out if it was its pools' last volume. Bounded, target or none. */
void volume_close(struct volume *volume, enum volume_closing how);

/*
 * For two LUNs with one identity: whether their sizes or contents show them to be different disks.
 * It only reads, and says no if they share a path or cannot be read. @first is the newcomer, whose
 * is_distinct is believed.
 */
bool volume_disks_differ(struct engine *engine, const struct volume_options *first,
			 const struct volume_options *second);

/* What to add to the refusal of a second writer, if the two could be twins. Else empty. */
const char *volume_twin_advice(const struct volume_info *info, const struct volume_options *first,
			       const struct volume_options *second);

const struct volume_options *volume_options(const struct volume *volume);
unsigned int volume_queue_count(const struct volume *volume);
const struct volume_queue *volume_queues(const struct volume *volume);

/* Its first disk_key(), unless it is a twin. */
const char *volume_disk_key(const struct volume *volume);
void volume_get_info(struct volume *volume, struct volume_info *info);
void volume_get_status(struct volume *volume, struct volume_status *status);
void volume_get_stats(struct volume *volume, struct volume_stats *stats);
/* An event other than STATE follows each change that no call has made. Not beside a change. */
void volume_get_takeover(struct volume *volume, struct volume_takeover *takeover);
void volume_get_known_paths(struct volume *volume, struct known_paths *known);

/* These return -ETIMEDOUT, and leave the volume as it was, after @timeout_ms. */
int volume_flush(struct volume *volume, uint64_t timeout_ms, struct fault *fault);
/* A flush that leaves the news of a lost write for a client's. */
int volume_write_back(struct volume *volume, uint64_t timeout_ms, struct fault *fault);
/* What begins at @offset, which is inside the disk: a hole, or what may be data. */
int volume_find_extent(struct volume *volume, uint64_t offset, uint64_t timeout_ms,
		       struct io_extent *extent, struct fault *fault);
/* Reads the first @bytes, only to see that it can. */
int volume_try_read(struct volume *volume, uint64_t bytes, uint64_t timeout_ms,
		    struct fault *fault);

void volume_set_no_path_timeout(struct volume *volume, uint64_t timeout_ms);
/*
 * Returns 1 if that changed anything. Disabling waits for the path to drain, and refuses the last
 * one. Other volumes share the path.
 */
int volume_enable_path(struct volume *volume, const struct portal *portal, bool enable,
		       struct fault *fault);

/*
 * Changes. One runs at a time, I/O goes on meanwhile, and an error leaves the options as they were.
 * Each takes its part of @options.
 */

/* Reads the capacity, the limits and the target's portals again, and tries refused paths again. */
int volume_rescan(struct volume *volume, struct fault *fault);
/* The limits and the fence's delay. */
void volume_set_limits(struct volume *volume, const struct volume_options *options);
/* What differs from @before, for every volume that shares the connections. */
int volume_set_connection_options(struct volume *volume, const struct connection_options *before,
				  const struct connection_options *after, struct fault *fault);
/* As engine_target_watch_secrets(). */
void volume_watch_secrets(struct volume *volume, const char *our_file, const char *targets_file);
/*
 * The portals, discover_paths, connections and queue_depth. New paths are tried before old ones go.
 * Refuses one that leads elsewhere, and to let the last working one go.
 */
int volume_set_paths(struct volume *volume, const struct target_options *options,
		     struct fault *fault);
/* Stops using a portal that the target reported, until the next rescan. Refuses the last path. */
int volume_forget_path(struct volume *volume, const struct portal *portal, struct fault *fault);
/* It takes a reservation only from nobody or, if it has been read-only, from the vacant key. */
int volume_set_access(struct volume *volume, const struct access_options *access,
		      struct fault *fault);
/* Asks the target now, so that an eviction of a moment ago shows in its status. */
void volume_confirm_reservation(struct volume *volume);
/* Its last act: writes are over and flushed. Leaves its reservation under the vacant key. */
int volume_vacate(struct volume *volume, struct fault *fault);

/* FAULT_USAGE if the target has no reservations. */
int volume_read_reservation(struct volume *volume, uint64_t timeout_ms,
			    struct reservation_report *report, struct fault *fault);
/*
 * For a volume that holds no reservation. Takes away the registrations of @initiator_name, and
 * leaves the LUN vacant unless a third host holds it. Returns 1 if that changed anything.
 */
int volume_evict(struct volume *volume, const char *initiator_name, struct fault *fault);
/* The same, for a free or vacant LUN. Only that host's daemon can then take it over. */
int volume_reserve_for(struct volume *volume, const char *initiator_name, struct fault *fault);

/* io_abandon() on every queue. */
void volume_abandon(struct volume *volume);
