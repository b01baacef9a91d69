/* A provider that records what the datamover asks of it, and an owner that records its events. */
#pragma once

#include "iser/initiator.h"

#define SCRIPT_RECEIVES_MAX 256
#define SCRIPT_EVENTS_MAX 4096
#define SCRIPT_KEY(slot) (0xabcd0000U + (slot))
#define SCRIPT_ADDRESS UINT64_C(0x0102030405060708)

struct script {
	struct provider provider;
	struct provider_domain domain;
	struct endpoint endpoint;
	struct endpoint_config config;
	struct datamover *datamover;

	/* Exposing and revoking each post a request, as windows do. */
	bool windows;
	uint8_t *receives[SCRIPT_RECEIVES_MAX];
	uint32_t receives_posted;
	uint32_t receives_used;
	struct endpoint_send last_send;
	enum remote_access last_access;
	unsigned int exposures;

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

/* A message from the target, in the next posted receive. */
void script_receive(const void *bytes, uint32_t length, bool invalidated);
/* The same, for a PDU with no data. */
void script_receive_pdu(uint8_t opcode, uint32_t itt, bool invalidated);
void script_complete_through(uint64_t request);
