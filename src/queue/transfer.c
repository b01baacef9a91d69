/*
 * A request as SCSI commands: its edges, the pieces of its body, and a flush. Phases run one after
 * the other, and the pieces of the body side by side. To redo anything, the cursor moves back.
 */
#include <assert.h>
#include <errno.h>

#include "queue_private.h"
#include "scsi/protection.h"

/* These keep the target busy for long with no data on the wire, so few run at once. */
#define BULK_PIECES_MAX 4
#define WRITE_SAME_MAX_BYTES (8 * MIB)
#define ZEROS_MAX_BYTES (256 * KIB)
#define SHORT_COMMAND_BLOCKS 0x8000U

/* What is called data where the target will not say. The caller asks again after it. */
#define UNKNOWN_EXTENT_BYTES (16 * MIB)

/* A task's `length` has the blocks of its piece, then its kind, and then whether it is copied. */
#define PIECE_SHIFT 32
#define COPIED_SHIFT 40

struct piece {
	enum piece_kind kind;
	struct scsi_range range;
	bool is_copied; /* to or from a client's own memory, through a buffer from the gate */
};

static uint64_t block_floor(const struct io_queue *queue, uint64_t offset)
{
	return offset >> queue->block_shift << queue->block_shift;
}

/* The body is the whole blocks that a request covers. It is empty if this is not below its end. */
static uint64_t body_start(const struct io_request *request)
{
	const struct io_queue *queue = request->progress.queue;

	return block_floor(queue, request->offset + queue->info.block_size - 1);
}

static uint64_t body_end(const struct io_request *request)
{
	return block_floor(request->progress.queue, request->offset + request->length);
}

static bool can_deallocate(const struct capabilities *capabilities)
{
	return capabilities->unmap || capabilities->write_same_unmap;
}

static bool phase_has_work(const struct io_request *request, enum request_phase phase)
{
	const struct io_queue *queue = request->progress.queue;
	bool has_edges = request->op == IO_WRITE || request->op == IO_ZERO;
	uint64_t end = request->offset + request->length;

	switch (phase) {
	case PHASE_READ_HEAD:
	case PHASE_WRITE_HEAD:
		return has_edges && request->offset != body_start(request);
	case PHASE_BODY:
		if (request->op == IO_MAP || request->op == IO_FLUSH)
			return request->op == IO_MAP && queue->info.can_map_holes &&
			       queue->capabilities.unmapped_reads_zero;
		return body_start(request) < body_end(request) &&
		       (request->op != IO_TRIM || can_deallocate(&queue->capabilities));
	case PHASE_READ_TAIL:
	case PHASE_WRITE_TAIL:
		/* A range inside one block has only a head. */
		return has_edges && end != body_end(request) &&
		       body_start(request) <= body_end(request);
	case PHASE_FLUSH:
		return request->op == IO_FLUSH || request->progress.needs_flush;
	case PHASE_DONE:
		break;
	}
	return true;
}

static void map_as_data(struct io_request *request)
{
	uint64_t limit_bytes =
		phase_has_work(request, PHASE_BODY) ? UNKNOWN_EXTENT_BYTES : UINT64_MAX;

	request->extents[0] = (struct io_extent){ .length = MIN(request->length, limit_bytes) };
	request->extent_count = 1;
}

static void enter_phase(struct io_request *request, enum request_phase phase)
{
	while (!phase_has_work(request, phase))
		phase++;
	request->progress.phase = (uint8_t)phase;
	request->progress.cursor = body_start(request);
	if (phase == PHASE_DONE && request->op == IO_MAP && request->extent_count == 0)
		map_as_data(request);
}

/* Nearly every request is one: it has a body and no edges. */
static bool moves_whole_blocks(const struct io_request *request)
{
	return (request->op == IO_READ || request->op == IO_WRITE) &&
	       !((request->offset | request->length) &
		 (request->progress.queue->info.block_size - 1));
}

void transfer_begin(struct io_request *request)
{
	if (moves_whole_blocks(request)) {
		request->progress.phase = PHASE_BODY;
		request->progress.cursor = request->offset;
	} else {
		enter_phase(request, PHASE_READ_HEAD);
	}
}

static bool is_edge_read(enum request_phase phase)
{
	return phase == PHASE_READ_HEAD || phase == PHASE_READ_TAIL;
}

static bool is_edge_write(enum request_phase phase)
{
	return phase == PHASE_WRITE_HEAD || phase == PHASE_WRITE_TAIL;
}

static bool is_in_pieces(const struct io_request *request)
{
	return request->progress.phase == PHASE_BODY && request->op != IO_MAP;
}

bool transfer_has_more(const struct io_request *request)
{
	const struct io_progress *progress = &request->progress;

	if (request->error || progress->must_redo || progress->phase == PHASE_DONE)
		return false;
	if (!is_in_pieces(request))
		return progress->in_flight == 0;
	return progress->cursor < body_end(request) &&
	       (request->op == IO_READ || request->op == IO_WRITE ||
		progress->in_flight < BULK_PIECES_MAX);
}

static uint32_t wire_block_bytes(const struct io_queue *queue)
{
	return queue->info.block_size + (queue->info.protection ? PROTECTION_BYTES : 0);
}

void transfer_drop_edge(struct io_request *request)
{
	struct io_queue *queue = request->progress.queue;

	arena_put(&queue->scratch, request->progress.edge_block, wire_block_bytes(queue));
	request->progress.edge_block = NULL;
	pool_wake(queue->pool);
}

void transfer_next_phase(struct io_request *request)
{
	struct io_progress *progress = &request->progress;
	bool redo = progress->must_redo;

	progress->must_redo = false;
	/* An edge is read again rather than kept, as the wait for a path may be long. */
	if (progress->edge_block && (redo || is_edge_write(progress->phase)))
		transfer_drop_edge(request);
	if (redo && is_edge_write(progress->phase))
		progress->phase--;
	if (redo || (is_in_pieces(request) && progress->cursor < body_end(request)))
		return;
	if (moves_whole_blocks(request) && !progress->needs_flush)
		progress->phase = PHASE_DONE;
	else
		enter_phase(request, progress->phase + 1);
}

static enum piece_kind body_kind(const struct io_request *request)
{
	const struct capabilities *can = &request->progress.queue->capabilities;

	switch (request->op) {
	case IO_WRITE:
		return PIECE_WRITE;
	case IO_TRIM:
		return can->write_same_unmap && !can->unmap ? PIECE_WRITE_SAME_UNMAP : PIECE_UNMAP;
	case IO_ZERO:
		/* LIO takes the unmap bit as a plain discard, which zeroes only with LBPRZ. */
		if (can->write_same_unmap && can->unmapped_reads_zero &&
		    !(request->flags & IO_KEEP_SPACE))
			return PIECE_WRITE_SAME_UNMAP;
		return can->write_same ? PIECE_WRITE_SAME : PIECE_WRITE_ZEROS;
	case IO_READ:
	case IO_MAP:
	case IO_FLUSH:
		break;
	}
	return PIECE_READ;
}

static uint32_t piece_limit_blocks(const struct io_queue *queue, enum piece_kind kind)
{
	const struct capabilities *can = &queue->capabilities;
	uint64_t zeros_bytes = MIN(ZEROS_MAX_BYTES, queue->scratch.limit_bytes / 2);

	if (kind == PIECE_UNMAP)
		return can->max_unmap_blocks;
	if (kind == PIECE_WRITE_SAME_UNMAP)
		return MIN(can->max_write_same_blocks,
			   queue->abilities.short_write_same ? SHORT_COMMAND_BLOCKS : UINT32_MAX);
	if (kind == PIECE_WRITE_SAME)
		return MIN(can->max_write_same_blocks,
			   (uint32_t)(WRITE_SAME_MAX_BYTES >> queue->block_shift));
	if (kind == PIECE_WRITE_ZEROS)
		return MIN(can->max_transfer_blocks, (uint32_t)(zeros_bytes >> queue->block_shift));
	return can->max_transfer_blocks;
}

static struct piece next_piece(const struct io_request *request)
{
	const struct io_progress *progress = &request->progress;
	const struct io_queue *queue = progress->queue;
	unsigned int shift = queue->block_shift;

	if (is_in_pieces(request)) {
		enum piece_kind kind = body_kind(request);
		uint64_t blocks = (body_end(request) - progress->cursor) >> shift;

		assert(blocks > 0);
		return (struct piece){
			.kind = kind,
			.range = { progress->cursor >> shift,
				   (uint32_t)MIN(blocks, piece_limit_blocks(queue, kind)) }
		};
	}
	if (progress->phase == PHASE_FLUSH)
		return (struct piece){ .kind = PIECE_FLUSH };
	if (progress->phase == PHASE_BODY)
		return (struct piece){ .kind = PIECE_MAP,
				       .range = { request->offset >> shift, 1 } };

	uint64_t edge = progress->phase < PHASE_BODY ? request->offset : body_end(request);

	return (struct piece){ .kind = is_edge_read(progress->phase) ? PIECE_READ : PIECE_WRITE,
			       .range = { edge >> shift, 1 } };
}

/* A command has one address, so a segment that stays in place has commands of its own. */
static void fit_to_segments(const struct io_request *request, uint64_t links, struct piece *piece)
{
	const struct io_queue *queue = request->progress.queue;
	unsigned int shift = queue->block_shift;
	struct iovec place = bounce_place_of(request, request->progress.cursor);
	size_t bytes = MIN(place.iov_len, (size_t)piece->range.blocks << shift);

	piece->is_copied = request->progress.is_scattered ||
			   !pool_can_reach(queue->pool, links, place.iov_base, bytes);
	piece->range.blocks =
		piece->is_copied ? MIN(piece->range.blocks, queue->info.max_request_bytes >> shift)
				 : (uint32_t)(bytes >> shift);
}

/* What a piece of the body needs; an edge has its own block. */
static uint32_t scratch_bytes(const struct io_queue *queue, struct piece piece)
{
	switch (piece.kind) {
	case PIECE_READ:
	case PIECE_WRITE:
		return queue->info.protection || piece.is_copied
			       ? piece.range.blocks * wire_block_bytes(queue)
			       : 0;
	case PIECE_WRITE_ZEROS:
		return piece.range.blocks << queue->block_shift;
	case PIECE_WRITE_SAME:
	case PIECE_WRITE_SAME_UNMAP:
	case PIECE_UNMAP:
	case PIECE_MAP:
		return ARENA_PAGE_BYTES;
	case PIECE_FLUSH:
		break;
	}
	return 0;
}

/* Where the caller has, or wants, the data of a piece that reads or writes. */
static uint8_t *data_of(const struct io_request *request, struct piece piece)
{
	uint64_t offset = piece.range.lba << request->progress.queue->block_shift;

	if (request->progress.edge_block)
		return request->progress.edge_block;
	return request->segments ? bounce_place_of(request, offset).iov_base
				 : (uint8_t *)request->buffer + (offset - request->offset);
}

static uint8_t write_flags(struct io_request *request, enum piece_kind kind)
{
	bool can_force = (kind == PIECE_WRITE || kind == PIECE_WRITE_ZEROS) &&
			 request->progress.queue->capabilities.fua;

	if (!(request->flags & IO_FUA))
		return 0;
	request->progress.needs_flush |= !can_force;
	return can_force ? SCSI_FLAG_FUA : 0;
}

static void build_data_command(struct io_request *request, struct piece piece, uint8_t *scratch,
			       struct scsi_command *command)
{
	struct io_queue *queue = request->progress.queue;
	bool is_write = piece.kind == PIECE_WRITE;
	uint8_t flags = is_write ? write_flags(request, piece.kind) : 0;
	uint8_t *wire = scratch ? scratch : data_of(request, piece);

	if (queue->info.protection)
		flags |= SCSI_FLAG_PROTECT;
	if (is_write && (scratch || queue->info.protection))
		bounce_out(request, piece.range, wire);
	scsi_build_transfer(command, is_write ? SCSI_WRITE_16 : SCSI_READ_16, flags, piece.range,
			    wire, piece.range.blocks * wire_block_bytes(queue));
}

static void build_command(struct io_request *request, struct piece piece, uint8_t *scratch,
			  struct scsi_command *command)
{
	const struct io_queue *queue = request->progress.queue;
	uint32_t bytes = queue->info.block_size;

	switch (piece.kind) {
	case PIECE_READ:
	case PIECE_WRITE:
		build_data_command(request, piece, scratch, command);
		break;
	case PIECE_WRITE_ZEROS:
		bytes *= piece.range.blocks;
		scsi_build_transfer(command, SCSI_WRITE_16, write_flags(request, piece.kind),
				    piece.range, memset(scratch, 0, bytes), bytes);
		break;
	case PIECE_WRITE_SAME:
	case PIECE_WRITE_SAME_UNMAP:
		write_flags(request, piece.kind);
		scsi_build_transfer(command, SCSI_WRITE_SAME_16,
				    piece.kind == PIECE_WRITE_SAME ? 0 : SCSI_FLAG_UNMAP,
				    piece.range, memset(scratch, 0, bytes), bytes);
		break;
	case PIECE_UNMAP:
		write_flags(request, piece.kind);
		scsi_build_unmap(command, piece.range, scratch);
		break;
	case PIECE_MAP:
		scsi_build_lba_status(command, piece.range.lba, scratch);
		break;
	case PIECE_FLUSH:
		scsi_build_flush(command, queue->abilities.long_flush ? SCSI_SYNCHRONIZE_CACHE_16
								      : SCSI_SYNCHRONIZE_CACHE_10);
		break;
	}
	if (piece.kind <= PIECE_WRITE_ZEROS
		    ? queue->abilities.short_transfers
		    : command->cdb[0] == SCSI_WRITE_SAME_16 && queue->abilities.short_write_same)
		scsi_shorten_transfer(command);
}

static void merge_edge(struct io_request *request, uint64_t block_offset)
{
	struct io_queue *queue = request->progress.queue;
	uint64_t from = MAX(block_offset, request->offset);
	uint64_t to = MIN(block_offset + queue->info.block_size, request->offset + request->length);
	uint8_t *place = request->progress.edge_block + (from - block_offset);

	if (request->op == IO_ZERO) {
		memset(place, 0, to - from);
		return;
	}
	memcpy(place, (const uint8_t *)request->buffer + (from - request->offset), to - from);
	queue->stats.copied_bytes += to - from;
}

/* Descriptors that leave a gap or go back end the map, since only a sure hole may be called one. */
static void take_map(struct io_request *request, struct scsi_answer answer)
{
	unsigned int shift = request->progress.queue->block_shift;
	uint64_t at = request->offset;
	uint64_t end = request->offset + request->length;
	struct scsi_extent found;

	for (size_t i = 0; at < end && scsi_parse_lba_status(answer, i, &found); i++) {
		uint32_t count = request->extent_count;

		if (found.lba > at >> shift || found.lba + found.blocks <= at >> shift)
			return;
		if (count == 0 || request->extents[count - 1].is_hole != found.is_unmapped) {
			if (count == request->extent_capacity)
				return;
			request->extents[count++] = (struct io_extent){ 0, found.is_unmapped };
			request->extent_count = count;
		}

		uint64_t stop = MIN((found.lba + found.blocks) << shift, end);

		request->extents[count - 1].length += stop - at;
		at = stop;
	}
}

/* Tries the next form of the command, down to a plain write of one block. */
static void on_refusal(struct connection_task *task, struct piece piece,
		       const struct scsi_result *result)
{
	struct io_request *request = task->context;
	struct io_queue *queue = request->progress.queue;

	/* It may be only this path that is at fault. */
	if (outcome_try_elsewhere(task, result))
		return;

	enum abilities_answer answer =
		abilities_give_way(queue, piece.kind, piece.range.blocks, &task->command, result);

	if (answer != ABILITIES_EXHAUSTED)
		request->progress.failed_paths = 0;
	if (answer == ABILITIES_EXHAUSTED)
		outcome_give_up(task, result);
	else if (request->op == IO_TRIM && request->progress.phase == PHASE_BODY &&
		 !can_deallocate(&queue->capabilities))
		request->progress.cursor = body_end(request);
	else if (answer == ABILITIES_TRY_AGAIN)
		outcome_reword(task, result);
}

static void on_success(struct connection_task *task, struct piece piece,
		       const struct scsi_result *result)
{
	struct io_request *request = task->context;
	const struct io_queue *queue = request->progress.queue;

	if (piece.kind == PIECE_MAP)
		take_map(request,
			 (struct scsi_answer){ task->command.buffer, result->transferred_bytes });
	/* tgt reports a residual for an UNMAP that worked, so only data's is believed. */
	if (piece.kind > PIECE_WRITE_ZEROS)
		return;
	if (result->overflow || result->transferred_bytes != task->command.length_bytes) {
		on_refusal(task, piece, result);
		return;
	}
	if (piece.kind != PIECE_READ)
		return;
	if (queue->info.protection || piece.is_copied) {
		enum scsi_sense_code mismatch;
		uint32_t good = bounce_in(request, piece.range, task->command.buffer, &mismatch);

		if (mismatch != ASC_NONE)
			outcome_corrupt(task, piece.range.lba + good,
					mismatch == ASC_GUARD_CHECK_FAILED
						? "it does not match its checksum"
						: "it belongs at another address");
	}
	if (request->progress.edge_block)
		merge_edge(request, task->offset);
}

static void on_corrupt(struct connection_task *task, struct scsi_range range,
		       const struct scsi_result *result)
{
	struct scsi_sense sense = scsi_sense_parse(result->sense, result->sense_bytes);
	bool names_block = sense.has_information && sense.information - range.lba < range.blocks;
	char words[SCSI_RESULT_TEXT_SIZE];

	outcome_corrupt(task, names_block ? sense.information : range.lba,
			scsi_result_describe(result, words));
}

static void give_back(struct io_queue *queue, struct piece piece, void *scratch, uint32_t bytes)
{
	arena_put(piece.is_copied ? &queue->gate.account : &queue->scratch, scratch, bytes);
}

static void on_result(struct connection_task *task, const struct scsi_result *result)
{
	struct io_request *request = task->context;
	struct io_queue *queue = request->progress.queue;
	struct piece piece = { (uint8_t)(task->length >> PIECE_SHIFT),
			       { task->offset >> queue->block_shift, (uint32_t)task->length },
			       task->length >> COPIED_SHIFT };
	uint32_t borrowed = request->progress.edge_block ? 0 : scratch_bytes(queue, piece);

	request->progress.in_flight--;
	queue_task_ended(queue, task, result);

	enum scsi_verdict verdict = outcome_record(task, result);

	if (verdict == SCSI_SUCCEEDED)
		on_success(task, piece, result);
	else if (verdict == SCSI_UNSUPPORTED && piece.kind != PIECE_MAP)
		on_refusal(task, piece, result);
	else if (verdict == SCSI_CORRUPT)
		on_corrupt(task, piece.range, result);
	if (borrowed)
		give_back(queue, piece, task->command.buffer, borrowed);
	requests_advance(request);
}

bool transfer_moves_data(const struct io_queue *queue, const struct connection_task *task)
{
	return task->done == on_result && (uint8_t)(task->length >> PIECE_SHIFT) <= PIECE_WRITE &&
	       ((const struct io_request *)task->context)->progress.queue == queue;
}

bool transfer_send(struct io_request *request)
{
	struct io_progress *progress = &request->progress;
	struct io_queue *queue = progress->queue;
	struct piece piece = next_piece(request);
	uint64_t links = choice_for(request);

	if (request->segments && progress->phase == PHASE_BODY && !queue->info.protection)
		fit_to_segments(request, links, &piece);

	bool needs_edge = is_edge_read(progress->phase);
	uint32_t bytes = needs_edge		? wire_block_bytes(queue)
			 : progress->edge_block ? 0
						: scratch_bytes(queue, piece);
	uint8_t *scratch = !bytes	     ? NULL
			   : piece.is_copied ? bounce_get(queue, bytes)
					     : arena_get(&queue->scratch, bytes, NULL);

	if (bytes && !scratch) {
		if (!piece.is_copied)
			pool_wait(queue->pool, &queue->client);
		return false;
	}

	struct connection_task *task = queue_take_shared_task(queue, links);

	if (!task) {
		if (scratch)
			give_back(queue, piece, scratch, bytes);
		return false;
	}
	if (needs_edge) {
		progress->edge_block = scratch;
		scratch = NULL;
	}
	build_command(request, piece, scratch, &task->command);
	task->done = on_result;
	task->context = request;
	task->offset = piece.range.lba << queue->block_shift;
	task->length = (uint64_t)piece.is_copied << COPIED_SHIFT |
		       (uint64_t)piece.kind << PIECE_SHIFT | piece.range.blocks;
	progress->cursor += (uint64_t)piece.range.blocks << queue->block_shift;
	progress->last_path = (uint8_t)LINK_PATH(task->link);
	progress->used_paths |= PATH_BIT(progress->last_path);
	progress->in_flight++;
	queue_send(queue, task);
	return true;
}
