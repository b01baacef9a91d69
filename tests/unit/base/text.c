/* Text from outside, in faults and on terminals. */
#include "base/text.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "base/fault.h"

Test(text, controls_and_broken_utf8_become_question_marks)
{
	char text[] = "caf\xc3\xa9 \x1b[2J\n \xc2\x9b \xff \xe2\x80\xae \xe2\x82";

	text_make_printable(text);
	cr_assert_str_eq(text, "caf\xc3\xa9 ?[2J? ?? ? ??? ??");
}

Test(fault, context_goes_before_and_after_the_cause)
{
	struct fault fault;

	cr_assert_eq(fault_set(&fault, FAULT_IN_USE, "held by %s", "a\nb"), -EBUSY);
	cr_assert_eq(fault_prefix(&fault, "volume %d", 1), -EBUSY);
	cr_assert_eq(fault_append(&fault, "; wait"), -EBUSY);
	cr_assert_str_eq(fault.text, "volume 1: held by a?b; wait");
}

Test(fault, text_cut_inside_a_character_stays_valid)
{
	char long_text[FAULT_TEXT_SIZE + 1] = { 0 };
	struct fault fault;

	memset(long_text, 'x', FAULT_TEXT_SIZE - 2);
	text_copy(long_text + FAULT_TEXT_SIZE - 2, 3, "\xc3\xa9");
	fault_set(&fault, FAULT_IO, "%s", long_text);
	cr_assert_str_eq(fault.text + FAULT_TEXT_SIZE - 3, "x?");
}
