/* A provider's hold on one RDMA device: opening it, its asynchronous events, and its removal. */
#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "internal.h"

static void close_device(struct driver_call *call)
{
	struct verbs_device *device = container_of(call, struct verbs_device, closing);

	if (device->sentinel)
		rdma_destroy_id(device->sentinel);
	if (!device->context)
		return;
	ibv_destroy_comp_channel(device->channel);
	verbs_close_context(device);
}

static void device_closed(struct driver_call *call)
{
	free(container_of(call, struct verbs_device, closing));
}

void verbs_device_settle(struct verbs_device *device)
{
	if (!list_is_empty(&device->endpoints) || verbs_call_is_busy(&device->closing))
		return;
	/* One that could not be opened would never hear of its removal. */
	if (!device->context)
		list_remove(&device->node);
	if (list_is_linked(&device->node))
		return;
	list_for_each(node, &device->registrations)
		verbs_registration_release(container_of(node, struct registration, device_node));
	list_for_each(node, &device->queues)
		verbs_queue_release(container_of(node, struct completion_queue, node));
	if (list_is_empty(&device->registrations) && list_is_empty(&device->queues))
		verbs_call(device->provider, &device->closing, close_device, device_closed);
}

void verbs_device_lose(struct verbs_device *device)
{
	list_remove(&device->node);
	/* The descriptors of a device that is gone stay readable for ever. */
	verbs_unwatch(device->provider, &device->async_watch);
	verbs_unwatch(device->provider, &device->channel_watch);
	list_for_each(node, &device->endpoints)
		verbs_endpoint_break(container_of(node, struct verbs_endpoint, node),
				     "the RDMA device %s was removed or has failed; see 'rdma "
				     "link' and the kernel's log",
				     device->name);
	verbs_device_settle(device);
}

static void handle_sentinel_event(struct cm_handler *handler, const struct cm_event *event)
{
	if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
		verbs_device_lose(container_of(handler, struct verbs_device, sentinel_handler));
}

/* Binding to an address need not lead to this device, so each connection tries until one does. */
static void post_sentinel(struct verbs_device *device, const struct rdma_cm_id *neighbour)
{
	struct sockaddr_storage address = neighbour->route.addr.src_storage;
	struct rdma_cm_id *id;

	if (rdma_create_id(device->provider->channel, &id, &device->sentinel_handler, RDMA_PS_TCP))
		return;
	((struct sockaddr_in *)&address)->sin_port = 0; /* at the same place in both families */
	if (rdma_bind_addr(id, (struct sockaddr *)&address) == 0 && id->verbs == neighbour->verbs)
		device->sentinel = id;
	else
		rdma_destroy_id(id);
}

static void fail_port(struct verbs_device *device, int port)
{
	list_for_each(node, &device->endpoints) {
		struct verbs_endpoint *endpoint = container_of(node, struct verbs_endpoint, node);

		if (endpoint->port == port)
			verbs_endpoint_break(endpoint,
					     "port %d of %s went down; check its cable and switch",
					     port, device->name);
	}
}

static void async_event_ready(struct loop_watch *watch, uint32_t events)
{
	struct verbs_device *device = container_of(watch, struct verbs_device, async_watch);
	struct ibv_async_event event;

	if (ibv_get_async_event(device->context, &event)) {
		if (errno == EIO)
			verbs_device_lose(device);
		return;
	}
	log_debug(device->name, "event: %s", ibv_event_type_str(event.event_type));
	switch (event.event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		verbs_endpoint_break(event.element.qp->qp_context,
				     "%s stopped the connection: %s; check the peer's log",
				     device->name, ibv_event_type_str(event.event_type));
		break;
	case IBV_EVENT_CQ_ERR:
		verbs_queue_fail(event.element.cq->cq_context);
		break;
	case IBV_EVENT_PORT_ERR:
		fail_port(device, event.element.port_num);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		verbs_device_lose(device);
		break;
	default:
		break;
	}
	/* Last, since a call may be waiting for this to destroy what the event names. */
	ibv_ack_async_event(&event);
}

void verbs_device_watch(struct verbs_device *device)
{
	if (!device->context || device->async_watch.ready || !list_is_linked(&device->node))
		return;
	if (verbs_watch(device->provider, &device->async_watch, device->context->async_fd,
			async_event_ready) ||
	    verbs_watch(device->provider, &device->channel_watch, device->channel->fd,
			verbs_queue_event_ready))
		verbs_device_lose(device);
}

static int open_context(struct verbs_device *device, struct fault *fault)
{
	device->context = ibv_open_device(device->hardware);
	if (!device->context)
		return fault_set(
			fault, FAULT_HOST,
			"cannot open the RDMA device %s: %s; check access to /dev/infiniband",
			device->name, strerror(errno));

	int error = ibv_query_device(device->context, &device->attributes);

	if (!error) {
		device->channel = ibv_create_comp_channel(device->context);
		if (device->channel)
			return 0;
		error = errno;
	}
	verbs_close_context(device);
	return verbs_resource_fault(fault, device, "its event channels", error);
}

int verbs_device_open(struct verbs_device *device, const struct rdma_cm_id *id, struct fault *fault)
{
	int error = device->context ? 0 : open_context(device, fault);

	/* librdmacm holds the device from now on, so its removal must be watched for. */
	if (!error && !device->sentinel)
		post_sentinel(device, id);
	return error;
}

static struct verbs_device *find_or_add(struct verbs_provider *provider,
					struct ibv_device *hardware)
{
	list_for_each(node, &provider->devices)
		if (container_of(node, struct verbs_device, node)->hardware == hardware)
			return container_of(node, struct verbs_device, node);

	struct verbs_device *device = calloc(1, sizeof(*device));

	if (!device)
		return NULL;
	device->provider = provider;
	device->hardware = hardware;
	device->is_iwarp = hardware->transport_type == IBV_TRANSPORT_IWARP;
	text_copy(device->name, sizeof(device->name), ibv_get_device_name(hardware));
	device->sentinel_handler.handle = handle_sentinel_event;
	list_init(&device->queues);
	list_init(&device->registrations);
	list_init(&device->endpoints);
	list_append(&provider->devices, &device->node);
	return device;
}

bool verbs_device_join(struct verbs_endpoint *endpoint)
{
	endpoint->device = find_or_add(endpoint->provider, endpoint->id->verbs->device);
	if (!endpoint->device)
		return false;
	list_append(&endpoint->device->endpoints, &endpoint->node);
	endpoint->endpoint.device_name = endpoint->device->name;
	return true;
}
