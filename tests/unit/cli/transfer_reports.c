/* The arithmetic and text of copy, bench and run. */
#include <criterion/criterion.h>

#include "base/bytes.h"
#include "src/cli/child.h"
#include "src/cli/load.h"
#include "src/cli/transfer/progress.h"

static void assert_line(struct progress progress, uint64_t done, unsigned int columns,
			const char *expected)
{
	char line[PROGRESS_LINE_SIZE];

	progress.verb = "copying";
	progress_format(&progress, done, columns, line);
	cr_assert_str_eq(line, expected);
}

Test(progress, shows_a_bar_the_rate_and_the_time_left)
{
	struct progress progress = { .total = 6 * GIB, .rate = 1.125 * MIB };

	assert_line(progress, 3 * GIB / 2, 80,
		    "copying [=====               ] 25% 1.5 GiB, 1.1 MiB/s, 1:08:16 left");
	assert_line(progress, 3 * GIB / 2, 60, "copying 25% 1.5 GiB, 1.1 MiB/s, 1:08:16 left");
}

Test(progress, promises_no_time_when_nothing_moves_or_the_size_is_unknown)
{
	assert_line((struct progress){ .total = GIB }, 0, 0, "copying 0% 0 B, 0 B/s, stalled");
	assert_line((struct progress){ .rate = 512 }, 1536, 80, "copying 1.5 KiB, 512 B/s");
}

Test(load, percentiles_are_within_four_percent)
{
	static struct load_result result;

	for (uint64_t us = 1; us <= 10000; us++)
		load_result_add(&result, us * NS_PER_US);
	cr_assert_float_eq(load_result_percentile_ns(&result, 0.5), 5e6, 0.04 * 5e6);
	cr_assert_float_eq(load_result_percentile_ns(&result, 0.99), 9.9e6, 0.04 * 9.9e6);
	cr_assert_eq(result.latency_max_ns, 10000 * NS_PER_US);
}

Test(load, the_shortest_and_longest_latencies_have_a_bucket)
{
	static struct load_result result;

	load_result_add(&result, 0);
	load_result_add(&result, UINT64_MAX);
	cr_assert_eq(result.latencies[0], 1);
	cr_assert_eq(result.latencies[LOAD_BUCKETS - 1], 1);
}

Test(child, every_pair_of_braces_becomes_the_path_and_the_path_stays_text)
{
	static const char *const cases[][2] = {
		{ "{}", "/a {} $b" },
		{ "if={},of={}", "if=/a {} $b,of=/a {} $b" },
		{ "::{now}{", "::{now}{" },
		{ "", "" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		char *word = child_expand_word(cases[i][0], "/a {} $b");

		cr_assert_str_eq(word, cases[i][1]);
		free(word);
	}
}
