/* The fake provider. The simulation takes the word before a rule's colon for its name. */
#include "fake_provider.h"

#include <stdlib.h>
#include <string.h>

#include "base/list.h"

static struct fake_provider *provider_of(struct provider *provider)
{
	return container_of(provider, struct fake_provider, provider);
}

static struct fake_endpoint *fake_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct fake_endpoint, endpoint);
}

static void require(const struct fake_endpoint *end, bool holds, const char *rule)
{
	if (holds)
		return;
	end->provider->peer->violation(rule);
	abort();
}

static bool is_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes)
{
	return part_bytes == 0 || (part_bytes <= whole_bytes &&
				   (uintptr_t)part - (uintptr_t)whole <= whole_bytes - part_bytes);
}

static void require_in_rings(const struct fake_endpoint *end, const void *buffer, size_t bytes)
{
	require(end, is_within(buffer, bytes, end->config.rings, end->config.rings_bytes),
		"a header or a receive lies outside the rings");
}

static void require_in_domain(const struct fake_endpoint *end, const void *buffer, size_t bytes)
{
	struct fake_domain *domain = container_of(end->config.domain, struct fake_domain, domain);

	require(end, !domain->is_bounded || is_within(buffer, bytes, domain->memory, domain->bytes),
		"data lies outside the domain's memory");
}

static int domain_new(struct provider *provider, void *memory, size_t bytes, enum key_strategy keys,
		      struct provider_domain **domain, struct fault *fault)
{
	struct fake_domain *made = malloc(sizeof(*made));

	if (!made)
		return fault_out_of_memory(fault);
	*made = (struct fake_domain){ { .provider = provider }, true, memory, bytes };
	*domain = &made->domain;
	return 0;
}

static void domain_free(struct provider_domain *domain)
{
	free(domain);
}

static int connect_endpoint(const struct endpoint_config *config,
			    const struct sockaddr_storage *peer,
			    const struct sockaddr_storage *source, struct endpoint **endpoint,
			    struct fault *fault)
{
	struct fake_provider *provider = provider_of(config->domain->provider);
	struct fake_endpoint *end = provider->peer->open(config, peer);

	*end = (struct fake_endpoint){
		.endpoint.ops = &provider->ops,
		.endpoint.key_strategy = provider->has_windows ? "window" : "per-command",
		.endpoint.device_name = "model",
		.config = *config,
		.provider = provider,
	};
	require(end,
		config->receive_depth <= FAKE_RECEIVES_MAX && config->key_slots <= FAKE_KEY_SLOTS,
		"an endpoint is deeper than the fake provider allows");
	*endpoint = &end->endpoint;
	return 0;
}

static int start_listening(struct provider *provider, struct sockaddr_storage *address,
			   connect_request_handler *handler, void *owner,
			   struct provider_listener **listener, struct fault *fault)
{
	struct fake_provider *fake = provider_of(provider);

	fake->handler = handler;
	fake->listener_owner = owner;
	*listener = &fake->listener;
	return 0;
}

static void listener_free(struct provider_listener *listener)
{
	provider_of(listener->provider)->handler = NULL;
}

static int accept_request(struct connect_request *request, const struct endpoint_config *config,
			  struct endpoint **endpoint, struct fault *fault)
{
	return connect_endpoint(config, NULL, NULL, endpoint, fault);
}

static uint64_t count_request(struct fake_endpoint *end)
{
	require(end, !end->is_closing, "a request was posted after close()");
	require(end, ++end->endpoint.posted - end->endpoint.completed <= end->config.send_depth,
		"credit: the send queue overflowed");
	if (end->provider->peer->posted)
		end->provider->peer->posted(end);
	return end->endpoint.posted;
}

static void post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require(end, end->receives_posted - end->receives_used < end->config.receive_depth,
		"credit: the receive queue overflowed");
	require_in_rings(end, buffer, bytes);
	end->receives[end->receives_posted++ % FAKE_RECEIVES_MAX] =
		(struct fake_receive){ buffer, bytes };
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require_in_rings(end, send->header, send->header_bytes);
	require_in_domain(end, send->payload, send->payload_bytes);
	count_request(end);
	end->provider->peer->send(end, send);
}

static void post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		       struct remote_buffer remote)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require_in_domain(end, buffer, bytes);
	count_request(end);
	if (end->provider->peer->write)
		end->provider->peer->write(buffer, bytes, remote);
}

static void post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
		      struct remote_buffer remote)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require_in_domain(end, buffer, bytes);
	count_request(end);
	if (end->provider->peer->read)
		end->provider->peer->read(buffer, bytes, remote);
}

static struct remote_buffer expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				   uint32_t bytes, enum remote_access access)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require(end, slot < end->config.key_slots, "there is no such key slot");
	require_in_domain(end, buffer, bytes);

	struct fake_exposure *exposure = &end->exposures[slot];
	uint32_t key = exposure->key ? exposure->key + FAKE_KEY_SLOTS : FAKE_FIRST_KEY + slot;

	require(end, !exposure->buffer, "a key slot was used twice");
	*exposure = (struct fake_exposure){ buffer, bytes, key, access };
	if (end->provider->has_windows)
		count_request(end);
	return (struct remote_buffer){ .address = FAKE_ADDRESS, .key = key };
}

static uint64_t revoke_key(struct endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require(end, slot < end->config.key_slots && end->exposures[slot].buffer,
		"a key was revoked that was not exposed");
	end->exposures[slot].buffer = NULL;
	return end->provider->has_windows && !answer->invalidated ? count_request(end) : 0;
}

static void close_endpoint(struct endpoint *endpoint)
{
	struct fake_endpoint *end = fake_of(endpoint);

	require(end, !end->is_closing, "an endpoint was closed twice");
	end->is_closing = true;
	if (end->provider->peer->close)
		end->provider->peer->close(end);
}

void fake_provider_init(struct fake_provider *provider, const struct fake_peer *peer)
{
	*provider = (struct fake_provider){
		.provider.ops = &provider->ops,
		.peer = peer,
		.listener.provider = &provider->provider,
	};
	provider->ops = (struct provider_ops){
		.name = "model",
		.domain_new = domain_new,
		.domain_free = domain_free,
		.can_reach = peer->can_reach,
		.connect = connect_endpoint,
		.listen = start_listening,
		.listener_free = listener_free,
		.accept = accept_request,
		.post_receive = post_receive,
		.post_send = post_send,
		.post_write = post_write,
		.post_read = post_read,
		.expose = expose,
		.revoke = revoke_key,
		.close = close_endpoint,
	};
}

const struct fake_receive *fake_next_receive(const struct fake_endpoint *endpoint)
{
	if (endpoint->receives_used == endpoint->receives_posted)
		return NULL;
	return &endpoint->receives[endpoint->receives_used % FAKE_RECEIVES_MAX];
}

uint8_t *fake_reach(struct fake_endpoint *endpoint, struct remote_buffer remote, size_t bytes,
		    enum remote_access access)
{
	const struct fake_exposure *exposure = &endpoint->exposures[remote.key % FAKE_KEY_SLOTS];
	uint64_t offset = remote.address - FAKE_ADDRESS;

	require(endpoint,
		exposure->buffer && exposure->key == remote.key && exposure->access == access &&
			offset <= exposure->bytes && bytes <= exposure->bytes - offset,
		"a command's key does not cover its data");
	return exposure->buffer + offset;
}

void fake_request_connection(struct fake_provider *provider, struct connect_request *request)
{
	request->provider = &provider->provider;
	provider->handler(provider->listener_owner, request);
}

void fake_prepare(struct fake_endpoint *endpoint, bool can_invalidate)
{
	struct endpoint_config *config = &endpoint->config;

	config->events->prepared(config->owner, can_invalidate, config->private_data);
}

void fake_establish(struct fake_endpoint *endpoint, const void *private_data, size_t bytes)
{
	endpoint->config.events->established(endpoint->config.owner, private_data, bytes);
}

void fake_receive(struct fake_endpoint *endpoint, const void *message, size_t bytes,
		  bool invalidated)
{
	const struct fake_receive *receive = fake_next_receive(endpoint);

	require(endpoint, receive, "credit: a message arrived with no receive posted");
	require(endpoint, bytes <= receive->bytes, "a receive is too small for its message");

	struct endpoint_message arrival = { receive->buffer, (uint32_t)bytes, invalidated, 0 };

	endpoint->receives_used++;
	memcpy(receive->buffer, message, bytes);
	endpoint->config.events->received(endpoint->config.owner, &arrival);
}

void fake_complete(struct fake_endpoint *endpoint, uint64_t through)
{
	endpoint->endpoint.completed = through;
	endpoint->config.events->completed(endpoint->config.owner);
}

void fake_fail(struct fake_endpoint *endpoint, enum fault_kind kind, const char *cause)
{
	struct fault fault;

	fault_set(&fault, kind, "%s", cause);
	endpoint->config.events->failed(endpoint->config.owner, &fault);
}

void fake_finish_closing(struct fake_endpoint *endpoint)
{
	require(endpoint, endpoint->is_closing, "the endpoint was never closed");
	endpoint->is_closed = true;
	endpoint->config.events->closed(endpoint->config.owner);
}
