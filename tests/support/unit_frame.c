/* What every Criterion program shares. */
#include "unit_frame.h"

#include <criterion/criterion.h>
#include <criterion/hooks.h>

#define DEFAULT_TIME_LIMIT_S 60

/* Criterion's --timeout only shortens the limits of tests that have one. */
ReportHook(PRE_ALL)(struct criterion_test_set *all)
{
	FOREACH_SET(struct criterion_suite_set *set, all->suites) {
		if (!set->tests || (set->suite.data && set->suite.data->timeout > 0))
			continue;
		FOREACH_SET(struct criterion_test *test, set->tests) {
			if (test->data->timeout <= 0)
				test->data->timeout = DEFAULT_TIME_LIMIT_S;
		}
	}
}

void fail_this_test(const char *reason)
{
	cr_assert_fail("%s", reason);
}
