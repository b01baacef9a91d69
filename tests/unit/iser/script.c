/* The datamover's two neighbours, which only record. */
#include "script.h"

#include <criterion/criterion.h>

#include "base/bytes.h"
#include "tests/support/unit_frame.h"

struct script script;
static struct iscsi_parameters agreed;

static void note(char event)
{
	size_t length = strlen(script.events);

	cr_assert_lt(length + 1, sizeof(script.events));
	script.events[length] = event;
	script.events[length + 1] = '\0';
}

static struct fake_endpoint *open_endpoint(const struct endpoint_config *config,
					   const struct sockaddr_storage *peer)
{
	return &script.fake;
}

static void take_send(struct fake_endpoint *endpoint, const struct endpoint_send *send)
{
	script.last_send = *send;
}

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
	static const struct fake_peer recorder = { .violation = fail_this_test,
						   .open = open_endpoint,
						   .send = take_send };
	struct datamover_config config = { .depth = depth, .events = &events };
	struct sockaddr_storage peer = { 0 };

	script = (struct script){ .domain.domain.provider = &script.provider.provider };
	fake_provider_init(&script.provider, &recorder);
	script.provider.has_windows = windows;
	cr_assert_eq(iser_datamover_open(&config, &script.domain.domain, &peer, NULL,
					 &script.datamover, &script.fault),
		     0);
	fake_prepare(&script.fake, windows);
	fake_establish(&script.fake, NULL, 0);
	cr_assert_gt(script.fake.receives_posted, 0);
	for (uint32_t i = 0; i < script.fake.receives_posted; i++)
		cr_assert_eq(script.fake.receives[i].bytes, 28 + 48 + 8192);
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
	fake_finish_closing(&script.fake);
	cr_assert_eq(script.events[strlen(script.events) - 1], 'D');
}

void script_receive_pdu(uint8_t opcode, uint32_t itt, bool invalidated)
{
	uint8_t message[76] = { 0x10, [28] = opcode, 0x80 };

	put_be32(message + 28 + 16, itt);
	fake_receive(&script.fake, message, sizeof(message), invalidated);
}
