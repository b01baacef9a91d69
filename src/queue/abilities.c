/*
 * The forms of command that the target takes. We start from what it advertises, and give way when
 * it refuses that. It may have refused for a passing reason, so all is tried again later.
 */
#include "queue_private.h"

/* tgt closes the connection on a longer command, and LIO sizes its queue pairs for this. */
#define COMMAND_MAX_BYTES (512 * KIB)
/* tgt counts these in 32 bits, and writes a WRITE SAME out one block at a time. */
#define UNMAP_MAX_BYTES GIB
#define RESTORE_FIRST_MS 2000U
#define RESTORE_MAX_MS 300000U

enum loss { LOSS_LENGTH, LOSS_UNMAP, LOSS_WRITE_SAME, LOSS_WRITE_SAME_UNMAP, LOSS_FUA, LOSS_FLUSH };

static uint32_t limit_blocks(const struct io_queue *queue, uint32_t stated, uint64_t our_bytes)
{
	uint32_t ours = (uint32_t)(our_bytes >> queue->block_shift);

	return stated ? MIN(stated, ours) : ours;
}

static void restore(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, abilities.restore_timer);
	const struct capabilities *can = &queue->abilities.advertised;

	timer_stop(timer);
	queue->capabilities = *can;
	queue->info.can_zero_fast = can->unmapped_reads_zero && can->write_same_unmap;
}

void abilities_set(struct io_queue *queue, const struct examination *examination)
{
	const struct scsi_disk *disk = &examination->disk;
	/* With protection a command goes through scratch memory, of which it may take half. */
	uint64_t command_bytes =
		queue->info.protection ? MIN(COMMAND_MAX_BYTES / 4, queue->scratch.limit_bytes / 2)
				       : COMMAND_MAX_BYTES;
	/* A cache that it has told of is not forgotten for one failed question. */
	bool had_cache = queue->capabilities.tells_of_cache && queue->capabilities.write_cache;

	queue->abilities.advertised = (struct capabilities){
		.max_transfer_blocks =
			limit_blocks(queue, disk->max_transfer_blocks, command_bytes),
		.max_unmap_blocks = limit_blocks(queue, disk->max_unmap_blocks, UNMAP_MAX_BYTES),
		.max_write_same_blocks =
			limit_blocks(queue, disk->max_write_same_blocks, UNMAP_MAX_BYTES),
		.unmap = disk->is_thin && disk->has_unmap,
		.write_same = true,
		.write_same_unmap = disk->is_thin && disk->has_write_same_unmap,
		.unmapped_reads_zero = disk->unmapped_reads_zero,
		.fua = disk->has_fua,
		.write_cache = disk->has_write_cache,
		.tells_of_cache = disk->tells_of_cache || had_cache,
	};
	if (!queue->is_described)
		queue->abilities.short_transfers = examination->lacks_long_commands;
	restore(&queue->abilities.restore_timer);
}

static enum abilities_answer note_loss(struct io_queue *queue, enum loss loss,
				       const struct scsi_result *result)
{
	static const char *const losses[][2] = {
		[LOSS_LENGTH] = { "a command of a length that it had allowed",
				  "shorter ones are sent" },
		[LOSS_UNMAP] = { "UNMAP", "trims may free no space" },
		[LOSS_WRITE_SAME] = { "WRITE SAME", "zeros are sent as data" },
		[LOSS_WRITE_SAME_UNMAP] = { "WRITE SAME with UNMAP", "zeroing frees no space" },
		[LOSS_FUA] = { "a forced write", "each is followed by a flush" },
		[LOSS_FLUSH] = { "a flush", "it is taken to have no cache" },
	};
	struct abilities *abilities = &queue->abilities;
	char words[SCSI_RESULT_TEXT_SIZE];

	queue->info.can_zero_fast &= queue->capabilities.write_same_unmap;
	if (!(abilities->told & 1U << loss))
		queue_event(queue, VOLUME_EVENT_ABILITY,
			    "the target refuses %s: %s; while it does, %s", losses[loss][0],
			    scsi_result_describe(result, words), losses[loss][1]);
	abilities->told |= 1U << loss;
	if (!timer_is_armed(&abilities->restore_timer)) {
		abilities->restore_ms =
			MIN(MAX(2 * abilities->restore_ms, RESTORE_FIRST_MS), RESTORE_MAX_MS);
		timer_start(queue->scheduler, &abilities->restore_timer, abilities->restore_ms);
	}
	return ABILITIES_TRY_AGAIN;
}

static bool is_short(const struct scsi_command *command)
{
	return command->cdb[0] < 0x80;
}

enum length_choice { TRY_OTHER_LENGTH, BOTH_REFUSED, BOTH_UNKNOWN };

/*
 * Targets refuse a command that they lack with any sense code, so its other length is tried before
 * anything is given up. @refusals is indexed by is_short().
 */
static enum length_choice choose_length(enum length_refusal refusals[2], bool *use_short,
					const struct scsi_command *command, bool is_unknown)
{
	bool was_short = is_short(command);
	/* Beyond its reach, the short form is as good as unknown. */
	bool has_other = was_short ||
			 get_be64(command->cdb + 2) + get_be32(command->cdb + 10) - 1 <= UINT32_MAX;
	enum length_refusal other = has_other ? refusals[!was_short] : LENGTH_UNKNOWN;

	if (other == LENGTH_NOT_REFUSED) {
		refusals[was_short] = is_unknown ? LENGTH_UNKNOWN : LENGTH_REFUSED;
		*use_short = !was_short;
		return TRY_OTHER_LENGTH;
	}
	refusals[false] = refusals[true] = LENGTH_NOT_REFUSED;
	if (has_other)
		*use_short = other == LENGTH_UNKNOWN ? was_short && !is_unknown : !was_short;
	return is_unknown && other == LENGTH_UNKNOWN ? BOTH_UNKNOWN : BOTH_REFUSED;
}

static enum abilities_answer on_transfer(struct io_queue *queue, uint32_t blocks,
					 const struct scsi_command *command,
					 const struct scsi_result *result, bool is_unknown)
{
	struct abilities *abilities = &queue->abilities;
	struct capabilities *can = &queue->capabilities;

	/* It was sent before we last gave way. */
	if (blocks > can->max_transfer_blocks || (command->cdb[1] & SCSI_FLAG_FUA && !can->fua))
		return ABILITIES_TRY_AGAIN;

	enum length_choice choice = choose_length(abilities->transfer_refusals,
						  &abilities->short_transfers, command, is_unknown);

	if (choice != BOTH_REFUSED)
		return choice == TRY_OTHER_LENGTH ? ABILITIES_TRY_AGAIN : ABILITIES_EXHAUSTED;
	if (command->cdb[1] & SCSI_FLAG_FUA) {
		can->fua = false;
		return note_loss(queue, LOSS_FUA, result);
	}
	if (blocks == 1) {
		can->max_transfer_blocks = queue->abilities.advertised.max_transfer_blocks;
		return ABILITIES_EXHAUSTED;
	}
	can->max_transfer_blocks = MIN(can->max_transfer_blocks, blocks / 2);
	return note_loss(queue, LOSS_LENGTH, result);
}

static enum abilities_answer on_flush(struct io_queue *queue, const struct scsi_command *command,
				      const struct scsi_result *result)
{
	const struct capabilities *can = &queue->capabilities;

	if (!can->write_cache)
		return ABILITIES_NOT_NEEDED;
	queue->abilities.long_flush = is_short(command);
	if (is_short(command))
		return ABILITIES_TRY_AGAIN;
	if (can->tells_of_cache)
		return ABILITIES_EXHAUSTED;
	note_loss(queue, LOSS_FLUSH, result);
	return ABILITIES_NOT_NEEDED;
}

static enum abilities_answer on_bulk(struct io_queue *queue, enum piece_kind kind, uint32_t blocks,
				     const struct scsi_command *command,
				     const struct scsi_result *result, bool is_unknown)
{
	const struct capabilities *advertised = &queue->abilities.advertised;
	struct capabilities *can = &queue->capabilities;
	uint32_t *limit =
		kind == PIECE_UNMAP ? &can->max_unmap_blocks : &can->max_write_same_blocks;

	if (kind != PIECE_UNMAP) {
		enum length_choice choice =
			choose_length(queue->abilities.write_same_refusals,
				      &queue->abilities.short_write_same, command, is_unknown);

		if (choice == TRY_OTHER_LENGTH)
			return ABILITIES_TRY_AGAIN;
		is_unknown = choice == BOTH_UNKNOWN;
	}
	if (!is_unknown && blocks > ARENA_PAGE_BYTES >> queue->block_shift) {
		*limit = MIN(*limit, 1U << (31 - __builtin_clz(MAX(blocks / 4, 1))));
		return note_loss(queue, LOSS_LENGTH, result);
	}
	*limit = kind == PIECE_UNMAP ? advertised->max_unmap_blocks
				     : advertised->max_write_same_blocks;
	if (kind == PIECE_UNMAP) {
		can->unmap = false;
		return note_loss(queue, LOSS_UNMAP, result);
	}
	queue->abilities.short_write_same = false;
	*(kind == PIECE_WRITE_SAME ? &can->write_same : &can->write_same_unmap) = false;
	return note_loss(queue, kind == PIECE_WRITE_SAME ? LOSS_WRITE_SAME : LOSS_WRITE_SAME_UNMAP,
			 result);
}

enum abilities_answer abilities_give_way(struct io_queue *queue, enum piece_kind kind,
					 uint32_t blocks, const struct scsi_command *command,
					 const struct scsi_result *result)
{
	bool is_unknown =
		result->status == SCSI_CHECK_CONDITION &&
		scsi_sense_parse(result->sense, result->sense_bytes).code == ASC_INVALID_OPCODE;

	if (kind <= PIECE_WRITE_ZEROS)
		return on_transfer(queue, blocks, command, result, is_unknown);
	if (kind == PIECE_FLUSH)
		return on_flush(queue, command, result);
	return on_bulk(queue, kind, blocks, command, result, is_unknown);
}

void abilities_init(struct io_queue *queue)
{
	queue->abilities.restore_timer.expired = restore;
}
