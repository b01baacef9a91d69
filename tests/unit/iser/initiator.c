/* The initiator's iSER datamover on a scripted provider. */
#include <criterion/criterion.h>

#include "base/bytes.h"
#include "script.h"

#define RESPONSE 0x21
#define NOP_IN 0x20
#define TAG(slot) (0x00070000U + (slot))

static uint8_t buffer[16384];

static const struct iscsi_parameters with_immediate_data = {
	.immediate_data = true,
	.first_burst_bytes = 65536,
	.send_segment_bytes = 4096,
};

static void start(uint32_t depth, bool windows)
{
	script_connect(depth, windows);
	script_enable(with_immediate_data);
}

static const uint8_t *send_command(uint32_t slot, enum scsi_direction direction, uint32_t bytes)
{
	struct scsi_command command = {
		.direction = direction,
		.length_bytes = bytes,
		.buffer = buffer,
	};
	uint8_t bhs[48] = { 0x01, 0x81 };

	put_be32(bhs + 16, TAG(slot));
	script.datamover->ops->send_command(script.datamover, bhs, &command);
	return script.last_send.header;
}

static uint32_t command_room(void)
{
	return script.datamover->ops->command_room(script.datamover);
}

static void assert_failed(const char *events, enum fault_kind kind, const char *words)
{
	cr_assert_str_eq(script.events, events);
	cr_assert_eq(script.fault.kind, kind);
	cr_assert_not_null(strstr(script.fault.text, words), "%s", script.fault.text);
	cr_assert_eq(command_room(), 0);
	script_close();
}

Test(initiator, offers_invalidation_only_when_every_key_allows_it)
{
	script_connect(4, false);
	cr_assert_eq(script.fake.config.private_bytes, 4);
	cr_assert_arr_eq(script.fake.config.private_data, "\xc0\0\0\0", 4);
	script_close();
	script_connect(4, true);
	cr_assert_arr_eq(script.fake.config.private_data, "\x80\0\0\0", 4);
	script_close();
}

Test(initiator, read_advertises_its_buffer_for_writing)
{
	const uint8_t expected[28] = { 0x14, [16] = 0xab, 0xcd, 0, 3, 1, 2, 3, 4, 5, 6, 7, 8 };

	start(4, false);
	cr_assert_arr_eq(send_command(3, SCSI_FROM_TARGET, 512), expected, 28);
	cr_assert_eq(script.fake.exposures[3].access, REMOTE_ACCESS_WRITE);
	cr_assert_eq(script.last_send.header_bytes, 76);
	cr_assert_not(script.last_send.notify);
	script_receive_pdu(RESPONSE, TAG(3), false);
	cr_assert_str_eq(script.events, "R");
	cr_assert_null(script.fake.exposures[3].buffer);
	script_close();
}

Test(initiator, write_is_wholly_immediate_or_wholly_fetched)
{
	const uint8_t fetched[28] = { 0x18, [4] = 0xab, 0xcd, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8 };
	const uint8_t no_keys[28] = { 0x10 };

	start(4, false);

	const uint8_t *message = send_command(0, SCSI_TO_TARGET, 4096);

	cr_assert_arr_eq(message, no_keys, 28);
	cr_assert_eq(get_be24(message + 28 + 5), 4096);
	cr_assert(script.last_send.payload == buffer && script.last_send.payload_bytes == 4096);

	message = send_command(1, SCSI_TO_TARGET, 4097);
	cr_assert_arr_eq(message, fetched, 28);
	cr_assert_eq(get_be24(message + 28 + 5), 0);
	cr_assert_eq(script.last_send.payload_bytes, 0);
	cr_assert_eq(script.fake.exposures[1].access, REMOTE_ACCESS_READ);

	cr_assert_arr_eq(send_command(2, SCSI_NO_DATA, 0), no_keys, 28);
	script_close();
}

Test(initiator, no_write_is_immediate_unless_that_was_agreed)
{
	script_connect(4, false);
	script_enable(
		(struct iscsi_parameters){ .first_burst_bytes = 8192, .send_segment_bytes = 8192 });
	cr_assert_eq(send_command(0, SCSI_TO_TARGET, 512)[0], 0x18);
	script_close();
}

Test(initiator, response_waits_for_the_send_that_borrows_its_buffer)
{
	start(4, false);
	send_command(0, SCSI_TO_TARGET, 512);
	cr_assert(script.last_send.notify);
	script_receive_pdu(RESPONSE, TAG(0), false);
	cr_assert_str_empty(script.events);
	cr_assert_eq(command_room(), 3);
	fake_complete(&script.fake, 1);
	cr_assert_str_eq(script.events, "R");
	cr_assert_eq(command_room(), 4);
	script_close();
}

Test(initiator, response_waits_for_local_invalidation_and_later_pdus_wait_behind_it)
{
	struct datamover_description description;

	start(4, true);
	send_command(0, SCSI_FROM_TARGET, 512);
	send_command(1, SCSI_FROM_TARGET, 512);
	script_receive_pdu(RESPONSE, TAG(0), false);
	script_receive_pdu(RESPONSE, TAG(1), true);
	script_receive_pdu(NOP_IN, UINT32_MAX, false);
	fake_complete(&script.fake, 4);
	cr_assert_str_empty(script.events);
	fake_complete(&script.fake, 5);
	cr_assert_str_eq(script.events, "RRR");
	cr_assert_eq(script.last_bhs[0], NOP_IN);
	script.datamover->ops->describe(script.datamover, &description);
	cr_assert_eq(description.remote_invalidations, 1);
	script_close();
}

static void close_now(void)
{
	script.datamover->ops->close(script.datamover);
}

Test(initiator, nothing_is_raised_after_a_close_from_inside_an_event)
{
	start(4, true);
	send_command(0, SCSI_FROM_TARGET, 512);
	script_receive_pdu(RESPONSE, TAG(0), false);
	script_receive_pdu(NOP_IN, UINT32_MAX, false);
	script.on_received = close_now;
	fake_complete(&script.fake, 3);
	fake_finish_closing(&script.fake);
	cr_assert_str_eq(script.events, "RD");
}

Test(initiator, login_text_is_wiped_once_it_is_sent_and_answered)
{
	const uint8_t bhs[48] = { 0x43, [7] = 6 };

	script_connect(4, false);
	script.datamover->ops->send_control(script.datamover, bhs, "secret", 6);

	const uint8_t *text = (const uint8_t *)script.last_send.header + 76;

	cr_assert_eq(script.last_send.header_bytes, 82);
	script_receive_pdu(0x23, 0, false);
	cr_assert_str_empty(script.events);
	cr_assert_arr_eq(text, "secret", 6);
	fake_complete(&script.fake, 1);
	cr_assert_str_eq(script.events, "R");
	cr_assert_arr_eq(text, "\0\0\0\0\0\0", 6);
	script_close();
}

Test(initiator, data_follows_any_ahs_and_padding_is_optional)
{
	uint8_t message[76 + 4 + 4] = {
		0x10, [28] = 0x32, [32] = 1, [35] = 3, [80] = 'a', 'b', 'c'
	};

	start(4, false);
	for (uint32_t length = 83; length <= 84; length++) {
		fake_receive(&script.fake, message, length, false);
		cr_assert_eq(script.last_data_bytes, 3);
		cr_assert_arr_eq(script.last_data, "abc", 3);
	}
	fake_receive(&script.fake, message, 82, false);
	assert_failed("RRF", FAULT_IO, "more data than");
}

Test(initiator, hello_is_sent_only_when_asked_for_and_answered_before_enabling)
{
	const uint8_t hello[28] = { 0x20, 0xaa, 0, 16 };
	const uint8_t reply[28] = { 0x30, 0xaa, 0, 4 };

	script_connect(4, false);
	script_enable((struct iscsi_parameters){ .hello_required = true });
	cr_assert_eq(script.last_send.header_bytes, 28);
	cr_assert_arr_eq(script.last_send.header, hello, 28);
	fake_receive(&script.fake, reply, 28, false);
	cr_assert_str_eq(script.events, "E");
	fake_receive(&script.fake, reply, 28, false);
	assert_failed("EF", FAULT_IO, "to no Hello");

	start(4, false);
	cr_assert_eq(script.fake.endpoint.posted, 0);
	script_close();
}

Test(initiator, rejected_hello_fails_the_connection)
{
	script_connect(4, false);
	script_enable((struct iscsi_parameters){ .hello_required = true });
	fake_receive(&script.fake, (const uint8_t[28]){ 0x31, 0xaa }, 28, false);
	assert_failed("F", FAULT_IO, "refuses our version");
}

Test(initiator, garbage_during_login_means_that_the_portal_is_not_iser)
{
	static const struct {
		uint8_t first;
		uint32_t length;
		const char *words;
	} cases[] = {
		{ 0x10, 0, "shorter than an iSER header" },
		{ 0x10, 27, "shorter than an iSER header" },
		{ 0x10, 75, "shorter than an iSCSI header" },
		{ 0x20, 76, "unknown iSER opcode" },
		{ 0x00, 76, "unknown iSER opcode" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		script_connect(4, false);
		fake_receive(&script.fake, (const uint8_t[76]){ cases[i].first }, cases[i].length,
			     false);
		assert_failed("F", FAULT_UNREACHABLE, cases[i].words);
	}
}

Test(initiator, a_pdu_that_breaks_the_rules_fails_the_connection_once)
{
	static const struct {
		uint8_t opcode;
		bool invalidated;
		uint32_t itt;
		const char *words;
	} cases[] = {
		{ RESPONSE, false, TAG(2), "no command in flight" },
		{ RESPONSE, false, TAG(4), "no command in flight" },
		{ RESPONSE, false, TAG(0) + 0x10000, "no command in flight" },
		{ RESPONSE, false, UINT32_MAX, "no command in flight" },
		{ RESPONSE, true, TAG(1), "command with no key" },
		{ NOP_IN, true, TAG(0), "outside a SCSI Response" },
		{ 0x25, false, TAG(0), "Data-In or R2T" },
		{ 0x31, false, TAG(0), "Data-In or R2T" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		start(4, true);
		send_command(0, SCSI_FROM_TARGET, 512);
		send_command(1, SCSI_NO_DATA, 0);
		script_receive_pdu(cases[i].opcode, cases[i].itt, cases[i].invalidated);
		script_receive_pdu(RESPONSE, TAG(0), true);
		fake_fail(&script.fake, FAULT_HOST, "");
		assert_failed("F", FAULT_IO, cases[i].words);
	}
}

Test(initiator, second_response_is_refused_even_while_the_first_is_held)
{
	start(4, true);
	send_command(0, SCSI_FROM_TARGET, 512);
	script_receive_pdu(RESPONSE, TAG(0), false);
	script_receive_pdu(RESPONSE, TAG(0), false);
	fake_complete(&script.fake, 3);
	assert_failed("F", FAULT_IO, "no command in flight");
}

Test(initiator, commands_stop_short_of_the_room_for_control_pdus)
{
	const uint8_t ping[48] = { 0x40 };

	start(2, true);
	while (command_room()) {
		send_command(0, SCSI_FROM_TARGET, 512);
		script_receive_pdu(RESPONSE, TAG(0), true);
	}
	for (unsigned int i = 0; i < DATAMOVER_CONTROL_SLOTS; i++) {
		cr_assert(script.datamover->ops->has_control_room(script.datamover));
		script.datamover->ops->send_control(script.datamover, ping, NULL, 0);
	}
	cr_assert_eq(script.room_events, 0);
	fake_complete(&script.fake, script.fake.endpoint.posted);
	cr_assert_eq(script.room_events, 1);
	cr_assert_eq(command_room(), 2);
	script_close();
}

static bool busy[112];

static void retire(void)
{
	busy[get_be32(script.last_bhs + 16) & 0xffff] = false;
}

/* The fake provider asserts on an overrun of either queue. */
static void run_at_random(uint32_t depth, unsigned int steps)
{
	struct scheduler dice;
	uint32_t awaited = 0;
	bool answered[112] = { false };

	scheduler_init(&dice, 0, depth);
	script.on_received = retire;
	for (unsigned int step = 0; step < steps; step++) {
		uint32_t slot = (uint32_t)(scheduler_random(&dice) % depth);
		uint64_t choice = scheduler_random(&dice);
		uint64_t pending = script.fake.endpoint.posted - script.fake.endpoint.completed;

		script.events[0] = '\0';
		if (choice % 61 == 0) {
			fake_complete(&script.fake, script.fake.endpoint.posted - pending / 2);
		} else if (!busy[slot] && command_room()) {
			busy[slot] = true;
			answered[slot] = false;
			awaited++;
			send_command(slot, choice & 1 ? SCSI_FROM_TARGET : SCSI_TO_TARGET, 8192);
		} else if (busy[slot] && !answered[slot]) {
			answered[slot] = true;
			awaited--;
			script_receive_pdu(RESPONSE, TAG(slot), choice % 4 != 0);
		}
		cr_assert_null(strchr(script.events, 'F'));
		cr_assert_geq(script.fake.receives_posted - script.fake.receives_used,
			      awaited + DATAMOVER_CONTROL_SLOTS + 4);
	}
}

Test(initiator, every_answer_finds_a_receive_and_no_queue_overruns)
{
	static const uint32_t depths[] = { 1, 7, 112 };

	for (size_t i = 0; i < ARRAY_LENGTH(depths); i++) {
		memset(busy, 0, sizeof(busy));
		start(depths[i], true);
		run_at_random(depths[i], 20000);
		cr_assert_gt(script.fake.endpoint.posted, 3 * script.fake.config.send_depth);
		script_close();
	}
}
