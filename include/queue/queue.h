/*
 * A queue is a volume's part on one worker and one pool. This is its life, for the volume that owns
 * it. All calls are made on its worker.
 */
#pragma once

#include <stdatomic.h>

#include "pool/pool.h"
#include "queue/io.h"
#include "scsi/build.h"
#include "values/options.h"
#include "values/reservation.h"
#include "values/status.h"

/* A write is sent only where the LUN has shown its identity this recently. */
#define IDENTITY_WINDOW_MS 500

struct rate_limit {
	_Atomic uint64_t per_second; /* 0 for no limit */
	_Atomic uint64_t due_ns;     /* when what has been started is paid for */
};

/* What is true of the whole disk. The volume owns it, and its queues act on it from any worker. */
struct volume_shared {
	/* A queue reads only those that cannot change, except while it is being made or opened. */
	const struct volume_options *options;
	/* Set before the second queue exists. */
	struct disk_activity *activity;
	uint64_t reservation_key;
	/* The disk_key() that it had last time. With no other may a reported path open it. */
	char known_disk[DIGEST_TEXT_SIZE];
	_Atomic uint8_t once_proved_paths; /* by an earlier attachment: they go first */

	/* Options that can change. queue_changed() must follow. */
	_Atomic uint8_t named_paths;
	atomic_bool discovers_paths;
	_Atomic uint32_t connections, queue_depth, fence_delay_ms;
	_Atomic uint64_t no_path_timeout_ms;
	struct rate_limit request_limit, byte_limit;

	_Atomic uint64_t size_bytes;
	/* Queues with a write that failed, or an earlier writer's, that is not yet fenced. */
	atomic_uint barriers;
	_Atomic uint64_t quiet_until_ns; /* no queue sends I/O before this */
	atomic_bool has_lost_write;	 /* the next flush fails */
	/* A bit for each path that is known to lead to this very disk, or to another. */
	_Atomic uint8_t proved_paths, disproved_paths;
	_Atomic uint8_t suspect_paths; /* disproved before a rescan, and not proved since */
	atomic_bool reservation_persists;
	atomic_bool is_evicted; /* final */
	atomic_bool
		may_be_evicted; /* an unproved path has shown another holder, and none ours since */
	atomic_uint reservations_remade; /* after the target forgot, and every registration too */
};

enum reservation_wish {
	RESERVE_NEVER,
	RESERVE_IF_OURS, /* keep one that is there under our key, and else do without */
	RESERVE_IF_SUPPORTED,
	RESERVE_ALWAYS,
};

enum reservation_wish reservation_wish_of(const struct access_options *options);

enum queue_milestone {
	QUEUE_IDENTIFIED, /* io_info() has the disk's identity. It waits for queue_proceed() */
	QUEUE_OPENED,
	QUEUE_FAILED, /* to open; close it */
	QUEUE_FENCED, /* no write is in doubt any more */
};

struct queue_events {
	/* While it opens. May refuse the disk that a path leads to. */
	int (*check)(void *owner, const struct volume_info *info, struct fault *fault);
	void (*reached)(void *owner, enum queue_milestone milestone);
	void (*event)(void *owner, enum volume_event_kind kind, bool is_trouble,
		      const char *message);
};

struct queue_config {
	struct pool *pool;
	struct volume_shared *shared;
	/* Optional: the disk that this must prove to be. It is then open at once, and reserved. */
	const struct volume_info *known;
	bool is_resumed;	 /* other volumes may be about to join the pool */
	bool adopt_reservation;	 /* take over one that is under our own name's key */
	bool takes_vacant;	 /* or under the vacant key */
	unsigned int first_path; /* that of the URL */
	enum reservation_wish wish;
	const struct queue_events *events;
	void *owner;
};

int queue_new(const struct queue_config *config, struct io_queue **result, struct fault *fault);
/* Goes on to reserve the disk, and to open. */
void queue_proceed(struct io_queue *queue, struct disk_activity *activity);

/*
 * It has no client. Frees the queue within a few seconds, and then calls @closed, with @in_doubt
 * set if a write that it answers for may yet reach the disk.
 */
void queue_close(struct io_queue *queue, bool release_reservation,
		 void (*closed)(void *context, bool in_doubt), void *context);

#define EARLIER_WRITERS_MAX 16

/* Those who may have left writes in doubt. */
struct earlier_writers {
	bool used_this_pool;
	uint8_t unused_paths; /* of this pool, even so */
	bool some_are_unknown;
	const struct session_set *others; /* outlives the queue */
	unsigned int other_count;	  /* up to EARLIER_WRITERS_MAX */
};

/* Before the first write. No queue of the volume writes until they are fenced. */
void queue_fence_earlier_writers(struct io_queue *queue, const struct earlier_writers *writers);

/* Ends a request with -ECANCELED as soon as it can, dropping connections if it is in flight. */
void queue_cancel(struct io_request *request);

/* Something in the shared state is different. */
void queue_changed(struct io_queue *queue);

/* Examines the LUN again on every link. queue_is_examining() tells when that is over. */
void queue_examine_again(struct io_queue *queue);
/* The same, giving the paths that were disproved another chance. */
void queue_rescan(struct io_queue *queue);
bool queue_is_examining(const struct io_queue *queue);

enum queue_access {
	QUEUE_WRITABLE,
	QUEUE_FINISHING, /* it takes flushes, and no new writes */
	QUEUE_READ_ONLY,
};

void queue_set_access(struct io_queue *queue, enum queue_access access);
/* As of the last examination. */
bool queue_is_write_protected(const struct io_queue *queue);
/* Whether no write is waiting, under way or in doubt. */
bool queue_has_written_all(const struct io_queue *queue);

/* While it is paused no request's command is sent, and requests wait. */
void queue_pause(struct io_queue *queue, bool is_paused);
/* Whether it has nothing at the target, and no write in doubt. */
bool queue_is_still(const struct io_queue *queue);

/* For a paused queue. Forgets what it knew of the reservation, and examines every link. */
void queue_set_wish(struct io_queue *queue, enum reservation_wish wish);
/* Another host has been cut off with no abort, so its writes may still be landing. */
void queue_await_other_host(struct io_queue *queue);

#define ERRAND_ANY_LINK UINT32_MAX

/* One reservation command, for the volume's own ends. */
struct errand {
	unsigned int link; /* it keeps to the one that it is first sent on */
	bool is_question;
	enum scsi_reserve_in_action question;
	enum scsi_reserve_out_action order;
	uint64_t key, action_key;
	bool persists;
	/* Once, unless it is forgotten. SCSI_TRY_AGAIN also stands for a lost connection. */
	void (*done)(struct errand *errand);
	enum scsi_verdict verdict;
	char words[SCSI_RESULT_TEXT_SIZE];
	uint32_t answer_bytes;
	uint8_t answer[SCSI_ANSWER_BYTES];
};

/* Returns false if it cannot just now. One runs at a time, even if it has been forgotten. */
bool queue_send_errand(struct io_queue *queue, struct errand *errand);
void queue_forget_errand(struct io_queue *queue);

void queue_get_status(struct io_queue *queue, struct volume_status *status);
void queue_get_stats(const struct io_queue *queue, struct volume_stats *stats);
