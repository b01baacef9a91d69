/* The target's side of a login (RFC 7143, section 6.3, and RFC 7145, section 6). No I/O. */
#pragma once

#include "base/fault.h"
#include "iscsi/chap.h"
#include "iscsi/pdu.h"

/* Every portal is in one group, so a login through any of them reinstates a session. */
#define TARGET_GROUP_TAG 1U

/* Who may log in, and on what terms. */
struct target_policy {
	char target_name[ISCSI_NAME_SIZE];
	const char **allowed; /* initiator names; with none, anyone may */
	size_t allowed_count;
	struct chap_credentials chap;	     /* what initiators must know */
	struct chap_credentials target_chap; /* how we prove ourselves to them */
	bool no_immediate_data;
	bool ask_for_hello;
};

/* The initiator's end of a session, which reinstatement and reservations go by. */
struct initiator_port {
	char name[ISCSI_NAME_SIZE];
	uint8_t isid[ISCSI_ISID_BYTES];
};

enum authentication_step {
	AUTHENTICATION_METHOD,
	AUTHENTICATION_ALGORITHM,
	AUTHENTICATION_RESPONSE,
	AUTHENTICATION_DONE,
};

#define NEGOTIATION_RANDOM_BYTES (1 + CHAP_DIGEST_BYTES_MAX)

struct target_negotiation {
	const struct target_policy *policy;
	struct initiator_port port;
	bool is_discovery;
	struct iscsi_parameters agreed;
	/* The rest is private. */
	unsigned int rounds;
	unsigned int stage;
	bool introduced;
	bool asked_for_hello;
	enum authentication_step authentication;
	enum chap_algorithm algorithm;
	struct chap_challenge challenge;
	size_t text_bytes;
	char text[ISCSI_SEGMENT_BYTES]; /* a request that spans several PDUs */
};

enum target_negotiation_outcome {
	NEGOTIATION_CONTINUES,
	NEGOTIATION_COMPLETE,
	NEGOTIATION_REFUSED
};

void target_negotiation_init(struct target_negotiation *negotiation,
			     const struct target_policy *policy,
			     const uint8_t random[NEGOTIATION_RANDOM_BYTES]);

/*
 * Answers one Login Request. Fills all of @response but its TSIH, sequence numbers and data
 * length. A refusal has its reason in @fault, and ends the login.
 */
enum target_negotiation_outcome target_negotiation_step(struct target_negotiation *negotiation,
							const uint8_t request[ISCSI_BHS_BYTES],
							const void *data, uint32_t data_bytes,
							uint8_t response[ISCSI_BHS_BYTES],
							struct key_writer *answer,
							struct fault *fault);

bool target_policy_allows(const struct target_policy *policy, const char *initiator_name);
bool initiator_port_equal(const struct initiator_port *a, const struct initiator_port *b);
