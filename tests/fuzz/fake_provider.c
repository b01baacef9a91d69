/* A provider whose peer is the fuzzer. */
#include "fake_provider.h"

#include <netinet/in.h>
#include <sanitizer/asan_interface.h>

#include "iscsi/pdu.h"
#include "iser/header.h"

struct fake_domain {
	struct provider_domain domain;
	const uint8_t *memory;
	size_t bytes;
};

struct fake_provider fake;
static struct fake_endpoint *knocking;

static struct fake_endpoint *fake_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct fake_endpoint, endpoint);
}

static void check_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes)
{
	assert(part_bytes == 0 || (part_bytes <= whole_bytes &&
				   (uintptr_t)part - (uintptr_t)whole <= whole_bytes - part_bytes));
}

static void check_in_domain(struct endpoint *endpoint, const void *buffer, size_t bytes)
{
	struct fake_domain *domain =
		container_of(fake_of(endpoint)->config.domain, struct fake_domain, domain);

	check_within(buffer, bytes, domain->memory, domain->bytes);
}

static void do_work(struct deferred *deferred)
{
	struct fake_endpoint *end = container_of(deferred, struct fake_endpoint, work);
	struct endpoint_config *config = &end->config;

	if (end->state == FAKE_CLOSING) {
		end->state = FAKE_UNUSED;
		ASAN_UNPOISON_MEMORY_REGION(config->rings, config->rings_bytes);
		config->events->closed(config->owner);
	} else if (end->state == FAKE_NEW) {
		end->state = FAKE_OPEN;
		if (end->is_connecting_side)
			config->events->prepared(config->owner, true, config->private_data);
		config->events->established(config->owner, NULL, 0);
	} else if (end->state == FAKE_OPEN && !fake.holds_completions &&
		   end->endpoint.completed < end->endpoint.posted) {
		end->endpoint.completed = end->endpoint.posted;
		config->events->completed(config->owner);
	}
}

static void count_request(struct endpoint *endpoint)
{
	endpoint->posted++;
	assert(endpoint->posted - endpoint->completed <= fake_of(endpoint)->config.send_depth);
	deferred_schedule(&fake.scheduler, &fake_of(endpoint)->work);
}

static void post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	struct fake_endpoint *end = fake_of(endpoint);

	assert(end->receives_posted - end->receives_used < end->config.receive_depth);
	check_within(buffer, bytes, end->config.rings, end->config.rings_bytes);
	end->receives[end->receives_posted++ % FAKE_RECEIVES_MAX] =
		(struct endpoint_message){ .buffer = buffer, .length = bytes };
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct fake_endpoint *end = fake_of(endpoint);
	const uint8_t *bhs = (const uint8_t *)send->header + ISER_HEADER_BYTES;

	check_within(send->header, send->header_bytes, end->config.rings, end->config.rings_bytes);
	check_in_domain(endpoint, send->payload, send->payload_bytes);
	if (send->header_bytes >= ISER_PDU_HEADERS_BYTES) {
		assert(ISER_PDU_HEADERS_BYTES + bhs_data_bytes(bhs) <=
		       send->header_bytes + send->payload_bytes);
		end->tags[end->sent_count++ % FAKE_TAGS] = bhs_itt(bhs);
		memcpy(end->last_sent, bhs, ISCSI_BHS_BYTES);
	}
	count_request(endpoint);
}

static void post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		       struct remote_buffer remote)
{
	check_in_domain(endpoint, buffer, bytes);
	count_request(endpoint);
}

static void post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
		      struct remote_buffer remote)
{
	check_in_domain(endpoint, buffer, bytes);
	memset(buffer, 0, bytes);
	if (fake.remote_data.length > 0)
		memcpy(buffer, fake.remote_data.bytes, MIN(bytes, fake.remote_data.length));
	count_request(endpoint);
}

static struct remote_buffer expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				   uint32_t bytes, enum remote_access access)
{
	assert(slot < fake_of(endpoint)->config.key_slots);
	check_in_domain(endpoint, buffer, bytes);
	count_request(endpoint);
	return (struct remote_buffer){ .key = slot };
}

static uint64_t revoke_key(struct endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer)
{
	if (answer->invalidated)
		return 0;
	count_request(endpoint);
	return endpoint->posted;
}

static void close_endpoint(struct endpoint *endpoint)
{
	struct fake_endpoint *end = fake_of(endpoint);

	assert(end->state != FAKE_CLOSING && end->state != FAKE_UNUSED);
	end->state = FAKE_CLOSING;
	deferred_schedule(&fake.scheduler, &end->work);
}

static struct endpoint *open_endpoint(struct fake_endpoint *end,
				      const struct endpoint_config *config)
{
	assert(end->state == FAKE_UNUSED && config->receive_depth <= FAKE_RECEIVES_MAX);
	*end = (struct fake_endpoint){ .endpoint.ops = fake.provider.ops,
				       .config = *config,
				       .state = FAKE_NEW,
				       .work.run = do_work };
	deferred_schedule(&fake.scheduler, &end->work);
	return &end->endpoint;
}

static int connect_endpoint(const struct endpoint_config *config,
			    const struct sockaddr_storage *peer,
			    const struct sockaddr_storage *source, struct endpoint **endpoint,
			    struct fault *fault)
{
	*endpoint = open_endpoint(&fake.endpoints[0], config);
	fake.endpoints[0].is_connecting_side = true;
	return 0;
}

static int accept_request(struct connect_request *request, const struct endpoint_config *config,
			  struct endpoint **endpoint, struct fault *fault)
{
	*endpoint = open_endpoint(knocking, config);
	return 0;
}

static int start_listening(struct provider *provider, struct sockaddr_storage *address,
			   connect_request_handler *handler, void *owner,
			   struct provider_listener **listener, struct fault *fault)
{
	static struct provider_listener only = { &fake.provider };

	fake.handler = handler;
	fake.listener_owner = owner;
	*listener = &only;
	return 0;
}

static void listener_free(struct provider_listener *listener)
{
	fake.handler = NULL;
}

static int domain_new(struct provider *provider, void *memory, size_t bytes, enum key_strategy keys,
		      struct provider_domain **domain, struct fault *fault)
{
	struct fake_domain *made = malloc(sizeof(*made));

	*made = (struct fake_domain){ { provider }, memory, bytes };
	*domain = &made->domain;
	return 0;
}

static void domain_free(struct provider_domain *domain)
{
	free(domain);
}

void fake_reset(void)
{
	static const struct provider_ops ops = {
		.name = "fake",
		.domain_new = domain_new,
		.domain_free = domain_free,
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

	fake = (struct fake_provider){ .provider.ops = &ops };
	scheduler_init(&fake.scheduler, NS_PER_SECOND, 1);
}

void fake_wait_ms(uint64_t ms)
{
	uint64_t end_ns = fake.scheduler.now_ns + ms * NS_PER_MS;
	uint64_t next_ns;

	while ((next_ns = scheduler_next_deadline_ns(&fake.scheduler)) <= end_ns) {
		scheduler_advance(&fake.scheduler, MAX(next_ns, fake.scheduler.now_ns));
		scheduler_run_deferred(&fake.scheduler);
	}
	scheduler_advance(&fake.scheduler, end_ns);
}

void fake_knock(struct fake_endpoint *endpoint, uint8_t iser_flags)
{
	struct connect_request request = { .provider = &fake.provider,
					   .local.ss_family = AF_INET,
					   .peer.ss_family = AF_INET,
					   .private_data = &iser_flags,
					   .private_bytes = 1 };

	if (endpoint->state != FAKE_UNUSED)
		return;
	knocking = endpoint;
	fake.handler(fake.listener_owner, &request);
	fake_wait_ms(0);
}

void fake_fail(struct fake_endpoint *endpoint)
{
	struct fault fault;

	if (endpoint->state != FAKE_OPEN)
		return;
	endpoint->state = FAKE_FAILED;
	fault_set(&fault, FAULT_UNREACHABLE, "the connection was lost");
	endpoint->config.events->failed(endpoint->config.owner, &fault);
	fake_wait_ms(0);
}

void fake_deliver(struct fake_endpoint *endpoint, struct input message, const uint32_t *itt,
		  bool invalidated)
{
	struct endpoint_message arrival =
		endpoint->receives[endpoint->receives_used % FAKE_RECEIVES_MAX];
	uint8_t *buffer = arrival.buffer;

	if (endpoint->state != FAKE_OPEN || endpoint->receives_used == endpoint->receives_posted ||
	    message.length > arrival.length) {
		fake_fail(endpoint);
		return;
	}
	endpoint->receives_used++;
	/* What lies past the message is an earlier message's, and nobody may read it. */
	ASAN_POISON_MEMORY_REGION(buffer, arrival.length);
	ASAN_UNPOISON_MEMORY_REGION(buffer, message.length);
	memcpy(buffer, message.bytes, message.length);
	if (itt && message.length >= ISER_PDU_HEADERS_BYTES)
		put_be32(buffer + ISER_HEADER_BYTES + BHS_ITT, *itt);
	arrival.length = message.length;
	arrival.invalidated = invalidated;
	endpoint->config.events->received(endpoint->config.owner, &arrival);
	fake_wait_ms(0);
}

void fake_hold_completions(bool hold)
{
	fake.holds_completions = hold;
	for (size_t i = 0; i < ARRAY_LENGTH(fake.endpoints); i++)
		if (fake.endpoints[i].state == FAKE_OPEN)
			deferred_schedule(&fake.scheduler, &fake.endpoints[i].work);
	fake_wait_ms(0);
}
