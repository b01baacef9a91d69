/* Login, negotiation and CHAP against a scripted target. The digests are from Python's hashlib. */
#include <criterion/criterion.h>

#include "base/text.h"
#include "iscsi/login.h"
#include "tests/support/wire.h"

enum { STAY_IN_SECURITY = 0x00, TO_OPERATIONAL = 0x81, STAY = 0x04, TO_FULL_FEATURE = 0x87 };

#define CHALLENGE "CHAP_I=7\0CHAP_C=0x000102030405060708090a0b0c0d0e0f\0"
#define TARGET_PROOF "CHAP_N=array\0CHAP_R=0x7fda2ca7b8230c4736f3d40efb1e1642\0"

static struct iscsi_settings settings = { .initiator_name = "iqn.i", .target_name = "iqn.t" };
static struct iscsi_sequence sequence;
static struct login *login;
static struct fault fault;
static bool is_last_try;

static void finish(void)
{
	login_free(login);
}

TestSuite(login, .fini = finish);

static void start(void)
{
	struct login_config config = { &settings, &sequence, { 0x80, 1, 2, 3, 4, 5 }, .itt = 0x99 };

	config.is_last_try = is_last_try;
	memset(config.random, 0xaa, sizeof(config.random));
	login_free(login);
	login = login_new(&config);
}

/* With tgt's numbers: ExpCmdSN is one too high. */
static enum login_outcome answer(uint32_t flags, const uint8_t *text, uint32_t bytes)
{
	return login_receive(login,
			     HEADER(0x23000000 | flags << 16, bytes, 0, 0, 0x99, 0, 40, 2, 1), text,
			     bytes, &fault);
}

static enum login_outcome refuse(uint32_t status)
{
	return login_receive(login, HEADER(0x23000000, [9] = status << 16), NULL, 0, &fault);
}

static void expect_request(uint8_t flags, const uint8_t *text, uint32_t bytes)
{
	const struct login_request *request = login_request(login);

	cr_assert_eq(request->bhs[1], flags);
	cr_assert_eq(get_be32(request->bhs + 4), bytes);
	cr_assert_arr_eq(request->text, text, bytes);
}

static const char *sent(const char *name)
{
	const struct login_request *request = login_request(login);

	return keys_find(request->text, get_be32(request->bhs + 4), name);
}

static void expect_fault(enum login_outcome outcome, enum fault_kind kind, const char *words)
{
	cr_assert_eq(outcome, LOGIN_FAILED);
	cr_assert_eq(fault.kind, kind, "%s", fault.text);
	cr_assert(strstr(fault.text, words), "%s", fault.text);
}

static void reach_operational_stage(void)
{
	start();
	cr_assert_eq(answer(TO_OPERATIONAL, TEXT("AuthMethod=None\0TargetPortalGroupTag=2460\0")),
		     LOGIN_CONTINUES);
}

static void reach_challenge(bool mutual)
{
	settings.chap = (struct chap_credentials){ "host", "initiator-secret" };
	if (mutual)
		settings.target_chap = (struct chap_credentials){ "array", "target-secret-16" };
	start();
	cr_assert_str_eq(sent("AuthMethod"), mutual ? "CHAP" : "CHAP,None");
	cr_assert_eq(answer(STAY_IN_SECURITY, TEXT("AuthMethod=CHAP\0")), LOGIN_CONTINUES);
}

static void reach_proof(void)
{
	reach_challenge(true);
	cr_assert_eq(answer(STAY_IN_SECURITY, TEXT("CHAP_A=5\0" CHALLENGE)), LOGIN_CONTINUES);
}

Test(login, starts_in_the_security_stage)
{
	start();
	expect_request(TO_OPERATIONAL, TEXT("InitiatorName=iqn.i\0TargetName=iqn.t\0"
					    "SessionType=Normal\0AuthMethod=None\0"));
	cr_assert_arr_eq(login_request(login)->bhs,
			 HEADER(0x43810000, 72, 0x80010203, 0x04050000, 0x99, 0, 1, 0), 48);
}

Test(login, iser_offers_what_every_target_takes)
{
	reach_operational_stage();
	expect_request(
		TO_FULL_FEATURE,
		TEXT("HeaderDigest=None\0DataDigest=None\0RDMAExtensions=Yes\0"
		     "InitiatorRecvDataSegmentLength=8192\0TargetRecvDataSegmentLength=8192\0"
		     "ImmediateData=Yes\0InitialR2T=Yes\0FirstBurstLength=8192\0"
		     "MaxBurstLength=262144\0MaxConnections=1\0MaxOutstandingR2T=1\0"
		     "DataPDUInOrder=Yes\0DataSequenceInOrder=Yes\0ErrorRecoveryLevel=0\0"
		     "DefaultTime2Wait=0\0DefaultTime2Retain=0\0"));
	cr_assert_eq(get_be32(login_request(login)->bhs + 28), 41);
}

Test(login, a_target_can_lower_our_limits_but_not_raise_them)
{
	reach_operational_stage();
	cr_assert_eq(
		answer(TO_FULL_FEATURE,
		       TEXT("RDMAExtensions=Yes\0TargetRecvDataSegmentLength=512\0"
			    "FirstBurstLength=65536\0InitialR2T=No\0MaxBurstLength=Irrelevant\0")),
		LOGIN_COMPLETE);
	const struct iscsi_parameters *parameters = login_parameters(login);
	cr_assert_eq(parameters->send_segment_bytes, 512);
	cr_assert_eq(parameters->first_burst_bytes, 8192);
	cr_assert_eq(parameters->group_tag, 2460);
	cr_assert(parameters->initial_r2t);
	cr_assert_not(parameters->immediate_data, "it was not answered");
	cr_assert_not(parameters->hello_required);
	cr_assert_eq(sequence.cmd_sn, 1);
	cr_assert_eq(sequence_window(&sequence), 1);
}

Test(login, proposals_are_answered_once)
{
	reach_operational_stage();
	answer(STAY, TEXT("RDMAExtensions=Yes\0iSERHelloRequired=Yes\0OFMarker=Yes\0X-odd=1\0"
			  "IFMarkInt=2048~65535\0TargetAlias=a\0X-ours=NotUnderstood\0"));
	expect_request(TO_FULL_FEATURE, TEXT("iSERHelloRequired=Yes\0OFMarker=No\0"
					     "X-odd=NotUnderstood\0IFMarkInt=Reject\0"));
	answer(STAY, TEXT("OFMarker=No\0"));
	expect_request(TO_FULL_FEATURE, TEXT(""));
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("")), LOGIN_COMPLETE);
	cr_assert(login_parameters(login)->hello_required);
}

Test(login, text_may_continue_in_the_middle_of_a_pair)
{
	reach_operational_stage();
	cr_assert_eq(answer(STAY | 0x40, TEXT("RDMAExten")), LOGIN_CONTINUES);
	expect_request(STAY, TEXT(""));
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("sions=Yes\0")), LOGIN_COMPLETE);
}

Test(login, iser_is_required_except_in_discovery)
{
	reach_operational_stage();
	expect_fault(answer(TO_FULL_FEATURE, TEXT("RDMAExtensions=No\0")), FAULT_UNREACHABLE,
		     "iSER is switched off");
	settings.target_name[0] = '\0';
	reach_operational_stage();
	cr_assert_null(sent("ImmediateData"));
	cr_assert_str_eq(sent("InitiatorRecvDataSegmentLength"), "8192");
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("RDMAExtensions=No\0")), LOGIN_COMPLETE);
}

Test(login, digests_follow_the_settings)
{
	settings.transport = TRANSPORT_TCP;
	settings.data_digest = DIGEST_CRC32C;
	reach_operational_stage();
	cr_assert_str_eq(sent("HeaderDigest"), "None,CRC32C");
	cr_assert_str_eq(sent("DataDigest"), "CRC32C");
	cr_assert_null(sent("RDMAExtensions"));
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("HeaderDigest=CRC32C\0DataDigest=CRC32C\0"
						  "MaxRecvDataSegmentLength=65536\0")),
		     LOGIN_COMPLETE);
	cr_assert(login_parameters(login)->header_digest && login_parameters(login)->data_digest);
	cr_assert_eq(login_parameters(login)->send_segment_bytes, 65536);

	reach_operational_stage();
	expect_fault(answer(TO_FULL_FEATURE, TEXT("DataDigest=None\0")), FAULT_USAGE,
		     "data digest");
	settings.header_digest = DIGEST_NONE;
	is_last_try = true;
	reach_operational_stage();
	expect_fault(answer(TO_FULL_FEATURE, TEXT("HeaderDigest=CRC32C\0")), FAULT_IO,
		     "HeaderDigest");
}

Test(login, over_tcp_a_refused_offer_or_a_senseless_answer_is_worth_a_plain_one)
{
	settings.transport = TRANSPORT_TCP;
	reach_operational_stage();
	cr_assert_eq(refuse(0x0200), LOGIN_WORTH_RETRYING);
	reach_operational_stage();
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("MaxBurstLength=0\0")), LOGIN_WORTH_RETRYING);

	is_last_try = true;
	reach_operational_stage();
	expect_request(TO_FULL_FEATURE,
		       TEXT("HeaderDigest=None\0DataDigest=None\0MaxRecvDataSegmentLength=8192\0"));
	expect_fault(refuse(0x0200), FAULT_IO, "0x0200");
}

Test(login, a_plain_offer_keeps_a_demanded_digest_and_assumes_nothing)
{
	settings.transport = TRANSPORT_TCP;
	settings.data_digest = DIGEST_CRC32C;
	is_last_try = true;
	reach_operational_stage();
	cr_assert_str_eq(sent("DataDigest"), "CRC32C");
	cr_assert_eq(answer(TO_FULL_FEATURE, TEXT("DataDigest=CRC32C\0")), LOGIN_COMPLETE);

	const struct iscsi_parameters *parameters = login_parameters(login);

	cr_assert(parameters->data_digest && parameters->initial_r2t &&
		  !parameters->immediate_data);
	cr_assert_eq(parameters->max_burst_bytes, 262144);
	cr_assert_eq(parameters->receive_segment_bytes, 8192);
}

Test(login, chap_answers_with_each_hash)
{
	static const char *const digests[] = {
		"0xa172b718126bb3191344d50be137ec5e",
		"0xa00379bf5fd75e295f9cc33980d7f66ab7907414",
		"0x2ff546ed0f5c995e04132023878b260b38fe0650751df9dc9e5d98dd95ec1c7c",
		"0xbc40d8cec856ebddb1cff220bc5c985285812b8e5cde2f4552e6229ca0514d31",
	};
	char challenge[] = "CHAP_A=5\0CHAP_I=7\0CHAP_C=0bAAECAwQFBgcICQoLDA0ODw==\0";

	for (size_t i = 0; i < 4; i++, challenge[7]++) {
		reach_challenge(false);
		expect_request(STAY_IN_SECURITY, TEXT("CHAP_A=8,6,5,7\0"));
		cr_assert_eq(answer(STAY_IN_SECURITY, TEXT(challenge)), LOGIN_CONTINUES);
		cr_assert_str_eq(sent("CHAP_N"), "host");
		cr_assert_str_eq(sent("CHAP_R"), digests[i]);
		cr_assert_null(sent("CHAP_C"));
		cr_assert_eq(answer(TO_OPERATIONAL, TEXT("")), LOGIN_CONTINUES);
	}
}

Test(login, a_chosen_hash_is_not_downgraded)
{
	settings.chap_algorithm = CHAP_SHA256;
	reach_challenge(false);
	expect_request(STAY_IN_SECURITY, TEXT("CHAP_A=7\0"));
	expect_fault(answer(STAY_IN_SECURITY, TEXT("CHAP_A=5\0" CHALLENGE)), FAULT_AUTHENTICATION,
		     "none of the hashes");
}

Test(login, a_refused_list_of_hashes_is_worth_trying_as_md5)
{
	reach_challenge(false);
	cr_assert_eq(refuse(0x0201), LOGIN_WORTH_RETRYING_WITH_MD5);
}

Test(login, mutual_chap_takes_the_right_proof)
{
	reach_proof();
	expect_request(TO_OPERATIONAL,
		       TEXT("CHAP_N=host\0CHAP_R=0xa172b718126bb3191344d50be137ec5e\0"
			    "CHAP_I=170\0CHAP_C=0xaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\0"));
	cr_assert_eq(answer(TO_OPERATIONAL, TEXT(TARGET_PROOF)), LOGIN_CONTINUES);
	cr_assert_str_eq(sent("RDMAExtensions"), "Yes");
}

Test(login, mutual_chap_refuses_a_wrong_proof)
{
	reach_proof();
	expect_fault(answer(TO_OPERATIONAL,
			    TEXT("CHAP_N=array\0CHAP_R=0xa172b718126bb3191344d50be137ec5e\0")),
		     FAULT_AUTHENTICATION, "does not know the secret");
	reach_proof();
	expect_fault(answer(TO_OPERATIONAL, TEXT("CHAP_N=array\0CHAP_R=0x7f\0")),
		     FAULT_AUTHENTICATION, "does not know the secret");
	reach_proof();
	expect_fault(answer(TO_OPERATIONAL, TEXT("CHAP_N=other\0" TARGET_PROOF)),
		     FAULT_AUTHENTICATION, "CHAP name is 'other'");
}

Test(login, a_target_may_name_chap_and_move_on_at_once)
{
	settings.chap = (struct chap_credentials){ "alice", "a secret of ours" };
	start();
	cr_assert_eq(answer(TO_OPERATIONAL, TEXT("AuthMethod=CHAP\0")), LOGIN_CONTINUES);
	cr_assert_null(sent("CHAP_A"));
	cr_assert_eq(login_request(login)->bhs[1], TO_FULL_FEATURE);
}

Test(login, mutual_chap_cannot_be_skipped_at_any_step)
{
	reach_proof();
	expect_fault(answer(TO_OPERATIONAL, TEXT("")), FAULT_AUTHENTICATION, "did not prove");
	start();
	expect_fault(answer(TO_OPERATIONAL, TEXT("AuthMethod=None\0")), FAULT_AUTHENTICATION,
		     "did not prove");
	start();
	expect_fault(answer(TO_OPERATIONAL, TEXT("AuthMethod=CHAP\0")), FAULT_AUTHENTICATION,
		     "did not prove");
	start();
	expect_fault(answer(0x83, TEXT("")), FAULT_IO, "did not ask for");
	start();
	expect_fault(answer(TO_FULL_FEATURE, TEXT("")), FAULT_IO, "wrong stage");
	reach_challenge(true);
	expect_fault(answer(TO_OPERATIONAL, TEXT("CHAP_A=5\0" CHALLENGE)), FAULT_IO,
		     "did not ask for");
}

Test(login, mutual_chap_cannot_be_reflected)
{
	settings.chap_algorithm = CHAP_MD5;
	reach_challenge(true);
	expect_fault(
		answer(STAY_IN_SECURITY,
		       TEXT("CHAP_A=5\0CHAP_I=1\0CHAP_C=0xaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\0")),
		FAULT_AUTHENTICATION, "did not prove");
	cr_assert_eq(login_check_settings(&settings, &fault), 0);
	text_copy(settings.target_chap.secret, CHAP_TEXT_SIZE, settings.chap.secret);
	cr_assert_lt(login_check_settings(&settings, &fault), 0);
	cr_assert_null(strstr(fault.text, settings.chap.secret));
}

Test(login, each_refusal_has_its_own_kind_and_words)
{
	start();
	expect_fault(refuse(0x0201), FAULT_AUTHENTICATION, "requires CHAP");
	start();
	expect_fault(answer(STAY_IN_SECURITY, TEXT("AuthMethod=Reject\0")), FAULT_AUTHENTICATION,
		     "requires CHAP");
	start();
	expect_fault(refuse(0x0202), FAULT_ACCESS, "access list refuses the initiator iqn.i");
	start();
	expect_fault(refuse(0x0203), FAULT_NOT_FOUND, "tgt says the same when its access list");
	start();
	expect_fault(refuse(0x0200), FAULT_IO, "0x0200");
	cr_expect_null(strstr(fault.text, "capitals"));
	strcpy(settings.initiator_name, "eui.02004567A425678D");
	start();
	expect_fault(refuse(0x0200), FAULT_IO, "has capitals");
	reach_proof();
	expect_fault(refuse(0x0201), FAULT_AUTHENTICATION, "refused the CHAP user 'host'");
}

Test(login, target_errors_and_the_race_in_tgt_are_worth_retrying)
{
	start();
	cr_assert_eq(refuse(0x0301), LOGIN_WORTH_RETRYING);
	cr_assert_eq(fault.kind, FAULT_NOT_FOUND);
	reach_operational_stage();
	cr_assert_eq(refuse(0x0200), LOGIN_WORTH_RETRYING);
}

Test(login, a_target_cannot_go_on_for_ever)
{
	static const uint8_t padding[8192];

	reach_operational_stage();
	for (int round = 1; round < LOGIN_ROUNDS_MAX; round++)
		cr_assert_eq(answer(STAY, TEXT("")), LOGIN_CONTINUES);
	expect_fault(answer(STAY, TEXT("")), FAULT_IO, "does not come to an end");

	reach_operational_stage();
	answer(STAY | 0x40, padding, sizeof(padding));
	answer(STAY | 0x40, padding, sizeof(padding));
	expect_fault(answer(STAY, padding, 1), FAULT_IO, "16 KiB");
}
