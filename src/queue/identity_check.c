/*
 * A target may put another disk behind a LUN without a word to the sessions that use it. So a link
 * takes a write only if the LUN has lately shown it the right identity. Under load the next check
 * runs beside the writes, and only the first write after an idle spell has to wait for one.
 * It covers our reservation too, since istgt does not tell a holder that it was preempted.
 */
#include "base/text.h"
#include "queue_private.h"

#define PERIOD_NS (IDENTITY_WINDOW_MS * NS_PER_MS / 2)

bool identity_page(const struct io_queue *queue, unsigned int index, enum scsi_vpd_page *page)
{
	const struct volume_identity *identity = &queue->info.identity;

	*page = index ? SCSI_VPD_SERIAL : SCSI_VPD_DESIGNATORS;
	return index ? *identity->serial : *identity->designator;
}

bool identity_page_matches(const struct io_queue *queue, enum scsi_vpd_page page,
			   struct scsi_answer answer)
{
	struct volume_identity seen = queue->info.identity;
	struct scsi_disk disk = { 0 };

	scsi_parse_vpd(&disk, page, answer);
	if (page == SCSI_VPD_SERIAL)
		text_copy(seen.serial, sizeof(seen.serial), disk.serial);
	else
		text_copy(seen.designator, sizeof(seen.designator), disk.designator);
	return queue_has_identity(queue, &seen);
}

static void advance_period(struct identity_checks *checks, uint64_t now_ns)
{
	if (now_ns < checks->period_end_ns)
		return;

	bool is_next = now_ns < checks->period_end_ns + PERIOD_NS;

	checks->passed_before = is_next ? checks->passed_now : 0;
	checks->passed_now = checks->shown_now = 0;
	checks->period_end_ns = (is_next ? checks->period_end_ns : now_ns) + PERIOD_NS;
}

static uint64_t being_checked(const struct identity_checks *checks)
{
	return checks->unanswered[0] | checks->unanswered[1] | checks->unanswered[2];
}

static void pass(struct io_queue *queue, uint64_t links)
{
	advance_period(&queue->identity, queue->scheduler->now_ns);
	queue->identity.passed_now |= links & ~being_checked(&queue->identity);
}

static void note_questions(struct io_queue *queue, uint64_t links, unsigned int count)
{
	enum scsi_vpd_page page;

	for (unsigned int index = 0; index < count; index++) {
		if (index < IDENTITY_PAGES ? !identity_page(queue, index, &page)
					   : queue->reservation.state != RESERVATION_HELD)
			continue;
		queue->identity.unasked[index] |= links;
		queue->identity.unanswered[index] |= links;
	}
}

/* The identity may have been shown long before the reservation, and is then asked for again. */
static void take_right_answer(struct io_queue *queue, uint64_t link, unsigned int index)
{
	struct identity_checks *checks = &queue->identity;

	advance_period(checks, queue->scheduler->now_ns);
	if (index < IDENTITY_PAGES)
		checks->shown_now |= link;
	note_questions(queue, link & ~being_checked(checks) & ~checks->shown_now, IDENTITY_PAGES);
	pass(queue, link);
}

static bool is_right(const struct io_queue *queue, unsigned int index, struct scsi_answer answer)
{
	struct scsi_reservation found;
	enum scsi_vpd_page page;

	if (index == IDENTITY_PAGES)
		return scsi_parse_reservation(answer, &found) && found.is_held &&
		       found.key == queue->shared->reservation_key;
	identity_page(queue, index, &page);
	return identity_page_matches(queue, page, answer);
}

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct identity_checks *checks = &queue->identity;
	unsigned int link = task->link;
	struct scsi_sense sense;
	enum scsi_verdict verdict = result ? scsi_result_judge(result, &sense) : SCSI_FAILED;

	queue_task_ended(queue, task, result);
	if (verdict == SCSI_TRY_LATER || verdict == SCSI_ATTENTION) {
		checks->unasked[task->offset] |= LINK_BIT(link);
		if (verdict == SCSI_ATTENTION)
			validation_attention(queue, link, sense.code);
		requests_back_off(queue);
	} else {
		checks->unanswered[task->offset] &= ~LINK_BIT(link);
		if (verdict == SCSI_SUCCEEDED &&
		    is_right(queue, (unsigned int)task->offset,
			     (struct scsi_answer){ task->command.buffer,
						   result->transferred_bytes }))
			take_right_answer(queue, LINK_BIT(link), (unsigned int)task->offset);
		else if (result) /* The examination says what is wrong. */
			validation_recheck(queue, LINK_BIT(link), true);
	}
	arena_put(pool_scratch(queue->pool), task->command.buffer, SCSI_ANSWER_BYTES);
	pool_wait(queue->pool, &queue->client);
}

static void ask(struct io_queue *queue, unsigned int link, unsigned int index)
{
	struct arena_account *scratch = pool_scratch(queue->pool);
	uint8_t *buffer = arena_get(scratch, SCSI_ANSWER_BYTES, NULL);
	struct connection_task *task = buffer ? queue_take_task(queue, LINK_BIT(link)) : NULL;
	enum scsi_vpd_page page;

	if (!task) {
		if (buffer)
			arena_put(scratch, buffer, SCSI_ANSWER_BYTES);
		pool_wait(queue->pool, &queue->client);
		return;
	}
	if (index < IDENTITY_PAGES && identity_page(queue, index, &page))
		scsi_build_vpd(&task->command, page, buffer);
	else
		scsi_build_reserve_in(&task->command, SCSI_RESERVE_READ_RESERVATION, buffer);
	task->done = on_answer;
	task->context = queue;
	task->offset = index;
	queue->identity.unasked[index] &= ~LINK_BIT(link);
	queue_send(queue, task);
}

void identity_continue(struct io_queue *queue)
{
	for (unsigned int index = 0; index < IDENTITY_QUESTIONS && queue->life == LIFE_OPEN;
	     index++)
		for_each_link(link, queue->identity.unasked[index])
			ask(queue, (unsigned int)link, index);
}

static void start_checks(struct io_queue *queue, uint64_t links)
{
	note_questions(queue, links, IDENTITY_QUESTIONS);
	pass(queue, links); /* a disk with no identity has nothing to show */
	identity_continue(queue);
}

uint64_t identity_start_checks(struct io_queue *queue, uint64_t links)
{
	struct identity_checks *checks = &queue->identity;

	advance_period(&queue->identity, queue->scheduler->now_ns);
	if (links & ~checks->passed_now & ~being_checked(checks))
		start_checks(queue, links & ~checks->passed_now & ~being_checked(checks));
	return links & (checks->passed_now | checks->passed_before);
}

void identity_examined(struct io_queue *queue, unsigned int link, uint64_t started_ns)
{
	struct identity_checks *checks = &queue->identity;

	advance_period(checks, started_ns);
	checks->passed_now &= ~LINK_BIT(link);
	checks->passed_before &= ~LINK_BIT(link);
	if (started_ns + PERIOD_NS >= checks->period_end_ns)
		checks->passed_now |= LINK_BIT(link);
	else if (started_ns + 2 * PERIOD_NS >= checks->period_end_ns)
		checks->passed_before |= LINK_BIT(link);
}

void identity_link_lost(struct io_queue *queue, unsigned int link)
{
	for (unsigned int index = 0; index < IDENTITY_QUESTIONS; index++) {
		queue->identity.unasked[index] &= ~LINK_BIT(link);
		queue->identity.unanswered[index] &= ~LINK_BIT(link);
	}
}
