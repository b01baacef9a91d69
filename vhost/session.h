/* One client, from its connection until its last request ends. All on the export's thread. */
#pragma once

#include "lane.h"

/* What outlasts a client. Other threads set the atomic fields, and then signal @wake_fd. */
struct vhost_export {
	const struct frontend_config *config;
	int listener_fd;
	int wake_fd;
	pid_t misled_pid; /* a client that has had another disk at this path */
	_Atomic uint64_t size_bytes;
	atomic_bool is_read_only;
	_Atomic(enum device_state) ending; /* DEVICE_RUNNING until then */
};

struct session {
	struct vhost_export *export;
	int fd;
	int backend_fd; /* on which the client takes our requests */
	pid_t pid;	/* 0 in another namespace */
	bool has_greeted;
	uint64_t read_size_bytes; /* what the client last learnt */
	uint64_t announced_size_bytes;
	struct device_setup setup;
	struct mapping *regions[REGIONS_MAX]; /* those of setup.memory */
	struct mapping *log;
	struct mapping *records;
	struct lane *lanes[QUEUES_MAX];
	unsigned int lane_count;
};

/* session.c */
void session_init(struct session *session, struct vhost_export *export, int fd);
int session_open(struct session *session, struct fault *fault);
/* Waits for its requests, for as long as they take or until the export ends. Not the socket. */
void session_close(struct session *session);

/* An error once the client has offended, or the export ends. */
int session_check(struct session *session, struct fault *fault);
void session_publish(struct session *session);
/* Gives *@place the new descriptor, which may be -1, and closes the old. */
void session_replace_fd(struct session *session, int *place, int fd);
/*
 * For @ring, or EVERY_RING, which takes no new requests. Ends early if the client or export does.
 */
int session_await_idle(struct session *session, unsigned int ring, struct fault *fault);
int session_await_fences(struct session *session, struct fault *fault);

int session_map(struct session *session, int *fd, uint64_t file_offset, uint64_t bytes,
		bool is_lent, struct mapping **result, struct fault *fault);
/* Takes NULL too. */
void session_unmap(struct session *session, struct mapping *mapping);

/* Each of these handles a message, and leaves any reply in its place. */
typedef int message_handler(struct session *session, struct vhost_message *message,
			    struct fault *fault);

/* sharing.c */
message_handler sharing_set_table, sharing_add_region, sharing_remove_region, sharing_set_log,
	sharing_make_records, sharing_set_records;

/* messages.c: receives one, and answers it. */
int messages_serve(struct session *session, struct fault *fault);
