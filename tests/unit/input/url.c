/* URLs, and keeping their secrets out of sight. */
#include "input/url.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/list.h"
#include "base/log.h"
#include "base/scheduler.h"
#include "base/text.h"

static void be_quiet(void)
{
	log_set_level(LOG_LEVEL_ERROR);
}

TestSuite(url, .init = be_quiet);

static struct url parsed(const char *text)
{
	struct url url;
	struct fault fault;

	cr_assert_eq(url_parse(text, &url, &fault), 0, "%s: %s", text, fault.text);
	return url;
}

static const char *formatted(const struct url *url, char text[URL_TEXT_SIZE])
{
	return url_format(url->iscsi.transport, &url->portal, url->iscsi.target_name, url->lun,
			  text);
}

Test(url, every_form_is_read)
{
	static const char *const cases[][2] = {
		{ "iser://h/iqn.a:b/1", "iser://h/iqn.a:b/1" },
		{ " ISER://h:3260,1031/iqn.a%3Ab/010/\r\n", "iser://h/iqn.a:b/10" },
		{ "iscsi://h:3262/T_x./16383", "iscsi://h:3262/T_x./16383" },
		{ "iscsi://h/t/0?iser", "iser://h/t/0" },
		{ "iser://h/t/?colour=blue", "iser://h/t" },
		{ "\xc2\xa0iser://h/t/1\xc2\xa0 ", "iser://h/t/1" },
		{ "iser://h/", "iser://h" },
		{ "iser://h/me@t/1", "iser://h/me%40t/1" },
		{ "iser://h/100%/1", "iser://h/100%25/1" },
		{ "iser://[2001:db8::1]:3262/t/1", "iser://[2001:db8::1]:3262/t/1" },
		{ "iser://[fe80::1%25eth0]/t/1", "iser://[fe80::1%eth0]/t/1" },
		{ "iser://u%s@[fe80::1%eth0]/t/1", "iser://[fe80::1%eth0]/t/1" },
		{ "192.0.2.2,3262,1", "iser://192.0.2.2:3262" },
		{ "fe80::1%eth0", "iser://[fe80::1%eth0]" },
		{ "192.0.2.2:3260,1 iqn.a:b", "iser://192.0.2.2/iqn.a:b" },
		{ "iser: [27] 192.0.2.2:3260,1 iqn.a:b (non-flash)", "iser://192.0.2.2/iqn.a:b" },
		{ "tcp: [3] 192.0.2.2:3260,1 iqn.a:b (non-flash)", "iscsi://192.0.2.2/iqn.a:b" },
	};
	char text[URL_TEXT_SIZE];

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct url url = parsed(cases[i][0]);

		cr_expect_str_eq(formatted(&url, text), cases[i][1]);
	}
}

Test(url, credentials_are_taken_as_they_are)
{
	static const char *const cases[][3] = {
		{ "iser://u%s3cret@h/t/1", "u", "s3cret" },
		{ "iser://u:s3:cret@h/t/1", "u", "s3:cret" },
		{ "iser://u@h/t/1", "u", "" },
		{ "iser://iqn.a:host%p%41ss@h/t/1", "iqn.a:host", "p%41ss" },
		{ "iser://u%a@b/c?d e@h/t/1?target_password=x@y", "u", "a@b/c?d e" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct url url = parsed(cases[i][0]);

		cr_expect_str_eq(url.iscsi.chap.user, cases[i][1]);
		cr_expect_str_eq(url.iscsi.chap.secret, cases[i][2]);
		cr_expect_str_eq(url.portal.host, "h");
	}
}

Test(url, keys_are_read)
{
	struct url url = parsed("iscsi://h/t/"
				"1?target_user=a&target_password=b=c&auth=sha-256&header_digest="
				"crc32c&data_digest=none");

	cr_expect_str_eq(url.iscsi.target_chap.user, "a");
	cr_expect_str_eq(url.iscsi.target_chap.secret, "b=c");
	cr_expect_eq(url.iscsi.chap_algorithm, CHAP_SHA256);
	cr_expect_eq(url.iscsi.header_digest, DIGEST_CRC32C);
	cr_expect_eq(url.iscsi.data_digest, DIGEST_NONE);
}

Test(url, a_fault_names_the_cause_and_no_secret)
{
	static const char *const cases[][2] = {
		{ "http://u%HUSH@h/t/1", "iser://" },
		{ "iser:/u%HUSH@h/t/1", "iser://" },
		{ "iser//u%HUSH@h/t/1", "iser://" },
		{ "iser:///t/1", "no host" },
		{ "iser://iqn.2026-01.com.example:db/1", "where its host belongs" },
		{ "iser://u%HUSH/t/1", "neither a name" },
		{ "iser://u:HUSH@h:x/t/1", "port" },
		{ "iser://u%HUSH@h/t/0x1", "decimal" },
		{ "iser://h/t/16384?target_password=a&HUSH", "16383" },
		{ "iser://u%@h/t/1", "empty" },
		{ "iser://h//1", "empty" },
		{ "iser://h/t/1/2", "more after the LUN" },
		{ "iser://h/t%0Ax/1", "control character" },
		{ "iser://h/t/1?auth=md4", "sha3-256" },
		{ "iser://h/t/1?data_digest=yes", "crc32c" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		struct url url;
		struct fault fault = { 0 };

		cr_expect_lt(url_parse(cases[i][0], &url, &fault), 0, "%s", cases[i][0]);
		cr_expect(strstr(fault.text, cases[i][1]) && !strstr(fault.text, "HUSH"), "%s: %s",
			  cases[i][0], fault.text);
	}
}

Test(url, a_long_one_is_whole_or_refused)
{
	char name[ISCSI_NAME_SIZE + 1] = "", text[2 * URL_INPUT_BYTES_MAX], again[URL_TEXT_SIZE];
	struct fault fault;

	memset(name, '+', ISCSI_NAME_SIZE - 1);
	text_format(text, sizeof(text), "iser://h/%s/1", name);
	struct url url = parsed(text);

	url = parsed(formatted(&url, again));
	cr_expect_str_eq(url.iscsi.target_name, name);
	text_format(text, sizeof(text), "iser://h/%sx/1", name);
	cr_expect_lt(url_parse(text, &url, &fault), 0);
	text_format(text, sizeof(text), "iser://u%%%0*d@h/t/1", URL_INPUT_BYTES_MAX, 7);
	cr_expect_lt(url_parse(text, &url, &fault), 0);
	cr_expect_str_eq(url_show(text, again), "...");
}

/* Whatever the parser takes for a secret is hidden, and whatever it accepts survives formatting. */
Test(url, random_text_keeps_both_promises)
{
	static const char *const pieces[] = { "%",	  "@",	 ":",	"/",
					      "?",	  "&",	 "=",	",",
					      "[",	  "]",	 " ",	"1",
					      "Z",	  "::1", "%3A", "target_password=",
					      "?auth=md5" };
	struct scheduler random;
	unsigned int secrets = 0;

	scheduler_init(&random, 0, 7);
	for (int round = 0; round < 100000; round++) {
		char text[512] = "iser://", first[URL_TEXT_SIZE], second[URL_TEXT_SIZE];
		struct url url, hidden;
		struct fault fault;

		for (uint64_t left = 1 + scheduler_random(&random) % 9; left > 0; left--)
			text_copy(text + strlen(text), 32,
				  pieces[scheduler_random(&random) % ARRAY_LENGTH(pieces)]);
		if (url_parse(text, &url, &fault))
			continue;
		hidden = parsed(formatted(&url, first));
		cr_assert_str_eq(formatted(&hidden, second), first);
		secrets += url.iscsi.chap.secret[0] != '\0';
		url_hide_secrets(text);
		if (url_parse(text, &hidden, &fault) == 0)
			cr_assert(!strchr(hidden.iscsi.chap.secret, 'Z') &&
					  !strchr(hidden.iscsi.target_chap.secret, 'Z'),
				  "%s", text);
	}
	cr_expect_gt(secrets, 10);
}
