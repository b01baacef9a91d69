/*
 * One iSCSI session on one connection, from name lookup to logout: login with its redirects,
 * credits, tasks, pings and deadlines. It is used once; reconnecting makes another. One thread
 * only. No event or task callback runs from inside one of these calls, and any of these calls
 * may be made from inside one.
 */
#pragma once

#include "pool/dialer.h"

struct connection;
struct connection_task;

enum connection_stage {
	CONNECTION_STAGE_LOOKUP,
	CONNECTION_STAGE_CONNECT,
	CONNECTION_STAGE_LOGIN,
	CONNECTION_STAGE_FULL_FEATURE,
};

struct connection_events {
	/* Logged in, which also ended any older session with this ISID in this portal group. */
	void (*up)(void *owner);
	/* Optional. Credit came other than by a task's completion. */
	void (*credit)(void *owner);
	/* Optional. Sense data in an Async Message. */
	void (*attention)(void *owner, const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense,
			  uint32_t sense_bytes);
	/*
	 * Optional. For a task past its deadline: whether to ask the target to abort it, and keep
	 * the connection for as long as the target is still at that.
	 */
	bool (*can_wait_for)(void *owner, const struct connection_task *task);
	/* Optional. While a ping goes unanswered: whether another path has answered since then. */
	bool (*is_outrun)(void *owner, uint64_t since_ns);
	/*
	 * At most once, and never because of connection_close(). There is no credit from now on,
	 * and `closed` follows by itself. @stage is how far the connection had come.
	 */
	void (*failed)(void *owner, enum connection_stage stage, const struct fault *fault);
	/* Always, and last. Every task has had its callback, and the connection is gone. */
	void (*closed)(void *owner);
};

struct connection_config {
	struct scheduler *scheduler;
	struct dialer *dialer;
	const struct iscsi_settings *settings; /* it is copied */
	struct portal portal;
	uint8_t isid[ISCSI_ISID_BYTES];
	uint32_t depth;
	uint32_t connect_timeout_ms; /* for the lookup, and for all of its addresses together */
	uint32_t login_timeout_ms;
	/* Silence before a ping. With anything unanswered it is at most half a second. 0: none. */
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;    /* further silence, of any kind, that fails the connection */
	uint32_t command_timeout_ms; /* a task that takes longer fails the connection */
	const struct connection_events *events;
	void *owner;
};

struct connection_task {
	struct scsi_command command;
	/*
	 * Exactly once. The task and @result are valid only during the call, and its credit is free
	 * only after it. @result is NULL if the connection ended first: the command may or may not
	 * have run, or may yet, but its buffer can no longer be reached.
	 */
	void (*done)(struct connection_task *task, const struct scsi_result *result);
	/* The caller's. */
	void *context;
	uint64_t offset;
	uint64_t length;
	unsigned int link; /* the pool's */
	/* Set by the connection. */
	void *owner;
	uint64_t sent_ns;
};

struct connection_status {
	struct datamover_description datamover;
	struct iscsi_parameters parameters;
	uint32_t in_flight;
};

/* On an error nothing was made and no event follows. */
int connection_open(const struct connection_config *config, struct connection **connection,
		    struct fault *fault);

/*
 * Any state; harmless to repeat, or after `failed`. With @log_out, a session that is up first
 * waits for its tasks and logs out, and a login over iSER is first finished, all within three
 * seconds. A discovery session over iSER only disconnects.
 */
void connection_close(struct connection *connection, bool log_out);

/* What can change while a connection lives. @depth counts up to the one that it was opened with. */
struct connection_tuning {
	uint32_t depth;
	uint32_t ping_interval_ms;
	uint32_t ping_timeout_ms;
	uint32_t command_timeout_ms;
};

void connection_tune(struct connection *connection, const struct connection_tuning *tuning);
const struct iscsi_settings *connection_settings(const struct connection *connection);

/* How many commands may be sent now. Cheap: it is asked for every command. */
uint32_t connection_credit(struct connection *connection);

/* It is up. Whether the next task may have its buffer in a client's own memory. */
bool connection_can_reach(struct connection *connection, const void *buffer, size_t bytes);

/* Of those in flight. Valid until the next call on the connection; NULL if there is none. */
const struct connection_task *connection_oldest_task(const struct connection *connection,
						     const uint8_t lun[SCSI_LUN_BYTES]);
/* Whether a task in flight sends data, to any LUN. */
bool connection_is_writing(const struct connection *connection);

/* NULL with no credit. Fill the task in and send it before any other call on the connection. */
struct connection_task *connection_task_get(struct connection *connection);
void connection_task_send(struct connection *connection, struct connection_task *task);

/*
 * LOGICAL UNIT RESET. Returns -EBUSY if another task management request is outstanding, or there
 * is no room for one. Otherwise @done runs exactly once, with 0 if the target completed the
 * function, -EOPNOTSUPP if it refused, or -ECONNRESET if the connection ended first.
 */
int connection_reset_lun(struct connection *connection, const uint8_t lun[SCSI_LUN_BYTES],
			 void (*done)(void *context, int result), void *context);

/* It is up. Whether it has heard from the target since then. Sends a ping, for the next time. */
bool connection_check_heard(struct connection *connection, uint64_t since_ns);
/* Before `up`: whether the login has begun. */
bool connection_has_reached_peer(const struct connection *connection);

/* From `up` until `failed` or connection_close(). */
void connection_get_status(struct connection *connection, struct connection_status *status);
/* Valid during `failed`: whether a task outlived command_timeout_ms. */
bool connection_task_timed_out(const struct connection *connection);
