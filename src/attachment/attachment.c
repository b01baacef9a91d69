/* An attachment's life: opening, growing, and bounded closing. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "attachment_private.h"
#include "base/log.h"
#include "base/process.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon_check.h"
#include "values/known_targets.h"

#define IDENTIFIER_PREFIX "iser-attach-"
#define PATHLESS_STEP_MS 5000
#define HURRIED_STEP_MS 2000
#define RESIZE_WAIT_MS 10000
#define LOOK_MS 500
#define CLOSE_WAIT_MS 10000
#define HAND_OVER_WAIT_MS 500

static void attachment_free(struct attachment *attachment)
{
	pthread_cond_destroy(&attachment->changed);
	pthread_mutex_destroy(&attachment->lock);
	free(attachment->location);
	free(attachment->path);
	pthread_mutex_destroy(&attachment->recording);
	pthread_mutex_destroy(&attachment->snapshotting);
	explicit_bzero(&attachment->recorded, sizeof(attachment->recorded));
	free(attachment);
}

static struct attachment *attachment_new(const struct attach_options *options,
					 const struct attachment_hooks *hooks,
					 const struct attachment_takeover *takeover)
{
	struct attachment *attachment = calloc(1, sizeof(*attachment));
	uint64_t random;

	if (!attachment)
		return NULL;
	pthread_mutex_init(&attachment->lock, NULL);
	pthread_mutex_init(&attachment->recording, NULL);
	pthread_mutex_init(&attachment->snapshotting, NULL);
	pthread_cond_init(&attachment->changed, NULL);
	attachment->location = strdup(options->location);
	attachment->path = malloc(PATH_MAX);
	if (!attachment->location || !attachment->path) {
		attachment_free(attachment);
		return NULL;
	}
	if (hooks)
		attachment->hooks = *hooks;
	text_copy(attachment->name, sizeof(attachment->name), options->name);
	random_fill(&random, sizeof(random));
	if (takeover)
		text_copy(attachment->identifier, ATTACHMENT_IDENTIFIER_SIZE, takeover->identifier);
	else
		text_format(attachment->identifier, ATTACHMENT_IDENTIFIER_SIZE,
			    IDENTIFIER_PREFIX "%016" PRIx64, random);
	attachment->names = (struct device_names){
		.name = attachment->name,
		.identifier = attachment->identifier,
		.info = &attachment->config.info,
		.frontend = frontend_traits(options->frontend),
	};
	return attachment;
}

static void configure_frontend(struct attachment *attachment, const struct attach_options *options,
			       const struct attachment_takeover *takeover)
{
	text_copy(attachment->path, PATH_MAX, takeover ? takeover->path : "");
	attachment->config = (struct frontend_config){
		.name = attachment->name,
		.identifier = attachment->identifier,
		.location = attachment->location,
		.queues = volume_queues(attachment->volume),
		.queue_count = volume_queue_count(attachment->volume),
		.owner = options->owner,
		.group = options->group,
		.mode = options->mode,
		.exposes_client_memory = options->expose_client_memory,
		/* Every cluster has privileged pods, which get a node for each device there is. */
		.ignores_container_nodes = options->volume.is_orchestrated,
		.may_become_writable = engine_is_daemon(attachment->engine),
		.runtime_directory = engine_is_daemon(attachment->engine)
					     ? engine_config(attachment->engine)->runtime_directory
					     : NULL,
		.resume = takeover,
		.previous_path = *attachment->path ? attachment->path : NULL,
	};
	volume_get_info(attachment->volume, &attachment->config.info);
	attachment->config.info.size_bytes = attachment->recorded.info.size_bytes;
	disk_key(&attachment->config.info, options->volume.target.iscsi.target_name,
		 options->volume.lun, attachment->config.disk_key);
}

static int start_frontend(struct attachment *attachment, const struct attach_options *options,
			  const struct attachment_takeover *takeover, struct fault *fault)
{
	const struct volume_info *info = &attachment->config.info;
	struct frontend *frontend;
	int error = 0;

	/* A take-over writes nothing first, so that a full disk cannot stop it. */
	if (takeover)
		attachment_tidy_snapshot(attachment);
	if (takeover)
		attachment->recorded = *takeover->volume;
	else
		error = attachment_record(attachment, fault);
	if (error)
		return error;
	configure_frontend(attachment, options, takeover);
	device_names_prepare(&attachment->names);
	error = attachment_frontend_ops(options->frontend)
			->start(&attachment->config, &frontend, fault);
	if (error && fault->kind == FAULT_IN_USE)
		fault->detail = FAULT_PATH_TAKEN;
	if (error)
		return error;
	text_copy(attachment->path, PATH_MAX, frontend->path);
	device_names_add(&attachment->names, attachment->path);

	pthread_mutex_lock(&attachment->lock);
	attachment->frontend = frontend;
	attachment->shown_bytes = info->size_bytes;
	attachment->shows_read_only = attachment->wants_read_only = info->read_only;
	attachment->may_have_changed |= takeover && !*takeover->volume->sessions_key;
	helper_wake(attachment);
	pthread_mutex_unlock(&attachment->lock);
	return 0;
}

static int ask_daemon(void *context, const struct volume_info *info, struct fault *fault)
{
	const struct attachment *attachment = context;

	return daemon_check(attachment->engine, attachment->opening, attachment->hooks.use, info,
			    fault);
}

static int save(void *attachment, struct fault *fault)
{
	return attachment_record(attachment, fault);
}

int attachment_engine_new(const struct directories *directories, bool will_serve,
			  struct engine **engine, struct fault *fault)
{
	if (will_serve)
		process_prepare_for_io();
	return engine_new(&(struct engine_config){ directories->state, directories->runtime,
						   .is_daemon = false },
			  engine, fault);
}

int attachment_open(struct engine *engine, const struct attach_options *options,
		    const struct attachment_hooks *hooks,
		    const struct attachment_takeover *takeover, struct attachment **result,
		    struct fault *fault)
{
	struct attachment *attachment = attachment_new(options, hooks, takeover);

	if (!attachment)
		return fault_out_of_memory(fault);

	path_verdicts_load(&attachment->verdicts, engine_config(engine)->state_directory,
			   &options->volume, attachment->name);

	bool serves = attachment->hooks.use == ATTACHMENT_SERVE;
	const struct volume_hooks volume_hooks = {
		.name = attachment->name,
		.event = attachment_on_volume_event,
		.permit = engine_is_daemon(engine) ? NULL : ask_daemon,
		.context = attachment,
		.check = attach_options_check_identity,
		.wanted = options,
		.is_returning = attachment->hooks.is_returning,
		.resume = takeover ? takeover->volume : NULL,
		.is_unattended = attachment->hooks.is_unattended,
		.save = save,
		.known_paths = &attachment->verdicts.known,
	};

	assert(options->has_lun && *options->name);
	assert(!serves || !attachment->names.frontend->is_block_device || process_is_prepared());
	attachment->engine = engine;
	attachment->opening = options;

	struct volume_options wanted = options->volume;

	if (wanted.queues == QUEUES_AUTO && serves && attachment->names.frontend->uses_one_queue)
		wanted.queues = 1;

	int error = serves ? frontend_check_built(attachment->names.frontend, fault) : 0;

	if (!error)
		error = volume_open(engine, &wanted, &volume_hooks, &attachment->volume, fault);
	explicit_bzero(&wanted, sizeof(wanted));
	attachment->opening = NULL;
	if (error)
		goto free_attachment;
	volume_watch_secrets(attachment->volume, text_or_null(options->chap_secret_file),
			     text_or_null(options->target_chap_secret_file));
	error = serves ? start_frontend(attachment, options, takeover, fault) : 0;
	if (error)
		goto close_volume;
	*result = attachment;
	return 0;

close_volume:
	/* After a failed take-over the device is still there, and waits for the next attempt. */
	if (!takeover)
		device_names_remove(&attachment->names, false);
	volume_close(attachment->volume, takeover ? VOLUME_HAND_OVER : VOLUME_RELEASE);
free_attachment:
	attachment_free(attachment);
	return error;
}

const char *attachment_path(const struct attachment *attachment)
{
	return attachment->path;
}

const char *attachment_link(const struct attachment *attachment)
{
	return *attachment->names.link ? attachment->names.link : NULL;
}

struct volume *attachment_volume(const struct attachment *attachment)
{
	return attachment->volume;
}

size_t attachment_warnings(struct attachment *attachment,
			   const char *warnings[ATTACHMENT_WARNINGS_MAX])
{
	struct volume_status status;
	bool has_unproved_path = false;
	size_t count = 0;

	volume_get_status(attachment->volume, &status);
	for (unsigned int i = 0; i < status.path_count; i++)
		has_unproved_path |= status.paths[i].is_unproved && !status.paths[i].discovered;
	if (has_unproved_path)
		warnings[count++] = "this disk reports an identity that other disks may share, so "
				    "its other portals are kept for failover until a write or "
				    "--exclusive proves that they lead to it; be sure that they "
				    "do, and give the LUN a unique serial number on the target";
	else if (status.info.weak_identity && attachment->frontend)
		warnings[count++] =
			"this disk reports an identity that other disks may share, so one swapped "
			"in could go unnoticed; give the LUN a unique serial number on the target";
	if (status.reservation == RESERVATION_HELD && !status.reservation_persists)
		warnings[count++] = status.strict_fencing ? "the target cannot keep a reservation "
							    "through its own restart (APTPL), "
							    "so this volume will fail then"
							  : "the target cannot keep a reservation "
							    "through its own restart (APTPL), "
							    "so a host that was evicted could then "
							    "write again; give every host "
							    "--strict-fencing";
	if (status.awaiting_fence && status.state == VOLUME_WAITING)
		warnings[count++] =
			"writes wait, since an earlier writer cannot be fenced for certain; "
			"`iser-attach events` or the log has the remedy";
	else if (status.strict_fencing && !status.info.read_only &&
		 !disk_fencing_traits(&status.info).reset_drains)
		warnings[count++] = "nothing is known to fence this kind of target, so with "
				    "--strict-fencing a crash or a lost write stops all writes";
	if (attachment->config.exposes_client_memory)
		warnings[count++] = "with --expose-client-memory the target can read and change "
				    "all of the client's memory; leave it out unless you trust the "
				    "target as you do this host";
	return count;
}

int attachment_rescan(struct attachment *attachment, struct fault *fault)
{
	struct volume_info info;

	pthread_mutex_lock(&attachment->recording);

	int error = volume_rescan(attachment->volume, fault);

	pthread_mutex_unlock(&attachment->recording);
	if (error)
		return error;
	volume_get_info(attachment->volume, &info);
	attachment_check_for_changes(attachment);
	pthread_mutex_lock(&attachment->lock);
	helper_await(attachment, RESIZE_WAIT_MS);
	if (attachment->shown_bytes < info.size_bytes)
		error = fault_set(
			fault, FAULT_IO, "the LUN has grown, but %s has not: %s", attachment->path,
			attachment->growth_fault.kind
				? attachment->growth_fault.text
				: "it is waiting for I/O, or for the state directory; see "
				  "the daemon's log");
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

uint64_t attachment_stuck_size(struct attachment *attachment)
{
	pthread_mutex_lock(&attachment->lock);

	uint64_t bytes = attachment->growth_fault.kind ? attachment->shown_bytes : 0;

	pthread_mutex_unlock(&attachment->lock);
	return bytes;
}

static int lock_out_within(struct attachment *attachment, uint64_t timeout_ms, struct fault *fault)
{
	int error = 0;

	pthread_mutex_lock(&attachment->lock);
	attachment->lock_out =
		attachment->lock_out == LOCK_OUT_GIVEN_UP ? LOCK_OUT_RUNNING : LOCK_OUT_WANTED;
	helper_wake(attachment);
	helper_await(attachment, timeout_ms);
	if (attachment->lock_out == LOCK_OUT_REFUSED)
		error = fault_copy(fault, &attachment->lock_out_fault);
	else if (attachment->lock_out != LOCK_OUT_HELD)
		error = fault_set(fault, FAULT_IO, "I/O on %s is still waiting for the target",
				  attachment->path);
	if (error)
		attachment->lock_out = attachment->lock_out == LOCK_OUT_RUNNING ? LOCK_OUT_GIVEN_UP
										: LOCK_OUT_NONE;
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

void attachment_let_in(struct attachment *attachment)
{
	attachment->frontend->ops->let_in(attachment->frontend);
	pthread_mutex_lock(&attachment->lock);
	attachment->lock_out = LOCK_OUT_NONE;
	helper_wake(attachment);
	pthread_mutex_unlock(&attachment->lock);
}

/* The target refuses such a host's writes and flushes for good, so waiting is of no use. */
static bool is_cut_off(struct volume *volume)
{
	struct reservation_report report;
	struct volume_status status;
	struct fault ignored;

	volume_get_status(volume, &status);
	if (status.reservation != RESERVATION_NONE || status.state > VOLUME_DEGRADED)
		return status.reservation == RESERVATION_LOST;
	return !volume_read_reservation(volume, LOOK_MS, &report, &ignored) && report.is_held;
}

int attachment_quiesce(struct attachment *attachment, enum attachment_urgency urgency,
		       struct fault *fault)
{
	struct volume_status status;

	if (urgency == ATTACHMENT_HURRIED)
		attachment_end_snapshot(attachment);
	if (attachment_refuse_for_snapshot(attachment, fault))
		return fault_copy(fault, fault);
	if (urgency != ATTACHMENT_HURRIED)
		volume_confirm_reservation(attachment->volume);
	volume_get_status(attachment->volume, &status);

	/* With no path there is little to wait for, though one may be about to come up. */
	bool has_path = status.state == VOLUME_UP || status.state == VOLUME_DEGRADED;
	uint64_t timeout_ms = urgency == ATTACHMENT_HURRIED ? HURRIED_STEP_MS
			      : has_path		    ? PATIENT_STEP_MS
							    : PATHLESS_STEP_MS;
	int error = lock_out_within(attachment, timeout_ms, fault);

	if (error && fault->kind == FAULT_IN_USE)
		return error;
	if (error)
		return is_cut_off(attachment->volume) ? 0 : error;
	if (status.info.read_only || status.reservation == RESERVATION_LOST ||
	    !volume_flush(attachment->volume, timeout_ms, fault) || is_cut_off(attachment->volume))
		return 0;
	attachment_let_in(attachment);
	fault_set(fault, FAULT_IO, "cannot flush: %s", fault->text);
	return ATTACHMENT_NOT_FLUSHED;
}

static bool stop_helper(struct attachment *attachment, uint64_t timeout_ms)
{
	pthread_mutex_lock(&attachment->lock);
	attachment->closing = true;

	bool stopped = helper_await(attachment, timeout_ms);

	pthread_mutex_unlock(&attachment->lock);
	return stopped;
}

static void close_as(struct attachment *attachment, enum frontend_stopping how)
{
	attachment_end_snapshot(attachment);
	if (attachment->frontend)
		device_names_remove(&attachment->names, how == FRONTEND_REPLACE);
	if (!stop_helper(attachment, 0)) {
		/* The helper waits on I/O, which this ends. */
		volume_abandon(attachment->volume);
		while (!stop_helper(attachment, CLOSE_WAIT_MS))
			log_error(attachment->name, "the kernel has not let go of %s",
				  attachment->path);
	}
	if (attachment->frontend)
		attachment->frontend->ops->stop(attachment->frontend, how);
	volume_close(attachment->volume, VOLUME_RELEASE);
	attachment_free(attachment);
}

void attachment_close(struct attachment *attachment)
{
	close_as(attachment, FRONTEND_REMOVE);
}

void attachment_close_for(struct attachment *attachment, const struct attach_options *next)
{
	const struct frontend_traits *now = attachment->names.frontend;
	const struct frontend_traits *then = frontend_traits(next->frontend);
	bool keeps_path =
		now->location == then->location && !strcmp(attachment->location, next->location);

	close_as(attachment, keeps_path ? FRONTEND_REPLACE : FRONTEND_REMOVE);
}

int attachment_check_path(const struct attachment *attachment, struct fault *fault)
{
	if (attachment->names.frontend->location != LOCATION_SOCKET ||
	    access(attachment->location, F_OK) == 0 || errno != ENOENT)
		return 0;
	return fault_set(
		fault, FAULT_IO,
		"%s has been removed, so no client can connect; `iser-attach restart` makes "
		"it again",
		attachment->location);
}

void attachment_free_link(const char *name)
{
	device_names_free_link(name);
}

bool attachment_hand_over(struct attachment *attachment)
{
	attachment_end_snapshot(attachment);
	/* Ending the helper's I/O would fail it. The next process recovers as from a crash. */
	if (!stop_helper(attachment, HAND_OVER_WAIT_MS))
		return false;
	attachment->frontend->ops->stop(attachment->frontend, FRONTEND_HAND_OVER);
	attachment_record_or_log(attachment);
	volume_close(attachment->volume, VOLUME_HAND_OVER);
	attachment_free(attachment);
	return true;
}
