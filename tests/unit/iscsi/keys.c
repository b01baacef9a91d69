/* Key text and its values. */
#include <criterion/criterion.h>
#include <errno.h>

#include "iscsi/keys.h"
#include "tests/support/wire.h"

Test(keys, pairs_are_read_in_order_past_padding)
{
	struct key_reader reader = key_reader_over(TEXT("A=1\0X-com.example.b=\0C=x=y\0\0\0"));
	static const char *const expected[][2] = { { "A", "1" },
						   { "X-com.example.b", "" },
						   { "C", "x=y" } };
	struct key_pair pair;

	for (size_t i = 0; i < 3; i++) {
		cr_assert_eq(key_read(&reader, &pair), 1);
		cr_assert_str_eq(pair.name, expected[i][0]);
		cr_assert_str_eq(pair.value, expected[i][1]);
	}
	cr_assert_eq(key_read(&reader, &pair), 0);
}

Test(keys, malformed_text_is_refused)
{
	char longest[67] = { 0 };

	cr_assert_not(keys_are_well_formed(TEXT("A=1")));
	cr_assert_not(keys_are_well_formed(TEXT("A\0")));
	cr_assert_not(keys_are_well_formed(TEXT("=1\0")));
	cr_assert_not(keys_are_well_formed(TEXT("A\033=1\0")));
	cr_assert(keys_are_well_formed(NULL, 0));
	memset(longest, 'k', 64);
	longest[64] = '=';
	cr_assert_not(keys_are_well_formed(longest, 66));
	cr_assert(keys_are_well_formed(longest + 1, 65));
}

Test(keys, numbers_are_decimal_or_hexadecimal_and_in_range)
{
	static const char *const bad[] = {
		"",    "0x",   "-1",	     "+600",	" 600",
		"511", "600k", "4294967808", "0x0x200", "18446744073709552128"
	};
	uint32_t number = 7;

	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
		cr_assert_not(key_parse_number(bad[i], 512, UINT32_MAX, &number), "%s", bad[i]);
	cr_assert_eq(number, 7);
	cr_assert(key_parse_number("0X2aB", 0, 1000, &number) && number == 0x2ab);
	cr_assert(key_parse_number("010", 0, 10, &number) && number == 10);
}

Test(keys, binary_values_are_hexadecimal_or_base64)
{
	uint8_t bytes[3];

	cr_assert_eq(key_parse_binary("0xabCDef", bytes, 3), 3);
	cr_assert_arr_eq(bytes, "\xab\xcd\xef", 3);
	cr_assert_eq(key_parse_binary("0x123", bytes, 3), 2);
	cr_assert_arr_eq(bytes, "\x01\x23", 2);
	cr_assert_eq(key_parse_binary("0bZm9v", bytes, 3), 3);
	cr_assert_arr_eq(bytes, "foo", 3);
	cr_assert_eq(key_parse_binary("0BZm8=", bytes, 2), 2);
	cr_assert_eq(key_parse_binary("0bZm9vYg==", bytes, 3), 0);
	cr_assert_eq(key_parse_binary("0x1234567", bytes, 3), 0);
	cr_assert_eq(key_parse_binary("0x12 4", bytes, 3), 0);
	cr_assert_eq(key_parse_binary("0x", bytes, 3), 0);
	cr_assert_eq(key_parse_binary("1234", bytes, 3), 0);
}

Test(keys, the_order_of_the_list_decides)
{
	static const char *const ours[] = { "None", "CRC32C" };

	cr_assert_eq(key_list_choose("MD5,CRC32C,None", ours, 2), 1);
	cr_assert_eq(key_list_choose("Non,Nonesuch,,", ours, 2), -1);
}

Test(keys, a_pair_that_does_not_fit_is_left_out_whole)
{
	char text[15];
	struct key_writer writer = { .text = text, .capacity = sizeof(text) };

	key_write_boolean(&writer, "A", true);
	key_write_binary(&writer, "B", (const uint8_t *)"\x01\xfe", 2);
	cr_assert_not(writer.overflowed);
	key_write(&writer, "C", "");
	cr_assert(writer.overflowed);
	cr_assert_eq(writer.length, 15);
	cr_assert_arr_eq(text, "A=Yes\0B=0x01fe", 15);
}
