/* Portals, in every form that users type and targets report. */
#include "input/portal.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/list.h"

static struct portal parsed(const char *text)
{
	struct portal portal;
	struct fault fault;

	cr_assert_eq(portal_parse(text, &portal, &fault), 0, "%s: %s", text, fault.text);
	return portal;
}

Test(portal, every_form_is_read)
{
	static const struct {
		const char *text;
		const char *formatted;
		int tag;
	} cases[] = {
		{ "storage", "storage:3260", -1 },
		{ " storage.example.com:3262\r\n", "storage.example.com:3262", -1 },
		{ "192.0.2.2:3260,1", "192.0.2.2:3260", 1 },
		{ "192.0.2.2:3260,2460", "192.0.2.2:3260", 2460 },
		{ "192.0.2.2,3262", "192.0.2.2:3262", -1 },
		{ "192.0.2.2,3262,1", "192.0.2.2:3262", 1 },
		{ "192.0.2.2:3260,-1", "192.0.2.2:3260", -1 },
		{ "192.0.2.2,1", "192.0.2.2:3260", 1 },
		{ "[2001:db8::1]:3262,1", "[2001:db8::1]:3262", 1 },
		{ "[2001:db8::1]", "[2001:db8::1]:3260", -1 },
		{ "2001:db8::1", "[2001:db8::1]:3260", -1 },
		{ "2001:db8::1:2", "[2001:db8::1:2]:3260", -1 },
		{ "2001:db8::1,3262", "[2001:db8::1]:3262", -1 },
		{ "2001:db8:1::1:1,3262,1", "[2001:db8:1::1:1]:3262", 1 },
		{ "fe80::1%eth0", "[fe80::1%eth0]:3260", -1 },
		{ "192.0.2.2:3262,1 iqn.2026-01.com.example:db", "192.0.2.2:3262", 1 },
		{ "iser: [27] [2001:db8::1]:3260,1 iqn.2026-01.com.example:db (non-flash)",
		  "[2001:db8::1]:3260", 1 },
	};
	char text[PORTAL_TEXT_SIZE];

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct portal portal = parsed(cases[i].text);

		cr_expect_str_eq(portal_format(&portal, text), cases[i].formatted);
		cr_expect_eq(portal.group_tag, cases[i].tag, "%s", cases[i].text);
	}
}

Test(portal, a_target_means_a_tag_by_one_comma)
{
	struct portal portal;
	struct fault fault;

	cr_assert_eq(portal_parse_tagged("192.0.2.2,2460", &portal, &fault), 0);
	cr_expect_eq(portal.port, 3260);
	cr_expect_eq(portal.group_tag, 2460);
}

Test(portal, a_fault_names_the_cause)
{
	static const char *const cases[][2] = {
		{ "", "no host" },
		{ ":3260", "no host" },
		{ "host:", "port" },
		{ "host:0", "port" },
		{ "host:65536", "port" },
		{ "host:3260,65536", "tag" },
		{ "host:3260,1,1", "tag" },
		{ "2001:db8:1::1:3260,1", "brackets" },
		{ "2001:db8::1:3260", "brackets" },
		{ "fe80::1%eth0:3262", "brackets" },
		{ "[2001:db8::1", "brackets" },
		{ "2001:db8::g", "IPv6" },
		{ "192.0.2.010", "leading zeros" },
		{ "192.0.2", "four numbers" },
		{ "192.0.2.256", "four numbers" },
		{ "a b", "space" },
		{ "-oProxy", "neither a name" },
		{ "iser://host/target", "is a URL" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct portal portal;
		struct fault fault = { 0 };

		cr_expect_lt(portal_parse(cases[i][0], &portal, &fault), 0, "%s", cases[i][0]);
		cr_expect(fault.kind == FAULT_USAGE && strstr(fault.text, cases[i][1]), "%s: %s",
			  cases[i][0], fault.text);
	}
}

static bool same(const char *a, const char *b)
{
	struct portal first = parsed(a), second = parsed(b);

	return portal_equal(&first, &second);
}

Test(portal, spelling_and_tags_do_not_make_another_portal)
{
	cr_expect(same("192.0.2.2:3260,1", "192.0.2.2:3260,2"));
	cr_expect(same("2001:DB8:0::1", "[2001:db8::0001]:3260"));
	cr_expect(same("::ffff:192.0.2.2", "192.0.2.2"));
	cr_expect(same("Storage.example.com.", "storage.example.com"));
	cr_expect_not(same("192.0.2.2", "192.0.2.2:3262"));
	cr_expect_not(same("192.0.2.2", "192.0.2.22"));
	cr_expect_not(same("fe80::1%eth0", "fe80::1%eth1"));
	cr_expect_not(same("storage", "storage2"));
}
