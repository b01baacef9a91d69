/*
 * The parts of a volume, and what they call in each other:
 *   volume.c       its life, and how it follows the pool
 *   report.c       its status and events
 *   admission.c    what a link must prove before it carries I/O
 *   examination.c  the questions that it is asked
 *   reservation.c  those of them that take and check a reservation
 *   queue.c        requests waiting, running and ending
 *   transfer.c     a request as SCSI commands
 *   outcome.c      what their results mean for it
 *   bounce.c       their protection information
 *   fence.c        writes in doubt
 *   strays.c       commands that someone else's LUN reset may have ended
 */
#pragma once

#include "base/bytes.h"
#include "iscsi/settings.h"
#include "scsi/answers.h"
#include "scsi/build.h"
#include "scsi/sense.h"
#include "volume/control.h"
#include "write_filter.h"

#define NO_PATH_AVOIDED 0xff

enum request_state {
	REQUEST_QUEUED,	 /* in `fresh` */
	REQUEST_RUNNING, /* in `ready` whenever it has a command to send */
	REQUEST_HELD,	 /* written, but an older copy may still land */
	REQUEST_ENDED,
};

/* In order. An edge is a block that a write or a zeroing covers only in part. */
enum request_phase {
	PHASE_READ_HEAD,
	PHASE_WRITE_HEAD,
	PHASE_BODY,
	PHASE_READ_TAIL,
	PHASE_WRITE_TAIL,
	PHASE_FLUSH,
	PHASE_DONE,
};

/* In order, except that reservation.c jumps among its own. */
enum examination_step {
	STEP_FIND_ADDRESS,
	STEP_TEST_UNIT_READY,
	STEP_INQUIRY,
	STEP_PAGE_LIST,
	STEP_SERIAL,
	STEP_DESIGNATORS,
	STEP_PORT_GROUPS,
	STEP_CAPACITY_16,
	STEP_CAPACITY_10,
	STEP_CHECK_IDENTITY, /* sends nothing */
	STEP_READ_RESERVATION,
	STEP_READ_KEYS,
	STEP_REGISTER,
	STEP_RESERVE,
	STEP_PREEMPT_AND_ABORT,
	STEP_PREEMPT,
	STEP_UNREGISTER,
	STEP_NAME_HOLDER,
	STEP_CLEAR,
	STEP_LIMITS,
	STEP_CHARACTERISTICS,
	STEP_PROVISIONING,
	STEP_CACHING_MODE,
	STEP_LBA_STATUS,
	/* The outcomes. */
	STEP_PASSED,
	STEP_STANDBY,
	STEP_REFUSED,	/* for what it leads to; `fault` says why */
	STEP_NOT_READY, /* worth another try soon; `fault` says why */
};

/* One link at a time is examined. */
struct examination {
	bool is_active;
	bool is_waiting_for_answer;
	bool is_cancelled;
	bool is_rescan;
	bool has_registered;
	bool has_claimed; /* RESERVE or PREEMPT was sent */
	bool has_lba_status;
	unsigned int link;
	enum examination_step step;
	unsigned int retries;
	enum scsi_access access;
	uint64_t started_ns;
	uint64_t size_at_start;
	struct scsi_disk disk;
	uint8_t *buffer;
	struct arena_waiter waiter;
	struct fault fault;
};

/* Sets of links. Each is about the link's present session, and is cleared when that ends. */
struct admission {
	uint64_t proven;   /* they lead to this disk */
	uint64_t admitted; /* and may carry its I/O */
	uint64_t optimized;
	uint64_t standby;
	uint64_t refused;
	uint64_t not_ready;
	uint64_t due;		       /* to be examined, perhaps again */
	uint64_t proven_ns[LINKS_MAX]; /* when the examination that proved it began */
	bool rescan_asked;
	struct timer retry_timer;
	struct examination examination;
};

enum reset_state { RESET_NONE, RESET_WANTED, RESET_SENT };

struct fence {
	uint64_t settling;    /* fenced, on a target that needs time as well */
	uint64_t barrier;     /* no write starts until these are fenced */
	uint64_t needs_reset; /* no login of ours can fence these */
	uint64_t being_reset;
	enum reset_state reset;
	unsigned int reset_link;
	uint64_t since_ns;
	struct timer settle_timer;
	struct timer reset_timer;
};

/* How the target takes commands. The examination fills it in, and refusals correct it. */
struct abilities {
	uint32_t max_transfer_blocks;
	uint32_t max_unmap_blocks;
	uint32_t max_write_same_blocks;
	bool unmap;
	bool write_same;
	bool write_same_unmap;
	bool unmapped_reads_zero;
	bool fua;
	bool write_cache;
};

/* For every volume on one disk in this process. Two disks may share them, at a small cost. */
struct disk_counters {
	_Alignas(64) _Atomic uint64_t writes;
	_Atomic uint64_t resets;
};

struct strays {
	uint64_t resets_seen;
	bool heard_of_reset;
	uint32_t suspects; /* commands from before @suspected_ns that are still unanswered */
	uint64_t suspected_ns;
	struct timer timer;
};

enum volume_life {
	LIFE_OPENING,
	LIFE_OPEN,
	LIFE_BROKEN, /* it could not open, or has lost its reservation: final */
	LIFE_CLOSING,
};

struct volume {
	struct pool_client client;
	struct volume_config config;
	struct pool *pool;
	struct scheduler *scheduler;
	enum volume_life life;
	uint8_t lun[SCSI_LUN_BYTES];
	unsigned int block_shift;
	bool is_described; /* an examination has passed */
	bool is_abandoned;
	bool has_timed_out;
	bool must_release;
	uint64_t usable; /* the links that take the next command */
	struct abilities abilities;
	struct disk_counters *counters;

	struct list fresh;
	struct list ready;
	struct list writing; /* started and not yet ended, by active_node */
	struct list ended;   /* their callbacks are due */
	uint32_t requests;
	uint32_t in_flight;
	uint16_t link_in_flight[LINKS_MAX];
	int refusal; /* while not 0, the error of every request */
	uint32_t pause_ms;
	struct timer pause_timer;
	struct deferred deliver;

	uint64_t outage_since_ns; /* 0 while I/O can go on */
	uint64_t unanswered_since_ns;
	struct timer outage_timer;

	struct arena_account buffers;
	struct arena_account scratch;
	struct admission admission;
	struct fence fence;
	struct strays strays;
	enum reservation_state reservation;
	uint64_t holder_key;

	struct deferred review;
	struct timer eviction_timer;
	void (*closed)(void *context, bool in_doubt);
	void *closed_context;

	struct volume_info info;
	uint64_t shrunk_to_bytes;
	struct volume_stats stats;
	struct fault last_error;
	struct fault refusals[PATHS_MAX];
	enum volume_state reported_state;
	enum path_state reported_paths[PATHS_MAX];
	struct write_filter write_filter; /* of `writing` */
};

static inline bool request_changes_disk(const struct volume_request *request)
{
	return request->op == VOLUME_WRITE || request->op == VOLUME_TRIM ||
	       request->op == VOLUME_ZERO;
}

/* volume.c */
/* Brings everything in line with the link sets at once, and reports from a deferred call. */
void volume_changed(struct volume *volume);
/* Takes a task for this LUN, or queues the volume for credit and returns NULL. */
struct connection_task *volume_take_task(struct volume *volume, uint64_t links);
void volume_send(struct volume *volume, struct connection_task *task);
void volume_task_ended(struct volume *volume, const struct connection_task *task,
		       const struct scsi_result *result);
/* Gets its buffers back. Other volumes on those links resend, as after any loss. */
void volume_drop_busy_links(struct volume *volume);
/* Ends the opening, or else the volume's use, with @fault. */
void volume_break(struct volume *volume, const struct fault *fault);
struct volume_info volume_info_from(const struct volume *volume,
				    const struct examination *examination);
/* Takes in what an examination that passed has found. */
void volume_describe(struct volume *volume, const struct examination *examination);
void volume_adopt_size(struct volume *volume);

/* report.c */
void volume_event(struct volume *volume, enum volume_event_kind kind, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void volume_report_changes(struct volume *volume);

/* admission.c */
void admission_init(struct volume *volume);
void admission_fini(struct volume *volume);
void admission_link_lost(struct volume *volume, unsigned int link);
/* Starts the next examination, if any is due. */
void admission_review(struct volume *volume);
void admission_conclude(struct volume *volume);
/* Examines @links again; with @suspend they carry no I/O meanwhile. */
void admission_recheck(struct volume *volume, uint64_t links, bool suspend);
/* If the link's proof is older than that, has it examined again. */
bool admission_is_proven_since(struct volume *volume, unsigned int link, uint64_t since_ns);
void admission_attention(struct volume *volume, unsigned int link, uint16_t sense_code);
/* The links that may come to carry this volume's I/O. */
uint64_t admission_candidates(const struct volume *volume);
enum examination_step admission_check_identity(struct volume *volume);

/* examination.c */
void examination_start(struct volume *volume, unsigned int link, enum examination_step first);
/* Sends the next question, if one is waiting for credit. */
void examination_continue(struct volume *volume);
void examination_cancel(struct volume *volume);

/* reservation.c */
bool reservation_is_wanted(const struct volume *volume);
void reservation_build(struct volume *volume, struct scsi_command *command);
/* For a registration that the target keeps failing with ASC_COMMUNICATION_FAILURE. */
enum examination_step reservation_not_recorded(struct volume *volume);
enum examination_step reservation_next_step(struct volume *volume, enum scsi_verdict verdict,
					    struct scsi_answer answer);

/* queue.c */
void queue_init(struct volume *volume);
void queue_fini(struct volume *volume);
void queue_run(struct volume *volume);
/* A command of @request has ended, and its outcome is recorded: goes on, waits, or ends it. */
void queue_advance(struct volume_request *request);
/* Ends every request that has no command in flight with volume.refusal. */
void queue_refuse_waiting(struct volume *volume);
void queue_links_fenced(struct volume *volume, uint64_t links);
/* Sends nothing for a while, which grows each time until a command succeeds. */
void queue_back_off(struct volume *volume);
/* Sends nothing until the siblings' quiet_until_ns. */
void queue_keep_quiet(struct volume *volume);

/* transfer.c */
void transfer_begin(struct volume_request *request);
/* Sends one command. Returns false if it has to wait for credit or scratch memory. */
bool transfer_send(struct volume_request *request);
bool transfer_has_more(const struct volume_request *request);
/* With nothing in flight: moves to the next phase that has work, or back to what failed. */
void transfer_next_phase(struct volume_request *request);
void transfer_drop_edge(struct volume_request *request);

/* outcome.c */
/*
 * Records what a command's result means for its request: nothing, an error or another try.
 * Returns the verdict; SCSI_UNSUPPORTED and SCSI_CORRUPT are left to the caller.
 */
enum scsi_verdict outcome_record(struct connection_task *task, const struct scsi_result *result);
void outcome_fail(struct connection_task *task, const struct scsi_result *result, int error);
void outcome_redo(struct connection_task *task);
void outcome_corrupt(struct connection_task *task, uint64_t lba, const char *cause);

/* bounce.c */
void bounce_protect(uint8_t *wire, const uint8_t *data, struct scsi_range range,
		    uint32_t block_size);
/* Returns how many blocks were good, and copied. */
uint32_t bounce_verify(uint8_t *data, const uint8_t *wire, struct scsi_range range,
		       uint32_t block_size, enum scsi_sense_code *mismatch);

/* strays.c */
/* Commands are in flight, and the timer is not armed. */
void strays_watch(struct volume *volume);

/* fence.c */
void fence_init(struct volume *volume);
void fence_fini(struct volume *volume);
void fence_add_doubt(struct volume *volume, uint64_t links);
void fence_raise_barrier(struct volume *volume, uint64_t links);
void fence_review(struct volume *volume);
