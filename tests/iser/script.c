/* The scripted provider and owner. They check the datamover's side of both contracts. */
#include "script.h"

#include <criterion/criterion.h>

#include "base/bytes.h"

struct script script;
static struct iscsi_parameters agreed;

static void note(char event)
{
	size_t length = strlen(script.events);

	cr_assert_lt(length + 1, sizeof(script.events));
	script.events[length] = event;
	script.events[length + 1] = '\0';
}

static void assert_in_rings(const void *start, size_t bytes)
{
	const uint8_t *rings = script.config.rings;

	cr_assert((const uint8_t *)start >= rings &&
		  (const uint8_t *)start + bytes <= rings + script.config.rings_bytes);
}

static uint64_t post(void)
{
	cr_assert_lt(script.endpoint.posted - script.endpoint.completed, script.config.send_depth);
	return ++script.endpoint.posted;
}

static int connect_endpoint(const struct endpoint_config *config,
			    const struct sockaddr_storage *peer,
			    const struct sockaddr_storage *source, struct endpoint **endpoint,
			    struct fault *fault)
{
	script.config = *config;
	*endpoint = &script.endpoint;
	return 0;
}

static void post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	cr_assert_lt(script.receives_posted - script.receives_used, script.config.receive_depth);
	cr_assert_eq(bytes, 28 + 48 + 8192);
	assert_in_rings(buffer, bytes);
	script.receives[script.receives_posted++ % SCRIPT_RECEIVES_MAX] = buffer;
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	assert_in_rings(send->header, send->header_bytes);
	script.last_send = *send;
	post();
}

static struct remote_buffer expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				   uint32_t bytes, enum remote_access access)
{
	cr_assert_lt(slot, script.config.key_slots);
	script.last_access = access;
	script.exposures++;
	if (script.windows)
		post();
	return (struct remote_buffer){ .address = SCRIPT_ADDRESS, .key = SCRIPT_KEY(slot) };
}

static uint64_t revoke_key(struct endpoint *endpoint, uint32_t slot,
			   const struct endpoint_message *answer)
{
	script.exposures--;
	return script.windows && !answer->invalidated ? post() : 0;
}

static void close_endpoint(struct endpoint *endpoint)
{
}

static const struct provider_ops provider_ops = {
	.name = "script",
	.connect = connect_endpoint,
	.post_receive = post_receive,
	.post_send = post_send,
	.expose = expose,
	.revoke = revoke_key,
	.close = close_endpoint,
};

static void connected(void *owner)
{
	note('C');
}

static void enabled(void *owner)
{
	note('E');
}

static void received(void *owner, const uint8_t bhs[ISCSI_BHS_BYTES], const uint8_t *data,
		     uint32_t data_bytes)
{
	memcpy(script.last_bhs, bhs, ISCSI_BHS_BYTES);
	memcpy(script.last_data, data, data_bytes);
	script.last_data_bytes = data_bytes;
	if (script.on_received)
		script.on_received();
	note('R');
}

static void room(void *owner)
{
	script.room_events++;
}

static void failed(void *owner, const struct fault *fault)
{
	script.fault = *fault;
	note('F');
}

static void closed(void *owner)
{
	note('D');
}

void script_connect(uint32_t depth, bool windows)
{
	static const struct datamover_events events = {
		connected, enabled, received, room, failed, closed,
	};
	struct datamover_config config = { .depth = depth, .events = &events };
	struct sockaddr_storage peer = { 0 };

	script = (struct script){
		.provider.ops = &provider_ops,
		.domain.provider = &script.provider,
		.endpoint.ops = &provider_ops,
		.windows = windows,
	};
	cr_assert_eq(iser_datamover_open(&config, &script.domain, &peer, NULL, &script.datamover,
					 &script.fault),
		     0);
	script.config.events->prepared(script.config.owner, windows, script.config.private_data);
	script.config.events->established(script.config.owner, NULL, 0);
	cr_assert_str_eq(script.events, "C");
	script.events[0] = '\0';
}

static void enable_datamover(void)
{
	script.datamover->ops->enable(script.datamover, &agreed);
}

void script_enable(struct iscsi_parameters parameters)
{
	agreed = parameters;
	script.on_received = enable_datamover;
	script_receive_pdu(0x23, 0x00010070, false);
	script.on_received = NULL;
	cr_assert_str_eq(script.events, parameters.hello_required ? "R" : "RE");
	script.events[0] = '\0';
}

void script_close(void)
{
	script.datamover->ops->close(script.datamover);
	script.config.events->closed(script.config.owner);
	cr_assert_eq(script.events[strlen(script.events) - 1], 'D');
}

void script_receive(const void *bytes, uint32_t length, bool invalidated)
{
	cr_assert_lt(script.receives_used, script.receives_posted, "receiver not ready");

	struct endpoint_message message = {
		.buffer = script.receives[script.receives_used++ % SCRIPT_RECEIVES_MAX],
		.length = length,
		.invalidated = invalidated,
	};

	memcpy(message.buffer, bytes, length);
	script.config.events->received(script.config.owner, &message);
}

void script_receive_pdu(uint8_t opcode, uint32_t itt, bool invalidated)
{
	uint8_t message[76] = { 0x10, [28] = opcode, 0x80 };

	put_be32(message + 28 + 16, itt);
	script_receive(message, sizeof(message), invalidated);
}

void script_complete_through(uint64_t request)
{
	script.endpoint.completed = request;
	script.config.events->completed(script.config.owner);
}
