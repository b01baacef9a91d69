/* Two initiators' messages, into all of iser-target's server, with small LUNs in memory. */
#include <limits.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "iscsi/chap.h"
#include "iser/header.h"
#include "peer.h"
#include "src/target/reservation_file.h"
#include "src/target/server.h"
#include "tests/support/wire.h"

#define UNIT_BYTES (32 * KIB)
#define JOBS_MAX 1024

enum mode { CHAP = 1, HELLO = 2, NO_IMMEDIATE_DATA = 4, STORED_RESERVATIONS = 8 };
/* Bits 0 to 2 of a step. Bit 3 chooses the initiator, and the others are the argument. */
enum action { DELIVER, DELIVER_IN_ORDER, SET_DATA, KNOCK, WAIT, HOLD_SENDS, HOLD_DISK, HANG_UP };
#define STEP(action, initiator) ((action) | (initiator) << 3)

static const struct chap_credentials host = { "host", "initiator-secret" };
static struct unit units[2];
static struct store_job *jobs[JOBS_MAX];
static size_t job_count;
static bool holds_disk, is_stopped;

/* This stands in for the disk threads, so that a run can be repeated. */
void store_threads_submit(struct store_threads *threads, struct store_job *job)
{
	assert(job_count < JOBS_MAX);
	jobs[job_count++] = job;
}

static void settle(void)
{
	fabric_wait_ms(0);
	while (!holds_disk && job_count > 0) {
		struct store_job *job = jobs[0];

		memmove(jobs, jobs + 1, --job_count * sizeof(void *));
		job->run(job);
		job->done(job);
		fabric_wait_ms(0);
	}
}

/* The second has protection information. Every run starts with both empty and unreserved. */
static void reset_units(void)
{
	static char paths[2][PATH_MAX];
	struct fault fault;

	for (uint16_t lun = 0; lun < 2; lun++) {
		struct unit_options options = { .store = { .path = paths[lun],
							   .size_bytes = UNIT_BYTES },
						.block_size = 512,
						.serial = lun ? "one" : "zero",
						.protection = lun == 1 };

		if (!paths[lun][0]) {
			text_format(paths[lun], PATH_MAX, "%s/lun%u", fuzz_directory(), lun);
			int error = unit_open(&units[lun], lun, &options, &fault);
			assert(!error);
		}
		reservations_free(&units[lun].reservations);
		unlink(units[lun].reservation_path);
		units[lun].data.created = false;
		store_zero(&units[lun].data, 0, UNIT_BYTES, true);
	}
	store_zero(&units[1].tuples, 0, UNIT_BYTES / 512 * 8, true);
}

static int reload_reservations(struct unit *unit, struct fault *fault)
{
	char *path = unit->reservation_path;
	int error;

	unit->reservations = (struct reservations){ 0 };
	error = reservation_file_open(unit, NULL, fault);
	if (!error)
		free(path);
	return error;
}

static void start_from_file(struct unit *unit, struct input text)
{
	struct fault fault;

	file_replace_unsynced(unit->reservation_path, 0600, text.bytes, text.length, &fault);
	if (reload_reservations(unit, &fault))
		fuzz_check_fault(&fault);
	if (!unit->reservations.aptpl)
		unlink(unit->reservation_path);
}

static void check_that_a_restart_keeps_reservations(struct unit *unit)
{
	struct reservations before = unit->reservations;
	struct fault fault;
	int error = reload_reservations(unit, &fault);

	assert(!error && !unit->change);
	assert(before.aptpl ? reservations_equal(&before, &unit->reservations)
			    : !unit->reservations.aptpl);
	reservations_free(&before);
}

/* Gives the PDU the CmdSN that is due, which chance would seldom find. */
static void deliver_in_order(struct peer *peer, struct input message)
{
	static uint8_t copy[UINT16_MAX];

	memcpy(copy, message.bytes, message.length);
	memcpy(copy + ISER_HEADER_BYTES + BHS_CMD_SN, peer->last_sent + BHS_EXP_CMD_SN, 4);
	peer_deliver(peer, (struct input){ copy, message.length }, NULL, false);
}

static void take_step(struct input *input)
{
	uint8_t step = input_byte(input);
	struct peer *peer = &fabric.peers[step >> 3 & 1];
	unsigned int argument = step >> 4;

	switch ((enum action)(step & 7)) {
	case DELIVER:
		peer_deliver(peer, input_record(input), NULL, false);
		break;
	case DELIVER_IN_ORDER:
		deliver_in_order(peer, input_record(input));
		break;
	case SET_DATA:
		fabric.remote_data = input_record(input);
		break;
	case KNOCK:
		peer_knock(peer, argument << 4);
		break;
	case WAIT:
		fabric_wait_ms(argument * 2000);
		break;
	case HOLD_SENDS:
		fabric_hold_completions(argument % 2);
		break;
	case HOLD_DISK:
		holds_disk = argument % 2;
		break;
	case HANG_UP:
		peer_fail(peer);
		break;
	}
	settle();
	if (peer->state == PEER_OPEN && bhs_opcode(peer->last_sent) == ISCSI_OP_SCSI_RESPONSE &&
	    peer->last_sent[BHS_STATUS] == 0)
		fuzz_reached_depth();
	if (bhs_opcode(peer->last_sent) == ISCSI_OP_TEXT_RESPONSE)
		fuzz_reached_depth();
}

static void on_stopped(void *context)
{
	is_stopped = true;
}

static void run(struct input input)
{
	static struct server server;
	uint8_t mode = input_byte(&input);
	struct server_config config = {
		.policy = { .target_name = "iqn.t",
			    .ask_for_hello = mode & HELLO,
			    .no_immediate_data = mode & NO_IMMEDIATE_DATA },
		.connection_bytes = 2 * MIB,
	};
	struct sockaddr_storage address = { .ss_family = AF_INET };
	struct fault fault;
	uint64_t size_bytes;

	if (mode & CHAP) {
		config.policy.chap = host;
		config.policy.target_chap =
			(struct chap_credentials){ "array", "target-secret-16" };
	}
	fabric_reset();
	reset_units();
	if (mode & STORED_RESERVATIONS)
		start_from_file(&units[0], input_record(&input));
	server_init(&server, &config, &fabric.scheduler, NULL, units, ARRAY_LENGTH(units));
	server_listen(&server, &fabric.fake.provider, &address, &fault);
	while (input.length > 0)
		take_step(&input);

	holds_disk = is_stopped = false;
	server_stop(&server, on_stopped, NULL);
	settle();
	assert(is_stopped);
	for (size_t lun = 0; lun < ARRAY_LENGTH(units); lun++) {
		store_size(&units[lun].data, &size_bytes);
		assert(size_bytes == UNIT_BYTES && units[lun].aborted_on_disk == 0);
		check_that_a_restart_keeps_reservations(&units[lun]);
	}
}

/* So that a seed can hold the right answer to the target's challenge. */
void __wrap_random_fill(void *bytes, size_t length);
void __wrap_random_fill(void *bytes, size_t length)
{
	memset(bytes, 0xaa, length);
}

static void seed_pdu(unsigned int initiator, const uint8_t *bhs, const void *data, uint32_t bytes)
{
	seed_byte(STEP(DELIVER_IN_ORDER, initiator));
	seed_iser_pdu(bhs, data, bytes);
}

static void seed_login_pdu(unsigned int initiator, uint32_t flags, const void *text, uint32_t bytes)
{
	seed_pdu(initiator, HEADER(0x43000000 | flags << 16, 0, 0x80000001 + initiator), text,
		 bytes);
}

static void seed_chap(unsigned int initiator)
{
	struct chap_challenge challenge = { .identifier = 0xaa, .length = 16 };
	char text[256];
	struct key_writer writer = { .text = text, .capacity = sizeof(text) };

	memset(challenge.bytes, 0xaa, challenge.length);
	chap_write_response(&writer, CHAP_MD5, &host, &challenge);
	challenge.bytes[0] = 1;
	chap_write_challenge(&writer, &challenge);
	seed_login_pdu(initiator, 0x00, TEXT("CHAP_A=5,8\0"));
	seed_login_pdu(initiator, 0x81, text, writer.length);
}

static void seed_login(enum mode mode, unsigned int initiator, bool is_discovery)
{
	uint8_t hello[ISER_HEADER_BYTES];

	seed_byte(STEP(KNOCK, initiator) | 0x80);
	seed_login_pdu(initiator, 0x40, TEXT("InitiatorName=iqn.i\0AuthMethod=CHAP,None\0"));
	if (is_discovery)
		seed_login_pdu(initiator, 0x81, TEXT("SessionType=Discovery\0"));
	else
		seed_login_pdu(initiator, 0x81, TEXT("SessionType=Normal\0TargetName=iqn.t\0"));
	if (mode & CHAP)
		seed_chap(initiator);
	seed_login_pdu(
		initiator, 0x87,
		TEXT("RDMAExtensions=Yes\0HeaderDigest=None\0ImmediateData=Yes\0InitialR2T=Yes\0"
		     "FirstBurstLength=8192\0InitiatorRecvDataSegmentLength=512\0X-a=1\0"));
	if (!(mode & HELLO))
		return;
	seed_login_pdu(initiator, 0x87, TEXT("iSERHelloRequired=Yes\0"));
	iser_hello_encode(hello, &(struct iser_hello){ ISER_VERSION, ISER_VERSION, 1 });
	seed_byte(STEP(DELIVER, initiator));
	seed_record(hello, sizeof(hello));
}

static const struct seed_command {
	uint8_t flags;
	uint32_t length_bytes;
	uint8_t cdb[16];
	uint8_t data[24];
} commands[] = {
	{ 0xc0, 255, { 0x12, 0, 0, 0, 255 }, { 0 } },
	{ 0xc0, 255, { 0x12, 1, 0x83, 0, 255 }, { 0 } },
	{ 0xc0, 255, { 0x1a, 0, 0x3f, 0, 255 }, { 0 } },
	{ 0xc0, 32, { 0x9e, 0x10, [13] = 32 }, { 0 } },
	{ 0xc0, 64, { 0x9e, 0x12, [13] = 64 }, { 0 } },
	{ 0xc0, 64, { 0xa0, [9] = 64 }, { 0 } },
	{ 0xa0, 1024, { 0x2a, 8, [5] = 1, [8] = 2 }, { 1 } },
	{ 0xa0, 520, { 0x8a, 0x20, [13] = 1 }, { 0 } },
	{ 0xc0, 1024, { 0x88, [9] = 1, [13] = 2 }, { 0 } },
	{ 0xa0, 512, { 0x93, 8, [13] = 4 }, { 0 } },
	{ 0xa0, 24, { 0x42, [8] = 24 }, { 0, 22, 0, 16, [19] = 8 } },
	{ 0x80, 0, { 0x35 }, { 0 } },
	{ 0xa0, 24, { 0x5f, 1, 5, [8] = 24 }, { [7] = 7 } },
	{ 0xa0, 24, { 0x5f, 5, 5, [8] = 24 }, { [7] = 7, [15] = 7 } },
	{ 0xc0, 255, { 0x5e, 3, [8] = 255 }, { 0 } },
};

static void seed_command(unsigned int initiator, uint32_t lun, const struct seed_command *command)
{
	uint8_t *bhs = HEADER(0x01010000 | command->flags << 16, 0, lun << 16, 0, 1,
			      command->length_bytes);

	memcpy(bhs + BHS_CDB, command->cdb, sizeof(command->cdb));
	seed_byte(SET_DATA);
	seed_record(command->data, sizeof(command->data));
	seed_pdu(initiator, bhs, NULL, 0);
}

static void make_seeds(void)
{
	static const char stored[] =
		"{\"version\":1,\"serial\":\"zero\",\"type\":5,\"registrations\":[{\"initiator\":"
		"\"iqn.old\",\"isid\":\"800000010000\",\"key\":\"0000000000000009\",\"holder\":"
		"true}]}";
	static const struct seed_command register_with_aptpl = {
		0xa0, 24, { 0x5f, 6, [8] = 24 }, { [15] = 7, [20] = 1 }
	};
	static const struct seed_command preempt = {
		0xa0, 24, { 0x5f, 5, 5, [8] = 24 }, { [7] = 7, [15] = 9 }
	};
	static const struct seed_command test_unit = { .flags = 0x80 };
	static const struct seed_command register_key = {
		0xa0, 24, { 0x5f, 6, [8] = 24 }, { [15] = 7 }
	};

	for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
		enum mode mode = i % 4;

		seed_byte(mode);
		for (unsigned int initiator = 0; initiator <= (commands[i].cdb[0] == 0x5f);
		     initiator++) {
			seed_login(mode, initiator, false);
			seed_command(initiator, i % 2, &test_unit);
			seed_command(initiator, i % 2, &register_key);
		}
		seed_command(0, i % 2, &commands[i]);
		seed_pdu(0, HEADER(0x40800000, [5] = ~0U), TEXT("ping"));
		seed_pdu(0, HEADER(0x42810000 + (i % 8 << 16), [5] = 1), NULL, 0);
		seed_pdu(0, HEADER(0x46800000), NULL, 0);
		seed_finish();
	}
	seed_byte(STORED_RESERVATIONS);
	seed_record(stored, strlen(stored));
	seed_login(0, 0, false);
	seed_command(0, 0, &register_with_aptpl);
	seed_command(0, 0, &preempt);
	seed_finish();
	seed_byte(0);
	seed_login(0, 0, true);
	seed_pdu(0, HEADER(0x44800000, [5] = ~0U), TEXT("SendTargets=All\0"));
	seed_finish();
}

const struct harness harness_target = { "target", run, make_seeds };
