/* Persistent reservations, between two registrants and a bystander. */
#include "rig.h"

enum { REGISTER, RESERVE, RELEASE, CLEAR, PREEMPT, PREEMPT_AND_ABORT, REGISTER_AND_IGNORE };
enum { CONFLICT = 0x18 };

static struct peer *a, *b, *stranger;
static uint8_t data[1024];

static void start_change(struct peer *peer, uint8_t action, uint8_t type, uint64_t key,
			 uint64_t other)
{
	uint8_t parameters[24] = { 0 };

	put_be64(parameters, key);
	put_be64(parameters + 8, other);
	peer_start(peer, 0, CDB(0x5f, action, type, [8] = 24), OUT, parameters, 24, 24);
}

static unsigned int change(struct peer *peer, uint8_t action, uint8_t type, uint64_t key,
			   uint64_t other)
{
	start_change(peer, action, type, key, other);
	return reply_outcome(peer_reply(peer));
}

static void report(uint8_t action)
{
	cr_assert_eq(peer_run(stranger, 0, CDB(0x5e, action, [7] = 4), IN, data, 1024), 0);
}

static unsigned int write_block(struct peer *peer)
{
	return peer_run(peer, 0, CDB(0x2a, [8] = 1), OUT, data, 512);
}

static void start(void)
{
	rig_start();
	a = peer_log_in(1);
	b = peer_log_in(2);
	stranger = peer_log_in(3);
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0);
	cr_assert_eq(change(b, REGISTER_AND_IGNORE, 0, 99, 0xb), 0);
}

TestSuite(reservations, .init = start, .fini = rig_stop);

Test(reservations, each_type_admits_whom_the_standard_says)
{
	static const struct {
		uint8_t type;
		bool registrant_reads, registrant_writes, stranger_reads;
	} rows[] = { { 1, 1, 0, 1 }, { 3, 0, 0, 0 }, { 5, 1, 1, 1 },
		     { 6, 1, 1, 0 }, { 7, 1, 1, 1 }, { 8, 1, 1, 0 } };
	const uint8_t *read = CDB(0x28, [8] = 1);

	for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
		cr_assert_eq(change(a, RESERVE, rows[i].type, 0xa, 0), 0);
		cr_assert_eq(write_block(a), 0);
		cr_assert_eq(peer_run(b, 0, read, IN, data, 512),
			     rows[i].registrant_reads ? 0 : CONFLICT);
		cr_assert_eq(write_block(b), rows[i].registrant_writes ? 0 : CONFLICT);
		cr_assert_eq(peer_run(stranger, 0, read, IN, data, 512),
			     rows[i].stranger_reads ? 0 : CONFLICT);
		cr_assert_eq(write_block(stranger), CONFLICT);
		cr_assert_eq(change(a, RELEASE, rows[i].type, 0xa, 0), 0);
		cr_assert_eq(write_block(b), rows[i].type >= 5 ? 0x062a04 : 0);
	}
}

Test(reservations, keys_and_types_must_match)
{
	cr_assert_eq(change(a, REGISTER, 0, 0xb, 1), CONFLICT);
	cr_assert_eq(change(stranger, RESERVE, 5, 0xa, 0), CONFLICT);
	cr_assert_eq(change(a, RESERVE, 2, 0xa, 0), 0x052400);
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert_eq(change(b, RESERVE, 5, 0xb, 0), CONFLICT);
	cr_assert_eq(change(a, RELEASE, 1, 0xa, 0), 0x052604);
	cr_assert_eq(change(b, RELEASE, 5, 0xb, 0), 0);
	cr_assert_eq(change(b, PREEMPT, 5, 0xb, 0xc), CONFLICT);
	report(1);
	cr_assert_arr_eq(data, ((uint8_t[24]){ [3] = 2, [7] = 16, [15] = 0xa, [21] = 5 }), 24);
}

Test(reservations, a_registration_belongs_to_the_name_and_isid_not_the_connection)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	peer_fail(a);
	cr_assert_eq(write_block(peer_log_in(4)), CONFLICT);
	cr_assert_eq(write_block(peer_log_in(1)), 0);
	report(3);
	cr_assert_eq(data[8 + 12], 1);
	cr_assert_str_eq((char *)data + 36, "iqn.2026-12.example.test:host,i,0x800000000001");
}

Test(reservations, preempt_and_abort_is_a_fence)
{
	uint8_t late[512] = { 1 };

	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	peer_start(a, 0, CDB(0x2a, [5] = 1, [8] = 1), OUT, late, 512, 512);
	peer_start(a, 0, CDB(0x2a, [8] = 1), OUT, late, 512, 0);
	start_change(b, PREEMPT_AND_ABORT, 5, 0xb, 0xa);
	cr_assert_eq(peer_waiting(b), 0);
	cr_assert_eq(reply_outcome(peer_reply(b)), 0);
	cr_assert_eq(reply_outcome(peer_reply(a)) + reply_outcome(peer_reply(a)), 0x40);
	rig_read_image(0, 0, data, 1024);
	cr_assert(data[0] == 0 && data[512] == 1);
	cr_assert_eq(write_block(a), 0x062a05);
	cr_assert_eq(write_block(a), CONFLICT);
	report(0);
	cr_assert_arr_eq(data, ((uint8_t[16]){ [3] = 3, [7] = 8, [15] = 0xb }), 16);
}

Test(reservations, a_write_whose_data_comes_after_a_preemption_conflicts)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	peer_start(a, 0, CDB(0x2a, [8] = 1), OUT, data, 512, 0);
	cr_assert_eq(change(b, PREEMPT, 5, 0xb, 0xa), 0);
	cr_assert_eq(reply_outcome(peer_reply(a)), CONFLICT);
}

Test(reservations, preempting_ones_own_key_evicts_the_others_that_have_it)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert_eq(change(b, REGISTER, 0, 0xb, 0xa), 0);
	cr_assert_eq(change(b, PREEMPT_AND_ABORT, 5, 0xa, 0xa), 0);
	cr_assert_eq(write_block(b), 0);
	cr_assert_eq(write_block(a), 0x062a05);
	cr_assert_eq(change(b, RELEASE, 5, 0xa, 0), 0);
	cr_assert_eq(write_block(stranger), 0);
}

Test(reservations, unregistering_the_holder_or_clearing_frees_the_unit)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert_eq(change(a, REGISTER, 0, 0xa, 0), 0);
	cr_assert_eq(write_block(stranger), 0);
	cr_assert_eq(write_block(b), 0x062a04);
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0);
	cr_assert_eq(change(b, RESERVE, 8, 0xb, 0), 0);
	cr_assert_eq(change(a, CLEAR, 0, 0xa, 0), 0);
	cr_assert_eq(write_block(b), 0x062a03);
	cr_assert_eq(write_block(stranger), 0);
}
