/* A logical unit: its stores, its geometry and its identity. */
#pragma once

#include "reservation.h"
#include "store.h"

#define UNIT_SERIAL_SIZE 65
#define UNIT_BLOCK_BYTES_MAX 4096U

struct unit_options {
	struct store_options store;
	uint32_t block_size;
	const char *serial; /* NULL to derive it from the file */
	bool protection;
};

struct unit {
	const char *path;
	uint16_t number;
	uint32_t block_size;
	bool read_only;
	bool is_protected;
	uint8_t identity[STORE_IDENTITY_BYTES];
	char serial[UNIT_SERIAL_SIZE];
	struct store data;
	struct store tuples; /* open if @is_protected */
	/* Only the loop's thread uses the rest. */
	uint64_t blocks;
	struct reservations reservations;
	unsigned int aborted_on_disk; /* commands that a fence still waits for */
};

/* These block. @options->store.path outlives the unit. */
int unit_open(struct unit *unit, uint16_t number, const struct unit_options *options,
	      struct fault *fault);
void unit_close(struct unit *unit);
int unit_flush(struct unit *unit);

/* How many blocks the file now holds. The protection file is made to match. */
int unit_measure(struct unit *unit, uint64_t *blocks, struct fault *fault);
