/* The built-in provider: iWARP on a TCP socket (RFC 5040, 5041, 5044 and 6581). */
#pragma once

#include "base/loop.h"
#include "provider.h"

/* The forms of an MPA request. A peer that hangs up on one is offered the next. */
enum iwarp_opening { IWARP_PEER_TO_PEER, IWARP_CLIENT_SERVER, IWARP_REVISION_1 };

/* All zeros is the default. The peer's wishes are honoured whatever these say. */
struct iwarp_options {
	bool ask_for_crc;
	enum iwarp_opening first_opening;
	bool read_first_in_revision_1;
	bool skip_port_mapper;
	uint16_t port_mapper_port; /* 0: the usual one, and none for a portal on loopback */
};

/* @options may be NULL. The words in $ISER_ATTACH_IWARP are added to them. */
int iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
		       struct provider **provider, struct fault *fault);
