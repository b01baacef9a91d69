/* Persistent reservations, between two registrants and a bystander. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rig.h"

enum { REGISTER, RESERVE, RELEASE, CLEAR, PREEMPT, PREEMPT_AND_ABORT, REGISTER_AND_IGNORE };
enum { CONFLICT = 0x18 };

static struct peer *a, *b, *stranger;
static uint8_t data[1024];
static bool aptpl;
static char stored[128];
static struct fault fault;

static void start_change(struct peer *peer, uint8_t action, uint8_t type, uint64_t key,
			 uint64_t other)
{
	uint8_t parameters[24] = { [20] = aptpl };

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

static void start_with_aptpl(void)
{
	aptpl = true;
	start();
	snprintf(stored, sizeof(stored), "%s.reservations", rig.paths[0]);
}

TestSuite(reservations, .init = start, .fini = rig_stop);
TestSuite(aptpl, .init = start_with_aptpl, .fini = rig_stop);

Test(reservations, each_type_allows_whom_the_standard_says)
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

Test(reservations, a_holder_that_changed_its_key_preempts_only_the_others_with_the_old_one)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert_eq(change(b, REGISTER, 0, 0xb, 0xa), 0);
	cr_assert_eq(change(a, REGISTER_AND_IGNORE, 0, 0, 0xc), 0);
	peer_start(b, 0, CDB(0x2a, [8] = 1), OUT, data, 512, 512);
	start_change(a, PREEMPT_AND_ABORT, 5, 0xc, 0xa);
	start_change(a, PREEMPT_AND_ABORT, 5, 0xc, 0xa);
	cr_assert_eq(peer_waiting(a), 0);
	cr_assert_eq(reply_outcome(peer_reply(a)), 0);
	cr_assert_eq(reply_outcome(peer_reply(a)), CONFLICT);
	peer_reply(b);
	cr_assert_eq(write_block(b), 0x062a05);
	cr_assert_eq(write_block(b), CONFLICT);
	report(1);
	cr_assert(data[15] == 0xc && data[21] == 5);
}

Test(reservations, preempting_ones_own_key_without_the_reservation_unregisters)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert_eq(change(b, PREEMPT_AND_ABORT, 5, 0xb, 0xb), 0);
	cr_assert_eq(write_block(b), CONFLICT);
	cr_assert_eq(write_block(a), 0);
}

static void restart(void)
{
	cr_assert_eq(rig_reopen(0, (struct unit_options){ 0 }, &fault), 0, "%s", fault.text);
}

static void assert_start_is_refused(const char *remedy)
{
	cr_assert_neq(rig_reopen(0, (struct unit_options){ 0 }, &fault), 0);
	cr_assert(strstr(fault.text, stored) && strstr(fault.text, remedy), "%s", fault.text);
}

static void assert_ptpl(bool capable, bool activated)
{
	report(2);
	cr_assert_eq(data[2], 0x04 | capable);
	cr_assert_eq(data[3], 0x80 | activated);
}

static unsigned int count_keys(void)
{
	report(0);
	return get_be32(data + 4) / 8;
}

Test(aptpl, every_kind_of_change_outlasts_a_restart)
{
	static const struct {
		struct peer **peer;
		uint8_t action, type, key, other;
	} steps[] = {
		{ &a, RESERVE, 1, 0xa, 0 },  { &a, RELEASE, 1, 0xa, 0 },
		{ &b, RESERVE, 7, 0xb, 0 },  { &b, REGISTER, 0, 0xb, 0xc },
		{ &b, PREEMPT, 5, 0xc, 0 },  { &b, REGISTER, 0, 0xc, 0 },
		{ &b, REGISTER, 0, 0, 0xb }, { &b, CLEAR, 0, 0xb, 0 },
	};
	uint8_t before[sizeof(data)];

	for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
		cr_assert_eq(change(*steps[i].peer, steps[i].action, steps[i].type, steps[i].key,
				    steps[i].other),
			     0);
		report(3);
		memcpy(before, data, sizeof(data));
		restart();
		report(3);
		cr_assert_eq(get_be32(data), 0);
		cr_assert_arr_eq(data + 4, before + 4, sizeof(data) - 4, "step %zu", i);
		assert_ptpl(true, true);
	}
}

Test(aptpl, an_evicted_host_stays_evicted)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	aptpl = false; /* it counts only in a registration */
	cr_assert_eq(change(b, PREEMPT_AND_ABORT, 5, 0xb, 0xa), 0);
	restart();
	cr_assert_eq(write_block(peer_log_in(1)), CONFLICT);
	cr_assert_eq(write_block(b), 0);
}

Test(aptpl, the_last_successful_registration_decides)
{
	aptpl = false;
	cr_assert_eq(change(a, REGISTER, 0, 0xb, 0xa), CONFLICT);
	assert_ptpl(true, true);
	cr_assert_eq(change(a, REGISTER, 0, 0xa, 0xa), 0);
	assert_ptpl(true, false);
	cr_assert_eq(count_keys(), 2);
	restart();
	cr_assert_eq(count_keys(), 0);
}

Test(aptpl, changes_wait_their_turn_and_other_commands_do_not)
{
	start_change(a, RESERVE, 1, 0xa, 0);
	start_change(b, RESERVE, 1, 0xb, 0);
	peer_start(stranger, 0, CDB(0), NO_DATA, NULL, 0, 0);
	cr_assert(!peer_waiting(a) && !peer_waiting(b) && peer_waiting(stranger));
	cr_assert_eq(reply_outcome(peer_reply(a)), 0);
	cr_assert_eq(reply_outcome(peer_reply(b)), CONFLICT);
}

Test(aptpl, a_change_that_is_being_stored_outlives_its_connection)
{
	start_change(a, RESERVE, 1, 0xa, 0);
	peer_fail(a);
	rig_settle();
	cr_assert_eq(write_block(b), CONFLICT);
	restart();
	cr_assert_eq(write_block(b), CONFLICT);
}

Test(aptpl, a_change_that_cannot_be_stored_changes_nothing)
{
	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	cr_assert(!unlink(stored) && !mkdir(stored, 0700));
	cr_assert_eq(change(b, PREEMPT_AND_ABORT, 5, 0xb, 0xa), 0x030c00);
	cr_assert_eq(change(b, CLEAR, 0, 0xb, 0), 0x030c00);
	cr_assert_eq(write_block(a), 0);
	report(1);
	cr_assert_arr_eq(data, ((uint8_t[24]){ [3] = 2, [7] = 16, [15] = 0xa, [21] = 5 }), 24);
	cr_assert_eq(change(a, REGISTER_AND_IGNORE, 0, 0, 0xa), 0);
	aptpl = false;
	cr_assert_eq(change(a, REGISTER_AND_IGNORE, 0, 0, 0xa), 0x030c00);
	assert_ptpl(true, true);
}

Test(aptpl, it_is_refused_where_nothing_can_be_stored)
{
	char longest[400];

	cr_assert_eq(unlink(stored), 0);
	restart();
	cr_assert_eq(mkdir(stored, 0700), 0);
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0x052600);
	assert_ptpl(true, false);

	snprintf(longest, sizeof(longest), "%s/%0255d", rig.directory, 0);
	cr_assert_eq(rig_reopen(0, (struct unit_options){ .store.path = longest }, &fault), 0);
	assert_ptpl(false, false);
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0x052600);
	cr_assert_eq(count_keys(), 0);
	aptpl = false;
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0);
}

Test(aptpl, a_state_directory_is_used_once_no_file_is_beside_the_image)
{
	char directory[128];
	struct unit_options options = { .state_directory = directory };

	snprintf(directory, sizeof(directory), "%s/state", rig.directory);
	cr_assert_eq(rig_reopen(0, options, &fault), 0);
	cr_assert_eq(count_keys(), 2);
	cr_assert_eq(unlink(stored), 0);
	cr_assert_eq(rig_reopen(0, options, &fault), 0);
	cr_assert_eq(change(a, REGISTER, 0, 0, 0xa), 0);
	cr_assert_eq(rig_reopen(0, options, &fault), 0);
	cr_assert_eq(count_keys(), 1);
	cr_assert_neq(access(stored, F_OK), 0);
}

static void replace_image(void)
{
	cr_assert_eq(unlink(rig.paths[0]), 0);
	rig_write_file(rig.paths[0], 0, data, 512);
}

Test(aptpl, another_disk_never_inherits_them)
{
	char serial[UNIT_SERIAL_SIZE];

	memcpy(serial, rig.units[0].serial, sizeof(serial));
	replace_image();
	assert_start_is_refused(serial);
	cr_assert_eq(rig_reopen(0, (struct unit_options){ .serial = serial }, &fault), 0);
	cr_assert_eq(count_keys(), 2);

	cr_assert_eq(unlink(rig.paths[0]), 0);
	cr_assert_eq(rig_reopen(0, (struct unit_options){ .serial = serial }, &fault), 0);
	cr_assert_eq(count_keys(), 0);
	cr_assert_neq(access(stored, F_OK), 0);
}

Test(aptpl, an_empty_file_of_another_disk_is_ignored)
{
	cr_assert_eq(change(a, CLEAR, 0, 0xa, 0), 0);
	replace_image();
	restart();
	assert_ptpl(true, false);
}

#define FILE_OF(type, list) \
	"{\"version\":1,\"serial\":\"s\",\"type\":" #type ",\"registrations\":[" list "]}"
#define ENTRY(isid, key, holder) \
	"{\"initiator\":\"iqn.a\",\"isid\":\"" isid "\",\"key\":\"" key "\",\"holder\":" #holder "}"
#define ISID "800000000001"
#define KEY "000000000000000a"

static void store_text(const char *text)
{
	unlink(stored);
	rig_write_file(stored, 0, text, strlen(text));
}

Test(aptpl, a_damaged_or_later_file_stops_the_start)
{
	static const char *const damaged[] = {
		"",
		"{\"version\":1}",
		FILE_OF(5, ""),
		FILE_OF(2, ENTRY(ISID, KEY, true)),
		FILE_OF(261, ENTRY(ISID, KEY, true)),
		FILE_OF(0, ENTRY(ISID, KEY, true)),
		FILE_OF(5, ENTRY(ISID, KEY, false)),
		FILE_OF(5, ENTRY(ISID "00", KEY, true)),
		FILE_OF(5, ENTRY(ISID, "0a", true)),
		FILE_OF(5, ENTRY(ISID, "0000000000000000", true)),
		FILE_OF(5, ENTRY(ISID, KEY, true) "," ENTRY(ISID, KEY, false)),
		FILE_OF(5, ENTRY(ISID, KEY, true) "," ENTRY("800000000002", KEY, true)),
	};

	for (size_t i = 0; i < ARRAY_LENGTH(damaged); i++) {
		store_text(damaged[i]);
		assert_start_is_refused("is damaged; restore it");
	}
	store_text("{\"version\":2}");
	assert_start_is_refused("later release");
	store_text(FILE_OF(5, ENTRY(ISID, KEY, true)));
	cr_assert_eq(rig_reopen(0, (struct unit_options){ .serial = "s" }, &fault), 0);
	cr_assert_eq(write_block(a), CONFLICT);
}

Test(aptpl, a_name_that_is_not_utf_8_is_stored_too)
{
	struct peer *odd = peer_connect(0x80);

	peer_send_login(odd, 0x87, 1,
			KEYS("InitiatorName=iqn.\"\xff\0TargetName=" RIG_NAME
			     "\0RDMAExtensions=Yes\0ImmediateData=Yes"));
	peer_reply(odd);
	cr_assert_eq(change(odd, REGISTER, 0, 0, 0xc), 0);
	cr_assert_eq(change(odd, RESERVE, 1, 0xc, 0), 0);
	restart();
	cr_assert_eq(write_block(odd), 0);
	cr_assert_eq(write_block(a), CONFLICT);
}

Test(aptpl, a_full_table_drops_the_oldest_port_that_is_absent_and_no_holder)
{
	struct reservations *table = &rig.units[0].reservations;
	struct registration *grown;

	cr_assert_eq(change(a, RESERVE, 5, 0xa, 0), 0);
	peer_fail(a);
	grown = reallocarray(table->registrations, REGISTRATIONS_MAX, sizeof(*grown));
	cr_assert(grown);
	for (table->registrations = grown; table->count < REGISTRATIONS_MAX; table->count++)
		grown[table->count] =
			(struct registration){ .port = { "iqn.gone", { table->count } },
					       .key = 0x100 + table->count };
	cr_assert_eq(change(stranger, REGISTER, 0, 0, 0xc), 0);
	restart();
	cr_assert_eq(count_keys(), REGISTRATIONS_MAX);
	cr_assert(get_be64(data + 8) == 0xa && get_be64(data + 16) == 0xb);
	cr_assert_eq(get_be64(data + 24), 0x103);
	cr_assert_eq(write_block(stranger), 0);
}
