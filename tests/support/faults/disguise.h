/* Makes a real target look like a plainer one, by changing the iSCSI PDUs that pass the relay. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The initiator puts a command's slot in the low bits of its tag. */
#define DISGUISE_SLOTS 256

/* For each connection: what is to become of the answers that are awaited. */
struct disguise {
	_Atomic uint8_t changes[DISGUISE_SLOTS];
};

/* Returns false for an order that is not one of those in disguise.c. */
bool disguise_obey(const char *order, const char *argument);
void disguise_command(struct disguise *disguise, uint8_t *pdu);
/* Takes any PDU from the target. Returns true if it has become a deferred error. */
bool disguise_answer(struct disguise *disguise, uint8_t *pdu);
