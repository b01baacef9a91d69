/* A disk's answers, whole, cut short and lying. */
#include "scsi/answers.h"

#include <criterion/criterion.h>

#define ANSWER(bytes) ((struct scsi_answer){ (const uint8_t *)(bytes), sizeof(bytes) - 1 })

static struct scsi_disk disk;

Test(answers, the_longest_naa_name_of_the_lun_is_its_designator)
{
	static const char page[] = "\0\x83\0\x3c"
				   "\2\1\0\4IET " /* T10 */
				   "\1\3\0\x08\x30\0\0\1\0\0\0\1"
				   "\1\3\0\x10\x60\0\0\0\0\0\0\0\x0e\0\0\0\0\1\0\1"
				   "\1\x13\0\x08\x50\1\2\3\4\5\6\7" /* the port's */
				   "\1\x15\0\4\0\0\0\7";

	scsi_parse_vpd(&disk, SCSI_VPD_DESIGNATORS, ANSWER(page));
	cr_assert_str_eq(disk.designator, "naa.60000000000000000e00000000010001");
	cr_assert(disk.knows_port_group && disk.port_group == 7);
}

Test(answers, a_designator_that_runs_past_the_page_is_ignored)
{
	scsi_parse_vpd(&disk, SCSI_VPD_DESIGNATORS, ANSWER("\0\x83\xff\xff\1\3\0\x10\x60\1"));
	cr_assert_str_eq(disk.designator, "");
}

Test(answers, a_serial_is_trimmed_and_made_printable)
{
	scsi_parse_vpd(&disk, SCSI_VPD_SERIAL,
		       ANSWER("\0\x80\0\x09   a\x1b\xff"
			      "b  "));
	cr_assert_str_eq(disk.serial, "a??b");
}

Test(answers, capacity_counts_from_the_last_block)
{
	scsi_parse_capacity_16(&disk, ANSWER("\0\0\0\1\xff\xff\xff\xff\0\0\x10\0\1\3\xc0\0"));
	cr_assert_eq(disk.blocks, UINT64_C(0x200000000));
	cr_assert_eq(disk.block_size, 4096);
	cr_assert_eq(disk.protection_type, 1);
	cr_assert(disk.is_thin && disk.unmapped_reads_zero);
}

Test(answers, limits_that_a_short_page_leaves_out_stay_unstated)
{
	static const char page[] = "\0\xb0\0\x10\1\0\0\0\0\0\x40\0\0\0\0\0\0\0\0\0\xff\xff\xff\xff";

	scsi_parse_vpd(&disk, SCSI_VPD_BLOCK_LIMITS, ANSWER(page));
	cr_assert_eq(disk.max_transfer_blocks, 0x4000);
	cr_assert_eq(disk.max_unmap_blocks, 0);
}

Test(answers, the_caching_page_follows_any_block_descriptor)
{
	disk.has_write_cache = true;
	scsi_parse_caching_mode(&disk, ANSWER("\x0e\0\x90\x08\4\4\4\4\4\4\4\4\x08\x12\0"));
	cr_assert(disk.is_write_protected && disk.has_fua && !disk.has_write_cache);
}

Test(answers, a_port_group_is_found_behind_others)
{
	static const char groups[] = "\0\0\0\x18"
				     "\x81\0\0\1\0\0\0\2\0\0\0\1\0\0\0\2"
				     "\2\0\0\2\0\0\0\0";

	cr_assert_eq(scsi_parse_port_groups(ANSWER(groups), 1), SCSI_ACCESS_SLOWER);
	cr_assert_eq(scsi_parse_port_groups(ANSWER(groups), 2), SCSI_ACCESS_NONE);
}

Test(answers, luns_past_255_are_addressed_as_the_target_lists_them)
{
	static const char lio[] = "\0\0\0\x10\0\0\0\0\0\1\0\0\0\0\0\0\1\0\0\0\0\0\0\0";
	static const char tgt[] = "\0\0\0\x10\0\0\0\0\0\1\0\0\0\0\0\0\x41\0\0\0\0\0\0\0";
	static const char low[] = "\0\0\0\x08\0\0\0\0\0\x2c\0\0\0\0\0\0";
	uint8_t lun[SCSI_LUN_BYTES];

	cr_assert(scsi_address_like_listed(ANSWER(lio), 300, lun));
	cr_assert_arr_eq(lun, "\x01\x2c\0\0\0\0\0", sizeof(lun));
	cr_assert(scsi_address_like_listed(ANSWER(tgt), 300, lun));
	cr_assert_arr_eq(lun, "\x41\x2c\0\0\0\0\0", sizeof(lun));
	cr_assert_not(scsi_address_like_listed(ANSWER(low), 300, lun));
	cr_assert(scsi_address_like_listed(ANSWER("\0\0\0\x08\0\0\0\0\x40\1\0\0\0\0\0\0"), 1, lun));
	cr_assert_arr_eq(lun, "\x40\1\0\0\0\0\0\0", SCSI_LUN_BYTES);
}

Test(answers, a_reservation_that_is_cut_short_is_not_taken_for_none)
{
	struct scsi_reservation found;

	cr_assert_not(scsi_parse_reservation(ANSWER("\0\0\0\1\0\0\0\x10\0\0"), &found));
	cr_assert(scsi_parse_reservation(ANSWER("\0\0\0\1\0\0\0\0"), &found) && !found.is_held);
}

Test(answers, a_restarted_target_is_told_from_one_that_another_host_has_used)
{
	cr_assert(scsi_keys_are_untouched(ANSWER("\0\0\0\0\0\0\0\0")));
	cr_assert_not(scsi_keys_are_untouched(ANSWER("\0\0\0\4\0\0\0\0")));
	cr_assert(scsi_keys_include(ANSWER("\0\0\0\1\0\0\0\x08\0\0\0\0\0\0\0\x09"), 9));
	cr_assert_not(scsi_keys_include(ANSWER("\0\0\0\1\0\0\0\x08\0\0\0\0\0\0\0\x08"), 9));
}
