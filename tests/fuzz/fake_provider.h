/* A provider whose peer is the fuzzer. It asserts that its users keep to provider.h. */
#pragma once

#include "fuzz.h"
#include "provider.h"

#define FAKE_RECEIVES_MAX 256U
#define FAKE_TAGS 16U

struct fake_endpoint {
	struct endpoint endpoint;
	struct endpoint_config config;
	enum { FAKE_UNUSED, FAKE_NEW, FAKE_OPEN, FAKE_FAILED, FAKE_CLOSING } state;
	bool is_connecting_side;
	struct deferred work;
	struct endpoint_message receives[FAKE_RECEIVES_MAX];
	uint32_t receives_posted, receives_used;
	uint32_t tags[FAKE_TAGS]; /* of the PDUs that it sent, in a ring */
	uint32_t sent_count;
	uint8_t last_sent[48];
};

struct fake_provider {
	struct provider provider;
	struct scheduler scheduler;
	struct fake_endpoint endpoints[2]; /* connect() uses the first */
	bool holds_completions;
	struct input remote_data; /* what RDMA Reads bring, followed by zeros */
	connect_request_handler *handler;
	void *listener_owner;
};

extern struct fake_provider fake;

void fake_reset(void);
void fake_wait_ms(uint64_t ms);
/* Has the listener take a connection on this endpoint, if that is unused. */
void fake_knock(struct fake_endpoint *endpoint, uint8_t iser_flags);
/* These two do nothing to an endpoint that is not open. @itt replaces the PDU's unless NULL. */
void fake_deliver(struct fake_endpoint *endpoint, struct input message, const uint32_t *itt,
		  bool invalidated);
void fake_fail(struct fake_endpoint *endpoint);
void fake_hold_completions(bool hold);
