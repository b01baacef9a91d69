/* The pipeline of a transfer. While this thread blocks on a file, the LUN's queue stays deep. */
#include "pass.h"

#include <errno.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/process.h"
#include "difference.h"
#include "progress.h"
#include "wakeup.h"

#define MAP_EXTENTS 128
#define FAST_HOLE_BYTES GIB
#define WAKE_INTERVAL_NS (250 * NS_PER_MS)
/* How long requests get to end by themselves once the pass has failed. */
#define STOP_GRACE_NS (2 * NS_PER_SECOND)
/* Time lost to a stall is not made up for with a burst. */
#define BURST_NS (50 * NS_PER_MS)
/* Checkpoints are this far apart, or further if they would take over a twentieth of the time. */
#define CHECKPOINT_INTERVAL_NS NS_PER_SECOND
#define CHECKPOINT_INTERVAL_MAX_NS (60 * NS_PER_SECOND)
#define CHECKPOINT_COST_RATIO 20
#define DELTA_BLOCK_BYTES 4096U

enum side { SOURCE, DESTINATION, SIDES };

struct piece {
	uint64_t position;
	uint64_t length;
	uint8_t *data[SIDES]; /* NULL for a hole */
	uint64_t unexamined;  /* bytes at its end that a delta has yet to look at */
	struct medium_io io[SIDES];
};

/* What is known of one side's holes, from the next piece on. */
struct hole_map {
	struct medium_io io;
	struct io_extent extents[MAP_EXTENTS];
	bool asked;
	uint32_t next;
	uint32_t count;
	uint64_t end; /* of the current extent */
	bool is_hole;
};

struct checkpoint {
	bool is_flushing;
	uint64_t bytes; /* that were done when the flush began */
	uint64_t began_ns;
	uint64_t due_ns;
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
	struct checkpoint checkpoint;
	int error;
	struct fault *fault;
};

static uint8_t zeros[64 * KIB];

static bool writes(const struct pass *pass)
{
	return pass->kind == PASS_COPY || pass->kind == PASS_DELTA;
}

static bool reads_both(const struct pass *pass)
{
	return pass->kind == PASS_COMPARE || pass->kind == PASS_DELTA;
}

static struct piece *piece_at(struct pipeline *line, uint64_t count)
{
	return &line->pieces[count % line->pass->slot_count];
}

static bool piece_is_busy(const struct piece *piece)
{
	return piece->io[SOURCE].busy || piece->io[DESTINATION].busy;
}

static void start_io(struct medium *medium, struct medium_io *io, struct io_request request)
{
	io->medium = medium;
	io->request = request;
	medium->ops->start(medium, io);
}

static void notice_signal(struct pipeline *line)
{
	if (!line->error && wakeup_signal())
		line->error = fault_set(line->fault, FAULT_IO, "stopped by %s",
					process_signal_name(wakeup_signal()));
}

static bool has_failed(struct pipeline *line, const struct medium_io *io)
{
	const char *action = io->request.op == IO_READ ? "read" : "write";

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
				 (struct io_request){ .op = IO_MAP,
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
		 (struct io_request){
			 .op = IO_READ,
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
	if (reads_both(pass))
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
	bool compares = reads_both(pass);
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
static uint32_t add_to_checksum(uint32_t checksum, const uint8_t *data, uint64_t length)
{
	if (data)
		return crc32_gzip_refl(checksum, data, length);
	for (uint64_t done = 0; done < length; done += sizeof(zeros))
		checksum = crc32_gzip_refl(checksum, zeros, MIN(length - done, sizeof(zeros)));
	return checksum;
}

static void take_sample(const struct pass *pass, const struct piece *piece)
{
	struct samples *samples = pass->samples;
	uint32_t length = (uint32_t)MIN(piece->length, SAMPLE_BYTES_MAX);

	if (samples->count == SAMPLES_MAX ||
	    (samples->count && piece->position - samples->at[samples->count - 1].position <
				       pass->length / SAMPLES_MAX))
		return;
	samples->at[samples->count++] =
		(struct sample){ piece->position, length,
				 add_to_checksum(0, piece->data[SOURCE], length) };
}

static void start_write(struct pipeline *line, struct piece *piece, uint64_t at, uint64_t length)
{
	struct medium *destination = line->sides[DESTINATION];
	uint8_t *own_buffer = destination->buffers[piece - line->pieces];
	uint8_t *data = piece->data[SOURCE] ? piece->data[SOURCE] + at : NULL;
	struct io_request request = {
		.op = IO_WRITE,
		.offset = destination->start + piece->position + at,
		.length = length,
		.buffer = data,
	};

	if (!data || (destination->can_zero_fast && is_all_zeros(data, length))) {
		request.op = IO_ZERO;
	} else if (destination->is_lun && data != own_buffer) {
		/*
		 * One target is never given a way into another's memory. For a delta, this covers
		 * only old data that has been examined.
		 */
		request.buffer = memcpy(own_buffer, data, length);
	}
	line->pass->written_bytes += length;
	start_io(destination, &piece->io[DESTINATION], request);
}

static void write_next_difference(struct pipeline *line, struct piece *piece)
{
	const struct medium *destination = line->sides[DESTINATION];
	struct difference found =
		difference_next(&(struct compared){ .wanted = piece->data[SOURCE],
						    .present = piece->data[DESTINATION],
						    .length = piece->length,
						    .offset = destination->start + piece->position,
						    .block_bytes = MAX(destination->block_size,
								       DELTA_BLOCK_BYTES) },
				piece->length - piece->unexamined);

	piece->unexamined = piece->length - found.at - found.length;
	if (found.length)
		start_write(line, piece, found.at, found.length);
}

/* A piece has one write at a time, so all pieces go on side by side. */
static bool write_differences(struct pipeline *line)
{
	bool has_moved = false;

	for (uint64_t i = line->retired; i < line->delivered; i++) {
		struct piece *piece = piece_at(line, i);

		if (piece->unexamined && !piece_is_busy(piece) &&
		    !piece->io[DESTINATION].request.error) {
			write_next_difference(line, piece);
			has_moved = true;
		}
	}
	return has_moved;
}

static void compare(struct pipeline *line, const struct piece *piece)
{
	uint64_t at =
		difference_first_byte(piece->data[SOURCE], piece->data[DESTINATION], piece->length);

	if (at == piece->length)
		return;
	line->pass->differs = true;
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
		line->pass->checksum =
			add_to_checksum(line->pass->checksum, piece->data[SOURCE], piece->length);
	if (line->pass->samples)
		take_sample(line->pass, piece);
	if (line->pass->kind == PASS_COPY)
		start_write(line, piece, 0, piece->length);
	else if (line->pass->kind == PASS_DELTA)
		piece->unexamined = piece->length;
	else if (line->pass->kind == PASS_COMPARE)
		compare(line, piece);
	line->delivered += !line->error;
	return true;
}

static bool retire_piece(struct pipeline *line)
{
	struct piece *piece = piece_at(line, line->retired);

	if (line->retired == line->delivered || piece_is_busy(piece) ||
	    has_failed(line, &piece->io[DESTINATION]) || piece->unexamined)
		return false;
	line->pass->done_bytes = piece->position + piece->length;
	line->pass->hole_bytes += piece->data[SOURCE] ? 0 : piece->length;
	line->retired++;
	return true;
}

static void start_flush(struct pipeline *line)
{
	struct medium *destination = line->sides[DESTINATION];
	uint64_t end = destination->start + line->pass->done_bytes;

	line->flush.medium = destination;
	line->flush.request.op = IO_FLUSH;
	line->flush.request.error =
		destination->ops->end ? destination->ops->end(destination, end) : 0;
	if (!line->flush.request.error)
		start_io(destination, &line->flush, (struct io_request){ .op = IO_FLUSH });
}

static void start_checkpoint(struct pipeline *line)
{
	struct checkpoint *checkpoint = &line->checkpoint;

	if (!line->pass->flushed || checkpoint->is_flushing || line->now_ns < checkpoint->due_ns ||
	    line->pass->done_bytes == checkpoint->bytes)
		return;
	/* A file is cut off where the retired pieces end. */
	if (line->sides[DESTINATION]->ops->end && line->retired < line->delivered)
		return;
	checkpoint->is_flushing = true;
	checkpoint->bytes = line->pass->done_bytes;
	checkpoint->began_ns = line->now_ns;
	start_flush(line);
}

static void finish_checkpoint(struct pipeline *line)
{
	struct checkpoint *checkpoint = &line->checkpoint;
	uint64_t now_ns, pause_ns;

	if (!checkpoint->is_flushing || line->flush.busy)
		return;
	checkpoint->is_flushing = false;
	/* A loss is reported once, so no later flush can vouch for what this one could not. */
	line->pass->unflushed = has_failed(line, &line->flush);
	if (line->pass->unflushed)
		return;
	line->pass->flushed(line->pass->context, checkpoint->bytes);
	now_ns = monotonic_ns();
	pause_ns = MAX((now_ns - checkpoint->began_ns) * CHECKPOINT_COST_RATIO,
		       CHECKPOINT_INTERVAL_NS);
	checkpoint->due_ns = now_ns + MIN(pause_ns, CHECKPOINT_INTERVAL_MAX_NS);
}

static void run_pieces(struct pipeline *line)
{
	while (!line->error && (line->position < line->end || line->retired < line->started)) {
		line->now_ns = monotonic_ns();
		progress_update(&line->progress, line->pass->done_bytes, line->now_ns);
		start_checkpoint(line);
		finish_checkpoint(line);
		/* Feed whichever side is a LUN before blocking on the side that is a file. */
		if (!line->error && !retire_piece(line) && !line->error &&
		    !write_differences(line) &&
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
	finish_checkpoint(line);
	while (retire_piece(line))
		continue;
	start_flush(line);
	wait_until_idle(line);
	line->pass->unflushed |= has_failed(line, &line->flush);
}

void pass_count_holes(struct pass *pass)
{
	struct pipeline line = { .pass = pass, .sides = { pass->source }, .end = pass->length };
	const struct hole_map *map = &line.maps[SOURCE];
	struct fault stopped;

	line.fault = &stopped;
	while (line.position < line.end && !line.error) {
		if (!advance_map(&line, SOURCE)) {
			wakeup_wait(monotonic_ns() + WAKE_INTERVAL_NS);
			notice_signal(&line);
			continue;
		}
		pass->hole_bytes += map->is_hole ? map->end - line.position : 0;
		line.position = map->end;
	}
	wait_until_idle(&line);
}

int pass_run(struct pass *pass, struct fault *fault)
{
	uint64_t now_ns = monotonic_ns();
	struct pipeline line = {
		.pass = pass,
		.sides = { pass->source, pass->destination },
		.maps = { { .end = pass->done_bytes }, { .end = pass->done_bytes } },
		.position = pass->done_bytes,
		.end = pass->length,
		.paced_ns = now_ns,
		.checkpoint = { .bytes = pass->done_bytes,
				.due_ns = now_ns + CHECKPOINT_INTERVAL_NS },
		.fault = fault,
	};

	progress_start(&line.progress, pass->verb, pass->until_end ? 0 : pass->length,
		       pass->show_progress, now_ns);
	line.progress.sampled_done = pass->done_bytes;
	run_pieces(&line);
	wait_until_idle(&line);
	if (writes(pass))
		finish_destination(&line);
	progress_end(&line.progress);
	return line.error;
}
