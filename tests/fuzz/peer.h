/* The fuzzer as the far side of the fake provider. */
#pragma once

#include "fuzz.h"
#include "tests/support/fake_provider.h"

#define PEER_TAGS 16U

struct peer {
	struct fake_endpoint fake;
	enum { PEER_UNUSED, PEER_NEW, PEER_OPEN, PEER_FAILED, PEER_CLOSING } state;
	bool was_dialled;
	struct deferred work;
	uint32_t tags[PEER_TAGS]; /* of the PDUs that it was sent, in a ring */
	uint32_t sent_count;
	uint8_t last_sent[48];
};

struct fabric {
	struct fake_provider fake;
	struct scheduler scheduler;
	struct peer peers[2]; /* connect() reaches the first */
	bool holds_completions;
	struct input remote_data; /* what RDMA Reads bring, followed by zeros */
};

extern struct fabric fabric;

void fabric_reset(void);
void fabric_wait_ms(uint64_t ms);
void fabric_hold_completions(bool hold);
/* Has the listener take a connection from this peer, if that is unused. */
void peer_knock(struct peer *peer, uint8_t iser_flags);
/* These two do nothing to a peer that is not open. @itt replaces the PDU's unless NULL. */
void peer_deliver(struct peer *peer, struct input message, const uint32_t *itt, bool invalidated);
void peer_fail(struct peer *peer);
