/* The questions that a LUN is asked on one link, one after another. */
#include <assert.h>

#include "queue_private.h"

/* Unit attentions and interruptions in one examination. */
#define RETRIES_MAX 32
#define NO_SENSE_RETRIES 3

static struct examination *examination_of(struct io_queue *queue)
{
	return &queue->validation.examination;
}

static bool is_reservation_step(enum examination_step step)
{
	return step >= STEP_READ_RESERVATION && step <= STEP_CLEAR;
}

/* Returns false for a step that reads no VPD page. */
static bool page_of(enum examination_step step, enum scsi_vpd_page *page)
{
	static const struct {
		enum examination_step step;
		enum scsi_vpd_page page;
	} pages[] = {
		{ STEP_PAGE_LIST, SCSI_VPD_SUPPORTED },
		{ STEP_SERIAL, SCSI_VPD_SERIAL },
		{ STEP_DESIGNATORS, SCSI_VPD_DESIGNATORS },
		{ STEP_LIMITS, SCSI_VPD_BLOCK_LIMITS },
		{ STEP_CHARACTERISTICS, SCSI_VPD_CHARACTERISTICS },
		{ STEP_PROVISIONING, SCSI_VPD_PROVISIONING },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(pages); i++) {
		if (pages[i].step == step) {
			*page = pages[i].page;
			return true;
		}
	}
	return false;
}

static bool is_needed(const struct io_queue *queue, const struct examination *examination)
{
	const struct scsi_disk *disk = &examination->disk;
	enum scsi_vpd_page page;

	if (page_of(examination->step, &page))
		return page == SCSI_VPD_SUPPORTED || scsi_has_vpd(disk, page);
	if (examination->step == STEP_FIND_ADDRESS)
		return !(queue->validation.addressed_paths &
			 PATH_BIT(LINK_PATH(examination->link)));
	if (examination->step == STEP_GUESS_ADDRESS)
		return examination->is_unlisted;
	if (examination->step == STEP_START_UNIT)
		return examination->needs_start;
	if (examination->step == STEP_CACHING_MODE_10)
		return examination->lacks_mode_sense_6;
	if (examination->step == STEP_PORT_GROUPS)
		return disk->has_port_groups && disk->knows_port_group;
	if (examination->step == STEP_CAPACITY_10)
		return disk->block_size == 0 || disk->blocks <= 1 || !powerof2(disk->block_size);
	if (examination->step == STEP_LBA_STATUS)
		return disk->unmapped_reads_zero && queue_is_opening(queue);
	return true;
}

static void build(struct io_queue *queue, struct scsi_command *command)
{
	const struct examination *examination = examination_of(queue);
	enum examination_step step = examination->step;
	uint8_t *buffer = examination->buffer;
	enum scsi_vpd_page page;

	if (page_of(step, &page))
		scsi_build_vpd(command, page, buffer);
	else if (is_reservation_step(step))
		reservation_build(queue, command);
	else if (step <= STEP_GUESS_ADDRESS)
		address_build(queue, command);
	else if (step == STEP_START_UNIT)
		scsi_build_start_unit(command);
	else if (step == STEP_CACHING_MODE_10)
		scsi_build_caching_mode_10(command, buffer);
	else if (step == STEP_INQUIRY)
		scsi_build_inquiry(command, buffer);
	else if (step == STEP_PORT_GROUPS)
		scsi_build_port_groups(command, buffer);
	else if (step == STEP_CAPACITY_16)
		scsi_build_read_capacity_16(command, buffer);
	else if (step == STEP_CAPACITY_10)
		scsi_build_read_capacity_10(command, buffer);
	else if (step == STEP_CACHING_MODE)
		scsi_build_caching_mode(command, buffer);
	else if (step == STEP_LBA_STATUS)
		scsi_build_lba_status(command, 0, buffer);
	else
		scsi_build_test_unit_ready(command);
}

static enum examination_step refuse_missing(struct io_queue *queue, const char *what)
{
	fault_set(&examination_of(queue)->fault, FAULT_NOT_FOUND,
		  "LUN %u %s; `iser-attach discover` lists the target's disks", examined_lun(queue),
		  what);
	return STEP_REFUSED;
}

static enum examination_step refuse_sizeless(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	fault_set(
		&examination->fault, FAULT_IO, "LUN %u %s", examined_lun(queue),
		examination->disk.exceeds_capacity_10
			? "has more blocks than 10-byte commands can reach, and the target gives "
			  "no size for READ CAPACITY (16); make it smaller than 2 TiB, or give it "
			  "larger blocks"
			: "does not tell its size and block size; check its backing store");
	return STEP_REFUSED;
}

static enum examination_step take_answer(struct io_queue *queue, struct scsi_answer answer)
{
	struct examination *examination = examination_of(queue);
	enum examination_step step = examination->step;
	struct scsi_disk *disk = &examination->disk;
	enum scsi_vpd_page page;

	if (page_of(step, &page)) {
		scsi_parse_vpd(disk, page, answer);
	} else if (step == STEP_CACHING_MODE_10) {
		scsi_parse_caching_mode_10(disk, answer);
	} else if (step == STEP_INQUIRY) {
		scsi_parse_inquiry(disk, answer);
		if (!disk->is_disk)
			return refuse_missing(queue, disk->is_present ? "is not a disk"
								      : "does not exist");
	} else if (step == STEP_PORT_GROUPS) {
		examination->access = scsi_parse_port_groups(answer, disk->port_group);
	} else if (step == STEP_CAPACITY_16) {
		scsi_parse_capacity_16(disk, answer);
	} else if (step == STEP_CAPACITY_10) {
		scsi_parse_capacity_10(disk, answer);
		if (!disk->block_size)
			return refuse_sizeless(queue);
	} else if (step == STEP_CACHING_MODE) {
		scsi_parse_caching_mode(disk, answer);
		examination->lacks_mode_sense_6 = !disk->tells_of_cache;
	} else if (step == STEP_LBA_STATUS) {
		examination->has_lba_status = true;
	}
	return step + 1;
}

static void restart(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	/* Unless the target says otherwise, it has a cache to flush and, if thin, takes UNMAP. */
	examination->disk = (struct scsi_disk){ .has_write_cache = true, .has_unmap = true };
	examination->access = SCSI_ACCESS_OPTIMIZED;
	examination->size_at_start = queue->shared->size_bytes;
	examination->has_registered = false;
	examination->has_reserved = false;
	examination->may_reserve = false;
}

static enum examination_step give_up(struct io_queue *queue, const struct scsi_result *result,
				     enum examination_step outcome)
{
	char words[SCSI_RESULT_TEXT_SIZE];

	fault_set(&examination_of(queue)->fault,
		  outcome == STEP_STANDBY ? FAULT_UNREACHABLE : FAULT_IO,
		  "LUN %u cannot be used: %s; check it on the target", examined_lun(queue),
		  scsi_result_describe(result, words));
	return outcome;
}

/* The questions that have another form, or that a disk can be used without. Else NULL. */
static const char *name_if_optional(enum examination_step step)
{
	static const char *const names[STEP_PASSED] = {
		[STEP_FIND_ADDRESS] = "REPORT LUNS",
		[STEP_PORT_GROUPS] = "REPORT TARGET PORT GROUPS",
		[STEP_CAPACITY_16] = "READ CAPACITY (16)",
		[STEP_LIMITS] = "the page of block limits",
		[STEP_CHARACTERISTICS] = "the page of characteristics",
		[STEP_PROVISIONING] = "the page of provisioning",
		[STEP_CACHING_MODE] = "MODE SENSE (6)",
		[STEP_CACHING_MODE_10] = "MODE SENSE (10)",
		[STEP_LBA_STATUS] = "GET LBA STATUS",
	};

	return names[step];
}

/*
 * Some targets abort what they do not know, but a passing fault must not cost an ability. So it
 * counts as a refusal only if the last examination of the path failed for it too.
 */
static bool is_always_aborted(struct io_queue *queue, const struct scsi_result *result,
			      bool is_aborted)
{
	static_assert(STEP_PASSED <= 32, "a step is a bit");
	const struct examination *examination = examination_of(queue);
	struct abilities *abilities = &queue->abilities;
	uint32_t *steps = &abilities->aborted_steps[LINK_PATH(examination->link)];
	const char *name = name_if_optional(examination->step);
	uint32_t bit = 1U << examination->step;
	char words[SCSI_RESULT_TEXT_SIZE];

	if (!is_aborted) {
		*steps &= ~bit;
		return false;
	}
	if (!(*steps & bit)) {
		/* Where a needed question fails too, the fault is not that of any one. */
		if (examination->retries + 1 >= RETRIES_MAX)
			*steps = name ? *steps | bit : 0;
		return false;
	}
	if (!(abilities->told_steps & bit))
		queue_event(queue, VOLUME_EVENT_ABILITY,
			    "the target keeps failing %s: %s; while it does, we do without", name,
			    scsi_result_describe(result, words));
	abilities->told_steps |= bit;
	return true;
}

static enum examination_step next_step(struct io_queue *queue, const struct scsi_result *result)
{
	struct examination *examination = examination_of(queue);
	enum examination_step step = examination->step;
	struct scsi_answer answer = { examination->buffer, result->transferred_bytes };
	struct scsi_sense sense;
	enum scsi_verdict verdict = scsi_result_judge(result, &sense);

	/* It is how istgt says that it does not know a page. */
	if (verdict == SCSI_TRY_AGAIN && result->status == SCSI_CHECK_CONDITION &&
	    sense.key == SENSE_NONE && examination->retries >= NO_SENSE_RETRIES)
		verdict = SCSI_UNSUPPORTED;
	if (verdict != SCSI_ATTENTION &&
	    is_always_aborted(queue, result,
			      verdict == SCSI_TRY_AGAIN && sense.key != SENSE_NOT_READY))
		verdict = SCSI_UNSUPPORTED;

	bool may_retry = verdict == SCSI_ATTENTION || verdict == SCSI_TRY_AGAIN;

	/* A low number needs no list, so it does not wait for one. */
	if (step <= STEP_GUESS_ADDRESS && verdict != SCSI_ATTENTION &&
	    (examined_lun(queue) <= UINT8_MAX || (!may_retry && verdict != SCSI_TRY_LATER))) {
		enum examination_step next = address_next_step(queue, verdict, answer);

		examination->is_unlisted = next == STEP_GUESS_ADDRESS;
		return next == STEP_REFUSED ? refuse_missing(queue, "does not exist") : next;
	}
	if (step == STEP_TEST_UNIT_READY && sense.code == ASC_START_REQUIRED) {
		examination->needs_start = true;
		return STEP_START_UNIT;
	}
	if (verdict == SCSI_NO_LUN)
		return refuse_missing(queue, "does not exist");
	if (may_retry && ++examination->retries < RETRIES_MAX) {
		if (verdict != SCSI_ATTENTION || queue->life == LIFE_CLOSING)
			return step;
		/* INQUIRY reports no attentions, so what it said may be of the disk before. */
		restart(queue);
		if (sense.code == ASC_RESERVATIONS_PREEMPTED ||
		    sense.code == ASC_REGISTRATIONS_PREEMPTED)
			reservation_preempted(queue, examination->link);
		if (sense.code == ASC_ACCESS_STATE_CHANGED)
			queue->validation.due |= ~LINK_BIT(examination->link);
		return MIN(step, STEP_TEST_UNIT_READY);
	}
	/* It only clears attentions: a port on standby fails it, and still has an identity. */
	if ((step == STEP_TEST_UNIT_READY || step == STEP_START_UNIT) && verdict != SCSI_ATTENTION)
		return STEP_INQUIRY;
	if (step == STEP_REGISTER && may_retry && sense.code == ASC_COMMUNICATION_FAILURE)
		return reservation_not_recorded(queue);
	if (may_retry || verdict == SCSI_TRY_LATER)
		return give_up(queue, result, STEP_NOT_READY);
	if (verdict == SCSI_OTHER_PORT)
		return give_up(queue, result, STEP_STANDBY);
	if (is_reservation_step(step)) {
		enum examination_step next = reservation_next_step(queue, verdict, answer);

		return next == STEP_NOT_READY ? give_up(queue, result, next) : next;
	}
	if (verdict == SCSI_SUCCEEDED)
		return take_answer(queue, answer);
	if (step <= STEP_INQUIRY || step == STEP_CAPACITY_10)
		return give_up(queue, result, STEP_REFUSED);
	/* An identity that could not be read must not pass for a disk that has none. */
	if (step <= STEP_DESIGNATORS && verdict != SCSI_UNSUPPORTED)
		return give_up(queue, result, STEP_NOT_READY);
	examination->lacks_long_commands |= step == STEP_CAPACITY_16;
	examination->lacks_mode_sense_6 |= step == STEP_CACHING_MODE;
	examination->has_lba_status |= step == STEP_LBA_STATUS && verdict != SCSI_UNSUPPORTED;
	return step + 1;
}

static void end(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	arena_cancel(&examination->waiter);
	if (examination->buffer)
		arena_put(pool_scratch(queue->pool), examination->buffer, SCSI_ANSWER_BYTES);
	examination->buffer = NULL;
	examination->is_active = false;
	if (examination->is_cancelled)
		queue->validation.due |= LINK_BIT(examination->link);
	else
		validation_conclude(queue);
	pool_wake(queue->pool);
	queue_changed(queue);
}

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct examination *examination = examination_of(queue);

	queue_task_ended(queue, task, result);
	examination->is_cancelled |= !result;
	if (!examination->is_cancelled)
		examination->step = next_step(queue, result);
	examination->is_waiting_for_answer = false;
	if (examination->is_cancelled)
		end(queue);
	else
		examination_continue(queue);
}

void examination_continue(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	if (!examination->is_active || examination->is_waiting_for_answer || !examination->buffer)
		return;
	while (examination->step < STEP_PASSED) {
		if (examination->step == STEP_CHECK_IDENTITY && queue->life == LIFE_IDENTIFIED)
			return;
		if (examination->step == STEP_CHECK_IDENTITY)
			examination->step = validation_check_identity(queue);
		else if (examination->step == STEP_READ_RESERVATION &&
			 !reservation_is_wanted(queue))
			examination->step = STEP_LIMITS;
		else if (!is_needed(queue, examination))
			examination->step++;
		else
			break;
	}
	if (examination->step >= STEP_PASSED) {
		end(queue);
		return;
	}

	struct connection_task *task = queue_take_task(queue, LINK_BIT(examination->link));

	if (!task)
		return;
	build(queue, &task->command);
	task->done = on_answer;
	task->context = queue;
	examination->task = task;
	examination->is_waiting_for_answer = true;
	queue_send(queue, task);
}

static void on_buffer(struct arena_waiter *waiter, void *buffer)
{
	struct io_queue *queue =
		container_of(waiter, struct io_queue, validation.examination.waiter);

	examination_of(queue)->buffer = buffer;
	examination_continue(queue);
	pool_wake(queue->pool);
}

void examination_start(struct io_queue *queue, unsigned int link, enum examination_step first)
{
	struct examination *examination = examination_of(queue);

	assert(!examination->is_active);
	*examination = (struct examination){
		.is_active = true,
		.is_rescan = queue->validation.rescan_asked,
		.started_ns = queue->scheduler->now_ns,
		.link = link,
		.step = first,
		.waiter.granted = on_buffer,
	};
	restart(queue);
	examination->buffer =
		arena_get(pool_scratch(queue->pool), SCSI_ANSWER_BYTES, &examination->waiter);
	examination_continue(queue);
}

static void on_late_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct scsi_sense sense;

	queue_task_ended(queue, task, result);
	arena_put(pool_scratch(queue->pool),
		  (uint8_t *)pool_config(queue->pool)->memory + task->offset, SCSI_ANSWER_BYTES);
	pool_wake(queue->pool);
	queue->validation.mute &= ~LINK_BIT(task->link);
	if (result && scsi_result_judge(result, &sense) == SCSI_ATTENTION)
		validation_attention(queue, task->link, sense.code);
	validation_recheck(queue, LINK_BIT(task->link), false);
}

void examination_set_aside(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	examination->task->done = on_late_answer;
	examination->task->offset =
		(uint64_t)(examination->buffer - (uint8_t *)pool_config(queue->pool)->memory);
	examination->buffer = NULL;
	examination->is_waiting_for_answer = false;
	examination->step = STEP_NOT_READY;
	queue->validation.mute |= LINK_BIT(examination->link);
	fault_set(&examination->fault, FAULT_UNREACHABLE,
		  "it lets us log in, and answers no command; check this portal's side of the "
		  "target");
	end(queue);
}

void examination_cancel(struct io_queue *queue)
{
	struct examination *examination = examination_of(queue);

	if (!examination->is_active)
		return;
	examination->is_cancelled = true;
	if (!examination->is_waiting_for_answer)
		end(queue);
}
