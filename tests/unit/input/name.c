/* The names of volumes, targets and disks. */
#include "input/name.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/list.h"

Test(name, a_volume_name_is_safe_as_a_file_name)
{
	static const char *const bad[] = { "",	  ".",	 "..",	"a/b",	   "-rf",
					   "a b", "a\n", "a@b", "\xc3\xa9" };
	struct fault fault;

	cr_expect_eq(volume_name_check("Db_1.old-2", &fault), 0);
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
		cr_expect_lt(volume_name_check(bad[i], &fault), 0, "%s", bad[i]);
}

Test(name, the_default_comes_from_the_target_and_lun)
{
	static const char *const cases[][2] = {
		{ "iqn.2026-01.com.example:db", "db-7" },
		{ "iqn.2000-01.com.example:DiskStation.Target-1.3ea3d7",
		  "DiskStation.Target-1.3ea3d7-7" },
		{ "iqn.1992-08.com.example:sn.1:vs.3", "sn.1-vs.3-7" },
		{ "eui.02004567A425678D", "eui.02004567A425678D-7" },
		{ "iqn.a:../../etc/x", "etc-x-7" },
		{ ":/", "lun-7" },
	};
	char name[VOLUME_NAME_SIZE], long_name[ISCSI_NAME_SIZE] = "";
	struct fault fault;

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		volume_name_default(cases[i][0], 7, name);
		cr_expect_str_eq(name, cases[i][1]);
	}
	memset(long_name, 'a', sizeof(long_name) - 1);
	long_name[sizeof(long_name) - 2] = 'z';
	volume_name_default(long_name, 16383, name);
	cr_expect(volume_name_check(name, &fault) == 0 && strstr(name, "z-16383"));
}

Test(name, an_odd_iscsi_name_is_noted_and_accepted)
{
	static const char *const odd[] = { "iqn.2000-01.com.example:DiskStation",
					   "iqn.2015-1.workgroup:raid",
					   "iqn.myhost.t1",
					   "iqn.2026-01.com.example:a_b",
					   "iqn.",
					   "disk" };
	struct fault fault;

	cr_expect_null(iscsi_name_oddity("iqn.2026-01.com.example:db"));
	cr_expect_null(iscsi_name_oddity("eui.02004567A425678D"));
	for (size_t i = 0; i < ARRAY_LENGTH(odd); i++)
		cr_expect(iscsi_name_oddity(odd[i]) && iscsi_name_check(odd[i], &fault) == 0, "%s",
			  odd[i]);
}

Test(name, a_disk_has_three_spellings)
{
	const char *designator = "naa.6001405abcdef0123456789abcdef012";

	cr_expect(disk_identity_equal("wwn-0x6001405ABCDEF0123456789ABCDEF012", designator));
	cr_expect(disk_identity_equal("36001405abcdef0123456789abcdef012", designator));
	cr_expect(disk_identity_equal("naa.36be47a0edc69036", "336be47a0edc69036"));
	cr_expect_not(disk_identity_equal("36001405abcdef0123456789abcdef013", designator));
	cr_expect_not(disk_identity_equal("", ""));
}

Test(name, only_a_near_word_is_suggested)
{
	struct suggestion near = { .typed = "statsu" }, far = { .typed = "frobnicate" };
	static const char *const words[] = { "attach", "status", "list" };

	for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
		suggestion_consider(&near, words[i]);
		suggestion_consider(&far, words[i]);
	}
	cr_expect(suggestion_is_likely(&near));
	cr_expect_str_eq(near.nearest, "status");
	cr_expect_not(suggestion_is_likely(&far));
}
