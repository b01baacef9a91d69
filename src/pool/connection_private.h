/* What the files of a connection share. */
#pragma once

#include "connection_text.h"
#include "credit.h"
#include "iscsi/login.h"

enum connection_state {
	CONNECTION_LOOKING_UP,
	CONNECTION_CONNECTING,
	CONNECTION_LOGGING_IN,
	CONNECTION_HANGING_UP, /* to dial again, once the datamover has closed */
	CONNECTION_PAUSING,    /* before dialling again */
	CONNECTION_ENABLING,
	CONNECTION_UP,
	CONNECTION_DRAINING, /* it logs out when its tasks have ended */
	CONNECTION_CLOSING,
};

/* Requests other than commands, of which one of each kind is outstanding at most. */
enum control_kind {
	CONTROL_LOGIN,
	CONTROL_PING,
	CONTROL_RESET,
	CONTROL_ABORT,
	CONTROL_TEXT,
	CONTROL_LOGOUT,
	CONTROL_KINDS,
};

struct control {
	enum control_state { CONTROL_IDLE, CONTROL_WANTED, CONTROL_SENT } state;
	uint32_t itt;
	uint64_t wanted_ns;
};

struct task_slot {
	struct connection_task task;
	uint32_t itt; /* ISCSI_RESERVED_TAG while it is not in flight */
	uint32_t cmd_sn;
};

/* The last task that the target was asked to abort. */
struct task_abort {
	const struct task_slot *slot;
	uint32_t itt;	     /* the task is over once the slot has another */
	uint64_t current_ns; /* when it was last seen in flight */
	bool is_answered;
};

/* How the portal is being reached. */
struct dialling {
	struct dialer_lookup lookup;
	struct dialer_route routes[DIALER_ROUTES_MAX];
	unsigned int route_count; /* 0 when the portal is yet to be looked up */
	unsigned int route;
	unsigned int redirections;
	unsigned int retries;
	uint32_t pause_ms;
	bool offer_only_md5;
	uint64_t advanced_ns; /* when it last dialled, or sent a login request */
	uint64_t connect_deadline_ns;
	uint64_t login_deadline_ns; /* from the first connection on; covers every later one */
	struct login *login;
};

struct watchdog {
	bool is_alert;	   /* it looks often, because something is, or was lately, unanswered */
	uint64_t heard_ns; /* the last sign of life */
	uint64_t activity;
	uint64_t looked_ns;
	uint64_t compared_ns;
	unsigned int outrun_looks; /* in a row, at which another path had answered anew */
	uint64_t window_open_ns;   /* when the target last owed us nothing, or had room */
};

struct connection {
	enum connection_state state;
	struct datamover *datamover;
	struct iscsi_sequence sequence;
	uint32_t tag_generation;
	struct watchdog watchdog;
	struct connection_config config;
	struct timer timer; /* the deadline of this state; the watchdog's, while up */
	unsigned int second_looks;
	struct timer farewell; /* bounds a login that goes on after its owner has closed it */
	struct deferred finish;
	enum connection_stage stage;
	bool owner_closed;
	bool task_timed_out;
	struct task_slot *rejected;
	struct iscsi_parameters parameters;

	struct control controls[CONTROL_KINDS];
	bool owes_ping_answer;
	uint8_t target_ping[ISCSI_BHS_BYTES];
	struct {
		uint8_t lun[SCSI_LUN_BYTES];
		uint32_t cmd_sn;
		void (*done)(void *context, int result);
		void *context;
	} reset;
	struct task_abort abort;
	struct {
		const char *request; /* NULL when asking for more of @previous */
		uint8_t previous[ISCSI_BHS_BYTES];
		connection_text_handler *handler;
	} text;

	struct iscsi_settings settings;
	struct dialling dialling;
	struct credit credit;
	struct task_slot slots[];
};

static inline uint64_t connection_now_ns(const struct connection *connection)
{
	return connection->config.scheduler->now_ns;
}

/* Some targets cannot take any other PDU on a discovery session over iSER. */
static inline bool connection_sends_only_login_and_text(const struct connection *connection)
{
	const struct iscsi_settings *settings = connection->config.settings;

	return settings->transport == TRANSPORT_ISER && !*settings->target_name;
}

/* The upper half tells this use of @slot from earlier ones, so that a second answer is caught. */
static inline uint32_t connection_new_tag(struct connection *connection, uint32_t slot)
{
	connection->tag_generation += 1U << 16;
	return connection->tag_generation | slot;
}

/* connection.c */
extern const struct datamover_events connection_datamover_events;
void connection_enter(struct connection *connection, enum connection_state state,
		      uint64_t deadline_ms);
void connection_fail(struct connection *connection, const struct fault *fault);
void connection_start_logout(struct connection *connection);
void connection_logged_out(struct connection *connection);
bool connection_looks_again(struct connection *connection);

/* connection_login.c */
int connection_look_up(struct connection *connection, struct fault *fault);
void connection_dial_again(struct connection *connection);
void connection_start_login(struct connection *connection);
void connection_receive_login(struct connection *connection, const uint8_t *bhs,
			      const uint8_t *data, uint32_t data_bytes);
void connection_dial_failed(struct connection *connection, const struct fault *fault);
void connection_dial_timed_out(struct connection *connection);

/* connection_session.c */
void connection_receive(struct connection *connection, const uint8_t *bhs, const uint8_t *data,
			uint32_t data_bytes);
void connection_want_control(struct connection *connection, enum control_kind kind);
void connection_send_controls(struct connection *connection);
void connection_abandon_tasks(struct connection *connection);

/* connection_watchdog.c */
void watchdog_start(struct connection *connection);
void watchdog_alert(struct connection *connection);
void watchdog_look(struct connection *connection);
