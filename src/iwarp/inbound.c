/* Plans and makes the reads that place a stream's payload. */
#include "inbound.h"

#include <errno.h>

#include "base/bytes.h"

/* From here up, copying a payload twice costs more than a read of its own. */
#define LARGE_PAYLOAD_BYTES (16U * 1024)
/* Between large FPDUs: enough for a few Sends and the header after them. */
#define SHORT_PEEK_BYTES 2048U
/* No header is shorter, so reading this far ahead never takes payload. */
#define LOOKAHEAD_BYTES FPDU_TAGGED_HEADER_BYTES

/* The bytes at the head of the stream, as far as they are known. */
struct view {
	size_t length;
	size_t position;
	size_t consumed; /* the first few were read in an earlier round */
	bool saw_large;
};

enum step {
	STEP_NEXT,
	STEP_VIEW_USED_UP,
	STEP_DELIVER_FIRST, /* the FPDU is left for the next round */
	STEP_VIOLATED,
};

static void add_vector(struct inbound_batch *batch, uint8_t *base, size_t length)
{
	if (!length)
		return;
	if (batch->vector_count) {
		struct iovec *last = &batch->vectors[batch->vector_count - 1];

		if ((uint8_t *)last->iov_base + last->iov_len == base) {
			last->iov_len += length;
			return;
		}
	}
	batch->vectors[batch->vector_count++] = (struct iovec){ base, length };
}

static void plan_read(struct inbound_batch *batch, struct view *view, uint8_t *place, size_t bytes)
{
	add_vector(batch, place, bytes);
	batch->planned_bytes += bytes;
	view->position += bytes;
}

/* Headers and trailers have been seen already, so they are read onto themselves. */
static void plan_skip(struct inbound_batch *batch, struct view *view, size_t bytes)
{
	size_t end = view->position + bytes;

	view->position = MAX(view->position, view->consumed);
	plan_read(batch, view, batch->view + view->position, end - view->position);
}

/* Left in the stream, half a header would keep the socket readable and the loop spinning. */
static enum step plan_partial_header(struct inbound *inbound, struct inbound_batch *batch,
				     struct view *view)
{
	inbound->header_bytes = (uint32_t)(view->length - view->position);
	memcpy(inbound->header, batch->view + view->position, inbound->header_bytes);
	plan_skip(batch, view, inbound->header_bytes);
	return STEP_VIEW_USED_UP;
}

static void finish(struct inbound_batch *batch, const struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;

	batch->fpdu_count++;
	if (fpdu->opcode == RDMAP_TERMINATE || (fpdu->last && fpdu->opcode != RDMAP_WRITE))
		batch->arrivals[batch->arrival_count++] = *arrival;
}

/* What came before a bad FPDU is good, and delivering it may even make this one acceptable. */
static enum step refuse(struct inbound_batch *batch, enum terminate_code code,
			const struct fpdu *culprit)
{
	if (batch->fpdu_count)
		return STEP_DELIVER_FIRST;
	batch->code = code;
	batch->culprit = culprit;
	return STEP_VIOLATED;
}

static bool crc_matches(const uint8_t *bytes, uint32_t header_bytes, uint32_t payload_bytes)
{
	uint32_t covered = header_bytes + payload_bytes;

	return fpdu_trailer_matches(payload_bytes, fpdu_crc_add(FPDU_CRC_SEED, bytes, covered),
				    bytes + covered);
}

static enum step plan_fpdu(struct inbound *inbound, struct inbound_batch *batch, struct view *view)
{
	const uint8_t *bytes = batch->view + view->position;
	size_t available = view->length - view->position;
	struct arrival *arrival = &inbound->current;
	struct fpdu *fpdu = &arrival->fpdu;

	if (available < FPDU_PREFIX_BYTES)
		return plan_partial_header(inbound, batch, view);

	enum terminate_code code = fpdu_decode_prefix(bytes, fpdu);

	if (code != TERMINATE_NONE)
		return refuse(batch, code, NULL);

	uint32_t header_bytes = fpdu_header_bytes(fpdu->opcode);
	uint32_t trailer_bytes = fpdu_trailer_bytes(fpdu->payload_bytes);
	bool whole = available >= header_bytes + fpdu->payload_bytes + trailer_bytes;

	if (available < header_bytes)
		return plan_partial_header(inbound, batch, view);
	if (inbound->use_crc && whole && !crc_matches(bytes, header_bytes, fpdu->payload_bytes))
		return refuse(batch, TERMINATE_MPA_CRC, NULL);
	code = fpdu_decode_header(bytes, fpdu);
	if (code != TERMINATE_NONE)
		return refuse(batch, code, NULL);

	/*
	 * Neither a late Write, nor one whose header has yet to pass the CRC, may land on a buffer
	 * that a message earlier in this batch is about to declare complete.
	 */
	if (batch->arrival_count &&
	    ((inbound->use_crc && !whole) || placement_may_be_late(&inbound->placement, fpdu)))
		return STEP_DELIVER_FIRST;
	code = placement_admit(&inbound->placement, arrival);
	if (code != TERMINATE_NONE)
		return refuse(batch, code, fpdu);

	view->saw_large |= fpdu->payload_bytes >= LARGE_PAYLOAD_BYTES;
	plan_skip(batch, view, header_bytes);
	if (!whole) {
		inbound->unfinished = true;
		inbound->progress = 0;
		if (inbound->use_crc)
			inbound->crc = fpdu_crc_add(FPDU_CRC_SEED, bytes, header_bytes);
		return STEP_VIEW_USED_UP;
	}
	plan_read(batch, view, arrival->place, fpdu->payload_bytes);
	plan_skip(batch, view, trailer_bytes);
	finish(batch, arrival);
	return batch->fpdu_count < INBOUND_ARRIVALS_MAX ? STEP_NEXT : STEP_DELIVER_FIRST;
}

static bool holds_large_header(const struct inbound *inbound)
{
	struct fpdu fpdu;

	return inbound->header_bytes >= FPDU_TAGGED_HEADER_BYTES &&
	       fpdu_decode_prefix(inbound->header, &fpdu) == TERMINATE_NONE &&
	       fpdu_header_bytes(fpdu.opcode) <= inbound->header_bytes &&
	       fpdu.payload_bytes >= LARGE_PAYLOAD_BYTES;
}

static enum inbound_result nothing_read(struct inbound_batch *batch, ssize_t result)
{
	if (result == -EAGAIN || result == -EINTR)
		return INBOUND_DRAINED;
	batch->error = (int)-result;
	batch->arrival_count = 0;
	return INBOUND_ENDED;
}

static enum inbound_result plan(struct inbound *inbound, struct byte_source *source,
				struct inbound_batch *batch)
{
	struct view view = { .length = inbound->header_bytes, .consumed = inbound->header_bytes };
	bool saw_all = false;
	enum step step;

	memcpy(batch->view, inbound->header, inbound->header_bytes);
	if (!holds_large_header(inbound)) {
		struct iovec room = {
			.iov_base = batch->view + view.length,
			.iov_len = inbound->expects_large ? SHORT_PEEK_BYTES : INBOUND_PEEK_BYTES,
		};
		ssize_t peeked = source->read(source, &room, 1, true);

		if (peeked <= 0)
			return nothing_read(batch, peeked);
		view.length += (size_t)peeked;
		saw_all = (size_t)peeked < room.iov_len;
	}
	inbound->header_bytes = 0;
	do
		step = plan_fpdu(inbound, batch, &view);
	while (step == STEP_NEXT);

	if (view.saw_large || !saw_all)
		inbound->expects_large = view.saw_large;
	if (step == STEP_VIOLATED)
		return INBOUND_VIOLATED;
	return saw_all && step == STEP_VIEW_USED_UP ? INBOUND_DRAINED : INBOUND_MORE;
}

static void plan_unfinished(struct inbound *inbound, struct inbound_batch *batch)
{
	uint32_t payload_bytes = inbound->current.fpdu.payload_bytes;
	uint32_t placed = MIN(inbound->progress, payload_bytes);
	uint32_t in_tail = inbound->progress - placed;

	if (placed < payload_bytes)
		add_vector(batch, inbound->current.place + placed, payload_bytes - placed);
	add_vector(batch, inbound->tail + in_tail,
		   fpdu_trailer_bytes(payload_bytes) + LOOKAHEAD_BYTES - in_tail);
}

static enum inbound_result advance_unfinished(struct inbound *inbound, struct inbound_batch *batch,
					      uint32_t bytes)
{
	uint32_t payload_bytes = inbound->current.fpdu.payload_bytes;
	uint32_t trailer_bytes = fpdu_trailer_bytes(payload_bytes);

	if (inbound->use_crc && inbound->progress < payload_bytes)
		inbound->crc =
			fpdu_crc_add(inbound->crc, inbound->current.place + inbound->progress,
				     MIN(bytes, payload_bytes - inbound->progress));
	inbound->progress += bytes;
	if (inbound->progress < payload_bytes + trailer_bytes)
		return INBOUND_DRAINED;

	if (inbound->use_crc && !fpdu_trailer_matches(payload_bytes, inbound->crc, inbound->tail)) {
		batch->code = TERMINATE_MPA_CRC;
		batch->culprit = NULL;
		return INBOUND_VIOLATED;
	}
	inbound->unfinished = false;
	inbound->header_bytes = inbound->progress - payload_bytes - trailer_bytes;
	memcpy(inbound->header, inbound->tail + trailer_bytes, inbound->header_bytes);
	finish(batch, &inbound->current);
	return inbound->header_bytes == LOOKAHEAD_BYTES ? INBOUND_MORE : INBOUND_DRAINED;
}

/* The kernel stops short at a page that a client has taken away, and the next read mends that. */
static ssize_t read_planned(struct byte_source *source, struct inbound_batch *batch)
{
	struct iovec *vector = batch->vectors;
	size_t count = batch->vector_count;
	size_t total = 0;

	for (;;) {
		ssize_t result = source->read(source, vector, count, false);

		if (result <= 0)
			return result;

		size_t bytes = (size_t)result;

		total += bytes;
		if (total >= batch->planned_bytes)
			return (ssize_t)total;
		for (; bytes >= vector->iov_len; vector++, count--)
			bytes -= vector->iov_len;
		*vector = (struct iovec){ (uint8_t *)vector->iov_base + bytes,
					  vector->iov_len - bytes };
	}
}

enum inbound_result inbound_round(struct inbound *inbound, struct byte_source *source,
				  struct inbound_batch *batch)
{
	enum inbound_result result = INBOUND_DRAINED;

	batch->arrival_count = 0;
	batch->fpdu_count = 0;
	batch->bytes_read = 0;
	batch->vector_count = 0;
	batch->planned_bytes = 0;
	if (!inbound->unfinished)
		result = plan(inbound, source, batch);
	if (inbound->unfinished)
		plan_unfinished(inbound, batch);
	if (!batch->vector_count)
		return result;

	ssize_t bytes = read_planned(source, batch);

	/* Bytes that were peeked at are there to be read, unless the connection has just died. */
	if (batch->planned_bytes && bytes < (ssize_t)batch->planned_bytes)
		return nothing_read(batch, -ECONNRESET);
	if (bytes <= 0)
		return nothing_read(batch, bytes);
	batch->bytes_read = (size_t)bytes;
	if (!inbound->unfinished)
		return result;
	return advance_unfinished(inbound, batch, (uint32_t)((size_t)bytes - batch->planned_bytes));
}

bool inbound_is_writing(const struct inbound *inbound, uint32_t key)
{
	const struct fpdu *fpdu = &inbound->current.fpdu;

	return inbound->unfinished && fpdu->opcode == RDMAP_WRITE && fpdu->payload_bytes &&
	       fpdu->sink.key == key;
}
