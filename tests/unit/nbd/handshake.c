/* The handshake, against bytes written from the protocol's document. */
#include "nbd/handshake.h"

#include <criterion/criterion.h>

#define BYTES(literal) literal, sizeof(literal) - 1
#define REPLY "\0\x03\xe8\x89\x04\x55\x65\xa9"

static const struct volume_info info = {
	.size_bytes = 0x30000000000,
	.block_size = 512,
	.max_request_bytes = 2 * MIB,
	.can_trim = true,
};
static struct handshake handshake;

static void feed(const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		uint8_t *input;

		cr_assert_gt(handshake_input(&handshake, &input), 0);
		*input = ((const uint8_t *)bytes)[i];
		handshake_advance(&handshake, 1);
	}
}

/* Returns the type of the first reply. */
static uint32_t send_option(uint32_t option, const void *data, size_t length)
{
	uint8_t header[16] = "IHAVEOPT";

	put_be32(header + 8, option);
	put_be32(header + 12, length);
	feed(header, sizeof(header));
	feed(data, length);
	return get_be32(handshake.output + 12);
}

static void expect_output(const char *bytes, size_t length)
{
	cr_assert_eq(handshake.output_bytes, length);
	cr_assert_arr_eq(handshake.output, bytes, length);
}

static void greet(void)
{
	handshake_init(&handshake, "db", &info);
	expect_output(BYTES("NBDMAGICIHAVEOPT\0\3"));
	feed(BYTES("\0\0\0\3"));
}

TestSuite(handshake, .init = greet);

Test(handshake, go_gives_size_flags_and_block_sizes_and_asks_for_no_more)
{
	uint8_t *input;

	send_option(7, BYTES("\0\0\0\2db\0\1\0\3"));
	expect_output(BYTES(REPLY "\0\0\0\7\0\0\0\3\0\0\0\x0c"
				  "\0\0\0\0\3\0\0\0\0\0\x09\x6d" REPLY "\0\0\0\7\0\0\0\3\0\0\0\x0e"
				  "\0\3\0\0\2\0\0\0\x10\0\0\x20\0\0" REPLY
				  "\0\0\0\7\0\0\0\1\0\0\0\0"));
	cr_assert_eq(handshake.state, HANDSHAKE_AGREED);
	cr_assert_eq(handshake_input(&handshake, &input), 0);
}

Test(handshake, old_client_gets_its_padding)
{
	handshake_init(&handshake, "db", &info);
	feed(BYTES("\0\0\0\1"));
	send_option(1, NULL, 0);
	cr_assert_eq(handshake.output_bytes, 134);
	cr_assert_eq(get_be64(handshake.output), info.size_bytes);
	cr_assert_eq(handshake.state, HANDSHAKE_AGREED);
}

Test(handshake, bad_options_are_answered_and_the_handshake_goes_on)
{
	static const uint8_t long_option[20000];

	cr_assert_eq(send_option(5, NULL, 0), 0x80000001);
	cr_assert_eq(send_option(7, BYTES("\xff\xff\xff\xff\0\0")), 0x80000003);
	cr_assert_eq(send_option(7, BYTES("\0\0\0\0\0\2\0\3")), 0x80000003);
	cr_assert_eq(send_option(7, NULL, 0), 0x80000003);
	cr_assert_eq(send_option(3, BYTES("x")), 0x80000003);
	cr_assert_eq(send_option(7, BYTES("\0\0\0\2no\0\0")), 0x80000006);
	cr_assert_eq(send_option(7, long_option, sizeof(long_option)), 0x80000009);
	cr_assert_eq(send_option(9, BYTES("\0\0\0\0\xff\xff\xff\xff")), 0x80000003);
	cr_assert_eq(send_option(7, BYTES("\0\0\0\0\0\0")), 3);
	cr_assert_eq(handshake.state, HANDSHAKE_AGREED);
}

Test(handshake, allocation_context_needs_structured_replies_and_its_exact_name)
{
	static const char query[] = "\0\0\0\0\0\0\0\1\0\0\0\017base:allocation";

	cr_assert_eq(send_option(10, BYTES(query)), 0x80000003);
	cr_assert_eq(send_option(8, NULL, 0), 1);
	cr_assert_eq(send_option(10, BYTES(query)), 4);
	cr_assert(handshake.terms.allocation_context);
	cr_assert_eq(send_option(10, BYTES("\0\0\0\0\0\0\0\1\0\0\0\005base:")), 1);
	cr_assert_not(handshake.terms.allocation_context);
}

Test(handshake, other_protocol_ends_it)
{
	feed(BYTES("GET / HTTP/1.1\r\n"));
	cr_assert_eq(handshake.state, HANDSHAKE_ENDED);
	cr_assert_not_null(handshake.complaint);
}
