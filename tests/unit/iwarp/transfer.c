/* Sends, reads and writes on an open connection, and every rule that a peer can break there. */
#include <stdlib.h>

#include "rig.h"

TestSuite(transfer, .fini = rig_stop);
TestSuite(violation, .fini = rig_stop);

/* Guard bytes on both sides of the 16 that are exposed. */
static char memory[48];
static char *const buffer = memory + 16;
static const char untouched[sizeof(memory)];
static uint64_t revoked;

static struct remote_buffer expose(uint32_t slot, void *bytes, uint32_t length,
				   enum remote_access access)
{
	return rig.provider->ops->expose(rig.initiator.endpoint, slot, bytes, length, access);
}

static struct remote_buffer open_and_expose(enum remote_access access)
{
	rig_open_initiator(true);
	return expose(0, buffer, 16, access);
}

static void revoke_slot_0(struct side *side, const struct endpoint_message *message)
{
	revoked = side->endpoint->ops->revoke(side->endpoint, 0, message);
}

static void expect_refusal(struct side *side, uint16_t code, const char *words)
{
	raw_write_wire();
	raw_expect_terminate(code);
	expect_failure(side, FAULT_IO, words);
	cr_assert_arr_eq(memory, untouched, sizeof(memory));
}

Test(transfer, send_is_padded_and_carries_a_crc)
{
	struct endpoint_send send = { "abc", 3, "de", 2, true, 0x01020304, false };

	rig_open_initiator(true);
	rig.provider->ops->post_send(rig.initiator.endpoint, &send);
	cr_assert_eq(rig.initiator.endpoint->posted, 1);
	raw_expect(BYTES("\x00\x17\x41\x44\x01\x02\x03\x04\0\0\0\0\0\0\0\x01\0\0\0\0abcde\0\0\0"));
	wire_untagged(&rig.wire, WIRE_SEND_INVALIDATE, 0x01020304, 0, 1, 0, "abcde", 5);
	raw_expect(rig.wire.bytes + 28, 4);
	cr_assert_eq(rig.initiator.endpoint->completed, 1);
}

Test(transfer, send_in_segments_is_put_together)
{
	rig_open_initiator(false);
	wire_untagged(&rig.wire, WIRE_NOT_LAST(WIRE_SEND_SOLICITED), 0, 0, 1, 0, "one", 3);
	wire_untagged(&rig.wire, WIRE_SEND_SOLICITED, 0, 0, 1, 3, " two", 4);
	raw_write_wire();
	rig_until(rig.initiator.received == 1);
	cr_assert_eq(rig.initiator.messages[0].length, 7);
	cr_assert_str_eq(rig.initiator.messages[0].buffer, "one two");
}

Test(transfer, write_lands_and_the_answer_invalidates_its_key)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_WRITE);

	rig.initiator.on_message = revoke_slot_0;
	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "0123456789abcdef", 16);
	wire_untagged(&rig.wire, WIRE_SEND_INVALIDATE, remote.key, 0, 1, 0, "done", 4);
	raw_write_wire();
	rig_until(rig.initiator.received == 1);
	cr_assert_str_eq(buffer, "0123456789abcdef");
	cr_assert(rig.initiator.messages[0].invalidated);
	cr_assert_eq(rig.initiator.messages[0].invalidated_key, remote.key);
	cr_assert_eq(revoked, 0);
	raw_expect_silence();
}

Test(transfer, read_is_answered_from_the_buffer)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_READ);

	memcpy(buffer, "0123456789abcdef", 17);
	wire_read_request(&rig.wire, 1, 0x55, 0x1000, 6, remote.key, remote.address + 10);
	raw_write_wire();
	wire_tagged(&rig.wire, WIRE_READ_RESPONSE, 0x55, 0x1000, "abcdef", 6);
	raw_expect_wire();
}

Test(transfer, reads_wait_for_ord_and_complete_in_order)
{
	rig_open_target(1);

	struct endpoint *endpoint = rig.target.endpoint;

	endpoint->ops->post_read(endpoint, buffer, 4, (struct remote_buffer){ 0x100, 5 });
	endpoint->ops->post_write(endpoint, "xy", 2, (struct remote_buffer){ 0x200, 6 });
	endpoint->ops->post_read(endpoint, buffer + 4, 4, (struct remote_buffer){ 0x300, 7 });
	wire_read_request(&rig.wire, 1, 0x80000000, 0, 4, 5, 0x100);
	wire_tagged(&rig.wire, WIRE_WRITE, 6, 0x200, "xy", 2);
	raw_expect_wire();
	raw_expect_silence();
	cr_assert_eq(endpoint->completed, 0);

	wire_tagged(&rig.wire, WIRE_NOT_LAST(WIRE_READ_RESPONSE), 0x80000000, 0, "a", 1);
	wire_tagged(&rig.wire, WIRE_READ_RESPONSE, 0x80000000, 1, "bcd", 3);
	raw_write_wire();
	wire_read_request(&rig.wire, 2, 0x80000001, 0, 4, 7, 0x300);
	raw_expect_wire();
	cr_assert_eq(endpoint->completed, 2);
	cr_assert_str_eq(buffer, "abcd");
}

Test(transfer, read_from_a_peer_that_answers_none_fails_in_words)
{
	rig_open_target(0);
	rig.provider->ops->post_read(rig.target.endpoint, buffer, 4, (struct remote_buffer){ 0 });
	expect_failure(&rig.target, FAULT_IO, "answers no RDMA Reads");
}

static void close_at_once(struct side *side, const struct endpoint_message *message)
{
	side->endpoint->ops->close(side->endpoint);
}

Test(transfer, close_inside_an_event_ends_the_batch)
{
	rig_open_initiator(false);
	rig.initiator.on_message = close_at_once;
	wire_send(&rig.wire, 1, "one");
	wire_send(&rig.wire, 2, "two");
	raw_write_wire();
	rig_until(rig.initiator.closed);
	cr_assert_eq(rig.initiator.received, 1);
	cr_assert(!rig.initiator.failed);
}

Test(transfer, terminate_from_the_peer_is_put_in_words)
{
	rig_open_initiator(true);
	wire_untagged(&rig.wire, WIRE_TERMINATE, 0, 2, 1, 0, "\x12\x05\0\0", 4);
	raw_write_wire();
	expect_failure(&rig.initiator, FAULT_IO, "too long for its buffer");
	rig_until(raw_is_closed(rig.raw));
}

/* Far more than the sockets hold, both ways at once, between our own two sides. */
static void exchange_large(struct iwarp_options options)
{
	const uint32_t bytes = 12 * MIB + 3;
	uint8_t *source = malloc(bytes);
	uint8_t *written = calloc(1, bytes);
	uint8_t *fetched = calloc(1, bytes);
	struct endpoint_send send = { .header = "go", .header_bytes = 2 };

	for (uint32_t i = 0; i < bytes; i++)
		source[i] = (uint8_t)(i % 251);
	rig_start(options);
	rig_listen();
	rig_connect();
	rig_until(rig.initiator.established);
	rig.provider->ops->post_send(rig.initiator.endpoint, &send);

	struct endpoint *target = rig.target.endpoint;

	target->ops->post_read(target, fetched, bytes,
			       expose(0, source, bytes, REMOTE_ACCESS_READ));
	target->ops->post_write(target, source, bytes,
				expose(1, written, bytes, REMOTE_ACCESS_WRITE));
	target->ops->post_send(target, &send);
	rig_until(target->completed == 3 && rig.initiator.received == 1);
	cr_assert_eq(memcmp(written, source, bytes), 0);
	cr_assert_eq(memcmp(fetched, source, bytes), 0);
	free(source);
	free(written);
	free(fetched);
}

Test(transfer, large_messages_survive_back_pressure)
{
	exchange_large((struct iwarp_options){ .first_opening = IWARP_CLIENT_SERVER });
}

Test(transfer, large_messages_survive_back_pressure_with_crc)
{
	exchange_large(
		(struct iwarp_options){ .ask_for_crc = true, .first_opening = IWARP_REVISION_1 });
}

Test(violation, bad_crc)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_WRITE);

	wire_send(&rig.wire, 1, "good");
	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "data", 4);
	rig.wire.bytes[rig.wire.length - 5] ^= 1;
	wire_send(&rig.wire, 2, "never");
	expect_refusal(&rig.initiator, 0x2002, "bad CRC");
	cr_assert_eq(rig.initiator.received, 1);
}

Test(violation, bad_crc_in_a_frame_that_comes_in_pieces)
{
	rig_open_initiator(true);
	wire_send(&rig.wire, 1, "abcdefgh");
	rig.wire.bytes[21] ^= 1;
	raw_write(rig.wire.bytes, 24);
	raw_write(rig.wire.bytes + 24, 8);
	rig.wire.length = 0;
	expect_refusal(&rig.initiator, 0x2002, "bad CRC");
	cr_assert_eq(rig.initiator.received, 0);
}

Test(violation, key_of_the_slots_previous_command)
{
	struct remote_buffer old = open_and_expose(REMOTE_ACCESS_WRITE);

	rig.provider->ops->revoke(rig.initiator.endpoint, 0, &(struct endpoint_message){ 0 });
	cr_assert_neq(expose(0, buffer, 16, REMOTE_ACCESS_WRITE).key, old.key);
	wire_tagged(&rig.wire, WIRE_WRITE, old.key, old.address, "x", 1);
	expect_refusal(&rig.initiator, 0x1100, "key that is not valid");
}

Test(violation, write_outside_the_buffer)
{
	const int64_t offsets[] = { -1, 15, 17, INT64_C(1) << 32, INT64_MIN };

	for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
		if (i)
			rig_stop();

		struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_WRITE);

		wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address + offsets[i], "xy",
			    2);
		expect_refusal(&rig.initiator, 0x1101, "bounds");
	}
}

Test(violation, write_to_a_buffer_exposed_for_reading)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_READ);

	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "x", 1);
	expect_refusal(&rig.initiator, 0x0102, "no right");
}

Test(violation, read_from_a_buffer_exposed_for_writing)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_WRITE);

	wire_read_request(&rig.wire, 1, 1, 0, 1, remote.key, remote.address);
	expect_refusal(&rig.initiator, 0x0102, "no right");
}

Test(violation, read_past_the_end_is_quoted_in_the_terminate)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_READ);
	uint8_t body[52] = { 0x01, 0x01, 0xe0 };

	wire_read_request(&rig.wire, 1, 1, 0, 17, remote.key, remote.address);
	memcpy(body + 4, rig.wire.bytes, 48);
	raw_write_wire();
	wire_untagged(&rig.wire, WIRE_TERMINATE, 0, 2, 1, 0, body, sizeof(body));
	raw_expect_wire();
}

Test(violation, more_reads_than_ird)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_READ);

	for (uint32_t msn = 1; msn <= 129; msn++)
		wire_read_request(&rig.wire, msn, 1, 0, 1, remote.key, remote.address);
	expect_refusal(&rig.initiator, 0x1202, "more messages");
}

Test(violation, write_right_behind_the_answer_never_lands)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_WRITE);

	rig.initiator.on_message = revoke_slot_0;
	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "good", 4);
	wire_send(&rig.wire, 1, "done");
	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "late", 4);
	raw_write_wire();
	raw_expect_terminate(0x1100);
	cr_assert_str_eq(buffer, "good");
}

Test(violation, answer_ahead_of_a_write_that_is_under_way)
{
	rig_open_initiator(false);

	struct remote_buffer remote = expose(0, buffer, 16, REMOTE_ACCESS_WRITE);

	rig.initiator.on_message = revoke_slot_0;
	wire_send(&rig.wire, 1, "done");
	wire_tagged(&rig.wire, WIRE_WRITE, remote.key, remote.address, "late", 4);
	rig.wire.length -= 8;
	expect_refusal(&rig.initiator, 0x0207, "still moving");
	cr_assert_eq(revoked, UINT64_MAX);
}

Test(violation, answer_before_its_data_has_left)
{
	struct remote_buffer remote = open_and_expose(REMOTE_ACCESS_READ);

	rig.initiator.on_message = revoke_slot_0;
	wire_read_request(&rig.wire, 1, 1, 0, 16, remote.key, remote.address);
	wire_send(&rig.wire, 1, "done");
	expect_refusal(&rig.initiator, 0x0207, "still moving");
	cr_assert_eq(revoked, UINT64_MAX);
}

Test(violation, answer_that_invalidates_another_commands_key)
{
	open_and_expose(REMOTE_ACCESS_WRITE);
	rig.initiator.on_message = revoke_slot_0;
	wire_untagged(&rig.wire, WIRE_SEND_INVALIDATE, expose(1, memory, 1, REMOTE_ACCESS_READ).key,
		      0, 1, 0, "done", 4);
	expect_refusal(&rig.initiator, 0x0109, "wrong key");
}

Test(violation, more_sends_than_receives)
{
	rig_open_initiator(false);
	for (uint32_t msn = 1; msn <= RIG_RECEIVES + 1; msn++)
		wire_send(&rig.wire, msn, "x");
	expect_refusal(&rig.initiator, 0x1202, "more messages");
	cr_assert_eq(rig.initiator.received, RIG_RECEIVES);
}

Test(violation, bad_untagged_headers)
{
	static const char payload[RIG_RECEIVE_BYTES + 1];
	static const struct {
		uint16_t control;
		uint16_t code;
		uint32_t queue, msn, offset, length;
	} cases[] = {
		{ WIRE_SEND, 0x1203, 0, 2, 0, 1 },
		{ WIRE_SEND, 0x1201, 3, 1, 0, 1 },
		{ WIRE_SEND, 0x1204, 0, 1, 4, 1 },
		{ WIRE_SEND, 0x1205, 0, 1, 0, RIG_RECEIVE_BYTES + 1 },
		{ WIRE_SEND_INVALIDATE, 0x0109, 0, 1, 0, 1 },
		{ WIRE_READ_REQUEST, 0x1203, 1, 0, 0, 28 },
		{ WIRE_READ_REQUEST, 0x02ff, 1, 1, 0, 27 },
		{ WIRE_READ_REQUEST, 0x02ff, 1, 1, 0, 29 },
		{ WIRE_READ_RESPONSE, 0x0206, 0, 0, 0, 0 },
		{ 0x4243, 0x1206, 0, 1, 0, 1 },
		{ 0x4183, 0x0205, 0, 1, 0, 1 },
		{ 0x4148, 0x0206, 0, 1, 0, 1 },
		{ 0xc143, 0x0206, 0, 1, 0, 1 },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		if (i)
			rig_stop();
		rig_open_initiator(true);
		wire_untagged(&rig.wire, cases[i].control, 0, cases[i].queue, cases[i].msn,
			      cases[i].offset, payload, cases[i].length);
		expect_refusal(&rig.initiator, cases[i].code, "terminated");
		cr_assert_eq(rig.initiator.received, 0);
	}
}

Test(violation, read_response_that_does_not_match_its_request)
{
	static const struct {
		uint32_t key, address, length, code;
	} cases[] = {
		{ 0x80000001, 0, 4, 0x1100 },
		{ 0x80000000, 1, 4, 0x1101 },
		{ 0x80000000, 0, 3, 0x1101 },
		{ 0x80000000, 0, 5, 0x1101 },
	};
	uint8_t request[52];

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		if (i)
			rig_stop();
		rig_open_target(1);
		rig.provider->ops->post_read(rig.target.endpoint, buffer, 4,
					     (struct remote_buffer){ 0, 1 });
		raw_read(request, sizeof(request));
		wire_tagged(&rig.wire, WIRE_READ_RESPONSE, cases[i].key, cases[i].address, "abcde",
			    cases[i].length);
		expect_refusal(&rig.target, cases[i].code, "terminated");
		cr_assert_eq(rig.target.endpoint->completed, 0);
	}
}
