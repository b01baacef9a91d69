/* An endpoint's life: its completions and its one failure. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

void verbs_endpoint_free(struct verbs_endpoint *endpoint)
{
	deferred_cancel(&endpoint->doorbell);
	deferred_cancel(&endpoint->failure);
	verbs_end_probe(endpoint);
	list_remove(&endpoint->abandoned_node);
	list_remove(&endpoint->node);
	if (endpoint->queue)
		verbs_queue_leave(endpoint);
	if (endpoint->registration)
		verbs_registration_leave(endpoint->registration);
	if (endpoint->device)
		verbs_device_settle(endpoint->device);
	free(endpoint->sends);
	free(endpoint->reads);
	free(endpoint->receives);
	free(endpoint);
}

bool verbs_endpoint_resume(struct verbs_endpoint *endpoint)
{
	if (endpoint->call_fault.kind) {
		endpoint->awaiting_mpa_reply = false;
		verbs_endpoint_fail(endpoint, &endpoint->call_fault);
	}
	if (endpoint->state >= ENDPOINT_CLOSING)
		verbs_go_on_closing(endpoint);
	verbs_take_answer(endpoint);
	return !verbs_endpoint_is_stopped(endpoint);
}

static void raise_failed(struct deferred *failure)
{
	struct verbs_endpoint *endpoint = container_of(failure, struct verbs_endpoint, failure);

	if (endpoint->state == ENDPOINT_FAILED)
		endpoint->config.events->failed(endpoint->config.owner, &endpoint->fault);
}

static void deadline_expired(struct timer *deadline)
{
	struct verbs_endpoint *endpoint = container_of(deadline, struct verbs_endpoint, deadline);
	struct fault fault;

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
	endpoint->failure.run = raise_failed;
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
	endpoint->endpoint.acknowledges_late = verbs_device_is_soft_roce(endpoint->device);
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
	deferred_schedule(endpoint->provider->scheduler, &endpoint->failure);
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
			verbs_go_on_closing(endpoint);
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
