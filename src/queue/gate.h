/* What lies between a queue's clients and the queue. A test may put another queue behind it. */
#pragma once

#include "queue/io.h"

/*
 * A queue that has had no answer for this long may be hung, and would then keep all that it is
 * given. While it has neighbours it gets only this fraction of their commands and memory.
 */
#define GATE_SILENCE_MS 200
#define GATE_SILENT_DIVISOR 12
/* However many are silent, they leave this fraction of the memory to those that answer. */
#define GATE_RESERVE_DIVISOR 3

struct io_gate {
	struct scheduler *scheduler;
	struct arena_account account;
	const uint8_t *memory; /* that the target can reach */
	size_t memory_bytes;
	uint32_t waiting;
	uint64_t answering_until_ns;
	bool expects_neighbours; /* until its first answer */
};

void gate_init(struct io_gate *gate, struct scheduler *scheduler, struct arena_account *buffers,
	       const void *memory, size_t memory_bytes);
void gate_fini(struct io_gate *gate);

/* As arena_get(), within the queue's share, for data that came with no buffer. */
void *gate_get(struct io_queue *queue, size_t bytes, struct arena_waiter *waiter);

/* The request is over: gives it back to its client. */
void gate_complete(struct io_request *request);

static inline bool gate_has_neighbours(const struct io_gate *gate)
{
	return gate->account.parent->children > 1 || gate->expects_neighbours;
}

static inline bool gate_is_silent(const struct io_gate *gate)
{
	return gate->scheduler->now_ns >= gate->answering_until_ns;
}

/* The disk has done something that a client asked for. */
static inline void gate_note_answer(struct io_gate *gate)
{
	size_t all_bytes = gate->account.parent->limit_bytes;

	gate->answering_until_ns = gate->scheduler->now_ns + GATE_SILENCE_MS * NS_PER_MS;
	gate->expects_neighbours = false;
	gate->account.leaves_bytes = 0;
	if (gate->account.limit_bytes != all_bytes)
		arena_set_limit(&gate->account, all_bytes);
}

/* The queue's side. */
struct io_gate *queue_gate(struct io_queue *queue);
void queue_submit(struct io_queue *queue, struct io_request *request);
/* A silent queue may only be idle. It finds out, with no buffer of a client's. */
void queue_show_life(struct io_queue *queue);
