/* One logical unit's persistent reservations (SPC-4, section 5.13). */
#pragma once

#include "negotiation.h"

#define REGISTRATIONS_MAX 256U

enum reservation_type {
	WRITE_EXCLUSIVE = 1,
	EXCLUSIVE_ACCESS = 3,
	WRITE_EXCLUSIVE_REGISTRANTS = 5,
	EXCLUSIVE_ACCESS_REGISTRANTS = 6,
	WRITE_EXCLUSIVE_ALL = 7,
	EXCLUSIVE_ACCESS_ALL = 8,
};

struct registration {
	struct initiator_port port;
	uint64_t key;
	bool is_holder; /* of the reservation, alone or as one of all registrants */
};

/* All zero is none. */
struct reservations {
	struct registration *registrations; /* oldest first */
	unsigned int count;
	uint32_t generation;
	uint8_t type; /* 0 while nothing is reserved */
	bool aptpl;   /* they persist through power loss, so they are stored */
};

void reservations_free(struct reservations *reservations);

bool reservations_type_is_valid(unsigned int type);
bool reservations_are_held_by_all(const struct reservations *reservations);
/* NULL if there is none. */
struct registration *reservations_find(const struct reservations *reservations,
				       const struct initiator_port *port);
/* NULL if nothing is reserved, or all registrants hold it. */
const struct registration *reservations_sole_holder(const struct reservations *reservations);
bool reservations_allow_registrants(const struct reservations *reservations);
bool reservations_allow(const struct reservations *reservations, const struct initiator_port *port,
			bool writes);
/* In all that is stored, which leaves out the generation. */
bool reservations_equal(const struct reservations *a, const struct reservations *b);
