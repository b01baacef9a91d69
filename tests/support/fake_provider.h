/*
 * The tests' implementation of provider.h. It holds its user to that contract, and keeps the queues
 * and keys. It has no clock and no far side: a test supplies a fake_peer, and raises each event.
 */
#pragma once

#include "provider.h"

#define FAKE_RECEIVES_MAX 256U
#define FAKE_KEY_SLOTS 128U
/* Every exposure is at this address. A slot's first key is FAKE_FIRST_KEY plus the slot. */
#define FAKE_ADDRESS UINT64_C(0x0102030405060708)
#define FAKE_FIRST_KEY 0xabcd0000U

struct fake_receive {
	uint8_t *buffer;
	uint32_t bytes;
};

struct fake_exposure {
	uint8_t *buffer; /* NULL when the slot is not exposed */
	uint32_t bytes;
	uint32_t key;
	enum remote_access access;
};

struct fake_endpoint {
	struct endpoint endpoint;
	struct endpoint_config config;
	struct fake_provider *provider;
	bool is_closing; /* from close() on */
	bool is_closed;
	struct fake_receive receives[FAKE_RECEIVES_MAX];
	uint32_t receives_posted;
	uint32_t receives_used;
	struct fake_exposure exposures[FAKE_KEY_SLOTS];
};

/* These run inside the provider's ops, so they raise no event. Only the first three are needed. */
struct fake_peer {
	/* The user broke the contract. It does not return. */
	void (*violation)(const char *rule);
	/* Finds room for an endpoint for the provider to fill in. @peer is NULL in accept(). */
	struct fake_endpoint *(*open)(const struct endpoint_config *config,
				      const struct sockaddr_storage *peer);
	void (*send)(struct fake_endpoint *endpoint, const struct endpoint_send *send);
	void (*write)(const void *buffer, uint32_t bytes, struct remote_buffer remote);
	void (*read)(void *buffer, uint32_t bytes, struct remote_buffer remote);
	/* A request of any kind now waits for fake_complete(). */
	void (*posted)(struct fake_endpoint *endpoint);
	void (*close)(struct fake_endpoint *endpoint);
	bool (*can_reach)(struct endpoint *endpoint, const void *buffer, size_t bytes);
};

struct fake_provider {
	struct provider provider;
	struct provider_ops ops;
	const struct fake_peer *peer;
	bool has_windows; /* exposing and revoking each post a request */
	struct provider_listener listener;
	connect_request_handler *handler;
	void *listener_owner;
};

/* A test may also make one itself, setting only domain.provider. That reaches any memory. */
struct fake_domain {
	struct provider_domain domain;
	bool is_bounded;
	const void *memory;
	size_t bytes;
};

void fake_provider_init(struct fake_provider *provider, const struct fake_peer *peer);

/* The receive that the next message will fill, or NULL. */
const struct fake_receive *fake_next_receive(const struct fake_endpoint *endpoint);
/* The memory under a key, which must be valid, allow @access, and cover @bytes. */
uint8_t *fake_reach(struct fake_endpoint *endpoint, struct remote_buffer remote, size_t bytes,
		    enum remote_access access);

/* Each of these raises one event. */
void fake_request_connection(struct fake_provider *provider, struct connect_request *request);
void fake_prepare(struct fake_endpoint *endpoint, bool can_invalidate);
void fake_establish(struct fake_endpoint *endpoint, const void *private_data, size_t bytes);
void fake_receive(struct fake_endpoint *endpoint, const void *message, size_t bytes,
		  bool invalidated);
void fake_complete(struct fake_endpoint *endpoint, uint64_t through);
void fake_fail(struct fake_endpoint *endpoint, enum fault_kind kind, const char *cause);
void fake_finish_closing(struct fake_endpoint *endpoint);
