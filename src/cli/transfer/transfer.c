/* Sizes a transfer's buffers, runs its passes, and says where one stopped. */
#include "transfer.h"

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

static int refuse_more_input(const struct pass *pass, struct fault *fault)
{
	uint8_t byte;
	struct medium_io io = { .request = { .op = VOLUME_READ, .length = 1, .buffer = &byte } };

	pass->source->ops->start(pass->source, &io);
	if (io.request.error)
		return fault_set(fault, FAULT_IO, "cannot read %s: %s", pass->source->name,
				 strerror(-io.request.error));
	if (io.request.length == 0)
		return 0;
	return fault_set(fault, FAULT_IO, "%s holds more than fits in %s; use a larger LUN",
			 pass->source->name, pass->destination->name);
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
	return fault_prefix(fault, "incomplete at offset %" PRIu64 "%s", offset_reached(pass),
			    pass->unflushed ? ", and not flushed" : "");
}

/* A pipe cannot be read again, so the LUN is checked against a checksum of what went through. */
static int verify(const struct pass *copied, struct fault *fault)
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
	error = pass_run(&pass, fault);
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
	struct pass pass = {
		.kind = PASS_COPY,
		.source = transfer->source,
		.destination = destination,
		.length = transfer->length,
		.until_end = transfer->until_end,
		.bytes_per_second = transfer->bytes_per_second,
		.wants_checksum = (transfer->verify || destination->is_lun) &&
				  !(transfer->source->can_reread && destination->can_reread),
		.show_progress = transfer->show_progress,
	};
	int error = get_buffers(&pass, fault);

	if (!error && destination->ops->begin)
		error = destination->ops->begin(destination, transfer->length, fault);
	if (!error)
		error = copy(&pass, fault);
	transfer->done_bytes = pass.done_bytes;
	transfer->hole_bytes = pass.hole_bytes;
	if (!error && !transfer->verify && destination->ops->has_reconnected &&
	    destination->ops->has_reconnected(destination)) {
		log_warning(destination->name,
			    "verifying, because a connection was lost, and a target "
			    "that restarts can lose what it had cached");
		transfer->verify = true;
	}
	if (!error && transfer->verify)
		error = verify(&pass, fault);
	return error;
}
