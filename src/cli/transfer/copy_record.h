/* What an unfinished copy leaves for --resume. See docs/reference/formats.md. These calls block. */
#pragma once

#include <limits.h>

#include "input/url.h"
#include "transfer.h"

#define SIDE_ID_SIZE 80
#define SIDE_STAMP_SIZE 64

/* Enough to know one side of a copy again. */
struct side_identity {
	char id[SIDE_ID_SIZE];	     /* which disk, file or device; empty for a stream */
	char stamp[SIDE_STAMP_SIZE]; /* changes with its size, and with any write to a file */
	char name[URL_SHOWN_SIZE];
	uint64_t offset;
};

enum copy_state { COPY_RUNNING, COPY_STOPPED, COPY_FINISHED };

struct copy_record {
	enum copy_state state; /* a copy that was killed is still running */
	struct side_identity source;
	struct side_identity destination; /* of a file that is replaced, the partial one */
	struct side_identity replaced;	  /* the old file, if so */
	char displaced[SIDE_ID_SIZE]; /* the source of an interrupted copy that this overwrote */
	uint64_t length;
	uint64_t stable_bytes;
	uint64_t reached_bytes; /* what a stopped copy told its user */
	bool delta;
	struct samples samples;
};

/* Where one destination's record may be. */
struct record_places {
	char directory[PATH_MAX]; /* of @in_state */
	char in_state[PATH_MAX];
	const char *beside; /* NULL unless the destination is a file */
	const char *used;   /* where it was last found or written, or NULL */
};

/* @key names the destination: a file's path, or else its id. */
void copy_record_locate(struct record_places *places, const char *state_directory, const char *key,
			const char *beside);

/* Returns 1 if there is one and 0 if not, or fails as json_file_load() does. */
int copy_record_load(struct record_places *places, struct copy_record *record, struct fault *fault);
int copy_record_save(struct record_places *places, const struct copy_record *record,
		     struct fault *fault);
int copy_record_remove(struct record_places *places, struct fault *fault);

/* Sets @stable_bytes, and drops the samples that do not lie before it. */
void copy_record_set_stable(struct copy_record *record, uint64_t bytes);
