/* The initiator's security stage (RFC 7143, section 12). */
#include "authentication.h"

/* tgt takes the first that it knows, and its 7 is SHA-1, so SHA-256 must come after MD5. */
#define EVERY_ALGORITHM "8,6,5,7"
#define NO_ALGORITHM "0"

static bool is_set(const struct chap_credentials *credentials)
{
	return credentials->user[0] != '\0';
}

static bool is_mutual(const struct authentication *authentication)
{
	return is_set(&authentication->config->settings->target_chap);
}

int login_check_settings(const struct iscsi_settings *settings, struct fault *fault)
{
	if (!is_set(&settings->target_chap))
		return 0;
	if (!is_set(&settings->chap))
		return fault_set(
			fault, FAULT_USAGE,
			"mutual CHAP needs credentials for both ends; give --chap-user and "
			"--chap-secret-file too");
	/* RFC 7143, section 9.2.1: an impostor could have us answer our own challenge. */
	if (strcmp(settings->chap.secret, settings->target_chap.secret) == 0)
		return fault_set(fault, FAULT_USAGE,
				 "mutual CHAP proves nothing with one secret for both directions; "
				 "give the target a secret of its own");
	return 0;
}

void authentication_start(struct authentication *authentication, const struct login_config *config,
			  struct key_writer *request)
{
	const char *methods = is_set(&config->settings->chap) ? "CHAP,None"
			      : config->is_last_try	      ? "None,CHAP"
							      : "None";

	authentication->config = config;
	authentication->step = AUTHENTICATION_SENT_METHODS;
	key_write(request, "AuthMethod", is_mutual(authentication) ? "CHAP" : methods);
}

bool authentication_owns_key(const char *name)
{
	return key_list_has("AuthMethod,CHAP_A,CHAP_I,CHAP_C,CHAP_N,CHAP_R", name);
}

static int explain_wrong_secret(const struct authentication *authentication, struct fault *fault)
{
	int error = fault_set(fault, FAULT_AUTHENTICATION,
			      "the target refused the CHAP user '%s' or its secret; check "
			      "--chap-user and --chap-secret-file against the target's settings",
			      authentication->config->settings->chap.user);

	if (is_mutual(authentication))
		fault_append(fault, ", and that the target has credentials for mutual CHAP");
	if (authentication->algorithm == CHAP_SHA256)
		fault_append(fault, " (tgt mistakes SHA-256 for SHA-1: with tgt use auth=md5)");
	return error;
}

static int explain_missing_proof(struct fault *fault)
{
	return fault_set(fault, FAULT_AUTHENTICATION,
			 "the target did not prove who it is; set mutual CHAP up on the target, or "
			 "leave --target-chap-user out");
}

int authentication_explain_refusal(const struct authentication *authentication, struct fault *fault)
{
	if (!is_set(&authentication->config->settings->chap))
		return fault_set(fault, FAULT_AUTHENTICATION,
				 "the target requires CHAP authentication; give --chap-user and "
				 "--chap-secret-file");
	switch (authentication->step) {
	case AUTHENTICATION_SENT_METHODS:
		if (is_mutual(authentication))
			return explain_missing_proof(fault);
		return fault_set(fault, FAULT_AUTHENTICATION,
				 "the target will not authenticate us by CHAP; give this initiator "
				 "a CHAP account on the target");
	case AUTHENTICATION_SENT_ALGORITHMS:
		return fault_set(
			fault, FAULT_AUTHENTICATION,
			"the target has no CHAP account for this initiator, or none of the "
			"hashes that we offered; check its CHAP settings, and any auth= in "
			"the URL");
	case AUTHENTICATION_SENT_RESPONSE:
	case AUTHENTICATION_DONE:
		break;
	}
	return explain_wrong_secret(authentication, fault);
}

static enum chap_algorithm only_algorithm(const struct login_config *config)
{
	return config->offer_only_md5 ? CHAP_MD5 : config->settings->chap_algorithm;
}

static int receive_method(struct authentication *authentication, const char *method, bool leaving,
			  struct key_writer *request, struct fault *fault)
{
	const struct login_config *config = authentication->config;

	/* Where LIO asks for no authentication, it names our first method and moves on. */
	if (!method || strcmp(method, "None") == 0 || (leaving && strcmp(method, "CHAP") == 0)) {
		if (is_mutual(authentication))
			return explain_missing_proof(fault);
		authentication->step = AUTHENTICATION_DONE;
		return 0;
	}
	if (strcmp(method, "CHAP") != 0 ||
	    !(is_set(&config->settings->chap) || config->is_last_try))
		return authentication_explain_refusal(authentication, fault);
	/* A probe has the target end the login: if we did, LIO's iSER would take none for 15 s. */
	if (!is_set(&config->settings->chap))
		key_write(request, "CHAP_A", NO_ALGORITHM);
	else if (only_algorithm(config) == CHAP_ANY)
		key_write(request, "CHAP_A", EVERY_ALGORITHM);
	else
		key_write_number(request, "CHAP_A", only_algorithm(config));
	authentication->step = AUTHENTICATION_SENT_ALGORITHMS;
	return 0;
}

static int receive_challenge(struct authentication *authentication, const char *text, size_t bytes,
			     struct key_writer *request, struct fault *fault)
{
	const struct login_config *config = authentication->config;
	const char *chosen = keys_find(text, bytes, "CHAP_A");
	enum chap_algorithm algorithm = chosen ? chap_choose_algorithm(chosen) : CHAP_ANY;
	struct chap_challenge *ours = &authentication->challenge;
	struct chap_challenge theirs;

	if (!is_set(&config->settings->chap) || algorithm == CHAP_ANY ||
	    (only_algorithm(config) != CHAP_ANY && only_algorithm(config) != algorithm))
		return authentication_explain_refusal(authentication, fault);
	if (!chap_parse_challenge(keys_find(text, bytes, "CHAP_I"),
				  keys_find(text, bytes, "CHAP_C"), &theirs))
		return iscsi_protocol_fault(fault, "its CHAP challenge is missing or malformed");

	ours->identifier = config->random[0];
	ours->length = chap_digest_bytes(algorithm);
	memcpy(ours->bytes, config->random + 1, ours->length);
	if (is_mutual(authentication) && chap_is_reflection(ours, &theirs))
		return explain_missing_proof(fault);

	chap_write_response(request, algorithm, &config->settings->chap, &theirs);
	if (is_mutual(authentication))
		chap_write_challenge(request, ours);
	authentication->algorithm = algorithm;
	authentication->step = AUTHENTICATION_SENT_RESPONSE;
	return 0;
}

static int receive_proof(struct authentication *authentication, const char *text, size_t bytes,
			 struct fault *fault)
{
	const struct chap_credentials *expected = &authentication->config->settings->target_chap;
	const char *name = keys_find(text, bytes, "CHAP_N");
	const char *response = keys_find(text, bytes, "CHAP_R");

	if (!name || !response)
		return explain_missing_proof(fault);
	if (strcmp(name, expected->user) != 0)
		return fault_set(fault, FAULT_AUTHENTICATION,
				 "the target's CHAP name is '%.64s', not '%s'; check "
				 "--target-chap-user, and that this is the right target",
				 name, expected->user);
	if (!chap_verify(authentication->algorithm, expected, &authentication->challenge, name,
			 response))
		return fault_set(fault, FAULT_AUTHENTICATION,
				 "the target does not know the secret of '%s'; check "
				 "--target-chap-secret-file, and that this is the right target",
				 expected->user);
	return 0;
}

int authentication_receive(struct authentication *authentication, const char *text, size_t bytes,
			   bool leaving, struct key_writer *request, struct fault *fault)
{
	int error = 0;

	switch (authentication->step) {
	case AUTHENTICATION_SENT_METHODS:
		error = receive_method(authentication, keys_find(text, bytes, "AuthMethod"),
				       leaving, request, fault);
		break;
	case AUTHENTICATION_SENT_ALGORITHMS:
		error = receive_challenge(authentication, text, bytes, request, fault);
		break;
	case AUTHENTICATION_SENT_RESPONSE:
		if (is_mutual(authentication))
			error = receive_proof(authentication, text, bytes, fault);
		if (!error)
			authentication->step = AUTHENTICATION_DONE;
		break;
	case AUTHENTICATION_DONE:
		break;
	}
	if (error || !leaving || authentication->step == AUTHENTICATION_DONE)
		return error;
	return is_mutual(authentication)
		       ? explain_missing_proof(fault)
		       : iscsi_protocol_fault(fault, "it chose CHAP and then skipped it");
}
