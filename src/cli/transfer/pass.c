/* The pipeline of a transfer. While this thread blocks on a file, the LUN's queue stays deep. */
#include "pass.h"

#include <errno.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "progress.h"
#include "wakeup.h"

#define MAP_EXTENTS 128
#define FAST_HOLE_BYTES GIB
#define WAKE_INTERVAL_NS (250 * NS_PER_MS)
/* How long requests get to end by themselves once the pass has failed. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)
/* Time lost to a stall is not made up for with a burst. */
#define BURST_NS (50 * NS_PER_MS)

enum side { SOURCE, DESTINATION, SIDES };

struct piece {
	uint64_t position;
	uint64_t length;
	uint8_t *data[SIDES]; /* NULL for a hole */
	struct medium_io io[SIDES];
};

/* What is known of one side's holes, from the next piece on. */
struct hole_map {
	struct medium_io io;
	struct volume_extent extents[MAP_EXTENTS];
	bool asked;
	uint32_t next;
	uint32_t count;
	uint64_t end; /* of the current extent */
	bool is_hole;
};

struct pipeline {
	struct pass *pass;
	struct medium *sides[SIDES];
	struct hole_map maps[SIDES];
	struct piece pieces[MEDIUM_SLOTS_MAX];
	/* Counts of pieces: retired <= delivered <= started. */
	uint64_t started, delivered, retired;
	uint64_t position; /* of the next piece */
	uint64_t end;
	uint64_t now_ns;
	uint64_t paced_ns; /* no piece starts before this */
	struct progress progress;
	struct medium_io flush;
	int error;
	struct fault *fault;
};

static uint8_t zeros[64 * KIB];

static struct piece *piece_at(struct pipeline *line, uint64_t count)
{
	return &line->pieces[count % line->pass->slot_count];
}

static bool piece_is_busy(const struct piece *piece)
{
	return piece->io[SOURCE].busy || piece->io[DESTINATION].busy;
}

static void start_io(struct medium *medium, struct medium_io *io, struct volume_request request)
{
	io->medium = medium;
	io->request = request;
	medium->ops->start(medium, io);
}

static void notice_signal(struct pipeline *line)
{
	if (!line->error && wakeup_signal())
		line->error = fault_set(line->fault, FAULT_IO, "stopped by SIG%s",
					sigabbrev_np(wakeup_signal()));
}

static bool has_failed(struct pipeline *line, const struct medium_io *io)
{
	const char *action = io->request.op == VOLUME_READ ? "read" : "write";

	if (!io->request.error)
		return false;
	notice_signal(line);
	if (!line->error) {
		line->error = fault_set(line->fault, FAULT_IO, "cannot %s %s: ", action,
					io->medium->name);
		io->medium->ops->explain(io->medium, io->request.error, line->fault);
	}
	return true;
}

/* Returns false while it waits for the extent that holds the next piece. */
static bool advance_map(struct pipeline *line, enum side side)
{
	struct medium *medium = line->sides[side];
	struct hole_map *map = &line->maps[side];

	while (map->end <= line->position) {
		if (map->io.busy)
			return false;
		if (map->asked) {
			map->asked = false;
			map->next = 0;
			map->count = map->io.request.error ? 0 : map->io.request.extent_count;
		}
		if (map->next < map->count) {
			map->is_hole = map->extents[map->next].is_hole;
			map->end += MIN(map->extents[map->next].length, line->end - map->end);
			map->next++;
		} else if (!medium->can_map_holes || map->io.request.error) {
			map->is_hole = false;
			map->end = line->end;
		} else {
			map->asked = true;
			start_io(medium, &map->io,
				 (struct volume_request){ .op = VOLUME_MAP,
							  .offset = medium->start + map->end,
							  .length = line->end - map->end,
							  .extents = map->extents,
							  .extent_capacity = MAP_EXTENTS });
		}
	}
	return true;
}

static void start_read(struct pipeline *line, struct piece *piece, enum side side)
{
	struct medium *medium = line->sides[side];
	uint64_t offset = medium->start + piece->position;
	uint64_t skew = offset % medium->block_size;
	/* A file is read straight into the memory that the LUN is written from. */
	bool borrows = line->pass->kind == PASS_COPY && !medium->is_lun;
	uint8_t *buffer = line->sides[borrows ? DESTINATION : side]->buffers[piece - line->pieces];

	piece->data[side] = buffer + skew;
	start_io(medium, &piece->io[side],
		 (struct volume_request){
			 .op = VOLUME_READ,
			 .offset = offset - skew,
			 .length = roundup(skew + piece->length, medium->block_size),
			 .buffer = buffer,
		 });
}

static bool skips_holes(const struct pass *pass)
{
	return !pass->wants_checksum &&
	       (pass->kind != PASS_COPY || pass->destination->can_zero_fast);
}

/* Pieces end on round offsets of the LUN, so that only the first and last can be unaligned. */
static uint64_t next_length(const struct pipeline *line, bool has_data)
{
	const struct pass *pass = line->pass;
	const struct medium *lun = line->sides[pass->source->is_lun ? SOURCE : DESTINATION];
	uint64_t unit = !has_data && skips_holes(pass) ? FAST_HOLE_BYTES : pass->piece_bytes;
	uint64_t length = unit - (lun->start + line->position) % unit;

	length = MIN(length, line->maps[SOURCE].end - line->position);
	if (pass->kind == PASS_COMPARE)
		length = MIN(length, line->maps[DESTINATION].end - line->position);
	return length;
}

static void pace(struct pipeline *line, uint64_t bytes)
{
	if (line->pass->bytes_per_second)
		line->paced_ns = MAX(line->paced_ns + BURST_NS, line->now_ns) - BURST_NS +
				 bytes * NS_PER_SECOND / line->pass->bytes_per_second;
}

static bool start_piece(struct pipeline *line)
{
	const struct pass *pass = line->pass;
	bool compares = pass->kind == PASS_COMPARE;
	struct piece *piece = piece_at(line, line->started);
	bool reads[SIDES];

	if (line->position == line->end || line->started - line->retired == pass->slot_count ||
	    line->now_ns < line->paced_ns || !advance_map(line, SOURCE) ||
	    (compares && !advance_map(line, DESTINATION)))
		return false;
	reads[SOURCE] = !line->maps[SOURCE].is_hole;
	reads[DESTINATION] = compares && !line->maps[DESTINATION].is_hole;
	*piece = (struct piece){ .position = line->position,
				 .length = next_length(line, reads[SOURCE] || reads[DESTINATION]) };
	for (enum side side = SOURCE; side < SIDES; side++) {
		if (reads[side])
			start_read(line, piece, side);
	}
	if (line->pass->until_end && piece->io[SOURCE].request.length < piece->length) {
		piece->length = piece->io[SOURCE].request.length;
		line->end = line->position + piece->length;
	}
	if (reads[SOURCE] || reads[DESTINATION] ||
	    (pass->kind == PASS_COPY && pass->destination->is_lun &&
	     !pass->destination->can_zero_fast))
		pace(line, piece->length);
	line->position += piece->length;
	line->started++;
	return true;
}

/* Not a 64-bit CRC: ISA-L 2.30 runs those with PCLMULQDQ even on a CPU that lacks it. */
static void add_to_checksum(struct pass *pass, const struct piece *piece)
{
	if (piece->data[SOURCE]) {
		pass->checksum =
			crc32_gzip_refl(pass->checksum, piece->data[SOURCE], piece->length);
		return;
	}
	for (uint64_t done = 0; done < piece->length; done += sizeof(zeros))
		pass->checksum = crc32_gzip_refl(pass->checksum, zeros,
						 MIN(piece->length - done, sizeof(zeros)));
}

static void start_write(struct pipeline *line, struct piece *piece)
{
	struct medium *destination = line->sides[DESTINATION];
	struct volume_request request = {
		.op = VOLUME_WRITE,
		.offset = destination->start + piece->position,
		.length = piece->length,
		.buffer = piece->data[SOURCE],
	};

	if (!request.buffer ||
	    (destination->can_zero_fast && is_all_zeros(request.buffer, request.length))) {
		request.op = VOLUME_ZERO;
	} else if (destination->is_lun && line->sides[SOURCE]->is_lun) {
		/* One target is never given a way into another's memory. */
		request.buffer = destination->buffers[piece - line->pieces];
		memcpy(request.buffer, piece->data[SOURCE], piece->length);
	}
	start_io(destination, &piece->io[DESTINATION], request);
}

static void compare(struct pipeline *line, const struct piece *piece)
{
	const uint8_t *one = piece->data[SOURCE] ? piece->data[SOURCE] : piece->data[DESTINATION];
	const uint8_t *other = piece->data[SOURCE] ? piece->data[DESTINATION] : NULL;
	uint64_t at = 0;

	if (!one ||
	    (other ? memcmp(one, other, piece->length) == 0 : is_all_zeros(one, piece->length)))
		return;
	while (at < piece->length && one[at] == (other ? other[at] : 0))
		at++;
	line->pass->done_bytes = piece->position + at;
	line->error = fault_set(line->fault, FAULT_IO,
				"%s and %s differ; check that nothing else writes to either",
				line->sides[SOURCE]->name, line->sides[DESTINATION]->name);
}

static bool was_read_whole(struct pipeline *line, const struct piece *piece, enum side side)
{
	if (!piece->data[side])
		return true;
	if (has_failed(line, &piece->io[side]))
		return false;
	if (piece->io[side].request.length >= piece->length)
		return true;
	line->error = fault_set(line->fault, FAULT_IO, "%s ended early, after %" PRIu64 " bytes",
				line->sides[side]->name,
				piece->position + piece->io[side].request.length);
	return false;
}

static bool deliver_piece(struct pipeline *line)
{
	struct piece *piece = piece_at(line, line->delivered);

	if (line->delivered == line->started || piece_is_busy(piece) ||
	    !was_read_whole(line, piece, SOURCE) || !was_read_whole(line, piece, DESTINATION))
		return false;
	if (line->pass->wants_checksum)
		add_to_checksum(line->pass, piece);
	if (line->pass->kind == PASS_COPY)
		start_write(line, piece);
	else if (line->pass->kind == PASS_COMPARE)
		compare(line, piece);
	line->delivered += !line->error;
	return true;
}

static bool retire_piece(struct pipeline *line)
{
	struct piece *piece = piece_at(line, line->retired);

	if (line->retired == line->delivered || piece_is_busy(piece) ||
	    has_failed(line, &piece->io[DESTINATION]))
		return false;
	line->pass->done_bytes = piece->position + piece->length;
	line->pass->hole_bytes += piece->data[SOURCE] ? 0 : piece->length;
	line->retired++;
	return true;
}

static void run_pieces(struct pipeline *line)
{
	while (!line->error && (line->position < line->end || line->retired < line->started)) {
		line->now_ns = monotonic_ns();
		progress_update(&line->progress, line->pass->done_bytes, line->now_ns);
		/* Feed whichever side is a LUN before blocking on the side that is a file. */
		if (!retire_piece(line) && !line->error &&
		    !(line->pass->source->is_lun && start_piece(line)) && !deliver_piece(line) &&
		    !line->error && !start_piece(line)) {
			uint64_t deadline_ns = line->now_ns + WAKE_INTERVAL_NS;

			wakeup_wait(line->paced_ns > line->now_ns ? MIN(line->paced_ns, deadline_ns)
								  : deadline_ns);
		}
		notice_signal(line);
	}
}

static bool is_busy(struct pipeline *line)
{
	for (uint64_t i = line->retired; i < line->started; i++) {
		if (piece_is_busy(piece_at(line, i)))
			return true;
	}
	return line->maps[SOURCE].io.busy || line->maps[DESTINATION].io.busy || line->flush.busy;
}

static void wait_until_idle(struct pipeline *line)
{
	uint64_t limit_ns = monotonic_ns() + STOP_GRACE_NS;

	while (is_busy(line)) {
		wakeup_wait(monotonic_ns() + WAKE_INTERVAL_NS);
		notice_signal(line);
		if (!line->error || monotonic_ns() < limit_ns)
			continue;
		limit_ns = SCHEDULER_NEVER;
		for (enum side side = SOURCE; side < SIDES; side++) {
			if (line->sides[side]->ops->abandon)
				line->sides[side]->ops->abandon(line->sides[side]);
		}
	}
}

static void finish_destination(struct pipeline *line)
{
	struct medium *destination = line->sides[DESTINATION];
	uint64_t end = destination->start + line->pass->done_bytes;

	line->flush.medium = destination;
	line->flush.request.op = VOLUME_FLUSH;
	if (destination->ops->end)
		line->flush.request.error = destination->ops->end(destination, end);
	if (!line->flush.request.error)
		start_io(destination, &line->flush, (struct volume_request){ .op = VOLUME_FLUSH });
	wait_until_idle(line);
	line->pass->unflushed = has_failed(line, &line->flush);
}

int pass_run(struct pass *pass, struct fault *fault)
{
	struct pipeline line = {
		.pass = pass,
		.sides = { pass->source, pass->destination },
		.end = pass->length,
		.paced_ns = monotonic_ns(),
		.fault = fault,
	};

	progress_start(&line.progress, pass->kind == PASS_COPY ? "copying" : "verifying",
		       pass->until_end ? 0 : pass->length, pass->show_progress, monotonic_ns());
	run_pieces(&line);
	wait_until_idle(&line);
	if (pass->kind == PASS_COPY) {
		while (retire_piece(&line))
			continue;
		finish_destination(&line);
	}
	progress_end(&line.progress);
	return line.error;
}
