/* Sizes a transfer's buffers, runs its passes, and says where one stopped. */
#include "transfer.h"

#include "../output.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/log.h"
#include "pass.h"

#define PIECE_MAX_BYTES (512 * KIB)
#define PIECE_MIN_BYTES (4 * KIB)
#define SLOTS_WANTED 16
#define SLOTS_AT_LEAST 8
#define PIECES_PER_SECOND_AT_LEAST 16 /* so that a limited transfer flows evenly */

static int get_buffers(struct pass *pass, struct fault *fault)
{
	struct medium *source = pass->source;
	struct medium *destination = pass->destination;
	size_t margin = MAX(source->block_size, destination->block_size);
	size_t memory = MIN(source->max_buffer_bytes, destination->max_buffer_bytes);
	size_t largest = MIN(source->max_request_bytes, destination->max_request_bytes) - margin;
	size_t piece = PIECE_MAX_BYTES;
	unsigned int count;

	largest = MIN(largest, memory / SLOTS_AT_LEAST);
	if (pass->bytes_per_second)
		largest = MIN(largest, pass->bytes_per_second / PIECES_PER_SECOND_AT_LEAST);
	while (piece > largest && piece > MAX(PIECE_MIN_BYTES, margin))
		piece /= 2;
	count = (unsigned int)MIN(MAX(memory / (piece + margin), 1), SLOTS_WANTED);
	source->ops->get_buffers(source, count, piece + margin);
	destination->ops->get_buffers(destination, count, piece + margin);
	pass->piece_bytes = (uint32_t)piece;
	pass->slot_count = MIN(source->slot_count, destination->slot_count);
	return pass->slot_count ? 0 : fault_out_of_memory(fault);
}

/* Offsets are the LUN's, as --offset takes them. */
static uint64_t offset_reached(const struct pass *pass)
{
	return (pass->source->is_lun ? pass->source : pass->destination)->start + pass->done_bytes;
}

/* Returns 1 if the stream has another byte, which is then lost. */
static int has_more_input(struct medium *source, struct fault *fault)
{
	uint8_t byte;
	struct medium_io io = { .request = { .op = IO_READ, .length = 1, .buffer = &byte } };

	source->ops->start(source, &io);
	if (io.request.error)
		return fault_set(fault, FAULT_IO, "cannot read %s: %s", source->name,
				 strerror(-io.request.error));
	return io.request.length > 0;
}

static int refuse_more_input(const struct pass *pass, struct fault *fault)
{
	int result = has_more_input(pass->source, fault);

	if (result <= 0)
		return result;
	return fault_set(fault, FAULT_IO, "%s holds more than fits in %s; use a larger LUN",
			 pass->source->name, pass->destination->name);
}

static struct pass pass_over(const struct transfer *transfer, enum pass_kind kind, const char *verb)
{
	return (struct pass){
		.kind = kind,
		.source = transfer->source,
		.destination = transfer->destination,
		.length = transfer->length,
		.until_end = transfer->until_end,
		.bytes_per_second = transfer->bytes_per_second,
		.show_progress = transfer->show_progress,
		.verb = verb,
	};
}

static bool has_reconnected(struct medium *medium)
{
	return medium->ops->has_reconnected && medium->ops->has_reconnected(medium);
}

static void note_flush(void *context, uint64_t bytes)
{
	struct transfer *transfer = context;

	/* A target that has restarted flushes without complaint, whatever it has lost. */
	if (has_reconnected(transfer->destination))
		return;
	transfer->stable_bytes = bytes;
	if (transfer->checkpoint)
		transfer->checkpoint(transfer->context);
}

static int copy(struct pass *pass, struct fault *fault)
{
	int error = pass_run(pass, fault);

	if (!error && pass->until_end && pass->done_bytes == pass->length)
		error = refuse_more_input(pass, fault);
	if (!error && pass->until_end && pass->done_bytes == 0)
		error = fault_set(fault, FAULT_IO, "%s is empty; check the program that feeds it",
				  pass->source->name);
	if (!error)
		return 0;
	add_error_field("offset", json_integer((json_int_t)offset_reached(pass)));
	add_error_field("flushed", json_boolean(!pass->unflushed));
	return fault_prefix(fault, "incomplete at offset %" PRIu64 "%s", offset_reached(pass),
			    pass->unflushed ? ", and not flushed" : "");
}

/* A pipe cannot be read again, so the LUN is checked against a checksum of what went through. */
static int verify(struct transfer *transfer, const struct pass *copied, struct fault *fault)
{
	struct pass pass = *copied;
	int error;

	pass.kind = copied->wants_checksum ? PASS_CHECKSUM : PASS_COMPARE;
	if (pass.kind == PASS_CHECKSUM && !pass.source->is_lun)
		pass.source = pass.destination;
	pass.length = copied->done_bytes;
	pass.until_end = false;
	pass.done_bytes = 0;
	pass.checksum = 0;
	pass.verb = "verifying";
	pass.samples = NULL;
	pass.flushed = NULL;
	error = pass_run(&pass, fault);
	if (pass.differs)
		transfer->stable_bytes = MIN(transfer->stable_bytes, pass.done_bytes);
	if (error)
		return fault_prefix(fault, "verification failed at offset %" PRIu64,
				    offset_reached(&pass));
	if (pass.checksum == copied->checksum)
		return 0;
	return fault_set(fault, FAULT_IO,
			 "verification failed between offsets %" PRIu64 " and %" PRIu64
			 ": %s does not hold what was copied; check that nothing else writes to it",
			 pass.source->start, offset_reached(&pass), pass.source->name);
}

int transfer_run(struct transfer *transfer, struct fault *fault)
{
	struct medium *destination = transfer->destination;
	struct pass pass = pass_over(transfer, transfer->delta ? PASS_DELTA : PASS_COPY, "copying");
	uint64_t kept = transfer->delta ? transfer->length : transfer->resumed_bytes;
	int error = get_buffers(&pass, fault);

	pass.wants_checksum = (transfer->verify || destination->is_lun) &&
			      !(transfer->source->can_reread && destination->can_reread);
	pass.samples = transfer->samples;
	pass.flushed = transfer->checkpoint ? note_flush : NULL;
	pass.context = transfer;
	pass.done_bytes = transfer->stable_bytes = transfer->resumed_bytes;
	if (!error && destination->ops->begin)
		error = destination->ops->begin(destination, transfer->length, kept, fault);
	if (!error)
		error = copy(&pass, fault);
	transfer->done_bytes = pass.done_bytes;
	transfer->hole_bytes = pass.hole_bytes;
	transfer->written_bytes = pass.written_bytes;
	if (has_reconnected(destination)) {
		if (!error && !transfer->verify)
			log_warning(destination->name,
				    "verifying, because a connection was lost, and a target "
				    "that restarts can lose what it had cached");
		transfer->verify = true;
	} else if (!pass.unflushed) {
		transfer->stable_bytes = pass.done_bytes;
	}
	if (!error && transfer->verify)
		error = verify(transfer, &pass, fault);
	return error;
}

int transfer_compare(struct transfer *transfer, struct fault *fault)
{
	struct pass pass = pass_over(transfer, PASS_COMPARE, "comparing");
	int result = get_buffers(&pass, fault);

	if (!result)
		result = pass_run(&pass, fault);
	transfer->done_bytes = pass.done_bytes;
	if (pass.differs)
		return COMPARISON_DIFFERENT;
	if (!result && pass.until_end && pass.done_bytes == pass.length)
		result = has_more_input(pass.source, fault);
	if (result < 0)
		return fault_prefix(fault, "compared only up to offset %" PRIu64,
				    offset_reached(&pass));
	return result ? COMPARISON_SOURCE_GOES_ON : COMPARISON_EQUAL;
}

int transfer_check_samples(const struct transfer *transfer, struct medium *side,
			   struct fault *fault)
{
	struct pass pass = pass_over(transfer, PASS_CHECKSUM, NULL);
	int error = get_buffers(&pass, fault);

	pass.source = side;
	pass.show_progress = false;
	for (unsigned int i = 0; !error && i < transfer->samples->count; i++) {
		const struct sample *sample = &transfer->samples->at[i];

		pass.wants_checksum = true;
		pass.checksum = 0;
		pass.done_bytes = sample->position;
		pass.length = sample->position + sample->length;
		error = pass_run(&pass, fault);
		if (!error && pass.checksum != sample->checksum)
			return 0;
	}
	return error ? error : 1;
}

uint64_t transfer_count_data(struct medium *source, uint64_t length)
{
	struct pass pass = { .source = source, .length = length };

	pass_count_holes(&pass);
	return length - pass.hole_bytes;
}
