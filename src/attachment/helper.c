/* An attachment's record, and the thread that makes its front end follow the volume. */
#include <string.h>

#include "attachment_private.h"
#include "base/log.h"

static bool is_recorded(const struct volume_takeover *recorded, const struct volume_takeover *now)
{
	return recorded->info.size_bytes == now->info.size_bytes &&
	       !strcmp(recorded->sessions_key, now->sessions_key) &&
	       recorded->queues == now->queues &&
	       recorded->reservation_key == now->reservation_key &&
	       recorded->reservation_persists == now->reservation_persists &&
	       recorded->proved_paths == now->proved_paths &&
	       recorded->disproved_paths == now->disproved_paths &&
	       recorded->is_evicted == now->is_evicted &&
	       recorded->has_lost_write == now->has_lost_write &&
	       recorded->info.read_only == now->info.read_only &&
	       recorded->slot_count == now->slot_count &&
	       !memcmp(recorded->slots, now->slots, now->slot_count) &&
	       recorded->reservation_is_changing == now->reservation_is_changing &&
	       recorded->has_previous_credentials == now->has_previous_credentials &&
	       (!now->has_previous_credentials ||
		credentials_equal(&recorded->previous_credentials, &now->previous_credentials)) &&
	       connection_options_equal(&recorded->connection, &now->connection) &&
	       access_options_equal(&recorded->access, &now->access);
}

int attachment_record(struct attachment *attachment, struct fault *fault)
{
	const struct attachment_hooks *hooks = &attachment->hooks;
	struct volume_takeover now;
	struct known_paths known;
	int error = 0;

	volume_get_takeover(attachment->volume, &now);
	volume_get_known_paths(attachment->volume, &known);
	path_verdicts_save(&attachment->verdicts, &known, attachment->name);
	if (hooks->record && !is_recorded(&attachment->recorded, &now))
		error = hooks->record(hooks->context, attachment->identifier, &now, fault);
	if (!error)
		attachment->recorded = now;
	explicit_bzero(&now, sizeof(now));
	return error;
}

void attachment_record_or_log(struct attachment *attachment)
{
	struct fault fault;

	pthread_mutex_lock(&attachment->recording);

	int error = attachment_record(attachment, &fault);

	pthread_mutex_unlock(&attachment->recording);
	if (error)
		log_error(attachment->name,
			  "cannot record its growth or state for the next daemon: %s", fault.text);
}

/* Called and returns with the lock held, like the next. */
static void apply_changes(struct attachment *attachment)
{
	struct frontend *frontend = attachment->frontend;
	uint64_t shown_bytes = attachment->shown_bytes;
	struct fault fault = { 0 };

	attachment->may_have_changed = false;
	pthread_mutex_unlock(&attachment->lock);
	attachment_record_or_log(attachment);
	pthread_mutex_lock(&attachment->recording);

	uint64_t size_bytes = attachment->recorded.info.size_bytes;

	pthread_mutex_unlock(&attachment->recording);

	int error =
		size_bytes > shown_bytes ? frontend->ops->resize(frontend, size_bytes, &fault) : 0;

	if (error && strcmp(fault.text, attachment->growth_fault.text) != 0)
		log_error(attachment->name, "cannot grow %s: %s", attachment->path, fault.text);
	pthread_mutex_lock(&attachment->lock);
	attachment->shown_bytes = error ? shown_bytes : size_bytes;
	attachment->growth_fault = error ? fault : (struct fault){ 0 };
}

static void apply_read_only(struct attachment *attachment)
{
	struct frontend *frontend = attachment->frontend;
	bool read_only = attachment->wants_read_only;
	struct fault fault = { 0 };

	pthread_mutex_unlock(&attachment->lock);

	int error = frontend->ops->set_read_only
			    ? frontend->ops->set_read_only(frontend, read_only, &fault)
			    : 0;

	pthread_mutex_lock(&attachment->lock);
	attachment->read_only_fault = fault;
	if (error)
		attachment->wants_read_only = attachment->shows_read_only;
	else
		attachment->shows_read_only = read_only;
}

static void apply_lock_out(struct attachment *attachment)
{
	struct frontend *frontend = attachment->frontend;
	struct fault fault = { 0 };

	attachment->lock_out = LOCK_OUT_RUNNING;
	pthread_mutex_unlock(&attachment->lock);

	int error = frontend->ops->lock_out(frontend, &fault);

	pthread_mutex_lock(&attachment->lock);
	if (attachment->lock_out == LOCK_OUT_RUNNING) {
		attachment->lock_out = error ? LOCK_OUT_REFUSED : LOCK_OUT_HELD;
		attachment->lock_out_fault = fault;
		return;
	}
	attachment->lock_out = LOCK_OUT_NONE;
	pthread_mutex_unlock(&attachment->lock);
	if (!error)
		frontend->ops->let_in(frontend);
	pthread_mutex_lock(&attachment->lock);
}

static bool has_helper_work(const struct attachment *attachment)
{
	return attachment->frontend && !attachment->closing &&
	       (attachment->lock_out == LOCK_OUT_WANTED ||
		attachment->wants_read_only != attachment->shows_read_only ||
		(attachment->may_have_changed && attachment->lock_out != LOCK_OUT_HELD));
}

static void *run_helper(void *argument)
{
	struct attachment *attachment = argument;

	pthread_mutex_lock(&attachment->lock);
	while (has_helper_work(attachment)) {
		if (attachment->lock_out == LOCK_OUT_WANTED)
			apply_lock_out(attachment);
		else if (attachment->wants_read_only != attachment->shows_read_only)
			apply_read_only(attachment);
		else
			apply_changes(attachment);
		pthread_cond_broadcast(&attachment->changed);
	}
	attachment->helper_running = false;
	pthread_cond_broadcast(&attachment->changed);
	pthread_mutex_unlock(&attachment->lock);
	return NULL;
}

/* With the lock held. */
void helper_wake(struct attachment *attachment)
{
	if (attachment->helper_running || !has_helper_work(attachment))
		return;

	int error = thread_start_detached("frontend", run_helper, attachment);

	if (error)
		log_error(attachment->name, "cannot start a thread: %s", strerror(-error));
	attachment->helper_running = !error;
}

/* With the lock held. Returns false if the helper is still at work. */
bool helper_await(struct attachment *attachment, uint64_t timeout_ms)
{
	uint64_t deadline_ns = deadline_in(timeout_ms);

	while (attachment->helper_running &&
	       condition_wait(&attachment->changed, &attachment->lock, deadline_ns))
		continue;
	return !attachment->helper_running;
}

void attachment_check_for_changes(struct attachment *attachment)
{
	pthread_mutex_lock(&attachment->lock);
	attachment->may_have_changed = true;
	helper_wake(attachment);
	pthread_mutex_unlock(&attachment->lock);
}

void attachment_on_volume_event(void *context, enum volume_event_kind kind, const char *message)
{
	struct attachment *attachment = context;

	if (kind == VOLUME_EVENT_SIZE || kind == VOLUME_EVENT_RESERVATION ||
	    kind == VOLUME_EVENT_PROOF || kind == VOLUME_EVENT_ALARM || kind == VOLUME_EVENT_PATH)
		attachment_check_for_changes(attachment);
	if (attachment->hooks.event)
		attachment->hooks.event(attachment->hooks.context, kind, message);
}
