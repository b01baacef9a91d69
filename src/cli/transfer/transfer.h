/* Copies a range from one medium to another, and checks the result. Blocks the main thread. */
#pragma once

#include "medium.h"

#define SAMPLES_MAX 64
#define SAMPLE_BYTES_MAX 65536

/* Checksums of places all over what was copied, by which to tell cheaply that it has changed. */
struct samples {
	unsigned int count;
	struct sample {
		uint64_t position;
		uint32_t length;
		uint32_t checksum;
	} at[SAMPLES_MAX]; /* in order */
};

struct transfer {
	struct medium *source;
	struct medium *destination;
	uint64_t length;
	bool until_end;		   /* the source is a stream, which may end before @length */
	uint64_t bytes_per_second; /* 0 for no limit */
	bool verify;		   /* set too if the transfer finds that it has to */
	bool show_progress;
	bool delta;		 /* reads the destination, and writes only what differs */
	uint64_t resumed_bytes;	 /* an earlier transfer copied these */
	struct samples *samples; /* optional; it adds to them */
	/* Optional. Called now and then, when @stable_bytes has grown. */
	void (*checkpoint)(void *context);
	void *context;

	uint64_t done_bytes;	/* all before this was copied */
	uint64_t hole_bytes;	/* of those, how many were known to be zeros without reading */
	uint64_t written_bytes; /* what the destination was given, as data or as zeros */
	uint64_t stable_bytes;	/* all before this was flushed, and is not known to be wrong */
};

/* Call wakeup_catch_signals() first. Any fault after the first byte gives the offset. */
int transfer_run(struct transfer *transfer, struct fault *fault);

enum comparison { COMPARISON_EQUAL, COMPARISON_DIFFERENT, COMPARISON_SOURCE_GOES_ON };

/* Only reads. Returns an enum comparison, with the two equal for @done_bytes, or an error. */
int transfer_compare(struct transfer *transfer, struct fault *fault);

/* Returns 1 if @side, one of the transfer's, holds all of its @samples, and 0 if not. */
int transfer_check_samples(const struct transfer *transfer, struct medium *side,
			   struct fault *fault);

/* How many of the first @length bytes of @source are not in holes. Reads no data. */
uint64_t transfer_count_data(struct medium *source, uint64_t length);
