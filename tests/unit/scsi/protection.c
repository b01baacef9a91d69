/* T10 protection information. */
#include "scsi/protection.h"

#include <criterion/criterion.h>
#include <string.h>

/* The five CRC test cases of SBC-3, each of 32 bytes. */
Test(protection, the_guard_matches_the_standards_examples)
{
	uint8_t data[32] = { 0 };

	cr_assert_eq(protection_guard(data, 32), 0x0000);
	memset(data, 0xff, 2);
	cr_assert_eq(protection_guard(data, 32), 0x21b8);
	memset(data, 0xff, 32);
	cr_assert_eq(protection_guard(data, 32), 0xa293);
	for (uint8_t i = 0; i < 32; i++)
		data[i] = i;
	cr_assert_eq(protection_guard(data, 32), 0x0224);
	for (uint8_t i = 0; i < 32; i++)
		data[i] = (uint8_t)(0xff - i);
	cr_assert_eq(protection_guard(data, 32), 0xa0b7);
}

Test(protection, any_flipped_bit_and_a_wrong_address_are_caught)
{
	uint8_t block[512] = { 1, 2, 3 }, tuple[PROTECTION_BYTES];

	protection_generate(block, sizeof(block), UINT64_C(0x100000007), tuple);
	cr_assert_arr_eq(tuple + 2, "\0\0\0\0\0\7", 6);
	cr_assert_eq(protection_verify(block, sizeof(block), 7, tuple), ASC_NONE);
	cr_assert_eq(protection_verify(block, sizeof(block), 8, tuple),
		     ASC_REFERENCE_TAG_CHECK_FAILED);
	for (unsigned int bit = 0; bit < 8 * sizeof(block); bit++) {
		block[bit / 8] ^= 1 << bit % 8;
		cr_assert_eq(protection_verify(block, sizeof(block), 7, tuple),
			     ASC_GUARD_CHECK_FAILED);
		block[bit / 8] ^= 1 << bit % 8;
	}
}
