/* The questions that a LUN is asked on one link, one after another. */
#include <assert.h>

#include "volume_private.h"

/* Unit attentions and interruptions in one examination. */
#define RETRIES_MAX 32

static struct examination *examination_of(struct volume *volume)
{
	return &volume->admission.examination;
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

static bool is_needed(const struct volume *volume, const struct examination *examination)
{
	const struct scsi_disk *disk = &examination->disk;
	enum scsi_vpd_page page;

	if (page_of(examination->step, &page))
		return page == SCSI_VPD_SUPPORTED || scsi_has_vpd(disk, page);
	if (examination->step == STEP_FIND_ADDRESS)
		return volume->config.lun > UINT8_MAX && !volume->is_described;
	if (examination->step == STEP_PORT_GROUPS)
		return disk->has_port_groups && disk->knows_port_group;
	if (examination->step == STEP_CAPACITY_10)
		return disk->block_size == 0;
	if (examination->step == STEP_LBA_STATUS)
		return disk->unmapped_reads_zero && !volume->info.block_size;
	return true;
}

static void build(struct volume *volume, struct scsi_command *command)
{
	const struct examination *examination = examination_of(volume);
	enum examination_step step = examination->step;
	uint8_t *buffer = examination->buffer;
	enum scsi_vpd_page page;

	if (step == STEP_FIND_ADDRESS)
		scsi_lun_encode(0, command->lun);
	if (page_of(step, &page))
		scsi_build_vpd(command, page, buffer);
	else if (is_reservation_step(step))
		reservation_build(volume, command);
	else if (step == STEP_FIND_ADDRESS)
		scsi_build_report_luns(command, buffer, SCSI_ANSWER_BYTES);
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

static enum examination_step refuse_missing(struct volume *volume, const char *what)
{
	fault_set(&examination_of(volume)->fault, FAULT_NOT_FOUND,
		  "LUN %u %s; `iser-attach discover` lists the target's disks", volume->config.lun,
		  what);
	return STEP_REFUSED;
}

static enum examination_step take_answer(struct volume *volume, struct scsi_answer answer)
{
	struct examination *examination = examination_of(volume);
	enum examination_step step = examination->step;
	struct scsi_disk *disk = &examination->disk;
	struct scsi_extent extent;
	enum scsi_vpd_page page;

	if (page_of(step, &page)) {
		scsi_parse_vpd(disk, page, answer);
	} else if (step == STEP_FIND_ADDRESS) {
		if (!scsi_address_like_listed(answer, volume->config.lun, volume->lun))
			return refuse_missing(volume, "does not exist");
	} else if (step == STEP_INQUIRY) {
		scsi_parse_inquiry(disk, answer);
		if (!disk->is_disk)
			return refuse_missing(volume, disk->is_present ? "is not a disk"
								       : "does not exist");
	} else if (step == STEP_PORT_GROUPS) {
		examination->access = scsi_parse_port_groups(answer, disk->port_group);
	} else if (step == STEP_CAPACITY_16) {
		scsi_parse_capacity_16(disk, answer);
	} else if (step == STEP_CAPACITY_10) {
		scsi_parse_capacity_10(disk, answer);
	} else if (step == STEP_CACHING_MODE) {
		scsi_parse_caching_mode(disk, answer);
	} else if (step == STEP_LBA_STATUS) {
		examination->has_lba_status = scsi_parse_lba_status(answer, 0, &extent);
	}
	return step + 1;
}

static void restart(struct volume *volume)
{
	struct examination *examination = examination_of(volume);

	/* A cache that the target does not tell of has to be flushed all the same. */
	examination->disk = (struct scsi_disk){ .has_write_cache = true };
	examination->access = SCSI_ACCESS_OPTIMIZED;
	examination->size_at_start = volume->config.siblings->size_bytes;
	examination->has_registered = false;
	examination->has_claimed = false;
}

static enum examination_step give_up(struct volume *volume, const struct scsi_result *result,
				     enum examination_step outcome)
{
	char words[SCSI_RESULT_TEXT_SIZE];

	fault_set(&examination_of(volume)->fault,
		  outcome == STEP_STANDBY ? FAULT_UNREACHABLE : FAULT_IO,
		  "LUN %u cannot be used: %s; check it on the target", volume->config.lun,
		  scsi_result_describe(result, words));
	return outcome;
}

static enum examination_step next_step(struct volume *volume, const struct scsi_result *result)
{
	struct examination *examination = examination_of(volume);
	enum examination_step step = examination->step;
	struct scsi_answer answer = { examination->buffer, result->transferred_bytes };
	struct scsi_sense sense;
	enum scsi_verdict verdict = scsi_result_judge(result, &sense);
	bool may_retry = verdict == SCSI_ATTENTION || verdict == SCSI_TRY_AGAIN;

	if (verdict == SCSI_NO_LUN)
		return refuse_missing(volume, "does not exist");
	if (may_retry && ++examination->retries < RETRIES_MAX) {
		if (verdict != SCSI_ATTENTION || volume->life == LIFE_CLOSING)
			return step;
		/* INQUIRY reports no attentions, so what it said may be of the disk before. */
		restart(volume);
		if (sense.code == ASC_ACCESS_STATE_CHANGED)
			volume->admission.due |= ~LINK_BIT(examination->link);
		return MIN(step, STEP_TEST_UNIT_READY);
	}
	/* It only clears attentions: a port on standby fails it, and still has an identity. */
	if (step == STEP_TEST_UNIT_READY && verdict != SCSI_ATTENTION)
		return STEP_INQUIRY;
	if (step == STEP_REGISTER && may_retry && sense.code == ASC_COMMUNICATION_FAILURE)
		return reservation_not_recorded(volume);
	if (may_retry || verdict == SCSI_TRY_LATER)
		return give_up(volume, result, STEP_NOT_READY);
	if (verdict == SCSI_OTHER_PORT)
		return give_up(volume, result, STEP_STANDBY);
	if (is_reservation_step(step)) {
		enum examination_step next = reservation_next_step(volume, verdict, answer);

		return next == STEP_NOT_READY ? give_up(volume, result, next) : next;
	}
	if (verdict == SCSI_SUCCEEDED)
		return take_answer(volume, answer);
	if (step <= STEP_INQUIRY || step == STEP_CAPACITY_10)
		return give_up(volume, result, STEP_REFUSED);
	/* An identity that could not be read must not pass for a disk that has none. */
	if (step <= STEP_DESIGNATORS && verdict != SCSI_UNSUPPORTED)
		return give_up(volume, result, STEP_NOT_READY);
	return step + 1;
}

static void end(struct volume *volume)
{
	struct examination *examination = examination_of(volume);

	arena_cancel(&examination->waiter);
	if (examination->buffer)
		arena_put(pool_scratch(volume->pool), examination->buffer, SCSI_ANSWER_BYTES);
	examination->buffer = NULL;
	examination->is_active = false;
	if (examination->is_cancelled)
		volume->admission.due |= LINK_BIT(examination->link);
	else
		admission_conclude(volume);
	pool_wake(volume->pool);
	volume_changed(volume);
}

static void on_answer(struct connection_task *task, const struct scsi_result *result)
{
	struct volume *volume = task->context;
	struct examination *examination = examination_of(volume);

	volume_task_ended(volume, task, result);
	examination->is_cancelled |= !result;
	if (!examination->is_cancelled)
		examination->step = next_step(volume, result);
	examination->is_waiting_for_answer = false;
	if (examination->is_cancelled)
		end(volume);
	else
		examination_continue(volume);
}

void examination_continue(struct volume *volume)
{
	struct examination *examination = examination_of(volume);

	if (!examination->is_active || examination->is_waiting_for_answer || !examination->buffer)
		return;
	while (examination->step < STEP_PASSED) {
		if (examination->step == STEP_CHECK_IDENTITY)
			examination->step = admission_check_identity(volume);
		else if (examination->step == STEP_READ_RESERVATION &&
			 !reservation_is_wanted(volume))
			examination->step = STEP_LIMITS;
		else if (!is_needed(volume, examination))
			examination->step++;
		else
			break;
	}
	if (examination->step >= STEP_PASSED) {
		end(volume);
		return;
	}

	struct connection_task *task = volume_take_task(volume, LINK_BIT(examination->link));

	if (!task)
		return;
	build(volume, &task->command);
	task->done = on_answer;
	task->context = volume;
	examination->is_waiting_for_answer = true;
	volume_send(volume, task);
}

static void on_buffer(struct arena_waiter *waiter, void *buffer)
{
	struct volume *volume = container_of(waiter, struct volume, admission.examination.waiter);

	examination_of(volume)->buffer = buffer;
	examination_continue(volume);
	pool_wake(volume->pool);
}

void examination_start(struct volume *volume, unsigned int link, enum examination_step first)
{
	struct examination *examination = examination_of(volume);

	assert(!examination->is_active);
	*examination = (struct examination){
		.is_active = true,
		.is_rescan = volume->admission.rescan_asked,
		.started_ns = volume->scheduler->now_ns,
		.link = link,
		.step = first,
		.waiter.granted = on_buffer,
	};
	restart(volume);
	examination->buffer =
		arena_get(pool_scratch(volume->pool), SCSI_ANSWER_BYTES, &examination->waiter);
	examination_continue(volume);
}

void examination_cancel(struct volume *volume)
{
	struct examination *examination = examination_of(volume);

	if (!examination->is_active)
		return;
	examination->is_cancelled = true;
	if (!examination->is_waiting_for_answer)
		end(volume);
}
