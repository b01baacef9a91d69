/* The stages of the initiator's login, and the framing of its requests and responses. */
#include "iscsi/login.h"

#include <stdlib.h>

#include "authentication.h"
#include "base/log.h"
#include "login_status.h"
#include "negotiation.h"

#define FIRST_CMD_SN 1
#define STATUS_CLASS(status) ((status) >> 8)

struct login {
	struct login_config config;
	enum iscsi_stage stage;
	unsigned int responses;
	struct authentication authentication;
	struct negotiation negotiation;
	struct iscsi_parameters parameters;
	const char *redirection;
	struct login_request request;
	struct key_writer writer;
	uint32_t text_bytes;
	char text[LOGIN_TEXT_BYTES_MAX];
};

static enum iscsi_stage wanted_stage(const struct login *login)
{
	if (login->stage == ISCSI_STAGE_OPERATIONAL)
		return ISCSI_STAGE_FULL_FEATURE;
	return login->authentication.step == AUTHENTICATION_SENT_ALGORITHMS
		       ? ISCSI_STAGE_SECURITY
		       : ISCSI_STAGE_OPERATIONAL;
}

static void start_request(struct login *login)
{
	explicit_bzero(login->request.text, login->writer.length);
	login->writer = (struct key_writer){ .text = login->request.text,
					     .capacity = sizeof(login->request.text) };
}

static enum login_outcome finish_request(struct login *login, enum iscsi_stage next)
{
	uint8_t *bhs = login->request.bhs;

	session_encode_immediate(bhs, login->config.sequence, ISCSI_OP_LOGIN_REQUEST,
				 iscsi_login_flags(login->stage, next), login->config.itt);
	bhs_set_data_bytes(bhs, (uint32_t)login->writer.length);
	memcpy(bhs + BHS_ISID, login->config.isid, ISCSI_ISID_BYTES);
	return LOGIN_CONTINUES;
}

struct login *login_new(const struct login_config *config)
{
	const struct iscsi_settings *settings = config->settings;
	struct login *login = calloc(1, sizeof(*login));

	if (!login)
		return NULL;
	login->config = *config;
	*config->sequence = (struct iscsi_sequence){ .cmd_sn = FIRST_CMD_SN };
	/* Over iSER the usual offer is as plain as can be. */
	negotiation_init(&login->negotiation, settings,
			 config->is_last_try && settings->transport == TRANSPORT_TCP);

	/* Even with nothing to prove: tgt ends an older session only on leaving this stage. */
	login->stage = ISCSI_STAGE_SECURITY;
	start_request(login);
	key_write(&login->writer, "InitiatorName", settings->initiator_name);
	if (settings->target_name[0])
		key_write(&login->writer, "TargetName", settings->target_name);
	key_write(&login->writer, "SessionType", settings->target_name[0] ? "Normal" : "Discovery");
	authentication_start(&login->authentication, &login->config, &login->writer);
	finish_request(login, wanted_stage(login));
	return login;
}

void login_free(struct login *login)
{
	if (login)
		explicit_bzero(login, sizeof(*login));
	free(login);
}

const struct login_request *login_request(const struct login *login)
{
	return &login->request;
}

const struct iscsi_parameters *login_parameters(const struct login *login)
{
	return &login->parameters;
}

const char *login_redirection(const struct login *login)
{
	return login->redirection;
}

static enum login_outcome broken(struct fault *fault, const char *detail)
{
	iscsi_protocol_fault(fault, "%s", detail);
	return LOGIN_FAILED;
}

static bool is_in_chap(const struct login *login)
{
	return login->authentication.step == AUTHENTICATION_SENT_ALGORITHMS ||
	       login->authentication.step == AUTHENTICATION_SENT_RESPONSE;
}

/* A target may be unable to read a list of hashes. */
static enum login_outcome failed_authentication(const struct login *login)
{
	bool offered_list = login->authentication.step == AUTHENTICATION_SENT_ALGORITHMS &&
			    login->config.settings->chap_algorithm == CHAP_ANY &&
			    !login->config.offer_only_md5;

	return offered_list ? LOGIN_WORTH_RETRYING_WITH_MD5 : LOGIN_FAILED;
}

/* For a failure that our operational keys may have caused. */
static enum login_outcome failed_offer(const struct login *login)
{
	return login->stage == ISCSI_STAGE_OPERATIONAL && !login->negotiation.is_plain &&
			       login->config.settings->transport == TRANSPORT_TCP
		       ? LOGIN_WORTH_RETRYING
		       : LOGIN_FAILED;
}

static enum login_outcome receive_refusal(struct login *login, unsigned int status,
					  struct fault *fault)
{
	const struct iscsi_settings *settings = login->config.settings;

	if (STATUS_CLASS(status) == STATUS_CLASS(ISCSI_LOGIN_MOVED_TEMPORARILY)) {
		login->redirection = keys_find(login->text, login->text_bytes, "TargetAddress");
		return login->redirection
			       ? LOGIN_REDIRECTED
			       : broken(fault, "it redirected us, but not to an address");
	}
	/* tgt's iSER blames us for a request that it reaps before its own last send. */
	bool may_be_race = status == ISCSI_LOGIN_INITIATOR_ERROR && login->responses > 1 &&
			   settings->transport == TRANSPORT_ISER;
	enum login_outcome outcome = LOGIN_FAILED;

	/* tgt has no better status for a hash that it lacks, or a digest of another length. */
	if (status == ISCSI_LOGIN_AUTHENTICATION_FAILED ||
	    (status == ISCSI_LOGIN_INITIATOR_ERROR && is_in_chap(login))) {
		authentication_explain_refusal(&login->authentication, fault);
		outcome = failed_authentication(login);
	} else {
		login_status_explain(status, settings, fault);
		if (status == ISCSI_LOGIN_INITIATOR_ERROR)
			outcome = failed_offer(login);
	}
	if (may_be_race || STATUS_CLASS(status) == STATUS_CLASS(ISCSI_LOGIN_TARGET_ERROR))
		return outcome == LOGIN_FAILED ? LOGIN_WORTH_RETRYING : outcome;
	return outcome;
}

void login_explain_hangup(const struct login *login, struct fault *fault)
{
	if (is_in_chap(login)) {
		authentication_explain_refusal(&login->authentication, fault);
		fault_prefix(fault, "the connection ended during CHAP, so it seems");
	} else {
		fault->kind = FAULT_UNREACHABLE;
		if (fault->detail == FAULT_PEER_CLOSED)
			fault->detail = FAULT_PEER_CLOSED_AT_LOGIN;
		fault_prefix(fault, "during login");
	}
}

/* Returns what is wrong with the header of a successful response, or NULL. */
static const char *find_header_error(const struct login *login, const uint8_t *bhs)
{
	if (bhs_itt(bhs) != login->config.itt)
		return "its login response has the wrong tag";
	if (bhs[BHS_VERSION_MIN] != 0)
		return "it chose a version that we did not offer";
	if (bhs_current_stage(bhs) != login->stage)
		return "its login response is for the wrong stage";
	if (!(bhs[BHS_FLAGS] & ISCSI_LOGIN_TRANSIT))
		return NULL;
	if (bhs[BHS_FLAGS] & ISCSI_CONTINUE)
		return "it left a login stage in the middle of its text";
	if (bhs_next_stage(bhs) != wanted_stage(login) || bhs_next_stage(bhs) == login->stage)
		return "it moved to a login stage that we did not ask for";
	return NULL;
}

static int negotiate(struct login *login, struct fault *fault)
{
	struct key_reader reader = key_reader_over(login->text, login->text_bytes);
	struct key_pair pair;
	int error = 0;

	while (!error && key_read(&reader, &pair) > 0)
		if (!authentication_owns_key(pair.name))
			error = negotiation_receive(&login->negotiation, &pair, &login->writer,
						    fault);
	return error;
}

static enum login_outcome complete(struct login *login, struct fault *fault)
{
	const char *target = login->config.settings->target_name;

	if (negotiation_finish(&login->negotiation, &login->parameters, fault) < 0)
		return LOGIN_FAILED;
	if (login->negotiation.is_plain && *target)
		log_warning(target,
			    "logged in only with the plainest offer, so this connection may "
			    "be slow; see the target's log for why it refused the others");
	return LOGIN_COMPLETE;
}

static enum login_outcome receive_text(struct login *login, bool leaving, struct fault *fault)
{
	if (!keys_are_well_formed(login->text, login->text_bytes))
		return broken(fault, "its login text is not a list of key=value pairs");
	if (login->stage == ISCSI_STAGE_SECURITY &&
	    authentication_receive(&login->authentication, login->text, login->text_bytes, leaving,
				   &login->writer, fault) < 0)
		return leaving ? LOGIN_FAILED : failed_authentication(login);
	if (negotiate(login, fault) < 0)
		return failed_offer(login);
	login->text_bytes = 0;

	if (leaving && login->stage == ISCSI_STAGE_OPERATIONAL)
		return complete(login, fault);
	if (leaving) {
		login->stage = ISCSI_STAGE_OPERATIONAL;
		negotiation_offer(&login->negotiation, &login->writer);
	}
	if (login->writer.overflowed)
		return broken(fault, "it proposed more keys than one request can answer");
	return finish_request(login, wanted_stage(login));
}

enum login_outcome login_receive(struct login *login, const uint8_t bhs[ISCSI_BHS_BYTES],
				 const uint8_t *data, uint32_t data_bytes, struct fault *fault)
{
	if (bhs_opcode(bhs) != ISCSI_OP_LOGIN_RESPONSE)
		return broken(fault, "it answered a login with another kind of PDU");
	if (++login->responses > LOGIN_ROUNDS_MAX)
		return broken(fault, "its login does not come to an end");
	if (data_bytes > sizeof(login->text) - login->text_bytes)
		return broken(fault, "its login text is longer than the limit of 16 KiB");
	if (data_bytes > 0)
		memcpy(login->text + login->text_bytes, data, data_bytes);
	login->text_bytes += data_bytes;

	/* First, because tgt's refusals fill in no other field. */
	unsigned int status = get_be16(bhs + BHS_LOGIN_STATUS);
	if (STATUS_CLASS(status) != STATUS_CLASS(ISCSI_LOGIN_SUCCESS))
		return receive_refusal(login, status, fault);
	const char *header_error = find_header_error(login, bhs);
	if (header_error)
		return broken(fault, header_error);

	login->config.sequence->exp_stat_sn = get_be32(bhs + BHS_STAT_SN) + 1;
	login->config.sequence->max_cmd_sn = get_be32(bhs + BHS_MAX_CMD_SN);
	start_request(login);
	if (bhs[BHS_FLAGS] & ISCSI_CONTINUE)
		return finish_request(login, login->stage);
	return receive_text(login, bhs[BHS_FLAGS] & ISCSI_LOGIN_TRANSIT, fault);
}
