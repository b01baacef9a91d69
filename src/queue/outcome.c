/* What a command's result means for its request: nothing, another try, or an error. */
#include <errno.h>
#include <inttypes.h>

#include "queue_private.h"

/* A request has this much to spend on tries, at the prices below, before it fails. */
#define RETRY_BUDGET 512
#define PRICE_BUSY 1 /* with the pauses, about four minutes */
#define PRICE_PATH 4
#define PRICE_ATTENTION 8
#define PRICE_INTERRUPTED 32
#define PRICE_MEDIUM 100 /* five more tries, as Linux gives it */
/* How long errors on the proved paths are borne before an unproved one is used. */
#define FAILOVER_AFTER_MS 1000
/* A connection asks after its peer this soon when a command is unanswered. */
#define FIRST_PING_MS 500

static const char *verb_of(const struct io_request *request)
{
	static const char *const verbs[] = {
		[IO_READ] = "read", [IO_WRITE] = "write", [IO_FLUSH] = "flush",
		[IO_TRIM] = "trim", [IO_ZERO] = "zero",	  [IO_MAP] = "map",
	};

	return verbs[request->op];
}

static void fail_request(struct connection_task *task, const struct scsi_result *result, int error)
{
	struct io_request *request = task->context;
	struct io_queue *queue = request->progress.queue;
	char words[SCSI_RESULT_TEXT_SIZE];

	if (request->error)
		return;
	request->error = error;
	fault_set(&queue->last_error, FAULT_IO, "cannot %s at byte %" PRIu64 ": %s",
		  verb_of(request), task->offset,
		  result ? scsi_result_describe(result, words)
			 : "the command was never answered, on one connection after another");
	queue_event(queue, VOLUME_EVENT_ALARM, "%s", queue->last_error.text);
}

static void redo(struct connection_task *task)
{
	struct io_progress *progress = &((struct io_request *)task->context)->progress;

	progress->cursor = MIN(progress->cursor, task->offset);
	progress->must_redo = true;
	progress->queue->stats.retries++;
}

static void retry(struct connection_task *task, const struct scsi_result *result, uint32_t price)
{
	struct io_progress *progress = &((struct io_request *)task->context)->progress;

	/* Commands that fail together are one try. */
	progress->retries += progress->must_redo ? 0 : price;
	if (progress->retries > RETRY_BUDGET)
		fail_request(task, result, -EIO);
	else
		redo(task);
}

void outcome_reword(struct connection_task *task, const struct scsi_result *result)
{
	retry(task, result, PRICE_PATH);
}

static bool has_unproved_path(const struct io_queue *queue, unsigned int path)
{
	return queue->validation.valid & ~queue->trusted & queue->named_links &
	       ~links_of_paths(queue->health.failing_paths | PATH_BIT(path));
}

/* Returns false if every path has failed the request. @is_lasting if no retry here would help. */
static bool try_another_path(struct connection_task *task, const struct scsi_result *result,
			     bool is_lasting)
{
	struct io_progress *progress = &((struct io_request *)task->context)->progress;
	struct io_queue *queue = progress->queue;
	unsigned int path = LINK_PATH(task->link);

	health_note_error(queue, task, result);
	progress->failed_paths |= PATH_BIT(path);
	if (is_lasting && has_unproved_path(queue, path))
		health_suspend(queue, path);
	if (!(queue->trusted & ~links_of_paths(progress->failed_paths)))
		return false;
	retry(task, result, PRICE_BUSY);
	return true;
}

bool outcome_try_elsewhere(struct connection_task *task, const struct scsi_result *result)
{
	return try_another_path(task, result, false);
}

/*
 * For an error that examining the LUN again should clear. A port may pass the examination and still
 * give the error.
 */
static void try_after_examination(struct connection_task *task, const struct scsi_result *result,
				  uint32_t price)
{
	struct io_progress *progress = &((struct io_request *)task->context)->progress;

	if (try_another_path(task, result, progress->retries > 2 * price))
		return;
	progress->failed_paths = 0;
	retry(task, result, price);
}

static void try_again(struct connection_task *task, const struct scsi_result *result,
		      uint32_t price)
{
	struct io_progress *progress = &((struct io_request *)task->context)->progress;
	uint64_t age_ns = progress->queue->scheduler->now_ns - progress->submitted_ns;
	bool has_lasted = progress->retries && age_ns >= FAILOVER_AFTER_MS * NS_PER_MS;

	if (try_another_path(task, result, has_lasted || progress->retries + price > RETRY_BUDGET))
		return;
	/* With no better path it is still used, but the volume is not called well. */
	if (has_lasted && price != PRICE_MEDIUM)
		health_suspend(progress->queue, LINK_PATH(task->link));
	progress->failed_paths = 0;
	requests_back_off(progress->queue);
	retry(task, result, price);
}

void outcome_give_up(struct connection_task *task, const struct scsi_result *result)
{
	struct io_request *request = task->context;
	struct scsi_sense sense;

	scsi_result_judge(result, &sense);
	/* A map can do without its answer, by calling the place data. */
	if (request->op != IO_MAP &&
	    !try_another_path(task, result, sense.key == SENSE_HARDWARE_ERROR))
		fail_request(task, result, -EIO);
}

static void try_later(struct connection_task *task, const struct scsi_result *result,
		      struct scsi_sense sense)
{
	struct io_queue *queue = ((struct io_request *)task->context)->progress.queue;
	unsigned int link = task->link;

	if (result->status == SCSI_TASK_SET_FULL && queue->link_in_flight[link]) {
		health_limit_depth(queue, link);
		retry(task, result, PRICE_BUSY);
		return;
	}
	if (sense.code == ASC_PORT_IN_TRANSITION &&
	    !(queue->health.failing_paths & PATH_BIT(LINK_PATH(link)))) {
		health_note_error(queue, task, result);
		health_suspend(queue, LINK_PATH(link));
		validation_recheck(queue, UINT64_MAX, false);
	}
	try_again(task, result, PRICE_BUSY);
}

static void record_loss(struct connection_task *task)
{
	struct io_request *request = task->context;
	struct io_queue *queue = request->progress.queue;
	const struct connection_tuning *pool = &pool_config(queue->pool)->tuning;
	uint64_t now_ns = queue->scheduler->now_ns;
	uint64_t noticing_ns = (FIRST_PING_MS + (uint64_t)pool->ping_timeout_ms) * NS_PER_MS;
	uint64_t age_ms = (now_ns - request->progress.submitted_ns) / NS_PER_MS;

	/* The outage began when the target fell silent, not when we noticed. */
	if (!queue->unanswered_since_ns)
		queue->unanswered_since_ns = now_ns - MIN(now_ns - task->sent_ns, noticing_ns);
	if (task->command.direction == SCSI_TO_TARGET) {
		request->progress.doubt_links |= LINK_BIT(task->link);
		fence_add_doubt(queue, LINK_BIT(task->link));
	}
	queue_changed(queue);
	/* A target that logs us in and never answers is no better than one that is away. */
	if (age_ms >= MAX(queue->shared->no_path_timeout_ms, pool->command_timeout_ms))
		fail_request(task, NULL, -EIO);
	else
		retry(task, NULL, PRICE_PATH);
}

void outcome_corrupt(struct connection_task *task, uint64_t lba, const char *cause)
{
	struct io_request *request = task->context;
	struct io_progress *progress = &request->progress;
	struct io_queue *queue = progress->queue;
	/* One request's commands that were sent before the first mismatch are the same try. */
	bool tries_again = !progress->was_corrupt || progress->must_redo;

	queue->stats.protection_errors++;
	fault_set(&queue->last_error, FAULT_IO, "cannot %s block %" PRIu64 ": %s", verb_of(request),
		  lba, cause);
	queue_event(queue, VOLUME_EVENT_PROTECTION, "%s%s", queue->last_error.text,
		    tries_again ? "; trying once more" : "");
	progress->was_corrupt = true;
	progress->failed_paths |= PATH_BIT(LINK_PATH(task->link));
	if (tries_again)
		redo(task);
	else if (!request->error)
		request->error = -EIO;
}

static inline void record_success(struct io_queue *queue, const struct connection_task *task)
{
	queue->pause_ms = 0;
	queue->stall_watch.answered_ns[LINK_PATH(task->link)] = queue->scheduler->now_ns;
	gate_note_answer(&queue->gate);
	if (queue->health.is_watchful)
		health_note_success(queue, task);
}

__attribute__((cold)) static enum scsi_verdict record_answer(struct connection_task *task,
							     const struct scsi_result *result)
{
	struct io_request *request = task->context;
	struct io_queue *queue = request->progress.queue;
	struct scsi_sense sense;
	enum scsi_verdict verdict = scsi_result_judge(result, &sense);

	/* A target may report what it could not store only once, so a second flush would pass. */
	if (request->progress.phase == PHASE_FLUSH && sense.key == SENSE_MEDIUM_ERROR &&
	    !sense.deferred) {
		fail_request(task, result, -EIO);
		return SCSI_FAILED;
	}
	switch (verdict) {
	case SCSI_SUCCEEDED:
		record_success(queue, task);
		break;
	case SCSI_ATTENTION:
		validation_attention(queue, task->link, sense.code);
		if (request->progress.retries)
			try_after_examination(task, result, PRICE_ATTENTION);
		else
			retry(task, result, PRICE_ATTENTION);
		break;
	case SCSI_TRY_LATER:
		try_later(task, result, sense);
		break;
	case SCSI_TRY_AGAIN:
		if (sense.code == ASC_START_REQUIRED)
			validation_recheck(queue, LINK_BIT(task->link), false);
		try_again(task, result,
			  sense.key == SENSE_MEDIUM_ERROR && !sense.deferred ? PRICE_MEDIUM
									     : PRICE_INTERRUPTED);
		break;
	case SCSI_OTHER_PORT:
	case SCSI_NO_LUN:
		validation_recheck(queue, UINT64_MAX, false);
		validation_recheck(queue, LINK_BIT(task->link), true);
		try_after_examination(task, result, PRICE_PATH);
		break;
	case SCSI_CONFLICT:
		if (queue->reservation.wish == RESERVE_NEVER) {
			fail_request(task, result, -EIO);
			break;
		}
		/* The examination finds out who has the LUN now. */
		reservation_turned_away(queue, task->link);
		validation_recheck(queue, LINK_BIT(task->link), true);
		retry(task, result, PRICE_INTERRUPTED);
		break;
	case SCSI_READ_ONLY:
		if (!outcome_try_elsewhere(task, result))
			fail_request(task, result, -EROFS);
		break;
	case SCSI_FULL:
		fail_request(task, result, -ENOSPC);
		break;
	case SCSI_FAILED:
		outcome_give_up(task, result);
		break;
	case SCSI_UNSUPPORTED:
	case SCSI_CORRUPT:
		break;
	}
	return verdict;
}

enum scsi_verdict outcome_record(struct connection_task *task, const struct scsi_result *result)
{
	if (!result) {
		record_loss(task);
		return SCSI_TRY_AGAIN;
	}
	if (result->status != SCSI_GOOD || result->target_failure)
		return record_answer(task, result);
	record_success(((struct io_request *)task->context)->progress.queue, task);
	return SCSI_SUCCEEDED;
}
