/* Commands and LUNs, against bytes written out from SBC and SPC. */
#include "scsi/build.h"

#include <criterion/criterion.h>

Test(build, a_write_past_2_tib_has_its_whole_address)
{
	static const uint8_t cdb[] = { 0x8a, 0x08, 0, 0, 0,    0x01, 0x23, 0x45,
				       0x67, 0x89, 0, 0, 0x04, 0,    0,	   0 };
	struct scsi_command command;

	scsi_build_transfer(&command, SCSI_WRITE_16, SCSI_FLAG_FUA,
			    (struct scsi_range){ 0x123456789, 1024 }, NULL, 524288);
	cr_assert_arr_eq(command.cdb, cdb, sizeof(cdb));
	cr_assert_eq(command.direction, SCSI_TO_TARGET);
}

Test(build, unmap_has_one_descriptor)
{
	static const uint8_t cdb[] = { 0x42, 0, 0, 0, 0, 0, 0, 0, 24, 0 };
	static const uint8_t list[] = { 0, 22, 0,    16,   0, 0, 0,    0, 0, 0, 0, 0,
					0, 0,  0x12, 0x34, 0, 0, 0x20, 0, 0, 0, 0, 0 };
	uint8_t buffer[SCSI_PARAMETER_BYTES];
	struct scsi_command command;

	scsi_build_unmap(&command, (struct scsi_range){ 0x1234, 8192 }, buffer);
	cr_assert_arr_eq(command.cdb, cdb, sizeof(cdb));
	cr_assert_arr_eq(buffer, list, sizeof(list));
}

Test(build, preempt_names_our_key_and_then_the_holders)
{
	static const uint8_t cdb[] = { 0x5f, 0x05, 0x05, 0, 0, 0, 0, 0, 24, 0 };
	static const uint8_t list[SCSI_PARAMETER_BYTES] = { [7] = 0xaa, [15] = 0xbb };
	uint8_t buffer[SCSI_PARAMETER_BYTES];
	struct scsi_command command;

	scsi_build_reserve_out(&command, SCSI_RESERVE_PREEMPT_AND_ABORT, 0xaa, 0xbb, buffer);
	cr_assert_arr_eq(command.cdb, cdb, sizeof(cdb));
	cr_assert_arr_eq(buffer, list, sizeof(list));
}

Test(lun, an_address_of_up_to_four_bytes_has_a_number)
{
	static const struct {
		uint8_t bytes[SCSI_LUN_BYTES];
		uint32_t number;
	} luns[] = {
		{ { 0, 7 }, 7 },
		{ { 0x41, 0x2c }, 300 },
		{ { 0x80, 1 }, 32769 },
		{ { 0, 1, 0, 2 }, 0x20001 },
		{ { 0x40, 0x10, 0x40, 1 }, 1073823760 },
		{ { 0xd2, 0, 0xff, 0xfe }, 0xfffed200 },
	};
	static const uint8_t three_levels[SCSI_LUN_BYTES] = { 0, 1, 0, 2, 0, 3 };
	uint8_t lun[SCSI_LUN_BYTES];
	uint32_t number;

	for (size_t i = 0; i < sizeof(luns) / sizeof(*luns); i++) {
		scsi_lun_encode(luns[i].number, lun);
		cr_assert_arr_eq(lun, luns[i].bytes, sizeof(lun));
		cr_assert(scsi_lun_decode(luns[i].bytes, &number) && number == luns[i].number);
	}
	cr_assert_not(scsi_lun_decode(three_levels, &number));
	cr_assert_not(scsi_is_lun_number(0x412c));
}
