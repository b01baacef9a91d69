/* Segments messages into FPDUs around their payload, which stays where it is. */
#include "outbound.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "ring.h"

/* A PDU header this short is cheaper to copy than to give a vector of its own. */
#define INLINE_HEADER_BYTES 128U
#define GLUE_PER_FPDU (FPDU_HEADER_BYTES_MAX + INLINE_HEADER_BYTES + FPDU_TRAILER_BYTES_MAX)
#define VECTORS_PER_FPDU 4U
#define GATHER_BYTES_MAX (512 * KIB)
#define SEGMENT_BYTES_MIN 128U
#define SEGMENT_BYTES_MAX 0xffffU

static int queue_init(struct outbound_queue *queue, uint32_t depth)
{
	queue->mask = ring_mask(depth);
	queue->messages = calloc(queue->mask + 1, sizeof(*queue->messages));
	return queue->messages ? 0 : -ENOMEM;
}

static struct outbound_message *queue_at(const struct outbound_queue *queue, uint32_t counter)
{
	return &queue->messages[counter & queue->mask];
}

static bool queue_is_full(const struct outbound_queue *queue)
{
	return queue->queued - queue->retired > queue->mask;
}

int outbound_init(struct outbound *outbound, struct placement *placement, uint32_t depth)
{
	int error = queue_init(&outbound->requests, depth);

	outbound->placement = placement;
	outbound->send_msn = 1;
	return error ? error : queue_init(&outbound->responses, MPA_READS_MAX);
}

void outbound_fini(struct outbound *outbound)
{
	free(outbound->requests.messages);
	free(outbound->responses.messages);
}

void outbound_open(struct outbound *outbound, const struct mpa_terms *terms, uint32_t segment_bytes)
{
	segment_bytes = MIN(MAX(segment_bytes, SEGMENT_BYTES_MIN), SEGMENT_BYTES_MAX);
	outbound->use_crc = terms->crc;
	outbound->ord = terms->ord;
	outbound->payload_bytes_max =
		(segment_bytes - FPDU_UNTAGGED_HEADER_BYTES - FPDU_CRC_BYTES) & ~3U;
}

void outbound_post(struct outbound *outbound, const struct outbound_message *message)
{
	assert(!queue_is_full(&outbound->requests));
	*queue_at(&outbound->requests, outbound->requests.queued++) = *message;
}

enum terminate_code outbound_serve_read(struct outbound *outbound, const struct fpdu *request)
{
	static const enum terminate_code codes[] = {
		[KEY_UNKNOWN] = TERMINATE_RDMAP_BAD_KEY,
		[KEY_NO_RIGHT] = TERMINATE_RDMAP_RIGHTS,
		[KEY_OUT_OF_BOUNDS] = TERMINATE_RDMAP_BOUNDS,
	};
	struct key_slot *slot = NULL;
	uint8_t *place = NULL;

	if (queue_is_full(&outbound->responses))
		return TERMINATE_DDP_NO_BUFFER;
	/* RFC 5040 forbids checking the key of an empty one. */
	if (request->read_bytes) {
		enum key_verdict verdict =
			key_check(&outbound->placement->keys, request->source, request->read_bytes,
				  REMOTE_ACCESS_READ, &slot, &place);

		if (verdict != KEY_GRANTED)
			return codes[verdict];
		slot->responses_unsent++;
	}
	*queue_at(&outbound->responses, outbound->responses.queued++) = (struct outbound_message){
		.opcode = RDMAP_READ_RESPONSE,
		.payload = place,
		.payload_bytes = request->read_bytes,
		.remote = request->sink,
		.slot = slot,
	};
	return TERMINATE_NONE;
}

/* Returns @crc carried over the bytes, if CRCs are in use. */
static uint32_t add_bytes(struct outbound *outbound, const uint8_t *bytes, uint32_t length,
			  uint32_t crc)
{
	struct iovec *next = &outbound->vectors[outbound->vector_count];

	if (outbound->vector_count && (uint8_t *)next[-1].iov_base + next[-1].iov_len == bytes) {
		next[-1].iov_len += length;
	} else {
		*next = (struct iovec){ (void *)bytes, length };
		outbound->vector_count++;
	}
	outbound->framed_position += length;
	return outbound->use_crc ? fpdu_crc_add(crc, bytes, length) : crc;
}

static uint8_t *glue_end(struct outbound *outbound)
{
	return outbound->glue + outbound->glue_bytes;
}

/* For the @length bytes just put at glue_end(). */
static uint32_t add_glue(struct outbound *outbound, uint32_t length, uint32_t crc)
{
	crc = add_bytes(outbound, glue_end(outbound), length, crc);
	outbound->glue_bytes += length;
	return crc;
}

/* Adds @length bytes of the message's header and payload, taken as one, from @offset. */
static uint32_t add_contents(struct outbound *outbound, const struct outbound_message *message,
			     uint32_t offset, uint32_t length, uint32_t crc)
{
	if (offset < message->header_bytes) {
		uint32_t part = MIN(length, message->header_bytes - offset);

		if (part <= INLINE_HEADER_BYTES) {
			memcpy(glue_end(outbound), message->header + offset, part);
			crc = add_glue(outbound, part, crc);
		} else {
			crc = add_bytes(outbound, message->header + offset, part, crc);
		}
		offset += part;
		length -= part;
	}
	if (!length)
		return crc;
	return add_bytes(outbound, message->payload + (offset - message->header_bytes), length,
			 crc);
}

static void describe_next_fpdu(struct outbound *outbound, const struct outbound_message *message,
			       struct fpdu *fpdu)
{
	uint32_t offset = outbound->framing_offset;
	uint32_t left = message->header_bytes + message->payload_bytes - offset;

	*fpdu = (struct fpdu){ .opcode = message->opcode, .last = true };
	if (message->opcode == RDMAP_READ_REQUEST) {
		fpdu->msn = ++outbound->reads_requested;
		fpdu->source = message->remote;
		fpdu->read_bytes = message->payload_bytes;
		fpdu->sink = placement_expect_read(outbound->placement, (void *)message->payload,
						   message->payload_bytes);
		return;
	}
	fpdu->payload_bytes = MIN(left, outbound->payload_bytes_max);
	fpdu->last = fpdu->payload_bytes == left;
	if (message->opcode == RDMAP_WRITE || message->opcode == RDMAP_READ_RESPONSE) {
		fpdu->sink = message->remote;
		fpdu->sink.address += offset;
		return;
	}
	fpdu->invalidate_key = message->remote.key;
	fpdu->offset = offset;
	fpdu->msn = outbound->send_msn;
	outbound->send_msn += fpdu->last;
}

static void frame_fpdu(struct outbound *outbound, struct outbound_queue *queue)
{
	struct outbound_message *message = queue_at(queue, queue->framed);
	struct fpdu fpdu;
	uint32_t crc;

	describe_next_fpdu(outbound, message, &fpdu);
	crc = add_glue(outbound, fpdu_encode_header(&fpdu, glue_end(outbound)), FPDU_CRC_SEED);
	crc = add_contents(outbound, message, outbound->framing_offset, fpdu.payload_bytes, crc);
	add_glue(
		outbound,
		fpdu_encode_trailer(fpdu.payload_bytes, outbound->use_crc, crc, glue_end(outbound)),
		crc);

	outbound->framing = fpdu.last ? NULL : queue;
	outbound->framing_offset = fpdu.last ? 0 : outbound->framing_offset + fpdu.payload_bytes;
	if (fpdu.last) {
		message->end_position = outbound->framed_position;
		queue->framed++;
	}
}

/* Requests go first: they are few and small beside the responses that they cause. */
static struct outbound_queue *choose_queue(struct outbound *outbound)
{
	struct outbound_queue *requests = &outbound->requests;

	if (outbound->framing)
		return outbound->framing;
	if (requests->framed != requests->queued &&
	    (queue_at(requests, requests->framed)->opcode != RDMAP_READ_REQUEST ||
	     outbound->reads_requested - outbound->reads_answered < outbound->ord))
		return requests;
	return outbound->responses.framed != outbound->responses.queued ? &outbound->responses
									: NULL;
}

static bool gather_has_room(const struct outbound *outbound)
{
	return outbound->vector_count + VECTORS_PER_FPDU <= OUTBOUND_VECTORS_MAX &&
	       outbound->glue_bytes + GLUE_PER_FPDU <= OUTBOUND_GLUE_BYTES &&
	       outbound->framed_position - outbound->written_position < GATHER_BYTES_MAX;
}

size_t outbound_gather(struct outbound *outbound, struct iovec **vectors)
{
	struct outbound_queue *queue;

	if (!outbound_is_backed_up(outbound)) {
		outbound->vector_count = 0;
		outbound->vectors_written = 0;
		outbound->glue_bytes = 0;
		while (gather_has_room(outbound) && (queue = choose_queue(outbound)))
			frame_fpdu(outbound, queue);
	}
	*vectors = outbound->vectors + outbound->vectors_written;
	return outbound->vector_count - outbound->vectors_written;
}

void outbound_written(struct outbound *outbound, size_t bytes)
{
	outbound->written_position += bytes;
	if (!outbound_is_backed_up(outbound))
		return;

	struct iovec *vector = outbound->vectors + outbound->vectors_written;

	for (; bytes >= vector->iov_len; vector++, outbound->vectors_written++)
		bytes -= vector->iov_len;
	vector->iov_base = (uint8_t *)vector->iov_base + bytes;
	vector->iov_len -= bytes;
}

static struct outbound_message *oldest_written(const struct outbound *outbound,
					       const struct outbound_queue *queue)
{
	struct outbound_message *message = queue_at(queue, queue->retired);

	if (queue->retired == queue->framed || message->end_position > outbound->written_position)
		return NULL;
	return message;
}

uint32_t outbound_retire(struct outbound *outbound)
{
	struct outbound_message *message;
	uint32_t counted = 0;

	while ((message = oldest_written(outbound, &outbound->responses))) {
		if (message->slot)
			message->slot->responses_unsent--;
		outbound->responses.retired++;
	}
	while ((message = oldest_written(outbound, &outbound->requests))) {
		if (message->opcode == RDMAP_READ_REQUEST) {
			if (outbound->reads_retired == outbound->reads_answered)
				break;
			outbound->reads_retired++;
		}
		counted += message->counted;
		outbound->requests.retired++;
	}
	return counted;
}
