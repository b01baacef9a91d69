/* Sizes and durations. */
#include "input/quantity.h"

#include <criterion/criterion.h>

#include "base/bytes.h"
#include "base/list.h"

struct example {
	const char *text;
	uint64_t value;
};

Test(quantity, sizes_count_in_1024s)
{
	static const struct example good[] = {
		{ "0", 0 },	   { "512", 512 },	 { "512B", 512 },
		{ "4K", 4096 },	   { "4k", 4096 },	 { "4KiB", 4096 },
		{ "4 kib", 4096 }, { "1G", GIB },	 { "1.5Gi", 1536 * MIB },
		{ "010", 10 },	   { "3T", 3072 * GIB },
	};
	static const char *const bad[] = { "",	   "K",	  "-1",	  "4KB",
					   "1,5G", "1.1", "0x10", "1e3",
					   "4Q",   "8E",  "1.",	  "18446744073709551616" };
	struct fault fault;
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_LENGTH(good); i++)
		cr_expect(size_parse(good[i].text, &bytes, &fault) == 0 && bytes == good[i].value,
			  "%s", good[i].text);
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
		cr_expect_lt(size_parse(bad[i], &bytes, &fault), 0, "%s", bad[i]);
}

Test(quantity, a_bare_duration_is_seconds)
{
	static const struct example good[] = {
		{ "0", 0 },	     { "500ms", 500 },	{ "10", 10000 },
		{ "10s", 10000 },    { "2.5s", 2500 },	{ "5m", 300000 },
		{ "5 min", 300000 }, { "2h", 7200000 }, { "1d", 86400000 },
	};
	static const char *const bad[] = {
		"", "s", "-1", "1.5ms", "5x", "1m30s", "999999999999999999d"
	};
	char text[QUANTITY_TEXT_SIZE];
	struct fault fault;
	uint64_t ms;

	for (size_t i = 0; i < ARRAY_LENGTH(good); i++) {
		cr_expect(duration_parse(good[i].text, &ms, &fault) == 0 && ms == good[i].value,
			  "%s", good[i].text);
		cr_expect(duration_parse(duration_format(good[i].value, text), &ms, &fault) == 0 &&
				  ms == good[i].value,
			  "%s", text);
	}
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
		cr_expect_lt(duration_parse(bad[i], &ms, &fault), 0, "%s", bad[i]);
}

Test(quantity, sizes_are_shown_in_the_largest_unit)
{
	char text[QUANTITY_TEXT_SIZE];

	cr_expect_str_eq(size_format(1023, text), "1023 B");
	cr_expect_str_eq(size_format(64 * MIB, text), "64 MiB");
	cr_expect_str_eq(size_format(1536 * MIB, text), "1.5 GiB");
	cr_expect_str_eq(size_format(GIB - 1, text), "1.0 GiB");
	cr_expect_str_eq(size_format(UINT64_MAX, text), "16 EiB");
}
