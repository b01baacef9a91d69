/* A client, which is one connection and one session, and the tasks that its messages become. */
#pragma once

#include "base/address.h"
#include "base/arena.h"
#include "iser/header.h"
#include "server.h"

#define COMMAND_WINDOW 128U
/* Each task owns a receive buffer. Those beyond the window are for immediate PDUs. */
#define TASKS (COMMAND_WINDOW + 16U)
#define SEND_DEPTH 512U
#define RECEIVE_BYTES 8320U /* the headers and a whole data segment, in whole cache lines */
#define REPLY_BYTES 128U    /* the headers, and sense data or a rejected header */

enum client_state {
	CLIENT_LOGIN,
	CLIENT_REINSTATING, /* logged in, but the old session's writes are still on the disk */
	CLIENT_HELLO,
	CLIENT_FULL_FEATURE,
	CLIENT_ENDING, /* refused or logged out: it is the initiator's turn to hang up */
	CLIENT_CLOSING,
};

struct task;
typedef void task_step(struct task *task);

struct task {
	struct client *client;
	uint8_t *message;
	struct list node; /* in whichever list it waits */
	task_step *next_step;
	task_step *post; /* while it waits for the send queue */
	struct arena_waiter waiter;
	struct store_job job;

	const uint8_t *bhs;
	uint8_t *data;
	uint32_t data_bytes;
	struct iser_header keys;
	bool in_window;
	bool is_live_command; /* a SCSI command whose response is not yet decided */
	bool on_disk;
	bool aborted;
	bool silenced;	 /* aborted by its own initiator, which expects no response */
	uint8_t *buffer; /* from the connection's arena */
	uint32_t buffer_bytes;
	struct arena_account *account; /* that @buffer is charged to */
	uint64_t fetch_sequence;
	bool (*fence_is_clear)(const struct task *task);
	struct request request;

	/* What task_reply() sends. */
	uint8_t reply[REPLY_BYTES - ISER_HEADER_BYTES];
	uint32_t inline_bytes;	/* of data after the header in @reply */
	uint32_t segment_bytes; /* of data in @buffer, to send with the header */
	uint32_t placed_bytes;	/* of data in @buffer, to RDMA Write before it */
};

/* A buffer that a posted request still reads. */
struct loan {
	uint64_t sequence;
	struct arena_account *account;
	void *buffer;
	uint32_t bytes;
};

struct client {
	struct server *server;
	struct list node;
	enum client_state state;
	char peer[ADDRESS_TEXT_SIZE];
	struct sockaddr_storage local;
	struct endpoint *endpoint; /* NULL once it has closed */
	struct provider_domain *domain;
	bool invalidates;

	uint8_t *memory; /* the arena, then the receive buffers, then the reply buffers */
	struct arena *arena;
	struct arena_account *unit_accounts; /* by LUN, each set up at its first use */
	uint32_t replies_sent;
	struct loan loans[SEND_DEPTH];
	uint32_t loans_made, loans_returned;
	struct list blocked;  /* tasks that wait for room in the send queue */
	struct list fetching; /* tasks whose RDMA Read is posted, in order */

	struct target_negotiation negotiation;
	struct nexus nexus;
	uint32_t stat_sn, exp_cmd_sn, max_cmd_sn;
	unsigned int in_window, on_disk;
	/* A LUN was reset, and the initiator has seen no StatSN from @reset_stat_sn on. */
	bool reset_unseen;
	uint32_t reset_stat_sn;

	struct timer timer;
	bool heard; /* since the timer was started */
	unsigned int silent_periods;
	struct task tasks[TASKS];
};

/* client.c: a connection's life */
void client_accept(struct server *server, struct connect_request *request);
void client_enter(struct client *client, enum client_state state);
void client_close(struct client *client);
/* Logs one line, and closes. */
void client_drop(struct client *client, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Frees a closing connection if nothing uses it any more. */
void client_reap(struct client *client);

/* task.c: waiting for resources, and replying. Each @step may run before the call returns. */
void task_init(struct task *task, struct client *client, uint8_t *message);
void task_get_buffer(struct task *task, uint32_t bytes, task_step *step);
/* Reads the rest of the request's data, after the immediate part, from the initiator. */
void task_fetch(struct task *task, task_step *step);
void task_await_fence(struct task *task, bool (*is_clear)(const struct task *task),
		      task_step *step);
/* Starts the reply to this task's PDU, and returns its header. */
uint8_t *task_begin_reply(struct task *task, enum iscsi_opcode opcode);
/* These two end the task. */
void task_reply(struct task *task);
void task_release(struct task *task);
void task_reject(struct task *task, enum iscsi_reject_reason reason);
void tasks_take_completions(struct client *client);
void tasks_check_fences(struct deferred *deferred);
/* Sends a NOP-In that asks for an answer, if there is room. */
void client_ping(struct client *client);
/* Only the login's replies have gone before it, so there is room. */
void client_send_hello_reply(struct client *client, const struct iser_hello_reply *reply);

/* session.c: a message has arrived */
void target_session_receive(struct task *task, uint32_t length);

/* login.c */
void target_login_receive(struct task *task);
void target_hello_receive(struct task *task);
void target_text_receive(struct task *task);

/* command.c */
void target_command_receive(struct task *task);
/*
 * The command will not reach the disk. If it is there already, the unit's aborted_on_disk counts
 * it.
 */
void target_command_abort(struct task *task, bool silence);

/* management.c */
void management_receive(struct task *task);
void target_logout_receive(struct task *task);
void management_abort_commands(struct device *device, const struct initiator_port *port,
			       struct unit *unit);
/* Aborts the commands that @client has sent to @unit. */
void management_fence_client(struct client *client, const struct unit *unit);
bool management_unit_is_quiet(const struct task *task);
