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

Test(lun, only_single_level_addresses_decode)
{
	static const uint8_t flat[8] = { 0x41, 0x2c }, nested[8] = { 0, 1, 0, 2 },
			     well_known[8] = { 0xc1, 1 };
	uint8_t lun[SCSI_LUN_BYTES];
	uint16_t number;

	scsi_lun_encode(300, lun);
	cr_assert_arr_eq(lun, flat, sizeof(flat));
	cr_assert(scsi_lun_decode(flat, &number) && number == 300);
	cr_assert_not(scsi_lun_decode(nested, &number));
	cr_assert_not(scsi_lun_decode(well_known, &number));
}
