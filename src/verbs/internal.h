/*
 * The parts of the verbs provider, and what each asks of the others.
 *
 * librdmacm shares one context for each device among all threads, and with it one stream of
 * asynchronous events. So a provider opens its own context, makes its queue pairs there, and uses
 * the connection manager for addresses and handshakes alone.
 *
 * The loop only posts, polls and reads the device's events. All else that enters a driver is a
 * driver_call, and the functions marked "in a call" run only there.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "base/worker.h"
#include "verbs/verbs.h"

struct driver_call;
typedef void driver_step(struct driver_call *call);

/* @run is on another thread, and then @done on the loop. What holds the call lives until then. */
struct driver_call {
	struct list node;
	struct loop_message message;
	struct verbs_provider *provider;
	driver_step *run;
	driver_step *done;
	pthread_t thread;
	bool has_thread;
	atomic_bool has_finished;
};

struct verbs_provider {
	struct provider provider;
	struct loop *loop;
	struct scheduler *scheduler;
	struct rdma_event_channel *channel;
	struct loop_watch channel_watch;
	struct driver_call fetch;
	struct rdma_cm_event *fetched;
	struct list devices;
	struct list abandoned; /* endpoints that outlive their owner, until their handshake ends */
	struct list calls;
	struct loop_watch finished_watch;
	struct worker *standby;
	unsigned int number;
};

/* A connection manager's event, copied so that its handler may destroy the identifier. */
struct cm_event {
	enum rdma_cm_event_type type;
	int status;
	struct rdma_cm_id *id;
	uint8_t initiator_depth;
	uint8_t private_bytes;
	uint8_t private_data[UINT8_MAX];
};

/* The context of every identifier. */
struct cm_handler {
	void (*handle)(struct cm_handler *handler, const struct cm_event *event);
};

struct verbs_device {
	struct list node; /* unlinked once the device is lost */
	struct verbs_provider *provider;
	struct ibv_device *hardware;
	char name[IBV_SYSFS_NAME_MAX];
	bool is_iwarp;
	bool is_preparing;
	struct driver_call closing;
	struct ibv_context *context; /* NULL until an endpoint's preparation has opened it */
	struct ibv_device_attr attributes;
	struct loop_watch async_watch;
	struct ibv_comp_channel *channel;
	struct loop_watch channel_watch;
	/* Only a bound identifier hears of a device's removal, and connections come and go. */
	struct rdma_cm_id *sentinel;
	struct cm_handler sentinel_handler;
	struct list queues;
	struct list registrations;
	struct list endpoints;
};

#define QUEUE_ENDPOINTS_MAX 64U

struct completion_queue {
	struct list node;
	struct verbs_device *device;
	struct ibv_cq *cq;
	struct loop_poller poller;
	struct driver_call destruction;
	bool polled;
	bool armed;
	bool broken;
	uint32_t reserved_entries;
	struct {
		struct verbs_endpoint *endpoint;
		uint16_t generation;
	} seats[QUEUE_ENDPOINTS_MAX];
};

/* A work request's identifier: its endpoint's seat and generation, its kind, and its number. */
#define WORK_SEAT_SHIFT 56
#define WORK_GENERATION_SHIFT 40
#define WORK_RECEIVE (UINT64_C(1) << 33)
#define WORK_MARKER (UINT64_C(1) << 32)

struct verbs_domain {
	struct provider_domain domain;
	void *memory;
	size_t bytes;
	enum key_strategy keys;
	struct list registrations;
	struct list loans;
	bool is_ending;
	void (*freed)(void *context);
	void *freed_context;
};

/* A domain on one device. */
struct registration {
	struct list domain_node;
	struct list device_node;
	struct verbs_device *device;
	struct verbs_domain *domain; /* NULL once only abandoned endpoints keep this */
	unsigned int endpoints;
	struct driver_call release;
	struct ibv_pd *pd;
	struct ibv_mr *mr; /* NULL if the domain has no memory */
	const struct key_ops *keys;
	bool takes_loans;
	struct list pins;
};

/* A buffer as a device knows it. */
struct verbs_place {
	uint64_t address;
	struct ibv_mr *mr;
};

/* How a peer is let into a domain's memory. */
struct key_ops {
	const char *name;
	unsigned int region_access;
	bool peer_may_invalidate;
	/* Optional: keys for each of an endpoint's slots. @free also undoes a failed @allocate. */
	int (*allocate)(struct verbs_endpoint *endpoint);
	void (*free)(struct verbs_endpoint *endpoint);
	/* As in struct provider_ops, on an endpoint that is running. */
	uint32_t (*expose)(struct verbs_endpoint *endpoint, uint32_t slot, struct verbs_place place,
			   uint32_t bytes, enum remote_access access);
	uint64_t (*revoke)(struct verbs_endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer);
};

enum endpoint_state {
	ENDPOINT_RESOLVING,
	ENDPOINT_CONNECTING,
	ENDPOINT_ACCEPTING,
	ENDPOINT_ESTABLISHED,
	ENDPOINT_FAILED,
	ENDPOINT_CLOSING,
	ENDPOINT_DRAINING,
};

struct staged_send {
	struct ibv_send_wr request;
	struct ibv_sge parts[2];
};

struct staged_receive {
	struct ibv_recv_wr request;
	struct ibv_sge part;
	void *buffer;
};

struct verbs_endpoint {
	struct endpoint endpoint;
	struct endpoint_config config;
	struct verbs_provider *provider;
	enum endpoint_state state;
	uint64_t work_identity; /* the seat and generation bits */
	struct ibv_qp *qp;
	struct ibv_mr *rings_mr;
	struct registration *registration;
	struct key_window *windows;
	uint32_t inline_bytes;
	bool is_prepared;

	struct deferred doorbell;
	struct staged_send *sends; /* those since the last doorbell */
	uint32_t staged_sends;
	uint32_t unsignalled;
	struct ibv_send_wr *last_notifying;
	uint64_t reported; /* the latest request that the device has called complete */
	uint64_t *reads;   /* a ring: the numbers of the RDMA Reads still under way */
	uint64_t reads_posted;
	uint64_t reads_completed;
	/* A ring: @posted_receives from @oldest_receive, then @staged_receives. */
	struct staged_receive *receives;
	uint32_t oldest_receive;
	uint32_t posted_receives;
	uint32_t staged_receives;

	struct list node;
	struct verbs_device *device;
	struct completion_queue *queue;
	struct rdma_cm_id *id;
	struct cm_handler handler;
	struct loop_watch probe; /* see start_probe() */
	uint8_t peer_read_limit;
	bool awaiting_marker;
	bool awaiting_mpa_reply;
	bool owes_reply;
	bool will_flush;
	uint8_t port;
	struct sockaddr_storage peer;
	struct sockaddr_storage source; /* AF_UNSPEC for any */
	struct driver_call call;
	struct fault call_fault;
	/* The answer to a call can overtake the call's return. */
	struct cm_event answer;
	bool has_answer;
	struct driver_call abandoning;
	struct list abandoned_node;
	struct deferred failure;
	struct timer deadline;
	struct fault fault;
};

static inline struct verbs_endpoint *verbs_endpoint_from(struct endpoint *endpoint)
{
	return container_of(endpoint, struct verbs_endpoint, endpoint);
}

static inline struct verbs_provider *verbs_provider_from(struct provider *provider)
{
	return container_of(provider, struct verbs_provider, provider);
}

static inline struct verbs_domain *verbs_domain_from(struct provider_domain *domain)
{
	return container_of(domain, struct verbs_domain, domain);
}

static inline struct verbs_endpoint *verbs_endpoint_of_call(struct driver_call *call)
{
	return container_of(call, struct verbs_endpoint, call);
}

static inline bool verbs_call_is_busy(const struct driver_call *call)
{
	return list_is_linked(&call->node);
}

static inline bool verbs_endpoint_is_stopped(const struct verbs_endpoint *endpoint)
{
	return endpoint->state >= ENDPOINT_FAILED;
}

static inline bool verbs_device_is_soft_roce(const struct verbs_device *device)
{
	return device->attributes.vendor_id == 0xffffffU;
}

static inline bool verbs_device_is_soft_iwarp(const struct verbs_device *device)
{
	return device->attributes.vendor_id == 0x626d74U;
}

/* provider.c */
int verbs_watch(struct verbs_provider *provider, struct loop_watch *watch, int fd,
		void (*ready)(struct loop_watch *watch, uint32_t events));

/* Harmless if it is not watched. */
void verbs_unwatch(struct verbs_provider *provider, struct loop_watch *watch);

/* calls.c */
int verbs_calls_start(struct verbs_provider *provider);
/* Waits for every call, and for those that they lead to. */
void verbs_calls_end(struct verbs_provider *provider);
void verbs_call(struct verbs_provider *provider, struct driver_call *call, driver_step *run,
		driver_step *done);
/* For one that never waits for a peer: these share a thread. */
void verbs_call_briefly(struct verbs_provider *provider, struct driver_call *call, driver_step *run,
			driver_step *done);

/* host.c */
/* Why rdma_create_event_channel() failed with @error. */
int verbs_host_fault(struct fault *fault, int error);
/* Why @device could not make @what, such as "a queue pair". */
int verbs_resource_fault(struct fault *fault, const struct verbs_device *device, const char *what,
			 int error);
int verbs_no_device_fault(struct fault *fault, const struct sockaddr_storage *address);

/* device.c */
/* Sets the endpoint's device, by its identifier. Each join returns false if memory ran out. */
bool verbs_device_join(struct verbs_endpoint *endpoint);
/* In a call. Opens it for this provider, unless that is done. */
int verbs_device_open(struct verbs_device *device, const struct rdma_cm_id *id,
		      struct fault *fault);
void verbs_device_watch(struct verbs_device *device);
/* Fails its endpoints, and frees it when they are gone. */
void verbs_device_lose(struct verbs_device *device);
/* After something has left the device: takes the next step in freeing one that is lost. */
void verbs_device_settle(struct verbs_device *device);

/* removal.c, in a call */
/* For RDMA_CM_EVENT_DEVICE_REMOVAL on any identifier. */
void verbs_release_shared_context(struct ibv_context *shared_context);
void verbs_close_context(struct verbs_device *device);

/* completion.c */
bool verbs_queue_join(struct verbs_endpoint *endpoint);
/* In a call. */
int verbs_queue_fill(struct verbs_endpoint *endpoint, struct fault *fault);
void verbs_queue_start_polling(struct completion_queue *queue);
void verbs_queue_leave(struct verbs_endpoint *endpoint);
void verbs_queue_release(struct completion_queue *queue);
void verbs_queue_fail(struct completion_queue *queue);
/* Handles all that the queue holds now. */
void verbs_queue_empty(struct completion_queue *queue);
void verbs_queue_event_ready(struct loop_watch *watch, uint32_t events);

/* domain.c */
int verbs_domain_new(struct provider *provider, void *memory, size_t bytes, enum key_strategy keys,
		     struct provider_domain **result, struct fault *fault);
void verbs_domain_free(struct provider_domain *base);
void verbs_domain_free_then(struct provider_domain *base, void (*freed)(void *context),
			    void *context);
bool verbs_registration_join(struct verbs_endpoint *endpoint);
/* In a call. Registers the domain's memory if this is its first use of the device. */
int verbs_registration_fill(struct verbs_endpoint *endpoint, struct fault *fault);
void verbs_registration_leave(struct registration *registration);
void verbs_registration_release(struct registration *registration);
/* In a call. */
int verbs_register(const struct registration *registration, void *memory, size_t bytes,
		   unsigned int access, struct ibv_mr **mr, struct fault *fault);

/* loans.c */
void verbs_lend(struct provider_domain *base, struct memory_loan *loan);
void verbs_reclaim(struct provider_domain *base, struct memory_loan *loan);
bool verbs_can_reach(struct endpoint *base, const void *buffer, size_t bytes);
/* It has been filled. */
void verbs_loans_start(struct registration *registration);
/* Returns whether none is left. If some are, verbs_registration_release() follows. */
bool verbs_loans_end(struct registration *registration);
struct verbs_place verbs_place_in_loan(const struct registration *registration, const void *buffer);

static inline struct verbs_place verbs_place_of(const struct registration *registration,
						const void *buffer)
{
	struct ibv_mr *mr = registration->mr;

	if ((uintptr_t)buffer - (uintptr_t)mr->addr < mr->length)
		return (struct verbs_place){ (uintptr_t)buffer, mr };
	return verbs_place_in_loan(registration, buffer);
}

/* keys.c */
int verbs_keys_choose(struct registration *registration, enum key_strategy wanted,
		      const struct endpoint_config *config, struct fault *fault);
struct remote_buffer verbs_expose(struct endpoint *base, uint32_t slot, void *buffer,
				  uint32_t bytes, enum remote_access access);
uint64_t verbs_revoke(struct endpoint *base, uint32_t slot, const struct endpoint_message *answer);

/* endpoint.c */
struct verbs_endpoint *verbs_endpoint_new(const struct endpoint_config *config);
/* The driver holds nothing of it. */
void verbs_endpoint_free(struct verbs_endpoint *endpoint);
/* For the `done` of endpoint.call. Acts on a fault or a close, and is true if there was neither. */
bool verbs_endpoint_resume(struct verbs_endpoint *endpoint);
void verbs_endpoint_establish(struct verbs_endpoint *endpoint, const uint8_t *private_data,
			      size_t private_bytes);
/* The first cause wins. `failed` is raised from a deferred call. */
void verbs_endpoint_fail(struct verbs_endpoint *endpoint, const struct fault *fault);
void verbs_endpoint_break(struct verbs_endpoint *endpoint, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void verbs_endpoint_complete(struct verbs_endpoint *endpoint, const struct ibv_wc *completion);

/* prepare.c */
/* On the device of its identifier. Then it resolves its route or, if it owes one, replies. */
void verbs_endpoint_prepare(struct verbs_endpoint *endpoint);

/* close.c */
void verbs_close(struct endpoint *base);
/* After anything that a closing endpoint may be waiting for. */
void verbs_go_on_closing(struct verbs_endpoint *endpoint);
unsigned int verbs_count_abandoned(const struct verbs_provider *provider,
				   const struct sockaddr_storage *peer);
void verbs_end_abandoned(struct verbs_provider *provider);

/* post.c */
/* The next send-queue request, which leaves with the next doorbell. */
struct staged_send *verbs_stage(struct verbs_endpoint *endpoint, enum ibv_wr_opcode opcode,
				bool notify);
void verbs_ring_doorbell(struct deferred *doorbell);
void verbs_post_receive(struct endpoint *base, void *buffer, uint32_t bytes);
void verbs_post_send(struct endpoint *base, const struct endpoint_send *send);
void verbs_post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		      struct remote_buffer remote);
void verbs_post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
		     struct remote_buffer remote);

/* connect.c */
int verbs_connect(const struct endpoint_config *config, const struct sockaddr_storage *peer,
		  const struct sockaddr_storage *source, struct endpoint **result,
		  struct fault *fault);
void verbs_handle_endpoint_event(struct cm_handler *handler, const struct cm_event *event);
void verbs_take_answer(struct verbs_endpoint *endpoint);
/* In a call. */
void verbs_resolve_route(struct verbs_endpoint *endpoint, struct fault *fault);
/* In a call. Returns 0 or a positive errno. */
int verbs_move_queue_pair(struct verbs_endpoint *endpoint, enum ibv_qp_state state);
void verbs_send_reply(struct verbs_endpoint *endpoint);
void verbs_end_probe(struct verbs_endpoint *endpoint);

/* listen.c */
int verbs_listen(struct provider *provider, struct sockaddr_storage *address,
		 connect_request_handler *handler, void *owner, struct provider_listener **result,
		 struct fault *fault);
void verbs_listener_free(struct provider_listener *base);
int verbs_accept(struct connect_request *request, const struct endpoint_config *config,
		 struct endpoint **result, struct fault *fault);
void verbs_reject(struct connect_request *request);
