/*
 * A split virtqueue, from the device's side. The client can change any of it at any time, so each
 * value is read once and checked, and every walk is bounded. No I/O.
 */
#pragma once

#include <linux/virtio_ring.h>

#include "memory.h"

#define RING_SIZE_MAX 32768U
#define CHAIN_PLACES_MAX 256U

/* What the client keeps for us, so that a later process can go on where we stopped. */
struct ring_record {
	uint64_t features;
	uint16_t version; /* 0 until it is first used */
	uint16_t size;
	uint16_t last_head; /* of the latest request to be answered */
	uint16_t next_used; /* as of when that was last struck out */
	struct {
		uint8_t is_in_flight;
		uint8_t padding[7];
		uint64_t order;
	} heads[];
};

/* One request's buffers: first those for us to read, then those to write. */
struct chain {
	uint16_t head;
	bool is_whole; /* it is all in the client's memory, and fits below */
	unsigned int count;
	unsigned int readable_count;
	uint64_t readable_bytes;
	uint64_t writable_bytes;
	uint8_t *last_byte; /* the last to write, even if it is not whole */
	uint64_t last_byte_address;
	struct iovec places[CHAIN_PLACES_MAX];
	uint64_t addresses[CHAIN_PLACES_MAX];
};

struct ring_leftover {
	uint64_t order;
	uint16_t head;
};

struct ring {
	/* The owner sets these. */
	struct client_memory *memory;
	uint32_t size; /* a power of two */
	bool has_event_index;
	volatile struct ring_record *record; /* optional */
	struct ring_leftover *leftovers;     /* room for @size */

	volatile struct vring_desc *descriptors; /* NULL while it is not in the client's memory */
	volatile struct vring_avail *available;
	volatile struct vring_used *used;
	bool logs_used;
	uint64_t used_address;
	uint16_t next_available;
	uint16_t known_available;
	uint16_t next_used;
	uint16_t signalled_used;
	bool wants_kicks;
	uint32_t leftover_count;
	uint64_t order;
	const char *offence; /* once it is set, nothing more is taken */
};

/* Again whenever the memory or the addresses change. Returns whether it was found. */
bool ring_locate(struct ring *ring, const struct vhost_vring_addr *addresses);
/* With a record, @base is ignored and what was in flight is taken again, first and in order. */
void ring_start(struct ring *ring, uint16_t base);

bool ring_take(struct ring *ring, struct chain *chain);
void ring_answer(struct ring *ring, const struct chain *chain, uint32_t written_bytes);

/* Whether the client wants to hear of the answers since the last call. */
bool ring_needs_signal(struct ring *ring);
/* Before sleeping. A request that came just before this may bring no kick. */
void ring_ask_for_kick(struct ring *ring);
