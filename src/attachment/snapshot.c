/* An attachment's snapshot: its steps, the front end that shows it, and its failures in words. */
#include "attachment/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "attachment_private.h"
#include "base/text.h"
#include "blockdev/holders.h"
#include "input/quantity.h"
#include "volume/snapshot.h"

/* Filesystems are frozen meanwhile. */
#define INSTANT_TIMEOUT_MS 8000

struct attachment_snapshot {
	pid_t holder, process;
	struct volume_snapshot core;
	struct scratch_space *scratch;
	char scratch_directory[PATH_MAX];
	char location[PATH_MAX];
	enum frontend_kind kind;
	struct frontend_config config;
	struct frontend *frontend;
};

static int explain_scratch(const struct attachment_snapshot *snapshot, struct fault *fault)
{
	struct scratch_use use = scratch_space_use(snapshot->scratch);
	char limit[QUANTITY_TEXT_SIZE];

	if (use.error == SCRATCH_OVER_LIMIT)
		return fault_set(
			fault, FAULT_IO,
			"its scratch space in %s has reached its limit of %s; give it more "
			"room, or take it when less is written",
			snapshot->scratch_directory, size_format(use.limit_bytes, limit));
	return fault_set(fault, FAULT_IO, "its scratch space in %s has failed: %s; use another",
			 snapshot->scratch_directory, strerror(-use.error));
}

static int explain(const struct attachment_snapshot *snapshot, struct fault *fault)
{
	/* A job's failure may not have reached its worker yet. */
	if (scratch_space_use(snapshot->scratch).error &&
	    snapshot->core.shared.failure <= SNAPSHOT_SCRATCH_FAILED)
		return explain_scratch(snapshot, fault);
	switch (atomic_load(&snapshot->core.shared.failure)) {
	case SNAPSHOT_SOUND:
		return 0;
	case SNAPSHOT_SCRATCH_STALLED:
		return fault_set(
			fault, FAULT_IO,
			"its scratch space in %s did not answer for %d s; use a faster one",
			snapshot->scratch_directory, SNAPSHOT_STALL_MS / 1000);
	case SNAPSHOT_UNREADABLE:
		return fault_set(fault, FAULT_IO,
				 "a block could not be read before it was overwritten; see "
				 "`iser-attach status`");
	case SNAPSHOT_UNGUARDED:
		return fault_set(
			fault, FAULT_IO,
			"the volume has lost or given up its hold on the disk, so others may "
			"have written to it");
	default:
		return fault_set(fault, FAULT_IO, "it was ended");
	}
}

static void publish(struct attachment *attachment, struct attachment_snapshot *snapshot)
{
	pthread_mutex_lock(&attachment->lock);
	attachment->snapshot = snapshot;
	pthread_mutex_unlock(&attachment->lock);
}

int attachment_refuse_for_snapshot(struct attachment *attachment, struct fault *fault)
{
	char process[HOLDER_TEXT_SIZE];

	pthread_mutex_lock(&attachment->lock);

	bool exists = attachment->snapshot;
	pid_t pid = exists ? attachment->snapshot->process : 0;

	pthread_mutex_unlock(&attachment->lock);
	return exists ? fault_set(fault, FAULT_IN_USE,
				  "%s has a snapshot of it; wait for that to end, or stop it",
				  holder_describe_process(pid, process))
		      : 0;
}

int attachment_snapshot_prepare(struct attachment *attachment,
				const struct snapshot_request *request,
				struct scratch_space *scratch, struct fault *fault)
{
	struct attachment_snapshot *snapshot = calloc(1, sizeof(*snapshot));

	pthread_mutex_lock(&attachment->snapshotting);

	int error = snapshot ? attachment_refuse_for_snapshot(attachment, fault)
			     : fault_out_of_memory(fault);

	if (!error)
		error = frontend_check_built(frontend_traits(request->frontend), fault);
	if (!error)
		error = volume_snapshot_prepare(&snapshot->core, attachment->volume,
						scratch_space_jobs(scratch), fault);
	if (error) {
		scratch_space_close(scratch);
		free(snapshot);
	} else {
		snapshot->holder = request->holder;
		snapshot->process = request->process;
		snapshot->scratch = scratch;
		snapshot->kind = request->frontend;
		text_copy(snapshot->scratch_directory, PATH_MAX, request->scratch_directory);
		text_copy(snapshot->location, PATH_MAX, request->location);
		publish(attachment, snapshot);
	}
	pthread_mutex_unlock(&attachment->snapshotting);
	return error;
}

static int serve(struct attachment *attachment, struct attachment_snapshot *snapshot,
		 struct fault *fault)
{
	struct frontend *frontend;

	snapshot->config = (struct frontend_config){
		.name = attachment->name,
		.identifier = attachment->identifier,
		.location = snapshot->location,
		.queues = &snapshot->core.view,
		.queue_count = 1,
		.info = snapshot->core.info,
		.owner = FRONTEND_DEFAULT_OWNER,
		.group = FRONTEND_DEFAULT_GROUP,
		.mode = FRONTEND_DEFAULT_MODE,
	};

	int error =
		attachment_frontend_ops(snapshot->kind)->start(&snapshot->config, &frontend, fault);

	pthread_mutex_lock(&attachment->lock);
	snapshot->frontend = error ? NULL : frontend;
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

static int check(struct attachment *attachment, struct attachment_snapshot *snapshot,
		 struct fault *fault)
{
	struct volume_status status;

	volume_get_status(attachment->volume, &status);
	if (status.reservation == RESERVATION_LOST)
		snapshot_fail(&snapshot->core.shared, SNAPSHOT_UNGUARDED);

	int error = explain(snapshot, fault);

	if (error) {
		snapshot_fail(&snapshot->core.shared, SNAPSHOT_SCRATCH_FAILED);
		scratch_space_discard(snapshot->scratch);
	}
	return error;
}

static void end(struct attachment *attachment)
{
	struct attachment_snapshot *snapshot = attachment->snapshot;

	publish(attachment, NULL);
	snapshot_fail(&snapshot->core.shared, SNAPSHOT_ENDED);
	if (snapshot->frontend)
		snapshot->frontend->ops->stop(snapshot->frontend, FRONTEND_REMOVE);
	volume_snapshot_end(&snapshot->core);
	scratch_space_close(snapshot->scratch);
	free(snapshot);
}

static int take_step(struct attachment *attachment, enum snapshot_step step, struct fault *fault)
{
	struct attachment_snapshot *snapshot = attachment->snapshot;

	if (step == SNAPSHOT_END)
		volume_confirm_reservation(attachment->volume);

	int error = check(attachment, snapshot, fault);

	if (step == SNAPSHOT_END)
		end(attachment);
	else if (!error && step == SNAPSHOT_TAKE)
		error = volume_snapshot_take(&snapshot->core, INSTANT_TIMEOUT_MS, fault);
	else if (!error && step == SNAPSHOT_SERVE)
		error = serve(attachment, snapshot, fault);
	return error;
}

int attachment_snapshot_step(struct attachment *attachment, pid_t holder, enum snapshot_step step,
			     struct fault *fault)
{
	pthread_mutex_lock(&attachment->snapshotting);

	int error = attachment->snapshot && attachment->snapshot->holder == holder
			    ? take_step(attachment, step, fault)
			    : fault_set(fault, FAULT_IO, "the volume was detached");

	pthread_mutex_unlock(&attachment->snapshotting);
	return error;
}

void attachment_snapshot_status(struct attachment *attachment, struct snapshot_status *status)
{
	pthread_mutex_lock(&attachment->lock);

	const struct attachment_snapshot *snapshot = attachment->snapshot;

	status->exists = snapshot;
	if (snapshot) {
		text_copy(status->path, PATH_MAX,
			  snapshot->frontend ? snapshot->frontend->path : "");
		text_copy(status->scratch_directory, PATH_MAX, snapshot->scratch_directory);
		status->scratch = scratch_space_use(snapshot->scratch);
		status->failure.kind = 0;
		explain(snapshot, &status->failure);
	}
	pthread_mutex_unlock(&attachment->lock);
}

void attachment_unguard_snapshot(struct attachment *attachment)
{
	pthread_mutex_lock(&attachment->lock);
	if (attachment->snapshot)
		snapshot_fail(&attachment->snapshot->core.shared, SNAPSHOT_UNGUARDED);
	pthread_mutex_unlock(&attachment->lock);
}

void attachment_end_snapshot(struct attachment *attachment)
{
	pthread_mutex_lock(&attachment->snapshotting);
	if (attachment->snapshot)
		end(attachment);
	pthread_mutex_unlock(&attachment->snapshotting);
}

void attachment_tidy_snapshot(struct attachment *attachment)
{
	char directory[PATH_MAX];

	text_format(directory, sizeof(directory), SNAPSHOT_DIRECTORY_FORMAT,
		    engine_config(attachment->engine)->runtime_directory);
	if (BUILT_FUSE)
		attachment_frontend_ops(FRONTEND_FUSE)->tidy(directory, attachment->name);
}
