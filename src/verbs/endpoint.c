/* An endpoint's life: its queue pair, its completions, its one failure, and its drain. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "internal.h"

/* Enough for a PDU without data. Soft-iWARP takes no more. */
#define INLINE_BYTES 80U
/* A device flushes a queue pair at once or, if it is dead, never. */
#define DRAIN_TIMEOUT_MS 250U
/* Longer than the kernel's own wait for an MPA reply, which cannot be cancelled. */
#define MPA_REPLY_TIMEOUT_MS 11000U

static struct ibv_qp *create_queue_pair(struct verbs_endpoint *endpoint, uint32_t inline_bytes)
{
	struct ibv_qp_init_attr attributes = {
		.qp_context = endpoint,
		.send_cq = endpoint->queue->cq,
		.recv_cq = endpoint->queue->cq,
		.qp_type = IBV_QPT_RC,
		.cap = {
			.max_send_wr = endpoint->config.send_depth + 1, /* and the marker */
			.max_recv_wr = endpoint->config.receive_depth,
			.max_send_sge = ARRAY_LENGTH(endpoint->sends->parts),
			.max_recv_sge = 1,
			.max_inline_data = inline_bytes,
		},
	};

	endpoint->inline_bytes = inline_bytes;
	return ibv_create_qp(endpoint->registration->pd, &attributes);
}

static int prepare_queue_pair(struct verbs_endpoint *endpoint, struct fault *fault)
{
	const struct key_ops *keys = endpoint->registration->keys;

	/* Trying is the only way to learn how much a device sends inline. */
	endpoint->qp = create_queue_pair(endpoint, INLINE_BYTES);
	if (!endpoint->qp)
		endpoint->qp = create_queue_pair(endpoint, 0);

	int error = endpoint->qp ? verbs_move_queue_pair(endpoint, IBV_QPS_INIT) : errno;

	if (error)
		return verbs_resource_fault(fault, endpoint->device, "a queue pair", error);
	error = keys->allocate ? keys->allocate(endpoint) : 0;
	if (error)
		return verbs_resource_fault(fault, endpoint->device, "memory windows", -error);
	endpoint->endpoint.key_strategy = keys->name;
	return 0;
}

int verbs_endpoint_prepare(struct verbs_endpoint *endpoint, struct fault *fault)
{
	int error = verbs_device_get(endpoint->provider, endpoint->id, &endpoint->device, fault);

	if (error)
		return error;
	list_append(&endpoint->device->endpoints, &endpoint->node);
	endpoint->endpoint.device_name = endpoint->device->name;
	error = verbs_registration_get(endpoint, fault);
	if (!error)
		error = verbs_register(endpoint->registration, endpoint->config.rings,
				       endpoint->config.rings_bytes, IBV_ACCESS_LOCAL_WRITE,
				       &endpoint->rings_mr, fault);
	if (!error)
		error = verbs_queue_join(endpoint, fault);
	return error ? error : prepare_queue_pair(endpoint, fault);
}

void verbs_endpoint_free(struct verbs_endpoint *endpoint)
{
	deferred_cancel(&endpoint->doorbell);
	deferred_cancel(&endpoint->step);
	timer_stop(&endpoint->deadline);
	verbs_end_probe(endpoint);
	if (endpoint->id)
		rdma_destroy_id(endpoint->id);
	/* A window that is still bound holds its queue pair. */
	if (endpoint->registration && endpoint->registration->keys->free)
		endpoint->registration->keys->free(endpoint);
	if (endpoint->qp)
		ibv_destroy_qp(endpoint->qp);
	if (endpoint->rings_mr)
		ibv_dereg_mr(endpoint->rings_mr);
	if (endpoint->queue)
		verbs_queue_leave(endpoint);
	if (endpoint->device)
		verbs_device_detach(endpoint);
	free(endpoint->sends);
	free(endpoint->reads);
	free(endpoint->receives);
	free(endpoint);
}

static void finish_closing(struct verbs_endpoint *endpoint)
{
	const struct endpoint_events *events = endpoint->config.events;
	void *owner = endpoint->config.owner;

	verbs_endpoint_free(endpoint);
	events->closed(owner);
}

static bool is_drained(const struct verbs_endpoint *endpoint)
{
	return !endpoint->awaiting_marker && !endpoint->posted_receives &&
	       !endpoint->awaiting_mpa_reply;
}

static void take_step(struct deferred *step)
{
	struct verbs_endpoint *endpoint = container_of(step, struct verbs_endpoint, step);

	if (endpoint->state == ENDPOINT_ACCEPTING)
		verbs_send_reply(endpoint);
	else if (endpoint->state == ENDPOINT_FAILED)
		endpoint->config.events->failed(endpoint->config.owner, &endpoint->fault);
	else if (endpoint->state == ENDPOINT_DRAINING && is_drained(endpoint))
		finish_closing(endpoint);
}

static void deadline_expired(struct timer *deadline)
{
	struct verbs_endpoint *endpoint = container_of(deadline, struct verbs_endpoint, deadline);
	struct fault fault;

	if (endpoint->state == ENDPOINT_DRAINING) {
		/* Destroying the queue pair stops it just as surely. */
		log_debug(endpoint->endpoint.device_name, "a queue pair did not drain in time");
		finish_closing(endpoint);
		return;
	}
	fault_set(&fault, FAULT_UNREACHABLE,
		  "no answer to an RDMA connection within %.1f s; check the address, the cable and "
		  "any firewall, and that the other end has an RDMA device of the same kind with "
		  "iSER switched on",
		  endpoint->config.connect_timeout_ms / 1000.0);
	verbs_endpoint_fail(endpoint, &fault);
}

struct verbs_endpoint *verbs_endpoint_new(const struct endpoint_config *config)
{
	struct verbs_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->provider = verbs_provider_from(config->domain->provider);
	endpoint->endpoint.ops = endpoint->provider->provider.ops;
	endpoint->config = *config;
	endpoint->handler.handle = verbs_handle_endpoint_event;
	endpoint->doorbell.run = verbs_ring_doorbell;
	endpoint->step.run = take_step;
	endpoint->deadline.expired = deadline_expired;
	endpoint->sends = calloc(config->send_depth, sizeof(*endpoint->sends));
	endpoint->receives = calloc(config->receive_depth, sizeof(*endpoint->receives));
	endpoint->reads = calloc(config->send_depth, sizeof(*endpoint->reads));
	if (!endpoint->sends || !endpoint->receives || !endpoint->reads) {
		verbs_endpoint_free(endpoint);
		return NULL;
	}
	if (config->connect_timeout_ms)
		timer_start(endpoint->provider->scheduler, &endpoint->deadline,
			    config->connect_timeout_ms);
	return endpoint;
}

void verbs_endpoint_establish(struct verbs_endpoint *endpoint, const uint8_t *private_data,
			      size_t private_bytes)
{
	if (endpoint->state != ENDPOINT_CONNECTING && endpoint->state != ENDPOINT_ACCEPTING)
		return;
	endpoint->state = ENDPOINT_ESTABLISHED;
	verbs_end_probe(endpoint);
	timer_stop(&endpoint->deadline);
	deferred_schedule(endpoint->provider->scheduler, &endpoint->doorbell);
	endpoint->config.events->established(endpoint->config.owner, private_data, private_bytes);
}

void verbs_endpoint_fail(struct verbs_endpoint *endpoint, const struct fault *fault)
{
	if (verbs_endpoint_is_stopped(endpoint))
		return;
	endpoint->state = ENDPOINT_FAILED;
	endpoint->fault = *fault;
	timer_stop(&endpoint->deadline);
	deferred_schedule(endpoint->provider->scheduler, &endpoint->step);
}

void verbs_endpoint_break(struct verbs_endpoint *endpoint, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	struct fault fault;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fault_set(&fault, FAULT_UNREACHABLE, "%s", text);
	verbs_endpoint_fail(endpoint, &fault);
}

static const char *explain(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		return "it was closed or reset; check the other end's log";
	case IBV_WC_RETRY_EXC_ERR:
		return "the other end stopped answering; check it, and the cable to it";
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return "the other end had no receive posted; lower --queue-depth";
	case IBV_WC_LOC_LEN_ERR:
		return "the other end sent a longer message than was agreed; check its settings";
	default:
		return "a request failed; check the other end's log and the kernel's";
	}
}

static void fail_by_completion(struct verbs_endpoint *endpoint, enum ibv_wc_status status)
{
	struct fault fault;

	fault_set(&fault, FAULT_UNREACHABLE, "the RDMA connection ended (%s): %s",
		  ibv_wc_status_str(status), explain(status));
	if (status == IBV_WC_WR_FLUSH_ERR)
		fault.detail = FAULT_PEER_CLOSED;
	verbs_endpoint_fail(endpoint, &fault);
}

/*
 * Soft-RoCE passes on the kernel's flag for an invalidation, whose value the library uses for a
 * checksum. Missing it would invalidate the window twice, which crashes Linux 6.12.
 */
static bool was_invalidation(const struct verbs_device *device, const struct ibv_wc *completion)
{
	return completion->wc_flags & IBV_WC_WITH_INV ||
	       (completion->wc_flags & IBV_WC_IP_CSUM_OK && verbs_device_is_soft_roce(device));
}

static void raise_received(struct verbs_endpoint *endpoint, void *buffer,
			   const struct ibv_wc *completion)
{
	struct endpoint_message message = {
		.buffer = buffer,
		.length = completion->byte_len,
		.invalidated = was_invalidation(endpoint->device, completion),
		.invalidated_key = completion->invalidated_rkey,
	};

	/* The first message can overtake the connection manager's word that all is ready. */
	if (endpoint->state != ENDPOINT_ESTABLISHED)
		verbs_endpoint_establish(endpoint, NULL, 0);
	if (endpoint->state != ENDPOINT_ESTABLISHED)
		return;
	endpoint->endpoint.activity++;
	endpoint->config.events->received(endpoint->config.owner, &message);
}

/*
 * Soft-iWARP completes a send while an earlier RDMA Read still waits for its data. Taking that
 * as word of the read too would hand over a buffer that is not yet filled.
 */
static void raise_completed(struct verbs_endpoint *endpoint, const struct ibv_wc *completion)
{
	uint64_t before = endpoint->endpoint.completed;
	uint64_t completed = before + (uint32_t)(completion->wr_id - before);

	completed = endpoint->reported = MAX(endpoint->reported, completed);
	endpoint->reads_completed += completion->opcode == IBV_WC_RDMA_READ;
	if (endpoint->reads_completed < endpoint->reads_posted) {
		uint64_t oldest_read =
			endpoint->reads[endpoint->reads_completed % endpoint->config.send_depth];

		completed = MIN(completed, oldest_read - 1);
	}
	endpoint->endpoint.completed = completed;
	if (completed > before)
		endpoint->config.events->completed(endpoint->config.owner);
}

void verbs_endpoint_complete(struct verbs_endpoint *endpoint, const struct ibv_wc *completion)
{
	void *buffer = NULL;

	if (completion->wr_id & WORK_RECEIVE) {
		buffer = endpoint->receives[endpoint->oldest_receive].buffer;
		if (++endpoint->oldest_receive == endpoint->config.receive_depth)
			endpoint->oldest_receive = 0;
		endpoint->posted_receives--;
	} else if (completion->wr_id & WORK_MARKER) {
		endpoint->awaiting_marker = false;
	}
	if (verbs_endpoint_is_stopped(endpoint)) {
		if (endpoint->state == ENDPOINT_DRAINING)
			deferred_schedule(endpoint->provider->scheduler, &endpoint->step);
	} else if (completion->status != IBV_WC_SUCCESS) {
		/* A refused handshake flushes the receives too, and its event says why. */
		if (endpoint->state != ENDPOINT_CONNECTING)
			fail_by_completion(endpoint, completion->status);
	} else if (buffer) {
		raise_received(endpoint, buffer, completion);
	} else {
		raise_completed(endpoint, completion);
	}
}

/* Returns whether the device will flush the queue pair. */
static bool stop_queue_pair(struct verbs_endpoint *endpoint)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };
	struct ibv_send_wr *refused;
	struct ibv_send_wr marker = {
		.wr_id = endpoint->work_identity | WORK_MARKER,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};

	/* Disconnecting tells the peer, but does not stop a queue pair that we made ourselves. */
	if (!endpoint->awaiting_mpa_reply)
		rdma_disconnect(endpoint->id);
	if (ibv_modify_qp(endpoint->qp, &attributes, IBV_QP_STATE))
		return false;
	/* Soft-iWARP has flushed its queues by now, and would never look at a marker. */
	if (endpoint->endpoint.posted - endpoint->staged_sends != endpoint->endpoint.completed &&
	    !verbs_device_is_soft_iwarp(endpoint->device))
		endpoint->awaiting_marker = ibv_post_send(endpoint->qp, &marker, &refused) == 0;
	return true;
}

void verbs_close(struct endpoint *base)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	endpoint->state = ENDPOINT_DRAINING;

	bool flushing = !endpoint->qp || stop_queue_pair(endpoint);

	timer_start(endpoint->provider->scheduler, &endpoint->deadline,
		    endpoint->awaiting_mpa_reply ? MPA_REPLY_TIMEOUT_MS
		    : flushing			 ? DRAIN_TIMEOUT_MS
						 : 0);
	deferred_schedule(endpoint->provider->scheduler, &endpoint->step);
}
