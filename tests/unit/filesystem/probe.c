/* Only a disk that is blank may be formatted. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "filesystem/filesystem.h"

#define SIZE (64 * MIB)

static int disk;
static char path[64], type[FILESYSTEM_TYPE_SIZE];
static struct fault fault;

static void make_disk(void)
{
	disk = memfd_create("disk", 0);
	cr_assert_eq(ftruncate(disk, SIZE), 0);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), disk);
}

TestSuite(probe, .init = make_disk);

static void put(uint64_t offset, const void *data, size_t bytes)
{
	cr_assert_eq(pwrite(disk, data, bytes, offset), (ssize_t)bytes);
}

static void assert_refused(const char *words)
{
	cr_assert_lt(filesystem_probe(path, type, &fault), 0);
	cr_assert(strstr(fault.text, words), "%s", fault.text);
}

Test(probe, a_blank_disk_is_formatted_and_then_recognised)
{
	cr_assert_eq(filesystem_probe(path, type, &fault), 0);
	cr_assert_str_empty(type);
	cr_assert_eq(filesystem_make(path, "ext4", false, &fault), 0, "%s", fault.text);
	cr_assert_eq(filesystem_probe(path, type, &fault), 0);
	cr_assert_str_eq(type, "ext4");
	cr_assert_lt(filesystem_make(path, "nosuchfs", false, &fault), 0);
	cr_assert_eq(fault.kind, FAULT_HOST);
}

Test(probe, one_byte_that_nothing_recognises_is_enough)
{
	static const uint64_t offsets[] = { 0, 4 * MIB - 1, 32 * MIB + 7, SIZE - 1 };
	char words[64];

	for (size_t i = 0; i < sizeof(offsets) / sizeof(*offsets); i++) {
		put(offsets[i], "x", 1);
		snprintf(words, sizeof(words), "unknown kind at byte %ju;", (uintmax_t)offsets[i]);
		assert_refused(words);
		put(offsets[i], "", 1);
	}
}

Test(probe, a_partition_table_is_refused)
{
	put(446, (uint8_t[16]){ [4] = 0x83, [9] = 0x08, [13] = 0x80 }, 16);
	put(510, "\x55\xaa", 2);
	assert_refused("dos partition table");
}

Test(probe, a_signature_that_is_no_filesystem_is_refused)
{
	put(0, "LUKS\xba\xbe\0\1", 8);
	assert_refused("crypto_LUKS");
}

Test(probe, what_cannot_be_read_is_not_blank)
{
	cr_assert_eq(ftruncate(disk, 0), 0);
	assert_refused("cannot read");
	strcpy(path, "/");
	assert_refused("cannot read");
}

static uint64_t know_no_holes(const void *context, uint64_t offset, bool *is_hole)
{
	return UINT64_MAX;
}

static uint64_t seek_holes(const void *context, uint64_t offset, bool *is_hole)
{
	off_t data = lseek(disk, offset, SEEK_DATA);

	*is_hole = data != (off_t)offset;
	if (data < 0)
		return lseek(disk, 0, SEEK_END) - offset;
	return (*is_hole ? data : lseek(disk, offset, SEEK_HOLE)) - offset;
}

static uint64_t claim_tiny_holes(const void *context, uint64_t offset, bool *is_hole)
{
	*is_hole = true;
	return 512;
}

Test(probe, data_between_the_samples_is_found_within_the_budget_and_else_owned_up_to)
{
	struct blank_check check = { .find_extent = know_no_holes, .budget_bytes = SIZE };

	cr_assert_eq(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert_eq(check.unseen_bytes, 0);
	put(20 * MIB + 100000, "x", 1);
	cr_assert_eq(filesystem_probe(path, type, &fault), 0);
	cr_assert_lt(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert(strstr(fault.text, "at byte 21071520;"), "%s", fault.text);
	check.budget_bytes = 20 * MIB;
	cr_assert_eq(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert_eq(check.unseen_bytes, 44 * MIB);
}

Test(probe, holes_prove_a_thin_terabyte_and_lead_to_its_one_byte)
{
	struct blank_check check = { .find_extent = seek_holes, .budget_bytes = 8 * MIB };

	cr_assert_eq(ftruncate(disk, UINT64_C(1) << 40), 0);
	put(5000000000, "", 1);
	cr_assert_eq(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert_eq(check.unseen_bytes, 0);
	put(700000000001, "x", 1);
	cr_assert_lt(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert(strstr(fault.text, "at byte 700000000001;"), "%s", fault.text);
}

Test(probe, a_finely_cut_map_is_read_through_and_spends_the_budget)
{
	struct blank_check check = { .find_extent = claim_tiny_holes, .budget_bytes = 4 * MIB };

	cr_assert_eq(filesystem_check_blank(path, &check, &fault), 0);
	cr_assert_eq(check.unseen_bytes, 60 * MIB);
}
