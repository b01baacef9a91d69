/* A provider's hold on one RDMA device: opening it, its asynchronous events, and its removal. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/log.h"
#include "internal.h"

static void free_device(struct verbs_device *device)
{
	struct loop *loop = device->provider->loop;

	list_for_each(node, &device->registrations)
		verbs_registration_free(container_of(node, struct registration, device_node));
	list_for_each(node, &device->queues)
		verbs_queue_free(container_of(node, struct completion_queue, node));
	if (device->sentinel)
		rdma_destroy_id(device->sentinel);
	if (device->channel) {
		loop_watch_remove(loop, &device->channel_watch);
		ibv_destroy_comp_channel(device->channel);
	}
	loop_watch_remove(loop, &device->async_watch);
	ibv_close_device(device->context);
	free(device);
}

void verbs_device_detach(struct verbs_endpoint *endpoint)
{
	struct verbs_device *device = endpoint->device;

	list_remove(&endpoint->node);
	if (!list_is_linked(&device->node) && list_is_empty(&device->endpoints))
		free_device(device);
}

void verbs_device_lose(struct verbs_device *device)
{
	list_remove(&device->node);
	/* The descriptors of a device that is gone stay readable for ever. */
	loop_watch_remove(device->provider->loop, &device->async_watch);
	loop_watch_remove(device->provider->loop, &device->channel_watch);
	list_for_each(node, &device->endpoints)
		verbs_endpoint_break(
			container_of(node, struct verbs_endpoint, node),
			"the RDMA device %s was removed or has failed; see 'rdma link' "
			"and the kernel's log",
			device->name);
	if (list_is_empty(&device->endpoints))
		free_device(device);
}

/*
 * Removing a software device waits until every descriptor of it is closed, and librdmacm closes
 * its own only when it next looks for a new device. So they are replaced under it, which leaves
 * it something harmless to close then.
 */
void verbs_device_let_go(struct ibv_context *shared_context)
{
	int placeholder = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (placeholder < 0)
		return;
	dup3(placeholder, shared_context->cmd_fd, O_CLOEXEC);
	dup3(placeholder, shared_context->async_fd, O_CLOEXEC);
	close(placeholder);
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

		if (endpoint->id->port_num == port)
			verbs_endpoint_break(endpoint,
					     "port %d of %s went down; check its cable and switch",
					     port, device->name);
	}
}

static void fail_queue(struct completion_queue *queue)
{
	queue->broken = true;
	for (size_t seat = 0; seat < QUEUE_ENDPOINTS_MAX; seat++)
		if (queue->seats[seat].endpoint)
			verbs_endpoint_break(
				queue->seats[seat].endpoint,
				"a completion queue of %s failed; see the kernel's log",
				queue->device->name);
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
	ibv_ack_async_event(&event);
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
		fail_queue(event.element.cq->cq_context);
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
}

/* Returns 0 or a negative errno. */
static int start_device(struct verbs_device *device)
{
	int error = verbs_watch(device->provider, &device->async_watch, device->context->async_fd,
				async_event_ready);

	if (!error)
		error = -ibv_query_device(device->context, &device->attributes);
	if (error)
		return error;
	device->channel = ibv_create_comp_channel(device->context);
	if (!device->channel)
		return -errno;
	return verbs_watch(device->provider, &device->channel_watch, device->channel->fd,
			   verbs_queue_event_ready);
}

static struct verbs_device *open_device(struct verbs_provider *provider,
					struct ibv_device *hardware, struct fault *fault)
{
	struct verbs_device *device = calloc(1, sizeof(*device));

	if (!device) {
		fault_out_of_memory(fault);
		return NULL;
	}
	device->provider = provider;
	device->name = ibv_get_device_name(hardware);
	device->sentinel_handler.handle = handle_sentinel_event;
	list_init(&device->queues);
	list_init(&device->registrations);
	list_init(&device->endpoints);
	device->context = ibv_open_device(hardware);
	if (!device->context) {
		fault_set(fault, FAULT_HOST,
			  "cannot open the RDMA device %s: %s; check access to /dev/infiniband",
			  device->name, strerror(errno));
		free(device);
		return NULL;
	}

	int error = start_device(device);

	if (error) {
		verbs_resource_fault(fault, device, "its event channels", -error);
		free_device(device);
		return NULL;
	}
	list_append(&provider->devices, &device->node);
	return device;
}

int verbs_device_get(struct verbs_provider *provider, struct rdma_cm_id *id,
		     struct verbs_device **result, struct fault *fault)
{
	struct verbs_device *device = NULL;

	list_for_each(node, &provider->devices) {
		struct verbs_device *candidate = container_of(node, struct verbs_device, node);

		if (candidate->context->device == id->verbs->device)
			device = candidate;
	}
	if (!device)
		device = open_device(provider, id->verbs->device, fault);
	if (!device)
		return -ENODEV;
	if (!device->sentinel)
		post_sentinel(device, id);
	*result = device;
	return 0;
}
