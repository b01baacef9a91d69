/* Finding the target's port, with a UDP socket that plays iwpmd. */
#include <arpa/inet.h>
#include <unistd.h>

#include "base/address.h"
#include "rig.h"
#include "src/iwarp/stream.h"

#define ACCEPT 0x14
#define ACKNOWLEDGE 0x24
#define REJECT 0x34
#define HOST "\x7f\0\0\x01\0\0\0\0\0\0\0\0\0\0\0\0"

static int mapper = -1;
static int other = -1; /* a TCP socket that is not the portal */
static uint16_t other_port;
static struct sockaddr_storage asker;
static uint8_t request[64];

static int bind_any_port(int type, uint16_t *port)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);

	cr_assert_eq(bind(fd, (struct sockaddr *)&address, length), 0);
	cr_assert_eq(getsockname(fd, (struct sockaddr *)&address, &length), 0);
	*port = ntohs(address.sin_port);
	return fd;
}

static void start_with(struct iwarp_options options)
{
	mapper = bind_any_port(SOCK_DGRAM, &options.port_mapper_port);
	other = bind_any_port(SOCK_STREAM, &other_port);
	rig_start(options);
	rig_listen_raw();
}

static void stop(void)
{
	rig_stop();
	close(mapper);
	close(other);
}

TestSuite(port_mapper, .fini = stop);

static ssize_t take_datagram(uint8_t bytes[64])
{
	socklen_t length = sizeof(asker);

	return recvfrom(mapper, bytes, 64, MSG_TRUNC, (struct sockaddr *)&asker, &length);
}

static void start_asking(void)
{
	start_with((struct iwarp_options){ 0 });
	rig_connect();
	cr_assert_eq(take_datagram(request), 64);
}

/* With the byte at @spoiled changed, unless that is past its end. */
static void answer_with(uint8_t type, uint16_t port, size_t length, size_t spoiled)
{
	uint8_t bytes[80] = { type };

	memcpy(bytes + 6, request + 6, 42);
	put_be16(bytes + 4, port);
	bytes[spoiled] ^= 1;
	cr_assert_eq(sendto(mapper, bytes, length, 0, (struct sockaddr *)&asker, sizeof(asker)),
		     (ssize_t)length);
}

static void answer(uint8_t type, uint16_t port)
{
	answer_with(type, port, 48, 79);
}

static void finish_handshake(void)
{
	rig_accept_raw();
	raw_expect(BYTES(DEFAULT_REQUEST));
	raw_write(BYTES(REPLY "\x10\x02\x00\x04\x00\x01\x00\x10"));
	rig_until(rig.initiator.established);
}

static void expect_connection_to_the_other_port(void)
{
	int portal = rig.raw_listener;

	cr_assert_eq(listen(other, 1), 0);
	rig.raw_listener = other;
	other = portal;
	answer(ACCEPT, other_port);
	finish_handshake();
}

static void hang_up_on_every_form(void)
{
	for (int form = 0; form < 3; form++) {
		rig_accept_raw();
		close(rig.raw);
	}
	rig.raw = -1;
	rig_turn();
}

Test(port_mapper, the_port_that_it_names_is_dialled_and_acknowledged)
{
	uint8_t last[64];
	ssize_t length;

	start_asking();
	cr_assert_arr_eq(request, "\x04\0", 2);
	cr_assert_eq(get_be16(request + 4), address_port(&rig.address));
	cr_assert(get_be16(request + 6) && get_be16(request + 2) == get_be16(request + 6));
	cr_assert_arr_eq(request + 16, HOST HOST HOST, 48);
	expect_connection_to_the_other_port();
	while ((length = take_datagram(last)) == 64)
		continue;
	cr_assert(length == 48 && last[0] == ACKNOWLEDGE && get_be16(last + 4) == other_port);
	cr_assert_arr_eq(last + 6, request + 6, 42);
}

Test(port_mapper, a_rejection_leaves_the_portals_own_port)
{
	start_asking();
	answer(REJECT, other_port);
	finish_handshake();
}

Test(port_mapper, a_host_that_has_none_is_not_blamed_for_silence)
{
	start_with((struct iwarp_options){ 0 });
	close(mapper);
	mapper = -1;
	rig_connect();
	hang_up_on_every_form();
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "is not iWARP");
	cr_assert_null(strstr(rig.initiator.fault.text, "iwpmd"));
}

Test(port_mapper, a_silent_one_does_not_keep_us_from_the_portal)
{
	start_asking();
	finish_handshake();
	answer(ACCEPT, other_port);
	rig_skip_time(100);
	rig_turn();
	cr_assert_not(rig.initiator.failed);
}

Test(port_mapper, a_silent_one_is_asked_three_times_and_named)
{
	uint8_t again[64];

	start_asking();
	rig_skip_time(1000);
	hang_up_on_every_form();
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "UDP port 3935 gave no answer");
	for (int i = 0; i < 2; i++)
		cr_assert(take_datagram(again) == 64 && memcmp(again, request, 64) == 0);
	cr_assert_lt(take_datagram(again), 0);
}

Test(port_mapper, a_late_answer_replaces_a_portal_that_says_nothing)
{
	start_asking();
	rig_accept_raw();
	raw_expect(BYTES(DEFAULT_REQUEST));
	rig_skip_time(1000);

	int first = rig.raw;

	expect_connection_to_the_other_port();
	cr_assert(raw_is_closed(first));
	close(first);
}

/* The mapper stays overdue, however slow the machine. */
static void fail_at_the_portal_while_overdue(void)
{
	start_asking();

	struct port_query *query = &stream_of(rig.initiator.endpoint)->port_query;

	rig_until(query->state == PORT_QUERY_OVERDUE);
	timer_stop(&query->timer);
	hang_up_on_every_form();
	rig_turn();
	cr_assert_not(rig.initiator.failed);
}

Test(port_mapper, a_late_answer_replaces_a_portal_that_hung_up)
{
	fail_at_the_portal_while_overdue();
	expect_connection_to_the_other_port();
}

Test(port_mapper, a_late_rejection_lets_the_portals_failure_out)
{
	fail_at_the_portal_while_overdue();
	answer(REJECT, 0);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "hung up on the MPA request");
}

Test(port_mapper, a_failure_at_the_mapped_port_names_it)
{
	start_asking();
	answer(ACCEPT, other_port);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "iwpmd named: cannot connect");
}

Test(port_mapper, answers_that_are_not_ours_are_ignored)
{
	enum { IP_VERSION = 0, HANDLE = 15, PORTAL_HOST = 35, NONE = 79 };
	uint16_t closed = 0;

	start_asking();

	int unused = bind_any_port(SOCK_STREAM, &closed);

	answer_with(ACCEPT, closed, 48, IP_VERSION);
	answer_with(ACCEPT, closed, 48, HANDLE);
	answer_with(ACCEPT, closed, 48, PORTAL_HOST);
	answer_with(ACCEPT, closed, 47, NONE);
	answer_with(ACCEPT, closed, 65, NONE);
	answer_with(ACCEPT, closed, 0, NONE);
	answer(ACCEPT | 0x40, closed);
	answer(ACKNOWLEDGE, closed);
	answer(ACCEPT, 0);
	expect_connection_to_the_other_port();
	close(unused);
}

Test(port_mapper, it_can_be_switched_off)
{
	start_with((struct iwarp_options){ .skip_port_mapper = true });
	rig_connect();
	finish_handshake();
	cr_assert_lt(take_datagram(request), 0);
}

static void encode_for(const char *host)
{
	struct sockaddr_storage address = { .ss_family = AF_INET6 };

	inet_pton(AF_INET6, host, &((struct sockaddr_in6 *)&address)->sin6_addr);
	port_request_encode(&address, &address, 1, request);
}

Test(port_message, ipv6_is_named_as_it_travels)
{
	encode_for("2001:db8::2");
	cr_assert_eq(request[0], 6);
	cr_assert_arr_eq(request + 32, "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x02", 16);
	encode_for("::ffff:127.0.0.1");
	cr_assert_eq(request[0], 4);
	cr_assert_arr_eq(request + 16, HOST HOST HOST, 48);
}
