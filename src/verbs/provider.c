/* The verbs provider's ops, and the connection manager's events on their way to a handler. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "internal.h"

int verbs_watch(struct verbs_provider *provider, struct loop_watch *watch, int fd,
		void (*ready)(struct loop_watch *watch, uint32_t events))
{
	*watch = (struct loop_watch){ .fd = fd, .ready = ready };
	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		return -errno;
	return loop_watch_add(provider->loop, watch, EPOLLIN);
}

void verbs_unwatch(struct verbs_provider *provider, struct loop_watch *watch)
{
	if (watch->ready)
		loop_watch_remove(provider->loop, watch);
	watch->ready = NULL;
}

/* librdmacm opens a device in here, the first time that an address leads to it. */
static void fetch_event(struct driver_call *call)
{
	struct rdma_cm_event **raw = &call->provider->fetched;

	if (rdma_get_cm_event(call->provider->channel, raw))
		*raw = NULL;
	else if ((*raw)->event == RDMA_CM_EVENT_DEVICE_REMOVAL && (*raw)->id->verbs)
		verbs_release_shared_context((*raw)->id->verbs);
}

/* An identifier's destruction waits for the acknowledgement, so its handler is still there. */
static void dispatch(struct rdma_cm_event *raw)
{
	struct cm_handler *handler = (raw->listen_id ? raw->listen_id : raw->id)->context;
	struct cm_event event = {
		.type = raw->event,
		.status = raw->status,
		.id = raw->id,
		.initiator_depth = raw->param.conn.initiator_depth,
		.private_bytes = raw->param.conn.private_data_len,
	};

	if (event.private_bytes)
		memcpy(event.private_data, raw->param.conn.private_data, event.private_bytes);
	rdma_ack_cm_event(raw);
	handler->handle(handler, &event);
}

static void event_fetched(struct driver_call *call)
{
	struct verbs_provider *provider = call->provider;

	if (provider->fetched)
		dispatch(provider->fetched);
	if (provider->channel_watch.ready)
		loop_watch_set(provider->loop, &provider->channel_watch, EPOLLIN);
}

static void channel_ready(struct loop_watch *watch, uint32_t events)
{
	struct verbs_provider *provider = container_of(watch, struct verbs_provider, channel_watch);

	loop_watch_set(provider->loop, watch, 0);
	verbs_call_briefly(provider, &provider->fetch, fetch_event, event_fetched);
}

static void free_provider(struct provider *base)
{
	struct verbs_provider *provider = verbs_provider_from(base);

	verbs_unwatch(provider, &provider->channel_watch);
	verbs_end_abandoned(provider);
	list_for_each(node, &provider->devices)
		verbs_device_lose(container_of(node, struct verbs_device, node));
	verbs_calls_end(provider);
	rdma_destroy_event_channel(provider->channel);
	free(provider);
}

static const struct provider_ops verbs_ops = {
	.name = "verbs",
	.free = free_provider,
	.domain_new = verbs_domain_new,
	.domain_free = verbs_domain_free,
	.domain_free_then = verbs_domain_free_then,
	.lend = verbs_lend,
	.reclaim = verbs_reclaim,
	.can_reach = verbs_can_reach,
	.connect = verbs_connect,
	.listen = verbs_listen,
	.listener_free = verbs_listener_free,
	.accept = verbs_accept,
	.reject = verbs_reject,
	.post_receive = verbs_post_receive,
	.post_send = verbs_post_send,
	.post_write = verbs_post_write,
	.post_read = verbs_post_read,
	.expose = verbs_expose,
	.revoke = verbs_revoke,
	.close = verbs_close,
};

int verbs_provider_new(struct loop *loop, struct provider **result, struct fault *fault)
{
	static atomic_uint made;
	struct verbs_provider *provider = calloc(1, sizeof(*provider));

	if (!provider)
		return fault_out_of_memory(fault);
	provider->provider.ops = &verbs_ops;
	provider->loop = loop;
	provider->scheduler = loop_scheduler(loop);
	provider->number = made++;
	list_init(&provider->devices);
	list_init(&provider->abandoned);
	list_init(&provider->calls);
	provider->channel = rdma_create_event_channel();
	if (!provider->channel) {
		int error = errno;

		free(provider);
		return verbs_host_fault(fault, error);
	}

	int error = verbs_calls_start(provider);

	if (!error)
		error = verbs_watch(provider, &provider->channel_watch, provider->channel->fd,
				    channel_ready);
	if (error) {
		free_provider(&provider->provider);
		return verbs_host_fault(fault, -error);
	}
	*result = &provider->provider;
	return 0;
}
