/*
 * The model target. A write that it has fetched reaches the disk later, whatever has become of its
 * connection. Its kind decides what a login and a LUN reset do about that.
 */
#pragma once

#include "disk.h"
#include "network.h"
#include "scsi/codes.h"
#include "scsi/sense.h"

#define ANSWER_BYTES 512
/* A write may be sent for this long after its link has shown the right disk. */
#define IDENTITY_LIFE_MS 500

struct target_kind {
	const char *vendor; /* which is how the initiator knows the rest */
	bool login_cuts_off;
	bool login_waits; /* for the old session's disk I/O */
	bool reset_waits;
	bool reset_cuts_off; /* it refuses what other sessions sent before it */
};

extern const struct target_kind target_lio, target_iseratt, target_tgt;
/* Two of which nothing is known: one as good as tgt, and one that fences nothing. */
extern const struct target_kind target_like_tgt, target_careless;

/* An I_T nexus. */
struct nexus {
	const char *initiator_name;
	uint8_t isid[ISCSI_ISID_BYTES];
	int32_t group;
	bool is_at_impostor;
	unsigned int session_number;
	unsigned int path;
};

struct session {
	struct list node;
	struct wire *wire; /* NULL once it is gone */
	const struct process *process;
	struct nexus nexus;
	uint64_t started_ns;
	bool is_ended;
	uint32_t stat_sn;
	uint32_t exp_cmd_sn;
	uint32_t max_cmd_sn;
	unsigned int tasks;
	unsigned int commands; /* those of its tasks that take up its window */
	bool has_answered_abort;
	struct {
		uint16_t attention;
		uint64_t refuses_until_ns; /* what was sent up to then */
		bool saw_tenure_intact;	   /* when it last read the reservation */
	} luns[WORLD_LUNS];
};

/* A command at the disk, or something that waits for commands from before it. */
struct task {
	struct list node;
	struct timer timer;
	struct session *session;
	/* NULL for a command at the disk. */
	bool (*waits_for)(const struct task *waiter, const struct task *command);
	bool is_preempted;
	struct iser_header header;
	uint8_t bhs[ISCSI_BHS_BYTES];
	uint8_t data[];
};

struct target {
	const struct target_kind *kind;
	bool takes_immediate_data;
	bool has_weak_identity;
	bool is_thin;
	bool lacks_provisioning_page;
	bool reports_holes; /* and that all of the disk is one */
	bool has_write_cache;
	bool has_fua;
	bool registers_sessions; /* as tgt does, where LIO registers a nexus */
	bool has_aptpl;
	bool has_preempt_and_abort;
	bool cannot_register; /* as LIO without its directory */
	bool forbids_drops;   /* of a connection with hung commands, before an abort is answered */
	uint32_t slow_one_in; /* of the commands in a storm */
	uint32_t max_transfer_blocks;
	uint32_t unmap_granularity_blocks;
	uint32_t window;
	uint32_t task_set_size; /* of a session, if not 0 */
	/* Optional. Returns a code of ILLEGAL REQUEST for a command that it refuses. */
	uint16_t (*refuses)(const uint8_t *cdb);
	unsigned int session_count;
	struct list sessions;
	struct list tasks;
};

extern struct target target;

#define session_at(list_node) container_of(list_node, struct session, node)
#define task_at(list_node) container_of(list_node, struct task, node)

static inline bool changes_disk(uint8_t opcode)
{
	return opcode == SCSI_WRITE_16 || opcode == SCSI_WRITE_SAME_16 || opcode == SCSI_UNMAP;
}

/* target.c */
void target_init(void);
void target_receive(struct wire *wire, const struct packet *packet);
/* The initiator is closing its end. The target has not noticed. */
void target_note_closing(const struct wire *wire);
void target_forget_wire(struct wire *wire);
/* Its caches survive. With @forgets, not even reservations under APTPL do. */
void target_restart(bool forgets);
/* Loses all that the process still has on its way to the LUN. */
void target_lose_writes(const struct process *process, unsigned int lun);
void target_set_health(unsigned int lun, enum disk_health health);
unsigned int target_commands_at(unsigned int lun);

bool nexus_equal(const struct nexus *a, const struct nexus *b);
bool session_is_connected(const struct session *session);
/* Starts an answer, whose other fields the caller may fill in. */
struct packet *session_reply(struct session *session, const uint8_t *request, const void *data,
			     uint32_t bytes);
/* The caller sets @waits_for, if it is to have one. */
struct task *task_start(struct session *session, const struct packet *packet, uint32_t delay_ms);

/* commands.c */
void command_receive(struct session *session, const struct packet *command);
/* Its time at the disk is over. */
void command_run(const struct task *task);
struct packet *command_reply_status(struct session *session, const struct packet *command,
				    uint8_t status);
struct packet *command_reply_sense(struct session *session, const struct packet *command,
				   struct scsi_sense sense);
struct packet *command_reply_data(struct session *session, const struct packet *command,
				  const uint8_t *answer, uint32_t length);

/* description.c */
/* Answers a command that describes a disk. Returns its length, or -1 if it is not supported. */
int description_answer(unsigned int lun, bool is_stranger, const uint8_t cdb[SCSI_CDB_BYTES],
		       uint8_t answer[ANSWER_BYTES]);
bool description_is_of(unsigned int lun, const struct volume_info *info);

/* reservations.c */
void reservations_erase(void);
void reservations_restart(bool forgets);
void reservation_in(struct session *session, const struct packet *command);
void reservation_out(struct session *session, const struct packet *command);
bool reservation_lets_write(const struct session *session, const struct packet *command);

/* eviction.c: judges what is done with reservations */
void evictions_erase(void);
void eviction_note_holder(unsigned int lun, const struct sender *sender);
void eviction_note_preemption(unsigned int lun, const struct sender *sender, bool aborts);
void eviction_note_loss(unsigned int lun);
void eviction_judge_registration(const struct session *session, const struct packet *command);
void eviction_judge_release(unsigned int lun, const struct sender *sender);
/* Of a write that the reservation lets in. Returns false if nothing could have kept it out. */
bool eviction_judge_write(const struct session *session, const struct packet *command,
			  bool is_reserved);
