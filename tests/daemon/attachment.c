/* The order and the bounds of an attachment's steps, over a scripted disk and front end. */
#include "daemon/attachment.h"

#include <criterion/criterion.h>
#include <semaphore.h>
#include <string.h>

#include "base/text.h"

static struct {
	char trace[256];
	struct volume_status status;
	struct disk_hooks hooks;
	struct frontend frontend;
	bool start_fails, record_fails, flush_fails, claim_waits;
	sem_t io_ended;
	sem_t unclaimed;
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

WRAPPED(disk_open);
WRAPPED(disk_close);
WRAPPED(disk_queues);
WRAPPED(disk_queue_count);
WRAPPED(disk_get_info);
WRAPPED(disk_get_status);
WRAPPED(disk_flush);
WRAPPED(disk_rescan);
WRAPPED(disk_abandon);

int __wrap_disk_open(struct engine *engine, const struct disk_options *options,
		     const struct disk_hooks *hooks, struct disk **disk, struct fault *cause)
{
	script.hooks = *hooks;
	return 0;
}

void __wrap_disk_close(struct disk *disk, enum disk_closing how)
{
	trace(how == DISK_RELEASE ? "release" : "keep");
}

const struct disk_queue *__wrap_disk_queues(const struct disk *disk)
{
	return NULL;
}

unsigned int __wrap_disk_queue_count(const struct disk *disk)
{
	return 0;
}

void __wrap_disk_get_info(struct disk *disk, struct volume_info *info)
{
	*info = script.status.info;
}

void __wrap_disk_get_status(struct disk *disk, struct volume_status *status)
{
	*status = script.status;
}

int __wrap_disk_flush(struct disk *disk, uint64_t timeout_ms, struct fault *cause)
{
	return step("flush", script.flush_fails, cause);
}

int __wrap_disk_rescan(struct disk *disk, struct fault *cause)
{
	script.status.info.size_bytes += 512;
	script.hooks.event(script.hooks.context, VOLUME_EVENT_SIZE, "it grew");
	return 0;
}

void __wrap_disk_abandon(struct disk *disk)
{
	trace("abandon");
	sem_post(&script.io_ended);
}

static int fake_start(const struct frontend_config *config, struct frontend **frontend,
		      struct fault *cause)
{
	*frontend = &script.frontend;
	return step("start", script.start_fails, cause);
}

static int fake_claim(struct frontend *frontend, struct fault *cause)
{
	trace("claim");
	return script.claim_waits ? sem_wait(&script.io_ended) : 0;
}

static void fake_unclaim(struct frontend *frontend)
{
	trace("unclaim");
	sem_post(&script.unclaimed);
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
	.claim = fake_claim,
	.unclaim = fake_unclaim,
	.resize = fake_resize,
	.stop = fake_stop,
};

static int fake_record(void *context, const char *identifier, const struct volume_info *info,
		       struct fault *cause)
{
	return step("record", script.record_fails, cause);
}

static int attach(bool resume)
{
	static struct attach_options options = { .name = "db", .frontend = FRONTEND_SOCKET };
	struct attachment_hooks hooks = {
		.record = fake_record,
		.resume = resume ? &script.status.info : NULL,
		.identifier = "earlier",
		.previous_path = "",
	};

	sem_init(&script.io_ended, 0, 0);
	sem_init(&script.unclaimed, 0, 0);
	script.frontend.ops = &frontend_nbd_socket;
	return attachment_open(NULL, &options, &hooks, &attachment, &fault);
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
	cr_assert_str_eq(script.trace, "record start keep");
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

static void give_up_on_a_claim(void)
{
	script.claim_waits = true;
	cr_assert_eq(attach(false), 0);
	cr_assert_eq(attachment_quiesce(attachment, ATTACHMENT_HURRIED, &fault), -EIO);
}

Test(attachment, a_claim_that_ends_too_late_is_undone)
{
	give_up_on_a_claim();
	sem_post(&script.io_ended);
	sem_wait(&script.unclaimed);
	cr_assert_str_eq(script.trace, "record start claim unclaim");
}

Test(attachment, only_closing_fails_the_io_that_a_claim_waits_on)
{
	give_up_on_a_claim();
	cr_assert_not(attachment_hand_over(attachment));
	cr_assert_str_eq(script.trace, "record start claim");
	attachment_close(attachment);
	cr_assert_str_eq(script.trace, "record start claim abandon unclaim remove release");
}
