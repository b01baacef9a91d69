/* Attach options: setting, JSON and comparison. */
#include <sys/prctl.h>

#include "fixture.h"

TestSuite(options, .init = fixture_enter, .fini = scratch_leave);

static struct attach_options first, second;

Test(options, each_value_reaches_its_field)
{
	const struct target_options *target = &first.volume.target;

	make_options(&first, KEYS(EVERY_OPTION));
	cr_expect(first.has_lun && first.volume.lun == 300 &&
		  target->iscsi.transport == TRANSPORT_TCP);
	cr_expect(first.frontend == FRONTEND_FUSE && first.startup == STARTUP_MANUAL);
	cr_expect(first.owner == 4000000000U && first.group == 0 && first.mode == 0640);
	cr_expect(first.volume.read_only && first.volume.exclusive &&
		  first.volume.exclusive_if_supported && first.volume.protection);
	cr_expect(first.volume.no_path_timeout_ms == 90000 && first.volume.fence_delay_ms == 3000 &&
		  first.volume.queues == 3);
	cr_expect(target->traffic.tos == (TOS_CHOSEN | 104) &&
		  target->traffic.ack_timeout_ms == 70);
	cr_expect(target->buffer_bytes == 64U << 20 && target->poll_depth == 16);
	cr_expect(target->connections == 8 && target->queue_depth == 7 && !target->discover_paths);
	cr_expect(target->ping_interval_ms == 0 && target->ping_timeout_ms == 1500 &&
		  target->command_timeout_ms == 7200000);
	cr_expect(target->portal_count == 3 && target->portals[1].port == 3262 &&
		  target->source_count == 1);
	cr_expect(target->rdma == RDMA_SOFT && target->keys == KEYS_WINDOW &&
		  target->iscsi.chap_algorithm == CHAP_SHA3_256);
	cr_expect(target->iscsi.header_digest == DIGEST_CRC32C &&
		  target->iscsi.data_digest == DIGEST_NONE);
	cr_expect_str_eq(target->iscsi.target_name, "iqn.a:B c");
	cr_expect_str_eq(target->iscsi.target_chap.secret, "HUSH two");
}

Test(options, json_gives_the_same_options_back)
{
	make_options(&first, KEYS(EVERY_OPTION, "preempt", ""));
	json_t *saved = attach_options_to_json(&first, OPTIONS_TO_SAVE);

	attach_options_init(&second);
	cr_assert_eq(attach_options_set_json(&second, saved, &fault), 0, "%s", fault.text);
	json_decref(saved);
	cr_expect_not(second.volume.preempt);
	second.volume.preempt = true;
	second.given = first.given;
	cr_expect_arr_eq(&first, &second, sizeof(first));
}

Test(options, what_an_older_daemon_does_not_know_is_sent_only_if_given)
{
	make_options(&first, KEYS("url", URL, "tos", "0"));
	json_t *sent = attach_options_to_json(&first, OPTIONS_TO_SEND);

	cr_expect(json_is_integer(json_object_get(sent, "tos")));
	cr_expect(!json_object_get(sent, "ack-timeout") && !json_object_get(sent, "buffers") &&
		  !json_object_get(sent, "poll-depth"));
	json_decref(sent);
	make_options(&first, KEYS("url", URL));
	sent = attach_options_to_json(&first, OPTIONS_TO_SEND);
	cr_expect_null(json_object_get(sent, "tos"));
	json_decref(sent);
}

Test(options, a_process_that_holds_a_secret_dumps_no_core)
{
	make_options(&first, KEYS("url", "iser://192.0.2.2/iqn.2026-01.com.example:db/1"));
	cr_expect_eq(prctl(PR_GET_DUMPABLE), 1);
	make_options(&first, KEYS(EVERY_OPTION));
	cr_expect_eq(prctl(PR_GET_DUMPABLE), 0);
}

Test(options, no_secret_is_shown)
{
	char difference[2048];

	make_options(&first, KEYS(EVERY_OPTION));
	make_options(&second, KEYS("url", URL));
	json_t *shown = attach_options_to_json(&first, OPTIONS_TO_SHOW);
	char *text = json_dumps(shown, 0);

	cr_expect(strstr(text, "chap-user") && !strstr(text, "HUSH"));
	cr_expect(attach_options_differ(&first, &second, difference, sizeof(difference)));
	cr_expect(strstr(difference, "; chap-secret differs") && !strstr(difference, "HUSH"), "%s",
		  difference);
	free(text);
	json_decref(shown);
}

Test(options, only_what_matters_makes_a_difference)
{
	char difference[256];

	scratch_write("secret", "s\r\n");
	make_options(&first,
		     KEYS("portal", "a b 192.0.2.2", "url", "iser://u%s@192.0.2.2:3260,1/t/1",
			  "identity", "naa.6001", "preempt", ""));
	make_options(&second, KEYS("url", "iser://192.0.2.2/t/1", "portal", "b", "portal", "a",
				   "chap_user", "u", "chap-secret-file", "secret", "exclusive", "",
				   "nbd", "", "name", "t-1"));
	cr_expect_not(attach_options_differ(&first, &second, difference, sizeof(difference)), "%s",
		      difference);
	cr_assert_eq(attach_options_set(&second, "no-path-timeout", "10", &fault), 0);
	cr_expect(attach_options_differ(&first, &second, difference, sizeof(difference)));
	cr_expect_str_eq(difference, "no-path-timeout is forever and would be 10s");
}

Test(options, a_fault_names_the_key_and_the_cause)
{
	const struct {
		const char **keys;
		const char *words;
	} cases[] = {
		{ KEYS("readonly", ""), "nearest is 'read-only'" },
		{ KEYS("connections", "9"), "connections: '9' is not a whole number from 1 to 8" },
		{ KEYS("ping-timeout", "1ms"), "not from 100ms to 1h" },
		{ KEYS("no-path-timeout", "never"), "or 'forever'" },
		{ KEYS("tos", "256"), "not from 0 to 255" },
		{ KEYS("tos", "0x"), "not from 0 to 255" },
		{ KEYS("tos", "-0"), "not from 0 to 255" },
		{ KEYS("queues", "0"), "from 1 to 16, or 'auto'" },
		{ KEYS("buffers", "64"), "not from 8 MiB to 1 GiB" },
		{ KEYS("rdma", "verb"), "auto|verbs|soft" },
		{ KEYS("mode", "0689"), "octal" },
		{ KEYS("mode", "4755"), "octal" },
		{ KEYS("owner", "no such user"), "there is no user" },
		{ KEYS("name", "../x"), "cannot name a volume" },
		{ KEYS("fuse", "/a\nb"), "control character" },
		{ KEYS("chap-user", "\xff"), "UTF-8" },
		{ KEYS("source", "eth0"), "not an address" },
		{ KEYS("nbd", "", "fuse", "/a"), "nbd is given too" },
		{ KEYS("queues", "1", "queues", "2"), "given twice" },
		{ KEYS("url", URL, "portal", "a b c d e f g h"), "at most 8 portals" },
		{ KEYS("url", "iser://u@h/t/1"), "'u' has no secret" },
		{ KEYS("url", URL, "chap-secret", "s"), "no user" },
		{ KEYS("url", URL "?target_user=a&target_password=b"), "give --chap-user too" },
		{ KEYS("name", "db"), "no url" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		cr_expect_lt(try_options(&first, cases[i].keys), 0, "%s", cases[i].words);
		cr_expect(fault.kind == FAULT_USAGE && strstr(fault.text, cases[i].words), "%s",
			  fault.text);
	}
}

Test(options, json_of_the_wrong_kind_is_refused)
{
	static const char *const bad[] = {
		"[]",
		"{\"mode\":416}",
		"{\"name\":true}",
		"{\"name\":null}",
		"{\"queues\":1.0}",
		"{\"queues\":[1]}",
		"{\"portal\":[[\"a\"]]}",
		"{\"fuse\":\"luns\"}",
		"{\"name\":\"a\\u0000b\"}",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
		json_t *object = json_loads(bad[i], JSON_ALLOW_NUL, NULL);

		attach_options_init(&first);
		cr_expect(object && attach_options_set_json(&first, object, &fault) < 0, "%s",
			  bad[i]);
		json_decref(object);
	}
}

Test(options, several_disks_get_their_own_names_and_sockets)
{
	make_options(&first, KEYS("url", "iser://h/t", "name", "db", "socket", "/run//./db/"));
	cr_assert_eq(attach_options_select_lun(&first, 2, true, &fault), 0);
	cr_expect_str_eq(first.name, "db-2");
	cr_expect_str_eq(first.location, "/run/db-2");
}
