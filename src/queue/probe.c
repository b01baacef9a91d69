/* Reads that a queue makes for itself, into scratch memory, on links of its own choosing. */
#include <nettle/sha2.h>

#include "base/hash.h"
#include "queue_private.h"

bool probe_start(struct io_queue *queue, uint64_t links, struct scsi_range range, probe_done *done)
{
	if (queue->life != LIFE_OPEN || queue->refusal || queue->fence.reset != RESET_NONE ||
	    !links)
		return false;

	struct arena_account *scratch = pool_scratch(queue->pool);
	uint8_t *buffer = arena_get(scratch, ARENA_PAGE_BYTES, NULL);
	struct connection_task *task = buffer ? queue_take_task(queue, links) : NULL;

	if (!task) {
		if (buffer)
			arena_put(scratch, buffer, ARENA_PAGE_BYTES);
		pool_wait(queue->pool, &queue->client);
		return false;
	}
	scsi_build_transfer(&task->command, SCSI_READ_16, 0, range, buffer,
			    range.blocks << queue->block_shift);
	if (queue->abilities.short_transfers)
		scsi_shorten_transfer(&task->command);
	task->done = done;
	task->context = queue;
	queue_send(queue, task);
	return true;
}

uint64_t probe_digest(const void *data, size_t bytes)
{
	struct sha256_ctx hash;
	uint64_t digest;

	sha256_init(&hash);
	sha256_update(&hash, bytes, data);
	hash_finish(&nettle_sha256, &hash, &digest, sizeof(digest));
	return digest;
}

bool probe_end(struct connection_task *task, const struct scsi_result *result, uint64_t *digest)
{
	struct io_queue *queue = task->context;
	struct scsi_sense sense;
	enum scsi_verdict verdict = result ? scsi_result_judge(result, &sense) : SCSI_FAILED;
	bool is_whole = verdict == SCSI_SUCCEEDED &&
			result->transferred_bytes == task->command.length_bytes;

	queue_task_ended(queue, task, result);
	if (verdict == SCSI_ATTENTION)
		validation_attention(queue, task->link, sense.code);
	if (is_whole && digest)
		*digest = probe_digest(task->command.buffer, task->command.length_bytes);
	arena_put(pool_scratch(queue->pool), task->command.buffer, ARENA_PAGE_BYTES);
	pool_wait(queue->pool, &queue->client);
	return is_whole;
}

/* A bad block shows that the LUN gives its commands back. An answer that means waiting does not. */
static void on_life_shown(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct scsi_sense sense;
	enum scsi_verdict verdict = result ? scsi_result_judge(result, &sense) : SCSI_TRY_AGAIN;

	probe_end(task, result, NULL);
	queue->is_showing_life = false;
	if (verdict == SCSI_SUCCEEDED || verdict == SCSI_FAILED || verdict == SCSI_UNSUPPORTED)
		gate_note_answer(&queue->gate);
	else
		requests_back_off(queue);
}

void probe_review(struct io_queue *queue)
{
	if (!queue->must_show_life || queue->is_showing_life)
		return;
	/* Its requests will end at once. */
	if (queue->refusal)
		gate_note_answer(&queue->gate);
	if (queue->refusal || !gate_is_silent(&queue->gate) ||
	    (!queue->gate.waiting && !list_is_linked(&queue->bounce.waiter.node)))
		queue->must_show_life = false;
	else if (!queue->in_flight && !timer_is_armed(&queue->pause_timer))
		queue->is_showing_life = probe_start(queue, queue->usable,
						     (struct scsi_range){ 0, 1 }, on_life_shown);
}

void queue_show_life(struct io_queue *queue)
{
	queue = queue->origin ? queue->origin : queue;
	if (queue->must_show_life)
		return;
	queue->must_show_life = true;
	queue_changed(queue);
}
