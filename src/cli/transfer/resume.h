/* Decides where a copy may go on from, and keeps its record while it runs. */
#pragma once

#include "copy_record.h"
#include "image_file.h"
#include "operand.h"

struct resume {
	/* Set these, and the rest to zero. */
	const struct operand *source;
	const struct operand *destination;
	const struct image_file *image; /* NULL unless the destination is one */
	struct transfer *transfer;

	struct record_places places;
	struct copy_record record; /* the earlier copy's, until resume_begin() */
	struct samples samples;	   /* these run ahead of the record's */
	bool has_places;
	bool was_interrupted; /* @record is of a copy that did not finish */
	bool is_recording;
	bool has_warned;
};

/* Refuses a source file that is what an interrupted copy left. */
int resume_refuse_incomplete(const struct operand *source, const char *state_directory,
			     struct fault *fault);

/*
 * Reads the destination's record, and refuses --offset as a way to resume. With @wanted, it also
 * refuses any copy but the recorded one, and returns 1 if there is one to go on with.
 */
int resume_find(struct resume *resume, const char *state_directory, bool wanted,
		struct fault *fault);

/* After that: whether the destination is itself what an interrupted copy left. */
bool resume_image_is_incomplete(const struct resume *resume);

/* Once the transfer has the destination that was written: checks it, and sets resumed_bytes. */
int resume_take_up(struct resume *resume, struct fault *fault);

/* Before the first write. Without @is_flushed, progress is recorded only when the copy stops. */
void resume_begin(struct resume *resume, bool is_flushed);

/* One of these ends it. Returns whether --resume can go on. */
bool resume_stop(struct resume *resume);
void resume_finish(struct resume *resume);
