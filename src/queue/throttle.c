/*
 * limit-iops and limit-bandwidth. A request starts once all before it are paid for, so the volume's
 * queues need to share only one time for each limit, and a request of any size gets its turn.
 */
#include "queue_private.h"

/* So much unused time may be made up for, as a timer is seldom punctual. */
#define BURST_NS (50 * NS_PER_MS)

bool throttle_holds_back(struct io_queue *queue)
{
	uint64_t requests_ns = queue->shared->request_limit.due_ns;
	uint64_t bytes_ns = queue->shared->byte_limit.due_ns;
	uint64_t due_ns = MAX(requests_ns, bytes_ns), now_ns = queue->scheduler->now_ns;

	if (due_ns <= now_ns)
		return false;
	if (!timer_is_armed(&queue->throttle_timer) &&
	    !(list_is_empty(&queue->fresh) && list_is_empty(&queue->blocked)))
		timer_start(queue->scheduler, &queue->throttle_timer,
			    howmany(due_ns - now_ns, NS_PER_MS));
	return true;
}

static void charge(struct rate_limit *limit, uint64_t amount, uint64_t now_ns)
{
	uint64_t per_second = limit->per_second, due_ns = limit->due_ns;

	if (!per_second)
		return;
	if (due_ns + BURST_NS < now_ns)
		atomic_compare_exchange_strong(&limit->due_ns, &due_ns, now_ns - BURST_NS);
	limit->due_ns += MIN(amount, UINT32_MAX) * NS_PER_SECOND / per_second;
}

void throttle_charge(struct io_queue *queue, const struct io_request *request)
{
	uint64_t now_ns = queue->scheduler->now_ns;

	if (request->op == IO_READ || io_changes_disk(request->op))
		charge(&queue->shared->request_limit, 1, now_ns);
	if (request->op == IO_READ || request->op == IO_WRITE)
		charge(&queue->shared->byte_limit, request->length, now_ns);
}
