/* A client's memory as its addresses name it, and the log of the pages that we change. No I/O. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/uio.h>

#include "vhost/wire.h"

#define REGIONS_MAX 256U

struct client_memory {
	struct {
		struct vhost_region names;
		uint8_t *memory;
	} regions[REGIONS_MAX];
	unsigned int region_count;
	/* A bit for each 4 KiB of guest addresses; NULL unless a migration is under way. */
	_Atomic uint8_t *log;
	uint64_t log_bytes;
	bool has_outgrown_log;
};

/* As many of the @bytes as lie in one region: none if the first is in none. */
struct iovec memory_at_guest_address(const struct client_memory *memory, uint64_t address,
				     uint64_t bytes);
/* NULL unless all lie in one region, and begin at a multiple of @alignment. */
void *memory_at_user_address(const struct client_memory *memory, uint64_t address, uint64_t bytes,
			     size_t alignment);

/* After the change. */
void memory_log_change(struct client_memory *memory, uint64_t guest_address, uint64_t bytes);
