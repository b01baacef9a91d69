/* The table of SCSI commands, and the checks that all of them pass through. */
#include "operation.h"
#include "scsi/codes.h"

#define ACTION_REPORT_OPCODES 0x0c
#define TIMEOUTS_BYTES 12U
#define REPORT_WANTS_TIMEOUTS 0x80U

static bool request_sense_decode(struct request *request);
static enum request_step request_sense_start(struct request *request);
static bool report_opcodes_decode(struct request *request);
static enum request_step report_opcodes_start(struct request *request);

#define ANY2 0xff, 0xff
#define ANY4 ANY2, ANY2
#define ANY8 ANY4, ANY4
#define GROUP 0x1f
#define READING false, CLASS_READS, transfer_decode, read_start, read_run, NULL
#define WRITING false, CLASS_WRITES, transfer_decode, write_start, write_run, NULL
#define FLUSHING false, CLASS_FLUSHES, range_decode, NULL, flush_run, NULL
#define REPEATING false, CLASS_WRITES, write_same_decode, NULL, write_same_run, NULL
#define RESERVE_IN(action)                                                                       \
	{ SCSI_PERSISTENT_RESERVE_IN, action, [7] = ANY2 }, true, CLASS_ASKS, reserve_in_decode, \
		reserve_in_start, NULL, NULL
#define RESERVE_OUT(action)                                                          \
	{ SCSI_PERSISTENT_RESERVE_OUT, action, 0xff, [5] = ANY4 }, true, CLASS_ASKS, \
		reserve_out_decode, reserve_out_start, reserve_out_run, reserve_out_finish

/* The commonest come first. */
static const struct operation operations[] = {
	{ { SCSI_READ_16, 0xf8, ANY8, ANY4, GROUP }, READING },
	{ { SCSI_WRITE_16, 0xf8, ANY8, ANY4, GROUP }, WRITING },
	{ { SCSI_READ_10, 0xf8, ANY4, GROUP, ANY2 }, READING },
	{ { SCSI_WRITE_10, 0xf8, ANY4, GROUP, ANY2 }, WRITING },
	{ { SCSI_READ_12, 0xf8, ANY4, ANY4, GROUP }, READING },
	{ { SCSI_WRITE_12, 0xf8, ANY4, ANY4, GROUP }, WRITING },
	{ { SCSI_READ_6, 0x1f, ANY2, 0xff }, READING },
	{ { SCSI_WRITE_6, 0x1f, ANY2, 0xff }, WRITING },
	{ { SCSI_SYNCHRONIZE_CACHE_10, 0x06, ANY4, GROUP, ANY2 }, FLUSHING },
	{ { SCSI_SYNCHRONIZE_CACHE_16, 0x06, ANY8, ANY4, GROUP }, FLUSHING },
	{ { SCSI_WRITE_SAME_10, 0xe8, ANY4, GROUP, ANY2 }, REPEATING },
	{ { SCSI_WRITE_SAME_16, 0xe9, ANY8, ANY4, GROUP }, REPEATING },
	{ { SCSI_UNMAP, [6] = GROUP, ANY2 },
	  .class = CLASS_WRITES,
	  unmap_decode,
	  unmap_start,
	  unmap_run },
	{ { SCSI_SERVICE_ACTION_IN, SCSI_ACTION_GET_LBA_STATUS, ANY8, ANY4 },
	  .has_action = true,
	  CLASS_READS,
	  lba_status_decode,
	  .run = lba_status_run },
	{ { SCSI_TEST_UNIT_READY }, .class = CLASS_ASKS },
	{ { SCSI_REQUEST_SENSE, [4] = 0xff },
	  .class = CLASS_IDENTIFIES,
	  request_sense_decode,
	  request_sense_start },
	{ { SCSI_INQUIRY, 0x01, 0xff, ANY2 },
	  .class = CLASS_IDENTIFIES,
	  inquiry_decode,
	  inquiry_start },
	{ { SCSI_REPORT_LUNS, [2] = 0xff, [6] = ANY4 },
	  .class = CLASS_IDENTIFIES,
	  report_luns_decode,
	  report_luns_start },
	{ { SCSI_MODE_SENSE_6, 0x08, ANY2, 0xff },
	  .class = CLASS_READS,
	  mode_sense_decode,
	  mode_sense_start },
	{ { SCSI_MODE_SENSE_10, 0x18, ANY2, [7] = ANY2 },
	  .class = CLASS_READS,
	  mode_sense_decode,
	  mode_sense_start },
	{ { SCSI_READ_CAPACITY_10 },
	  .class = CLASS_ASKS,
	  read_capacity_decode,
	  read_capacity_start },
	{ { SCSI_SERVICE_ACTION_IN, SCSI_ACTION_READ_CAPACITY_16, [10] = ANY4 },
	  .has_action = true,
	  CLASS_ASKS,
	  read_capacity_decode,
	  read_capacity_start },
	{ { SCSI_MAINTENANCE_IN, ACTION_REPORT_OPCODES, 0x87, 0xff, ANY2, ANY4 },
	  .has_action = true,
	  CLASS_ASKS,
	  report_opcodes_decode,
	  report_opcodes_start },
	{ RESERVE_IN(SCSI_RESERVE_READ_KEYS) },
	{ RESERVE_IN(SCSI_RESERVE_READ_RESERVATION) },
	{ RESERVE_IN(SCSI_RESERVE_REPORT_CAPABILITIES) },
	{ RESERVE_IN(SCSI_RESERVE_READ_FULL_STATUS) },
	{ RESERVE_OUT(SCSI_RESERVE_REGISTER) },
	{ RESERVE_OUT(SCSI_RESERVE_RESERVE) },
	{ RESERVE_OUT(SCSI_RESERVE_RELEASE) },
	{ RESERVE_OUT(SCSI_RESERVE_CLEAR) },
	{ RESERVE_OUT(SCSI_RESERVE_PREEMPT) },
	{ RESERVE_OUT(SCSI_RESERVE_PREEMPT_AND_ABORT) },
	{ RESERVE_OUT(SCSI_RESERVE_REGISTER_AND_IGNORE) },
};

_Static_assert(4 + ARRAY_LENGTH(operations) * (8 + TIMEOUTS_BYTES) <= ANSWER_BYTES_MAX,
	       "the list of commands must fit in an answer");

unsigned int cdb_bytes(uint8_t opcode)
{
	static const uint8_t by_group[8] = { 6, 10, 10, 0, 16, 12, 0, 0 };

	return by_group[opcode >> 5];
}

/* *@sibling is any command with this opcode. */
static const struct operation *find_operation(uint8_t opcode, unsigned int action,
					      const struct operation **sibling)
{
	*sibling = NULL;
	for (const struct operation *each = operations;
	     each < operations + ARRAY_LENGTH(operations); each++) {
		if (each->usage[0] != opcode)
			continue;
		*sibling = each;
		if (!each->has_action || each->usage[1] == action)
			return each;
	}
	return NULL;
}

bool request_fail(struct request *request, enum scsi_sense_key key, enum scsi_sense_code code)
{
	request->status = SCSI_CHECK_CONDITION;
	request->sense = (struct scsi_sense){ .key = (uint8_t)key, .code = (uint16_t)code };
	return false;
}

bool request_refuse_cdb(struct request *request)
{
	return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_FIELD_IN_CDB);
}

bool request_conflict(struct request *request)
{
	request->status = SCSI_RESERVATION_CONFLICT;
	return false;
}

bool request_expect_answer(struct request *request, uint32_t allocation, uint32_t longest)
{
	request->direction = SCSI_FROM_TARGET;
	request->transfer_bytes = MIN(allocation, longest);
	request->buffer_bytes = longest;
	return true;
}

enum request_step request_answer(struct request *request, size_t bytes)
{
	request->transfer_bytes = (uint32_t)MIN(request->transfer_bytes, bytes);
	return REQUEST_DONE;
}

/* ASC_NONE if nothing is pending. */
static enum scsi_sense_code take_attention(const struct request *request)
{
	static const enum scsi_sense_code codes[ATTENTION_COUNT] = {
		[ATTENTION_RESET] = ASC_LUN_RESET,
		[ATTENTION_REGISTRATIONS_PREEMPTED] = ASC_REGISTRATIONS_PREEMPTED,
		[ATTENTION_RESERVATIONS_PREEMPTED] = ASC_RESERVATIONS_PREEMPTED,
		[ATTENTION_RESERVATIONS_RELEASED] = ASC_RESERVATIONS_RELEASED,
		[ATTENTION_CAPACITY_CHANGED] = ASC_CAPACITY_CHANGED,
	};
	struct nexus_unit *state = &request->nexus->units[request->unit->number];
	int first = __builtin_ffs(state->attentions);

	state->attentions &= (uint8_t)(state->attentions - 1);
	if (first)
		return codes[first - 1];
	if (!request->nexus->luns_changed)
		return ASC_NONE;
	request->nexus->luns_changed = false;
	return ASC_LUNS_CHANGED;
}

bool request_writes(const struct request *request)
{
	return request->operation && request->operation->class == CLASS_WRITES;
}

/*
 * A unit attention stops one command only. For a reset to be a fence, every write that was already
 * on its way must meet the same end, however long the network held it.
 */
static bool is_stale_write(const struct request *request)
{
	struct nexus_unit *state = &request->nexus->units[request->unit->number];

	state->was_reset = state->was_reset && request->may_predate_reset;
	return state->was_reset && request_writes(request);
}

static bool check_unit(struct request *request)
{
	enum scsi_sense_code attention;

	if (!request->unit)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_LUN_NOT_SUPPORTED);
	attention = take_attention(request);
	if (!attention && is_stale_write(request))
		attention = ASC_LUN_RESET;
	return !attention || request_fail(request, SENSE_UNIT_ATTENTION, attention);
}

static bool check_reservation(struct request *request)
{
	enum operation_class class = request->operation->class;

	return class < CLASS_READS ||
	       reservations_allow(&request->unit->reservations, &request->nexus->port,
				  class != CLASS_READS) ||
	       request_conflict(request);
}

bool request_decode(struct request *request)
{
	const uint8_t *cdb = request->cdb;
	const struct operation *sibling;
	const struct operation *operation = find_operation(cdb[0], cdb[1] & ACTION_MASK, &sibling);

	request->operation = operation;
	if (!(operation && operation->class == CLASS_IDENTIFIES) && !check_unit(request))
		return false;
	if (!operation)
		return request_fail(request, SENSE_ILLEGAL_REQUEST,
				    sibling ? ASC_INVALID_FIELD_IN_CDB : ASC_INVALID_OPCODE);
	for (unsigned int i = 1; i < cdb_bytes(cdb[0]); i++) {
		if (cdb[i] & ~operation->usage[i])
			return request_refuse_cdb(request);
	}
	if (!check_reservation(request))
		return false;
	if (operation->class == CLASS_WRITES && request->unit->read_only)
		return request_fail(request, SENSE_DATA_PROTECT, ASC_WRITE_PROTECTED);
	return !operation->decode || operation->decode(request);
}

enum request_step request_start(struct request *request)
{
	const struct operation *operation = request->operation;
	enum request_step step = operation->run ? REQUEST_RUN : REQUEST_DONE;

	/* Again, because a preemption may have come while the data did. */
	if (!check_reservation(request))
		return REQUEST_DONE;
	if (request_writes(request) && request->unit->holds_writes)
		return REQUEST_AWAIT_RESUME;
	if (request->direction == SCSI_FROM_TARGET && operation->run != read_run)
		memset(request->buffer, 0, request->buffer_bytes);
	if (operation->start)
		step = operation->start(request);
	/* A block and its tuple are in two files, and must not be seen to differ. */
	if (step == REQUEST_RUN && request->unit->is_protected &&
	    (operation->class == CLASS_READS || operation->class == CLASS_WRITES))
		return REQUEST_RUN_IN_ORDER;
	return step;
}

void request_run(struct request *request)
{
	request->operation->run(request);
}

enum request_step request_finish(struct request *request)
{
	return request->operation->finish ? request->operation->finish(request) : REQUEST_DONE;
}

static bool request_sense_decode(struct request *request)
{
	return request_expect_answer(request, request->cdb[4], SCSI_FIXED_SENSE_BYTES);
}

static enum request_step request_sense_start(struct request *request)
{
	struct scsi_sense sense = { .key = SENSE_ILLEGAL_REQUEST, .code = ASC_LUN_NOT_SUPPORTED };

	if (request->unit) {
		sense.code = (uint16_t)take_attention(request);
		sense.key = sense.code ? SENSE_UNIT_ATTENTION : SENSE_NONE;
	}
	scsi_sense_encode(sense, request->buffer);
	return REQUEST_DONE;
}

static bool report_opcodes_decode(struct request *request)
{
	return request_expect_answer(request, get_be32(request->cdb + 6), ANSWER_BYTES_MAX);
}

/* Returns the descriptor's length. Its timeouts are 0, which means that none is given. */
static size_t put_timeouts(uint8_t *at)
{
	put_be16(at, TIMEOUTS_BYTES - 2);
	return TIMEOUTS_BYTES;
}

static size_t report_all_opcodes(uint8_t *answer, bool timeouts)
{
	enum { HAS_ACTION = 0x01, HAS_TIMEOUTS = 0x02 };
	size_t length = 4;

	for (size_t i = 0; i < ARRAY_LENGTH(operations); i++) {
		const struct operation *operation = &operations[i];
		uint8_t *descriptor = answer + length;

		descriptor[0] = operation->usage[0];
		descriptor[3] = operation->has_action ? operation->usage[1] : 0;
		descriptor[5] = (uint8_t)((timeouts ? HAS_TIMEOUTS : 0) |
					  (operation->has_action ? HAS_ACTION : 0));
		descriptor[7] = (uint8_t)cdb_bytes(operation->usage[0]);
		length += 8 + (timeouts ? put_timeouts(descriptor + 8) : 0);
	}
	put_be32(answer, (uint32_t)length - 4);
	return length;
}

static size_t report_one_opcode(uint8_t *answer, const struct operation *operation, bool timeouts)
{
	enum { NOT_SUPPORTED = 1, SUPPORTED = 3, HAS_TIMEOUTS = 0x80 };
	unsigned int bytes = operation ? cdb_bytes(operation->usage[0]) : 0;

	if (!operation) {
		answer[1] = NOT_SUPPORTED;
		return 4;
	}
	answer[1] = timeouts ? HAS_TIMEOUTS | SUPPORTED : SUPPORTED;
	answer[3] = (uint8_t)bytes;
	memcpy(answer + 4, operation->usage, bytes);
	return 4 + bytes + (timeouts ? put_timeouts(answer + 4 + bytes) : 0);
}

static enum request_step report_opcodes_start(struct request *request)
{
	enum { ALL, BY_OPCODE, BY_ACTION, BY_EITHER };
	const uint8_t *cdb = request->cdb;
	unsigned int form = cdb[2] & ~REPORT_WANTS_TIMEOUTS;
	bool timeouts = cdb[2] & REPORT_WANTS_TIMEOUTS;
	const struct operation *sibling;
	const struct operation *operation = find_operation(cdb[3], get_be16(cdb + 4), &sibling);

	if (form == ALL)
		return request_answer(request, report_all_opcodes(request->buffer, timeouts));
	if (form > BY_EITHER ||
	    (sibling && form != BY_EITHER && sibling->has_action != (form == BY_ACTION))) {
		request_refuse_cdb(request);
		return REQUEST_DONE;
	}
	return request_answer(request, report_one_opcode(request->buffer, operation, timeouts));
}
