/* One target's pools, one for each queue, shared by its volumes. These calls block. */
#pragma once

#include "engine/engine.h"
#include "pool/pool.h"

/* For a login and the first answers. With all else that opening takes, it must fit 15 seconds. */
#define OPEN_TIMEOUT_MS 10000

struct engine_target;

/* What QUEUES_AUTO stands for on this host, now. */
unsigned int engine_choose_queues(struct engine *engine, const struct target_options *options);

/* What one volume wants of a target, which has what any of them wants. The target fills it in. */
struct target_use {
	struct list node;
	uint8_t slots[PATHS_MAX]; /* the path of each named portal */
	unsigned int slot_count;
	uint8_t named_paths;
	bool discovers_paths;
	uint32_t connections, queue_depth;
};

struct target_request {
	const struct target_options *options;
	unsigned int queues;
	/* For a volume that is taken over: its target's earlier key, or "" if unknown. */
	const char *resumed_key;
	const struct credentials *previous_credentials; /* optional */
	bool is_returning; /* nobody has asked for it anew, so a disabled path stays so */
};

/* A target for these options, with at least that many pools. @use must last until it is put. */
int engine_target_get(struct engine *engine, const struct target_request *request,
		      struct target_use *use, struct engine_target **result, struct fault *fault);
void engine_target_put(struct engine_target *target, struct target_use *use);

/*
 * Takes the portals, discover_paths, connections and queue_depth of @options for @use. New ISIDs
 * are saved first, and an error changes nothing. A portal that is left out is no longer used as a
 * reported one either, until the target is asked again.
 */
int engine_target_reshape(struct engine_target *target, struct target_use *use,
			  const struct target_options *options, struct fault *fault);
/*
 * Waits, within a bound, until the links that nobody wants have logged out, and retires their paths
 * if no write is in doubt there.
 */
void engine_target_drain(struct engine_target *target);

/* Takes from @after what differs from @before, for every volume of the target. */
int engine_target_retune(struct engine_target *target, const struct connection_options *before,
			 const struct connection_options *after, struct fault *fault);
/* Returns whether some path may still need @previous. It does not wait for another call. */
bool engine_target_options(struct engine_target *target, struct connection_options *options,
			   struct credentials *previous);
/* These are read again when a login is refused. "" is no file, and NULL changes nothing. */
void engine_target_watch_secrets(struct engine_target *target, const char *our_file,
				 const char *targets_file);

const char *engine_target_key(const struct engine_target *target);
struct pool *engine_target_pool(const struct engine_target *target, unsigned int queue);
struct worker *engine_target_worker(const struct engine_target *target, unsigned int queue);

enum path_inquiry {
	PATHS_ASK_NOT,	/* as when the target may be down */
	PATHS_ASK_ONCE, /* unless another volume has */
	PATHS_ASK_AGAIN,
};

/* Saves the group tags, and follows the list of portals that the target reports. */
void engine_target_learn_paths(struct engine_target *target, const struct target_use *use,
			       const struct volume_info *info, enum path_inquiry inquiry);

/* Stops using a portal that the target reported, until it is asked again. */
int engine_target_forget_path(struct engine_target *target, unsigned int slot, struct fault *fault);

/* Gives the paths that are meant, or refuses. No other path changes while it decides. */
typedef int path_choice(void *context, uint8_t *paths, struct fault *fault);

/* Returns 1 if that changed anything. Disabling waits, within a bound, for the paths to drain. */
int engine_target_enable_paths(struct engine_target *target, bool enable, path_choice *choose,
			       void *context, struct fault *fault);

/* The sessions of its first @queues pools. Returns false if no earlier process had these ISIDs. */
bool engine_target_sessions(struct engine_target *target, unsigned int queues,
			    struct session_set *set);

/*
 * Gives @set the paths that a daemon saved under its names, key and ISIDs. Returns how many other
 * sets of options have sessions saved for that target, or -1 if these are not saved.
 */
int engine_find_saved_sessions(struct engine *engine, struct session_set *set);

/* A set's paths as stored formats have them. Reading returns false if any is damaged. */
struct json_t *session_paths_to_json(const struct session_set *set);
bool session_paths_from_json(struct json_t *paths, struct session_set *set);

/* The counters for the disk with this disk_key(). NULL if memory ran out. */
struct disk_activity *engine_activity_get(struct engine *engine, const char *key);
void engine_activity_put(struct engine *engine, struct disk_activity *activity);
