/* Who holds a reserved unit, and who may use it. */
#include "reservation.h"

#include <stdlib.h>

void reservations_free(struct reservations *reservations)
{
	free(reservations->registrations);
	*reservations = (struct reservations){ 0 };
}

bool reservations_type_is_valid(unsigned int type)
{
	return type == WRITE_EXCLUSIVE || type == EXCLUSIVE_ACCESS ||
	       (type >= WRITE_EXCLUSIVE_REGISTRANTS && type <= EXCLUSIVE_ACCESS_ALL);
}

bool reservations_are_held_by_all(const struct reservations *reservations)
{
	return reservations->type >= WRITE_EXCLUSIVE_ALL;
}

struct registration *reservations_find(const struct reservations *reservations,
				       const struct initiator_port *port)
{
	for (unsigned int i = 0; i < reservations->count; i++) {
		if (initiator_port_equal(&reservations->registrations[i].port, port))
			return &reservations->registrations[i];
	}
	return NULL;
}

const struct registration *reservations_sole_holder(const struct reservations *reservations)
{
	if (reservations_are_held_by_all(reservations))
		return NULL;
	for (unsigned int i = 0; i < reservations->count; i++) {
		if (reservations->registrations[i].is_holder)
			return &reservations->registrations[i];
	}
	return NULL;
}

bool reservations_allow_registrants(const struct reservations *reservations)
{
	return reservations->type >= WRITE_EXCLUSIVE_REGISTRANTS;
}

bool reservations_allow(const struct reservations *reservations, const struct initiator_port *port,
			bool writes)
{
	uint8_t type = reservations->type;
	const struct registration *registration;

	if (!type || (!writes && (type == WRITE_EXCLUSIVE || type == WRITE_EXCLUSIVE_REGISTRANTS ||
				  type == WRITE_EXCLUSIVE_ALL)))
		return true;
	registration = reservations_find(reservations, port);
	return registration &&
	       (reservations_allow_registrants(reservations) || registration->is_holder);
}

bool reservations_equal(const struct reservations *a, const struct reservations *b)
{
	if (a->count != b->count || a->type != b->type || a->aptpl != b->aptpl)
		return false;
	for (unsigned int i = 0; i < a->count; i++) {
		const struct registration *ours = &a->registrations[i],
					  *theirs = &b->registrations[i];

		if (ours->key != theirs->key || ours->is_holder != theirs->is_holder ||
		    !initiator_port_equal(&ours->port, &theirs->port))
			return false;
	}
	return true;
}
