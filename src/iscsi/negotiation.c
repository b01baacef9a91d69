/* The initiator's operational keys (RFC 7143, section 13, and RFC 7145, section 6). */
#include "negotiation.h"

#include "base/list.h"
#include "iscsi/session.h"

#define SEGMENT ISCSI_SEGMENT_BYTES
#define LENGTH_LEAST 512U
#define LENGTH_MOST ISCSI_SEGMENT_BYTES_MAX
#define TCP_SEGMENT (1U << 20)
#define TCP_FIRST_BURST (256U << 10)
#define TCP_MAX_BURST (8U << 20)

enum key_rule { RULE_AND, RULE_OR, RULE_MINIMUM, RULE_MAXIMUM, RULE_DECLARED, RULE_DIGEST };

/* The sessions in which a key is offered. In the others it is only ever answered. */
enum key_use {
	IN_ISER = 1 << 0,
	IN_TCP = 1 << 1,
	IN_DISCOVERY = 1 << 2,
	IN_PLAIN = 1 << 3,
	IN_NORMAL = IN_ISER | IN_TCP,
	IN_ALL = IN_NORMAL | IN_DISCOVERY,
};

/*
 * @unanswered is the result when the target says nothing or refuses the key: the standard's
 * default, unless something else is safe whatever the target believes.
 */
static const struct key_definition {
	const char *name;
	enum key_rule rule;
	unsigned int use;
	uint32_t ours, unanswered, least, most;
} definitions[KEY_COUNT] = {
	[KEY_HEADER_DIGEST] = { "HeaderDigest", RULE_DIGEST, IN_ALL | IN_PLAIN, DIGEST_NONE, 0, 0,
				0 },
	[KEY_DATA_DIGEST] = { "DataDigest", RULE_DIGEST, IN_ALL | IN_PLAIN, DIGEST_NONE, 0, 0, 0 },
	[KEY_RDMA_EXTENSIONS] = { "RDMAExtensions", RULE_AND, IN_ISER | IN_DISCOVERY, 1, 0, 0, 0 },
	[KEY_INITIATOR_SEGMENT] = { "InitiatorRecvDataSegmentLength", RULE_MINIMUM,
				    IN_ISER | IN_DISCOVERY, SEGMENT, SEGMENT, LENGTH_LEAST,
				    LENGTH_MOST },
	[KEY_TARGET_SEGMENT] = { "TargetRecvDataSegmentLength", RULE_MINIMUM,
				 IN_ISER | IN_DISCOVERY, SEGMENT, SEGMENT, LENGTH_LEAST,
				 LENGTH_MOST },
	[KEY_MAX_SEGMENT] = { "MaxRecvDataSegmentLength", RULE_DECLARED,
			      IN_TCP | IN_DISCOVERY | IN_PLAIN, SEGMENT, SEGMENT, LENGTH_LEAST,
			      LENGTH_MOST },
	[KEY_IMMEDIATE_DATA] = { "ImmediateData", RULE_AND, IN_NORMAL, 1, 0, 0, 0 },
	[KEY_INITIAL_R2T] = { "InitialR2T", RULE_OR, IN_NORMAL, 1, 1, 0, 0 },
	[KEY_FIRST_BURST] = { "FirstBurstLength", RULE_MINIMUM, IN_NORMAL, SEGMENT, SEGMENT,
			      LENGTH_LEAST, LENGTH_MOST },
	[KEY_MAX_BURST] = { "MaxBurstLength", RULE_MINIMUM, IN_NORMAL, 262144, 262144, LENGTH_LEAST,
			    LENGTH_MOST },
	[KEY_MAX_CONNECTIONS] = { "MaxConnections", RULE_MINIMUM, IN_NORMAL, 1, 1, 1, UINT16_MAX },
	[KEY_OUTSTANDING_R2T] = { "MaxOutstandingR2T", RULE_MINIMUM, IN_NORMAL, 1, 1, 1,
				  UINT16_MAX },
	[KEY_PDU_IN_ORDER] = { "DataPDUInOrder", RULE_OR, IN_NORMAL, 1, 1, 0, 0 },
	[KEY_SEQUENCE_IN_ORDER] = { "DataSequenceInOrder", RULE_OR, IN_NORMAL, 1, 1, 0, 0 },
	[KEY_RECOVERY_LEVEL] = { "ErrorRecoveryLevel", RULE_MINIMUM, IN_ALL, 0, 0, 0, 2 },
	[KEY_TIME_TO_WAIT] = { "DefaultTime2Wait", RULE_MAXIMUM, IN_ALL, 0, 2, 0, 3600 },
	[KEY_TIME_TO_RETAIN] = { "DefaultTime2Retain", RULE_MINIMUM, IN_ALL, 0, 0, 0, 3600 },
	[KEY_HELLO_REQUIRED] = { "iSERHelloRequired", RULE_OR, 0, 0, 0, 0, 0 },
	[KEY_IF_MARKER] = { "IFMarker", RULE_AND, 0, 0, 0, 0, 0 },
	[KEY_OF_MARKER] = { "OFMarker", RULE_AND, 0, 0, 0, 0, 0 },
};

static const char *const digest_offers[] = {
	[DIGEST_PREFER_NONE] = "None,CRC32C",
	[DIGEST_NONE] = "None",
	[DIGEST_CRC32C] = "CRC32C",
};

static bool is_discovery(const struct iscsi_settings *settings)
{
	return settings->target_name[0] == '\0';
}

static uint32_t digest_offer(enum digest_choice choice, bool is_plain)
{
	return is_plain && choice == DIGEST_PREFER_NONE ? DIGEST_NONE : choice;
}

void negotiation_init(struct negotiation *negotiation, const struct iscsi_settings *settings,
		      bool is_plain)
{
	struct key_state *keys = negotiation->keys;

	negotiation->settings = settings;
	negotiation->is_plain = is_plain;
	negotiation->group_tag = -1;
	for (size_t key = 0; key < KEY_COUNT; key++)
		keys[key] = (struct key_state){ .ours = definitions[key].ours,
						.result = definitions[key].unanswered };
	if (settings->transport != TRANSPORT_TCP)
		return;
	keys[KEY_HEADER_DIGEST].ours = digest_offer(settings->header_digest, is_plain);
	keys[KEY_DATA_DIGEST].ours = digest_offer(settings->data_digest, is_plain);
	keys[KEY_RDMA_EXTENSIONS].ours = false;
	if (is_plain)
		return;
	keys[KEY_FIRST_BURST].ours = TCP_FIRST_BURST;
	keys[KEY_MAX_BURST].ours = TCP_MAX_BURST;
	if (!is_discovery(settings))
		keys[KEY_MAX_SEGMENT].ours = TCP_SEGMENT;
}

static void send_key(struct negotiation *negotiation, size_t key, uint32_t value,
		     struct key_writer *request)
{
	const struct key_definition *definition = &definitions[key];

	negotiation->keys[key].was_sent = true;
	if (definition->rule == RULE_DIGEST)
		key_write(request, definition->name, digest_offers[value]);
	else if (definition->rule == RULE_AND || definition->rule == RULE_OR)
		key_write_boolean(request, definition->name, value);
	else
		key_write_number(request, definition->name, value);
}

void negotiation_offer(struct negotiation *negotiation, struct key_writer *request)
{
	const struct iscsi_settings *settings = negotiation->settings;
	unsigned int session =
		(unsigned int)((settings->transport == TRANSPORT_ISER ? IN_ISER : IN_TCP) |
			       (is_discovery(settings) ? IN_DISCOVERY : 0) |
			       (negotiation->is_plain ? IN_PLAIN : 0));

	for (size_t key = 0; key < KEY_COUNT; key++)
		if ((definitions[key].use & session) == session && !negotiation->keys[key].was_sent)
			send_key(negotiation, key, negotiation->keys[key].ours, request);
}

static bool resolve_digest(const char *value, struct key_state *state)
{
	static const char *const digests[] = { "None", "CRC32C" };
	size_t allowed = state->ours == DIGEST_NONE ? 1 : 2;
	size_t first = state->ours == DIGEST_CRC32C && key_list_has(value, "CRC32C");
	int index = key_list_choose(value, digests + first, allowed - first);

	if (index < 0)
		return false;
	state->result = first + (size_t)index == 1 ? DIGEST_CRC32C : DIGEST_NONE;
	return true;
}

/* Applying the rule to an answer too means that a target can never raise one of our limits. */
static bool resolve(const struct key_definition *definition, const char *value,
		    struct key_state *state)
{
	uint32_t number;
	bool yes;

	if (definition->rule == RULE_DIGEST)
		return resolve_digest(value, state);
	if (definition->rule == RULE_AND || definition->rule == RULE_OR) {
		if (!key_parse_boolean(value, &yes))
			return false;
		state->result =
			definition->rule == RULE_AND ? state->ours && yes : state->ours || yes;
		return true;
	}
	if (!key_parse_number(value, definition->least, definition->most, &number))
		return false;
	if (definition->rule == RULE_MINIMUM)
		number = MIN(number, state->ours);
	else if (definition->rule == RULE_MAXIMUM)
		number = MAX(number, state->ours);
	state->result = number;
	return true;
}

static void receive_other_key(struct negotiation *negotiation, const struct key_pair *pair,
			      struct key_writer *request)
{
	static const char declarations[] =
		"TargetAlias,TargetAddress,TargetName,MaxOutstandingUnexpectedPDUs,MaxAHSLength";
	uint32_t tag;

	if (strcmp(pair->name, "TargetPortalGroupTag") == 0) {
		if (key_parse_number(pair->value, 0, UINT16_MAX, &tag))
			negotiation->group_tag = (int32_t)tag;
	} else if (key_list_has("IFMarkInt,OFMarkInt", pair->name)) {
		key_write(request, pair->name, "Reject"); /* RFC 7143, section 13.25 */
	} else if (!key_list_has(declarations, pair->name)) {
		key_write(request, pair->name, "NotUnderstood");
	}
}

int negotiation_receive(struct negotiation *negotiation, const struct key_pair *pair,
			struct key_writer *request, struct fault *fault)
{
	size_t key = 0;

	if (key_is_refusal(pair->value))
		return 0;
	while (key < KEY_COUNT && strcmp(definitions[key].name, pair->name) != 0)
		key++;
	if (key == KEY_COUNT) {
		receive_other_key(negotiation, pair, request);
		return 0;
	}

	struct key_state *state = &negotiation->keys[key];
	if (!resolve(&definitions[key], pair->value, state))
		return iscsi_protocol_fault(fault, "%s=%.64s is not a possible value", pair->name,
					    pair->value);
	if (!state->was_sent)
		send_key(negotiation, key,
			 definitions[key].rule == RULE_DECLARED ? state->ours : state->result,
			 request);
	return 0;
}

static int check_digest(const struct key_state *state, const char *part, struct fault *fault)
{
	if (state->ours != DIGEST_CRC32C || state->result == DIGEST_CRC32C)
		return 0;
	return fault_set(fault, FAULT_USAGE,
			 "the target will not use a %s digest; switch CRC32C on there, or leave "
			 "%s_digest=crc32c out of the URL",
			 part, part);
}

int negotiation_finish(const struct negotiation *negotiation, struct iscsi_parameters *parameters,
		       struct fault *fault)
{
	const struct key_state *keys = negotiation->keys;
	bool is_iser = negotiation->settings->transport == TRANSPORT_ISER;

	/* LIO and tgt answer No in discovery, and carry on in iSER all the same. */
	if (is_iser && !keys[KEY_RDMA_EXTENSIONS].result && !is_discovery(negotiation->settings))
		return fault_set(fault, FAULT_UNREACHABLE,
				 "iSER is switched off for this target (it did not agree to "
				 "RDMAExtensions); enable iSER on its portal, or use an iscsi:// "
				 "URL for TCP");
	*parameters = (struct iscsi_parameters){
		.rdma_extensions = keys[KEY_RDMA_EXTENSIONS].result,
		.hello_required = is_iser && keys[KEY_HELLO_REQUIRED].result,
		.immediate_data = keys[KEY_IMMEDIATE_DATA].result,
		.initial_r2t = keys[KEY_INITIAL_R2T].result,
		.header_digest = keys[KEY_HEADER_DIGEST].result == DIGEST_CRC32C,
		.data_digest = keys[KEY_DATA_DIGEST].result == DIGEST_CRC32C,
		.first_burst_bytes = MIN(keys[KEY_FIRST_BURST].result, keys[KEY_MAX_BURST].result),
		.max_burst_bytes = keys[KEY_MAX_BURST].result,
		.send_segment_bytes = keys[is_iser ? KEY_TARGET_SEGMENT : KEY_MAX_SEGMENT].result,
		.receive_segment_bytes = keys[KEY_MAX_SEGMENT].ours,
		.group_tag = negotiation->group_tag,
	};
	int error = check_digest(&keys[KEY_HEADER_DIGEST], "header", fault);
	return error ? error : check_digest(&keys[KEY_DATA_DIGEST], "data", fault);
}
