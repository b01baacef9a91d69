/* The fake provider and dialer. They hold the initiator to the provider's contract. */
#include <netinet/in.h>
#include <stdlib.h>

#include "iser/initiator.h"
#include "world.h"

struct pending_name {
	struct timer timer;
	struct dialer_lookup *lookup;
};

static struct wire *wire_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct wire, endpoint);
}

static struct packet *first_packet(const struct lane *lane)
{
	return container_of(lane->packets.next, struct packet, node);
}

static void empty_lane(struct lane *lane)
{
	timer_stop(&lane->timer);
	for (struct list *node; (node = list_pop(&lane->packets));)
		list_append(&lane->wire->world->spare_packets, node);
}

static void fail(struct wire *wire, const char *cause)
{
	struct fault fault;

	wire->state = WIRE_FAILED;
	fault_set(&fault, FAULT_UNREACHABLE, "%s", cause);
	wire->config.events->failed(wire->config.owner, &fault);
}

static void arrive(struct wire *wire, const struct packet *packet)
{
	if (wire->receives_used == wire->receives_posted)
		world_violation(wire->world, "credit: a message arrived with no receive posted");

	struct endpoint_message message = {
		.buffer = wire->receives[wire->receives_used++ % ARRAY_LENGTH(wire->receives)],
		.length = packet->length,
	};

	memcpy(message.buffer, packet->bytes, packet->length);
	wire->config.events->received(wire->config.owner, &message);
}

static void deliver(struct timer *timer)
{
	struct lane *lane = container_of(timer, struct lane, timer);
	struct wire *wire = lane->wire;
	struct scheduler *scheduler = &wire->world->scheduler;

	while (!list_is_empty(&lane->packets) && first_packet(lane)->due_ns <= scheduler->now_ns) {
		struct packet *packet = container_of(list_pop(&lane->packets), struct packet, node);
		bool gets_through = wire->state == WIRE_OPEN && !wire->is_cut && !wire->is_reset;

		if (gets_through && lane == &wire->outbound)
			target_receive(wire, packet);
		else if (gets_through)
			arrive(wire, packet);
		list_insert_after(&wire->world->spare_packets, &packet->node);
	}
	if (!list_is_empty(&lane->packets))
		timer_start(scheduler, timer,
			    howmany(first_packet(lane)->due_ns - scheduler->now_ns, NS_PER_MS));
}

static struct packet *enqueue(struct lane *lane)
{
	struct world *world = lane->wire->world;
	struct list *spare = list_pop(&world->spare_packets);
	struct packet *packet =
		spare ? container_of(spare, struct packet, node) : malloc(sizeof(*packet));
	uint32_t delay_ms = 0;

	if (!packet)
		world_violation(world, "out of memory");
	if (!world->is_instant)
		delay_ms = world_random(world, world->paths[lane->wire->path].latency_ms + 1);
	packet->due_ns = world->scheduler.now_ns + delay_ms * NS_PER_MS;
	if (list_is_empty(&lane->packets))
		timer_start(&world->scheduler, &lane->timer, delay_ms);
	list_append(&lane->packets, &packet->node);
	return packet;
}

struct packet *wire_reply(struct wire *wire)
{
	return enqueue(&wire->inbound);
}

static void free_wire(struct wire *wire)
{
	struct endpoint_config config = wire->config;

	empty_lane(&wire->outbound);
	empty_lane(&wire->inbound);
	target_forget_wire(wire);
	list_remove(&wire->node);
	free(wire);
	config.events->closed(config.owner);
}

static void on_wire_timer(struct timer *timer)
{
	struct wire *wire = container_of(timer, struct wire, timer);
	const struct endpoint_events *events = wire->config.events;

	switch (wire->state) {
	case WIRE_NEW:
		wire->state = WIRE_CONNECTING;
		timer_start(&wire->world->scheduler, timer,
			    wire->is_cut ? wire->config.connect_timeout_ms : 1);
		events->prepared(wire->config.owner, false, wire->config.private_data);
		break;
	case WIRE_CONNECTING:
		wire->state = WIRE_OPEN;
		if (wire->is_cut || wire->is_reset)
			fail(wire, "no answer");
		else
			events->established(wire->config.owner, NULL, 0);
		break;
	case WIRE_OPEN:
		fail(wire, "the connection was reset");
		break;
	case WIRE_CLOSING:
		free_wire(wire);
		break;
	case WIRE_FAILED:
		break;
	}
}

void wire_reset(struct wire *wire)
{
	wire->is_reset = true;
	if (wire->state == WIRE_OPEN && !wire->is_cut)
		timer_start(&wire->world->scheduler, &wire->timer, world_random(wire->world, 5));
}

static void complete(struct deferred *deferred)
{
	struct wire *wire = container_of(deferred, struct wire, completion);

	if (wire->state != WIRE_OPEN || wire->is_cut)
		return;
	wire->endpoint.completed = wire->endpoint.posted;
	wire->config.events->completed(wire->config.owner);
}

static int connect_wire(const struct endpoint_config *config, const struct sockaddr_storage *peer,
			const struct sockaddr_storage *source, struct endpoint **endpoint,
			struct fault *fault)
{
	struct world *world = container_of(config->domain, struct world, domain);
	struct wire *wire = calloc(1, sizeof(*wire));

	if (!wire)
		return fault_out_of_memory(fault);
	wire->endpoint = (struct endpoint){
		.ops = world->provider.ops,
		.key_strategy = "per-command",
		.device_name = "model",
	};
	wire->world = world;
	wire->config = *config;
	wire->path = ((const struct sockaddr_in *)peer)->sin_port;
	wire->is_cut = world->paths[wire->path].is_cut;
	wire->timer.expired = on_wire_timer;
	wire->completion.run = complete;
	wire->outbound = wire->inbound = (struct lane){ .wire = wire, .timer.expired = deliver };
	list_init(&wire->outbound.packets);
	list_init(&wire->inbound.packets);
	list_append(&world->wires, &wire->node);
	timer_start(&world->scheduler, &wire->timer, 0);
	*endpoint = &wire->endpoint;
	return 0;
}

static void post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	struct wire *wire = wire_of(endpoint);

	wire->receives[wire->receives_posted++ % ARRAY_LENGTH(wire->receives)] = buffer;
	if (wire->receives_posted - wire->receives_used > wire->config.receive_depth)
		world_violation(wire->world, "credit: the receive queue overflowed");
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct wire *wire = wire_of(endpoint);
	struct packet *packet = enqueue(&wire->outbound);

	if (++endpoint->posted - endpoint->completed > wire->config.send_depth)
		world_violation(wire->world, "credit: the send queue overflowed");
	memcpy(packet->bytes, send->header, send->header_bytes);
	if (send->payload_bytes)
		memcpy(packet->bytes + send->header_bytes, send->payload, send->payload_bytes);
	packet->length = send->header_bytes + send->payload_bytes;
	deferred_schedule(&wire->world->scheduler, &wire->completion);
}

static struct remote_buffer expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				   uint32_t bytes, enum remote_access access)
{
	struct wire *wire = wire_of(endpoint);
	uint32_t key = ++wire->last_key * WIRE_SLOTS + slot;

	if (wire->exposures[slot].buffer)
		world_violation(wire->world, "a key slot was used twice");
	wire->exposures[slot] = (struct exposure){ buffer, bytes, key };
	return (struct remote_buffer){ .key = key };
}

static uint64_t revoke_key(struct endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer)
{
	wire_of(endpoint)->exposures[slot].buffer = NULL;
	return 0;
}

uint8_t *wire_reach(struct wire *wire, struct remote_buffer remote, uint32_t bytes)
{
	const struct exposure *exposure = &wire->exposures[remote.key % WIRE_SLOTS];

	if (!exposure->buffer || exposure->key != remote.key ||
	    remote.address + bytes > exposure->bytes)
		world_violation(wire->world, "a command's key does not cover its data");
	return exposure->buffer + remote.address;
}

static void close_wire(struct endpoint *endpoint)
{
	struct wire *wire = wire_of(endpoint);

	wire->state = WIRE_CLOSING;
	deferred_cancel(&wire->completion);
	timer_start(&wire->world->scheduler, &wire->timer, world_random(wire->world, 20));
}

bool network_exposes(const struct world *world, const void *buffer, size_t bytes)
{
	const uint8_t *start = buffer;

	list_for_each(node, &world->wires) {
		const struct wire *wire = container_of(node, struct wire, node);

		for (uint32_t slot = 0; slot < wire->config.key_slots; slot++) {
			const struct exposure *exposure = &wire->exposures[slot];

			if (exposure->buffer && exposure->buffer < start + bytes &&
			    start < exposure->buffer + exposure->bytes)
				return true;
		}
	}
	return false;
}

void network_cut(struct world *world, unsigned int path)
{
	world->paths[path].is_cut = true;
	list_for_each(node, &world->wires)
		if (container_of(node, struct wire, node)->path == path)
			container_of(node, struct wire, node)->is_cut = true;
}

void network_reset_path(struct world *world, unsigned int path)
{
	list_for_each(node, &world->wires)
		if (container_of(node, struct wire, node)->path == path)
			wire_reset(container_of(node, struct wire, node));
}

static void answer_lookup(struct timer *timer)
{
	struct pending_name *pending = container_of(timer, struct pending_name, timer);
	struct dialer_lookup *lookup = pending->lookup;
	struct dialer_route route = { .peer.ss_family = AF_INET };

	((struct sockaddr_in *)&route.peer)->sin_port = lookup->portal.port;
	free(pending);
	lookup->done(lookup, &route, 1, NULL);
}

static int resolve(struct dialer *dialer, struct dialer_lookup *lookup, struct fault *fault)
{
	struct world *world = container_of(dialer, struct world, dialer);
	struct pending_name *pending = malloc(sizeof(*pending));

	if (!pending)
		return fault_out_of_memory(fault);
	*pending = (struct pending_name){ .timer.expired = answer_lookup, .lookup = lookup };
	lookup->pending = pending;
	timer_start(&world->scheduler, &pending->timer, world_random(world, 3));
	return 0;
}

static void cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	timer_stop(&((struct pending_name *)lookup->pending)->timer);
	free(lookup->pending);
}

static int open_datamover(struct dialer *dialer, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	return iser_datamover_open(config, &container_of(dialer, struct world, dialer)->domain,
				   &route->peer, NULL, datamover, fault);
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] =
			(uint8_t)world_random(container_of(dialer, struct world, dialer), 256);
}

void network_init(struct world *world)
{
	static const struct dialer_ops dialer_ops = { resolve, cancel, open_datamover,
						      fill_random };
	static const struct provider_ops provider_ops = {
		.name = "model",
		.connect = connect_wire,
		.post_receive = post_receive,
		.post_send = post_send,
		.expose = expose,
		.revoke = revoke_key,
		.close = close_wire,
	};

	world->dialer.ops = &dialer_ops;
	world->provider.ops = &provider_ops;
	world->domain.provider = &world->provider;
}
