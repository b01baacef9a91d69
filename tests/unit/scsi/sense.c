/* Results, judged and put in words. */
#include "scsi/sense.h"

#include <criterion/criterion.h>

static struct scsi_result checked(const char *sense, uint32_t bytes)
{
	return (struct scsi_result){ .status = SCSI_CHECK_CONDITION,
				     .sense = (const uint8_t *)sense,
				     .sense_bytes = bytes };
}

static enum scsi_verdict judge(struct scsi_result result)
{
	struct scsi_sense sense;

	return scsi_result_judge(&result, &sense);
}

Test(sense, both_formats_give_the_same_words_and_block)
{
	struct scsi_result results[] = {
		checked("\xf0\0\3\0\0\1\x09\x0a\0\0\0\0\x11\0", 14),
		checked("\x72\3\x11\0\0\0\0\x0c\0\x0a\x80\0\0\0\0\0\0\0\1\x09", 20),
	};
	char words[SCSI_RESULT_TEXT_SIZE];

	for (size_t i = 0; i < 2; i++) {
		struct scsi_sense sense =
			scsi_sense_parse(results[i].sense, results[i].sense_bytes);

		cr_assert_str_eq(scsi_result_describe(&results[i], words),
				 "medium error: unrecovered read error (03/11/00)");
		cr_assert(sense.has_information && sense.information == 265);
	}
}

Test(sense, the_status_decides_and_not_the_presence_of_sense)
{
	struct scsi_result unmap_on_tgt = checked("\x72\5\x24\0", 4);

	unmap_on_tgt.status = SCSI_GOOD;
	cr_assert_eq(judge(unmap_on_tgt), SCSI_SUCCEEDED);
	cr_assert_eq(judge(checked("", 0)), SCSI_TRY_AGAIN);
}

Test(sense, each_kind_of_refusal_has_its_verdict)
{
	cr_assert_eq(judge(checked("\x72\6\x29\0", 4)), SCSI_ATTENTION);
	cr_assert_eq(judge(checked("\x72\2\4\x0a", 4)), SCSI_TRY_LATER);
	cr_assert_eq(judge(checked("\x72\2\4\x0b", 4)), SCSI_OTHER_PORT);
	cr_assert_eq(judge(checked("\x72\7\x27\0", 4)), SCSI_READ_ONLY);
	cr_assert_eq(judge(checked("\x72\7\x27\7", 4)), SCSI_FULL);
	cr_assert_eq(judge(checked("\x72\x0b\x10\1", 4)), SCSI_CORRUPT);
	cr_assert_eq(judge(checked("\x72\5\x21\0", 4)), SCSI_FAILED);
}

Test(sense, a_deferred_error_is_never_success)
{
	cr_assert_eq(judge(checked("\x72\1\0\0", 4)), SCSI_SUCCEEDED);
	cr_assert_eq(judge(checked("\x73\1\0\0", 4)), SCSI_TRY_AGAIN);
	cr_assert_eq(judge(checked("\x73\3\x0c\0", 4)), SCSI_TRY_AGAIN);
	cr_assert(scsi_sense_is_lost_write(scsi_sense_parse((const uint8_t *)"\x73\3\x0c\0", 4)));
	cr_assert_not(
		scsi_sense_is_lost_write(scsi_sense_parse((const uint8_t *)"\x73\1\x0c\0", 4)));
}
