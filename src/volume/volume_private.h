/*
 * The parts of a volume:
 *   volume.c        opening and closing
 *   open.c          the key that its disk goes by, with twins.c and comparison.c
 *   claim.c         being the disk's one writer, with mark.c
 *   calls.c         status, limits, and single requests
 *   paths.c         changes to its paths, and what is known of them
 *   access.c        changes to who may write
 *   reservations.c  the reservation commands for those, and for evicting a host
 *   snapshot.c      a snapshot across its queues
 */
#pragma once

#include "claim.h"
#include "volume/volume.h"

/* The volume's end of one queue. Only that queue's worker uses it. */
struct queue_owner {
	struct volume *volume;
	unsigned int reached; /* a bit for each enum queue_milestone */
	unsigned int awaited;
	struct worker_job *job;
	struct timer timer;
	bool left_doubt;
	atomic_bool has_told_of_stop; /* the other queues read that of the first */
};

/* Once its identity is known: gives the volume its key, and locks that if it is to write. */
typedef int key_taker(struct volume *volume, struct fault *fault);

struct volume {
	key_taker *take_key;
	struct engine *engine;
	struct engine_target *target;
	struct target_use use;
	struct volume_options options;
	struct access_options wanted_access; /* that of @options, except during a change */
	bool reservation_is_changing;
	struct volume_hooks hooks;
	struct volume_info info;    /* as it was opened */
	char key[DIGEST_TEXT_SIZE]; /* the first, if it has several */
	bool is_twin;
	struct volume_shared shared;
	struct claim claim;
	unsigned int queue_count;
	struct volume_queue queues[QUEUES_MAX];
	struct queue_owner owners[QUEUES_MAX];
	char name[];
};

/* volume.c */
int volume_open_with(key_taker *take_key, struct engine *engine,
		     const struct volume_options *options, const struct volume_hooks *hooks,
		     struct volume **result, struct fault *fault);

/* It has its key, and no write is under way. Fences whoever wrote before. */
int volume_become_writer(struct volume *volume, uint64_t deadline_ns, struct fault *fault);

/* calls.c */
/* Runs @function on each queue's worker in turn. Returns whether all of them said yes. */
bool volume_each_queue(struct volume *volume,
		       bool (*function)(struct io_queue *queue, int argument), int argument);
/* Until they all do. Returns false once @timeout_ms has passed. */
bool volume_await_queues(struct volume *volume,
			 bool (*function)(struct io_queue *queue, int argument),
			 uint64_t timeout_ms);
bool volume_await_examinations(struct volume *volume);
/* Gives the queues the options that can change, but for access and no-path-timeout. */
void volume_share_options(struct volume *volume);
/* Sleeps for a moment. Returns false once @deadline_ns has passed. */
bool volume_pause_before(uint64_t deadline_ns);
/* Adds why, if the volume knows. */
int volume_explain(struct volume *volume, struct fault *fault);
int volume_read_sample(struct volume *volume, uint64_t offset, uint64_t bytes, void *copy,
		       uint64_t timeout_ms, struct fault *fault);

/* paths.c. Both go before the first queue. */
void paths_recall(struct volume *volume, const struct known_paths *known);
void paths_resume(struct volume *volume, const struct volume_takeover *takeover);

/* reservations.c. The volume is paused. -EOPNOTSUPP if the target has no reservations. */
int reservations_acquire(struct volume *volume, bool takes_vacant, struct fault *fault);
int reservations_release(struct volume *volume, struct fault *fault);
int reservations_vacate(struct volume *volume, struct fault *fault);
/* FAULT_IN_USE if the LUN is reserved. */
int reservations_check_free(struct volume *volume, struct fault *fault);

/* twins.c. Its @shared_key is a disk_key(), and a place is one in the list of disks with that. */
#define TWINS_MAX 16
/* A bit for each place that the volume may lead to. Just the first if no twins are known. */
uint32_t twins_look_up(const struct volume *volume, const char *shared_key);
void twins_key(const char *shared_key, unsigned int place, char key[DIGEST_TEXT_SIZE]);
/*
 * Another writer has @key, which is that of a place. Returns the volume's new place if that is a
 * different disk. Else 0, and adds any advice to @refusal.
 */
unsigned int twins_tell_apart(const struct volume *volume, const char *shared_key, const char *key,
			      struct fault *refusal);

/* comparison.c */
bool volume_share_a_path(const struct volume_options *a, const struct volume_options *b);
