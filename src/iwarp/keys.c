/* Makes keys, and checks every access that a peer makes with one. */
#include "keys.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define SLOT_BITS 16
#define SLOT_MASK (KEY_SLOTS_MAX - 1)
#define GENERATIONS 0xffffU

/* Every buffer appears at this address, so the peer learns nothing of our address space. */
#define BUFFER_ADDRESS UINT64_C(0x100000000)

int key_table_init(struct key_table *table, uint32_t count)
{
	assert(count <= KEY_SLOTS_MAX);
	table->count = count;
	table->slots = count ? calloc(count, sizeof(*table->slots)) : NULL;
	return count && !table->slots ? -ENOMEM : 0;
}

void key_table_fini(struct key_table *table)
{
	free(table->slots);
}

struct remote_buffer key_expose(struct key_table *table, uint32_t slot, void *buffer,
				uint32_t bytes, enum remote_access access)
{
	assert(slot < table->count);

	/* Generations start at 1, because some adapters treat key 0 specially. */
	uint32_t generation = (table->slots[slot].key >> SLOT_BITS) % GENERATIONS + 1;

	table->slots[slot] = (struct key_slot){
		.key = generation << SLOT_BITS | slot,
		.valid = true,
		.access = access,
		.buffer = buffer,
		.bytes = bytes,
	};
	return (struct remote_buffer){ .address = BUFFER_ADDRESS, .key = table->slots[slot].key };
}

struct key_slot *key_find(const struct key_table *table, uint32_t key)
{
	if ((key & SLOT_MASK) >= table->count)
		return NULL;

	struct key_slot *slot = &table->slots[key & SLOT_MASK];

	return slot->valid && slot->key == key ? slot : NULL;
}

enum key_verdict key_check(const struct key_table *table, struct remote_buffer remote,
			   uint32_t bytes, enum remote_access access, struct key_slot **slot,
			   uint8_t **place)
{
	struct key_slot *found = key_find(table, remote.key);
	/* An address below the buffer wraps to an offset far beyond it. */
	uint64_t offset = remote.address - BUFFER_ADDRESS;

	if (!found)
		return KEY_UNKNOWN;
	if (found->access != access)
		return KEY_NO_RIGHT;
	if (offset > found->bytes || bytes > found->bytes - offset)
		return KEY_OUT_OF_BOUNDS;
	*slot = found;
	*place = found->buffer + offset;
	return KEY_GRANTED;
}
