/* The connection manager's handshake, on both sides, and the words for each way it fails. */
#include <errno.h>
#include <unistd.h>

#include "base/address.h"
#include "internal.h"

#define RESOLVE_TIMEOUT_MS 2000
#define RETRY_COUNT 7
/* The most that is not endless. Our credits should leave the peer no use for it. */
#define RNR_RETRY_COUNT 6
/* The most that every kind of device can be asked for. */
#define READS_IN_FLIGHT_MAX 128

/* To one portal, on one worker. Each keeps a queue pair until the adapter gives its peer up. */
#define ABANDONED_MAX 8U

/* An ACK timeout is this, doubled so many times. */
#define ACK_TIMEOUT_UNIT_NS UINT64_C(4096)
#define ACK_DOUBLINGS_MIN 14 /* 67 ms: a lossless fabric's pause is not taken for a loss */
#define ACK_DOUBLINGS_OF_KERNEL 17

/* The InfiniBand connection manager's reason when nothing listens on a port. */
#define REJECT_INVALID_SERVICE 8

int verbs_move_queue_pair(struct verbs_endpoint *endpoint, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(endpoint->id, &attributes, &mask))
		return errno;
	/* The peer may have offered more RDMA Reads in flight than this device can do. */
	attributes.max_dest_rd_atomic = (uint8_t)MIN(attributes.max_dest_rd_atomic,
						     endpoint->device->attributes.max_qp_rd_atom);
	attributes.max_rd_atomic = (uint8_t)MIN(attributes.max_rd_atomic,
						endpoint->device->attributes.max_qp_init_rd_atom);
	return ibv_modify_qp(endpoint->qp, &attributes, mask);
}

/* The second INIT grants the remote access that the handshake has now settled. */
static int make_ready(struct verbs_endpoint *endpoint)
{
	int error = verbs_move_queue_pair(endpoint, IBV_QPS_INIT);

	if (!error)
		error = verbs_move_queue_pair(endpoint, IBV_QPS_RTR);
	return error ? error : verbs_move_queue_pair(endpoint, IBV_QPS_RTS);
}

static struct rdma_conn_param handshake_parameters(const struct verbs_endpoint *endpoint)
{
	const struct ibv_device_attr *device = &endpoint->device->attributes;
	int answered = MIN(device->max_qp_rd_atom, READS_IN_FLIGHT_MAX);
	int issued = MIN(device->max_qp_init_rd_atom, endpoint->peer_read_limit);

	return (struct rdma_conn_param){
		.private_data = endpoint->config.private_data,
		.private_data_len = endpoint->config.private_bytes,
		.responder_resources = (uint8_t)(endpoint->config.issues_reads ? 1 : answered),
		.initiator_depth = (uint8_t)(endpoint->config.issues_reads ? issued : 1),
		.retry_count = RETRY_COUNT,
		.rnr_retry_count = RNR_RETRY_COUNT,
		.qp_num = endpoint->qp->qp_num,
	};
}

static int connect_fault(struct fault *fault, const struct verbs_endpoint *endpoint, int error)
{
	if (error == ENODEV)
		return verbs_no_device_fault(fault, &endpoint->peer);
	if (error == ECONNREFUSED)
		error = fault_set(
			fault, FAULT_UNREACHABLE,
			"the RDMA connection was refused: nothing serves iSER on that port; "
			"check the port, that the target is running, and that iSER is "
			"switched on for the portal");
	else if (error == ECONNRESET || error == EPROTO || error == EINVAL)
		error = fault_set(
			fault, FAULT_UNREACHABLE,
			"the portal is not speaking iSER on this kind of RDMA device (%s); "
			"switch iSER on there, or use an iscsi:// URL",
			strerror(error));
	else
		return address_connect_fault(fault, error);
	fault->detail = FAULT_NO_ISER_THERE;
	return error;
}

static void fail_to_connect(struct verbs_endpoint *endpoint, int error)
{
	struct fault fault;

	connect_fault(&fault, endpoint, error);
	verbs_endpoint_fail(endpoint, &fault);
}

static void resume(struct driver_call *call)
{
	verbs_endpoint_resume(verbs_endpoint_of_call(call));
}

/* On iWARP this waits for the peer's port mapper, for 10 s if it has none. */
static void request_connection(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	struct rdma_conn_param parameters = handshake_parameters(endpoint);

	if (rdma_connect(endpoint->id, &parameters))
		connect_fault(&endpoint->call_fault, endpoint, errno);
}

static void send_request(struct verbs_endpoint *endpoint)
{
	endpoint->state = ENDPOINT_CONNECTING;
	/* Until then the kernel blocks any call that would end the connection. */
	endpoint->awaiting_mpa_reply = endpoint->device->is_iwarp;
	verbs_call(endpoint->provider, &endpoint->call, request_connection, resume);
}

void verbs_end_probe(struct verbs_endpoint *endpoint)
{
	if (!endpoint->probe.ready)
		return;
	loop_watch_remove(endpoint->provider->loop, &endpoint->probe);
	close(endpoint->probe.fd);
	endpoint->probe.ready = NULL;
}

static void probe_ready(struct loop_watch *watch, uint32_t events)
{
	struct verbs_endpoint *endpoint = container_of(watch, struct verbs_endpoint, probe);
	socklen_t length = sizeof(int);
	int error = 0;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &length);
	loop_watch_remove(endpoint->provider->loop, watch);
	if (error)
		fail_to_connect(endpoint, error);
	else if (endpoint->state == ENDPOINT_RESOLVING)
		send_request(endpoint);
}

/*
 * Soft-iWARP opens its TCP connection inside rdma_connect(), which nothing could end for
 * minutes if the peer were silent. So a connection of our own first shows that it answers. It
 * stays open through the handshake: a Soft-iWARP listener dies of a connection that closes before
 * it is accepted.
 */
static void start_probe(struct verbs_endpoint *endpoint)
{
	struct sockaddr_storage source = endpoint->id->route.addr.src_storage;
	struct fault fault;

	((struct sockaddr_in *)&source)->sin_port = 0; /* at the same place in both families */

	int fd = address_connect(&endpoint->id->route.addr.dst_storage, &source, &fault);

	if (fd < 0) {
		verbs_endpoint_fail(endpoint, &fault);
		return;
	}
	endpoint->probe = (struct loop_watch){ .fd = fd, .ready = probe_ready };

	int error = loop_watch_add(endpoint->provider->loop, &endpoint->probe, EPOLLOUT);

	if (error)
		fail_to_connect(endpoint, -error);
}

static void route_resolved(struct verbs_endpoint *endpoint)
{
	endpoint->config.events->prepared(endpoint->config.owner,
					  endpoint->registration->keys->peer_may_invalidate,
					  endpoint->config.private_data);
	verbs_ring_doorbell(&endpoint->doorbell);
	if (endpoint->state != ENDPOINT_RESOLVING)
		return;
	if (verbs_device_is_soft_iwarp(endpoint->device))
		start_probe(endpoint);
	else
		send_request(endpoint);
}

static uint8_t ack_doublings(uint32_t timeout_ms)
{
	return (uint8_t)(63 - __builtin_clzll((timeout_ms * NS_PER_MS / ACK_TIMEOUT_UNIT_NS) | 1));
}

/*
 * Returns 0 to leave it to the fabric. A RoCE adapter should have made all its tries by the time
 * that the owner gives up. Soft-RoCE's peer answers only when it gets a CPU, so it is not hurried.
 */
static uint8_t choose_ack_doublings(const struct verbs_endpoint *endpoint)
{
	const struct provider_domain *domain = endpoint->config.domain;
	uint8_t doublings = ack_doublings(domain->patience_ms / (RETRY_COUNT + 1));
	struct ibv_port_attr port;

	if (endpoint->device->is_iwarp)
		return 0;
	if (domain->traffic.ack_timeout_ms)
		return ack_doublings(domain->traffic.ack_timeout_ms);
	if (!domain->patience_ms || doublings >= ACK_DOUBLINGS_OF_KERNEL ||
	    verbs_device_is_soft_roce(endpoint->device) ||
	    ibv_query_port(endpoint->device->context, endpoint->port, &port) ||
	    port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return 0;
	return MAX(doublings, ACK_DOUBLINGS_MIN);
}

static int set_option(struct verbs_endpoint *endpoint, int option, uint8_t value)
{
	return rdma_set_option(endpoint->id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

/* The route carries both settings, to the target too. */
void verbs_resolve_route(struct verbs_endpoint *endpoint, struct fault *fault)
{
	uint32_t tos = endpoint->config.domain->traffic.tos;
	uint8_t doublings = choose_ack_doublings(endpoint);

	if ((tos && set_option(endpoint, RDMA_OPTION_ID_TOS, (uint8_t)tos)) ||
	    (doublings && set_option(endpoint, RDMA_OPTION_ID_ACK_TIMEOUT, doublings)))
		fault_set(
			fault, FAULT_HOST,
			"cannot set the traffic class or the ACK timeout on %s: %s; use Linux 5.1 "
			"or later",
			endpoint->device->name, strerror(errno));
	else if (rdma_resolve_route(endpoint->id, RESOLVE_TIMEOUT_MS))
		connect_fault(fault, endpoint, errno);
}

static void confirm_reply(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	int error = make_ready(endpoint);

	if (!error && rdma_establish(endpoint->id))
		error = errno;
	if (error)
		connect_fault(&endpoint->call_fault, endpoint, error);
}

static void reply_confirmed(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);

	if (verbs_endpoint_resume(endpoint))
		verbs_endpoint_establish(endpoint, endpoint->answer.private_data,
					 endpoint->answer.private_bytes);
}

void verbs_take_answer(struct verbs_endpoint *endpoint)
{
	if (!endpoint->has_answer || verbs_call_is_busy(&endpoint->call) ||
	    verbs_endpoint_is_stopped(endpoint))
		return;
	endpoint->has_answer = false;
	if (endpoint->answer.type == RDMA_CM_EVENT_ADDR_RESOLVED)
		verbs_endpoint_prepare(endpoint);
	else if (endpoint->answer.type == RDMA_CM_EVENT_ROUTE_RESOLVED)
		route_resolved(endpoint);
	else
		verbs_call(endpoint->provider, &endpoint->call, confirm_reply, reply_confirmed);
}

static void accept_request(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	struct rdma_conn_param parameters = handshake_parameters(endpoint);
	int error = make_ready(endpoint);

	if (!error && rdma_accept(endpoint->id, &parameters))
		error = errno;
	if (error)
		fault_set(&endpoint->call_fault, FAULT_UNREACHABLE,
			  "cannot accept an RDMA connection: %s", strerror(error));
}

void verbs_send_reply(struct verbs_endpoint *endpoint)
{
	verbs_ring_doorbell(&endpoint->doorbell);
	endpoint->owes_reply = false;
	verbs_call(endpoint->provider, &endpoint->call, accept_request, resume);
}

static void rejected(struct verbs_endpoint *endpoint, int status)
{
	if (status < 0 || status == REJECT_INVALID_SERVICE)
		fail_to_connect(endpoint, status < 0 ? -status : ECONNREFUSED);
	else
		verbs_endpoint_break(
			endpoint,
			"the other end rejected the RDMA connection (reason %d); check "
			"that the target is enabled, with iSER switched on, and its log",
			status);
}

static void disconnected(struct verbs_endpoint *endpoint)
{
	struct fault fault;

	/* The peer's last message, such as why it refuses a login, may still be in the queue. */
	if (endpoint->is_prepared)
		verbs_queue_empty(endpoint->queue);
	fault_set(&fault, FAULT_UNREACHABLE,
		  "the other end closed the RDMA connection; check its log");
	fault.detail = FAULT_PEER_CLOSED;
	verbs_endpoint_fail(endpoint, &fault);
}

void verbs_handle_endpoint_event(struct cm_handler *handler, const struct cm_event *event)
{
	struct verbs_endpoint *endpoint = container_of(handler, struct verbs_endpoint, handler);

	if (event->type != RDMA_CM_EVENT_ADDR_CHANGE)
		endpoint->awaiting_mpa_reply = false;
	if (endpoint->state >= ENDPOINT_CLOSING)
		verbs_go_on_closing(endpoint);
	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && endpoint->device)
		verbs_device_lose(endpoint->device);
	if (verbs_endpoint_is_stopped(endpoint))
		return;
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		endpoint->answer = *event;
		endpoint->has_answer = true;
		verbs_take_answer(endpoint);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		verbs_endpoint_establish(endpoint, event->private_data, event->private_bytes);
		break;
	case RDMA_CM_EVENT_REJECTED:
		rejected(endpoint, event->status);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		fail_to_connect(endpoint, event->status < 0 ? -event->status : EHOSTUNREACH);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		disconnected(endpoint);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
	case RDMA_CM_EVENT_ADDR_CHANGE:
		verbs_endpoint_break(endpoint, "the local address has left its RDMA device; check "
					       "the interface, or the bond that it is part of");
		break;
	default:
		break;
	}
}

static int start_resolving(struct verbs_endpoint *endpoint, struct fault *fault)
{
	struct sockaddr_storage *source = endpoint->source.ss_family ? &endpoint->source : NULL;

	if (rdma_create_id(endpoint->provider->channel, &endpoint->id, &endpoint->handler,
			   RDMA_PS_TCP))
		return verbs_host_fault(fault, errno);
	if (rdma_resolve_addr(endpoint->id, (struct sockaddr *)source,
			      (struct sockaddr *)&endpoint->peer, RESOLVE_TIMEOUT_MS) == 0)
		return 0;
	if (errno == ENODEV)
		return verbs_no_device_fault(fault, source ? source : &endpoint->peer);
	if (errno == EADDRNOTAVAIL && source)
		return fault_set(fault, FAULT_USAGE,
				 "the source is not an address of this host; correct --source");
	return address_connect_fault(fault, errno);
}

static void resolve_address(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);

	start_resolving(endpoint, &endpoint->call_fault);
}

int verbs_connect(const struct endpoint_config *config, const struct sockaddr_storage *peer,
		  const struct sockaddr_storage *source, struct endpoint **result,
		  struct fault *fault)
{
	if (verbs_count_abandoned(verbs_provider_from(config->domain->provider), peer) >=
	    ABANDONED_MAX)
		return fault_set(
			fault, FAULT_UNREACHABLE,
			"the adapter still waits for an answer to earlier connections; check "
			"the address, the cable and any firewall");

	struct verbs_endpoint *endpoint = verbs_endpoint_new(config);

	if (!endpoint)
		return fault_out_of_memory(fault);
	endpoint->peer_read_limit = READS_IN_FLIGHT_MAX;
	endpoint->peer = *peer;
	if (source)
		endpoint->source = *source;
	verbs_call_briefly(endpoint->provider, &endpoint->call, resolve_address, resume);
	*result = &endpoint->endpoint;
	return 0;
}
