/*
 * A request as SCSI commands: its edges, the pieces of its body, and a flush. Phases run one after
 * the other, and the pieces of the body side by side. To redo anything, the cursor moves back.
 */
#include <errno.h>

#include "scsi/protection.h"
#include "volume_private.h"

/* These keep the target busy for long with no data on the wire, so few run at once. */
#define BULK_PIECES_MAX 4
#define WRITE_SAME_MAX_BYTES (8 * MIB)
#define ZEROS_MAX_BYTES (256 * KIB)

/* What one command does; a task's `length` has it above PIECE_SHIFT, and its blocks below. */
enum piece_kind {
	PIECE_READ,
	PIECE_WRITE,
	PIECE_WRITE_ZEROS,
	PIECE_WRITE_SAME,
	PIECE_WRITE_SAME_UNMAP,
	PIECE_UNMAP,
	PIECE_MAP,
	PIECE_FLUSH,
};

#define PIECE_SHIFT 32

struct piece {
	enum piece_kind kind;
	struct scsi_range range;
};

static uint64_t block_floor(const struct volume *volume, uint64_t offset)
{
	return offset >> volume->block_shift << volume->block_shift;
}

/* The body is the whole blocks that a request covers. It is empty if this is not below its end. */
static uint64_t body_start(const struct volume_request *request)
{
	const struct volume *volume = request->progress.volume;

	return block_floor(volume, request->offset + volume->info.block_size - 1);
}

static uint64_t body_end(const struct volume_request *request)
{
	return block_floor(request->progress.volume, request->offset + request->length);
}

static bool can_deallocate(const struct abilities *abilities)
{
	return abilities->unmap || abilities->write_same_unmap;
}

static bool phase_has_work(const struct volume_request *request, enum request_phase phase)
{
	const struct volume *volume = request->progress.volume;
	bool has_edges = request->op == VOLUME_WRITE || request->op == VOLUME_ZERO;
	uint64_t end = request->offset + request->length;

	switch (phase) {
	case PHASE_READ_HEAD:
	case PHASE_WRITE_HEAD:
		return has_edges && request->offset != body_start(request);
	case PHASE_BODY:
		if (request->op == VOLUME_MAP || request->op == VOLUME_FLUSH)
			return request->op == VOLUME_MAP && volume->info.can_map_holes &&
			       volume->abilities.unmapped_reads_zero;
		return body_start(request) < body_end(request) &&
		       (request->op != VOLUME_TRIM || can_deallocate(&volume->abilities));
	case PHASE_READ_TAIL:
	case PHASE_WRITE_TAIL:
		/* A range inside one block has only a head. */
		return has_edges && end != body_end(request) &&
		       body_start(request) <= body_end(request);
	case PHASE_FLUSH:
		return request->op == VOLUME_FLUSH || request->progress.needs_flush;
	case PHASE_DONE:
		break;
	}
	return true;
}

static void map_as_data(struct volume_request *request)
{
	request->extents[0] = (struct volume_extent){ .length = request->length };
	request->extent_count = 1;
}

static void enter_phase(struct volume_request *request, enum request_phase phase)
{
	while (!phase_has_work(request, phase))
		phase++;
	request->progress.phase = (uint8_t)phase;
	request->progress.cursor = body_start(request);
	if (phase == PHASE_DONE && request->op == VOLUME_MAP && request->extent_count == 0)
		map_as_data(request);
}

void transfer_begin(struct volume_request *request)
{
	enter_phase(request, request->op == VOLUME_READ ? PHASE_BODY : PHASE_READ_HEAD);
}

static bool is_edge_read(enum request_phase phase)
{
	return phase == PHASE_READ_HEAD || phase == PHASE_READ_TAIL;
}

static bool is_edge_write(enum request_phase phase)
{
	return phase == PHASE_WRITE_HEAD || phase == PHASE_WRITE_TAIL;
}

static bool is_in_pieces(const struct volume_request *request)
{
	return request->progress.phase == PHASE_BODY && request->op != VOLUME_MAP;
}

bool transfer_has_more(const struct volume_request *request)
{
	const struct volume_progress *progress = &request->progress;

	if (request->error || progress->must_redo || progress->phase == PHASE_DONE)
		return false;
	if (!is_in_pieces(request))
		return progress->in_flight == 0;
	return progress->cursor < body_end(request) &&
	       (request->op == VOLUME_READ || request->op == VOLUME_WRITE ||
		progress->in_flight < BULK_PIECES_MAX);
}

static uint32_t wire_block_bytes(const struct volume *volume)
{
	return volume->info.block_size + (volume->info.protection ? PROTECTION_BYTES : 0);
}

void transfer_drop_edge(struct volume_request *request)
{
	struct volume *volume = request->progress.volume;

	arena_put(&volume->scratch, request->progress.edge_block, wire_block_bytes(volume));
	request->progress.edge_block = NULL;
	pool_wake(volume->pool);
}

void transfer_next_phase(struct volume_request *request)
{
	struct volume_progress *progress = &request->progress;
	bool redo = progress->must_redo;

	progress->must_redo = false;
	/* An edge is read again rather than kept, as the wait for a path may be long. */
	if (progress->edge_block && (redo || is_edge_write(progress->phase)))
		transfer_drop_edge(request);
	if (redo && is_edge_write(progress->phase))
		progress->phase--;
	else if (!redo && !(is_in_pieces(request) && progress->cursor < body_end(request)))
		enter_phase(request, progress->phase + 1);
}

static enum piece_kind body_kind(const struct volume_request *request)
{
	const struct abilities *can = &request->progress.volume->abilities;

	switch (request->op) {
	case VOLUME_WRITE:
		return PIECE_WRITE;
	case VOLUME_TRIM:
		return can->write_same_unmap && !can->unmap ? PIECE_WRITE_SAME_UNMAP : PIECE_UNMAP;
	case VOLUME_ZERO:
		/* LIO takes the unmap bit as a plain discard, which zeroes only with LBPRZ. */
		if (can->write_same_unmap && can->unmapped_reads_zero &&
		    !(request->flags & VOLUME_KEEP_SPACE))
			return PIECE_WRITE_SAME_UNMAP;
		return can->write_same ? PIECE_WRITE_SAME : PIECE_WRITE_ZEROS;
	case VOLUME_READ:
	case VOLUME_MAP:
	case VOLUME_FLUSH:
		break;
	}
	return PIECE_READ;
}

static uint32_t piece_limit_blocks(const struct volume *volume, enum piece_kind kind)
{
	const struct abilities *can = &volume->abilities;
	uint64_t zeros_bytes = MIN(ZEROS_MAX_BYTES, volume->scratch.limit_bytes / 2);

	if (kind == PIECE_UNMAP)
		return can->max_unmap_blocks;
	if (kind == PIECE_WRITE_SAME_UNMAP)
		return can->max_write_same_blocks;
	if (kind == PIECE_WRITE_SAME)
		return MIN(can->max_write_same_blocks,
			   (uint32_t)(WRITE_SAME_MAX_BYTES >> volume->block_shift));
	if (kind == PIECE_WRITE_ZEROS)
		return MIN(can->max_transfer_blocks,
			   (uint32_t)(zeros_bytes >> volume->block_shift));
	return can->max_transfer_blocks;
}

static struct piece next_piece(const struct volume_request *request)
{
	const struct volume_progress *progress = &request->progress;
	const struct volume *volume = progress->volume;
	unsigned int shift = volume->block_shift;

	if (is_in_pieces(request)) {
		enum piece_kind kind = body_kind(request);
		uint64_t blocks = (body_end(request) - progress->cursor) >> shift;

		return (struct piece){ kind,
				       { progress->cursor >> shift,
					 (uint32_t)MIN(blocks,
						       piece_limit_blocks(volume, kind)) } };
	}
	if (progress->phase == PHASE_FLUSH)
		return (struct piece){ .kind = PIECE_FLUSH };
	if (progress->phase == PHASE_BODY)
		return (struct piece){ PIECE_MAP, { request->offset >> shift, 1 } };

	uint64_t edge = progress->phase < PHASE_BODY ? request->offset : body_end(request);

	return (struct piece){ is_edge_read(progress->phase) ? PIECE_READ : PIECE_WRITE,
			       { edge >> shift, 1 } };
}

/* What a piece of the body needs; an edge has its own block. */
static uint32_t scratch_bytes(const struct volume *volume, struct piece piece)
{
	switch (piece.kind) {
	case PIECE_READ:
	case PIECE_WRITE:
		return volume->info.protection ? piece.range.blocks * wire_block_bytes(volume) : 0;
	case PIECE_WRITE_ZEROS:
		return piece.range.blocks << volume->block_shift;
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
static uint8_t *data_of(const struct volume_request *request, struct piece piece)
{
	if (request->progress.edge_block)
		return request->progress.edge_block;
	return (uint8_t *)request->buffer +
	       ((piece.range.lba << request->progress.volume->block_shift) - request->offset);
}

static uint8_t write_flags(struct volume_request *request, enum piece_kind kind)
{
	bool can_force = (kind == PIECE_WRITE || kind == PIECE_WRITE_ZEROS) &&
			 request->progress.volume->abilities.fua;

	if (!(request->flags & VOLUME_FUA))
		return 0;
	request->progress.needs_flush |= !can_force;
	return can_force ? SCSI_FLAG_FUA : 0;
}

static void build_data_command(struct volume_request *request, struct piece piece, uint8_t *scratch,
			       struct scsi_command *command)
{
	struct volume *volume = request->progress.volume;
	bool is_write = piece.kind == PIECE_WRITE;
	uint8_t flags = is_write ? write_flags(request, piece.kind) : 0;
	uint8_t *data = data_of(request, piece);
	uint8_t *wire = scratch ? scratch : data;

	if (volume->info.protection) {
		flags |= SCSI_FLAG_PROTECT;
		if (is_write)
			bounce_protect(wire, data, piece.range, volume->info.block_size);
		if (scratch)
			volume->stats.copied_bytes += (uint64_t)piece.range.blocks
						      << volume->block_shift;
	}
	scsi_build_transfer(command, is_write ? SCSI_WRITE_16 : SCSI_READ_16, flags, piece.range,
			    wire, piece.range.blocks * wire_block_bytes(volume));
}

static void build_command(struct volume_request *request, struct piece piece, uint8_t *scratch,
			  struct scsi_command *command)
{
	const struct volume *volume = request->progress.volume;
	uint32_t bytes = volume->info.block_size;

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
		scsi_build_flush(command);
		break;
	}
}

static void merge_edge(struct volume_request *request, uint64_t block_offset)
{
	struct volume *volume = request->progress.volume;
	uint64_t from = MAX(block_offset, request->offset);
	uint64_t to =
		MIN(block_offset + volume->info.block_size, request->offset + request->length);
	uint8_t *place = request->progress.edge_block + (from - block_offset);

	if (request->op == VOLUME_ZERO) {
		memset(place, 0, to - from);
		return;
	}
	memcpy(place, (const uint8_t *)request->buffer + (from - request->offset), to - from);
	volume->stats.copied_bytes += to - from;
}

/* Descriptors that leave a gap or go back end the map, since only a sure hole may be called one. */
static void take_map(struct volume_request *request, struct scsi_answer answer)
{
	unsigned int shift = request->progress.volume->block_shift;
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
			request->extents[count++] = (struct volume_extent){ 0, found.is_unmapped };
			request->extent_count = count;
		}

		uint64_t stop = MIN((found.lba + found.blocks) << shift, end);

		request->extents[count - 1].length += stop - at;
		at = stop;
	}
}

static void on_success(struct connection_task *task, struct piece piece,
		       const struct scsi_result *result)
{
	struct volume_request *request = task->context;
	const struct volume *volume = request->progress.volume;

	if (piece.kind == PIECE_MAP)
		take_map(request,
			 (struct scsi_answer){ task->command.buffer, result->transferred_bytes });
	/* tgt reports a residual for an UNMAP that worked, so only data's is believed. */
	if (piece.kind > PIECE_WRITE_ZEROS)
		return;
	if (result->overflow || result->transferred_bytes != task->command.length_bytes) {
		outcome_fail(task, result, -EIO);
		return;
	}
	if (piece.kind != PIECE_READ)
		return;
	if (volume->info.protection) {
		enum scsi_sense_code mismatch = ASC_NONE;
		uint32_t good = bounce_verify(data_of(request, piece), task->command.buffer,
					      piece.range, volume->info.block_size, &mismatch);

		if (mismatch != ASC_NONE)
			outcome_corrupt(task, piece.range.lba + good,
					mismatch == ASC_GUARD_CHECK_FAILED
						? "it does not match its checksum"
						: "it belongs at another address");
	}
	if (request->progress.edge_block)
		merge_edge(request, task->offset);
}

/* Gives up the way that was refused, and tries the next, down to a plain write. */
static void on_unsupported(struct connection_task *task, struct piece piece,
			   const struct scsi_result *result)
{
	struct volume_request *request = task->context;
	struct abilities *can = &request->progress.volume->abilities;

	if (piece.kind == PIECE_MAP || (piece.kind == PIECE_FLUSH && !can->write_cache))
		return;
	if (piece.kind == PIECE_UNMAP) {
		can->unmap = false;
	} else if (piece.kind == PIECE_WRITE_SAME_UNMAP) {
		can->write_same_unmap = false;
	} else if (piece.kind == PIECE_WRITE_SAME) {
		can->write_same = false;
	} else if (task->command.cdb[1] & SCSI_FLAG_FUA) {
		can->fua = false;
	} else {
		outcome_fail(task, result, -EIO);
		return;
	}
	if (request->op != VOLUME_TRIM || can_deallocate(can))
		outcome_redo(task);
	else
		request->progress.cursor = body_end(request);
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

static void on_result(struct connection_task *task, const struct scsi_result *result)
{
	struct volume_request *request = task->context;
	struct volume *volume = request->progress.volume;
	struct piece piece = { (enum piece_kind)(task->length >> PIECE_SHIFT),
			       { task->offset >> volume->block_shift, (uint32_t)task->length } };
	uint32_t borrowed = request->progress.edge_block ? 0 : scratch_bytes(volume, piece);

	request->progress.in_flight--;
	volume_task_ended(volume, task, result);

	enum scsi_verdict verdict = outcome_record(task, result);

	if (verdict == SCSI_SUCCEEDED)
		on_success(task, piece, result);
	else if (verdict == SCSI_UNSUPPORTED)
		on_unsupported(task, piece, result);
	else if (verdict == SCSI_CORRUPT)
		on_corrupt(task, piece.range, result);
	if (borrowed)
		arena_put(&volume->scratch, task->command.buffer, borrowed);
	queue_advance(request);
}

static uint64_t links_for(const struct volume_request *request)
{
	const struct volume_progress *progress = &request->progress;
	uint64_t usable = progress->volume->usable;

	if (progress->avoid_path == NO_PATH_AVOIDED)
		return usable;

	uint64_t others = progress->volume->admission.admitted &
			  pool_links(progress->volume->pool)->up &
			  ~PATH_LINKS(progress->avoid_path);

	return others ? others : usable;
}

bool transfer_send(struct volume_request *request)
{
	struct volume_progress *progress = &request->progress;
	struct volume *volume = progress->volume;
	struct piece piece = next_piece(request);
	bool needs_edge = is_edge_read(progress->phase);
	uint32_t bytes = needs_edge		? wire_block_bytes(volume)
			 : progress->edge_block ? 0
						: scratch_bytes(volume, piece);
	uint8_t *scratch = bytes ? arena_get(&volume->scratch, bytes, NULL) : NULL;

	if (bytes && !scratch) {
		pool_wait(volume->pool, &volume->client);
		return false;
	}

	struct connection_task *task = volume_take_task(volume, links_for(request));

	if (!task) {
		if (scratch)
			arena_put(&volume->scratch, scratch, bytes);
		return false;
	}
	if (needs_edge) {
		progress->edge_block = scratch;
		scratch = NULL;
	}
	build_command(request, piece, scratch, &task->command);
	task->done = on_result;
	task->context = request;
	task->offset = piece.range.lba << volume->block_shift;
	task->length = (uint64_t)piece.kind << PIECE_SHIFT | piece.range.blocks;
	progress->cursor += (uint64_t)piece.range.blocks << volume->block_shift;
	progress->in_flight++;
	volume_send(volume, task);
	return true;
}
