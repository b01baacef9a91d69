/* One logical unit's persistent reservations (SPC-4, section 5.13). They live in memory only. */
#pragma once

#include "admission.h"
#include "base/list.h"

#define REGISTRATIONS_MAX 256U

struct registration {
	struct list node;
	struct initiator_port port;
	uint64_t key;
};

struct reservations {
	struct list registrations;
	unsigned int count;
	uint32_t generation;
	uint8_t type;		     /* 0 while nothing is reserved */
	struct registration *holder; /* NULL too when all registrants hold it */
};

void reservations_init(struct reservations *reservations);
void reservations_clear(struct reservations *reservations);

bool reservations_allow(const struct reservations *reservations, const struct initiator_port *port,
			bool writes);
