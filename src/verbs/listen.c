/* Listening for RDMA connections, and accepting or rejecting each. */
#include <errno.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/log.h"
#include "internal.h"

#define BACKLOG 128
#define RELISTEN_INTERVAL_MS 1000U

struct verbs_listener {
	struct provider_listener listener;
	struct verbs_provider *provider;
	struct sockaddr_storage address;
	struct rdma_cm_id *id; /* NULL while its device is away */
	struct cm_handler cm_handler;
	struct timer relisten;
	struct driver_call destruction;
	connect_request_handler *handler;
	void *owner;
};

struct verbs_request {
	struct connect_request request;
	const struct cm_event *event;
};

static const struct cm_event *request_event(struct connect_request *request)
{
	return container_of(request, struct verbs_request, request)->event;
}

void verbs_reject(struct connect_request *request)
{
	rdma_reject(request_event(request)->id, NULL, 0);
	rdma_destroy_id(request_event(request)->id);
}

int verbs_accept(struct connect_request *request, const struct endpoint_config *config,
		 struct endpoint **result, struct fault *fault)
{
	const struct cm_event *event = request_event(request);
	struct verbs_endpoint *endpoint = verbs_endpoint_new(config);

	if (!endpoint) {
		verbs_reject(request);
		return fault_out_of_memory(fault);
	}
	endpoint->state = ENDPOINT_ACCEPTING;
	endpoint->peer_read_limit = event->initiator_depth;
	endpoint->id = event->id;
	endpoint->id->context = &endpoint->handler;
	endpoint->owes_reply = true;
	verbs_endpoint_prepare(endpoint);
	*result = &endpoint->endpoint;
	return 0;
}

static void raise_request(struct verbs_listener *listener, const struct cm_event *event)
{
	struct verbs_request request = {
		.request = {
			.provider = &listener->provider->provider,
			.local = event->id->route.addr.src_storage,
			.peer = event->id->route.addr.dst_storage,
			.private_data = event->private_data,
			.private_bytes = event->private_bytes,
		},
		.event = event,
	};

	if (verbs_call_is_busy(&listener->destruction))
		verbs_reject(&request.request);
	else
		listener->handler(listener->owner, &request.request);
}

/* Returns 0 or a negative errno. */
static int start_listening(struct verbs_listener *listener)
{
	struct rdma_cm_id *id;
	int reuse = 1;

	if (rdma_create_id(listener->provider->channel, &id, &listener->cm_handler, RDMA_PS_TCP))
		return -errno;
	/* Connections of an earlier process may linger on the port. */
	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof(reuse));
	if (rdma_bind_addr(id, (struct sockaddr *)&listener->address) || rdma_listen(id, BACKLOG)) {
		int error = errno;

		rdma_destroy_id(id);
		return -error;
	}
	listener->id = id;
	listener->address = id->route.addr.src_storage;
	return 0;
}

static void relisten(struct timer *timer)
{
	struct verbs_listener *listener = container_of(timer, struct verbs_listener, relisten);

	if (start_listening(listener))
		timer_start(listener->provider->scheduler, timer, RELISTEN_INTERVAL_MS);
}

static void handle_listener_event(struct cm_handler *handler, const struct cm_event *event)
{
	struct verbs_listener *listener = container_of(handler, struct verbs_listener, cm_handler);
	char text[ADDRESS_TEXT_SIZE];

	if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		raise_request(listener, event);
	} else if (!verbs_call_is_busy(&listener->destruction) &&
		   (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL ||
		    event->type == RDMA_CM_EVENT_ADDR_CHANGE)) {
		log_warning(
			address_format(&listener->address, text),
			"the address has left its RDMA device; listening again when it has one");
		rdma_destroy_id(listener->id);
		listener->id = NULL;
		timer_start(listener->provider->scheduler, &listener->relisten,
			    RELISTEN_INTERVAL_MS);
	}
}

static int listen_fault(struct fault *fault, const struct sockaddr_storage *address, int error)
{
	char text[ADDRESS_TEXT_SIZE];

	if (error == ENODEV)
		verbs_no_device_fault(fault, address);
	else if (error == EADDRINUSE)
		fault_set(fault, FAULT_IN_USE,
			  "the port is in use; choose another, or stop what listens there");
	else
		fault_set(fault, FAULT_HOST, "%s; use an address of an RDMA port of this host",
			  strerror(error));
	return fault_prefix(fault, "cannot listen on %s", address_format(address, text));
}

int verbs_listen(struct provider *provider, struct sockaddr_storage *address,
		 connect_request_handler *handler, void *owner, struct provider_listener **result,
		 struct fault *fault)
{
	struct verbs_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return fault_out_of_memory(fault);
	*listener = (struct verbs_listener){
		.listener.provider = provider,
		.provider = verbs_provider_from(provider),
		.address = *address,
		.cm_handler.handle = handle_listener_event,
		.relisten.expired = relisten,
		.handler = handler,
		.owner = owner,
	};

	int error = start_listening(listener);

	if (error) {
		free(listener);
		return listen_fault(fault, address, -error);
	}
	*address = listener->address;
	*result = &listener->listener;
	return 0;
}

static void destroy_listener(struct driver_call *call)
{
	struct verbs_listener *listener = container_of(call, struct verbs_listener, destruction);

	if (listener->id)
		rdma_destroy_id(listener->id);
}

static void listener_destroyed(struct driver_call *call)
{
	free(container_of(call, struct verbs_listener, destruction));
}

/* In a call, since it waits for the loop to take an event that is already fetched. */
void verbs_listener_free(struct provider_listener *base)
{
	if (!base)
		return;

	struct verbs_listener *listener = container_of(base, struct verbs_listener, listener);

	timer_stop(&listener->relisten);
	verbs_call(listener->provider, &listener->destruction, destroy_listener,
		   listener_destroyed);
}
