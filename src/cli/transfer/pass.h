/* One pass over a transfer's range: a ring of pieces that are read and then written, in order. */
#pragma once

#include "transfer.h"

enum pass_kind {
	PASS_COPY,
	PASS_DELTA,    /* reads both sides, and writes what differs */
	PASS_COMPARE,  /* reads both sides */
	PASS_CHECKSUM, /* reads the source only */
};

struct pass {
	enum pass_kind kind;
	struct medium *source;
	struct medium *destination;
	uint64_t length;
	bool until_end;
	uint32_t piece_bytes; /* each buffer holds a block more */
	unsigned int slot_count;
	uint64_t bytes_per_second;
	bool wants_checksum;
	bool show_progress;
	const char *verb;	 /* for the progress line */
	struct samples *samples; /* optional */
	/* Optional. The destination is flushed now and then, and this is told how far. */
	void (*flushed)(void *context, uint64_t bytes);
	void *context;

	uint64_t done_bytes; /* the pass begins here */
	uint64_t written_bytes;
	bool differs; /* a comparison failed for that reason, at @done_bytes */
	uint64_t hole_bytes;
	uint32_t checksum;
	bool unflushed; /* what was copied may yet be lost */
};

/* Returns with nothing busy. A copy ends with a flush, even one that failed. */
int pass_run(struct pass *pass, struct fault *fault);

/* Asks only for the source's holes, and sets @hole_bytes. */
void pass_count_holes(struct pass *pass);
