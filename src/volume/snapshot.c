/* Takes and ends a snapshot on all of a volume's queues together. */
#include "volume/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "volume_private.h"

#define BUFFERS_TIMEOUT_MS 10000

struct lane_call {
	struct volume_snapshot *snapshot;
	int error;
};

static void join(void *argument)
{
	struct lane_call *call = argument;
	struct volume_snapshot *snapshot = call->snapshot;

	call->error =
		snapshot_join(&snapshot->volume->queues[snapshot->lane_count], &snapshot->shared,
			      snapshot->lane_count, snapshot->volume->queue_count);
}

static bool is_ready(struct io_queue *queue, int unused)
{
	return snapshot_is_ready(queue);
}

static int join_queues(struct volume_snapshot *snapshot, struct fault *fault)
{
	struct volume *volume = snapshot->volume;
	struct lane_call call = { snapshot, 0 };

	for (; snapshot->lane_count < volume->queue_count; snapshot->lane_count++) {
		worker_call(volume->queues[snapshot->lane_count].worker, join, &call);
		if (call.error == -ENOBUFS)
			return fault_set(
				fault, FAULT_IN_USE,
				"snapshots of this target's other volumes hold half of its "
				"buffers, which is the limit; wait for one to end");
		if (call.error)
			return fault_set(fault, FAULT_HOST,
					 "cannot prepare a snapshot: %s; raise the daemon's limits",
					 strerror(-call.error));
	}
	if (volume_await_queues(volume, is_ready, BUFFERS_TIMEOUT_MS))
		return 0;
	fault_set(fault, FAULT_IO, "its buffers are all taken by I/O that waits");
	return volume_explain(volume, fault);
}

int volume_snapshot_prepare(struct volume_snapshot *snapshot, struct volume *volume,
			    struct scratch *scratch, struct fault *fault)
{
	*snapshot = (struct volume_snapshot){ .volume = volume, .shared.scratch = scratch };
	volume_get_info(volume, &snapshot->info);
	if (snapshot->info.read_only)
		return fault_set(
			fault, FAULT_USAGE,
			"it is read-only, and only the volume that writes a disk sees every "
			"change; name that one, or read this one as it is");
	if (snapshot->info.block_size > SNAPSHOT_CHUNK_BYTES)
		return fault_set(fault, FAULT_USAGE,
				 "its blocks are larger than 4 KiB; take a snapshot on the target");

	size_t words = howmany(snapshot->info.size_bytes, UINT64_C(64) * SNAPSHOT_CHUNK_BYTES);

	snapshot->shared.size_bytes = snapshot->info.size_bytes;
	snapshot->shared.saved = reallocarray(NULL, words, sizeof(uint64_t));
	if (!snapshot->shared.saved)
		return fault_out_of_memory(fault);
	/* Every page is touched here, so that no worker takes a fault. */
	explicit_bzero(snapshot->shared.saved, words * sizeof(uint64_t));

	int error = join_queues(snapshot, fault);

	if (error)
		volume_snapshot_end(snapshot);
	return error;
}

static bool hold(struct io_queue *queue, int unused)
{
	snapshot_hold(queue);
	return true;
}

static bool has_written_all(struct io_queue *queue, int unused)
{
	return queue_has_written_all(queue);
}

static bool begin(struct io_queue *queue, int unused)
{
	snapshot_begin(queue);
	return true;
}

static void get_view(void *argument)
{
	struct volume_snapshot *snapshot = argument;
	uint32_t max_request_bytes = snapshot->info.max_request_bytes;

	snapshot->view.io = snapshot_view(snapshot->volume->queues[0].io);
	snapshot->info = *io_info(snapshot->view.io);
	snapshot->info.max_request_bytes = max_request_bytes;
}

int volume_snapshot_take(struct volume_snapshot *snapshot, uint64_t timeout_ms, struct fault *fault)
{
	struct volume *volume = snapshot->volume;

	volume_each_queue(volume, hold, 0);

	bool is_quiet = volume_await_queues(volume, has_written_all, timeout_ms);

	if (!is_quiet)
		snapshot_fail(&snapshot->shared, SNAPSHOT_ENDED);
	volume_each_queue(volume, begin, 0);
	if (!is_quiet) {
		fault_set(fault, FAULT_IO, "writes are still in flight or in doubt");
		return volume_explain(volume, fault);
	}
	snapshot->view.worker = volume->queues[0].worker;
	worker_call(snapshot->view.worker, get_view, snapshot);
	return 0;
}

static void on_left(void *job)
{
	worker_job_finish(job);
}

static void leave(struct worker_job *job, void *queue)
{
	snapshot_leave(queue, on_left, job);
}

void volume_snapshot_end(struct volume_snapshot *snapshot)
{
	const struct volume_queue *queues = snapshot->volume->queues;

	snapshot_fail(&snapshot->shared, SNAPSHOT_ENDED);
	for (unsigned int lane = 0; lane < snapshot->lane_count; lane++)
		worker_await(queues[lane].worker, leave, queues[lane].io);
	free(snapshot->shared.saved);
}
