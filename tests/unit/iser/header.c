/* iSER's wire formats, against bytes written out by hand. */
#include "iser/header.h"

#include <criterion/criterion.h>

Test(header, fields_sit_at_their_unaligned_offsets)
{
	uint8_t wire[28];

	for (uint8_t i = 0; i < 28; i++)
		wire[i] = i < 4 ? 0 : i;
	wire[0] = 0x1c;

	struct iser_header header = iser_header_decode(wire);
	uint8_t encoded[28];

	cr_assert(header.write_valid && header.read_valid);
	cr_assert_eq(header.write.key, 0x04050607);
	cr_assert_eq(header.write.address, 0x08090a0b0c0d0e0f);
	cr_assert_eq(header.read.key, 0x10111213);
	cr_assert_eq(header.read.address, 0x1415161718191a1b);
	iser_header_encode(encoded, &header);
	cr_assert_arr_eq(encoded, wire, sizeof(wire));
}

Test(header, padding_is_no_promise_to_accept_invalidation)
{
	cr_assert(iser_private_allows_invalidation((const uint8_t[]){ 0x80 }, 1));
	cr_assert_not(iser_private_allows_invalidation((const uint8_t[]){ 0xc0 }, 1));
	cr_assert_not(iser_private_allows_invalidation((const uint8_t[]){ 0 }, 1));
	cr_assert_not(iser_private_allows_invalidation(NULL, 0));
}

Test(header, hello_and_its_reply_carry_versions_and_limits)
{
	const uint8_t hello_wire[28] = { 0x20, 0xa1, 0x01, 0x02 };
	const uint8_t reply_wire[28] = { 0x31, 0xa9, 0x03, 0x04 };
	struct iser_hello hello = iser_hello_decode(hello_wire);
	struct iser_hello_reply reply = iser_hello_reply_decode(reply_wire);
	uint8_t encoded[28];

	cr_assert(hello.max_version == 10 && hello.min_version == 1 && hello.ird == 0x102);
	cr_assert(reply.rejected && reply.max_version == 10 && reply.version == 9);
	cr_assert_eq(reply.ord, 0x304);
	iser_hello_encode(encoded, &hello);
	cr_assert_arr_eq(encoded, hello_wire, 28);
	iser_hello_reply_encode(encoded, &reply);
	cr_assert_arr_eq(encoded, reply_wire, 28);
}
