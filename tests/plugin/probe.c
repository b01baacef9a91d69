/* Only a disk that is blank may be formatted. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "src/plugin/filesystem.h"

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
	cr_assert_eq(filesystem_make(path, "ext4", &fault), 0, "%s", fault.text);
	cr_assert_eq(filesystem_probe(path, type, &fault), 0);
	cr_assert_str_eq(type, "ext4");
	cr_assert_lt(filesystem_make(path, "nosuchfs", &fault), 0);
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
