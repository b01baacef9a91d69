/* The built-in provider: iWARP on a TCP socket (RFC 5040, 5041, 5044 and 6581). */
#pragma once

#include "base/loop.h"
#include "provider.h"

/* All zeros is the default. The peer's wishes are honoured whatever these say. */
struct iwarp_options {
	bool ask_for_crc;
	bool ask_for_peer_to_peer;
	bool use_revision_1;
};

/* @options may be NULL. The words in $ISER_ATTACH_IWARP are added to them. */
int iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
		       struct provider **provider, struct fault *fault);
