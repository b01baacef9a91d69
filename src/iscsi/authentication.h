/* The initiator's security stage: no authentication, or one-way or mutual CHAP. */
#pragma once

#include "iscsi/login.h"

/* What we last sent, and so what the target's next response must answer. */
enum authentication_step {
	AUTHENTICATION_SENT_METHODS,
	AUTHENTICATION_SENT_ALGORITHMS,
	AUTHENTICATION_SENT_RESPONSE,
	AUTHENTICATION_DONE,
};

struct authentication {
	const struct login_config *config;
	enum authentication_step step;
	enum chap_algorithm algorithm;
	struct chap_challenge challenge; /* ours, in mutual CHAP */
};

void authentication_start(struct authentication *authentication, const struct login_config *config,
			  struct key_writer *request);

/* Takes the whole text of a response in the security stage, which the target may be @leaving. */
int authentication_receive(struct authentication *authentication, const char *text, size_t bytes,
			   bool leaving, struct key_writer *request, struct fault *fault);

bool authentication_owns_key(const char *name);

/* Why the target would refuse us at this step. */
int authentication_explain_refusal(const struct authentication *authentication,
				   struct fault *fault);
