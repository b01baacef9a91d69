/* Taking requests from a virtqueue and answering them, with a record of those in between. */
#include "ring.h"

#include <endian.h>
#include <stdlib.h>

#include "base/bytes.h"

#define RECORD_VERSION 1
/* Virtio allows no more than the ring's size, but a table may be longer than a small ring. */
#define INDIRECT_DESCRIPTORS_MAX 1024U

static size_t used_bytes(const struct ring *ring)
{
	return sizeof(struct vring_used) + ring->size * sizeof(struct vring_used_elem) +
	       sizeof(uint16_t);
}

bool ring_locate(struct ring *ring, const struct vhost_vring_addr *addresses)
{
	ring->descriptors = memory_at_user_address(ring->memory, addresses->desc_user_addr,
						   ring->size * sizeof(struct vring_desc),
						   VRING_DESC_ALIGN_SIZE);
	ring->available = memory_at_user_address(ring->memory, addresses->avail_user_addr,
						 sizeof(struct vring_avail) +
							 (ring->size + 1) * sizeof(uint16_t),
						 VRING_AVAIL_ALIGN_SIZE);
	ring->used = memory_at_user_address(ring->memory, addresses->used_user_addr,
					    used_bytes(ring), VRING_USED_ALIGN_SIZE);
	ring->logs_used = addresses->flags & FEATURE(VHOST_VRING_F_LOG);
	ring->used_address = addresses->log_guest_addr;
	if (!ring->available || !ring->used)
		ring->descriptors = NULL;
	return ring->descriptors;
}

static void log_used(struct ring *ring, const volatile void *field, size_t bytes)
{
	if (ring->logs_used)
		memory_log_change(ring->memory,
				  ring->used_address + ((uintptr_t)field - (uintptr_t)ring->used),
				  bytes);
}

static void put_used(struct ring *ring, volatile uint16_t *field, uint16_t value)
{
	*field = htole16(value);
	log_used(ring, field, sizeof(*field));
}

static int newest_first(const void *left, const void *right)
{
	const struct ring_leftover *a = left, *b = right;

	return (a->order < b->order) - (a->order > b->order);
}

static void find_leftovers(struct ring *ring)
{
	volatile struct ring_record *record = ring->record;
	uint16_t last_head = record->last_head;

	/* The process before us died between an answer and striking it out. */
	if (record->next_used != ring->next_used && last_head < ring->size)
		record->heads[last_head].is_in_flight = false;
	record->next_used = ring->next_used;
	record->size = (uint16_t)ring->size;
	record->version = RECORD_VERSION;
	for (uint32_t head = 0; head < ring->size; head++)
		if (record->heads[head].is_in_flight)
			ring->leftovers[ring->leftover_count++] =
				(struct ring_leftover){ record->heads[head].order, (uint16_t)head };
	qsort(ring->leftovers, ring->leftover_count, sizeof(*ring->leftovers), newest_first);
	ring->order = ring->leftover_count ? ring->leftovers[0].order : 0;
	ring->next_available = (uint16_t)(ring->next_used + ring->leftover_count);
}

void ring_start(struct ring *ring, uint16_t base)
{
	ring->next_used = ring->signalled_used = le16toh(ring->used->idx);
	ring->next_available = base;
	if (ring->record)
		find_leftovers(ring);
	ring->known_available = ring->next_available;
	log_used(ring, ring->used, used_bytes(ring));
}

static bool offend(struct ring *ring, const char *offence)
{
	ring->offence = offence;
	return false;
}

static void add_place(struct chain *chain, struct iovec place, uint64_t address, bool is_writable)
{
	unsigned int last = chain->count - 1;
	bool may_join = chain->count > (is_writable ? chain->readable_count : 0);

	if (may_join && chain->addresses[last] + chain->places[last].iov_len == address &&
	    (uint8_t *)chain->places[last].iov_base + chain->places[last].iov_len ==
		    place.iov_base) {
		chain->places[last].iov_len += place.iov_len;
	} else if (chain->count < CHAIN_PLACES_MAX) {
		chain->addresses[chain->count] = address;
		chain->places[chain->count++] = place;
		chain->readable_count += !is_writable;
	} else {
		chain->is_whole = false;
	}
}

static void add_buffer(const struct ring *ring, struct chain *chain, uint64_t address,
		       uint32_t bytes, bool is_writable)
{
	*(is_writable ? &chain->writable_bytes : &chain->readable_bytes) += bytes;
	if (is_writable && bytes) {
		chain->last_byte_address = address + bytes - 1;
		chain->last_byte =
			memory_at_guest_address(ring->memory, chain->last_byte_address, 1).iov_base;
	}
	while (bytes && chain->is_whole) {
		struct iovec place = memory_at_guest_address(ring->memory, address, bytes);

		if (!place.iov_len) {
			chain->is_whole = false;
			return;
		}
		add_place(chain, place, address, is_writable);
		address += place.iov_len;
		bytes -= (uint32_t)place.iov_len;
	}
}

/* An indirect table need not be aligned. */
static struct vring_desc read_descriptor(const volatile void *table, uint32_t index)
{
	struct vring_desc found;

	memcpy(&found, (const uint8_t *)table + index * sizeof(found), sizeof(found));
	atomic_signal_fence(memory_order_seq_cst);
	return (struct vring_desc){ le64toh(found.addr), le32toh(found.len), le16toh(found.flags),
				    le16toh(found.next) };
}

static bool follow(struct ring *ring, uint16_t head, struct chain *chain)
{
	const volatile void *table = ring->descriptors;
	uint32_t size = ring->size, steps = 0, index = head;
	bool is_indirect = false;

	memset(chain, 0, offsetof(struct chain, places));
	chain->head = head;
	chain->is_whole = true;
	for (;;) {
		if (index >= size)
			return offend(ring, "a descriptor's number is past the end of its table");
		if (++steps > MIN(size, INDIRECT_DESCRIPTORS_MAX))
			return offend(ring, "a chain of descriptors has no end");

		struct vring_desc descriptor = read_descriptor(table, index);
		bool is_writable = descriptor.flags & VRING_DESC_F_WRITE;

		if (descriptor.flags & VRING_DESC_F_INDIRECT) {
			struct iovec place = memory_at_guest_address(ring->memory, descriptor.addr,
								     descriptor.len);

			if (is_indirect || place.iov_len != descriptor.len ||
			    descriptor.len % sizeof(descriptor))
				return offend(ring, "an indirect table is nested, cut short, or "
						    "outside the shared memory");
			is_indirect = true;
			table = place.iov_base;
			size = descriptor.len / (uint32_t)sizeof(descriptor);
			steps = index = 0;
			continue;
		}
		if (!is_writable && chain->writable_bytes)
			return offend(ring, "a buffer to read follows one to write");
		add_buffer(ring, chain, descriptor.addr, descriptor.len, is_writable);
		if (!(descriptor.flags & VRING_DESC_F_NEXT))
			return chain->last_byte ||
			       offend(ring, "a request has no place for its status");
		index = descriptor.next;
	}
}

static bool has_available(struct ring *ring)
{
	if (ring->next_available != ring->known_available)
		return true;
	ring->known_available = le16toh(ring->available->idx);
	atomic_thread_fence(memory_order_acquire);
	if ((uint16_t)(ring->known_available - ring->next_available) > ring->size)
		return offend(ring, "a ring claims more requests than it can hold");
	return ring->next_available != ring->known_available;
}

bool ring_take(struct ring *ring, struct chain *chain)
{
	if (ring->offence)
		return false;
	if (ring->leftover_count)
		return follow(ring, ring->leftovers[--ring->leftover_count].head, chain);
	if (!has_available(ring))
		return false;

	uint16_t head = le16toh(ring->available->ring[ring->next_available & (ring->size - 1)]);

	if (!follow(ring, head, chain))
		return false;
	if (ring->wants_kicks && !ring->has_event_index)
		put_used(ring, &ring->used->flags, VRING_USED_F_NO_NOTIFY);
	ring->wants_kicks = false;
	ring->next_available++;
	if (ring->record) {
		ring->record->heads[head].order = ++ring->order;
		ring->record->heads[head].is_in_flight = true;
	}
	return true;
}

void ring_answer(struct ring *ring, const struct chain *chain, uint32_t written_bytes)
{
	volatile struct vring_used_elem *entry =
		&ring->used->ring[ring->next_used & (ring->size - 1)];

	for (unsigned int i = chain->readable_count; ring->memory->log && i < chain->count; i++)
		memory_log_change(ring->memory, chain->addresses[i], chain->places[i].iov_len);
	memory_log_change(ring->memory, chain->last_byte_address, 1);
	entry->id = htole32(chain->head);
	entry->len = htole32(written_bytes);
	log_used(ring, entry, sizeof(*entry));
	if (ring->record)
		ring->record->last_head = chain->head;
	atomic_thread_fence(memory_order_release);
	put_used(ring, &ring->used->idx, ++ring->next_used);
	if (ring->record) {
		ring->record->heads[chain->head].is_in_flight = false;
		ring->record->next_used = ring->next_used;
	}
}

bool ring_needs_signal(struct ring *ring)
{
	uint16_t before = ring->signalled_used;

	ring->signalled_used = ring->next_used;
	atomic_thread_fence(memory_order_seq_cst);
	if (ring->has_event_index)
		return vring_need_event(le16toh(ring->available->ring[ring->size]), ring->next_used,
					before);
	return !(le16toh(ring->available->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}

void ring_ask_for_kick(struct ring *ring)
{
	if (ring->wants_kicks)
		return;
	ring->wants_kicks = true;
	if (ring->has_event_index)
		put_used(ring, (volatile uint16_t *)&ring->used->ring[ring->size],
			 ring->next_available);
	else
		put_used(ring, &ring->used->flags, 0);
	atomic_thread_fence(memory_order_seq_cst);
}
