/* MPA peers that decide as the Linux drivers of iWARP adapters do. */
#include <unistd.h>

#include "rig.h"

#define REQUEST_HEADER_BYTES 20
#define REVISION 17

TestSuite(adapters, .fini = rig_stop);

static uint8_t request[64];

/* Returns the revision of the next connection's request. */
static uint8_t take_request(void)
{
	rig_accept_raw();
	raw_read(request, REQUEST_HEADER_BYTES);
	cr_assert_leq(get_be16(request + 18), sizeof(request) - REQUEST_HEADER_BYTES);
	raw_read(request + REQUEST_HEADER_BYTES, get_be16(request + 18));
	return request[REVISION];
}

static void reset_connection(void)
{
	setsockopt(rig.raw, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
	close(rig.raw);
	rig.raw = -1;
}

static void start(struct iwarp_options options)
{
	rig_start(options);
	rig_listen_raw();
	rig_connect();
}

/*
 * irdma under a target that answers no Reads. It resets revision 2 without peer-to-peer mode, asks
 * for CRC, and prefers a Read as the ready signal. Returns the revision that it took.
 */
static uint8_t accept_as_irdma(void)
{
	while (take_request() == 2 && !(request[20] & 0x80))
		reset_connection();
	if (request[REVISION] == 1)
		raw_write(BYTES(REPLY "\x40\x01\x00\x00"));
	else if (request[22] & 0x40)
		raw_write(BYTES(REPLY "\x50\x02\x00\x04\x80\x00\x40\x7f"));
	else
		raw_write(BYTES(REPLY "\x50\x02\x00\x04\x80\x00\x80\x7f"));
	rig.wire.crc = true;
	rig_until(rig.initiator.established);
	return request[REVISION];
}

static void expect_messages_both_ways(void)
{
	struct endpoint_send send = { .header = "login", .header_bytes = 5 };

	rig.initiator.endpoint->ops->post_send(rig.initiator.endpoint, &send);
	wire_send(&rig.wire, 1, "login");
	raw_expect_wire();
	wire_send(&rig.wire, 1, "welcome");
	raw_write_wire();
	rig_until(rig.initiator.received == 1);
	cr_assert_str_eq((char *)rig.initiator.buffers[0], "welcome");
}

Test(adapters, irdma_takes_the_default_in_revision_2)
{
	start((struct iwarp_options){ 0 });
	cr_assert_eq(accept_as_irdma(), 2);
	wire_tagged(&rig.wire, WIRE_WRITE, 1, 0, NULL, 0);
	expect_messages_both_ways();
}

Test(adapters, irdma_is_left_with_revision_1_by_client_server_mode)
{
	start((struct iwarp_options){ .first_opening = IWARP_CLIENT_SERVER });
	cr_assert_eq(accept_as_irdma(), 1);
	expect_messages_both_ways();
}

Test(adapters, erdma_resets_every_form_and_is_named)
{
	start((struct iwarp_options){ 0 });
	for (int form = 0; form < 3; form++) {
		cr_assert_neq(take_request(), 129);
		reset_connection();
	}
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "takes only an erdma device");
	cr_assert_lt(accept(rig.raw_listener, NULL, NULL), 0);
}

Test(adapters, cxgb4_in_revision_1_gets_its_empty_read)
{
	start((struct iwarp_options){ .read_first_in_revision_1 = true });
	while (take_request() != 1)
		reset_connection();
	raw_write(BYTES(REPLY "\x40\x01\x00\x00"));
	rig.wire.crc = true;
	wire_read_request(&rig.wire, 1, 0x80000000, 0, 0, 1, 0);
	raw_expect_wire();
	wire_tagged(&rig.wire, WIRE_READ_RESPONSE, 0x80000000, 0, NULL, 0);
	raw_write_wire();
	expect_messages_both_ways();
}
