/* Copies a range from one medium to another, and checks the result. Blocks the main thread. */
#pragma once

#include "medium.h"

struct transfer {
	struct medium *source;
	struct medium *destination;
	uint64_t length;
	bool until_end;		   /* the source is a stream, which may end before @length */
	uint64_t bytes_per_second; /* 0 for no limit */
	bool verify;		   /* set too if the transfer finds that it has to */
	bool show_progress;

	uint64_t done_bytes; /* all before this was copied */
	uint64_t hole_bytes; /* of those, how many were known to be zeros without reading */
};

/* Call wakeup_catch_signals() first. Any fault after the first byte gives the offset. */
int transfer_run(struct transfer *transfer, struct fault *fault);
