/* A logical unit: its stores, its geometry and its identity. */
#pragma once

#include "access_list.h"
#include "reservation.h"
#include "store.h"

#define UNIT_SERIAL_SIZE 65
#define UNIT_BLOCK_BYTES_MAX 4096U

struct unit_options {
	struct store_options store;
	uint32_t block_size;
	const char *serial; /* NULL to derive it from the file */
	bool protection;
	const char *state_directory; /* NULL to store reservations beside the file */
};

struct unit {
	const char *path;
	uint16_t number;
	uint32_t block_size;
	bool read_only;
	bool is_protected;
	uint8_t identity[STORE_IDENTITY_BYTES];
	char serial[UNIT_SERIAL_SIZE];
	bool identity_lasts;	/* through a restart of the host */
	char *reservation_path; /* NULL if reservations cannot be stored */
	struct store data;
	struct store tuples; /* open if @is_protected */
	/* Only the loop's thread uses the rest, but for the disk thread that stores a @change. */
	uint64_t blocks;
	struct reservations reservations;
	struct reservation_change *change; /* NULL unless one is under way */
	unsigned int aborted_on_disk;	   /* commands that a fence still waits for */
	unsigned int writes_on_disk;
	bool holds_writes;		  /* while it is being copied */
	const struct access_list *access; /* NULL if every initiator may use it */
};

/* These block. @options->store.path outlives the unit. */
int unit_open(struct unit *unit, uint16_t number, const struct unit_options *options,
	      struct fault *fault);
void unit_close(struct unit *unit);
int unit_flush(struct unit *unit);

/* How many blocks the file now holds. The protection file is made to match. */
int unit_measure(struct unit *unit, uint64_t *blocks, struct fault *fault);
