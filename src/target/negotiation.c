/* Deciding on a login: names, access, CHAP, and the answer to each operational key. */
#include "negotiation.h"

#include <strings.h>

#include "base/list.h"
#include "base/text.h"

#define ROUNDS_MAX 16
#define SEGMENT_BYTES_LEAST 512U
#define BURST_BYTES_MOST 16776192U

/* Each step below returns a login status, and has set the fault unless that is success. */
#define REFUSE(fault, status, ...) (fault_set(fault, FAULT_ACCESS, __VA_ARGS__), (status))

bool target_policy_allows(const struct target_policy *policy, const char *initiator_name)
{
	for (size_t i = 0; i < policy->allowed_count; i++) {
		if (!strcasecmp(policy->allowed[i], initiator_name))
			return true;
	}
	return !policy->allowed_count;
}

bool initiator_port_equal(const struct initiator_port *a, const struct initiator_port *b)
{
	return !memcmp(a->isid, b->isid, sizeof(a->isid)) && !strcasecmp(a->name, b->name);
}

void target_negotiation_init(struct target_negotiation *negotiation,
			     const struct target_policy *policy,
			     const uint8_t random[NEGOTIATION_RANDOM_BYTES])
{
	*negotiation = (struct target_negotiation){
		.policy = policy,
		.agreed = {
			.immediate_data = true,
			.initial_r2t = true,
			.first_burst_bytes = ISCSI_SEGMENT_BYTES,
			.send_segment_bytes = ISCSI_SEGMENT_BYTES,
			.receive_segment_bytes = ISCSI_SEGMENT_BYTES,
		},
		.challenge.identifier = random[0],
	};
	memcpy(negotiation->challenge.bytes, random + 1, CHAP_DIGEST_BYTES_MAX);
}

static const char *find(const struct target_negotiation *negotiation, const char *name)
{
	return keys_find(negotiation->text, negotiation->text_bytes, name);
}

static enum iscsi_login_status introduce(struct target_negotiation *negotiation,
					 struct key_writer *answer, struct fault *fault)
{
	const struct target_policy *policy = negotiation->policy;
	const char *initiator = find(negotiation, "InitiatorName");
	const char *type = find(negotiation, "SessionType");
	const char *target = find(negotiation, "TargetName");

	negotiation->introduced = true;
	if (!initiator || !*initiator)
		return REFUSE(fault, ISCSI_LOGIN_MISSING_PARAMETER, "it gave no InitiatorName");
	if (!text_copy(negotiation->port.name, sizeof(negotiation->port.name), initiator))
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR,
			      "its name is over 223 bytes long");
	negotiation->is_discovery = type && !strcmp(type, "Discovery");
	if (negotiation->is_discovery)
		return ISCSI_LOGIN_SUCCESS;
	if (type && strcmp(type, "Normal") != 0)
		return REFUSE(fault, ISCSI_LOGIN_UNSUPPORTED_SESSION_TYPE,
			      "its SessionType is neither Normal nor Discovery");
	if (!target)
		return REFUSE(fault, ISCSI_LOGIN_MISSING_PARAMETER, "it gave no TargetName");
	if (strcasecmp(target, policy->target_name) != 0)
		return REFUSE(fault, ISCSI_LOGIN_NOT_FOUND, "it asked for %.223s, and this is %s",
			      target, policy->target_name);
	if (!target_policy_allows(policy, initiator))
		return REFUSE(fault, ISCSI_LOGIN_FORBIDDEN,
			      "it is not on the access list; to admit it, add --allow %s",
			      initiator);
	key_write_number(answer, "TargetPortalGroupTag", TARGET_GROUP_TAG);
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status choose_method(struct target_negotiation *negotiation,
					     struct key_writer *answer, struct fault *fault)
{
	const char *offer = find(negotiation, "AuthMethod");
	bool required = negotiation->policy->chap.user[0];
	const char *method = required ? "CHAP" : "None";

	if (offer ? !key_list_has(offer, method) : required)
		return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED, "%s",
			      required ? "it did not offer CHAP, which this target requires"
				       : "it insists on authentication; see --chap-user");
	if (offer)
		key_write(answer, "AuthMethod", method);
	negotiation->authentication = required ? AUTHENTICATION_ALGORITHM : AUTHENTICATION_DONE;
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status challenge(struct target_negotiation *negotiation,
					 struct key_writer *answer, struct fault *fault)
{
	const char *offer = find(negotiation, "CHAP_A");

	negotiation->algorithm = offer ? chap_choose_algorithm(offer) : CHAP_ANY;
	if (negotiation->algorithm == CHAP_ANY)
		return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED,
			      "it offered none of CHAP's MD5, SHA-1, SHA-256 and SHA3-256");
	negotiation->challenge.length = chap_digest_bytes(negotiation->algorithm);
	key_write_number(answer, "CHAP_A", negotiation->algorithm);
	chap_write_challenge(answer, &negotiation->challenge);
	negotiation->authentication = AUTHENTICATION_RESPONSE;
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status verify(struct target_negotiation *negotiation,
				      struct key_writer *answer, struct fault *fault)
{
	const struct target_policy *policy = negotiation->policy;
	const char *identifier = find(negotiation, "CHAP_I");
	const char *bytes = find(negotiation, "CHAP_C");
	struct chap_challenge theirs;

	if (!chap_verify(negotiation->algorithm, &policy->chap, &negotiation->challenge,
			 find(negotiation, "CHAP_N"), find(negotiation, "CHAP_R")))
		return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED,
			      "its CHAP user or secret is wrong");
	if (identifier || bytes) {
		if (!policy->target_chap.user[0])
			return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED,
				      "it wants mutual CHAP; see --target-chap-user");
		if (!chap_parse_challenge(identifier, bytes, &theirs) ||
		    chap_is_reflection(&negotiation->challenge, &theirs))
			return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED,
				      "its CHAP challenge is malformed, or is our own");
		chap_write_response(answer, negotiation->algorithm, &policy->target_chap, &theirs);
	}
	negotiation->authentication = AUTHENTICATION_DONE;
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status authenticate(struct target_negotiation *negotiation,
					    struct key_writer *answer, struct fault *fault)
{
	switch (negotiation->authentication) {
	case AUTHENTICATION_METHOD:
		return choose_method(negotiation, answer, fault);
	case AUTHENTICATION_ALGORITHM:
		return challenge(negotiation, answer, fault);
	case AUTHENTICATION_RESPONSE:
		return verify(negotiation, answer, fault);
	case AUTHENTICATION_DONE:
		break;
	}
	return ISCSI_LOGIN_SUCCESS;
}

/* Keys that need no answer, or that the steps above have dealt with. */
static bool is_settled(const char *name)
{
	static const char *const names[] = {
		"InitiatorName", "InitiatorAlias",
		"TargetName",	 "SessionType",
		"AuthMethod",	 "MaxOutstandingUnexpectedPDUs",
		"MaxAHSLength",	 "TaggedBufferForSolicitedDataOnly",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (!strcmp(name, names[i]))
			return true;
	}
	return !strncmp(name, "CHAP_", 5);
}

/* Keys whose rule lets us settle them one way, whatever was offered. */
static const char *fixed_answer(const char *name)
{
	static const char *const answers[][2] = {
		{ "HeaderDigest", "None" },    { "DataDigest", "None" },
		{ "MaxConnections", "1" },     { "InitialR2T", "Yes" },
		{ "DataPDUInOrder", "Yes" },   { "DataSequenceInOrder", "Yes" },
		{ "MaxOutstandingR2T", "1" },  { "ErrorRecoveryLevel", "0" },
		{ "DefaultTime2Retain", "0" }, { "IFMarker", "No" },
		{ "OFMarker", "No" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(answers); i++) {
		if (!strcmp(name, answers[i][0]))
			return answers[i][1];
	}
	return NULL;
}

static void answer_lesser(const struct key_pair *key, uint32_t least, uint32_t ours,
			  uint32_t *agreed, struct key_writer *answer)
{
	if (!key_parse_number(key->value, least, ISCSI_SEGMENT_BYTES_MAX, agreed)) {
		key_write(answer, key->name, "Reject");
		return;
	}
	*agreed = MIN(*agreed, ours);
	key_write_number(answer, key->name, *agreed);
}

static void answer_both(const struct key_pair *key, bool ours, bool *agreed,
			struct key_writer *answer)
{
	if (!key_parse_boolean(key->value, agreed)) {
		key_write(answer, key->name, "Reject");
		return;
	}
	*agreed = *agreed && ours;
	key_write_boolean(answer, key->name, *agreed);
}

static void answer_key(struct target_negotiation *negotiation, const struct key_pair *key,
		       struct key_writer *answer)
{
	struct iscsi_parameters *agreed = &negotiation->agreed;
	const char *fixed = fixed_answer(key->name);
	uint32_t unused;

	if (fixed)
		key_write(answer, key->name, fixed);
	else if (!strcmp(key->name, "RDMAExtensions"))
		answer_both(key, true, &agreed->rdma_extensions, answer);
	else if (!strcmp(key->name, "ImmediateData"))
		answer_both(key, !negotiation->policy->no_immediate_data, &agreed->immediate_data,
			    answer);
	else if (!strcmp(key->name, "FirstBurstLength"))
		answer_lesser(key, SEGMENT_BYTES_LEAST, ISCSI_SEGMENT_BYTES,
			      &agreed->first_burst_bytes, answer);
	else if (!strcmp(key->name, "MaxBurstLength"))
		answer_lesser(key, SEGMENT_BYTES_LEAST, BURST_BYTES_MOST, &agreed->max_burst_bytes,
			      answer);
	else if (!strcmp(key->name, "TargetRecvDataSegmentLength"))
		answer_lesser(key, SEGMENT_BYTES_LEAST, ISCSI_SEGMENT_BYTES,
			      &agreed->receive_segment_bytes, answer);
	else if (!strcmp(key->name, "InitiatorRecvDataSegmentLength"))
		answer_lesser(key, 1, ISCSI_SEGMENT_BYTES, &agreed->send_segment_bytes, answer);
	else if (!strcmp(key->name, "MaxRecvDataSegmentLength"))
		key_write_number(answer, key->name, ISCSI_SEGMENT_BYTES);
	else if (!strcmp(key->name, "DefaultTime2Wait"))
		answer_lesser(key, 0, UINT32_MAX, &unused, answer);
	else if (!strcmp(key->name, "iSERHelloRequired"))
		key_parse_boolean(key->value, &agreed->hello_required);
	else if (!is_settled(key->name) && !key_is_refusal(key->value))
		key_write(answer, key->name, "NotUnderstood");
}

static void answer_keys(struct target_negotiation *negotiation, struct key_writer *answer)
{
	struct key_reader reader = key_reader_over(negotiation->text, negotiation->text_bytes);
	struct key_pair key;

	while (key_read(&reader, &key) > 0)
		answer_key(negotiation, &key, answer);
}

/* Returns true if the initiator must have a turn to answer before the login can end. */
static bool ask_for_hello(struct target_negotiation *negotiation, struct key_writer *answer)
{
	if (!negotiation->policy->ask_for_hello || negotiation->asked_for_hello ||
	    negotiation->stage != ISCSI_STAGE_OPERATIONAL || !negotiation->agreed.rdma_extensions)
		return false;
	negotiation->asked_for_hello = true;
	key_write_boolean(answer, "iSERHelloRequired", true);
	return !negotiation->agreed.hello_required;
}

static enum iscsi_login_status check_header(struct target_negotiation *negotiation,
					    const uint8_t *request, struct fault *fault)
{
	unsigned int current = bhs_current_stage(request), next = bhs_next_stage(request);

	if (!negotiation->rounds++) {
		memcpy(negotiation->port.isid, request + BHS_ISID, ISCSI_ISID_BYTES);
		negotiation->stage = current;
	}
	if (negotiation->rounds > ROUNDS_MAX)
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR, "it took over %d rounds",
			      ROUNDS_MAX);
	if (request[BHS_VERSION_MIN])
		return REFUSE(fault, ISCSI_LOGIN_UNSUPPORTED_VERSION, "it needs iSCSI version %u",
			      request[BHS_VERSION_MIN]);
	if (get_be16(request + BHS_TSIH))
		return REFUSE(fault, ISCSI_LOGIN_NO_SUCH_SESSION,
			      "it tried to join a session, and each has one connection");
	if (current != negotiation->stage || current > ISCSI_STAGE_OPERATIONAL ||
	    (request[BHS_FLAGS] & ISCSI_LOGIN_TRANSIT &&
	     (request[BHS_FLAGS] & ISCSI_CONTINUE || next <= current || next == 2)))
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR, "its stages are out of order");
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status take_text(struct target_negotiation *negotiation, bool wants_transit,
					 unsigned int next, struct key_writer *answer,
					 struct fault *fault)
{
	enum iscsi_login_status status = ISCSI_LOGIN_SUCCESS;

	if (!keys_are_well_formed(negotiation->text, negotiation->text_bytes))
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR, "its keys are malformed");
	if (!negotiation->introduced)
		status = introduce(negotiation, answer, fault);
	if (!status)
		status = authenticate(negotiation, answer, fault);
	if (status)
		return status;
	if (negotiation->authentication != AUTHENTICATION_DONE &&
	    negotiation->stage != ISCSI_STAGE_SECURITY)
		return REFUSE(fault, ISCSI_LOGIN_AUTHENTICATION_FAILED,
			      "it skipped the security stage, and this target requires CHAP");
	answer_keys(negotiation, answer);
	if (!ask_for_hello(negotiation, answer) && wants_transit &&
	    negotiation->authentication == AUTHENTICATION_DONE)
		negotiation->stage = next;
	if (answer->overflowed)
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR, "it sent too many keys");
	if (negotiation->stage == ISCSI_STAGE_FULL_FEATURE && !negotiation->is_discovery &&
	    !negotiation->agreed.rdma_extensions)
		return REFUSE(
			fault, ISCSI_LOGIN_MISSING_PARAMETER,
			"it did not offer RDMAExtensions=Yes, and this target speaks only iSER");
	return ISCSI_LOGIN_SUCCESS;
}

static enum iscsi_login_status take_request(struct target_negotiation *negotiation,
					    const uint8_t *request, const void *data,
					    uint32_t data_bytes, struct key_writer *answer,
					    struct fault *fault)
{
	enum iscsi_login_status status = check_header(negotiation, request, fault);

	if (status)
		return status;
	if (data_bytes > sizeof(negotiation->text) - negotiation->text_bytes)
		return REFUSE(fault, ISCSI_LOGIN_INITIATOR_ERROR, "its keys take over %zu bytes",
			      sizeof(negotiation->text));
	memcpy(negotiation->text + negotiation->text_bytes, data, data_bytes);
	negotiation->text_bytes += data_bytes;
	if (request[BHS_FLAGS] & ISCSI_CONTINUE)
		return ISCSI_LOGIN_SUCCESS;
	status = take_text(negotiation, request[BHS_FLAGS] & ISCSI_LOGIN_TRANSIT,
			   bhs_next_stage(request), answer, fault);
	explicit_bzero(negotiation->text, negotiation->text_bytes);
	negotiation->text_bytes = 0;
	return status;
}

enum target_negotiation_outcome target_negotiation_step(struct target_negotiation *negotiation,
							const uint8_t request[ISCSI_BHS_BYTES],
							const void *data, uint32_t data_bytes,
							uint8_t response[ISCSI_BHS_BYTES],
							struct key_writer *answer,
							struct fault *fault)
{
	enum iscsi_login_status status =
		take_request(negotiation, request, data, data_bytes, answer, fault);

	bhs_init(response, ISCSI_OP_LOGIN_RESPONSE,
		 status ? 0 : iscsi_login_flags(bhs_current_stage(request), negotiation->stage),
		 bhs_itt(request));
	memcpy(response + BHS_ISID, request + BHS_ISID, ISCSI_ISID_BYTES);
	put_be16(response + BHS_LOGIN_STATUS, status);
	if (status) {
		answer->length = 0;
		return NEGOTIATION_REFUSED;
	}
	return negotiation->stage == ISCSI_STAGE_FULL_FEATURE ? NEGOTIATION_COMPLETE
							      : NEGOTIATION_CONTINUES;
}
