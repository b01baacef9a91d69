/* Secret files and initiatorname.iscsi, as editors save them. */
#include <errno.h>
#include <sys/stat.h>

#include "base/list.h"
#include "base/log.h"
#include "input/initiator.h"
#include "input/secret.h"
#include "tests/support/scratch.h"

TestSuite(files, .init = scratch_enter, .fini = scratch_leave);

Test(files, a_secret_is_the_same_with_any_line_end)
{
	static const char *const forms[] = { " s #1", " s #1\n", " s #1\r\n", " s #1\r",
					     "\xef\xbb\xbf s #1\r\n\r\n" };
	char secret[CHAP_TEXT_SIZE];
	struct fault fault;

	log_set_level(LOG_LEVEL_ERROR);
	for (size_t i = 0; i < ARRAY_LENGTH(forms); i++) {
		scratch_write("secret", forms[i]);
		cr_assert_eq(secret_read("secret", secret, &fault), 0, "%s", fault.text);
		cr_expect_str_eq(secret, " s #1");
	}
}

Test(files, a_bad_secret_is_refused_and_not_quoted)
{
	static const char *const cases[][2] = {
		{ "", "empty" },
		{ "\n", "empty" },
		{ "user\nHUSH\n", "more than one line" },
		{ "HUSH\xe9", "UTF-8" },
	};
	char secret[CHAP_TEXT_SIZE];
	struct fault fault;

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		scratch_write("secret", cases[i][0]);
		cr_expect_lt(secret_read("secret", secret, &fault), 0);
		cr_expect(strstr(fault.text, cases[i][1]) && !strstr(fault.text, "HUSH"), "%s",
			  fault.text);
	}
	scratch_write_bytes("secret", "\xff\xfeH\0U\0", 6);
	cr_expect(secret_read("secret", secret, &fault) && strstr(fault.text, "UTF-16"));
	cr_expect(secret_read("/dev/zero", secret, &fault) && strstr(fault.text, "limit"));
	cr_expect(secret_read("absent", secret, &fault) && fault.kind == FAULT_USAGE);
}

Test(files, the_first_uncommented_initiator_name_counts)
{
	struct initiator_name name;
	struct fault fault;

	scratch_write("name", "\xef\xbb\xbf## InitiatorName=no\r\nInitiatorAlias=a\r\n  "
			      "InitiatorName = iqn.a:First  # ours\r\nInitiatorName=iqn.a:second");
	cr_assert_eq(initiator_name_read("name", &name, &fault), 0);
	cr_expect_str_eq(name.name, "iqn.a:First");
	scratch_write("name", "GenerateName=yes\n");
	cr_expect_eq(initiator_name_read("name", &name, &fault), -ENOENT);
}

Test(files, a_name_that_cannot_be_read_is_not_replaced)
{
	struct initiator_name name;
	struct fault fault;

	cr_assert(mkdir("etc", 0700) == 0 && mkdir("etc/initiatorname.iscsi", 0700) == 0);
	cr_expect_lt(initiator_name_find("etc", "state", &name, &fault), 0);
	cr_expect(fault.kind == FAULT_HOST && strstr(fault.text, "cannot read etc/initiatorname"),
		  "%s", fault.text);
	cr_expect_neq(access("state", F_OK), 0);
}
