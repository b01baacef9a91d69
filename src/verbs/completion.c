/* Completion queues that endpoints share, and the polling of them. */
#include <errno.h>
#include <stdlib.h>

#include "base/locality.h"
#include "internal.h"

/* Devices round a queue up to a power of two, after adding one entry. */
#define QUEUE_ENTRIES 4095U
#define POLL_BATCH 32
/* Batches in one turn of the loop, so that a busy queue cannot starve the front ends. */
#define POLL_BUDGET 4U

/* A queue pair in error completes all that it holds, signalled or not, and then the marker. */
static uint32_t entries_needed(const struct verbs_endpoint *endpoint)
{
	return endpoint->config.send_depth + endpoint->config.receive_depth + 1;
}

static void dispatch(struct completion_queue *queue, const struct ibv_wc *completion)
{
	size_t seat = (completion->wr_id >> WORK_SEAT_SHIFT) % QUEUE_ENDPOINTS_MAX;
	uint16_t generation = (uint16_t)(completion->wr_id >> WORK_GENERATION_SHIFT);

	/* A drain that ran out of time leaves completions behind for an endpoint that is gone. */
	if (queue->seats[seat].endpoint && queue->seats[seat].generation == generation)
		verbs_endpoint_complete(queue->seats[seat].endpoint, completion);
}

void verbs_queue_fail(struct completion_queue *queue)
{
	queue->broken = true;
	for (size_t seat = 0; seat < QUEUE_ENDPOINTS_MAX; seat++)
		if (queue->seats[seat].endpoint)
			verbs_endpoint_break(
				queue->seats[seat].endpoint,
				"a completion queue of %s failed; see the kernel's log",
				queue->device->name);
}

static bool poll_batches(struct completion_queue *queue, unsigned int budget)
{
	struct ibv_wc batch[POLL_BATCH];
	bool worked = false;
	int count = POLL_BATCH;

	for (; budget > 0 && count == POLL_BATCH; budget--) {
		count = ibv_poll_cq(queue->cq, POLL_BATCH, batch);
		for (int i = 0; i < count; i++)
			dispatch(queue, &batch[i]);
		worked |= count > 0;
	}
	if (count < 0)
		verbs_queue_fail(queue);
	return worked;
}

static bool poll_queue(struct loop_poller *poller)
{
	return poll_batches(container_of(poller, struct completion_queue, poller), POLL_BUDGET);
}

void verbs_queue_empty(struct completion_queue *queue)
{
	poll_batches(queue, (unsigned int)queue->cq->cqe / POLL_BATCH + 1);
}

static void arm_queue(struct loop_poller *poller)
{
	struct completion_queue *queue = container_of(poller, struct completion_queue, poller);

	if (!queue->armed)
		queue->armed = ibv_req_notify_cq(queue->cq, 0) == 0;
}

/* The event only ends the loop's sleep: the poller does the work. */
void verbs_queue_event_ready(struct loop_watch *watch, uint32_t events)
{
	struct verbs_device *device = container_of(watch, struct verbs_device, channel_watch);
	struct ibv_cq *cq;
	void *queue;

	if (ibv_get_cq_event(device->channel, &cq, &queue))
		return;
	ibv_ack_cq_events(cq, 1);
	((struct completion_queue *)queue)->armed = false;
}

static struct completion_queue *new_queue(struct verbs_device *device)
{
	struct completion_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	queue->device = device;
	queue->poller = (struct loop_poller){ .poll = poll_queue, .arm = arm_queue };
	list_append(&device->queues, &queue->node);
	return queue;
}

/* One for each worker, from the low ones, which drivers put on the CPUs near the adapter. */
static int choose_vector(const struct verbs_device *device)
{
	int vectors = MAX(device->context->num_comp_vectors, 1);
	struct locality near;

	if (locality_read(VERBS_SYSFS_CLASS, device->name, &near))
		vectors = MIN(vectors, CPU_COUNT(&near.cpus));
	return (int)(device->provider->number % (unsigned int)vectors);
}

int verbs_queue_fill(struct verbs_endpoint *endpoint, struct fault *fault)
{
	struct completion_queue *queue = endpoint->queue;
	struct verbs_device *device = queue->device;
	uint32_t entries = MAX(entries_needed(endpoint),
			       MIN(QUEUE_ENTRIES, (uint32_t)device->attributes.max_cqe));

	if (!queue->cq)
		queue->cq = ibv_create_cq(device->context, (int)entries, queue, device->channel,
					  choose_vector(device));
	return queue->cq ? 0 : verbs_resource_fault(fault, device, "a completion queue", errno);
}

void verbs_queue_start_polling(struct completion_queue *queue)
{
	if (!queue->cq) {
		queue->broken = true;
	} else if (!queue->polled) {
		queue->polled = true;
		loop_poller_add(queue->device->provider->loop, &queue->poller);
	}
}

static void destroy_queue(struct driver_call *call)
{
	struct completion_queue *queue = container_of(call, struct completion_queue, destruction);

	if (queue->cq)
		ibv_destroy_cq(queue->cq);
}

static void queue_destroyed(struct driver_call *call)
{
	struct completion_queue *queue = container_of(call, struct completion_queue, destruction);

	list_remove(&queue->node);
	verbs_device_settle(queue->device);
	free(queue);
}

void verbs_queue_release(struct completion_queue *queue)
{
	if (!verbs_call_is_busy(&queue->destruction))
		verbs_call(queue->device->provider, &queue->destruction, destroy_queue,
			   queue_destroyed);
}

/* Returns QUEUE_ENDPOINTS_MAX if there is none. */
static size_t free_seat(const struct completion_queue *queue)
{
	size_t seat = 0;

	while (seat < QUEUE_ENDPOINTS_MAX && queue->seats[seat].endpoint)
		seat++;
	return seat;
}

static struct completion_queue *least_used_queue(struct verbs_device *device, uint32_t needed)
{
	struct completion_queue *best = NULL;

	list_for_each(node, &device->queues) {
		struct completion_queue *queue = container_of(node, struct completion_queue, node);

		if (!queue->broken && free_seat(queue) < QUEUE_ENDPOINTS_MAX &&
		    queue->reserved_entries + needed <= (uint32_t)queue->cq->cqe &&
		    (!best || queue->reserved_entries < best->reserved_entries))
			best = queue;
	}
	return best;
}

bool verbs_queue_join(struct verbs_endpoint *endpoint)
{
	uint32_t needed = entries_needed(endpoint);
	struct completion_queue *queue = least_used_queue(endpoint->device, needed);

	if (!queue)
		queue = new_queue(endpoint->device);
	if (!queue)
		return false;

	uint64_t seat = free_seat(queue);
	uint64_t generation = ++queue->seats[seat].generation;

	queue->reserved_entries += needed;
	queue->seats[seat].endpoint = endpoint;
	endpoint->queue = queue;
	endpoint->work_identity = seat << WORK_SEAT_SHIFT | generation << WORK_GENERATION_SHIFT;
	return true;
}

void verbs_queue_leave(struct verbs_endpoint *endpoint)
{
	struct completion_queue *queue = endpoint->queue;

	queue->seats[endpoint->work_identity >> WORK_SEAT_SHIFT].endpoint = NULL;
	queue->reserved_entries -= entries_needed(endpoint);
	if (queue->reserved_entries > 0)
		return;
	if (queue->polled)
		loop_poller_remove(endpoint->provider->loop, &queue->poller);
	queue->polled = false;
	if (queue->broken)
		verbs_queue_release(queue);
}
