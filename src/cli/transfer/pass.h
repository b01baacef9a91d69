/* One trip over a transfer's range, as a ring of pieces that are read and then written, in order.
 */
#pragma once

#include "transfer.h"

enum pass_kind {
	PASS_COPY,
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

	uint64_t done_bytes;
	uint64_t hole_bytes;
	uint32_t checksum;
	bool unflushed; /* what was copied may yet be lost */
};

/* Returns with nothing busy. A copy ends with a flush, even one that failed. */
int pass_run(struct pass *pass, struct fault *fault);
