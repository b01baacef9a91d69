/* PDUs on a byte stream, against the figures and digest examples of RFC 7143. */
#include <criterion/criterion.h>

#include "src/tcp/stream.h"
#include "tests/support/wire.h"

#define TAG 0x00070001
#define LUN 0x00030000

static struct stream stream;
static struct stream_task tasks[2];
static uint8_t buffer[16] = "0123456789abcdef";
static uint8_t output[1024];
static struct fault fault;
static size_t step_bytes = SIZE_MAX; /* the most that one system call would move */
static struct {
	unsigned int count;
	uint8_t bhs[48];
} delivered;

static void start(void)
{
	tcp_stream_init(&stream, tasks, 2);
	stream.has_heard_iscsi = true;
	stream.parameters = (struct iscsi_parameters){ .immediate_data = true,
						       .first_burst_bytes = 3,
						       .send_segment_bytes = 8,
						       .receive_segment_bytes = 64 };
}

TestSuite(stream, .init = start);

static size_t drain(void)
{
	struct iovec vectors[STREAM_SEND_VECTORS];
	size_t total = 0;

	while (tcp_stream_send_vectors(&stream, vectors) > 0) {
		size_t bytes = MIN(vectors[0].iov_len, step_bytes);

		memcpy(output + total, vectors[0].iov_base, bytes);
		total += bytes;
		tcp_stream_sent(&stream, bytes);
	}
	return total;
}

static int feed(const uint8_t *bytes, size_t length)
{
	struct iovec vectors[STREAM_RECEIVE_VECTORS];
	struct stream_pdu pdu;
	int result = 0;

	while (length > 0 && result == 0) {
		tcp_stream_receive_vectors(&stream, vectors);
		const struct iovec *first = &vectors[vectors[0].iov_len == 0];
		size_t taken = MIN(MIN(first->iov_len, step_bytes), length);

		memcpy(first->iov_base, bytes, taken);
		tcp_stream_received(&stream, taken);
		bytes += taken;
		length -= taken;
		while ((result = tcp_stream_next(&stream, &pdu, &fault)) > 0) {
			memcpy(delivered.bhs, pdu.bhs, 48);
			delivered.count++;
		}
	}
	return result;
}

static void queue_command(enum scsi_direction direction, uint32_t length_bytes)
{
	struct scsi_command command = { .direction = direction,
					.length_bytes = length_bytes,
					.buffer = buffer };

	tcp_stream_queue_command(&stream, HEADER(0x01810000, 0, LUN, 0, TAG, length_bytes, 5, 9),
				 &command);
}

static size_t send_command(enum scsi_direction direction, uint32_t length_bytes)
{
	queue_command(direction, length_bytes);
	return drain();
}

static void expect_refusal(const uint8_t *bhs, const char *words)
{
	cr_assert_lt(feed(bhs, 48), 0);
	cr_assert(strstr(fault.text, words), "%s", fault.text);
	cr_assert_arr_eq(buffer, "0123456789abcdef", 16);
}

Test(stream, digests_match_the_examples_of_the_standard)
{
	uint8_t bytes[32] = { 0 };
	uint8_t digest[4];

	tcp_stream_digest(bytes, 32, NULL, 0, digest);
	cr_assert_arr_eq(digest, "\xaa\x36\x91\x8a", 4);
	for (uint8_t i = 0; i < 32; i++)
		bytes[i] = i;
	tcp_stream_digest(bytes, 29, bytes + 29, 3, digest);
	cr_assert_arr_eq(digest, "\x4e\x79\xdd\x46", 4);
}

Test(stream, a_write_is_immediate_data_and_then_what_r2t_asks_for)
{
	step_bytes = 5;
	cr_assert_eq(send_command(SCSI_TO_TARGET, 14), 52);
	cr_assert_arr_eq(output, HEADER(0x01810000, 3, LUN, 0, TAG, 14, 5, 9), 48);
	cr_assert_arr_eq(output + 48, "012", 4);

	cr_assert_eq(feed(HEADER(0x31800000, 0, LUN, 0, TAG, 0x44, 0, 0, 0, 0, 3, 11), 48), 0);
	cr_assert_eq(drain(), 48 + 8 + 48 + 4);
	cr_assert_arr_eq(output, HEADER(0x05000000, 8, LUN, 0, TAG, 0x44, 0, 9, 0, 0, 3), 48);
	cr_assert_arr_eq(output + 48, "3456789a", 8);
	cr_assert_arr_eq(output + 56, HEADER(0x05800000, 3, LUN, 0, TAG, 0x44, 0, 9, 0, 1, 11), 48);
	cr_assert_arr_eq(output + 104, "bcd", 4);

	feed(HEADER(0x21800000, [4] = TAG), 48);
	cr_assert(delivered.count == 1 && delivered.bhs[2] == 0 && stream.in_flight == 0);
}

Test(stream, data_in_lands_in_place_and_its_status_becomes_a_response)
{
	step_bytes = 1;
	send_command(SCSI_FROM_TARGET, 10);
	feed(HEADER(0x25000000, 5, 0, 0, TAG, ~0U), 48);
	feed(TEXT("ABCDE\0\0\0"));
	feed(HEADER(0x25830000, 3, 0, 0, TAG, ~0U, 7, 8, 9, 1, 5, 2), 48);
	feed(TEXT("FGH"));
	cr_assert_eq(delivered.count, 0);
	feed(TEXT("\0"));
	cr_assert_eq(delivered.count, 1);
	cr_assert_arr_eq(delivered.bhs, HEADER(0x21820000, 0, 0, 0, TAG, ~0U, 7, 8, 9, 1, 5, 2),
			 48);
	cr_assert_arr_eq(buffer, "ABCDEFGH89abcdef", 16);
}

Test(stream, good_status_without_the_data_is_a_target_failure)
{
	send_command(SCSI_FROM_TARGET, 8);
	feed(HEADER(0x25810000, 4, 0, 0, TAG, ~0U), 48);
	feed(TEXT("ABCD"));
	cr_assert(delivered.count == 1 && delivered.bhs[2] == 1);
	send_command(SCSI_FROM_TARGET, 8);
	feed(HEADER(0x21820000, [4] = TAG, [11] = 7), 48);
	cr_assert(delivered.count == 2 && delivered.bhs[2] == 1);
	send_command(SCSI_TO_TARGET, 8);
	feed(HEADER(0x21800000, [4] = TAG), 48);
	cr_assert(delivered.count == 3 && delivered.bhs[2] == 1);
	send_command(SCSI_FROM_TARGET, 8);
	feed(HEADER(0x21800002, [4] = TAG), 48);
	cr_assert(delivered.count == 4 && delivered.bhs[2] == 0);
}

Test(stream, any_other_status_has_the_true_residual)
{
	struct scsi_result result;

	send_command(SCSI_FROM_TARGET, 8);
	feed(HEADER(0x21800002, [4] = TAG), 48);
	session_decode_response(delivered.bhs, NULL, 0, 8, &result);
	cr_assert_eq(result.transferred_bytes, 0);
	send_command(SCSI_TO_TARGET, 8);
	feed(HEADER(0x21820002, [4] = TAG, [11] = 1), 48);
	session_decode_response(delivered.bhs, NULL, 0, 8, &result);
	cr_assert_eq(result.transferred_bytes, 3);
}

Test(stream, data_in_past_the_buffer_is_refused)
{
	send_command(SCSI_FROM_TARGET, 8);
	expect_refusal(HEADER(0x25800000, 9, 0, 0, TAG), "more data than");
}

Test(stream, data_in_with_a_gap_is_refused)
{
	send_command(SCSI_FROM_TARGET, 8);
	expect_refusal(HEADER(0x25800000, 4, 0, 0, TAG, [10] = 4), "out of order");
}

Test(stream, data_in_cannot_overwrite_a_write)
{
	send_command(SCSI_TO_TARGET, 8);
	expect_refusal(HEADER(0x25800000, 4, 0, 0, TAG, [10] = 3), "wrong way");
}

Test(stream, r2t_cannot_fetch_from_a_read)
{
	send_command(SCSI_FROM_TARGET, 8);
	expect_refusal(HEADER(0x31800000, 0, 0, 0, TAG, [11] = 8), "wrong way");
}

Test(stream, r2t_cannot_fetch_past_the_buffer)
{
	send_command(SCSI_TO_TARGET, 8);
	expect_refusal(HEADER(0x31800000, 0, 0, 0, TAG, [10] = 3, ~0U), "more data than");
}

Test(stream, a_stale_tag_is_refused)
{
	send_command(SCSI_FROM_TARGET, 8);
	expect_refusal(HEADER(0x21800000, [4] = TAG - 0x10000), "not in flight");
}

Test(stream, a_buffer_that_is_still_being_sent_is_not_given_back)
{
	queue_command(SCSI_TO_TARGET, 3);
	expect_refusal(HEADER(0x21800000, [4] = TAG), "before it had all of it");
}

Test(stream, an_oversized_pdu_is_refused_on_its_header)
{
	expect_refusal(HEADER(0x20800000, 8193), "the limit is 8192");
}

Test(stream, a_wrong_header_digest_is_caught)
{
	const uint8_t *nop = HEADER(0x20800000, [4] = ~0U);
	uint8_t digest[4];

	stream.parameters.header_digest = true;
	tcp_stream_digest(nop, 48, NULL, 0, digest);
	feed(nop, 48);
	cr_assert(feed(digest, 4) == 0 && delivered.count == 1);
	feed(HEADER(0x20800000, [4] = ~1U), 48);
	cr_assert(feed(digest, 4) < 0 && strstr(fault.text, "wrong header digest"));
}

Test(stream, a_wrong_data_digest_is_caught_before_the_status)
{
	uint8_t digest[4];

	stream.parameters.data_digest = true;
	tcp_stream_digest(TEXT("ABC\0"), NULL, 0, digest);
	for (int attempt = 0; attempt < 2; attempt++) {
		send_command(SCSI_FROM_TARGET, 3);
		feed(HEADER(0x25810000, 3, 0, 0, TAG), 48);
		feed((const uint8_t *)(attempt == 0 ? "ABC" : "ABB"), 4);
		cr_assert_eq(feed(digest, 4) < 0, attempt == 1);
		cr_assert_eq(delivered.count, 1);
	}
}

Test(stream, another_protocol_is_named_as_such)
{
	stream.has_heard_iscsi = false;
	expect_refusal((const uint8_t *)"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n...",
		       "not iSCSI over TCP");
}
