/* From the node records of one target to attach options. */
#pragma once

#include "config/options.h"

struct translation {
	struct attach_options options; /* what is given here already, the records do not override */
	json_t *lost;		       /* an array of sentences: what did not carry over */
	json_t *ignored;	       /* an array of the keys that have no counterpart */
};

/* @records is an array that is not empty. Sets `url` with no LUN, and does not finish. */
int translate_records(const json_t *records, struct translation *translation, struct fault *fault);
