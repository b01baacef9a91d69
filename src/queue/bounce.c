/*
 * Data that has to be copied on its way: because protection information lies between its blocks on
 * the wire, or because it is in a client's own memory and cannot be used there.
 */
#include <assert.h>

#include "queue_private.h"
#include "scsi/protection.h"

/* A command costs about as much as copying this, so many smaller segments share one. */
#define SEGMENT_WORTH_A_COMMAND_BYTES (64 * KIB)
#define FEW_SEGMENTS 4U

struct place {
	struct iovec rest;
	const struct iovec *next;
};

static struct place place_of(const struct io_request *request, uint64_t offset)
{
	struct place place = { { request->buffer, request->segments ? 0 : request->length },
			       request->segments };
	uint64_t skipped = offset - request->offset;

	for (; request->segments && skipped >= place.rest.iov_len; place.rest = *place.next++)
		skipped -= place.rest.iov_len;
	place.rest = (struct iovec){ (uint8_t *)place.rest.iov_base + skipped,
				     place.rest.iov_len - skipped };
	return place;
}

struct iovec bounce_place_of(const struct io_request *request, uint64_t offset)
{
	return place_of(request, offset).rest;
}

bool bounce_is_scattered(const struct io_request *request, uint32_t block_size)
{
	const struct iovec *segment = request->segments;
	uint64_t count = 1;

	for (uint64_t left = request->length; segment->iov_len < left; left -= segment++->iov_len) {
		if (segment->iov_len & (block_size - 1))
			return true;
		count++;
	}
	return count > FEW_SEGMENTS && request->length < count * SEGMENT_WORTH_A_COMMAND_BYTES;
}

static void copy(struct place *place, uint8_t *wire, size_t bytes, bool is_outward)
{
	while (bytes) {
		size_t part = MIN(bytes, place->rest.iov_len);
		uint8_t *data = place->rest.iov_base;

		assert(data);
		memcpy(is_outward ? wire : data, is_outward ? data : wire, part);
		wire += part;
		bytes -= part;
		place->rest = (struct iovec){ data + part, place->rest.iov_len - part };
		assert(!bytes || place->next);
		if (bytes)
			place->rest = *place->next++;
	}
}

/* An edge block is its own copy, and its range may begin before the request. */
static struct place begin_copy(const struct io_request *request, struct scsi_range range)
{
	struct io_queue *queue = request->progress.queue;

	if (request->progress.edge_block)
		return (struct place){ 0 };
	queue->stats.copied_bytes += (uint64_t)range.blocks << queue->block_shift;
	return place_of(request, range.lba << queue->block_shift);
}

/* Checksums are of the copy, since a client may change its own memory at any time. */
void bounce_out(const struct io_request *request, struct scsi_range range, uint8_t *wire)
{
	const struct volume_info *info = &request->progress.queue->info;
	struct place place = begin_copy(request, range);

	if (!info->protection) {
		copy(&place, wire, (size_t)range.blocks * info->block_size, true);
		return;
	}
	for (uint32_t i = 0; i < range.blocks; i++, wire += info->block_size + PROTECTION_BYTES) {
		if (!request->progress.edge_block)
			copy(&place, wire, info->block_size, true);
		protection_generate(wire, info->block_size, range.lba + i, wire + info->block_size);
	}
}

uint32_t bounce_in(const struct io_request *request, struct scsi_range range, uint8_t *wire,
		   enum scsi_sense_code *mismatch)
{
	const struct volume_info *info = &request->progress.queue->info;
	struct place place = begin_copy(request, range);

	*mismatch = ASC_NONE;
	if (!info->protection) {
		copy(&place, wire, (size_t)range.blocks * info->block_size, false);
		return range.blocks;
	}
	for (uint32_t i = 0; i < range.blocks; i++, wire += info->block_size + PROTECTION_BYTES) {
		*mismatch = protection_verify(wire, info->block_size, range.lba + i,
					      wire + info->block_size);
		if (*mismatch != ASC_NONE)
			return i;
		if (!request->progress.edge_block)
			copy(&place, wire, info->block_size, false);
	}
	return range.blocks;
}

static void give_back_unused(struct io_queue *queue, size_t used_bytes)
{
	struct bounce *bounce = &queue->bounce;

	if (bounce->granted && used_bytes < bounce->granted_bytes)
		arena_put(&queue->gate.account, bounce->granted + used_bytes,
			  bounce->granted_bytes - used_bytes);
	bounce->granted = NULL;
}

static void on_granted(struct arena_waiter *waiter, void *buffer)
{
	struct io_queue *queue = container_of(waiter, struct io_queue, bounce.waiter);

	queue->bounce.granted = buffer;
	requests_run(queue);
	give_back_unused(queue, 0);
}

uint8_t *bounce_get(struct io_queue *queue, size_t bytes)
{
	struct bounce *bounce = &queue->bounce;

	bytes = roundup(bytes, ARENA_PAGE_BYTES);

	uint8_t *granted = bytes <= bounce->granted_bytes ? bounce->granted : NULL;

	give_back_unused(queue, granted ? bytes : 0);
	if (granted || list_is_linked(&bounce->waiter.node))
		return granted;
	bounce->granted_bytes = bytes;
	bounce->waiter.granted = on_granted;
	return gate_get(queue, bytes, &bounce->waiter);
}
