/* Translating a client's addresses, and marking its pages as changed. */
#include "memory.h"

#include <limits.h>

#include "base/bytes.h"

#define LOG_PAGE_BYTES 4096U

struct iovec memory_at_guest_address(const struct client_memory *memory, uint64_t address,
				     uint64_t bytes)
{
	for (unsigned int i = 0; i < memory->region_count; i++) {
		const struct vhost_region *names = &memory->regions[i].names;
		uint64_t offset = address - names->guest_address;

		if (offset < names->bytes)
			return (struct iovec){ memory->regions[i].memory + offset,
					       MIN(bytes, names->bytes - offset) };
	}
	return (struct iovec){ 0 };
}

void *memory_at_user_address(const struct client_memory *memory, uint64_t address, uint64_t bytes,
			     size_t alignment)
{
	for (unsigned int i = 0; i < memory->region_count; i++) {
		const struct vhost_region *names = &memory->regions[i].names;
		uint64_t offset = address - names->user_address;

		if (offset < names->bytes && bytes <= names->bytes - offset &&
		    (uintptr_t)(memory->regions[i].memory + offset) % alignment == 0)
			return memory->regions[i].memory + offset;
	}
	return NULL;
}

void memory_log_change(struct client_memory *memory, uint64_t guest_address, uint64_t bytes)
{
	if (!memory->log || !bytes)
		return;

	uint64_t last = (guest_address + bytes - 1) / LOG_PAGE_BYTES;

	if (guest_address + bytes < guest_address || last / CHAR_BIT >= memory->log_bytes) {
		memory->has_outgrown_log = true;
		return;
	}
	for (uint64_t page = guest_address / LOG_PAGE_BYTES; page <= last; page++)
		atomic_fetch_or(&memory->log[page / CHAR_BIT], (uint8_t)(1U << page % CHAR_BIT));
}
