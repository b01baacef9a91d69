/*
 * The parts of an attachment:
 *   attachment.c  opening, and bounded closing
 *   helper.c      its record, and what the front end has to follow
 *   change.c      new options while it is in use
 *   snapshot.c    its snapshot, whose old contents scratch.c keeps
 */
#pragma once

#include "attachment/attachment.h"
#include "base/build.h"
#include "base/threads.h"
#include "device_names.h"
#include "frontend.h"
#include "path_verdicts.h"

#define PATIENT_STEP_MS 30000

/*
 * A front end's lock_out(), set_read_only() and resize() wait on I/O, which in an outage has no
 * end. So they run on a helper thread, one at a time, and whoever wants the result waits for it
 * with a deadline.
 */
enum lock_out_state {
	LOCK_OUT_NONE,
	LOCK_OUT_WANTED,
	LOCK_OUT_RUNNING,
	LOCK_OUT_GIVEN_UP, /* still running, and to be undone */
	LOCK_OUT_HELD,
	LOCK_OUT_REFUSED,
};

struct attachment {
	char name[VOLUME_NAME_SIZE];
	char identifier[ATTACHMENT_IDENTIFIER_SIZE];
	char *location;
	char *path;
	struct attachment_hooks hooks;
	struct volume *volume;
	struct frontend_config config;
	struct device_names names;
	struct engine *engine;
	const struct attach_options *opening; /* only during attachment_open() */

	/* Guards these two, and is held through a change so that no half of one is recorded. */
	pthread_mutex_t recording;
	struct volume_takeover recorded;
	struct path_verdicts verdicts;

	pthread_mutex_t snapshotting; /* held through each step of a snapshot */

	/* Guards what follows. Never held across a call that blocks, since a worker takes it. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct frontend *frontend;
	struct attachment_snapshot *snapshot;
	bool helper_running;
	bool closing;
	bool may_have_changed;
	uint64_t shown_bytes;
	struct fault growth_fault;
	bool shows_read_only, wants_read_only;
	struct fault read_only_fault;
	enum lock_out_state lock_out;
	struct fault lock_out_fault;
};

/* snapshot.c */
/* FAULT_IN_USE if it has one. */
int attachment_refuse_for_snapshot(struct attachment *attachment, struct fault *fault);
/* Others are about to be let at the disk. */
void attachment_unguard_snapshot(struct attachment *attachment);
void attachment_end_snapshot(struct attachment *attachment);
/* Takes away the file of one that an earlier process had. */
void attachment_tidy_snapshot(struct attachment *attachment);

/* Only for one that has passed frontend_check_built(). */
static inline const struct frontend_ops *attachment_frontend_ops(enum frontend_kind kind)
{
	static const struct frontend_ops *const frontends[] = {
		[FRONTEND_NBD] = &frontend_nbd_device,
#if BUILT_UBLK
		[FRONTEND_UBLK] = &frontend_ublk_device,
#endif
#if BUILT_FUSE
		[FRONTEND_FUSE] = &frontend_fuse_file,
#endif
		[FRONTEND_SOCKET] = &frontend_nbd_socket,
		[FRONTEND_VHOST_USER] = &frontend_vhost_user,
	};

	return frontends[kind];
}

/* helper.c */
/* With `recording` held, or before the front end has started. */
int attachment_record(struct attachment *attachment, struct fault *fault);
void attachment_check_for_changes(struct attachment *attachment);
void attachment_on_volume_event(void *context, enum volume_event_kind kind, const char *message);
/* These two need the lock. The second returns false if the helper is still at work. */
void helper_wake(struct attachment *attachment);
bool helper_await(struct attachment *attachment, uint64_t timeout_ms);
