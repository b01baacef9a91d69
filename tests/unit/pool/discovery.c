/* SendTargets against a scripted target. */
#include <criterion/criterion.h>

#include "iscsi/keys.h"
#include "scripted_target.h"
#include "src/pool/discovery_reply.h"

static struct discovery_result found;
static struct fault outcome;
static bool is_done;

static void on_done(void *context, struct discovery_result result, const struct fault *fault)
{
	found = result;
	is_done = true;
	if (fault)
		outcome = *fault;
}

static void start_over(enum transport transport)
{
	struct connection_config config = script_reset();

	script.settings.transport = transport;
	script.settings.target_name[0] = '\0';
	cr_assert_eq(discovery_start(&config, on_done, NULL, &outcome), 0);
	script_accept_login();
	cr_assert_str_eq((const char *)script.sent_text, "SendTargets=All");
}

static void start(void)
{
	start_over(TRANSPORT_ISER);
}

static void finish(void)
{
	free(found.targets);
}

TestSuite(discovery, .init = start, .fini = finish);

static void send_part(const uint8_t *text, uint32_t bytes)
{
	script_deliver(HEADER(0x24400000, bytes, 0, 0, bhs_itt(script.sent), 0x55), text, bytes);
}

static void send_last_part(const uint8_t *text, uint32_t bytes)
{
	script_answer(0x24800000, bhs_itt(script.sent), text, bytes);
	cr_assert(is_done);
}

static void expect_only_login_and_text(void)
{
	cr_assert(is_done && script.state == SCRIPT_IDLE);
	cr_assert_eq(script.sent_opcodes, 1U << 0x03 | 1U << 0x04);
}

Test(discovery, over_iser_it_ends_by_disconnecting)
{
	send_last_part(TEXT("TargetName=iqn.a\0"));
	cr_assert(found.count == 1 && outcome.kind == FAULT_NONE);
	expect_only_login_and_text();
}

Test(discovery, over_iser_neither_a_ping_nor_a_request_to_log_out_is_answered)
{
	script_deliver(HEADER(0x20800000, 0, 0, 0, ISCSI_RESERVED_TAG, 0x77), NULL, 0);
	script_deliver(HEADER(0x32800000, 0, 0, 0, ISCSI_RESERVED_TAG, [9] = 0x01000000), NULL, 0);
	cr_assert(strstr(outcome.text, "asked us to log out"));
	expect_only_login_and_text();
}

Test(discovery_over_tcp, it_ends_with_a_logout, .fini = finish)
{
	start_over(TRANSPORT_TCP);
	script_answer(0x24800000, bhs_itt(script.sent), TEXT("TargetName=iqn.a\0"));
	cr_assert_eq(script.sent[0], 0x46, "tgt crashes on a logout that is not immediate");
	script_answer(0x26800000, bhs_itt(script.sent), NULL, 0);
	cr_assert(is_done && found.count == 1);
}

TestSuite(plainer_discovery, .fini = finish);

static void start_over_tcp(struct iscsi_settings settings)
{
	struct connection_config config = script_reset();

	settings.transport = TRANSPORT_TCP;
	script.settings = settings;
	cr_assert_eq(discovery_start(&config, on_done, NULL, &outcome), 0);
	script_connect();
}

static const char *offered(const char *name)
{
	return keys_find(script.sent_text, bhs_data_bytes(script.sent), name);
}

static void skip_security(void)
{
	script_answer(0x23810000, bhs_itt(script.sent), TEXT("AuthMethod=None\0"));
}

static void end_login(const uint8_t *text, uint32_t bytes)
{
	script_answer(0x23870000, bhs_itt(script.sent), text, bytes);
}

static void refuse_login(uint32_t status)
{
	script_deliver(HEADER(0x23000000, [9] = status << 16), NULL, 0);
}

static void expect_one_target(void)
{
	script_answer(0x24800000, bhs_itt(script.sent), TEXT("TargetName=iqn.a\0"));
	script_answer(0x26800000, bhs_itt(script.sent), NULL, 0);
	cr_assert(is_done && found.count == 1 && outcome.kind == FAULT_NONE, "%s", outcome.text);
	cr_assert_str_eq(found.targets[0].name, "iqn.a");
}

static void expect_login_without_digests(void)
{
	script_connect();
	skip_security();
	cr_assert_str_eq(offered("HeaderDigest"), "None");
	cr_assert_str_eq(offered("DataDigest"), "None");
	end_login(NULL, 0);
}

Test(plainer_discovery, a_hang_up_under_a_digest_that_the_target_chose)
{
	start_over_tcp((struct iscsi_settings){ 0 });
	skip_security();
	end_login(TEXT("HeaderDigest=CRC32C\0"));
	send_part(TEXT("TargetName=iqn.half"));
	script_hang_up();
	expect_login_without_digests();
	expect_one_target();
}

Test(plainer_discovery, silence_under_such_a_digest_and_then_no_third_try)
{
	start_over_tcp((struct iscsi_settings){ 0 });
	skip_security();
	end_login(TEXT("DataDigest=CRC32C\0"));
	script_wait_ms(8000);
	expect_login_without_digests();
	script_hang_up();
	cr_assert(is_done && script.opened == 2 && strstr(outcome.text, "hung up"));
}

Test(plainer_discovery, a_demanded_digest_is_not_given_up)
{
	start_over_tcp((struct iscsi_settings){ .header_digest = DIGEST_CRC32C });
	skip_security();
	end_login(TEXT("HeaderDigest=CRC32C\0"));
	script_hang_up();
	cr_assert(is_done && script.opened == 1 && outcome.kind == FAULT_UNREACHABLE);
}

Test(plainer_discovery, a_login_that_is_dropped_until_the_offer_is_plain)
{
	start_over_tcp((struct iscsi_settings){ 0 });
	for (skip_security(); offered("DefaultTime2Wait"); skip_security()) {
		if (script.opened % 2)
			script_hang_up();
		else
			refuse_login(0x0200);
		script_wait_ms(200);
		script_connect();
	}
	cr_assert_str_eq(offered("HeaderDigest"), "None");
	end_login(NULL, 0);
	expect_one_target();
}

Test(plainer_discovery, one_way_chap_is_left_out_where_the_portal_has_no_account)
{
	start_over_tcp((struct iscsi_settings){ .chap = { "host", "secret" } });
	refuse_login(0x0201);
	script_connect();
	cr_assert_str_eq(offered("AuthMethod"), "None");
	skip_security();
	end_login(NULL, 0);
	expect_one_target();
}

Test(plainer_discovery, a_portal_that_needs_chap_is_reported_by_its_first_refusal)
{
	start_over_tcp((struct iscsi_settings){ .chap = { "host", "secret" } });
	refuse_login(0x0201);
	script_connect();
	refuse_login(0x0201);
	cr_assert(is_done && strstr(outcome.text, "give this initiator a CHAP account"));
}

Test(plainer_discovery, mutual_chap_is_not_given_up)
{
	start_over_tcp((struct iscsi_settings){ .chap = { "host", "secret" },
						.target_chap = { "array", "another" } });
	refuse_login(0x0201);
	cr_assert(is_done && script.opened == 1 && outcome.kind == FAULT_AUTHENTICATION);
}

static void expect_portal(size_t target, size_t index, const char *expected)
{
	char text[PORTAL_TEXT_SIZE];

	cr_assert_str_eq(portal_format(&found.targets[target].portals[index], text), expected);
}

Test(discovery, a_reply_continues_under_the_same_tags)
{
	uint32_t itt = bhs_itt(script.sent);

	send_part(TEXT("TargetName=iqn.a\0TargetAddress=192.0."));
	cr_assert_arr_eq(script.sent, HEADER(0x44800000, 0, 0, 0, itt, 0x55, 1, 1), 48);
	send_last_part(TEXT("2.5:3261,2460\0TargetName=iqn.b\0"));
	cr_assert_eq(found.count, 2);
	expect_portal(0, 0, "192.0.2.5:3261");
	cr_assert_eq(found.targets[0].portals[0].group_tag, 2460);
	cr_assert_str_eq(found.targets[1].name, "iqn.b");
	expect_portal(1, 0, "192.0.2.1:3260");
}

Test(discovery, unusable_and_repeated_entries_are_left_out)
{
	send_last_part(
		TEXT("TargetAddress=192.0.2.4\0TargetName=iqn.\033[2J\0TargetAddress=192.0.2.6\0"
		     "TargetName=iqn.a\0TargetAddress=[fe80::1%eth7]:3260,1\0"
		     "TargetAddress=[fe80::1]:3260,1\0TargetAddress=:::::\0"
		     "TargetAddress=192.0.2.5,1\0TargetAddress=192.0.2.5:3260,2\0"
		     "TargetName=iqn.a\0TargetAddress=0.0.0.0:3262,3\0"));
	cr_assert_eq(found.count, 1);
	cr_assert_eq(found.targets[0].portal_count, 2);
	expect_portal(0, 0, "192.0.2.5:3260");
	expect_portal(0, 1, "192.0.2.1:3262");
}

Test(discovery, no_targets_is_not_an_error)
{
	send_last_part(NULL, 0);
	cr_assert(found.count == 0 && outcome.kind == FAULT_NONE);
}

Test(discovery, a_reply_past_the_limit_is_refused)
{
	static const uint8_t padding[8192];

	for (int part = 0; part < 128; part++)
		send_part(padding, sizeof(padding));
	cr_assert_not(is_done);
	send_part(padding, 1);
	cr_assert(is_done && strstr(outcome.text, "longer than 1024 KiB"));
}

Test(discovery, too_many_targets_are_refused)
{
	for (unsigned int target = 0; target < DISCOVERY_TARGETS_MAX; target++)
		send_part(TEXT("TargetName=a\0"));
	send_last_part(TEXT("TargetName=a\0"));
	cr_assert(found.count == 0 && strstr(outcome.text, "more than 4096 targets"));
}

Test(discovery, a_reply_that_never_ends_times_out)
{
	for (int second = 0; second < 8; second++) {
		send_part(NULL, 0);
		script_wait_ms(1000);
	}
	cr_assert(outcome.kind == FAULT_UNREACHABLE);
	expect_only_login_and_text();
}
