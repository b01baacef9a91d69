/* REPORT LUNS, and an INQUIRY for each to tell disks from controllers and tapes. */
#include "pool/inventory.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "scsi/answers.h"
#include "scsi/build.h"
#include "scsi/sense.h"

#define LIST_BYTES (8 + SCSI_LUN_BYTES * (SCSI_LUN_MAX + 1U))
#define RETRIES_MAX 32
/* Where there is no LUN 0, any LUN that exists gives the list. These many are tried, both ways. */
#define GUESSES 1024U
#define LEFT_OUT "give the LUN %016" PRIx64 " a lower number of its own on the target"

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
	unsigned int guess;
	uint32_t *luns; /* NULL until they are listed; addresses until they are found to be disks */
	bool is_long_list; /* it did not fit a short answer */
	size_t listed;
	size_t asked;
	size_t disks;
	uint64_t left_out; /* the bytes of a LUN that no URL can name, or 0 */
	const char *told;
	struct fault fault;
};

static void schedule_step(struct inventory *inventory)
{
	deferred_schedule(pool_scheduler(inventory->pool), &inventory->step);
}

static int compare_luns(const void *a, const void *b)
{
	uint32_t first = scsi_lun_number(*(const uint32_t *)a);
	uint32_t second = scsi_lun_number(*(const uint32_t *)b);

	return (first > second) - (first < second);
}

/* One line tells of all that are left out for one reason. */
static void leave_out(struct inventory *inventory, const uint8_t lun[SCSI_LUN_BYTES],
		      const char *why)
{
	if (why == inventory->told)
		return;
	inventory->told = why;
	inventory->left_out = get_be64(lun);
	log_warning(pool_config(inventory->pool)->settings.target_name,
		    "leaving out each LUN whose address %s; " LEFT_OUT ", and any like it", why,
		    inventory->left_out);
}

static void take_list(struct inventory *inventory, struct scsi_answer answer)
{
	size_t count = scsi_count_luns(answer);
	size_t found = 0;
	uint32_t *luns = calloc(count + 1, sizeof(*luns));
	uint8_t flat[SCSI_LUN_BYTES];

	if (!luns) {
		fault_out_of_memory(&inventory->fault);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		const uint8_t *lun = answer.data + 8 + SCSI_LUN_BYTES * i;

		/* A well-known LUN is never a disk. */
		if (lun[0] == SCSI_LUN_OF_LISTS >> 8)
			continue;
		if (scsi_parse_lun(answer, i, &luns[found]))
			luns[found++] = scsi_lun_address(lun);
		else
			leave_out(inventory, lun, "has more than four bytes");
	}
	qsort(luns, found, sizeof(*luns), compare_luns);
	for (size_t i = 0; i < found; i++) {
		if (i == 0 || compare_luns(&luns[i], &luns[i - 1]) != 0) {
			luns[inventory->listed++] = luns[i];
		} else if (luns[i] != luns[i - 1]) {
			scsi_lun_from_address(SCSI_LUN_FLAT | luns[i], flat);
			leave_out(inventory, flat, "has the number of one listed before it");
		}
	}
	inventory->luns = luns;
}

static void take_result(struct inventory *inventory, const struct scsi_result *result)
{
	struct scsi_answer answer = { inventory->buffer, result->transferred_bytes };
	char words[SCSI_RESULT_TEXT_SIZE];
	struct scsi_disk disk = { 0 };
	struct scsi_sense sense;
	enum scsi_verdict verdict = scsi_result_judge(result, &sense);

	if (verdict == SCSI_NO_LUN && !inventory->luns && inventory->guess < 2 * GUESSES) {
		inventory->guess++;
		return;
	}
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
		inventory->luns[inventory->disks++] =
			scsi_lun_number(inventory->luns[inventory->asked]);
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
	pool_remove_client(inventory->pool, &inventory->client);
	if (!inventory->fault.kind && !inventory->disks && inventory->left_out)
		fault_set(&inventory->fault, FAULT_NOT_FOUND,
			  "the target has no disk that a URL can name; " LEFT_OUT,
			  inventory->left_out);
	if (inventory->fault.kind) {
		free(inventory->luns);
		inventory->done(inventory->context, NULL, 0, &inventory->fault);
	} else {
		inventory->done(inventory->context, inventory->luns, inventory->disks, NULL);
	}
	free(inventory);
}

static uint16_t guessed_address(unsigned int guess)
{
	if (guess < 2)
		return guess ? SCSI_LUN_OF_LISTS : 0;
	return (uint16_t)(guess / 2 | (guess % 2 ? SCSI_LUN_FLAT : 0));
}

static void ask(struct inventory *inventory)
{
	const struct pool_links *links = pool_links(inventory->pool);
	uint64_t named = (links->up | links->untried) & ~links->discovered;
	struct connection_task *task = pool_take_task(inventory->pool, named ? named : links->up);

	if (!task) {
		pool_wait(inventory->pool, &inventory->client);
		return;
	}

	scsi_lun_from_address(inventory->luns ? inventory->luns[inventory->asked]
					      : guessed_address(inventory->guess),
			      task->command.lun);
	if (inventory->luns)
		scsi_build_inquiry(&task->command, inventory->buffer);
	else
		scsi_build_report_luns(&task->command, inventory->buffer,
				       inventory->is_long_list ? LIST_BYTES
							       : SCSI_SHORT_ANSWER_BYTES);
	task->done = on_answer;
	task->context = inventory;
	inventory->link = task->link;
	inventory->is_waiting_for_answer = true;
	pool_send(task);
}

static void step(struct deferred *deferred)
{
	struct inventory *inventory = container_of(deferred, struct inventory, step);

	if (inventory->is_waiting_for_answer)
		return;
	if (inventory->fault.kind || (inventory->luns && inventory->asked == inventory->listed) ||
	    pool_has_failed(inventory->pool, UINT64_MAX, &inventory->fault))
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
		pool_drop_link(inventory->pool, inventory->link, NULL);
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
