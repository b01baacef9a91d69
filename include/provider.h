/*
 * Reliable RDMA connections, as both the initiator and the target use them. src/verbs/ and
 * src/iwarp/ implement this. A provider and all that it makes belong to one loop's thread.
 *
 * No event is ever raised from inside an op. Ops may be called from inside events. Posting only
 * queues: the provider rings one doorbell, or makes one system call, from a deferred call. No op
 * but free() and those of listeners waits for a driver.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/fault.h"
#include "values/loan.h"
#include "values/rdma.h"

#define ENDPOINT_PRIVATE_BYTES_MAX 56

struct provider_ops;

/* Each of these four is the first member of the implementation's own structure. */
struct provider {
	const struct provider_ops *ops;
};

/* All that one peer can reach: a protection domain and its data memory, on each device used. */
struct provider_domain {
	struct provider *provider;
	/* The owner may set these, for later calls of connect(). */
	struct traffic_options traffic;
	uint32_t patience_ms; /* how long it bears a silent peer; 0 for ever */
};

struct provider_listener {
	struct provider *provider;
};

struct endpoint {
	const struct provider_ops *ops;
	/*
	 * Send-queue requests are numbered from 1 and complete in order. The provider adds to
	 * @posted in each op that posts one, and to @completed before raising `completed`. The
	 * caller keeps posted - completed within send_depth; a provider that signals only some
	 * requests must let at most half of send_depth go unreported.
	 */
	uint64_t posted;
	uint64_t completed;
	/* Grows whenever bytes arrive, where the provider can see that: a sign of life. */
	uint64_t activity;
	/* Valid once established: "window", "region" or "per-command", and such as "rxe0". */
	const char *key_strategy;
	const char *device_name;
	/* An answer may reach the peer before the acknowledgement of what it answers. */
	bool acknowledges_late;
};

enum remote_access { REMOTE_ACCESS_READ, REMOTE_ACCESS_WRITE };

struct remote_buffer {
	uint64_t address;
	uint32_t key;
};

struct endpoint_message {
	void *buffer; /* as given to post_receive() */
	uint32_t length;
	bool invalidated; /* it was a Send with Invalidate, of @invalidated_key */
	uint32_t invalidated_key;
};

struct endpoint_events {
	/*
	 * Connecting side only: the device is known, and nothing has been sent. Post the first
	 * receives. The callee may change @private_data (config.private_bytes long) according to
	 * @can_invalidate: whether every key of this endpoint may be invalidated by the peer.
	 */
	void (*prepared)(void *owner, bool can_invalidate, uint8_t *private_data);
	/* Always before the first `received`. The accepting side gets no private data here. */
	void (*established)(void *owner, const uint8_t *private_data, size_t private_bytes);
	/* In the order in which the receives were posted. */
	void (*received)(void *owner, const struct endpoint_message *message);
	/* endpoint.completed has grown. */
	void (*completed)(void *owner);
	/* At most once, and not after close(). The owner must then call close(). */
	void (*failed)(void *owner, const struct fault *fault);
	/* After close(): the endpoint is gone, and no peer or device can reach a buffer. */
	void (*closed)(void *owner);
};

struct endpoint_config {
	struct provider_domain *domain;
	/* The caller's memory for receives and headers. No key that a peer holds reaches it. */
	void *rings;
	size_t rings_bytes;
	uint32_t send_depth;
	uint32_t receive_depth;
	uint32_t key_slots; /* buffers exposed at one time; 0 for a target */
	/* A target issues RDMA Reads, and an initiator answers them: this settles IRD and ORD. */
	bool issues_reads;
	uint8_t private_data[ENDPOINT_PRIVATE_BYTES_MAX];
	uint8_t private_bytes;
	uint32_t connect_timeout_ms;
	const struct endpoint_events *events;
	void *owner;
};

/* Both parts are borrowed until the request completes. */
struct endpoint_send {
	const void *header; /* in the rings */
	uint32_t header_bytes;
	const void *payload; /* optional; in the domain's memory */
	uint32_t payload_bytes;
	bool invalidate;
	uint32_t invalidate_key;
	bool notify; /* the caller waits for this one: report its completion promptly */
};

/* Valid only during the listener's callback. */
struct connect_request {
	struct provider *provider;
	struct sockaddr_storage local;
	struct sockaddr_storage peer;
	const uint8_t *private_data;
	size_t private_bytes;
};

/* Must call accept() or reject() before it returns. */
typedef void connect_request_handler(void *owner, struct connect_request *request);

struct provider_ops {
	const char *name; /* "verbs" or "soft" */

	/* Every domain and listener has been freed. */
	void (*free)(struct provider *provider);

	/* @memory is page-aligned, or NULL when no data will move. It outlives the domain. */
	int (*domain_new)(struct provider *provider, void *memory, size_t bytes,
			  enum key_strategy keys, struct provider_domain **domain,
			  struct fault *fault);
	/* Every endpoint in it has raised `closed`. */
	void (*domain_free)(struct provider_domain *domain);
	/*
	 * NULL unless the memory stays pinned for a while after domain_free(). In place of that,
	 * with a call of @freed, perhaps at once, when it no longer is.
	 */
	void (*domain_free_then)(struct provider_domain *domain, void (*freed)(void *context),
				 void *context);

	/*
	 * NULL where memory needs no registering. The domain's keys will reach a loan as they do
	 * its own memory. No command uses one that is reclaimed, and none is left when the domain
	 * ends.
	 */
	void (*lend)(struct provider_domain *domain, struct memory_loan *loan);
	void (*reclaim)(struct provider_domain *domain, struct memory_loan *loan);
	/*
	 * Optional, once established. Whether a client's own memory, which may change at any time,
	 * can stand for the domain's in an op that follows at once.
	 */
	bool (*can_reach)(struct endpoint *endpoint, const void *buffer, size_t bytes);

	/* @source may be NULL. On an error nothing was made and no event follows. */
	int (*connect)(const struct endpoint_config *config, const struct sockaddr_storage *peer,
		       const struct sockaddr_storage *source, struct endpoint **endpoint,
		       struct fault *fault);

	/* A port of 0 in @address is replaced by the one chosen. */
	int (*listen)(struct provider *provider, struct sockaddr_storage *address,
		      connect_request_handler *handler, void *owner,
		      struct provider_listener **listener, struct fault *fault);
	void (*listener_free)(struct provider_listener *listener);
	/* The reply leaves from a deferred call, so post receives at once. An error rejects. */
	int (*accept)(struct connect_request *request, const struct endpoint_config *config,
		      struct endpoint **endpoint, struct fault *fault);
	void (*reject)(struct connect_request *request);

	/*
	 * The ops below cannot fail: the caller keeps within the depths that it asked for, and a
	 * device's error arrives as `failed`, after which they do nothing.
	 */
	void (*post_receive)(struct endpoint *endpoint, void *buffer, uint32_t bytes);
	void (*post_send)(struct endpoint *endpoint, const struct endpoint_send *send);
	/* @buffer is in the domain's memory. A read always notifies; a write never needs to. */
	void (*post_write)(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
			   struct remote_buffer remote);
	void (*post_read)(struct endpoint *endpoint, void *buffer, uint32_t bytes,
			  struct remote_buffer remote);

	/* Lets the peer reach @buffer, in the domain's memory. Posts at most one request. */
	struct remote_buffer (*expose)(struct endpoint *endpoint, uint32_t slot, void *buffer,
				       uint32_t bytes, enum remote_access access);
	/*
	 * Ends an exposure, given the message that answered it. Posts at most one request. Returns
	 * the value that endpoint.completed must reach before the buffer and the slot may be used
	 * again, which is 0 if they may be at once. Invalidation of another key fails the endpoint.
	 */
	uint64_t (*revoke)(struct endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer);

	/*
	 * Call it once, in any state. `closed` follows within the driver's bound, and no other
	 * event does.
	 */
	void (*close)(struct endpoint *endpoint);
};
