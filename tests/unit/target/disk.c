/* The SCSI disk: what it says of itself, its errors, thin provisioning and protection. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "rig.h"
#include "scsi/protection.h"

#define LAST_LBA_BYTES 0x3f, 0xff

static struct peer *peer;
static uint8_t data[32768];

static void start(void)
{
	rig_start();
	peer = peer_log_in(1);
}

TestSuite(disk, .init = start, .fini = rig_stop);
TestSuite(protection, .init = start, .fini = rig_stop);

static unsigned int in(uint8_t lun, const uint8_t *cdb, uint32_t bytes)
{
	return peer_run(peer, lun, cdb, IN, data, bytes);
}

static unsigned int out(uint8_t lun, const uint8_t *cdb, uint32_t bytes)
{
	return peer_run(peer, lun, cdb, OUT, data, bytes);
}

Test(disk, describes_itself)
{
	cr_assert_eq(in(0, CDB(0x12, 0, 0, 0, 96), 96), 0);
	cr_assert_arr_eq(data + 8, "ISERATT iser-target     ", 24);
	cr_assert_eq(in(9, CDB(0x12, 0, 0, 0, 96), 96), 0);
	cr_assert_eq(data[0], 0x7f);
	cr_assert_eq(in(9, CDB(0xa0, [9] = 64), 64), 0);
	cr_assert_arr_eq(data, ((uint8_t[32]){ 0, 0, 0, 24, [17] = 1, [25] = 2 }), 32);
	cr_assert_eq(in(1, CDB(0x9e, 0x10, [13] = 32), 32), 0);
	cr_assert_arr_eq(data, ((uint8_t[16]){ [6] = 0x07, 0xff, 0, 0, 0x10, 0, 0, 0, 0xc0 }), 16);
	cr_assert_eq(in(1, CDB(0x1a, 0x08, 0x08, 0, 255), 255), 0);
	cr_assert_arr_eq(data, ((uint8_t[]){ 23, 0, 0x90, 0, 0x08, 18, 0x04 }), 7);
}

Test(disk, refuses_what_it_cannot_do)
{
	cr_assert_eq(in(9, CDB(0x25), 8), 0x052500);
	cr_assert_eq(in(0, CDB(0x37), 8), 0x052000);
	cr_assert_eq(in(0, CDB(0x12, 1, 0x89, 0, 255), 255), 0x052400);
	cr_assert_eq(in(0, CDB(0x28, 0, 0, 0, LAST_LBA_BYTES, 0, 0, 1), 512), 0);
	cr_assert_eq(in(0, CDB(0x28, 0, 0, 0, LAST_LBA_BYTES, 0, 0, 2), 1024), 0x052100);
	cr_assert_eq(in(0, CDB(0x88, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 2),
			1024),
		     0x052100);
	cr_assert_eq(in(0, CDB(0x28, [7] = 0x08, 0x01), 512), 0x052400);
	cr_assert_eq(in(0, CDB(0x28, 0x20, [8] = 1), 520), 0x052400);
	cr_assert_eq(out(0, CDB(0x93), 512), 0x052400);
	cr_assert_eq(out(1, CDB(0x2a, [8] = 1), 4096), 0x072700);
	cr_assert_eq(out(1, CDB(0x93, 0x08, [13] = 1), 4096), 0x072700);
}

Test(disk, growth_is_told_once)
{
	struct fault fault;
	uint64_t blocks;

	cr_assert_eq(truncate(rig.paths[2], 2 * RIG_DISK_BYTES), 0);
	rig_write_file(rig.paths[2], RIG_DISK_BYTES, "appended", 8);
	cr_assert_eq(unit_measure(&rig.units[2], &blocks, &fault), 0);
	device_set_capacity(&rig.server.device, &rig.units[2], blocks);
	cr_assert_eq(in(0, CDB(0x25), 8), 0);
	cr_assert_eq(in(2, CDB(0x25), 8), 0x062a09);
	cr_assert_eq(in(2, CDB(0x25), 8), 0);
	cr_assert_eq(get_be32(data), 0x7fff);
	cr_assert_eq(in(2, CDB(0x28, 0, 0, 0, 0x40, 0, 0, 0, 2), 1024), 0);
	cr_assert_str_eq((char *)data, "appended");
}

Test(disk, a_file_that_was_cut_short_gives_errors_and_no_holes)
{
	cr_assert_eq(truncate(rig.paths[0], MIB), 0);
	cr_assert_eq(in(0, CDB(0x28, 0, 0, 0, 0x07, 0xff, 0, 0, 2), 1024), 0x031100);
	cr_assert_eq(in(0, CDB(0x9e, 0x12, [8] = 0x08, [13] = 24), 24), 0);
	cr_assert_eq(data[20], 0);
}

Test(disk, a_write_with_no_room_fails)
{
	struct rlimit limit = { MIB, MIB };

	signal(SIGXFSZ, SIG_IGN);
	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
	cr_assert_eq(out(0, CDB(0x2a, 0, 0, 0, 0x07, 0xff, 0, 0, 2), 1024), 0x072707);
}

Test(disk, a_failed_flush_is_never_followed_by_one_that_succeeds)
{
	int ends[2], fd = rig.units[0].data.fd;

	cr_assert_eq(pipe(ends), 0);
	rig.units[0].data.fd = ends[1];
	cr_assert_eq(peer_run(peer, 0, CDB(0x35), NO_DATA, NULL, 0), 0x030c00);
	rig.units[0].data.fd = fd;
	cr_assert_eq(peer_run(peer, 0, CDB(0x35), NO_DATA, NULL, 0), 0x030c00);
	cr_assert_eq(out(0, CDB(0x2a, 0x08, [8] = 1), 512), 0x030c00);
}

static unsigned int unmap(uint8_t lun, uint64_t lba, uint32_t blocks)
{
	memcpy(data, (uint8_t[24]){ 0, 22, 0, 16 }, 24);
	put_be64(data + 8, lba);
	put_be32(data + 16, blocks);
	return out(lun, CDB(0x42, [8] = 24), 24);
}

Test(disk, unmapped_blocks_are_zeros_and_whole_pages_become_holes)
{
	for (uint8_t lun = 0; lun <= 2; lun += 2) {
		memset(data, 7, 512);
		cr_assert_eq(out(lun, CDB(0x93, 0x08, [13] = 32), 512), 0);
		cr_assert_eq(unmap(lun, 7, 10), 0);
		cr_assert_eq(in(lun, CDB(0x28, [8] = 33), 33 * 512), 0);
		for (unsigned int i = 0; i < 33 * 512; i++)
			cr_assert_eq(data[i],
				     i < 7 * 512 || (i >= 17 * 512 && i < 32 * 512) ? 7 : 0);
		cr_assert_eq(in(lun, CDB(0x9e, 0x12, [9] = 1, [13] = 200), 200), 0);
		cr_assert_arr_eq(data,
				 ((uint8_t[72]){ [3] = 68,
						 [15] = 1,
						 [19] = 7,
						 [31] = 8,
						 [35] = 8,
						 1,
						 [47] = 16,
						 [51] = 16,
						 [63] = 32,
						 [66] = 0x3f,
						 0xe0,
						 1 }),
				 72);
		cr_assert_eq(unmap(lun, 0x3fff, 2), 0x052100);
		cr_assert_eq(peer_run(peer, lun, CDB(0x93, 0x01, [13] = 1), NO_DATA, NULL, 0), 0);
		cr_assert_eq(in(lun, CDB(0x28, [8] = 2), 1024), 0);
		cr_assert(data[511] == 0 && data[512] == 7);
	}
}

/* Two blocks, each followed by its tuple. */
static void make_blocks(uint64_t lba)
{
	for (unsigned int i = 0; i < 2; i++) {
		memset(data + i * 520, 'a' + i, 512);
		protection_generate(data + i * 520, 512, lba + i, data + i * 520 + 512);
	}
}

#define PROTECTED(opcode, lba) CDB(opcode, 0x20, 0, 0, 0, lba, 0, 0, 2)

Test(protection, tuples_follow_each_block_whoever_made_them)
{
	uint8_t expected[1040];

	make_blocks(4);
	memcpy(expected, data, sizeof(expected));
	cr_assert_eq(out(2, PROTECTED(0x2a, 4), 1040), 0);
	cr_assert_eq(in(2, CDB(0x28, 0, 0, 0, 0, 4, 0, 0, 2), 1024), 0);
	cr_assert(data[511] == 'a' && data[512] == 'b' && data[1023] == 'b');
	cr_assert_eq(out(2, CDB(0x2a, 0, 0, 0, 0, 4, 0, 0, 2), 1024), 0);
	cr_assert_eq(in(2, PROTECTED(0x28, 4), 1040), 0);
	cr_assert_arr_eq(data, expected, sizeof(expected));
	cr_assert_eq(in(2, PROTECTED(0x28, 9), 1040), 0);
	cr_assert_arr_eq(data + 512, ((uint8_t[8]){ [7] = 9 }), 8);
}

Test(protection, a_damaged_or_misdirected_write_changes_nothing)
{
	const struct reply *reply;

	make_blocks(4);
	cr_assert_eq(out(2, PROTECTED(0x2a, 5), 1040), 0x0b1003);
	data[600] ^= 1;
	peer_start(peer, 2, PROTECTED(0x2a, 4), OUT, data, 1040, 1040);
	reply = peer_reply(peer);
	cr_assert_eq(reply_outcome(reply), 0x0b1001);
	cr_assert_eq(reply->data[2], 0xf0);
	cr_assert_eq(get_be32(reply->data + 5), 5);
	rig_read_image(2, 4 * 512, data, 1536);
	cr_assert_arr_eq(data, (uint8_t[1536]){ 0 }, 1536);
}

Test(protection, damage_on_disk_is_caught_even_in_a_block_never_written)
{
	rig_write_file(rig.paths[2], 100 * 512 + 3, "\x01", 1);
	cr_assert_eq(in(2, CDB(0x28, 0, 0, 0, 0, 100, 0, 0, 1), 512), 0x0b1001);
	cr_assert_eq(in(2, CDB(0x28, 0x60, 0, 0, 0, 100, 0, 0, 1), 520), 0);
	cr_assert_eq(out(2, CDB(0x2a, 0, 0, 0, 0, 100, 0, 0, 1), 512), 0);
	cr_assert_eq(in(2, CDB(0x28, 0, 0, 0, 0, 100, 0, 0, 1), 512), 0);
}

static int reopen(uint32_t block_size, struct fault *fault)
{
	struct unit_options options = { .store.path = rig.paths[2], .block_size = block_size };

	unit_close(&rig.units[2]);
	return unit_open(&rig.units[2], 2, &options, fault);
}

Test(protection, a_file_of_version_1_opens_and_a_later_one_is_refused)
{
	/* 0xe6a1 is the T10 CRC of 512 bytes of 0xff. */
	static const uint8_t header[16] = "ISERT10P\0\0\0\1\0\0\2";
	static const uint8_t tuple[8] = { 0xe6, 0xa1, 0x12, 0x34, 0, 0, 0, 1 };
	struct fault fault;
	char path[128];

	snprintf(path, sizeof(path), "%s.protection", rig.paths[2]);
	cr_assert_eq(unlink(path), 0);
	memset(data, 0xff, 512);
	rig_write_file(rig.paths[2], 512, data, 512);
	rig_write_file(path, 0, header, sizeof(header));
	rig_write_file(path, 4096 + 8, tuple, sizeof(tuple));
	cr_assert_eq(reopen(512, &fault), 0, "%s", fault.text);
	cr_assert_eq(in(2, PROTECTED(0x28, 1), 1040), 0);
	cr_assert_arr_eq(data + 512, tuple, 8);

	cr_assert_lt(reopen(4096, &fault), 0);
	cr_assert(strstr(fault.text, "--block-size 512"));
	rig_write_file(path, 11, "\2", 1);
	cr_assert_lt(reopen(512, &fault), 0);
	cr_assert(strstr(fault.text, "version 2"));
}

Test(disk, identity_follows_the_file_and_not_its_name)
{
	char before[UNIT_SERIAL_SIZE], moved[128];
	struct fault fault;

	memcpy(before, rig.units[2].serial, sizeof(before));
	cr_assert_str_neq(before, rig.units[0].serial);
	snprintf(moved, sizeof(moved), "%s/moved", rig.directory);
	cr_assert_eq(rename(rig.paths[2], moved), 0);
	rig_write_file(rig.paths[2], RIG_DISK_BYTES - 1, "", 1);
	cr_assert_eq(reopen(512, &fault), 0);
	cr_assert_str_neq(rig.units[2].serial, before);
	cr_assert_eq(rename(moved, rig.paths[2]), 0);
	cr_assert_eq(reopen(512, &fault), 0);
	cr_assert_str_eq(rig.units[2].serial, before);
}
