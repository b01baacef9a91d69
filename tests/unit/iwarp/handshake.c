/* Both ends of the MPA exchange, against bytes from RFC 5044 and RFC 6581. */
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "rig.h"
#include "src/iwarp/stream.h"

TestSuite(connecting, .fini = rig_stop);
TestSuite(accepting, .fini = rig_stop);

static void post_text(struct side *side, const char *text)
{
	struct endpoint_send send = { .header = text, .header_bytes = strlen(text) };

	side->endpoint->ops->post_send(side->endpoint, &send);
}

static void answer_request(const char *reply, size_t length)
{
	rig_start((struct iwarp_options){ 0 });
	rig_connect_to_raw();
	raw_expect(BYTES(DEFAULT_REQUEST));
	raw_write(reply, length);
}

Test(connecting, reply_may_arrive_a_byte_at_a_time)
{
	static const char reply[] = REPLY "\x10\x02\x00\x07\x00\x01\x00\x10xyz";

	answer_request(reply, 1);
	for (size_t i = 1; i < sizeof(reply) - 1; i++) {
		cr_assert(!rig.initiator.established);
		raw_write(reply + i, 1);
	}
	rig_until(rig.initiator.established);
	cr_assert_eq(rig.initiator.private_bytes, 3);
	cr_assert_arr_eq(rig.initiator.private_data, "xyz", 3);
}

Test(connecting, revision_1_with_crc)
{
	rig_start((struct iwarp_options){ .first_opening = IWARP_REVISION_1, .ask_for_crc = true });
	rig_connect_to_raw();
	raw_expect(BYTES(REQUEST "\x40\x01\x00\x1c" PADDED_PRIVATE_DATA));
	/* One side's wish is enough. */
	raw_write(BYTES(REPLY "\x00\x01\x00\x00"));
	rig_until(rig.initiator.established);
	post_text(&rig.initiator, "hello");
	rig.wire.crc = true;
	wire_send(&rig.wire, 1, "hello");
	raw_expect_wire();
}

Test(connecting, each_hang_up_brings_a_plainer_request)
{
	answer_request("", 0);
	close(rig.raw);
	rig_accept_raw();
	raw_expect(BYTES(REQUEST "\x10\x02\x00\x20\x00\x80\x00\x01" PADDED_PRIVATE_DATA));
	close(rig.raw);
	rig_accept_raw();
	raw_expect(BYTES(REQUEST "\x00\x01\x00\x1c" PADDED_PRIVATE_DATA));
	raw_write(BYTES(REPLY "\x00\x01\x00\x00"));
	rig_until(rig.initiator.established);
}

Test(connecting, portal_that_hangs_up_on_every_form_is_not_iwarp)
{
	answer_request("", 0);
	for (int form = 1; form < 3; form++) {
		close(rig.raw);
		rig_accept_raw();
	}
	shutdown(rig.raw, SHUT_WR);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "is not iWARP");
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "rdma link add rxe0 type rxe netdev");
}

Test(connecting, portal_that_answers_otherwise_is_not_iwarp)
{
	answer_request(BYTES("SSH-"));
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "not an MPA reply");
}

Test(connecting, silent_portal_times_out)
{
	answer_request("", 0);
	rig_skip_time(RIG_TIMEOUT_MS);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "never answered");
}

Test(connecting, closed_port_is_unreachable)
{
	rig_start((struct iwarp_options){ 0 });
	rig_listen();
	rig.provider->ops->listener_free(rig.listener);
	rig.listener = NULL;
	rig_connect();
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "refused");
}

Test(connecting, markers_are_refused_in_words)
{
	answer_request(BYTES(REPLY "\x90\x02\x00\x04\x00\x01\x00\x10"));
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "demands MPA markers");
}

Test(connecting, rejection_needs_no_private_data)
{
	answer_request(BYTES(REPLY "\x30\x02\x00\x00"));
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "rejected");
}

Test(connecting, too_many_reads_is_terminated)
{
	answer_request(BYTES(REPLY "\x10\x02\x00\x04\x00\x01\x00\x81"));
	raw_expect_terminate(0x2006);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "129 RDMA Reads");
}

static void open_peer_to_peer(const char *ird_and_ord)
{
	answer_request(BYTES(REPLY "\x10\x02\x00\x04"));
	raw_write(ird_and_ord, 4);
}

Test(connecting, ready_signal_is_an_empty_write)
{
	open_peer_to_peer("\x80\x01\x80\x10");
	wire_tagged(&rig.wire, WIRE_WRITE, 1, 0, NULL, 0);
	raw_expect_wire();
	cr_assert_eq(rig.initiator.endpoint->posted + rig.initiator.endpoint->completed, 0);
}

Test(connecting, ready_signal_is_an_empty_read)
{
	open_peer_to_peer("\x80\x01\x40\x10");
	wire_read_request(&rig.wire, 1, 0x80000000, 0, 0, 1, 0);
	raw_expect_wire();
	post_text(&rig.initiator, "login");
	wire_tagged(&rig.wire, WIRE_READ_RESPONSE, 0x80000000, 0, NULL, 0);
	raw_write_wire();
	rig_until(rig.initiator.endpoint->completed == 1);
}

Test(connecting, ready_signal_is_an_empty_send)
{
	open_peer_to_peer("\xc0\x01\x00\x10");
	rig_until(rig.initiator.established);
	post_text(&rig.initiator, "login");
	wire_send(&rig.wire, 1, "");
	wire_send(&rig.wire, 2, "login");
	raw_expect_wire();
}

Test(connecting, no_ready_signal_in_common_is_terminated)
{
	open_peer_to_peer("\x80\x01\x00\x10");
	raw_expect_terminate(0x2007);
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "peer-to-peer");
}

Test(connecting, peer_that_sleeps_through_the_first_message_is_nudged)
{
	answer_request(BYTES(REPLY "\x10\x02\x00\x04\x00\x01\x00\x10"));
	rig_until(rig.initiator.established);
	post_text(&rig.initiator, "login");
	wire_send(&rig.wire, 1, "login");
	raw_expect_wire();
	rig_skip_time(60000);
	for (int i = 0; i < 4; i++)
		wire_tagged(&rig.wire, WIRE_WRITE, 1, 0, NULL, 0);
	raw_expect_wire();
	raw_expect_silence();
}

Test(connecting, socket_gets_the_domains_traffic_class)
{
	int tos = 0;

	rig_start((struct iwarp_options){ 0 });
	rig.domain->traffic.tos = TOS_CHOSEN | 0x68;
	rig_connect_to_raw();
	getsockopt(stream_of(rig.initiator.endpoint)->watch.fd, IPPROTO_IP, IP_TOS, &tos,
		   &(socklen_t){ sizeof(tos) });
	cr_assert_eq(tos, 0x68);
}

Test(connecting, options_come_from_the_environment_too)
{
	struct provider *provider;
	struct fault fault;

	setenv("ISER_ATTACH_IWARP", "crc, revision-1,peer-to-peer,no-port-mapper", 1);
	rig_start((struct iwarp_options){ 0 });
	rig_connect_to_raw();
	raw_expect(BYTES(REQUEST "\x40\x01"));

	setenv("ISER_ATTACH_IWARP", "crc,crc32", 1);
	cr_assert_lt(iwarp_provider_new(rig.loop, NULL, &provider, &fault), 0);
	cr_assert(strstr(fault.text, "'crc32'"));
}

static void make_request(const char *request, size_t length)
{
	rig_start((struct iwarp_options){ 0 });
	rig_listen();
	rig.raw = rig_dial_raw();
	raw_write(request, length);
}

Test(accepting, depths_are_negotiated_down)
{
	make_request(BYTES(REQUEST "\x50\x02\x00\x08\x00\x10\x01\x00\x80\0\0\0"));
	raw_expect(BYTES(REPLY "\x50\x02\x00\x08\x00\x80\x00\x10\xc0\0\0\0"));
}

Test(accepting, depths_that_are_not_negotiated_stay_so)
{
	make_request(BYTES(REQUEST "\x10\x02\x00\x04\x3f\xff\x3f\xff"));
	raw_expect(BYTES(REPLY "\x10\x02\x00\x08\x3f\xff\x3f\xff\xc0\0\0\0"));
}

Test(accepting, revision_1_is_answered_in_kind_and_the_peer_sends_first)
{
	make_request(BYTES(REQUEST "\x00\x01\x00\x00"));
	raw_expect(BYTES(REPLY "\x00\x01\x00\x04\xc0\0\0\0"));
	post_text(&rig.target, "early");
	raw_expect_silence();
	wire_send(&rig.wire, 1, "login");
	raw_write_wire();
	wire_send(&rig.wire, 1, "early");
	raw_expect_wire();
}

Test(accepting, empty_read_is_a_ready_signal)
{
	make_request(BYTES(REQUEST "\x10\x02\x00\x04\x80\x10\x40\x01"));
	raw_expect(BYTES(REPLY "\x10\x02\x00\x08\x80\x01\x40\x10\xc0\0\0\0"));
	wire_read_request(&rig.wire, 1, 7, 8, 0, 9, 10);
	raw_write_wire();
	wire_tagged(&rig.wire, WIRE_READ_RESPONSE, 7, 8, NULL, 0);
	raw_expect_wire();
}

Test(accepting, empty_send_is_a_ready_signal_and_takes_no_receive)
{
	make_request(BYTES(REQUEST "\x10\x02\x00\x04\xc0\x10\x00\x01"));
	raw_expect(BYTES(REPLY "\x10\x02\x00\x08\xc0\x01\x00\x10\xc0\0\0\0"));
	wire_send(&rig.wire, 1, "");
	wire_send(&rig.wire, 2, "login");
	raw_write_wire();
	rig_until(rig.target.received == 1);
	cr_assert_str_eq((char *)rig.target.buffers[0], "login");
}

Test(accepting, markers_are_rejected)
{
	make_request(BYTES(REQUEST "\x80\x01\x00\x00"));
	raw_expect(BYTES(REPLY "\x20\x01\x00\x00"));
	rig_until(raw_is_closed(rig.raw));
	cr_assert_null(rig.target.endpoint);
}

Test(accepting, owner_may_reject)
{
	rig_start((struct iwarp_options){ 0 });
	rig.rejects = true;
	rig_listen();
	rig_connect();
	expect_failure(&rig.initiator, FAULT_UNREACHABLE, "rejected");
}

Test(accepting, private_data_past_512_bytes_is_dropped)
{
	make_request(BYTES(REQUEST "\x00\x01\x02\x01"));
	rig_until(raw_is_closed(rig.raw));
}

Test(accepting, iscsi_over_tcp_is_dropped)
{
	make_request(BYTES("\x43\x87\0\0"));
	rig_until(raw_is_closed(rig.raw));
}

Test(accepting, half_a_request_is_dropped_in_time)
{
	make_request(BYTES("MPA ID"));
	raw_expect_silence();
	rig_skip_time(5000);
	rig_until(raw_is_closed(rig.raw));
}

Test(accepting, silence_after_the_reply_is_dropped_in_time)
{
	make_request(BYTES(REQUEST "\x00\x01\x00\x00"));
	rig_until(rig.target.established);
	rig_skip_time(RIG_TIMEOUT_MS);
	expect_failure(&rig.target, FAULT_UNREACHABLE, "sent nothing");
}

Test(accepting, silent_peers_are_bounded_and_keep_nobody_out)
{
	int silent[100];

	rig_start((struct iwarp_options){ 0 });
	rig_listen();
	for (int i = 0; i < 100; i++)
		silent[i] = rig_dial_raw();
	rig_connect();
	rig_until(rig.initiator.established);
	/* Of the 64 places, the working peer needed one. */
	for (int i = 0; i < 100; i++) {
		cr_assert_eq(raw_is_closed(silent[i]), i < 37, "peer %d", i);
		close(silent[i]);
	}
}

Test(accepting, port_in_use_is_named)
{
	struct provider_listener *second;
	struct fault fault;

	rig_start((struct iwarp_options){ 0 });
	rig_listen();
	cr_assert_lt(
		rig.provider->ops->listen(rig.provider, &rig.address, NULL, NULL, &second, &fault),
		0);
	cr_assert_eq(fault.kind, FAULT_IN_USE);
}
