/* One LUN, logged in to and visible on this host: opening, growing, and bounded closing. */
#include "daemon/attachment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "device_links.h"
#include "threads.h"

#define IDENTIFIER_PREFIX "iser-attach-"
#define PATIENT_STEP_MS 30000
#define PATHLESS_STEP_MS 5000
#define HURRIED_STEP_MS 2000
#define RESIZE_WAIT_MS 10000
#define CLOSE_WAIT_MS 10000
#define HAND_OVER_WAIT_MS 500

/*
 * A front end's claim() and resize() wait on I/O, which in an outage has no end. So they run on a
 * helper thread, one at a time, and whoever wants the result waits for it with a deadline.
 */
enum claim_state {
	CLAIM_NONE,
	CLAIM_WANTED,
	CLAIM_RUNNING,
	CLAIM_GIVEN_UP, /* still running, and to be undone */
	CLAIM_HELD,
	CLAIM_REFUSED,
};

struct attachment {
	char name[VOLUME_NAME_SIZE];
	char identifier[ATTACHMENT_IDENTIFIER_SIZE];
	char *location;
	char *path;
	struct attachment_hooks hooks;
	struct disk *disk;
	struct frontend_config config;
	struct device_links links;

	/* Guards what follows. Never held across a call that blocks, since a worker takes it. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct frontend *frontend;
	bool helper_running;
	bool closing;
	bool may_have_grown;
	uint64_t shown_bytes;
	enum claim_state claim;
	struct fault claim_fault;
};

static const struct frontend_ops *const frontends[] = {
	[FRONTEND_NBD] = &frontend_nbd_device,
	[FRONTEND_UBLK] = &frontend_ublk_device,
	[FRONTEND_FUSE] = &frontend_fuse_file,
	[FRONTEND_SOCKET] = &frontend_nbd_socket,
};

static int record(struct attachment *attachment, const struct volume_info *info,
		  struct fault *fault)
{
	const struct attachment_hooks *hooks = &attachment->hooks;

	return hooks->record ? hooks->record(hooks->context, attachment->identifier, info, fault)
			     : 0;
}

/* Called and returns with the lock held, like the next. */
static void apply_growth(struct attachment *attachment)
{
	struct frontend *frontend = attachment->frontend;
	uint64_t shown_bytes = attachment->shown_bytes;
	struct volume_info info;
	struct fault fault;

	attachment->may_have_grown = false;
	pthread_mutex_unlock(&attachment->lock);
	disk_get_info(attachment->disk, &info);
	if (info.size_bytes > shown_bytes) {
		if (!record(attachment, &info, &fault) &&
		    !frontend->ops->resize(frontend, info.size_bytes, &fault))
			shown_bytes = info.size_bytes;
		else
			log_error(attachment->name, "cannot grow %s: %s", attachment->path,
				  fault.text);
	}
	pthread_mutex_lock(&attachment->lock);
	attachment->shown_bytes = shown_bytes;
}

static void apply_claim(struct attachment *attachment)
{
	struct frontend *frontend = attachment->frontend;
	struct fault fault = { 0 };

	attachment->claim = CLAIM_RUNNING;
	pthread_mutex_unlock(&attachment->lock);

	int error = frontend->ops->claim(frontend, &fault);

	pthread_mutex_lock(&attachment->lock);
	if (attachment->claim == CLAIM_RUNNING) {
		attachment->claim = error ? CLAIM_REFUSED : CLAIM_HELD;
		attachment->claim_fault = fault;
		return;
	}
	attachment->claim = CLAIM_NONE;
	pthread_mutex_unlock(&attachment->lock);
	if (!error)
		frontend->ops->unclaim(frontend);
	pthread_mutex_lock(&attachment->lock);
}

static bool has_helper_work(const struct attachment *attachment)
{
	return attachment->frontend && !attachment->closing &&
	       (attachment->claim == CLAIM_WANTED ||
		(attachment->may_have_grown && attachment->claim != CLAIM_HELD));
}

static void *run_helper(void *argument)
{
	struct attachment *attachment = argument;

	pthread_mutex_lock(&attachment->lock);
	while (has_helper_work(attachment)) {
		if (attachment->claim == CLAIM_WANTED)
			apply_claim(attachment);
		else
			apply_growth(attachment);
		pthread_cond_broadcast(&attachment->changed);
	}
	attachment->helper_running = false;
	pthread_cond_broadcast(&attachment->changed);
	pthread_mutex_unlock(&attachment->lock);
	return NULL;
}

/* With the lock held. */
static void wake_helper(struct attachment *attachment)
{
	if (attachment->helper_running || !has_helper_work(attachment))
		return;

	int error = thread_start_detached("frontend", run_helper, attachment);

	if (error)
		log_error(attachment->name, "cannot start a thread: %s", strerror(-error));
	attachment->helper_running = !error;
}

/* With the lock held. Returns false if the helper is still at work. */
static bool await_helper(struct attachment *attachment, uint64_t timeout_ms)
{
	uint64_t deadline_ns = deadline_in(timeout_ms);

	while (attachment->helper_running &&
	       condition_wait(&attachment->changed, &attachment->lock, deadline_ns))
		continue;
	return !attachment->helper_running;
}

static void check_for_growth(struct attachment *attachment)
{
	pthread_mutex_lock(&attachment->lock);
	attachment->may_have_grown = true;
	wake_helper(attachment);
	pthread_mutex_unlock(&attachment->lock);
}

static void on_disk_event(void *context, enum volume_event_kind kind, const char *message)
{
	struct attachment *attachment = context;

	if (kind == VOLUME_EVENT_SIZE)
		check_for_growth(attachment);
	if (attachment->hooks.event)
		attachment->hooks.event(attachment->hooks.context, kind, message);
}

static void attachment_free(struct attachment *attachment)
{
	pthread_cond_destroy(&attachment->changed);
	pthread_mutex_destroy(&attachment->lock);
	free(attachment->location);
	free(attachment->path);
	free(attachment);
}

static struct attachment *attachment_new(const struct attach_options *options,
					 const struct attachment_hooks *hooks)
{
	struct attachment *attachment = calloc(1, sizeof(*attachment));
	uint64_t random;

	if (!attachment)
		return NULL;
	pthread_mutex_init(&attachment->lock, NULL);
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
	arc4random_buf(&random, sizeof(random));
	if (attachment->hooks.resume)
		text_copy(attachment->identifier, ATTACHMENT_IDENTIFIER_SIZE,
			  attachment->hooks.identifier);
	else
		text_format(attachment->identifier, ATTACHMENT_IDENTIFIER_SIZE,
			    IDENTIFIER_PREFIX "%016" PRIx64, random);
	attachment->links = (struct device_links){
		.name = attachment->name,
		.identifier = attachment->identifier,
		.info = &attachment->config.info,
		.frontend = options->frontend,
	};
	return attachment;
}

static void configure_frontend(struct attachment *attachment, const struct attach_options *options)
{
	const struct attachment_hooks *hooks = &attachment->hooks;

	attachment->config = (struct frontend_config){
		.name = attachment->name,
		.identifier = attachment->identifier,
		.location = attachment->location,
		.queues = disk_queues(attachment->disk),
		.queue_count = disk_queue_count(attachment->disk),
		.owner = options->owner,
		.group = options->group,
		.mode = options->mode,
		.resume = hooks->resume != NULL,
		.previous_path =
			hooks->resume && *hooks->previous_path ? hooks->previous_path : NULL,
	};
	disk_get_info(attachment->disk, &attachment->config.info);
}

static int start_frontend(struct attachment *attachment, const struct attach_options *options,
			  struct fault *fault)
{
	const struct volume_info *info = &attachment->config.info;
	struct frontend *frontend;

	configure_frontend(attachment, options);

	int error = record(attachment, info, fault);

	if (error)
		return error;
	device_links_prepare(&attachment->links);
	error = frontends[options->frontend]->start(&attachment->config, &frontend, fault);
	if (error)
		return error;
	text_copy(attachment->path, PATH_MAX, frontend->path);
	device_links_add(&attachment->links, attachment->path);

	pthread_mutex_lock(&attachment->lock);
	attachment->frontend = frontend;
	attachment->shown_bytes = info->size_bytes;
	wake_helper(attachment);
	pthread_mutex_unlock(&attachment->lock);
	return 0;
}

int attachment_open(struct engine *engine, const struct attach_options *options,
		    const struct attachment_hooks *hooks, struct attachment **result,
		    struct fault *fault)
{
	struct attachment *attachment = attachment_new(options, hooks);

	if (!attachment)
		return fault_out_of_memory(fault);

	struct disk_hooks disk_hooks = {
		.name = attachment->name,
		.event = on_disk_event,
		.context = attachment,
		.check = attach_options_check_identity,
		.wanted = options,
		.resume = attachment->hooks.resume,
	};
	int error = disk_open(engine, &options->disk, &disk_hooks, &attachment->disk, fault);

	if (error)
		goto free_attachment;
	error = start_frontend(attachment, options, fault);
	if (error)
		goto close_disk;
	*result = attachment;
	return 0;

close_disk:
	/* After a failed take-over the device is still there, and waits for the next attempt. */
	if (!disk_hooks.resume)
		device_links_remove(&attachment->links);
	disk_close(attachment->disk, disk_hooks.resume ? DISK_HAND_OVER : DISK_RELEASE);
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
	return *attachment->links.link ? attachment->links.link : NULL;
}

struct disk *attachment_disk(const struct attachment *attachment)
{
	return attachment->disk;
}

const char *attachment_warning(const struct attachment *attachment)
{
	if (!attachment->config.info.weak_identity)
		return NULL;
	return "this disk reports an identity that other disks may share, so one swapped in could "
	       "go unnoticed and only the portals that you name are used; give the LUN a unique "
	       "serial number on the target";
}

int attachment_rescan(struct attachment *attachment, struct fault *fault)
{
	struct volume_info info;
	int error = disk_rescan(attachment->disk, fault);

	if (error)
		return error;
	disk_get_info(attachment->disk, &info);
	check_for_growth(attachment);
	pthread_mutex_lock(&attachment->lock);
	await_helper(attachment, RESIZE_WAIT_MS);
	if (attachment->shown_bytes < info.size_bytes)
		error = fault_set(fault, FAULT_IO,
				  "the LUN has grown, but %s has not yet; see the daemon's log",
				  attachment->path);
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

static int claim_within(struct attachment *attachment, uint64_t timeout_ms, struct fault *fault)
{
	int error = 0;

	pthread_mutex_lock(&attachment->lock);
	attachment->claim = attachment->claim == CLAIM_GIVEN_UP ? CLAIM_RUNNING : CLAIM_WANTED;
	wake_helper(attachment);
	await_helper(attachment, timeout_ms);
	if (attachment->claim == CLAIM_REFUSED)
		error = fault_copy(fault, &attachment->claim_fault);
	else if (attachment->claim != CLAIM_HELD)
		error = fault_set(fault, FAULT_IO, "I/O on %s is still waiting for the target",
				  attachment->path);
	if (error)
		attachment->claim =
			attachment->claim == CLAIM_RUNNING ? CLAIM_GIVEN_UP : CLAIM_NONE;
	pthread_mutex_unlock(&attachment->lock);
	return error;
}

static void unclaim(struct attachment *attachment)
{
	attachment->frontend->ops->unclaim(attachment->frontend);
	pthread_mutex_lock(&attachment->lock);
	attachment->claim = CLAIM_NONE;
	wake_helper(attachment);
	pthread_mutex_unlock(&attachment->lock);
}

int attachment_quiesce(struct attachment *attachment, enum attachment_urgency urgency,
		       struct fault *fault)
{
	struct volume_status status;

	disk_get_status(attachment->disk, &status);

	/* With no path there is little to wait for, though one may be about to come up. */
	bool has_path = status.state == VOLUME_UP || status.state == VOLUME_DEGRADED;
	uint64_t timeout_ms = urgency == ATTACHMENT_HURRIED ? HURRIED_STEP_MS
			      : has_path		    ? PATIENT_STEP_MS
							    : PATHLESS_STEP_MS;
	int error = claim_within(attachment, timeout_ms, fault);

	/* The target refuses a flush from a host that has lost the reservation, now and later. */
	if (error || status.info.read_only || status.reservation == RESERVATION_LOST)
		return error;
	error = disk_flush(attachment->disk, timeout_ms, fault);
	if (!error)
		return 0;
	unclaim(attachment);
	fault_set(fault, FAULT_IO, "cannot flush: %s", fault->text);
	return ATTACHMENT_NOT_FLUSHED;
}

static bool stop_helper(struct attachment *attachment, uint64_t timeout_ms)
{
	pthread_mutex_lock(&attachment->lock);
	attachment->closing = true;

	bool stopped = await_helper(attachment, timeout_ms);

	pthread_mutex_unlock(&attachment->lock);
	return stopped;
}

void attachment_close(struct attachment *attachment)
{
	device_links_remove(&attachment->links);
	if (!stop_helper(attachment, 0)) {
		/* The helper waits on I/O, which this ends. */
		disk_abandon(attachment->disk);
		while (!stop_helper(attachment, CLOSE_WAIT_MS))
			log_error(attachment->name, "the kernel has not let go of %s",
				  attachment->path);
	}
	attachment->frontend->ops->stop(attachment->frontend, FRONTEND_REMOVE);
	disk_close(attachment->disk, DISK_RELEASE);
	attachment_free(attachment);
}

bool attachment_hand_over(struct attachment *attachment)
{
	/* Ending the helper's I/O would fail it. The next process recovers as from a crash. */
	if (!stop_helper(attachment, HAND_OVER_WAIT_MS))
		return false;
	attachment->frontend->ops->stop(attachment->frontend, FRONTEND_HAND_OVER);
	disk_close(attachment->disk, DISK_HAND_OVER);
	attachment_free(attachment);
	return true;
}

int attachment_options_expand(struct engine *engine, const struct attach_options *options,
			      struct attach_options **result, size_t *result_count,
			      struct fault *fault)
{
	uint16_t *luns = NULL;
	size_t count = 1;
	int error = attach_options_need_target(options, fault);

	if (!error && !options->has_lun)
		error = engine_list_disks(engine, &options->disk.target, &luns, &count, fault);
	if (error)
		return error;

	struct attach_options *each = count ? calloc(count, sizeof(*each)) : NULL;

	if (!each) {
		free(luns);
		return count ? fault_out_of_memory(fault)
			     : fault_set(fault, FAULT_NOT_FOUND,
					 "%s shows no disk to %s; map a LUN to it on the target",
					 options->disk.target.iscsi.target_name,
					 options->disk.target.iscsi.initiator_name);
	}
	for (size_t i = 0; i < count && !error; i++) {
		each[i] = *options;
		if (luns)
			error = attach_options_select_lun(&each[i], luns[i], count > 1, fault);
	}
	free(luns);
	if (error) {
		attachment_options_free(each, count);
		return error;
	}
	*result = each;
	*result_count = count;
	return 0;
}

void attachment_options_free(struct attach_options *each, size_t count)
{
	if (each)
		explicit_bzero(each, count * sizeof(*each));
	free(each);
}
