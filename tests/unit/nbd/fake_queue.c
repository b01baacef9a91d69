/* A volume in memory, which asserts that front ends keep their side of the contract. */
#include "fake_queue.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

static bool is_hole(const struct io_queue *queue, uint64_t offset)
{
	static const uint8_t zeros[FAKE_BLOCK_BYTES];

	return memcmp(queue->disk + offset - offset % FAKE_BLOCK_BYTES, zeros, sizeof(zeros)) == 0;
}

static void map(const struct io_queue *queue, struct io_request *request)
{
	uint64_t end = request->offset + request->length;

	request->extent_count = 0;
	for (uint64_t at = request->offset;
	     at < end && request->extent_count < request->extent_capacity;) {
		uint64_t start = at;

		while (at < end && is_hole(queue, at) == is_hole(queue, start))
			at += FAKE_BLOCK_BYTES - at % FAKE_BLOCK_BYTES;
		request->extents[request->extent_count++] =
			(struct io_extent){ at - start, is_hole(queue, start) };
	}
}

static int perform(struct io_queue *queue, struct io_request *request)
{
	if (queue->is_abandoned)
		return -ESHUTDOWN;
	if (queue->failing_offset >= request->offset &&
	    queue->failing_offset - request->offset < request->length)
		return queue->failure;
	if (request->op == IO_READ)
		memcpy(request->buffer, queue->disk + request->offset, request->length);
	else if (request->op == IO_WRITE)
		memcpy(queue->disk + request->offset, request->buffer, request->length);
	else if (request->op == IO_ZERO)
		memset(queue->disk + request->offset, 0, request->length);
	else if (request->op == IO_MAP)
		map(queue, request);
	return 0;
}

/* Newest first, so that nothing comes to rely on the order. */
static void complete(struct deferred *deferred)
{
	struct io_queue *queue = container_of(deferred, struct io_queue, complete);
	struct list batch;

	if (queue->is_holding && !queue->is_abandoned)
		return;
	list_move_all(&queue->pending, &batch);
	while (!list_is_empty(&batch)) {
		struct io_request *request =
			container_of(list_pop(&batch), struct io_request, progress.queue_node);

		request->error = perform(queue, request);
		gate_complete(request);
	}
}

static void schedule(void *argument)
{
	struct io_queue *queue = argument;

	deferred_schedule(loop_scheduler(worker_loop(queue->worker)), &queue->complete);
}

void queue_submit(struct io_queue *queue, struct io_request *request)
{
	assert(request->offset + request->length <= FAKE_DISK_BYTES);
	if (request->op == IO_READ || request->op == IO_WRITE)
		assert(request->length <= FAKE_REQUEST_BYTES);
	if (request->op == IO_READ)
		assert((request->offset | request->length) % FAKE_BLOCK_BYTES == 0);
	queue->last_op = request->op;
	queue->last_flags = request->flags;
	queue->submitted++;
	list_insert_after(&queue->pending, &request->progress.queue_node);
	schedule(queue);
}

const struct volume_info *io_info(struct io_queue *queue)
{
	return &queue->info;
}

struct io_gate *queue_gate(struct io_queue *queue)
{
	return &queue->gate;
}

void queue_show_life(struct io_queue *queue)
{
	gate_note_answer(&queue->gate);
}

void io_abandon(struct io_queue *queue)
{
	queue->is_abandoned = true;
	schedule(queue);
}

struct io_queue *fake_queue_new(uint8_t *disk, size_t memory_bytes)
{
	struct io_queue *queue = calloc(1, sizeof(*queue));

	if (!queue || worker_new("fake", &queue->worker))
		abort();
	queue->info = (struct volume_info){
		.size_bytes = FAKE_DISK_BYTES,
		.block_size = FAKE_BLOCK_BYTES,
		.physical_block_size = FAKE_BLOCK_BYTES,
		.max_request_bytes = FAKE_REQUEST_BYTES,
		.can_trim = true,
		.can_map_holes = true,
	};
	queue->disk = disk;
	queue->memory = aligned_alloc(ARENA_PAGE_BYTES, memory_bytes);
	queue->memory_bytes = memory_bytes;
	queue->arena =
		arena_new(loop_scheduler(worker_loop(queue->worker)), queue->memory, memory_bytes);
	gate_init(&queue->gate, loop_scheduler(worker_loop(queue->worker)),
		  arena_root(queue->arena), queue->memory, memory_bytes);
	queue->complete.run = complete;
	queue->failing_offset = FAKE_NO_FAILURE;
	queue->failure = -EIO;
	list_init(&queue->pending);
	return queue;
}

static void free_arena(void *queue)
{
	arena_free(((struct io_queue *)queue)->arena);
}

void fake_queue_free(struct io_queue *queue)
{
	worker_call(queue->worker, free_arena, queue);
	worker_free(queue->worker);
	free(queue->memory);
	free(queue);
}

struct call {
	struct io_queue *queue;
	size_t value;
};

static void set_holding(void *argument)
{
	struct call *call = argument;

	call->queue->is_holding = call->value;
	schedule(call->queue);
}

void fake_queue_hold(struct io_queue *queue, bool hold)
{
	worker_call(queue->worker, set_holding, &(struct call){ queue, hold });
}

static void read_held(void *argument)
{
	struct call *call = argument;

	call->value = arena_root(call->queue->arena)->held_bytes;
}

size_t fake_queue_held_bytes(struct io_queue *queue)
{
	struct call call = { .queue = queue };

	worker_call(queue->worker, read_held, &call);
	return call.value;
}

bool io_is_stalled(const struct io_queue *queue)
{
	return queue->is_holding;
}
