/* The order and the bounds of an attachment's steps, over a scripted disk and front end. */
#include "attachment/attachment.h"

#include <criterion/criterion.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "frontend.h"

static struct {
	char trace[256];
	struct volume_status status;
	struct volume_hooks hooks;
	struct frontend frontend;
	atomic_bool is_evicted;
	bool start_fails, record_fails, flush_fails, lock_out_waits, is_anothers;
	sem_t io_ended;
	sem_t was_let_in;
} script;

static struct attachment *attachment;
static struct fault fault;

static void trace(const char *step)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);

	size_t length = strlen(script.trace);

	text_format(script.trace + length, sizeof(script.trace) - length, length ? " %s" : "%s",
		    step);
	pthread_mutex_unlock(&lock);
}

static int step(const char *name, bool fails, struct fault *cause)
{
	trace(name);
	return fails ? fault_set(cause, FAULT_IO, "no %s", name) : 0;
}

#define WRAPPED(name) __typeof__(name) __wrap_##name

WRAPPED(volume_open);
WRAPPED(volume_close);
WRAPPED(volume_queues);
WRAPPED(volume_queue_count);
WRAPPED(volume_get_info);
WRAPPED(volume_get_status);
WRAPPED(volume_get_takeover);
WRAPPED(engine_config);
WRAPPED(volume_flush);
WRAPPED(volume_rescan);
WRAPPED(volume_abandon);
WRAPPED(volume_get_known_paths);
WRAPPED(volume_watch_secrets);
WRAPPED(volume_read_reservation);

int __wrap_volume_open(struct engine *engine, const struct volume_options *options,
		       const struct volume_hooks *hooks, struct volume **volume,
		       struct fault *cause)
{
	script.hooks = *hooks;
	return 0;
}

void __wrap_volume_close(struct volume *volume, enum volume_closing how)
{
	trace(how == VOLUME_RELEASE ? "release" : "keep");
}

const struct volume_queue *__wrap_volume_queues(const struct volume *volume)
{
	return NULL;
}

unsigned int __wrap_volume_queue_count(const struct volume *volume)
{
	return 0;
}

void __wrap_volume_get_info(struct volume *volume, struct volume_info *info)
{
	*info = script.status.info;
}

void __wrap_volume_get_status(struct volume *volume, struct volume_status *status)
{
	*status = script.status;
}

void __wrap_volume_get_takeover(struct volume *volume, struct volume_takeover *takeover)
{
	*takeover = (struct volume_takeover){ script.status.info, .sessions_key = "key",
					      .is_evicted = script.is_evicted };
}

const struct engine_config *__wrap_engine_config(const struct engine *engine)
{
	static const struct engine_config of_a_daemon = { "state", "runtime", .is_daemon = true };

	return &of_a_daemon;
}

int __wrap_volume_flush(struct volume *volume, uint64_t timeout_ms, struct fault *cause)
{
	return step("flush", script.flush_fails, cause);
}

int __wrap_volume_rescan(struct volume *volume, struct fault *cause)
{
	script.status.info.size_bytes += 512;
	script.hooks.event(script.hooks.context, VOLUME_EVENT_SIZE, "it grew");
	return 0;
}

void __wrap_volume_abandon(struct volume *volume)
{
	trace("abandon");
	sem_post(&script.io_ended);
}

void __wrap_volume_get_known_paths(struct volume *volume, struct known_paths *known)
{
	*known = (struct known_paths){ 0 };
}

void __wrap_volume_watch_secrets(struct volume *volume, const char *our_file,
				 const char *targets_file)
{
}

int __wrap_volume_read_reservation(struct volume *volume, uint64_t timeout_ms,
				   struct reservation_report *report, struct fault *cause)
{
	*report = (struct reservation_report){ .is_held = script.is_anothers };
	return 0;
}

static int fake_start(const struct frontend_config *config, struct frontend **frontend,
		      struct fault *cause)
{
	*frontend = &script.frontend;
	return step("start", script.start_fails, cause);
}

static int fake_lock_out(struct frontend *frontend, struct fault *cause)
{
	trace("claim");
	return script.lock_out_waits ? sem_wait(&script.io_ended) : 0;
}

static void fake_let_in(struct frontend *frontend)
{
	trace("unclaim");
	sem_post(&script.was_let_in);
}

static int fake_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *cause)
{
	return step("resize", false, cause);
}

static void fake_stop(struct frontend *frontend, enum frontend_stopping how)
{
	trace(how == FRONTEND_REMOVE ? "remove" : "leave");
}

/* Defined here, the real one is never taken from the archive. */
const struct frontend_ops frontend_nbd_socket = {
	.start = fake_start,
	.lock_out = fake_lock_out,
	.let_in = fake_let_in,
	.resize = fake_resize,
	.stop = fake_stop,
};

static int fake_record(void *context, const char *identifier,
		       const struct volume_takeover *takeover, struct fault *cause)
{
	return step("record", script.record_fails, cause);
}

static int attach(bool resume)
{
	static struct attach_options options = { .name = "db",
						 .has_lun = true,
						 .frontend = FRONTEND_SOCKET };
	const struct attachment_hooks hooks = { .record = fake_record };
	const struct volume_takeover earlier = { script.status.info, .sessions_key = "key" };
	const struct attachment_takeover takeover = { &earlier, "earlier", "" };

	sem_init(&script.io_ended, 0, 0);
	sem_init(&script.was_let_in, 0, 0);
	script.frontend.ops = &frontend_nbd_socket;
	return attachment_open(NULL, &options, &hooks, resume ? &takeover : NULL, &attachment,
			       &fault);
}

TestSuite(attachment, .timeout = 60);

Test(attachment, it_is_recorded_before_it_shows_and_flushed_before_it_goes)
{
	cr_assert_eq(attach(false), 0);
	cr_assert_eq(attachment_rescan(attachment, &fault), 0);
	cr_assert_eq(attachment_quiesce(attachment, ATTACHMENT_PATIENT, &fault), 0);
	attachment_close(attachment);
	cr_assert_str_eq(script.trace, "record start record resize claim flush remove release");
}

Test(attachment, what_cannot_be_recorded_never_shows)
{
	script.record_fails = true;
	cr_assert_neq(attach(false), 0);
	cr_assert_str_eq(script.trace, "record release");
}

Test(attachment, growth_that_cannot_be_recorded_is_not_applied)
{
	cr_assert_eq(attach(false), 0);
	script.record_fails = true;
	cr_assert_neq(attachment_rescan(attachment, &fault), 0);
	cr_assert_null(strstr(script.trace, "resize"));
}

Test(attachment, a_failed_take_over_keeps_the_reservation)
{
	script.start_fails = true;
	cr_assert_neq(attach(true), 0);
	cr_assert_str_eq(script.trace, "start keep");
}

Test(attachment, an_eviction_is_recorded_by_the_time_of_a_hand_over)
{
	cr_assert_eq(attach(true), 0);
	script.is_evicted = true;
	cr_assert(attachment_hand_over(attachment));
	cr_assert_str_eq(script.trace, "start leave record keep");
}

Test(attachment, a_failed_flush_lets_users_back_in)
{
	script.flush_fails = true;
	cr_assert_eq(attach(false), 0);
	cr_assert_eq(attachment_quiesce(attachment, ATTACHMENT_PATIENT, &fault),
		     ATTACHMENT_NOT_FLUSHED);
	cr_assert(attachment_hand_over(attachment));
	cr_assert_str_eq(script.trace, "record start claim flush unclaim leave keep");
}

Test(attachment, a_flush_that_another_hosts_reservation_refuses_is_not_waited_for)
{
	script.flush_fails = script.is_anothers = true;
	cr_assert_eq(attach(false), 0);
	cr_assert_eq(attachment_quiesce(attachment, ATTACHMENT_PATIENT, &fault), 0);
	attachment_close(attachment);
	cr_assert_str_eq(script.trace, "record start claim flush remove release");
}

static void give_up_on_a_lock_out(void)
{
	script.lock_out_waits = true;
	cr_assert_eq(attach(false), 0);
	cr_assert_eq(attachment_quiesce(attachment, ATTACHMENT_HURRIED, &fault), -EIO);
}

Test(attachment, a_lock_out_that_ends_too_late_is_undone)
{
	give_up_on_a_lock_out();
	sem_post(&script.io_ended);
	sem_wait(&script.was_let_in);
	cr_assert_str_eq(script.trace, "record start claim unclaim");
}

Test(attachment, only_closing_fails_the_io_that_a_lock_out_waits_on)
{
	give_up_on_a_lock_out();
	cr_assert_not(attachment_hand_over(attachment));
	cr_assert_str_eq(script.trace, "record start claim");
	attachment_close(attachment);
	cr_assert_str_eq(script.trace, "record start claim abandon unclaim remove release");
}
