/*
 * Making an endpoint's queue pair and all that it needs. A device prepares one endpoint at a time,
 * so that what endpoints share is made once: the loop picks those parts, and a call fills them in.
 */
#include <errno.h>

#include "internal.h"

/* Enough for a PDU without data. Soft-iWARP takes no more. */
#define INLINE_BYTES 80U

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
	struct ibv_qp *qp = ibv_create_qp(endpoint->registration->pd, &attributes);

	/* hns grants less than was asked for, where others refuse. */
	endpoint->inline_bytes = MIN(inline_bytes, attributes.cap.max_inline_data);
	return qp;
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
	return error ? verbs_resource_fault(fault, endpoint->device, "memory windows", -error) : 0;
}

static void make_parts(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	struct fault *fault = &endpoint->call_fault;
	int error = verbs_device_open(endpoint->device, endpoint->id, fault);

	if (!error)
		error = verbs_registration_fill(endpoint, fault);
	if (!error)
		error = verbs_register(endpoint->registration, endpoint->config.rings,
				       endpoint->config.rings_bytes, IBV_ACCESS_LOCAL_WRITE,
				       &endpoint->rings_mr, fault);
	if (!error)
		error = verbs_queue_fill(endpoint, fault);
	if (!error)
		error = prepare_queue_pair(endpoint, fault);
	if (!error && !endpoint->owes_reply)
		verbs_resolve_route(endpoint, fault);
}

static void take_turns(struct verbs_device *device);

static void parts_made(struct driver_call *call)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_of_call(call);
	struct verbs_device *device = endpoint->device;

	device->is_preparing = false;
	verbs_device_watch(device);
	verbs_queue_start_polling(endpoint->queue);
	if (!endpoint->call_fault.kind) {
		endpoint->is_prepared = true;
		for (uint32_t i = 0; i < endpoint->config.receive_depth; i++)
			endpoint->receives[i].part.lkey = endpoint->rings_mr->lkey;
		endpoint->endpoint.key_strategy = endpoint->registration->keys->name;
		verbs_loans_start(endpoint->registration);
	}
	if (verbs_endpoint_resume(endpoint) && endpoint->owes_reply)
		verbs_send_reply(endpoint);
	take_turns(device);
}

static void take_turns(struct verbs_device *device)
{
	list_for_each(node, &device->endpoints) {
		struct verbs_endpoint *endpoint = container_of(node, struct verbs_endpoint, node);
		struct fault fault;

		if (device->is_preparing)
			return;
		if (endpoint->queue || verbs_endpoint_is_stopped(endpoint))
			continue;
		if (!verbs_registration_join(endpoint) || !verbs_queue_join(endpoint)) {
			fault_out_of_memory(&fault);
			verbs_endpoint_fail(endpoint, &fault);
			continue;
		}
		device->is_preparing = true;
		verbs_call(endpoint->provider, &endpoint->call, make_parts, parts_made);
	}
}

void verbs_endpoint_prepare(struct verbs_endpoint *endpoint)
{
	struct fault fault;

	endpoint->port = endpoint->id->port_num;
	if (verbs_device_join(endpoint)) {
		take_turns(endpoint->device);
		return;
	}
	fault_out_of_memory(&fault);
	verbs_endpoint_fail(endpoint, &fault);
}
