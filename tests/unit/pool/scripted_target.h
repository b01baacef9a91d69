/* A dialer, a datamover and a clock in the hands of a test, for one connection at a time. */
#pragma once

#include "iscsi/session.h"
#include "pool/connection.h"
#include "provider.h"
#include "tests/support/wire.h"

struct scripted_target {
	struct scheduler scheduler;
	struct dialer dialer;
	struct datamover datamover;
	struct datamover_config config;
	struct iscsi_settings settings;
	struct deferred work;

	/* The test may set these. */
	unsigned int route_count; /* 0: a lookup never ends */
	uint32_t command_room;
	bool has_control_room;
	uint64_t activity;
	uint32_t max_cmd_sn;
	struct provider_domain *domain; /* to have the real iSER datamover, on this provider */

	struct dialer_lookup *lookup;
	struct portal looked_up;
	enum { SCRIPT_IDLE, SCRIPT_OPEN, SCRIPT_CLOSING } state;
	bool owes_enabled;
	unsigned int opened;
	unsigned int sent_count;
	uint32_t sent_opcodes;	       /* a bit for each */
	uint8_t sent[ISCSI_BHS_BYTES]; /* the last PDU */
	uint8_t sent_text[ISCSI_SEGMENT_BYTES];
};

extern struct scripted_target script;

/* Starts afresh. The caller adds events to the result. */
struct connection_config script_reset(void);

/* Runs each timer at its deadline. */
void script_wait_ms(uint64_t ms);

void script_connect(void);
void script_hang_up(void);
void script_deliver(const uint8_t *bhs, const uint8_t *data, uint32_t data_bytes);

/* A response with this tag that opens the window up to @max_cmd_sn. */
void script_answer(uint32_t first_word, uint32_t itt, const uint8_t *data, uint32_t data_bytes);

/* Connects, and agrees to a login without authentication. */
void script_accept_login(void);
