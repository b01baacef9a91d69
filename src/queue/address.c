/* The steps of an examination that find the bytes by which a path knows the LUN. */
#include "queue_private.h"

/* A target may ignore a part of an address, and so answer for one of the first two instead. */
enum guess { GUESS_LOW_BYTE, GUESS_FIRST_LEVEL, GUESS_STANDARD, GUESS_PLAIN, GUESSES };

/* Where to ask for the list of LUNs next. Returns false when there is no place left. */
static bool find_list(const struct io_queue *queue, uint8_t lun[SCSI_LUN_BYTES])
{
	uint32_t number = examined_lun(queue);
	const uint32_t low[] = { number, SCSI_LUN_FLAT | number };
	const uint32_t high[] = { 0, number > SCSI_LUN_MAX ? number : SCSI_LUN_FLAT | number,
				  number };
	unsigned int tried = queue->validation.examination.addresses_tried;

	if (tried >= (number > UINT8_MAX ? ARRAY_LENGTH(high) : ARRAY_LENGTH(low)))
		return false;
	scsi_lun_from_address(number > UINT8_MAX ? high[tried] : low[tried], lun);
	return true;
}

static void find_guess(const struct io_queue *queue, uint8_t lun[SCSI_LUN_BYTES])
{
	uint32_t number = examined_lun(queue);
	enum guess guess = queue->validation.examination.addresses_tried;

	if (guess == GUESS_STANDARD)
		scsi_lun_encode(number, lun);
	else if (guess == GUESS_PLAIN)
		scsi_lun_from_address(number, lun);
	else if (guess == GUESS_FIRST_LEVEL && number > UINT16_MAX)
		scsi_lun_from_address(number & UINT16_MAX, lun);
	else
		scsi_lun_from_address(number & UINT8_MAX, lun);
}

void address_build(struct io_queue *queue, struct scsi_command *command)
{
	const struct examination *examination = &queue->validation.examination;

	if (examination->step == STEP_GUESS_ADDRESS) {
		find_guess(queue, command->lun);
		scsi_build_vpd(command, SCSI_VPD_DESIGNATORS, examination->buffer);
		return;
	}
	find_list(queue, command->lun);
	scsi_build_report_luns(command, examination->buffer,
			       examined_lun(queue) > UINT8_MAX ? SCSI_ANSWER_BYTES
							       : SCSI_SHORT_ANSWER_BYTES);
}

/* A low number cannot be misread, so the LUN is left to say for itself whether it is there. */
static enum examination_step do_without_list(struct io_queue *queue)
{
	queue->validation.examination.addresses_tried = 0;
	return examined_lun(queue) > UINT8_MAX ? STEP_GUESS_ADDRESS : STEP_TEST_UNIT_READY;
}

static enum examination_step take_list(struct io_queue *queue, enum scsi_verdict verdict,
				       struct scsi_answer answer)
{
	struct examination *examination = &queue->validation.examination;
	uint8_t *address = queue->luns[LINK_PATH(examination->link)];
	uint8_t next[SCSI_LUN_BYTES];
	bool is_high = examined_lun(queue) > UINT8_MAX;

	if (verdict == SCSI_SUCCEEDED) {
		if (scsi_address_like_listed(answer, examined_lun(queue), address))
			return STEP_TEST_UNIT_READY;
		return is_high && scsi_lists_all_luns(answer) ? STEP_REFUSED
							      : do_without_list(queue);
	}
	examination->addresses_tried++;
	return (verdict == SCSI_NO_LUN || is_high) && find_list(queue, next)
		       ? STEP_FIND_ADDRESS
		       : do_without_list(queue);
}

static enum examination_step take_guess(struct io_queue *queue, enum scsi_verdict verdict,
					struct scsi_answer answer)
{
	struct examination *examination = &queue->validation.examination;
	uint64_t *others = examination->other_luns;
	/* 0 where there is no LUN, and 1 for one that has no such page. */
	uint64_t found = verdict == SCSI_UNSUPPORTED;

	if (verdict == SCSI_SUCCEEDED && answer.length && answer.data[0] >> 5 == 0)
		found = probe_digest(answer.data, answer.length) | 2;
	if (examination->addresses_tried < GUESS_STANDARD) {
		others[examination->addresses_tried] = found;
	} else if (found && found != others[GUESS_LOW_BYTE] && found != others[GUESS_FIRST_LEVEL]) {
		find_guess(queue, queue->luns[LINK_PATH(examination->link)]);
		return STEP_TEST_UNIT_READY;
	}
	return ++examination->addresses_tried < GUESSES ? STEP_GUESS_ADDRESS : STEP_REFUSED;
}

enum examination_step address_next_step(struct io_queue *queue, enum scsi_verdict verdict,
					struct scsi_answer answer)
{
	return queue->validation.examination.step == STEP_FIND_ADDRESS
		       ? take_list(queue, verdict, answer)
		       : take_guess(queue, verdict, answer);
}
