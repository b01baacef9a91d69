/* The initiator's operational keys: what it offers, how it answers, and what results. */
#pragma once

#include "base/fault.h"
#include "iscsi/keys.h"
#include "iscsi/settings.h"

/* In the order in which they are offered. */
enum operational_key {
	KEY_HEADER_DIGEST,
	KEY_DATA_DIGEST,
	KEY_RDMA_EXTENSIONS,
	KEY_INITIATOR_SEGMENT,
	KEY_TARGET_SEGMENT,
	KEY_MAX_SEGMENT,
	KEY_IMMEDIATE_DATA,
	KEY_INITIAL_R2T,
	KEY_FIRST_BURST,
	KEY_MAX_BURST,
	KEY_MAX_CONNECTIONS,
	KEY_OUTSTANDING_R2T,
	KEY_PDU_IN_ORDER,
	KEY_SEQUENCE_IN_ORDER,
	KEY_RECOVERY_LEVEL,
	KEY_TIME_TO_WAIT,
	KEY_TIME_TO_RETAIN,
	KEY_HELLO_REQUIRED,
	KEY_IF_MARKER,
	KEY_OF_MARKER,
	KEY_COUNT,
};

struct negotiation {
	const struct iscsi_settings *settings;
	bool is_plain;
	int32_t group_tag;
	struct key_state {
		uint32_t ours;
		uint32_t result;
		bool was_sent;
	} keys[KEY_COUNT];
};

/* A plain offer, which is for TCP, leaves all that the settings do not demand at its default. */
void negotiation_init(struct negotiation *negotiation, const struct iscsi_settings *settings,
		      bool is_plain);
void negotiation_offer(struct negotiation *negotiation, struct key_writer *request);

/* Takes an answer, a declaration or a proposal. What it calls for goes into @request. */
int negotiation_receive(struct negotiation *negotiation, const struct key_pair *pair,
			struct key_writer *request, struct fault *fault);

/* Fails if what was agreed is not what the settings need. */
int negotiation_finish(const struct negotiation *negotiation, struct iscsi_parameters *parameters,
		       struct fault *fault);
