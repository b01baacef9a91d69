/* Single reservation commands that a volume sends itself, on a link that leads to its disk. */
#include "queue_private.h"

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct errand *errand = queue->errand;
	struct scsi_sense sense;
	enum scsi_verdict verdict = result ? scsi_result_judge(result, &sense) : SCSI_TRY_AGAIN;

	queue_task_ended(queue, task, result);
	if (verdict == SCSI_ATTENTION)
		validation_attention(queue, task->link, sense.code);
	if (errand) {
		errand->verdict = verdict;
		errand->answer_bytes = verdict == SCSI_SUCCEEDED ? result->transferred_bytes : 0;
		memcpy(errand->answer, task->command.buffer, errand->answer_bytes);
		if (result)
			scsi_result_describe(result, errand->words);
	}
	arena_put(pool_scratch(queue->pool), task->command.buffer, SCSI_ANSWER_BYTES);
	queue->errand = NULL;
	queue->has_errand = false;
	if (errand)
		errand->done(errand);
}

static uint64_t links_for(const struct io_queue *queue, const struct errand *errand)
{
	uint64_t proved = queue->usable & links_of_paths(queue->proof.proved_paths);

	if (errand->link != ERRAND_ANY_LINK)
		return queue->trusted & LINK_BIT(errand->link);
	return proved ? proved : queue->usable;
}

bool queue_send_errand(struct io_queue *queue, struct errand *errand)
{
	struct arena_account *scratch = pool_scratch(queue->pool);
	uint64_t links = links_for(queue, errand);

	if (queue->has_errand || queue->life != LIFE_OPEN || queue->fence.reset != RESET_NONE ||
	    !links)
		return false;

	uint8_t *buffer = arena_get(scratch, SCSI_ANSWER_BYTES, NULL);
	struct connection_task *task = buffer ? queue_take_task(queue, links) : NULL;

	if (!task) {
		if (buffer)
			arena_put(scratch, buffer, SCSI_ANSWER_BYTES);
		return false;
	}
	if (errand->is_question)
		scsi_build_reserve_in(&task->command, errand->question, buffer);
	else
		scsi_build_reserve_out(&task->command, errand->order, errand->key,
				       errand->action_key, buffer);
	if (errand->persists)
		scsi_build_persist_reservations(&task->command);
	task->done = on_answer;
	task->context = queue;
	errand->link = task->link;
	queue->errand = errand;
	queue->has_errand = true;
	queue_send(queue, task);
	return true;
}

void queue_forget_errand(struct io_queue *queue)
{
	queue->errand = NULL;
}
