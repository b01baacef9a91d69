/*
 * A connection's credit. A command may be sent only when it has a task slot, a place in the
 * target's CmdSN window, and the datamover's room: a posted receive and send-queue slots. Its
 * buffer was taken before it came here, and control PDUs have room of their own in the datamover.
 */
#pragma once

#include <assert.h>

#include "iscsi/session.h"

#define CREDIT_DEPTH_MAX 1024U

struct credit {
	uint32_t depth;
	uint32_t limit; /* how many of the slots may be used. Lowered, it can be below @in_flight */
	uint32_t in_flight;
	/* From @in_flight up, the free slots. The last one freed is the next used, while cached. */
	uint16_t slots[CREDIT_DEPTH_MAX];
};

static inline void credit_init(struct credit *credit, uint32_t depth)
{
	assert(depth > 0 && depth <= CREDIT_DEPTH_MAX);
	credit->depth = credit->limit = depth;
	credit->in_flight = 0;
	for (uint32_t slot = 0; slot < depth; slot++)
		credit->slots[slot] = (uint16_t)slot;
}

static inline uint32_t credit_available(const struct credit *credit,
					const struct iscsi_sequence *sequence, uint32_t room)
{
	uint32_t window = sequence_window(sequence);
	uint32_t free_slots = credit->limit - MIN(credit->in_flight, credit->limit);

	assert(credit->in_flight <= credit->depth);
	room = MIN(room, window);
	return MIN(room, free_slots);
}

/* Returns the command's slot. */
static inline uint32_t credit_spend(struct credit *credit, const struct iscsi_sequence *sequence,
				    uint32_t room)
{
	assert(credit->in_flight < credit->depth);
	assert(sequence_window(sequence) > 0);
	assert(room > 0);
	return credit->slots[credit->in_flight++];
}

static inline void credit_refund(struct credit *credit, uint32_t slot)
{
	assert(credit->in_flight > 0);
	assert(slot < credit->depth);
	credit->slots[--credit->in_flight] = (uint16_t)slot;
}
