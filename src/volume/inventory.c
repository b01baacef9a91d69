/* REPORT LUNS, and an INQUIRY for each to tell disks from controllers and tapes. */
#include "volume/inventory.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "scsi/answers.h"
#include "scsi/build.h"
#include "scsi/sense.h"

#define LIST_BYTES (8 + SCSI_LUN_BYTES * (SCSI_LUN_MAX + 1U))
#define RETRIES_MAX 32

struct inventory {
	struct pool_client client;
	struct pool *pool;
	inventory_done *done;
	void *context;
	uint32_t patience_ms;
	struct timer timer;
	struct deferred step;
	struct arena_waiter waiter;
	uint8_t *buffer;
	bool is_waiting_for_answer;
	unsigned int link;
	unsigned int retries;
	uint16_t *luns;			      /* NULL until they are listed */
	uint8_t list_head[SCSI_ANSWER_BYTES]; /* shows how the target addresses LUNs past 255 */
	bool is_long_list;		      /* it did not fit a short answer */
	size_t listed;
	size_t asked;
	size_t disks;
	struct fault fault;
};

static void schedule_step(struct inventory *inventory)
{
	deferred_schedule(pool_scheduler(inventory->pool), &inventory->step);
}

static int compare_luns(const void *a, const void *b)
{
	return *(const uint16_t *)a - *(const uint16_t *)b;
}

static void take_list(struct inventory *inventory, struct scsi_answer answer)
{
	size_t count = scsi_count_luns(answer);
	size_t found = 0;
	uint16_t *luns = calloc(count + 1, sizeof(*luns));

	if (!luns) {
		fault_out_of_memory(&inventory->fault);
		return;
	}
	for (size_t i = 0; i < count; i++)
		found += scsi_parse_lun(answer, i, &luns[found]);
	qsort(luns, found, sizeof(*luns), compare_luns);
	for (size_t i = 0; i < found; i++)
		if (i == 0 || luns[i] != luns[i - 1])
			luns[inventory->listed++] = luns[i];
	inventory->luns = luns;
	memcpy(inventory->list_head, answer.data, MIN(answer.length, SCSI_ANSWER_BYTES));
}

static void take_result(struct inventory *inventory, const struct scsi_result *result)
{
	struct scsi_answer answer = { inventory->buffer, result->transferred_bytes };
	char words[SCSI_RESULT_TEXT_SIZE];
	struct scsi_disk disk = { 0 };
	struct scsi_sense sense;
	enum scsi_verdict verdict = scsi_result_judge(result, &sense);

	if (verdict != SCSI_SUCCEEDED && !(verdict == SCSI_NO_LUN && inventory->luns)) {
		if (++inventory->retries > RETRIES_MAX)
			fault_set(&inventory->fault, FAULT_IO,
				  "cannot list the target's LUNs: %s; name one in the URL",
				  scsi_result_describe(result, words));
		return;
	}
	inventory->retries = 0;
	timer_start(pool_scheduler(inventory->pool), &inventory->timer, inventory->patience_ms);
	if (!inventory->luns) {
		if (inventory->is_long_list ||
		    8 + SCSI_LUN_BYTES * scsi_count_luns(answer) < SCSI_SHORT_ANSWER_BYTES)
			take_list(inventory, answer);
		inventory->is_long_list = true;
		return;
	}
	if (verdict == SCSI_SUCCEEDED)
		scsi_parse_inquiry(&disk, answer);
	if (disk.is_disk)
		inventory->luns[inventory->disks++] = inventory->luns[inventory->asked];
	inventory->asked++;
}

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct inventory *inventory = task->context;

	pool_task_ended(task, result);
	inventory->is_waiting_for_answer = false;
	if (result)
		take_result(inventory, result);
	schedule_step(inventory);
}

static void finish(struct inventory *inventory)
{
	timer_stop(&inventory->timer);
	deferred_cancel(&inventory->step);
	arena_cancel(&inventory->waiter);
	if (inventory->buffer)
		arena_put(pool_buffers(inventory->pool), inventory->buffer, LIST_BYTES);
	pool_remove_client(&inventory->client);
	if (inventory->fault.kind) {
		free(inventory->luns);
		inventory->done(inventory->context, NULL, 0, &inventory->fault);
	} else {
		inventory->done(inventory->context, inventory->luns, inventory->disks, NULL);
	}
	free(inventory);
}

static void ask(struct inventory *inventory)
{
	const struct pool_links *links = pool_links(inventory->pool);
	uint64_t named = links->up & ~links->discovered;
	struct connection_task *task = pool_take_task(inventory->pool, named ? named : links->up);

	if (!task) {
		pool_wait(inventory->pool, &inventory->client);
		return;
	}

	uint16_t lun = inventory->luns ? inventory->luns[inventory->asked] : 0;

	scsi_lun_encode(lun, task->command.lun);
	if (lun > UINT8_MAX)
		scsi_address_like_listed(
			(struct scsi_answer){ inventory->list_head, SCSI_ANSWER_BYTES }, lun,
			task->command.lun);
	if (inventory->luns)
		scsi_build_inquiry(&task->command, inventory->buffer);
	else
		scsi_build_report_luns(&task->command, inventory->buffer,
				       inventory->is_long_list ? LIST_BYTES
							       : SCSI_SHORT_ANSWER_BYTES);
	task->done = on_answer;
	task->context = inventory;
	inventory->link = pool_task_link(task);
	inventory->is_waiting_for_answer = true;
	pool_send(task);
}

static void step(struct deferred *deferred)
{
	struct inventory *inventory = container_of(deferred, struct inventory, step);

	if (inventory->is_waiting_for_answer)
		return;
	if (inventory->fault.kind || (inventory->luns && inventory->asked == inventory->listed) ||
	    pool_has_failed(inventory->pool, &inventory->fault))
		finish(inventory);
	else if (inventory->buffer)
		ask(inventory);
}

static void on_timeout(struct timer *timer)
{
	struct inventory *inventory = container_of(timer, struct inventory, timer);

	fault_set(&inventory->fault, FAULT_UNREACHABLE,
		  "the target did not list its LUNs in time; `iser-attach doctor` shows where it "
		  "stops");
	if (inventory->is_waiting_for_answer)
		pool_drop_link(inventory->pool, inventory->link);
	schedule_step(inventory);
}

static void on_buffer(struct arena_waiter *waiter, void *buffer)
{
	struct inventory *inventory = container_of(waiter, struct inventory, waiter);

	inventory->buffer = buffer;
	schedule_step(inventory);
}

static void on_news(struct pool_client *client)
{
	schedule_step(container_of(client, struct inventory, client));
}

static void on_link_lost(struct pool_client *client, unsigned int link)
{
	on_news(client);
}

int inventory_start(struct pool *pool, uint32_t patience_ms, inventory_done *done, void *context,
		    struct fault *fault)
{
	struct inventory *inventory = malloc(sizeof(*inventory));

	if (!inventory)
		return fault_out_of_memory(fault);
	*inventory = (struct inventory){
		.client = { .link_lost = on_link_lost, .changed = on_news, .credit = on_news },
		.pool = pool,
		.done = done,
		.context = context,
		.patience_ms = patience_ms,
		.timer.expired = on_timeout,
		.step.run = step,
		.waiter.granted = on_buffer,
	};
	inventory->buffer = arena_get(pool_buffers(pool), LIST_BYTES, &inventory->waiter);
	pool_add_client(pool, &inventory->client);
	timer_start(pool_scheduler(pool), &inventory->timer, patience_ms);
	schedule_step(inventory);
	return 0;
}
