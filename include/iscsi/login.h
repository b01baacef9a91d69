/* The initiator's side of one login (RFC 7143, section 6.3): a request for each response. */
#pragma once

#include "base/fault.h"
#include "iscsi/chap.h"
#include "iscsi/session.h"

#define LOGIN_ROUNDS_MAX 16
#define LOGIN_TEXT_BYTES_MAX 16384U /* of one response, over all of its PDUs */

struct login;

struct login_config {
	const struct iscsi_settings *settings; /* outlives the login */
	struct iscsi_sequence *sequence;       /* likewise; the login sets it up */
	uint8_t isid[ISCSI_ISID_BYTES];
	uint32_t itt;
	bool offer_only_md5;
	/*
	 * Without credentials, offer CHAP all the same, to hear whether the target wants it.
	 * Over TCP, also offer no operational key that we can do without.
	 */
	bool is_last_try;
	uint8_t random[1 + CHAP_DIGEST_BYTES_MAX]; /* for mutual CHAP's identifier and challenge */
};

struct login_request {
	uint8_t bhs[ISCSI_BHS_BYTES];
	char text[ISCSI_SEGMENT_BYTES];
};

enum login_outcome {
	LOGIN_CONTINUES, /* send login_request() */
	LOGIN_COMPLETE,
	LOGIN_REDIRECTED,
	/* These three come with a fault. */
	LOGIN_FAILED,
	LOGIN_WORTH_RETRYING,
	LOGIN_WORTH_RETRYING_WITH_MD5,
};

/* Whether these settings could ever log in. */
int login_check_settings(const struct iscsi_settings *settings, struct fault *fault);

/* Makes the first request. Returns NULL if there is no memory. */
struct login *login_new(const struct login_config *config);
/* Wipes it too. Accepts NULL. */
void login_free(struct login *login);

const struct login_request *login_request(const struct login *login);

/* Not after any outcome but LOGIN_CONTINUES. */
enum login_outcome login_receive(struct login *login, const uint8_t bhs[ISCSI_BHS_BYTES],
				 const uint8_t *data, uint32_t data_bytes, struct fault *fault);

/* Some targets refuse a login by hanging up. Adds what the moment suggests to @fault. */
void login_explain_hangup(const struct login *login, struct fault *fault);

/* After LOGIN_COMPLETE. */
const struct iscsi_parameters *login_parameters(const struct login *login);
/* After LOGIN_REDIRECTED: the TargetAddress value, unchecked. */
const char *login_redirection(const struct login *login);
