/* An endpoint's end: its queue pair is stopped, drained and destroyed, and then the owner hears. */
#include <string.h>

#include "base/address.h"
#include "base/log.h"
#include "internal.h"

/* A device flushes a queue pair at once or, if it is dead, never. */
#define DRAIN_TIMEOUT_MS 250U

static void deregister_rings(struct verbs_endpoint *endpoint)
{
	if (endpoint->rings_mr && ibv_dereg_mr(endpoint->rings_mr) == 0)
		endpoint->rings_mr = NULL;
}

static void destroy(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);

	if (endpoint->owes_reply)
		rdma_reject(endpoint->id, NULL, 0);
	if (endpoint->id)
		rdma_destroy_id(endpoint->id);
	/* A window that is still bound holds its queue pair. */
	if (endpoint->windows)
		endpoint->registration->keys->free(endpoint);
	if (endpoint->qp)
		ibv_destroy_qp(endpoint->qp);
	deregister_rings(endpoint);
}

static void destroyed(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	const struct endpoint_events *events = endpoint->config.events;
	void *owner = endpoint->config.owner;
	bool has_owner = !list_is_linked(&endpoint->abandoned_node);

	verbs_endpoint_free(endpoint);
	if (has_owner)
		events->closed(owner);
}

/*
 * Error comes first. On iWARP a disconnect is a graceful TCP close, which still sends what is
 * queued, and during which cxgb4 refuses the error state and waits a minute for a silent peer.
 */
static void stop(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

	endpoint->will_flush = ibv_modify_qp(endpoint->qp, &attributes, IBV_QP_STATE) == 0;
	if (!endpoint->owes_reply)
		rdma_disconnect(endpoint->id);
}

static void post_marker(struct verbs_endpoint *endpoint)
{
	struct ibv_send_wr *refused;
	struct ibv_send_wr marker = {
		.wr_id = endpoint->work_identity | WORK_MARKER,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};

	/* Soft-iWARP has flushed its queues by now, and would never look at a marker. */
	if (endpoint->endpoint.posted - endpoint->staged_sends != endpoint->endpoint.completed &&
	    !verbs_device_is_soft_iwarp(endpoint->device))
		endpoint->awaiting_marker = ibv_post_send(endpoint->qp, &marker, &refused) == 0;
}

static void drain_expired(struct timer *deadline)
{
	struct verbs_endpoint *endpoint = container_of(deadline, struct verbs_endpoint, deadline);

	/* Destroying the queue pair stops it just as surely. */
	log_debug(endpoint->endpoint.device_name, "a queue pair did not drain in time");
	endpoint->will_flush = false;
	verbs_go_on_closing(endpoint);
}

static void stopped(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);

	endpoint->state = ENDPOINT_DRAINING;
	if (list_is_linked(&endpoint->abandoned_node))
		endpoint->will_flush = false;
	if (endpoint->will_flush) {
		post_marker(endpoint);
		endpoint->deadline.expired = drain_expired;
		timer_start(endpoint->provider->scheduler, &endpoint->deadline, DRAIN_TIMEOUT_MS);
	}
	verbs_go_on_closing(endpoint);
}

static void abandon(struct driver_call *call)
{
	deregister_rings(container_of(call, struct verbs_endpoint, abandoning));
}

/*
 * An iWARP handshake cannot be cancelled, and irdma keeps at one for six minutes. No buffer was
 * exposed yet, so the owner may go as soon as the device has lost its key to the rings.
 */
static void abandoned(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = container_of(call, struct verbs_endpoint, abandoning);

	if (!endpoint->rings_mr) {
		list_append(&endpoint->provider->abandoned, &endpoint->abandoned_node);
		endpoint->config.events->closed(endpoint->config.owner);
	}
	verbs_go_on_closing(endpoint);
}

void verbs_go_on_closing(struct verbs_endpoint *endpoint)
{
	if (verbs_call_is_busy(&endpoint->call) || verbs_call_is_busy(&endpoint->abandoning) ||
	    endpoint->awaiting_mpa_reply)
		return;
	if (endpoint->state == ENDPOINT_CLOSING && endpoint->qp) {
		verbs_call(endpoint->provider, &endpoint->call, stop, stopped);
	} else if (!endpoint->will_flush ||
		   (!endpoint->awaiting_marker && !endpoint->posted_receives)) {
		timer_stop(&endpoint->deadline);
		verbs_call(endpoint->provider, &endpoint->call, destroy, destroyed);
	}
}

void verbs_close(struct endpoint *base)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	endpoint->state = ENDPOINT_CLOSING;
	timer_stop(&endpoint->deadline);
	if (endpoint->awaiting_mpa_reply)
		verbs_call(endpoint->provider, &endpoint->abandoning, abandon, abandoned);
	else
		verbs_go_on_closing(endpoint);
}

unsigned int verbs_count_abandoned(const struct verbs_provider *provider,
				   const struct sockaddr_storage *peer)
{
	unsigned int count = 0;

	list_for_each(node, &provider->abandoned)
		count += !memcmp(&container_of(node, struct verbs_endpoint, abandoned_node)->peer,
				 peer, address_length(peer));
	return count;
}

void verbs_end_abandoned(struct verbs_provider *provider)
{
	list_for_each(node, &provider->abandoned) {
		struct verbs_endpoint *endpoint =
			container_of(node, struct verbs_endpoint, abandoned_node);

		endpoint->awaiting_mpa_reply = false;
		verbs_go_on_closing(endpoint);
	}
}
