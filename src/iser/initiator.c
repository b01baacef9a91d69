/* The initiator's iSER datamover: rings, headers, and the life of each command's key. */
#include "iser/initiator.h"

#include <assert.h>
#include <stdlib.h>

#include "base/arena.h"
#include "iscsi/pdu.h"
#include "iser/header.h"

#define MESSAGE_BYTES (ISER_PDU_HEADERS_BYTES + ISCSI_SEGMENT_BYTES)
#define MESSAGE_STRIDE roundup(MESSAGE_BYTES, 64U)

/* The target's pings and Async Messages come without our asking. */
#define UNEXPECTED_RECEIVES 4U
/* Used receives go back in chains of this many, so the ring is longer by as much. */
#define REFILL_BATCH 8U

/* A command may post a key, its PDU, and the key's invalidation. */
#define REQUESTS_PER_COMMAND 3U

/* What Hello says of our IRD. The provider's own exchange is what binds the target. */
#define HELLO_IRD 16U

/*
 * tgt mishandles a request that it reaps before the completion of its own login response: it hangs
 * up, or never answers and may later crash. So the acknowledgement gets this much of a start.
 */
#define LOGIN_PAUSE_MS 5

enum iser_state {
	ISER_LOGIN,
	ISER_ENABLING, /* `enabled` is due when the final Login Response's callback returns */
	ISER_AWAITING_HELLO_REPLY,
	ISER_ENABLED,
	ISER_STOPPED, /* failed or closing */
};

struct command_slot {
	uint32_t itt;
	bool awaiting_response;
	bool exposed;
	uint64_t payload_request; /* the request that carries its immediate data, or 0 */
};

/* A message that has arrived, and is raised once endpoint.completed reaches @ready_at. */
struct arrival {
	uint64_t ready_at;
	uint32_t data_bytes;
};

struct iser_datamover {
	struct datamover datamover;
	struct datamover_config config;
	struct endpoint *endpoint;
	enum iser_state state;
	bool room_wanted;
	struct timer pause; /* before it raises a login response */
	uint32_t immediate_limit_bytes;
	uint32_t in_flight;
	uint32_t exposed_count; /* each has a send-queue slot kept for its invalidation */
	uint64_t remote_invalidations;

	uint8_t *rings; /* the receives, then the text buffer, then the headers */
	uint8_t *text;	/* the one control PDU with data */
	uint32_t text_bytes;
	uint64_t text_request;
	uint8_t *headers;
	uint32_t send_depth;
	uint32_t next_header;

	/* Receives are used in ring order: spent, then @held from @oldest, then posted. */
	uint32_t receive_depth;
	uint32_t oldest;
	uint32_t held;
	uint32_t spent;
	struct arrival *arrivals;

	struct command_slot slots[];
};

static struct iser_datamover *from_datamover(struct datamover *datamover)
{
	return container_of(datamover, struct iser_datamover, datamover);
}

static uint32_t receive_depth(uint32_t depth)
{
	return depth + DATAMOVER_CONTROL_SLOTS + UNEXPECTED_RECEIVES + REFILL_BATCH;
}

/* Half may go unreported, and the other half must still let every command through. */
static uint32_t send_depth(uint32_t depth)
{
	return 4 * (depth + DATAMOVER_CONTROL_SLOTS);
}

size_t iser_datamover_ring_bytes(uint32_t depth)
{
	size_t bytes = (size_t)(receive_depth(depth) + 1) * MESSAGE_STRIDE +
		       (size_t)send_depth(depth) * ISER_PDU_HEADERS_BYTES;

	return roundup(bytes, ARENA_PAGE_BYTES);
}

/* @index is less than twice the ring's length. */
static uint32_t wrap_receive(const struct iser_datamover *iser, uint32_t index)
{
	return index < iser->receive_depth ? index : index - iser->receive_depth;
}

static uint8_t *receive_buffer(const struct iser_datamover *iser, uint32_t index)
{
	return iser->rings + (size_t)index * MESSAGE_STRIDE;
}

static void refill_receives(struct iser_datamover *iser)
{
	for (; iser->spent > 0; iser->spent--) {
		uint32_t index =
			wrap_receive(iser, iser->oldest + iser->receive_depth - iser->spent);

		iser->endpoint->ops->post_receive(iser->endpoint, receive_buffer(iser, index),
						  MESSAGE_BYTES);
	}
}

static uint32_t free_send_slots(const struct iser_datamover *iser)
{
	uint32_t used = (uint32_t)(iser->endpoint->posted - iser->endpoint->completed) +
			iser->exposed_count;

	assert(used <= iser->send_depth);
	return iser->send_depth - used;
}

static uint32_t command_room(struct datamover *datamover)
{
	struct iser_datamover *iser = from_datamover(datamover);
	uint32_t slots = free_send_slots(iser);
	uint32_t room = 0;

	if (iser->state != ISER_STOPPED && slots > DATAMOVER_CONTROL_SLOTS)
		room = MIN((slots - DATAMOVER_CONTROL_SLOTS) / REQUESTS_PER_COMMAND,
			   iser->config.depth - iser->in_flight);
	iser->room_wanted |= room == 0;
	return room;
}

static bool has_control_room(struct datamover *datamover)
{
	struct iser_datamover *iser = from_datamover(datamover);
	bool room = free_send_slots(iser) > 0;

	iser->room_wanted |= !room;
	return room;
}

/* There are as many headers as send-queue slots, so the next one's last send has completed. */
static uint8_t *take_header(struct iser_datamover *iser)
{
	uint8_t *header = iser->headers + (size_t)iser->next_header * ISER_PDU_HEADERS_BYTES;

	if (++iser->next_header == iser->send_depth)
		iser->next_header = 0;
	return header;
}

static void send_control(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			 const void *data, uint32_t data_bytes)
{
	struct iser_datamover *iser = from_datamover(datamover);

	if (iser->state == ISER_STOPPED)
		return;
	assert(free_send_slots(iser) > 0 && data_bytes <= ISCSI_SEGMENT_BYTES);

	uint8_t *message = data_bytes ? iser->text : take_header(iser);
	struct endpoint_send send = {
		.header = message,
		.header_bytes = ISER_PDU_HEADERS_BYTES + data_bytes,
		.notify = data_bytes > 0,
	};

	iser_header_encode(message, &(struct iser_header){ 0 });
	memcpy(message + ISER_HEADER_BYTES, bhs, ISCSI_BHS_BYTES);
	if (data_bytes) {
		memcpy(message + ISER_PDU_HEADERS_BYTES, data, data_bytes);
		iser->text_bytes = MAX(iser->text_bytes, data_bytes);
		iser->text_request = iser->endpoint->posted + 1;
	}
	iser->endpoint->ops->post_send(iser->endpoint, &send);
}

/* A login's text holds a CHAP digest. */
static void wipe_text(struct iser_datamover *iser)
{
	explicit_bzero(iser->text + ISER_PDU_HEADERS_BYTES, iser->text_bytes);
	iser->text_bytes = 0;
}

static struct iser_header expose_buffer(struct iser_datamover *iser, uint32_t slot,
					const struct scsi_command *command)
{
	bool writes = command->direction == SCSI_TO_TARGET;
	struct remote_buffer remote = iser->endpoint->ops->expose(
		iser->endpoint, slot, command->buffer, command->length_bytes,
		writes ? REMOTE_ACCESS_READ : REMOTE_ACCESS_WRITE);

	iser->slots[slot].exposed = true;
	iser->exposed_count++;
	return (struct iser_header){
		.write_valid = writes,
		.read_valid = !writes,
		.write = remote,
		.read = remote,
	};
}

/*
 * A write is wholly immediate or wholly fetched by RDMA. Targets disagree on what the header's
 * address means for one that is partly each.
 */
static void send_command(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			 const struct scsi_command *command)
{
	struct iser_datamover *iser = from_datamover(datamover);
	uint32_t slot = DATAMOVER_TAG_SLOT(bhs_itt(bhs));

	if (iser->state == ISER_STOPPED)
		return;
	assert(slot < iser->config.depth && !iser->slots[slot].awaiting_response);
	assert(iser->in_flight < iser->config.depth);
	assert(free_send_slots(iser) >= REQUESTS_PER_COMMAND);

	uint8_t *message = take_header(iser);
	struct endpoint_send send = { .header = message, .header_bytes = ISER_PDU_HEADERS_BYTES };
	struct iser_header header = { 0 };
	uint32_t bytes = command->direction == SCSI_NO_DATA ? 0 : command->length_bytes;

	iser->in_flight++;
	iser->slots[slot] = (struct command_slot){ .itt = bhs_itt(bhs), .awaiting_response = true };
	memcpy(message + ISER_HEADER_BYTES, bhs, ISCSI_BHS_BYTES);
	if (bytes && command->direction == SCSI_TO_TARGET && bytes <= iser->immediate_limit_bytes) {
		bhs_set_data_bytes(message + ISER_HEADER_BYTES, bytes);
		send.payload = command->buffer;
		send.payload_bytes = bytes;
		send.notify = true;
		iser->slots[slot].payload_request = iser->endpoint->posted + 1;
	} else if (bytes) {
		header = expose_buffer(iser, slot, command);
	}
	iser_header_encode(message, &header);
	iser->endpoint->ops->post_send(iser->endpoint, &send);
}

static void enable(struct datamover *datamover, const struct iscsi_parameters *parameters)
{
	struct iser_datamover *iser = from_datamover(datamover);

	if (iser->state != ISER_LOGIN)
		return;
	if (parameters->immediate_data)
		iser->immediate_limit_bytes =
			MIN(MIN(parameters->first_burst_bytes, parameters->send_segment_bytes),
			    ISCSI_SEGMENT_BYTES);
	if (!parameters->hello_required) {
		iser->state = ISER_ENABLING;
		return;
	}

	uint8_t *message = take_header(iser);
	struct iser_hello hello = { ISER_VERSION, ISER_VERSION, HELLO_IRD };
	struct endpoint_send send = { .header = message, .header_bytes = ISER_HEADER_BYTES };

	iser->state = ISER_AWAITING_HELLO_REPLY;
	iser_hello_encode(message, &hello);
	iser->endpoint->ops->post_send(iser->endpoint, &send);
}

static void describe(struct datamover *datamover, struct datamover_description *description)
{
	struct iser_datamover *iser = from_datamover(datamover);
	const struct endpoint *endpoint = iser->endpoint;

	*description = (struct datamover_description){
		.provider = endpoint->ops->name,
		.device = endpoint->device_name ? endpoint->device_name : "",
		.key_strategy = endpoint->key_strategy ? endpoint->key_strategy : "",
		.activity = endpoint->activity,
		.remote_invalidations = iser->remote_invalidations,
	};
}

static bool can_reach(struct datamover *datamover, const void *buffer, size_t bytes)
{
	struct endpoint *endpoint = from_datamover(datamover)->endpoint;

	return endpoint->ops->can_reach && endpoint->ops->can_reach(endpoint, buffer, bytes);
}

static void close_datamover(struct datamover *datamover)
{
	struct iser_datamover *iser = from_datamover(datamover);

	iser->state = ISER_STOPPED;
	iser->endpoint->ops->close(iser->endpoint);
}

static void end_pause(struct timer *pause);

static void endpoint_failed(void *owner, const struct fault *fault)
{
	struct iser_datamover *iser = owner;

	/* A target says why it refuses a login, and hangs up at once. */
	if (timer_is_armed(&iser->pause))
		end_pause(&iser->pause);
	if (iser->state == ISER_STOPPED)
		return;
	iser->state = ISER_STOPPED;
	iser->config.events->failed(iser->config.owner, fault);
}

static void fail_protocol(struct iser_datamover *iser, const char *offence)
{
	struct fault fault;

	if (iser->state == ISER_LOGIN)
		fault_set(&fault, FAULT_UNREACHABLE,
			  "the portal is not speaking iSER: it sent %s; check the address and port",
			  offence);
	else
		fault_set(&fault, FAULT_IO,
			  "the target broke the iSER protocol: it sent %s; check the target's log",
			  offence);
	endpoint_failed(iser, &fault);
}

/* Returns what is wrong with the response, or NULL. */
static const char *admit_response(struct iser_datamover *iser,
				  const struct endpoint_message *message, const uint8_t *bhs,
				  struct arrival *arrival)
{
	uint32_t index = DATAMOVER_TAG_SLOT(bhs_itt(bhs));

	if (index >= iser->config.depth || !iser->slots[index].awaiting_response ||
	    iser->slots[index].itt != bhs_itt(bhs))
		return "a response to no command in flight";

	struct command_slot *slot = &iser->slots[index];

	slot->awaiting_response = false;
	if (!slot->exposed) {
		arrival->ready_at = slot->payload_request;
		return message->invalidated ? "an invalidation for a command with no key" : NULL;
	}
	iser->exposed_count--;
	iser->remote_invalidations += message->invalidated;
	arrival->ready_at = iser->endpoint->ops->revoke(iser->endpoint, index, message);
	return NULL;
}

static const char *admit_hello_reply(const struct endpoint_message *message)
{
	struct iser_hello_reply reply = iser_hello_reply_decode(message->buffer);

	if (reply.rejected || reply.version != ISER_VERSION)
		return "a HelloReply that refuses our version";
	return message->invalidated ? "an invalidation with a HelloReply" : NULL;
}

/* Returns what is wrong with the message, or NULL. */
static const char *admit(struct iser_datamover *iser, const struct endpoint_message *message,
			 struct arrival *arrival)
{
	const uint8_t *wire = message->buffer;
	const uint8_t *bhs = wire + ISER_HEADER_BYTES;

	/* An answer may be reaped before the send that it answers, whose buffer it would free. */
	*arrival = (struct arrival){ .ready_at = iser->text_request };
	if (message->length < ISER_HEADER_BYTES)
		return "a message shorter than an iSER header";
	if (iser_message_opcode(wire) == ISER_OPCODE_HELLO_REPLY)
		return admit_hello_reply(message);
	if (iser_message_opcode(wire) != ISER_OPCODE_PDU)
		return "an unknown iSER opcode";
	if (message->length < ISER_PDU_HEADERS_BYTES)
		return "a message shorter than an iSCSI header";
	arrival->data_bytes = bhs_data_bytes(bhs);
	/* Some targets pad the data and some do not, so the message may be the longer. */
	if (bhs_ahs_bytes(bhs) + arrival->data_bytes > message->length - ISER_PDU_HEADERS_BYTES)
		return "a PDU that claims more data than its message holds";
	if (bhs_opcode(bhs) == ISCSI_OP_SCSI_RESPONSE)
		return admit_response(iser, message, bhs, arrival);
	if (bhs_opcode(bhs) == ISCSI_OP_DATA_IN || bhs_opcode(bhs) == ISCSI_OP_R2T)
		return "a Data-In or R2T PDU, which RDMA replaces";
	return message->invalidated ? "an invalidation outside a SCSI Response" : NULL;
}

static void deliver(struct iser_datamover *iser, const uint8_t *wire, uint32_t data_bytes)
{
	const uint8_t *bhs = wire + ISER_HEADER_BYTES;

	if (iser_message_opcode(wire) == ISER_OPCODE_PDU) {
		if (bhs_opcode(bhs) == ISCSI_OP_SCSI_RESPONSE)
			iser->in_flight--;
		else if (iser->endpoint->completed >= iser->text_request)
			wipe_text(iser);
		iser->config.events->received(iser->config.owner, bhs,
					      bhs + ISCSI_BHS_BYTES + bhs_ahs_bytes(bhs),
					      data_bytes);
	} else if (iser->state == ISER_AWAITING_HELLO_REPLY) {
		iser->state = ISER_ENABLING;
	} else {
		fail_protocol(iser, "a HelloReply to no Hello");
	}
	if (iser->state == ISER_ENABLING) {
		iser->state = ISER_ENABLED;
		iser->config.events->enabled(iser->config.owner);
	}
}

static void make_progress(void *owner)
{
	struct iser_datamover *iser = owner;

	while (iser->state != ISER_STOPPED) {
		uint32_t index = iser->oldest;

		if (iser->spent >= REFILL_BATCH)
			refill_receives(iser);
		if (!iser->held || timer_is_armed(&iser->pause) ||
		    iser->arrivals[index].ready_at > iser->endpoint->completed)
			break;
		deliver(iser, receive_buffer(iser, index), iser->arrivals[index].data_bytes);
		iser->oldest = wrap_receive(iser, index + 1);
		iser->held--;
		iser->spent++;
	}
	if (iser->room_wanted && iser->state != ISER_STOPPED) {
		iser->room_wanted = false;
		iser->config.events->room(iser->config.owner);
	}
}

static void end_pause(struct timer *pause)
{
	struct iser_datamover *iser = container_of(pause, struct iser_datamover, pause);

	timer_stop(pause);
	make_progress(iser);
}

static void endpoint_received(void *owner, const struct endpoint_message *message)
{
	struct iser_datamover *iser = owner;
	uint32_t index = wrap_receive(iser, iser->oldest + iser->held);

	if (iser->state == ISER_STOPPED)
		return;
	assert(message->buffer == receive_buffer(iser, index) && message->length <= MESSAGE_BYTES);

	const char *offence = admit(iser, message, &iser->arrivals[index]);

	if (offence) {
		fail_protocol(iser, offence);
		return;
	}
	if (iser->state == ISER_LOGIN && iser->endpoint->acknowledges_late && !iser->held)
		timer_start(iser->config.scheduler, &iser->pause, LOGIN_PAUSE_MS);
	if (++iser->held == 1 && iser->arrivals[index].ready_at <= iser->endpoint->completed)
		make_progress(iser);
}

/* Login and full feature share one ring, since a ping may follow the final response at once. */
static void endpoint_prepared(void *owner, bool can_invalidate, uint8_t *private_data)
{
	iser_private_encode(private_data, can_invalidate);
	refill_receives(owner);
}

static void endpoint_established(void *owner, const uint8_t *private_data, size_t private_bytes)
{
	struct iser_datamover *iser = owner;

	iser->config.events->connected(iser->config.owner);
}

static void free_datamover(struct iser_datamover *iser)
{
	timer_stop(&iser->pause);
	free(iser->arrivals);
	free(iser->rings);
	free(iser);
}

static void endpoint_closed(void *owner)
{
	struct iser_datamover *iser = owner;
	struct datamover_config config = iser->config;

	wipe_text(iser);
	free_datamover(iser);
	config.events->closed(config.owner);
}

static const struct endpoint_events endpoint_events = {
	.prepared = endpoint_prepared,
	.established = endpoint_established,
	.received = endpoint_received,
	.completed = make_progress,
	.failed = endpoint_failed,
	.closed = endpoint_closed,
};

static const struct datamover_ops iser_ops = {
	.command_room = command_room,
	.has_control_room = has_control_room,
	.send_control = send_control,
	.send_command = send_command,
	.enable = enable,
	.describe = describe,
	.close = close_datamover,
	.can_reach = can_reach,
};

static struct iser_datamover *new_datamover(const struct datamover_config *config)
{
	struct iser_datamover *iser =
		calloc(1, sizeof(*iser) + config->depth * sizeof(iser->slots[0]));

	if (!iser)
		return NULL;
	iser->datamover.ops = &iser_ops;
	iser->config = *config;
	iser->pause.expired = end_pause;
	iser->send_depth = send_depth(config->depth);
	iser->receive_depth = receive_depth(config->depth);
	iser->spent = iser->receive_depth;
	iser->arrivals = calloc(iser->receive_depth, sizeof(*iser->arrivals));
	iser->rings = aligned_alloc(ARENA_PAGE_BYTES, iser_datamover_ring_bytes(config->depth));
	if (!iser->arrivals || !iser->rings) {
		free_datamover(iser);
		return NULL;
	}
	iser->text = receive_buffer(iser, iser->receive_depth);
	iser->headers = iser->text + MESSAGE_STRIDE;
	return iser;
}

int iser_datamover_open(const struct datamover_config *config, struct provider_domain *domain,
			const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
			struct datamover **datamover, struct fault *fault)
{
	struct iser_datamover *iser = new_datamover(config);

	if (!iser)
		return fault_out_of_memory(fault);

	struct endpoint_config endpoint = {
		.domain = domain,
		.rings = iser->rings,
		.rings_bytes = iser_datamover_ring_bytes(config->depth),
		.send_depth = iser->send_depth,
		.receive_depth = iser->receive_depth,
		.key_slots = config->depth,
		.private_bytes = ISER_PRIVATE_BYTES,
		.connect_timeout_ms = config->connect_timeout_ms,
		.events = &endpoint_events,
		.owner = iser,
	};

	iser_private_encode(endpoint.private_data, false);

	int error = domain->provider->ops->connect(&endpoint, peer, source, &iser->endpoint, fault);

	if (error) {
		free_datamover(iser);
		return error;
	}
	*datamover = &iser->datamover;
	return 0;
}
