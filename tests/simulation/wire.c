/* One connection of the fake provider: its packets, their delays, and how it ends. */
#include <netinet/in.h>
#include <stdlib.h>

#include "target.h"

static struct list spare_packets = { &spare_packets, &spare_packets };

static struct wire *wire_of(struct fake_endpoint *endpoint)
{
	return container_of(endpoint, struct wire, fake);
}

static struct packet *first_packet(const struct lane *lane)
{
	return container_of(lane->packets.next, struct packet, node);
}

static void empty_lane(struct lane *lane)
{
	timer_stop(&lane->timer);
	for (struct list *node; (node = list_pop(&lane->packets));)
		list_append(&spare_packets, node);
}

static bool carries_packets(const struct wire *wire)
{
	return !wire->is_cut && !wire->is_reset;
}

bool wire_holds_packets(const struct wire *wire)
{
	return wire->held_until_ns > world_now_ns() && carries_packets(wire) &&
	       !list_is_empty(&wire->outbound.packets);
}

static void free_if_spent(struct wire *wire)
{
	if (wire->state != WIRE_CLOSED ||
	    (carries_packets(wire) && !list_is_empty(&wire->outbound.packets)))
		return;
	empty_lane(&wire->outbound);
	empty_lane(&wire->inbound);
	target_forget_wire(wire);
	list_remove(&wire->node);
	free(wire);
}

static void fail(struct wire *wire, const char *cause)
{
	wire->state = WIRE_FAILED;
	fake_fail(&wire->fake, FAULT_UNREACHABLE, cause);
}

static void arrive(struct wire *wire, const struct packet *packet)
{
	if (packet->news)
		observe_arrival(wire, packet);
	fake_receive(&wire->fake, packet->bytes, packet->length, false);
}

static void deliver(struct timer *timer)
{
	struct lane *lane = container_of(timer, struct lane, timer);
	struct wire *wire = lane->wire;
	bool is_outbound = lane == &wire->outbound;
	uint64_t held_until_ns = is_outbound ? wire->held_until_ns : 0;

	while (!list_is_empty(&lane->packets)) {
		struct packet *packet = first_packet(lane);
		uint64_t due_ns = MAX(packet->due_ns, held_until_ns);

		if (due_ns > world_now_ns()) {
			timer_start(&world.scheduler, timer,
				    howmany(due_ns - world_now_ns(), NS_PER_MS));
			break;
		}
		list_pop(&lane->packets);
		if (carries_packets(wire) && is_outbound)
			target_receive(wire, packet);
		else if (carries_packets(wire) && wire->state == WIRE_OPEN && !wire->is_orphan &&
			 !wire->is_deaf)
			arrive(wire, packet);
		list_insert_after(&spare_packets, &packet->node);
	}
	free_if_spent(wire);
}

static struct packet *enqueue(struct lane *lane)
{
	struct list *spare = list_pop(&spare_packets);
	struct packet *packet =
		spare ? container_of(spare, struct packet, node) : world_allocate(sizeof(*packet));
	uint32_t delay_ms = 0;

	if (!world.is_instant)
		delay_ms = world_random(network.paths[lane->wire->path].latency_ms + 1);
	packet->due_ns = world_now_ns() + delay_ms * NS_PER_MS;
	packet->news = NEWS_NONE;
	if (list_is_empty(&lane->packets))
		timer_start(&world.scheduler, &lane->timer, delay_ms);
	list_append(&lane->packets, &packet->node);
	return packet;
}

struct packet *wire_reply(struct wire *wire)
{
	return enqueue(&wire->inbound);
}

static void on_wire_timer(struct timer *timer)
{
	struct wire *wire = container_of(timer, struct wire, timer);

	switch (wire->state) {
	case WIRE_NEW:
		wire->state = WIRE_CONNECTING;
		timer_start(&world.scheduler, timer,
			    wire->is_cut ? wire->fake.config.connect_timeout_ms : 1);
		fake_prepare(&wire->fake, false);
		break;
	case WIRE_CONNECTING:
		wire->state = WIRE_OPEN;
		if (!carries_packets(wire) || wire->is_orphan)
			fail(wire, "no answer");
		else
			fake_establish(&wire->fake, NULL, 0);
		break;
	case WIRE_OPEN:
		fail(wire, "the connection was reset");
		break;
	case WIRE_CLOSING:
		wire->state = WIRE_CLOSED;
		fake_finish_closing(&wire->fake);
		free_if_spent(wire);
		break;
	case WIRE_FAILED:
	case WIRE_CLOSED:
		break;
	}
}

void wire_reset(struct wire *wire)
{
	wire->is_reset = true;
	if (wire->state == WIRE_OPEN && !wire->is_cut && !wire->is_deaf)
		timer_start(&world.scheduler, &wire->timer, world_random(5));
}

uint32_t wire_fetch(struct wire *wire, const struct packet *packet, uint8_t *data)
{
	const uint8_t *bhs = packet_bhs(packet);
	uint32_t immediate = get_be24(bhs + BHS_DATA_LENGTH);

	if (bhs_opcode(bhs) != ISCSI_OP_SCSI_COMMAND || !(bhs[BHS_FLAGS] & ISCSI_COMMAND_WRITE))
		return 0;

	uint32_t bytes = get_be32(bhs + BHS_EXPECTED_LENGTH);

	if (data)
		memmove(data, bhs + ISCSI_BHS_BYTES, immediate);
	if (data && bytes > immediate)
		memcpy(data + immediate,
		       fake_reach(&wire->fake, iser_header_decode(packet->bytes).write,
				  bytes - immediate, REMOTE_ACCESS_READ),
		       bytes - immediate);
	return bytes;
}

void wire_orphan(struct wire *wire)
{
	if (wire->is_orphan)
		return;
	list_for_each(node, &wire->outbound.packets) {
		struct packet *packet = container_of(node, struct packet, node);
		uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
		uint32_t bytes = wire_fetch(wire, packet, NULL);

		if (!bytes)
			continue;
		if (bytes > ISCSI_SEGMENT_BYTES)
			world_violation("a command broke the disk's limits");
		put_be24(bhs + BHS_DATA_LENGTH, wire_fetch(wire, packet, bhs + ISCSI_BHS_BYTES));
		tallies[TALLY_HELD_WRITES] += wire_holds_packets(wire);
	}
	wire->is_orphan = true;
	if (wire->state == WIRE_OPEN || wire->state == WIRE_CONNECTING)
		timer_start(&world.scheduler, &wire->timer, 0);
}

static void complete(struct deferred *deferred)
{
	struct wire *wire = container_of(deferred, struct wire, completion);

	if (wire->state != WIRE_OPEN || wire->is_cut)
		return;
	fake_complete(&wire->fake, wire->fake.endpoint.posted);
}

static struct fake_endpoint *open_wire(const struct endpoint_config *config,
				       const struct sockaddr_storage *peer)
{
	struct wire *wire = world_allocate(sizeof(*wire));

	wire->process = container_of(config->domain, struct process, fake.domain);
	wire->path = ((const struct sockaddr_in *)peer)->sin_port;
	wire->is_cut = network.paths[wire->path].is_cut;
	wire->is_to_impostor = network.paths[wire->path].leads_to_impostor;
	wire->is_orphan = wire->process->is_dead;
	wire->timer.expired = on_wire_timer;
	wire->completion.run = complete;
	wire->outbound = wire->inbound = (struct lane){ .wire = wire, .timer.expired = deliver };
	list_init(&wire->outbound.packets);
	list_init(&wire->inbound.packets);
	list_append(&network.wires, &wire->node);
	timer_start(&world.scheduler, &wire->timer, 0);
	return &wire->fake;
}

static void take_send(struct fake_endpoint *endpoint, const struct endpoint_send *send)
{
	struct wire *wire = wire_of(endpoint);

	if (wire->is_orphan)
		return;

	struct packet *packet = enqueue(&wire->outbound);

	memcpy(packet->bytes, send->header, send->header_bytes);
	if (send->payload_bytes)
		memcpy(packet->bytes + send->header_bytes, send->payload, send->payload_bytes);
	packet->length = send->header_bytes + send->payload_bytes;
	if (!world.is_instant)
		observe_sending(wire, packet);
	deferred_schedule(&world.scheduler, &wire->completion);
}

static void close_wire(struct fake_endpoint *endpoint)
{
	struct wire *wire = wire_of(endpoint);

	target_note_closing(wire);
	wire_orphan(wire);
	wire->state = WIRE_CLOSING;
	deferred_cancel(&wire->completion);
	timer_start(&world.scheduler, &wire->timer, world_random(20));
}

/* As when one path's adapter has the memory registered, and another's has not. */
static bool can_reach(struct endpoint *endpoint, const void *buffer, size_t bytes)
{
	return container_of(endpoint, struct wire, fake.endpoint)->path == 0;
}

static void report_violation(const char *rule)
{
	world_violation("%s", rule);
}

const struct fake_peer wire_peer = {
	.violation = report_violation,
	.open = open_wire,
	.send = take_send,
	.close = close_wire,
	.can_reach = can_reach,
};
