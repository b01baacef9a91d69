/* A LUN as one side of a transfer: hands requests to its worker, and never waits for them. */
#include <stdlib.h>

#include "../own_volume.h"
#include "medium.h"
#include "wakeup.h"

struct lun_medium {
	struct medium medium;
	struct volume *volume;
	const struct volume_queue *queue;
	struct io_client client;
	size_t buffer_bytes;
	unsigned int wanted_slots;
};

static struct lun_medium *lun_of(struct medium *medium)
{
	return container_of(medium, struct lun_medium, medium);
}

static void request_done(struct io_request *request)
{
	container_of(request, struct medium_io, request)->busy = false;
	wakeup_post();
}

static void submit_on_worker(struct loop_message *message)
{
	struct medium_io *io = container_of(message, struct medium_io, message);

	io_submit(&lun_of(io->medium)->client, &io->request);
}

static void lun_start(struct medium *medium, struct medium_io *io)
{
	io->busy = true;
	io->request.done = request_done;
	io->message.run = submit_on_worker;
	loop_post(worker_loop(lun_of(medium)->queue->worker), &io->message);
}

static void get_buffers_on_worker(void *argument)
{
	struct lun_medium *lun = argument;
	struct medium *medium = &lun->medium;

	while (medium->slot_count < lun->wanted_slots) {
		void *buffer = arena_get(&lun->client.account, lun->buffer_bytes, NULL);

		if (!buffer)
			break;
		medium->buffers[medium->slot_count++] = buffer;
	}
}

static void lun_get_buffers(struct medium *medium, unsigned int count, size_t bytes)
{
	struct lun_medium *lun = lun_of(medium);

	lun->buffer_bytes = bytes;
	lun->wanted_slots = count;
	worker_call(lun->queue->worker, get_buffers_on_worker, lun);
}

static void lun_abandon(struct medium *medium)
{
	volume_abandon(lun_of(medium)->volume);
}

static bool lun_has_reconnected(struct medium *medium)
{
	struct volume_stats stats;

	volume_get_stats(lun_of(medium)->volume, &stats);
	return stats.reconnects > 0;
}

static void lun_explain(struct medium *medium, int error, struct fault *fault)
{
	own_volume_explain(lun_of(medium)->volume, error, fault);
}

static void put_buffers_on_worker(void *argument)
{
	struct lun_medium *lun = argument;

	for (unsigned int i = 0; i < lun->medium.slot_count; i++)
		arena_put(&lun->client.account, lun->medium.buffers[i], lun->buffer_bytes);
	io_client_close(&lun->client);
}

static void lun_free(struct medium *medium)
{
	struct lun_medium *lun = lun_of(medium);

	worker_call(lun->queue->worker, put_buffers_on_worker, lun);
	free(lun);
}

static const struct medium_ops lun_ops = {
	.start = lun_start,
	.get_buffers = lun_get_buffers,
	.abandon = lun_abandon,
	.has_reconnected = lun_has_reconnected,
	.explain = lun_explain,
	.free = lun_free,
};

static void describe_on_worker(void *argument)
{
	struct lun_medium *lun = argument;
	const struct volume_info *info = io_info(lun->queue->io);

	io_client_open(&lun->client, lun->queue->io, SIZE_MAX);
	lun->medium = (struct medium){
		.ops = &lun_ops,
		.size = info->size_bytes,
		.block_size = info->block_size,
		.max_request_bytes = info->max_request_bytes,
		/* The other side may be a LUN of the same target, and so share the arena. */
		.max_buffer_bytes = io_memory_bytes(lun->queue->io) / 3,
		.is_lun = true,
		.can_reread = true,
		.can_map_holes = info->can_map_holes,
		.can_zero_fast = info->can_zero_fast,
	};
}

int lun_medium_new(struct volume *volume, const char *name, struct medium **medium,
		   struct fault *fault)
{
	struct lun_medium *lun = calloc(1, sizeof(*lun));

	if (!lun)
		return fault_out_of_memory(fault);
	lun->volume = volume;
	lun->queue = volume_queues(volume);
	worker_call(lun->queue->worker, describe_on_worker, lun);
	lun->medium.name = name;
	*medium = &lun->medium;
	return 0;
}
