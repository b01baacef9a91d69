/* A volume in memory, which asserts that front ends keep their side of the contract. */
#include "fake_volume.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

static bool is_hole(const struct volume *volume, uint64_t offset)
{
	static const uint8_t zeros[FAKE_BLOCK_BYTES];

	return memcmp(volume->disk + offset - offset % FAKE_BLOCK_BYTES, zeros, sizeof(zeros)) == 0;
}

static void map(const struct volume *volume, struct volume_request *request)
{
	uint64_t end = request->offset + request->length;

	request->extent_count = 0;
	for (uint64_t at = request->offset;
	     at < end && request->extent_count < request->extent_capacity;) {
		uint64_t start = at;

		while (at < end && is_hole(volume, at) == is_hole(volume, start))
			at += FAKE_BLOCK_BYTES - at % FAKE_BLOCK_BYTES;
		request->extents[request->extent_count++] =
			(struct volume_extent){ at - start, is_hole(volume, start) };
	}
}

static int perform(struct volume *volume, struct volume_request *request)
{
	if (volume->is_abandoned)
		return -ESHUTDOWN;
	if (volume->failing_offset >= request->offset &&
	    volume->failing_offset - request->offset < request->length)
		return volume->failure;
	if (request->op == VOLUME_READ)
		memcpy(request->buffer, volume->disk + request->offset, request->length);
	else if (request->op == VOLUME_WRITE)
		memcpy(volume->disk + request->offset, request->buffer, request->length);
	else if (request->op == VOLUME_ZERO)
		memset(volume->disk + request->offset, 0, request->length);
	else if (request->op == VOLUME_MAP)
		map(volume, request);
	return 0;
}

/* Newest first, so that nothing comes to rely on the order. */
static void complete(struct deferred *deferred)
{
	struct volume *volume = container_of(deferred, struct volume, complete);
	struct list batch;

	if (volume->is_holding && !volume->is_abandoned)
		return;
	list_move_all(&volume->pending, &batch);
	while (!list_is_empty(&batch)) {
		struct volume_request *request =
			container_of(list_pop(&batch), struct volume_request, progress.queue_node);

		request->error = perform(volume, request);
		request->done(request);
	}
}

static void schedule(void *argument)
{
	struct volume *volume = argument;

	deferred_schedule(loop_scheduler(worker_loop(volume->worker)), &volume->complete);
}

void volume_submit(struct volume *volume, struct volume_request *request)
{
	assert(request->offset + request->length <= FAKE_DISK_BYTES);
	if (request->op == VOLUME_READ || request->op == VOLUME_WRITE) {
		const uint8_t *buffer = request->buffer;

		assert(request->length <= FAKE_REQUEST_BYTES);
		assert(buffer >= volume->memory &&
		       buffer + request->length <= volume->memory + volume->memory_bytes);
	}
	if (request->op == VOLUME_READ)
		assert((request->offset | request->length) % FAKE_BLOCK_BYTES == 0);
	volume->last_op = request->op;
	volume->last_flags = request->flags;
	volume->submitted++;
	list_insert_after(&volume->pending, &request->progress.queue_node);
	schedule(volume);
}

const struct volume_info *volume_info(struct volume *volume)
{
	return &volume->info;
}

struct arena_account *volume_buffers(struct volume *volume)
{
	return arena_root(volume->arena);
}

void volume_abandon(struct volume *volume)
{
	volume->is_abandoned = true;
	schedule(volume);
}

struct volume *fake_volume_new(uint8_t *disk, size_t memory_bytes)
{
	struct volume *volume = calloc(1, sizeof(*volume));

	if (!volume || worker_new("fake", &volume->worker))
		abort();
	volume->info = (struct volume_info){
		.size_bytes = FAKE_DISK_BYTES,
		.block_size = FAKE_BLOCK_BYTES,
		.physical_block_size = FAKE_BLOCK_BYTES,
		.max_request_bytes = FAKE_REQUEST_BYTES,
		.can_trim = true,
		.can_map_holes = true,
	};
	volume->disk = disk;
	volume->memory = aligned_alloc(ARENA_PAGE_BYTES, memory_bytes);
	volume->memory_bytes = memory_bytes;
	volume->arena = arena_new(loop_scheduler(worker_loop(volume->worker)), volume->memory,
				  memory_bytes);
	volume->complete.run = complete;
	volume->failing_offset = FAKE_NO_FAILURE;
	volume->failure = -EIO;
	list_init(&volume->pending);
	return volume;
}

static void free_arena(void *volume)
{
	arena_free(((struct volume *)volume)->arena);
}

void fake_volume_free(struct volume *volume)
{
	worker_call(volume->worker, free_arena, volume);
	worker_free(volume->worker);
	free(volume->memory);
	free(volume);
}

struct call {
	struct volume *volume;
	size_t value;
};

static void set_holding(void *argument)
{
	struct call *call = argument;

	call->volume->is_holding = call->value;
	schedule(call->volume);
}

void fake_volume_hold(struct volume *volume, bool hold)
{
	worker_call(volume->worker, set_holding, &(struct call){ volume, hold });
}

static void read_held(void *argument)
{
	struct call *call = argument;

	call->value = arena_root(call->volume->arena)->held_bytes;
}

size_t fake_volume_held_bytes(struct volume *volume)
{
	struct call call = { .volume = volume };

	worker_call(volume->worker, read_held, &call);
	return call.value;
}
