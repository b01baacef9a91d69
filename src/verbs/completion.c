/* Completion queues that endpoints share, and the polling of them. */
#include <errno.h>
#include <stdlib.h>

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

static struct completion_queue *new_queue(struct verbs_device *device, uint32_t needed,
					  struct fault *fault)
{
	struct completion_queue *queue = calloc(1, sizeof(*queue));
	uint32_t entries = MAX(needed, MIN(QUEUE_ENTRIES, (uint32_t)device->attributes.max_cqe));
	uint64_t vectors = (uint64_t)MAX(device->context->num_comp_vectors, 1);
	uint64_t vector = scheduler_random(device->provider->scheduler) % vectors;

	if (!queue) {
		fault_out_of_memory(fault);
		return NULL;
	}
	queue->cq =
		ibv_create_cq(device->context, (int)entries, queue, device->channel, (int)vector);
	if (!queue->cq) {
		verbs_resource_fault(fault, device, "a completion queue", errno);
		free(queue);
		return NULL;
	}
	queue->device = device;
	queue->poller = (struct loop_poller){ .poll = poll_queue, .arm = arm_queue };
	list_append(&device->queues, &queue->node);
	return queue;
}

void verbs_queue_free(struct completion_queue *queue)
{
	list_remove(&queue->node);
	ibv_destroy_cq(queue->cq);
	free(queue);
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

int verbs_queue_join(struct verbs_endpoint *endpoint, struct fault *fault)
{
	uint32_t needed = entries_needed(endpoint);
	struct completion_queue *queue = least_used_queue(endpoint->device, needed);

	if (!queue)
		queue = new_queue(endpoint->device, needed, fault);
	if (!queue)
		return -ENOMEM;

	uint64_t seat = free_seat(queue);
	uint64_t generation = ++queue->seats[seat].generation;

	if (queue->reserved_entries == 0)
		loop_poller_add(endpoint->provider->loop, &queue->poller);
	queue->reserved_entries += needed;
	queue->seats[seat].endpoint = endpoint;
	endpoint->queue = queue;
	endpoint->work_identity = seat << WORK_SEAT_SHIFT | generation << WORK_GENERATION_SHIFT;
	return 0;
}

void verbs_queue_leave(struct verbs_endpoint *endpoint)
{
	struct completion_queue *queue = endpoint->queue;

	queue->seats[endpoint->work_identity >> WORK_SEAT_SHIFT].endpoint = NULL;
	queue->reserved_entries -= entries_needed(endpoint);
	if (queue->reserved_entries > 0)
		return;
	loop_poller_remove(endpoint->provider->loop, &queue->poller);
	if (queue->broken)
		verbs_queue_free(queue);
}
