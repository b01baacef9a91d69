/* Logins, discovery, Hello, and what becomes of peers that say too little or the wrong thing. */
#include <nettle/md5.h>

#include "base/hash.h"
#include "base/text.h"
#include "rig.h"

#define HOST "InitiatorName=iqn.2026-12.example.test:host\0"
#define NAMES HOST "TargetName=" RIG_NAME "\0"

TestSuite(login, .init = rig_start, .fini = rig_stop);

static const char *value(const struct reply *reply, const char *name)
{
	const char *found = keys_find(reply->data, get_be24(reply->bhs + 5), name);

	return found ? found : "(none)";
}

static unsigned int status_of(uint8_t flags, const char *keys, size_t bytes)
{
	struct peer *peer = peer_connect(0xc0);

	peer_send_login(peer, flags, 1, keys, bytes);
	return get_be16(peer_reply(peer)->bhs + 36);
}

Test(login, settles_keys_within_what_the_buffers_hold)
{
	struct peer *peer = peer_connect(0xc0);
	const struct reply *reply;

	peer_send_login(peer, 0x87, 1,
			KEYS(NAMES "RDMAExtensions=Yes\0InitialR2T=No\0FirstBurstLength=262144\0"
				   "TargetRecvDataSegmentLength=65536\0HeaderDigest=CRC32C,None\0"
				   "MaxBurstLength=lots\0X-com.example=1"));
	reply = peer_reply(peer);
	cr_assert_neq(get_be16(reply->bhs + 14), 0);
	cr_assert_eq(get_be32(reply->bhs + 32) - get_be32(reply->bhs + 28), 127);
	cr_assert_str_eq(value(reply, "InitialR2T"), "Yes");
	cr_assert_str_eq(value(reply, "FirstBurstLength"), "8192");
	cr_assert_str_eq(value(reply, "TargetRecvDataSegmentLength"), "8192");
	cr_assert_str_eq(value(reply, "HeaderDigest"), "None");
	cr_assert_str_eq(value(reply, "MaxBurstLength"), "Reject");
	cr_assert_str_eq(value(reply, "X-com.example"), "NotUnderstood");
	cr_assert_str_eq(value(reply, "TargetPortalGroupTag"), "1");
}

Test(login, refusals_have_the_standard_status)
{
	cr_assert_eq(status_of(0x87, KEYS(HOST "TargetName=iqn.other")), 0x0203);
	cr_assert_eq(status_of(0x87, KEYS("TargetName=" RIG_NAME)), 0x0207);
	cr_assert_eq(status_of(0x87, KEYS(NAMES)), 0x0207);
	cr_assert_eq(status_of(0x87, KEYS(HOST "SessionType=Odd")), 0x0209);
	cr_assert_eq(status_of(0x87, KEYS("no equals sign")), 0x0200);
	cr_assert_eq(status_of(0x84, KEYS(NAMES)), 0x0200);
	rig.config.policy.allowed = (const char *[]){ "iqn.2026-12.example.test:other" };
	rig.config.policy.allowed_count = 1;
	cr_assert_eq(status_of(0x81, KEYS(NAMES)), 0x0202);
	rig.config.policy.allowed[0] = "IQN.2026-12.example.test:HOST";
	cr_assert_eq(status_of(0x81, KEYS(NAMES)), 0);
}

Test(login, keys_may_span_several_pdus)
{
	struct peer *peer = peer_connect(0xc0);

	peer_send_login(peer, 0x44, 1, NAMES "RDMAExt", sizeof(NAMES "RDMAExt") - 1);
	cr_assert_eq(peer_reply(peer)->bhs[1], 0x04);
	peer_send_login(peer, 0x87, 1, KEYS("ensions=Yes"));
	cr_assert_str_eq(value(peer_reply(peer), "RDMAExtensions"), "Yes");
}

/* Returns the status of the round in which the initiator answers the challenge. */
static unsigned int answer_challenge(const char *secret, bool reflect)
{
	struct peer *peer = peer_connect(0xc0);
	uint8_t identifier, challenge[64], digest[MD5_DIGEST_SIZE];
	char text[512];
	struct key_writer keys = { .text = text, .capacity = sizeof(text) };
	const struct reply *reply;
	struct md5_ctx md5;
	uint32_t number = 0;

	peer_send_login(peer, 0x81, 1, KEYS(NAMES "AuthMethod=None,CHAP"));
	cr_assert_eq(peer_reply(peer)->bhs[1], 0x00);
	peer_send_login(peer, 0x81, 1, KEYS("CHAP_A=99,5"));
	reply = peer_reply(peer);
	cr_assert_eq(reply->bhs[1], 0x00);
	cr_assert(key_parse_number(value(reply, "CHAP_I"), 0, 255, &number));
	identifier = number;
	md5_init(&md5);
	md5_update(&md5, 1, &identifier);
	md5_update(&md5, strlen(secret), (const uint8_t *)secret);
	md5_update(&md5, key_parse_binary(value(reply, "CHAP_C"), challenge, 64), challenge);
	hash_finish(&nettle_md5, &md5, digest, sizeof(digest));
	key_write(&keys, "CHAP_N", "user");
	key_write_binary(&keys, "CHAP_R", digest, sizeof(digest));
	if (reflect) {
		key_write(&keys, "CHAP_I", value(reply, "CHAP_I"));
		key_write(&keys, "CHAP_C", value(reply, "CHAP_C"));
	}
	peer_send_login(peer, 0x81, 1, text, keys.length);
	return get_be16(peer_reply(peer)->bhs + 36);
}

Test(login, chap_cannot_be_skipped_guessed_or_reflected)
{
	rig.config.policy.chap = (struct chap_credentials){ "user", "initiators-secret" };
	rig.config.policy.target_chap = (struct chap_credentials){ "target", "targets-secret" };
	cr_assert_eq(answer_challenge("initiators-secret", false), 0);
	cr_assert_eq(answer_challenge("another-secret", false), 0x0201);
	cr_assert_eq(answer_challenge("initiators-secret", true), 0x0201);
	cr_assert_eq(status_of(0x81, KEYS(NAMES "AuthMethod=None")), 0x0201);
	cr_assert_eq(status_of(0x87, KEYS(NAMES "RDMAExtensions=Yes")), 0x0201);
	cr_assert_eq(status_of(0x87, KEYS(NAMES "RDMAExtensions=Yes\0AuthMethod=CHAP")), 0x0201);
	cr_assert_eq(status_of(0x87, KEYS(HOST "SessionType=Discovery")), 0x0201);
}

Test(login, a_refused_login_does_not_end_the_session_whose_isid_it_has)
{
	struct peer *peer = peer_log_in(1);

	rig.config.policy.chap = (struct chap_credentials){ "user", "initiators-secret" };
	cr_assert_eq(answer_challenge("another-secret", false), 0x0201);
	cr_assert_eq(peer_run(peer, 0, CDB(0), NO_DATA, NULL, 0), 0);
}

Test(login, discovery_reports_the_address_reached_and_only_to_those_allowed)
{
	struct peer *peer = peer_connect(0xc0);
	const struct reply *reply;

	peer_send_login(peer, 0x87, 1, KEYS(HOST "SessionType=Discovery"));
	peer_reply(peer);
	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x04, 0x80 }, KEYS("SendTargets=All"));
	reply = peer_reply(peer);
	cr_assert_str_eq(value(reply, "TargetName"), RIG_NAME);
	cr_assert_str_eq(value(reply, "TargetAddress"), "192.0.2.2:3260,1");

	rig.config.policy.allowed = (const char *[]){ "iqn.2026-12.example.test:other" };
	rig.config.policy.allowed_count = 1;
	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x04, 0x80 }, KEYS("SendTargets=All"));
	cr_assert_eq(get_be24(peer_reply(peer)->bhs + 5), 0);
	peer_start(peer, 0, CDB(0), NO_DATA, NULL, 0, 0);
	cr_assert(peer->fake.is_closing);
}

Test(login, hello_is_asked_for_and_answered)
{
	struct peer *peer = peer_connect(0xc0);
	const struct reply *reply;

	rig.config.policy.ask_for_hello = true;
	peer_start_login(peer, 1);
	reply = peer_reply(peer);
	cr_assert_eq(reply->bhs[1], 0x04);
	cr_assert_str_eq(value(reply, "iSERHelloRequired"), "Yes");
	peer_send_login(peer, 0x87, 1, KEYS("iSERHelloRequired=Yes"));
	cr_assert_eq(peer_reply(peer)->bhs[1], 0x87);
	peer_send(peer, (uint8_t[28]){ 0x20, 0xaa, 0, 16 }, 28);
	cr_assert_arr_eq(peer_reply(peer)->iser, ((uint8_t[28]){ 0x30, 0xaa, 0, 16 }), 28);
	cr_assert_eq(peer_run(peer, 0, CDB(0), NO_DATA, NULL, 0), 0);
}

Test(login, an_initiator_that_knows_no_hello_goes_without)
{
	struct peer *peer = peer_connect(0xc0);

	rig.config.policy.ask_for_hello = true;
	peer_start_login(peer, 1);
	peer_reply(peer);
	peer_send_login(peer, 0x87, 1, KEYS("iSERHelloRequired=NotUnderstood"));
	cr_assert_eq(peer_reply(peer)->bhs[1], 0x87);
	cr_assert_eq(peer_run(peer, 0, CDB(0), NO_DATA, NULL, 0), 0);
}

Test(login, a_silent_stranger_is_dropped)
{
	struct peer *peer = peer_connect(0xc0);

	rig_pass_time(14);
	cr_assert_not(peer->fake.is_closing);
	rig_pass_time(2);
	cr_assert(peer->fake.is_closing);
}

Test(login, a_crowd_of_strangers_cannot_keep_an_initiator_out)
{
	struct peer *member = peer_log_in(1), *first = peer_connect(0xc0);

	for (unsigned int i = 1; i < SERVER_PENDING_LOGINS_MAX; i++)
		peer_connect(0xc0);
	cr_assert_not(first->fake.is_closing);
	peer_log_in(2);
	cr_assert(first->fake.is_closing);
	cr_assert_not(member->fake.is_closing);
}

Test(login, a_silent_session_is_pinged_and_then_dropped)
{
	struct peer *peer = peer_log_in(1);
	const struct reply *ping;

	rig_pass_time(41);
	ping = peer_reply(peer);
	cr_assert_eq(ping->bhs[0], 0x20);
	cr_assert_neq(get_be32(ping->bhs + 20), ~0U);
	cr_assert_not(peer->fake.is_closing);
	rig_pass_time(40);
	cr_assert(peer->fake.is_closing);
}
