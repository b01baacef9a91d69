/* A small read and a large one. A login's packets are small, so only these can meet a low MTU. */
#include <errno.h>

#include "base/bytes.h"
#include "examination.h"
#include "input/quantity.h"

#define LARGE_READ_BYTES (256 * KIB)
#define READ_TIMEOUT_MS 5000
#define USUAL_MTU 1500
#define PING_HEADER_BYTES(family) ((family) == AF_INET6 ? 48U : 28U)

struct probe {
	const struct disk_queue *queue;
	struct worker_job *job;
	struct volume_request request;
	struct timer deadline;
};

static void read_done(struct volume_request *request)
{
	struct probe *probe = container_of(request, struct probe, request);

	timer_stop(&probe->deadline);
	arena_put(volume_buffers(probe->queue->volume), request->buffer, request->length);
	worker_job_finish(probe->job);
}

/* The volume would reconnect and send it again for as long as logins work. */
static void give_up(struct timer *timer)
{
	volume_abandon(container_of(timer, struct probe, deadline)->queue->volume);
}

static void start_read(struct worker_job *job, void *argument)
{
	struct probe *probe = argument;
	struct volume_request *request = &probe->request;

	probe->job = job;
	request->buffer = arena_get(volume_buffers(probe->queue->volume), request->length, NULL);
	if (!request->buffer) {
		request->error = -ENOMEM;
		worker_job_finish(job);
		return;
	}
	timer_start(loop_scheduler(worker_loop(probe->queue->worker)), &probe->deadline,
		    READ_TIMEOUT_MS);
	volume_submit(probe->queue->volume, request);
}

static int fail_as_lost(struct examination *examination, const char *layer, const char *size)
{
	const struct route *route = &examination->route;

	return finding_fail(examination, layer, FAULT_IO,
			    "a read of %s got no answer in %d s though smaller packets pass, which "
			    "points to an MTU mismatch; "
			    "give %s (MTU %u), every switch on the way and the target one MTU, as "
			    "in 'ip link set %s mtu %d', "
			    "and test the way with 'ping -M do -s %u %s'",
			    size, READ_TIMEOUT_MS / 1000, route->interface, route->mtu,
			    route->interface, USUAL_MTU,
			    route->mtu - PING_HEADER_BYTES(route->peer.ss_family),
			    examination->options.disk.target.portals[0].host);
}

static int examine_read(struct examination *examination, struct disk *disk, const char *layer,
			uint64_t bytes)
{
	struct probe probe = {
		.queue = disk_queues(disk),
		.request = { .op = VOLUME_READ, .length = bytes, .done = read_done },
		.deadline.expired = give_up,
	};
	char size[QUANTITY_TEXT_SIZE];
	struct volume_status status;
	uint64_t started_ns = monotonic_ns();

	size_format(bytes, size);
	worker_await(probe.queue->worker, start_read, &probe);
	if (!probe.request.error) {
		finding_ok(examination, layer, "%s in %.1f ms", size,
			   (double)(monotonic_ns() - started_ns) / (double)NS_PER_MS);
		return 0;
	}
	if (probe.request.error == -ESHUTDOWN && bytes > USUAL_MTU)
		return fail_as_lost(examination, layer, size);
	if (probe.request.error == -ESHUTDOWN)
		return finding_fail(
			examination, layer, FAULT_IO,
			"a read of %s got no answer in %d s; look at the target's disk and its log",
			size, READ_TIMEOUT_MS / 1000);
	disk_get_status(disk, &status);
	return finding_fail(examination, layer, FAULT_IO,
			    "a read of %s failed: %s; look at the target's disk and its log", size,
			    status.last_error.text[0] ? status.last_error.text
						      : strerror(-probe.request.error));
}

int examine_reads(struct examination *examination, struct disk *disk)
{
	struct volume_info info;

	disk_get_info(disk, &info);
	disk_set_no_path_timeout(disk, WAIT_FOREVER);
	int error = examine_read(examination, disk, "small read", info.block_size);

	if (error)
		return error;
	return examine_read(examination, disk, "large read",
			    MIN(LARGE_READ_BYTES, MIN(info.size_bytes, info.max_request_bytes)));
}
