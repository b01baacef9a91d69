/* The datamover on the fake provider, with a record of what it sends and of its events. */
#pragma once

#include "iser/initiator.h"
#include "tests/support/fake_provider.h"

#define SCRIPT_EVENTS_MAX 4096

struct script {
	struct fake_provider provider;
	struct fake_domain domain;
	struct fake_endpoint fake;
	struct datamover *datamover;
	struct endpoint_send last_send;

	/* A letter for each event: Connected, Enabled, Received, Failed, closeD. */
	char events[SCRIPT_EVENTS_MAX];
	unsigned int room_events;
	uint8_t last_bhs[ISCSI_BHS_BYTES];
	uint8_t last_data[ISCSI_SEGMENT_BYTES];
	uint32_t last_data_bytes;
	struct fault fault;
	void (*on_received)(void);
};

extern struct script script;

/* Leaves the datamover connected, and ready to log in. */
void script_connect(uint32_t depth, bool windows);
/* Goes on through a final Login Response, and forgets the events so far. */
void script_enable(struct iscsi_parameters parameters);
void script_close(void);

/* A PDU with no data, from the target. */
void script_receive_pdu(uint8_t opcode, uint32_t itt, bool invalidated);
