/* Sequence numbers and full feature PDUs, against the figures of RFC 7143, section 11. */
#include <criterion/criterion.h>

#include "iscsi/session.h"
#include "tests/support/wire.h"

static const uint8_t lun[SCSI_LUN_BYTES] = { 0x41, 0x2c };

Test(session, requests_have_the_standard_layout)
{
	struct iscsi_sequence sequence = { .cmd_sn = 0x11, .exp_stat_sn = 0x22 };
	struct scsi_command write = { .cdb = { 0x2a, 0, 0, 0, 0, 9, 0, 0, 8 },
				      .lun = { 0x41, 0x2c },
				      .direction = SCSI_TO_TARGET,
				      .length_bytes = 4096 };
	uint8_t bhs[48];

	session_encode_command(bhs, &sequence, 0xabc, &write);
	cr_assert_arr_eq(bhs,
			 HEADER(0x01a10000, 0, 0x412c0000, 0, 0xabc, 4096, 0x11, 0x22, 0x2a000000,
				0x00090000, 0x08000000),
			 48);
	session_encode_ping(bhs, &sequence, 5);
	cr_assert_arr_eq(bhs, HEADER(0x40800000, 0, 0, 0, 5, ~0U, 0x12, 0x22), 48);
	session_encode_ping_answer(bhs, &sequence, HEADER(0x20800000, 0, 0x10000, 0, ~0U, 77));
	cr_assert_arr_eq(bhs, HEADER(0x40800000, 0, 0x10000, 0, ~0U, 77, 0x12, 0x22), 48);
	session_encode_lun_reset(bhs, &sequence, 6, lun);
	cr_assert_arr_eq(bhs, HEADER(0x42850000, 0, 0x412c0000, 0, 6, ~0U, 0x12, 0x22), 48);
	session_encode_text(bhs, &sequence, 7, NULL, 16);
	cr_assert_arr_eq(bhs, HEADER(0x44800000, 16, 0, 0, 7, ~0U, 0x12, 0x22), 48);
	session_encode_logout(bhs, &sequence, 8);
	cr_assert_arr_eq(bhs, HEADER(0x46800000, 0, 0, 0, 8, 0, 0x12, 0x22), 48);
}

Test(session, the_window_wraps_and_never_moves_back)
{
	struct iscsi_sequence sequence = { .cmd_sn = ~1U, .max_cmd_sn = ~2U, .exp_stat_sn = ~0U };

	cr_assert_eq(sequence_window(&sequence), 0);
	sequence_observe(&sequence, HEADER(0x21800000, 0, 0, 0, 1, 0, ~0U, ~1U, 5));
	cr_assert_eq(sequence_window(&sequence), 8);
	cr_assert_eq(sequence.exp_stat_sn, 0);
	sequence_observe(&sequence, HEADER(0x21800000, 0, 0, 0, 1, 0, ~5U, ~1U, ~0U));
	cr_assert_eq(sequence_window(&sequence), 8);
	cr_assert_eq(sequence.exp_stat_sn, 0);
	sequence_observe(&sequence, HEADER(0x21800000, 0, 0, 0, 1, 0, 0, 100, 50));
	cr_assert_eq(sequence_window(&sequence), 8, "MaxCmdSN is below ExpCmdSN - 1");
}

Test(session, an_unsolicited_nop_in_uses_no_stat_sn)
{
	struct iscsi_sequence sequence = { .exp_stat_sn = 9 };

	sequence_observe(&sequence, HEADER(0x20800000, 0, 0, 0, ~0U, ~0U, 9));
	cr_assert_eq(sequence.exp_stat_sn, 9);
	sequence_observe(&sequence, HEADER(0x20800000, 0, 0, 0, 3, ~0U, 9));
	cr_assert_eq(sequence.exp_stat_sn, 10);
}

static struct scsi_result decode(uint32_t first_word, uint32_t residual)
{
	struct scsi_result result;

	cr_assert(session_decode_response(HEADER(first_word, [11] = residual), NULL, 0, 512,
					  &result));
	return result;
}

Test(session, residuals_are_believed_only_when_possible)
{
	cr_assert_eq(decode(0x21800000, 99).transferred_bytes, 512);
	cr_assert_eq(decode(0x21820000, 12).transferred_bytes, 500);
	cr_assert_not(decode(0x21820000, 512).target_failure);
	cr_assert(decode(0x21840000, 12).overflow);
	cr_assert_eq(decode(0x21840000, 12).transferred_bytes, 512);
	cr_assert(decode(0x21820000, 513).target_failure);
	cr_assert_eq(decode(0x21820000, 513).transferred_bytes, 0);
	cr_assert(decode(0x21860000, 1).target_failure);
	cr_assert(decode(0x21800100, 0).target_failure);
	cr_assert_not(decode(0x21820002, 513).target_failure);
}

Test(session, sense_must_fit_its_segment)
{
	const uint8_t *sense;
	uint32_t bytes;

	cr_assert(session_decode_sense(TEXT("\0\3abc\0\0\0"), &sense, &bytes));
	cr_assert_eq(bytes, 3);
	cr_assert_arr_eq(sense, "abc", 3);
	cr_assert_not(session_decode_sense(TEXT("\0\4abc"), &sense, &bytes));
	cr_assert_not(session_decode_sense(TEXT("\0"), &sense, &bytes));
}
