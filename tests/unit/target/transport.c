/* Moving data, the command window, bad PDUs, and the fences. */
#include <unistd.h>

#include "rig.h"

#define READ(lba, blocks) \
	CDB(0x28, 0, 0, 0, (lba) >> 8, (lba)&0xff, 0, (blocks) >> 8, (blocks)&0xff)
#define WRITE(lba, blocks) \
	CDB(0x2a, 0, 0, 0, (lba) >> 8, (lba)&0xff, 0, (blocks) >> 8, (blocks)&0xff)

static uint8_t sent[MIB], got[MIB];
static const uint8_t zeros[512];

static void start(void)
{
	rig_start();
	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = 1 + i % 251;
}

TestSuite(transport, .init = start, .fini = rig_stop);
TestSuite(fence, .init = start, .fini = rig_stop);

static bool block_holds(uint64_t lba, const uint8_t *expected)
{
	uint8_t block[512];

	rig_read_image(0, lba * 512, block, sizeof(block));
	return !memcmp(block, expected, sizeof(block));
}

Test(transport, data_is_the_same_however_much_of_it_is_immediate)
{
	static const uint32_t immediate[] = { 0, 512, 1000, 8192 };
	struct peer *peer = peer_log_in(1);

	for (unsigned int i = 0; i < ARRAY_LENGTH(immediate); i++) {
		peer_start(peer, 0, WRITE(i * 16, 16), OUT, sent + i, 8192, immediate[i]);
		cr_assert_eq(reply_outcome(peer_reply(peer)), 0);
		rig_read_image(0, i * 8192, got, 8192);
		cr_assert_arr_eq(got, sent + i, 8192);
	}
}

Test(transport, keys_are_invalidated_only_for_an_initiator_that_allows_it)
{
	struct peer *willing = peer_log_in(1), *unwilling = peer_connect(0xc0);
	uint32_t tag = peer_start(willing, 0, READ(0, 1), IN, got, 512, 0);
	const struct reply *reply = peer_reply(willing);

	cr_assert(reply->invalidates);
	cr_assert_eq(reply->invalidated_key, 0x1000 + tag);
	peer_start(willing, 0, WRITE(0, 1), OUT, sent, 512, 512);
	cr_assert_not(peer_reply(willing)->invalidates);

	cr_assert_eq(willing->fake.config.private_data[0], 0x80);
	cr_assert_eq(unwilling->fake.config.private_data[0], 0xc0);
	peer_start_login(unwilling, 2);
	peer_reply(unwilling);
	peer_start(unwilling, 0, READ(0, 1), IN, got, 512, 0);
	cr_assert_not(peer_reply(unwilling)->invalidates);
}

Test(transport, residuals_say_what_did_not_move)
{
	struct peer *peer = peer_log_in(1);
	const struct reply *reply;

	memset(got, 0xee, 1024);
	peer_start(peer, 0, READ(0, 2), IN, got, 512, 0);
	reply = peer_reply(peer);
	cr_assert_eq(reply->bhs[1], 0x84);
	cr_assert_eq(get_be32(reply->bhs + 44), 512);
	cr_assert_eq(got[512], 0xee);

	peer_start(peer, 0, CDB(0x12, 0, 0, 0, 255), IN, got, 255, 0);
	reply = peer_reply(peer);
	cr_assert_eq(reply->bhs[1], 0x82);
	cr_assert_eq(get_be32(reply->bhs + 44), 255 - 96);

	cr_assert_eq(peer_run(peer, 0, WRITE(0, 2), OUT, sent, 512), 0x050e03);
	cr_assert(block_holds(0, zeros));
}

Test(transport, a_full_window_of_the_largest_writes_passes_through_a_small_pool)
{
	struct peer *peer = peer_log_in(1);

	for (unsigned int i = 0; i < COMMAND_WINDOW; i++)
		peer_start(peer, 0, WRITE(i % 4 * 2048, 2048), OUT, sent, MIB, 0);
	for (unsigned int i = 0; i < COMMAND_WINDOW; i++)
		cr_assert_eq(reply_outcome(peer_reply(peer)), 0);
	cr_assert_eq(peer_run(peer, 0, READ(3 * 2048, 2048), IN, got, MIB), 0);
	cr_assert_arr_eq(got, sent, MIB);
}

Test(transport, a_peer_that_takes_no_replies_finds_its_window_shut)
{
	struct peer *peer = peer_log_in(1);
	uint32_t max_cmd_sn = peer->cmd_sn, started = 0, answered = 0;

	peer->stalled = true;
	while (!serial_before(max_cmd_sn, peer->cmd_sn)) {
		peer_start(peer, 0, CDB(0), NO_DATA, NULL, 0, 0);
		started++;
		for (; peer_waiting(peer); answered++)
			max_cmd_sn = get_be32(peer_reply(peer)->bhs + 32);
	}
	cr_assert_eq(started - answered, COMMAND_WINDOW);
	peer->stalled = false;
	for (; answered < started; answered++)
		cr_assert_eq(reply_outcome(peer_reply(peer)), 0);
}

Test(transport, a_command_outside_the_window_is_ignored_and_a_gap_is_fatal)
{
	struct peer *peer = peer_log_in(1);

	peer->cmd_sn--;
	peer_start(peer, 0, WRITE(0, 1), OUT, sent, 512, 512);
	cr_assert_eq(peer_run(peer, 0, CDB(0), NO_DATA, NULL, 0), 0);
	cr_assert_eq(peer_waiting(peer), 0);
	peer->cmd_sn++;
	peer_start(peer, 0, WRITE(0, 1), OUT, sent, 512, 512);
	rig_settle();
	cr_assert(peer->fake.is_closed);
	cr_assert(block_holds(0, zeros));
}

Test(transport, a_malformed_message_ends_its_connection_and_no_other)
{
	static const struct {
		uint8_t bytes[80];
		size_t length;
	} messages[] = {
		{ { 0x10, [28] = 0x40, 0x80 }, 75 },	       /* cut short */
		{ { 0x20, 0xaa }, 76 },			       /* a Hello that was not agreed */
		{ { 0x10, [28] = 0x40, 0x80, [35] = 8 }, 80 }, /* less data than it says */
		{ { 0x10, [28] = 0x05, 0x80 }, 76 },	       /* Data-Out */
		{ { 0x10, [28] = 0x43, 0x87 }, 76 },	       /* a second login */
		{ { 0x10, [28] = 0x41, 0xc1, [50] = 2 }, 76 }, /* a read with no key */
		{ { 0x10, [28] = 0x41, 0xa1, [50] = 2 }, 76 }, /* a write with no key */
		{ { 0x10, [28] = 0x41, 0xa1, [35] = 4 }, 80 }, /* more data than it expects */
	};
	struct peer *bystander = peer_log_in(1);

	for (size_t i = 0; i < ARRAY_LENGTH(messages); i++) {
		struct peer *peer = peer_log_in(2);

		peer_send(peer, messages[i].bytes, messages[i].length);
		cr_assert(peer->fake.is_closing, "message %zu", i);
	}
	cr_assert_eq(peer_run(bystander, 0, CDB(0), NO_DATA, NULL, 0), 0);
}

Test(transport, a_ping_is_echoed)
{
	struct peer *peer = peer_log_in(1);

	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x40, 0x80 }, KEYS("anyone there?"));
	cr_assert_str_eq((const char *)peer_reply(peer)->data, "anyone there?");
}

/* Until the rig settles, a write that was handed to the disk stays there. */

Test(fence, reinstatement_waits_for_a_write_on_the_disk)
{
	struct peer *old = peer_log_in(1), *new = peer_connect(0x80);

	peer_start(old, 0, WRITE(0, 1), OUT, sent, 512, 512);
	peer_start(old, 0, WRITE(1, 1), OUT, sent, 512, 0);
	peer_start_login(new, 1);
	cr_assert(old->fake.is_closing);
	cr_assert_eq(peer_waiting(new), 0);
	cr_assert_eq(peer_reply(new)->bhs[1], 0x87);
	cr_assert(block_holds(0, sent));
	cr_assert(block_holds(1, zeros));
}

Test(fence, reinstatement_waits_for_a_connection_that_was_lost_before)
{
	struct peer *old = peer_log_in(1), *new = peer_connect(0x80), *other = peer_connect(0x80);

	peer_start(old, 0, WRITE(0, 1), OUT, sent, 512, 512);
	peer_fail(old);
	peer_start_login(other, 2);
	peer_start_login(new, 1);
	cr_assert_eq(peer_waiting(other), 1);
	cr_assert_eq(peer_waiting(new), 0);
	cr_assert_eq(peer_reply(new)->bhs[1], 0x87);
}

Test(fence, lun_reset_waits_for_the_disk_but_not_for_a_dead_peer)
{
	struct peer *dead = peer_log_in(1), *lost = peer_log_in(2), *peer = peer_log_in(3);

	dead->stalled = true;
	peer_start(dead, 0, WRITE(1, 1), OUT, sent, 512, 0);
	peer_start(lost, 0, WRITE(0, 1), OUT, sent, 512, 512);
	peer_fail(lost);
	peer_start_management(peer, 5, 0, ~0U);
	cr_assert_eq(peer_waiting(peer), 0);
	cr_assert_arr_eq(peer_reply(peer)->bhs, ((uint8_t[]){ 0x22, 0x80, 0 }), 3);
	cr_assert(block_holds(0, sent));

	dead->stalled = false;
	cr_assert_eq(reply_outcome(peer_reply(dead)), 0x40);
	cr_assert(block_holds(1, zeros));
}

Test(fence, writes_that_the_network_held_during_a_reset_never_land)
{
	struct peer *slow = peer_log_in(1), *peer = peer_log_in(2);

	peer_start_management(peer, 5, 0, ~0U);
	peer_reply(peer);
	for (unsigned int i = 0; i < 3; i++)
		peer_start(slow, 0, WRITE(0, 1), OUT, sent, 512, 512);
	for (unsigned int i = 0; i < 3; i++)
		cr_assert_eq(reply_outcome(peer_reply(slow)), 0x062903);
	cr_assert(block_holds(0, zeros));
	cr_assert_eq(peer_run(slow, 0, WRITE(0, 1), OUT, sent, 512), 0);
}

Test(fence, an_aborted_task_has_no_response_and_ends_before_the_answer)
{
	struct peer *peer = peer_log_in(1);
	uint32_t tag = peer_start(peer, 0, WRITE(0, 1), OUT, sent, 512, 0);

	peer_start_management(peer, 1, 0, tag);
	cr_assert_eq(peer_waiting(peer), 0);
	cr_assert_arr_eq(peer_reply(peer)->bhs, ((uint8_t[]){ 0x22, 0x80, 0 }), 3);
	cr_assert(block_holds(0, zeros));

	peer_start_management(peer, 1, 0, tag);
	cr_assert_eq(peer_reply(peer)->bhs[2], 1);
	peer_start_management(peer, 5, 9, ~0U);
	cr_assert_eq(peer_reply(peer)->bhs[2], 2);
	peer_start_management(peer, 7, 0, ~0U);
	cr_assert_eq(peer_reply(peer)->bhs[2], 5);
}

Test(fence, aborting_a_command_that_was_never_sent_closes_the_gap)
{
	struct peer *peer = peer_log_in(1);
	uint8_t bhs[48] = { 0x42, 0x81, [20] = 0x7f };

	put_be32(bhs + 32, peer->cmd_sn++);
	peer_send_pdu(peer, NULL, bhs, NULL, 0);
	cr_assert_eq(peer_reply(peer)->bhs[2], 0);
	cr_assert_eq(peer_run(peer, 0, CDB(0), NO_DATA, NULL, 0), 0);
}

/* As peer_reply(), without waiting for the disk to be idle. */
static const struct reply *await_reply(struct peer *peer)
{
	for (unsigned int i = 0; i < 20000 && !peer_waiting(peer); i++) {
		rig_turn();
		usleep(1000);
	}
	if (!peer_waiting(peer))
		pthread_mutex_unlock(&rig.units[0].data.flushing);
	cr_assert(peer_waiting(peer), "it is held up by the LUN that hangs");
	return peer_reply(peer);
}

Test(transport, a_lun_that_hangs_leaves_threads_buffers_and_aborts_to_the_others)
{
	struct peer *peer = peer_log_in(1);
	uint32_t tag = 0;

	pthread_mutex_lock(&rig.units[0].data.flushing);
	for (unsigned int i = 0; i < 64; i++)
		tag = peer_start(peer, 0, CDB(0x35), NO_DATA, NULL, 0, 0);
	for (unsigned int i = 0; i < 16; i++)
		peer_start(peer, 0, CDB(0x2a, 0x08, [7] = 2), OUT, sent, 256 * KIB, 0);
	peer_start_management(peer, 1, 0, tag);

	peer_start(peer, 2, CDB(0x2a, [7] = 2), OUT, sent, 256 * KIB, 0);
	cr_assert_eq(reply_outcome(await_reply(peer)), 0);
	peer_start(peer, 2, CDB(0x35), NO_DATA, NULL, 0, 0);
	cr_assert_eq(reply_outcome(await_reply(peer)), 0);
	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x40, 0x80 }, KEYS("ping"));
	cr_assert_eq(await_reply(peer)->bhs[0], 0x20);
	peer_start_management(peer, 1, 2, peer_start(peer, 2, CDB(0x35), NO_DATA, NULL, 0, 0));
	cr_assert_eq(await_reply(peer)->bhs[0], 0x22);
	cr_assert_eq(peer_waiting(peer), 0);

	pthread_mutex_unlock(&rig.units[0].data.flushing);
	rig_settle();
	cr_assert_eq(peer_waiting(peer), 63 + 16 + 1);
}

Test(fence, logout_waits_for_the_disk)
{
	struct peer *peer = peer_log_in(1);

	peer_start(peer, 0, WRITE(0, 1), OUT, sent, 512, 512);
	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x46, 0x80 }, NULL, 0);
	cr_assert_eq(peer_waiting(peer), 0);
	cr_assert_eq(peer_reply(peer)->bhs[0], 0x26);
	rig_pass_time(61);
	cr_assert(peer->fake.is_closing);
}
