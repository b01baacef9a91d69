/* What a command's result means for its request: nothing, another try, or an error. */
#include <errno.h>
#include <inttypes.h>

#include "volume_private.h"

/* A request has this much to spend on tries, at the prices below, before it fails. */
#define RETRY_BUDGET 512
#define PRICE_BUSY 1 /* with the pauses, about four minutes */
#define PRICE_PATH 4
#define PRICE_ATTENTION 8
#define PRICE_INTERRUPTED 32
/* A connection asks after its peer this soon when a command is unanswered. */
#define FIRST_PING_MS 500

static const char *verb_of(const struct volume_request *request)
{
	static const char *const verbs[] = {
		[VOLUME_READ] = "read", [VOLUME_WRITE] = "write", [VOLUME_FLUSH] = "flush",
		[VOLUME_TRIM] = "trim", [VOLUME_ZERO] = "zero",	  [VOLUME_MAP] = "map",
	};

	return verbs[request->op];
}

void outcome_fail(struct connection_task *task, const struct scsi_result *result, int error)
{
	struct volume_request *request = task->context;
	struct volume *volume = request->progress.volume;
	char words[SCSI_RESULT_TEXT_SIZE];

	if (request->error)
		return;
	request->error = error;
	fault_set(&volume->last_error, FAULT_IO, "cannot %s at byte %" PRIu64 ": %s",
		  verb_of(request), task->offset,
		  result ? scsi_result_describe(result, words)
			 : "the command was never answered, on one connection after another");
	volume_event(volume, VOLUME_EVENT_ALARM, "%s", volume->last_error.text);
}

void outcome_redo(struct connection_task *task)
{
	struct volume_progress *progress = &((struct volume_request *)task->context)->progress;

	progress->cursor = MIN(progress->cursor, task->offset);
	progress->must_redo = true;
	progress->volume->stats.retries++;
}

static void retry(struct connection_task *task, const struct scsi_result *result, uint32_t price)
{
	struct volume_progress *progress = &((struct volume_request *)task->context)->progress;

	/* Commands that fail together are one try. */
	progress->retries += progress->must_redo ? 0 : price;
	if (progress->retries > RETRY_BUDGET)
		outcome_fail(task, result, -EIO);
	else
		outcome_redo(task);
}

static void record_loss(struct connection_task *task)
{
	struct volume_request *request = task->context;
	struct volume *volume = request->progress.volume;
	const struct pool_config *pool = pool_config(volume->pool);
	uint64_t now_ns = volume->scheduler->now_ns;
	uint64_t noticing_ns = (FIRST_PING_MS + (uint64_t)pool->ping_timeout_ms) * NS_PER_MS;
	uint64_t age_ms = (now_ns - request->progress.submitted_ns) / NS_PER_MS;

	/* The outage began when the target fell silent, not when we noticed. */
	if (!volume->unanswered_since_ns)
		volume->unanswered_since_ns = now_ns - MIN(now_ns - task->sent_ns, noticing_ns);
	if (task->command.direction == SCSI_TO_TARGET) {
		request->progress.doubt_links |= LINK_BIT(pool_task_link(task));
		fence_add_doubt(volume, LINK_BIT(pool_task_link(task)));
	}
	volume_changed(volume);
	/* A target that logs us in and never answers is no better than one that is away. */
	if (age_ms >= MAX(volume->config.no_path_timeout_ms, pool->command_timeout_ms))
		outcome_fail(task, NULL, -EIO);
	else
		retry(task, NULL, PRICE_PATH);
}

void outcome_corrupt(struct connection_task *task, uint64_t lba, const char *cause)
{
	struct volume_request *request = task->context;
	struct volume_progress *progress = &request->progress;
	struct volume *volume = progress->volume;
	/* One request's commands that were sent before the first mismatch are the same try. */
	bool tries_again = progress->avoid_path == NO_PATH_AVOIDED || progress->must_redo;

	volume->stats.protection_errors++;
	fault_set(&volume->last_error, FAULT_IO, "cannot %s block %" PRIu64 ": %s",
		  verb_of(request), lba, cause);
	volume_event(volume, VOLUME_EVENT_PROTECTION, "%s%s", volume->last_error.text,
		     tries_again ? "; trying once more" : "");
	progress->avoid_path = (uint8_t)LINK_PATH(pool_task_link(task));
	if (tries_again)
		outcome_redo(task);
	else if (!request->error)
		request->error = -EIO;
}

enum scsi_verdict outcome_record(struct connection_task *task, const struct scsi_result *result)
{
	struct volume *volume = ((struct volume_request *)task->context)->progress.volume;
	struct scsi_sense sense;

	if (!result) {
		record_loss(task);
		return SCSI_TRY_AGAIN;
	}

	enum scsi_verdict verdict = scsi_result_judge(result, &sense);

	switch (verdict) {
	case SCSI_SUCCEEDED:
		volume->pause_ms = 0;
		break;
	case SCSI_ATTENTION:
		admission_attention(volume, pool_task_link(task), sense.code);
		retry(task, result, PRICE_ATTENTION);
		break;
	case SCSI_TRY_LATER:
	case SCSI_TRY_AGAIN:
		queue_back_off(volume);
		retry(task, result, verdict == SCSI_TRY_LATER ? PRICE_BUSY : PRICE_INTERRUPTED);
		break;
	case SCSI_OTHER_PORT:
	case SCSI_NO_LUN:
		admission_recheck(volume, UINT64_MAX, false);
		admission_recheck(volume, LINK_BIT(pool_task_link(task)), true);
		retry(task, result, PRICE_PATH);
		break;
	case SCSI_CONFLICT:
		if (volume->config.reserve == RESERVE_NEVER) {
			outcome_fail(task, result, -EIO);
			break;
		}
		/* The examination finds out whether the LUN, or only this registration, is lost. */
		admission_recheck(volume, LINK_BIT(pool_task_link(task)), true);
		retry(task, result, PRICE_INTERRUPTED);
		break;
	case SCSI_READ_ONLY:
		outcome_fail(task, result, -EROFS);
		break;
	case SCSI_FULL:
		outcome_fail(task, result, -ENOSPC);
		break;
	case SCSI_FAILED:
		outcome_fail(task, result, -EIO);
		break;
	case SCSI_UNSUPPORTED:
	case SCSI_CORRUPT:
		break;
	}
	return verdict;
}
