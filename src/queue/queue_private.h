/*
 * The parts of a queue, and what they call in each other:
 *   queue.c            its life, and how it follows the pool
 *   description.c      what it takes from an examination
 *   report.c           its status and events
 *   validation.c       what a link must prove before it carries I/O
 *   examination.c      the questions that it is asked
 *   address.c          those of them that find the LUN's address
 *   reservation.c      those of them that take and check a reservation
 *   identity_check.c   the short form of them, which goes before writes
 *   proof.c            that two paths lead to one disk, and not just to one identity
 *   health.c           paths that answer with errors, or take few commands
 *   stall_watch.c      paths that answer pings, and no I/O
 *   own_paths.c        which of the pool's paths and links are this volume's
 *   choice.c           which links take the next command
 *   throttle.c         limits on requests and bytes a second
 *   errand.c           single commands of the volume's own
 *   probe.c            reads of the queue's own
 *   abilities.c        the forms of command that the target takes
 *   gate.c             clients, and their requests' wait for a buffer
 *   requests.c         requests waiting, running and ending
 *   transfer.c         a request as SCSI commands
 *   outcome.c          what their results mean for it
 *   bounce.c           data that has to be copied
 *   snapshot*.c        see snapshot_private.h
 *   fence.c            writes in doubt
 *   earlier_writers.c  logins that end the sessions of other processes
 *   reset_watch.c      commands that someone else's LUN reset may have ended
 */
#pragma once

#include "base/bytes.h"
#include "gate.h"
#include "iscsi/settings.h"
#include "queue/queue.h"
#include "scsi/answers.h"
#include "scsi/build.h"
#include "scsi/sense.h"
#include "values/known_targets.h"
#include "write_filter.h"

enum request_state {
	REQUEST_QUEUED,	 /* in `fresh` or `blocked` */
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
	STEP_GUESS_ADDRESS,
	STEP_TEST_UNIT_READY,
	STEP_START_UNIT,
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
	STEP_CACHING_MODE_10,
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
	bool has_reserved; /* RESERVE or PREEMPT was sent */
	bool may_reserve;  /* again, as the target has forgotten */
	bool has_lba_status;
	bool is_unlisted;
	bool needs_start;
	bool lacks_long_commands;
	bool lacks_mode_sense_6;
	unsigned int addresses_tried;
	uint64_t other_luns[2]; /* digests of those that a guessed address may lead to by mistake */
	unsigned int link;
	enum examination_step step;
	unsigned int retries;
	enum scsi_access access;
	uint64_t started_ns;
	uint64_t size_at_start;
	struct scsi_disk disk;
	struct connection_task *task; /* while it waits for an answer */
	uint8_t *buffer;
	struct arena_waiter waiter;
	struct fault fault;
};

/* Sets of links. Each is about the link's present session, and is cleared when that ends. */
struct validation {
	uint64_t identified; /* they have shown this disk's identity; for proof, see proof.c */
	uint64_t valid;	     /* and may carry its I/O */
	uint64_t optimized;
	uint64_t standby;
	uint64_t refused;
	uint64_t not_ready;
	/* Valid until another LUN came or went a moment ago. They carry no I/O, but show as up. */
	uint64_t confirming;
	uint64_t due;  /* to be examined, perhaps again */
	uint64_t mute; /* they still owe an answer to an examination that was set aside */
	unsigned int times_set_aside;
	uint64_t identified_ns[LINKS_MAX]; /* when the examination that showed it began */
	uint8_t addressed_paths;
	bool rescan_asked;
	uint64_t began_ns;
	struct timer retry_timer;
	struct timer patience_timer;
	struct timer confirming_timer;
	struct examination examination;
};

struct reservation {
	enum reservation_wish wish;
	enum reservation_state state;
	uint64_t holder_key;
	uint64_t victim_key; /* while it opens: the holder that it is taking over from, or 0 */
	/* Links whose present session has registered, and those that were then refused. */
	uint64_t registered;
	uint64_t turned_away;
	unsigned int remade_seen;
	bool refuses_persistence;
	bool must_release;
	struct timer watch_timer;
};

/* The pages that tell one disk from another, for identity_page(). */
#define IDENTITY_PAGES 2
/* Those, and then the reservation. */
#define IDENTITY_QUESTIONS (IDENTITY_PAGES + 1)

/* Sets of links. Time is cut into periods, and a check counts in its own and in the next. */
struct identity_checks {
	uint64_t period_end_ns;
	uint64_t passed_now;
	uint64_t passed_before;
	uint64_t shown_now; /* an identity page has come in this period */
	uint64_t unasked[IDENTITY_QUESTIONS];
	uint64_t unanswered[IDENTITY_QUESTIONS]; /* the unasked too */
};

/* RESET_QUIETING: the other queues are given time to finish their commands. */
enum reset_state { RESET_NONE, RESET_WANTED, RESET_QUIETING, RESET_READY, RESET_SENT };

/*
 * Sets of links that have writes in doubt. Their old sessions must first be cut off, so that the
 * target takes no more from them, and then drain of what it has taken.
 */
struct fence {
	uint64_t settling;	 /* cut off, and given time to drain */
	uint64_t undrained;	 /* cut off, but only a LUN reset can tell that they have drained */
	uint64_t barrier;	 /* no write starts until these are fenced */
	uint64_t needs_reset;	 /* no login of ours can cut these off */
	uint64_t needs_no_login; /* they only stand for the sessions of other writers */
	uint64_t being_reset;
	enum reset_state reset;
	unsigned int reset_link;
	bool awaits_drain; /* of another host's writes, for which no login of ours waits */
	bool is_stuck;	   /* nothing that may be trusted is left to try */
	uint64_t since_ns;
	struct timer settle_timer;
	struct timer reset_timer;
};

/* Goes through the sessions of earlier writers, with one connection at a time. */
struct session_sweep {
	const struct session_set *sets;
	unsigned int set_count; /* 0 once all have ended */
	uint8_t ended_paths[EARLIER_WRITERS_MAX];
	bool has_failed; /* a whole round has left some */
	/* Where it is. */
	unsigned int set, path, route, session, tries, page;
	struct connection *connection;
	uint32_t refusals;
	bool is_up, is_identified;
	bool is_guess;	/* at the portal group, so that the login may help and proves nothing */
	bool is_asking; /* or is closing, so that nothing more may be sent */
	struct timer timer;
};

/* How the target takes commands. The examination fills it in, and refusals correct it. */
struct capabilities {
	uint32_t max_transfer_blocks;
	uint32_t max_unmap_blocks;
	uint32_t max_write_same_blocks;
	bool unmap;
	bool write_same;
	bool write_same_unmap;
	bool unmapped_reads_zero;
	bool fua;
	bool write_cache;
	bool tells_of_cache;
};

/* What one command does. */
enum piece_kind {
	PIECE_READ,
	PIECE_WRITE,
	PIECE_WRITE_ZEROS,
	PIECE_WRITE_SAME,
	PIECE_WRITE_SAME_UNMAP,
	PIECE_UNMAP,
	PIECE_MAP,
	PIECE_FLUSH,
};

/* How the two lengths of a command were last refused, in its present size and form. */
enum length_refusal { LENGTH_NOT_REFUSED, LENGTH_REFUSED, LENGTH_UNKNOWN };

struct abilities {
	struct capabilities advertised;
	/* Where a command has two lengths, the one that is not our first choice is in use. */
	bool short_transfers, short_write_same, long_flush;
	enum length_refusal transfer_refusals[2], write_same_refusals[2];
	/* A bit for each step that has made an examination fail by being aborted every time. */
	uint32_t aborted_steps[PATHS_MAX];
	uint32_t told_steps;
	unsigned int told; /* a bit for each loss that has had its event */
	uint32_t restore_ms;
	struct timer restore_timer;
};

/* Whether the LUN works through each path, and how many commands it takes on each link. */
struct health {
	bool is_watchful; /* some path has strikes, or some link a limit */
	uint8_t failing_paths;
	struct path_health {
		uint8_t strikes;
		bool is_on_trial;
		uint32_t rest_ms;
		uint64_t changed_ns; /* when it was last suspended, tried or taken back */
		uint64_t failed_lba;
	} paths[PATHS_MAX];
	struct timer trial_timer;
	uint64_t limited_links;
	struct depth_limit {
		uint8_t commands;
		uint8_t step;
		uint16_t successes;
	} limits[LINKS_MAX];
};

enum proof_step {
	PROOF_IDLE,
	PROOF_COMPARING,
	PROOF_READING_BEFORE,
	PROOF_WRITING,
	PROOF_READING_AFTER,
	PROOF_CONFIRMING,
};

struct proof {
	uint8_t proved_paths, disproved_paths; /* as this queue last saw them */
	uint8_t compared_paths;
	uint64_t pending; /* valid links that are to be proved, beside a proved one that works */
	bool has_failed_over;
	/* Links whose session did not show our reservation, and when the first of them did so. */
	uint64_t doubted;
	uint64_t doubted_ns;
	/* The attempt under way. */
	enum proof_step step;
	bool is_asking;
	uint8_t paths, unread_paths, unchanged_paths;
	unsigned int reads;
	uint64_t lba;
	uint64_t writes_before;
	const struct io_request *write;
	uint64_t expected;	   /* a digest of what the proved path has */
	uint64_t found[PATHS_MAX]; /* and of what each of the others had */
	struct timer timer;	   /* its deadline, or else the pause before the next */
};

struct reset_watch {
	uint64_t resets_seen;
	bool heard_of_reset;
	uint32_t unanswered; /* commands from before @unanswered_from_ns */
	uint64_t unanswered_from_ns;
	struct timer timer;
};

struct stall_watch {
	uint64_t answered_ns[PATHS_MAX]; /* when a client's command last succeeded there */
	bool is_probing;
	unsigned int suspect;
	uint8_t outrun_paths; /* since the last look */
	struct timer timer;
};

enum queue_life {
	LIFE_IDENTIFYING,
	LIFE_IDENTIFIED, /* its examination waits for queue_proceed() */
	LIFE_OPENING,
	LIFE_OPEN,
	LIFE_BROKEN, /* it could not open, or has lost its reservation: final */
	LIFE_CLOSING,
};

/* The wait for a buffer into which a client's own memory is copied. */
struct bounce {
	struct arena_waiter waiter;
	uint8_t *granted; /* only while the wait's end is handled */
	size_t granted_bytes;
};

struct io_queue {
	struct pool_client client;
	struct queue_config config;
	struct volume_shared *shared;
	const struct volume_options *options;
	struct pool *pool;
	struct scheduler *scheduler;
	enum queue_life life;
	uint8_t luns[PATHS_MAX][SCSI_LUN_BYTES]; /* its address on each path */
	unsigned int block_shift;
	bool is_described; /* an examination has passed */
	bool is_abandoned;
	bool has_timed_out;
	bool was_open;
	bool is_paused;
	bool is_limited;
	bool refuses_writes;
	bool is_write_protected;
	uint8_t own_paths;
	uint64_t own_links;   /* that its options ask for, on named paths and reported ones */
	uint64_t named_links; /* those of them that the user vouches for */
	uint32_t own_depth;   /* on each link, if that is less than the pool's; else 0 */
	uint64_t usable;      /* the links that take the next command */
	uint64_t trusted;     /* those that may, if these fail it */
	bool is_showing_life, must_show_life;
	struct capabilities capabilities;

	struct snapshot_lane *snapshot; /* NULL if the volume has none */
	/* In a snapshot's view, which has little else: the queue that does its work. */
	struct io_queue *origin;

	struct io_gate gate;
	struct bounce bounce;
	struct list fresh;
	struct list
		blocked; /* writes that could not start, in order; reads and flushes pass them */
	struct list ready;
	struct list writing; /* started and not yet ended, by active_node */
	struct list ended;   /* their callbacks are due */
	uint32_t in_flight;
	uint16_t link_in_flight[LINKS_MAX];
	int refusal; /* while not 0, the error of every request */
	uint32_t pause_ms;
	struct timer pause_timer;
	struct timer barrier_timer;
	struct timer throttle_timer;
	struct errand *errand;
	bool has_errand;
	struct deferred deliver;

	uint64_t outage_since_ns; /* 0 while I/O can go on */
	uint64_t withdrawn_since_ns;
	uint64_t unanswered_since_ns;
	struct timer outage_timer;

	struct arena_account scratch;
	struct validation validation;
	struct identity_checks identity;
	struct proof proof;
	struct health health;
	struct abilities abilities;
	struct reservation reservation;
	struct fence fence;
	struct session_sweep sweep;
	struct reset_watch reset_watch;
	struct stall_watch stall_watch;

	struct deferred review;
	struct timer drop_timer; /* once abandoned or closing: when its busy links are dropped */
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

static inline bool queue_is_opening(const struct io_queue *queue)
{
	return queue->life < LIFE_OPEN;
}

static inline uint64_t links_of_paths(uint8_t paths)
{
	uint64_t links = 0;

	for_each_link(path, paths)
		links |= PATH_LINKS(path);
	return links;
}

static inline uint32_t queue_lun_at(const struct io_queue *queue, unsigned int path)
{
	return portal_lun(pool_portal(queue->pool, path), queue->options->lun);
}

static inline uint32_t examined_lun(const struct io_queue *queue)
{
	return queue_lun_at(queue, LINK_PATH(queue->validation.examination.link));
}

static inline struct io_request *queued_request(struct list *queue_node)
{
	return container_of(queue_node, struct io_request, progress.queue_node);
}

static inline struct io_request *active_write(struct list *active_node)
{
	return container_of(active_node, struct io_request, progress.active_node);
}

/* queue.c. Its queue_changed() acts on the link sets at once, and reports from a deferred call. */
/* Takes a task for this LUN, or waits for credit and returns NULL. */
struct connection_task *queue_take_task(struct io_queue *queue, uint64_t links);
/* The same for a client's request, which must also be within the queue's share. */
struct connection_task *queue_take_shared_task(struct io_queue *queue, uint64_t links);
void queue_send(struct io_queue *queue, struct connection_task *task);
void queue_task_ended(struct io_queue *queue, const struct connection_task *task,
		      const struct scsi_result *result);
/* Gets its buffers back. Other volumes on those links resend, as after any loss. */
void queue_drop_busy_links(struct io_queue *queue);
/* Ends the opening, or else the volume's use, with @fault. */
void queue_break(struct io_queue *queue, const struct fault *fault);

/* description.c */
void queue_set_info(struct io_queue *queue, const struct volume_info *info);
struct volume_info queue_info_from(const struct io_queue *queue,
				   const struct examination *examination);
/* Takes in what an examination that passed has found. */
void queue_describe(struct io_queue *queue, const struct examination *examination);
void queue_adopt_size(struct io_queue *queue);
/* Whether @identity, seen at the queue's own LUN, is that of its disk. */
bool queue_has_identity(const struct io_queue *queue, const struct volume_identity *identity);

/* report.c */
void queue_event(struct io_queue *queue, enum volume_event_kind kind, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void queue_report_changes(struct io_queue *queue);

/* validation.c */
void validation_init(struct io_queue *queue);
void validation_fini(struct io_queue *queue);
void validation_link_lost(struct io_queue *queue, unsigned int link);
/* Starts the next examination, if any is due. */
void validation_review(struct io_queue *queue);
void validation_conclude(struct io_queue *queue);
/* Examines @links again; with @suspend they carry no I/O meanwhile. */
void validation_recheck(struct io_queue *queue, uint64_t links, bool suspend);
/* If the link last showed the identity before that, has it examined again. */
bool validation_is_identified_since(struct io_queue *queue, unsigned int link, uint64_t since_ns);
void validation_attention(struct io_queue *queue, unsigned int link, uint16_t sense_code);
/* The links that may carry this volume's I/O or fence it, whether or not they are up. */
uint64_t validation_eligible(const struct io_queue *queue);
/* Those of them that are up. */
uint64_t validation_candidates(const struct io_queue *queue);
enum examination_step validation_check_identity(struct io_queue *queue);

/* examination.c */
void examination_start(struct io_queue *queue, unsigned int link, enum examination_step first);
/* Sends the next question, if one is waiting for credit. */
void examination_continue(struct io_queue *queue);
/* It waits for an answer. Ends it as not ready, and leaves the link mute until that comes. */
void examination_set_aside(struct io_queue *queue);
void examination_cancel(struct io_queue *queue);

/* address.c */
void address_build(struct io_queue *queue, struct scsi_command *command);
/* STEP_REFUSED, with no fault set, if the target has no such LUN. */
enum examination_step address_next_step(struct io_queue *queue, enum scsi_verdict verdict,
					struct scsi_answer answer);

/* reservation.c */
void reservation_init(struct io_queue *queue);
/* A unit attention has said that a registration of the link was removed. */
void reservation_preempted(struct io_queue *queue, unsigned int link);
/* The target has refused the link a command. */
void reservation_turned_away(struct io_queue *queue, unsigned int link);
bool reservation_is_wanted(const struct io_queue *queue);
void reservation_build(struct io_queue *queue, struct scsi_command *command);
/* For a registration that the target keeps failing with ASC_COMMUNICATION_FAILURE. */
enum examination_step reservation_not_recorded(struct io_queue *queue);
enum examination_step reservation_next_step(struct io_queue *queue, enum scsi_verdict verdict,
					    struct scsi_answer answer);

/* identity_check.c */
uint64_t identity_start_checks(struct io_queue *queue, uint64_t links);

/* Those of @links that may take a write now. Starts the checks that are due. */
static inline uint64_t identity_checked_links(struct io_queue *queue, uint64_t links)
{
	const struct identity_checks *checks = &queue->identity;

	return queue->scheduler->now_ns < checks->period_end_ns && !(links & ~checks->passed_now)
		       ? links
		       : identity_start_checks(queue, links);
}

/* Sends the questions that were waiting for credit. */
void identity_continue(struct io_queue *queue);
void identity_examined(struct io_queue *queue, unsigned int link, uint64_t started_ns);
void identity_link_lost(struct io_queue *queue, unsigned int link);
/* Returns false if the disk has nothing on page number @index. */
bool identity_page(const struct io_queue *queue, unsigned int index, enum scsi_vpd_page *page);
bool identity_page_matches(const struct io_queue *queue, enum scsi_vpd_page page,
			   struct scsi_answer answer);

/* proof.c */
void proof_init(struct io_queue *queue);
/* The link has passed its examination. The first path to do so stands for the disk. */
void proof_link_passed(struct io_queue *queue, unsigned int link);
void proof_accept(struct io_queue *queue, unsigned int path, const char *how);
/* Links of other paths that are proved, and work or are about to be tried. */
uint64_t proof_witnesses(const struct io_queue *queue, unsigned int link);
/* The link does not show our reservation. Returns false if only that link can speak for it. */
bool proof_doubts_reservation(struct io_queue *queue, unsigned int link);
/* Returns false, and says why, if the path leads to another disk. */
bool proof_admits(const struct io_queue *queue, unsigned int path, struct fault *fault);
/* Starts or goes on with what is due. */
void proof_review(struct io_queue *queue);
/* While links are pending: whether the write may start now. If not, it is run again later. */
bool proof_lets_write(struct io_queue *queue, const struct io_request *request);
void proof_write_ended(struct io_queue *queue);

/* health.c */
void health_init(struct io_queue *queue);
void health_note_error(struct io_queue *queue, const struct connection_task *task,
		       const struct scsi_result *result);
/* Only needed while it is watchful. */
void health_note_success(struct io_queue *queue, const struct connection_task *task);
/* A request that these paths failed has succeeded on another. */
void health_blame(struct io_queue *queue, uint8_t paths);
void health_suspend(struct io_queue *queue, unsigned int path);
/* After TASK SET FULL. */
void health_limit_depth(struct io_queue *queue, unsigned int link);

/* own_paths.c */
/* Takes in the volume's options and the pool's paths. True if no proved path is left by that. */
bool own_paths_update(struct io_queue *queue);
/* Those of its own links that it would take for this disk if they showed its identity. */
uint64_t own_paths_credible_links(const struct io_queue *queue);

/* throttle.c */
/* Whether no request may start yet. requests_run() then follows when one may. */
bool throttle_holds_back(struct io_queue *queue);
void throttle_charge(struct io_queue *queue, const struct io_request *request);

/* choice.c */
void choice_update(struct io_queue *queue);
/* The links that may take the request's next command now. */
uint64_t choice_for(const struct io_request *request);

/* probe.c */
typedef void probe_done(struct connection_task *task, const struct scsi_result *result);
/* Reads from @lba on one of @links. Returns false if it cannot now. @done calls probe_end(). */
bool probe_start(struct io_queue *queue, uint64_t links, struct scsi_range range, probe_done *done);
/* Returns whether it read all. Then gives a digest of that, if there is a place for one. */
bool probe_end(struct connection_task *task, const struct scsi_result *result, uint64_t *digest);
uint64_t probe_digest(const void *data, size_t bytes);
/* Goes on with queue_show_life(). */
void probe_review(struct io_queue *queue);

/* abilities.c */
void abilities_init(struct io_queue *queue);
void abilities_set(struct io_queue *queue, const struct examination *examination);
enum abilities_answer { ABILITIES_TRY_AGAIN, ABILITIES_NOT_NEEDED, ABILITIES_EXHAUSTED };
/* The target has refused a command. Chooses a smaller or plainer form, if there is one. */
enum abilities_answer abilities_give_way(struct io_queue *queue, enum piece_kind kind,
					 uint32_t blocks, const struct scsi_command *command,
					 const struct scsi_result *result);

/* requests.c */
void requests_init(struct io_queue *queue);
void requests_fini(struct io_queue *queue);
int requests_check(struct io_queue *queue, const struct io_request *request);
/* queue_submit(), past any snapshot. */
void requests_take(struct io_queue *queue, struct io_request *request);
void requests_run(struct io_queue *queue);
/* A command of @request has ended, and its outcome is recorded: goes on, waits, or ends it. */
void requests_advance(struct io_request *request);
/* Ends every request that has no command in flight with the queue's refusal. */
void requests_refuse_waiting(struct io_queue *queue);
void requests_links_fenced(struct io_queue *queue, uint64_t links);
/* Sends nothing for a while, which grows each time until a command succeeds. */
void requests_back_off(struct io_queue *queue);

/* transfer.c */
void transfer_begin(struct io_request *request);
/* Sends one command. Returns false if it has to wait for credit or scratch memory. */
bool transfer_send(struct io_request *request);
bool transfer_has_more(const struct io_request *request);
/* With nothing in flight: moves to the next phase that has work, or back to what failed. */
void transfer_next_phase(struct io_request *request);
/* Whether it reads or writes for a client of this queue. */
bool transfer_moves_data(const struct io_queue *queue, const struct connection_task *task);
void transfer_drop_edge(struct io_request *request);

/* outcome.c */
/*
 * Records what a command's result means for its request: nothing, an error or another try.
 * Returns the verdict; SCSI_UNSUPPORTED and SCSI_CORRUPT are left to the caller.
 */
enum scsi_verdict outcome_record(struct connection_task *task, const struct scsi_result *result);
/* Fails the request, unless there is a path that has not failed it yet. */
void outcome_give_up(struct connection_task *task, const struct scsi_result *result);
/* After abilities_give_way(): sends the command again in its new form, within a bound. */
void outcome_reword(struct connection_task *task, const struct scsi_result *result);
/* Returns false if every path has failed the request. */
bool outcome_try_elsewhere(struct connection_task *task, const struct scsi_result *result);
void outcome_corrupt(struct connection_task *task, uint64_t lba, const char *cause);

/* bounce.c */
/* Where a request has the byte at @offset of the disk, and what follows it there in one run. */
struct iovec bounce_place_of(const struct io_request *request, uint64_t offset);
/* Whether its segments are too many or too odd to have a command each. */
bool bounce_is_scattered(const struct io_request *request, uint32_t block_size);
/* A buffer on the gate's account. After NULL, requests_run() follows when there is one. */
uint8_t *bounce_get(struct io_queue *queue, size_t bytes);
void bounce_out(const struct io_request *request, struct scsi_range range, uint8_t *wire);
/* Returns how many blocks were good, and copied. */
uint32_t bounce_in(const struct io_request *request, struct scsi_range range, uint8_t *wire,
		   enum scsi_sense_code *mismatch);

/* snapshot.c */
/* Returns false if the request is no concern of the snapshot's. */
bool snapshot_takes(struct io_queue *queue, struct io_request *request);
void snapshot_abandon(struct io_queue *view);

/* reset_watch.c */
/* Commands are in flight, and the timer is not armed. */
void reset_watch_start(struct io_queue *queue);

/* stall_watch.c */
void stall_watch_start(struct io_queue *queue);

/* fence.c */
void fence_init(struct io_queue *queue);
void fence_fini(struct io_queue *queue);
void fence_add_doubt(struct io_queue *queue, uint64_t links);
void fence_raise_barrier(struct io_queue *queue, uint64_t links);
/*
 * Another initiator has been cut off, and its last writes may still be on their way to the disk.
 * Unless @delay_will_do, it takes a LUN reset to wait for them.
 */
void fence_await_drain(struct io_queue *queue, bool delay_will_do);
void fence_review(struct io_queue *queue);

/* earlier_writers.c */
/* queue_changed() follows when the sweep's set_count has become 0. */
void sweep_start(struct io_queue *queue, const struct session_set *sets, unsigned int count);
/* queue_changed() follows when its connection has gone. */
void sweep_stop(struct io_queue *queue);
