/* From the node records of one target to attach options. */
#pragma once

#include "config/options.h"

#define CHAP_ALGORITHM_COUNT 4

/* Where a node record offers a choice and an option cannot: what to try if the target refuses. */
struct login_fallbacks {
	bool header_digest; /* may be done without */
	bool data_digest;
	enum chap_algorithm algorithms[CHAP_ALGORITHM_COUNT]; /* the first is in the options */
	unsigned int algorithm_count;
};

struct translation {
	struct attach_options options; /* what is given here already, no node record overrides */
	const char *initiator_name;    /* for a node record that names none, or "" */
	json_t *lost;		       /* an array of sentences: what did not carry over */
	json_t *ignored;	       /* an array of the keys that have no counterpart */
	struct login_fallbacks fallbacks;
};

/* Whether @node could be used on its own. @given is as above, with no arrays. */
int translate_check_node(const json_t *node, const struct translation *given, struct fault *fault);

/* @nodes is an array that is not empty. Sets `url` with no LUN, and does not finish. */
int translate_nodes(const json_t *nodes, struct translation *translation, struct fault *fault);

/* What keeps two logins from being paths of one volume, such as "initiator name", or NULL. */
const char *translate_find_conflict(const struct iscsi_settings *a, const struct iscsi_settings *b);
