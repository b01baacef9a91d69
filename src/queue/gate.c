/* Admitting requests: their wait for a buffer within their client's share, and draining. */
#include "gate.h"

#include <assert.h>

#include "base/bytes.h"

void gate_init(struct io_gate *gate, struct scheduler *scheduler, struct arena_account *buffers,
	       const void *memory, size_t memory_bytes)
{
	*gate = (struct io_gate){
		.scheduler = scheduler,
		.memory = memory,
		.memory_bytes = memory_bytes,
	};
	arena_account_init(&gate->account, buffers, SIZE_MAX);
}

void gate_fini(struct io_gate *gate)
{
	arena_account_fini(&gate->account);
}

size_t io_memory_bytes(struct io_queue *queue)
{
	return queue_gate(queue)->account.parent->limit_bytes;
}

static inline void *get(struct io_queue *queue, struct io_gate *gate, struct arena_account *account,
			size_t bytes, struct arena_waiter *waiter)
{
	size_t all_bytes = gate->account.parent->limit_bytes;
	bool may_be_hung = gate_has_neighbours(gate) && gate_is_silent(gate);

	gate->account.limit_bytes = may_be_hung ? all_bytes / GATE_SILENT_DIVISOR : all_bytes;
	gate->account.leaves_bytes = may_be_hung ? all_bytes / GATE_RESERVE_DIVISOR : 0;

	void *buffer = arena_get(account, bytes, waiter);

	if (!buffer && may_be_hung)
		queue_show_life(queue);
	return buffer;
}

void *gate_get(struct io_queue *queue, size_t bytes, struct arena_waiter *waiter)
{
	struct io_gate *gate = queue_gate(queue);

	return get(queue, gate, &gate->account, bytes, waiter);
}

static inline bool take_buffer(struct io_client *client, struct io_request *request)
{
	request->buffer = get(client->queue, client->gate, &client->account, request->held_bytes,
			      &client->waiter);
	return request->buffer;
}

static void stop_waiting(struct io_request *request)
{
	list_remove(&request->waiting_node);
	request->client->gate->waiting--;
}

static struct io_request *first_waiting(const struct io_client *client)
{
	return container_of(client->waiting.next, struct io_request, waiting_node);
}

/* The arena's waiter stands for the first request. `ready` may prepare or withdraw others. */
static void admit_waiting(struct io_client *client)
{
	while (io_is_waiting(client) && !list_is_linked(&client->waiter.node)) {
		struct io_request *request = first_waiting(client);

		if (!take_buffer(client, request))
			return;
		stop_waiting(request);
		request->ready(request);
	}
}

static void on_granted(struct arena_waiter *waiter, void *buffer)
{
	struct io_client *client = container_of(waiter, struct io_client, waiter);
	struct io_request *request = first_waiting(client);

	stop_waiting(request);
	request->buffer = buffer;
	request->ready(request);
	admit_waiting(client);
}

bool io_prepare(struct io_client *client, struct io_request *request, size_t bytes)
{
	assert(!request->held_bytes && !request->is_submitted && !client->drained);
	request->client = client;
	request->held_bytes = roundup(bytes, ARENA_PAGE_BYTES);
	if (!io_is_waiting(client) && take_buffer(client, request))
		return true;
	assert(request->ready);
	request->buffer = NULL;
	list_append(&client->waiting, &request->waiting_node);
	client->gate->waiting++;
	return false;
}

bool io_withdraw(struct io_request *request)
{
	struct io_client *client = request->client;

	if (!list_is_linked(&request->waiting_node))
		return false;
	if (request == first_waiting(client)) {
		arena_cancel(&client->waiter);
		deferred_schedule(client->gate->scheduler, &client->review);
	}
	stop_waiting(request);
	request->held_bytes = 0;
	return true;
}

void io_keep(struct io_request *request, size_t bytes)
{
	size_t kept = roundup(bytes, ARENA_PAGE_BYTES);

	assert(!request->is_submitted && !list_is_linked(&request->waiting_node));
	if (kept >= request->held_bytes)
		return;
	arena_put(&request->client->account, (uint8_t *)request->buffer + kept,
		  request->held_bytes - kept);
	request->held_bytes = kept;
	if (!kept)
		request->buffer = NULL;
}

static bool has_reachable_data(const struct io_gate *gate, const struct io_request *request)
{
	size_t offset = (uintptr_t)request->buffer - (uintptr_t)gate->memory;

	return (request->op != IO_READ && request->op != IO_WRITE) || !request->length ||
	       request->segments ||
	       (offset < gate->memory_bytes && request->length <= gate->memory_bytes - offset);
}

void io_submit(struct io_client *client, struct io_request *request)
{
	assert(!request->is_submitted && !list_is_linked(&request->waiting_node));
	assert(!request->held_bytes || request->client == client);
	assert(has_reachable_data(client->gate, request));
	request->client = client;
	request->is_submitted = true;
	client->requests++;
	queue_submit(client->queue, request);
}

void gate_complete(struct io_request *request)
{
	struct io_client *client = request->client;

	assert(request->is_submitted);
	request->is_submitted = false;
	if (--client->requests == 0 && client->drained)
		deferred_schedule(client->gate->scheduler, &client->review);
	request->done(request);
}

static void review(struct deferred *deferred)
{
	struct io_client *client = container_of(deferred, struct io_client, review);

	admit_waiting(client);
	if (!client->drained || client->requests)
		return;
	timer_stop(&client->grace);
	deferred_cancel(&client->review);
	client->drained(client);
}

static void on_grace_over(struct timer *timer)
{
	struct io_client *client = container_of(timer, struct io_client, grace);

	if (client->requests)
		io_abandon(client->queue);
}

void io_drain(struct io_client *client, uint64_t grace_ms,
	      void (*drained)(struct io_client *client))
{
	while (io_is_waiting(client))
		io_withdraw(first_waiting(client));
	client->drained = drained;
	if (grace_ms != IO_DRAIN_FOREVER)
		timer_start(client->gate->scheduler, &client->grace, grace_ms);
	deferred_schedule(client->gate->scheduler, &client->review);
}

void io_client_open(struct io_client *client, struct io_queue *queue, size_t limit_bytes)
{
	*client = (struct io_client){
		.queue = queue,
		.gate = queue_gate(queue),
		.waiter.granted = on_granted,
		.review.run = review,
		.grace.expired = on_grace_over,
	};
	list_init(&client->waiting);
	arena_account_init(&client->account, &client->gate->account, limit_bytes);
}

void io_client_close(struct io_client *client)
{
	assert(!client->requests && !io_is_waiting(client));
	timer_stop(&client->grace);
	deferred_cancel(&client->review);
	arena_account_fini(&client->account);
}
