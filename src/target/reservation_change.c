/*
 * PERSISTENT RESERVE OUT. A change is worked out on a copy, stored if APTPL asks for that, and only
 * then put in force, so one that fails leaves no trace. A unit has one change under way at a time.
 */
#include <stdlib.h>

#include "base/log.h"
#include "operation.h"
#include "reservation_file.h"
#include "scsi/codes.h"

#define PARAMETERS_BYTES 24U
#define FLAGS_AT 20
#define FLAG_SPEC_I_PT 0x08
#define FLAG_APTPL 0x01

struct reservation_change {
	struct reservations next;
	bool aborts;		/* the commands of those who lose their registration */
	bool announces_release; /* to those who keep theirs */
};

static struct registration *find_own(const struct request *request)
{
	return reservations_find(&request->unit->change->next, &request->nexus->port);
}

/* @holder matters only for the types that have one. */
static void set_reservation(struct reservations *next, uint8_t type, struct registration *holder)
{
	next->type = type;
	for (unsigned int i = 0; i < next->count; i++)
		next->registrations[i].is_holder = reservations_are_held_by_all(next);
	if (holder)
		holder->is_holder = true;
}

/* Those after it move up. */
static void unregister(struct reservations *next, struct registration *registration)
{
	size_t later = (size_t)(next->registrations + next->count - registration - 1);

	if (next->count == 1 || registration == reservations_sole_holder(next))
		set_reservation(next, 0, NULL);
	memmove(registration, registration + 1, later * sizeof(*registration));
	next->count--;
}

/* NULL if the port is not logged in. */
static struct nexus *find_nexus(const struct device *device, const struct initiator_port *port)
{
	list_for_each(node, &device->nexuses) {
		struct nexus *nexus = container_of(node, struct nexus, node);

		if (initiator_port_equal(&nexus->port, port))
			return nexus;
	}
	return NULL;
}

static bool refuse_parameters(struct request *request)
{
	return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_FIELD_IN_PARAMETERS);
}

/*
 * Only a registrant can remove registrations, so a table full of ports that never come back would
 * lock everyone out for good. The oldest such port is preempted.
 */
static bool make_room(struct request *request)
{
	struct reservation_change *change = request->unit->change;
	const struct registration *holder = reservations_sole_holder(&change->next);

	for (unsigned int i = 0; i < change->next.count; i++) {
		struct registration *each = &change->next.registrations[i];

		if (each == holder || find_nexus(request->device, &each->port))
			continue;
		log_warning(request->unit->path,
			    "it has %u registrations, so the oldest unused one, of %s, makes way",
			    REGISTRATIONS_MAX, each->port.name);
		unregister(&change->next, each);
		change->aborts = true;
		return true;
	}
	return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_NO_REGISTRATION_RESOURCES);
}

/* Each action returns true if it succeeded. */

static bool register_key(struct request *request, struct registration *own, uint64_t key)
{
	struct reservation_change *change = request->unit->change;
	struct reservations *next = &change->next;

	next->aptpl = request->buffer[FLAGS_AT] & FLAG_APTPL;
	if (next->aptpl && !request->unit->reservation_path)
		return refuse_parameters(request);
	if (own && key) {
		own->key = key;
	} else if (own) {
		change->announces_release = own == reservations_sole_holder(next) &&
					    reservations_allow_registrants(next);
		unregister(next, own);
	} else if (key) {
		if (next->count == REGISTRATIONS_MAX && !make_room(request))
			return false;
		next->registrations[next->count++] = (struct registration){
			.port = request->nexus->port,
			.key = key,
			.is_holder = reservations_are_held_by_all(next),
		};
	}
	return true;
}

/* The scope, in the high bits, is always the whole unit, which is 0. */
static bool check_type(struct request *request, uint8_t type)
{
	return reservations_type_is_valid(type) || request_refuse_cdb(request);
}

static bool reserve(struct request *request, struct registration *own, uint8_t type)
{
	struct reservations *next = &request->unit->change->next;

	if (!check_type(request, type))
		return false;
	if (next->type && (next->type != type || !own->is_holder))
		return request_conflict(request);
	set_reservation(next, type, own);
	return true;
}

static bool release(struct request *request, struct registration *own, uint8_t type)
{
	struct reservation_change *change = request->unit->change;

	if (!own->is_holder)
		return true;
	if (change->next.type != type)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_RELEASE);
	change->announces_release = reservations_allow_registrants(&change->next);
	set_reservation(&change->next, 0, NULL);
	return true;
}

/* A @victim of 0 stands for everyone. Returns false if nobody has that key. */
static bool evict(struct request *request, uint64_t victim, bool spares_own)
{
	struct reservations *next = &request->unit->change->next;
	bool found = false;

	for (unsigned int i = next->count; i-- > 0;) {
		struct registration *each = &next->registrations[i];

		if (victim && each->key != victim)
			continue;
		found = true;
		if (!spares_own || !initiator_port_equal(&each->port, &request->nexus->port))
			unregister(next, each);
	}
	return found;
}

static bool preempt(struct request *request, uint64_t victim, uint8_t type)
{
	struct reservation_change *change = request->unit->change;
	struct reservations *next = &change->next;
	const struct registration *holder = reservations_sole_holder(next);
	bool takes_over =
		reservations_are_held_by_all(next) ? !victim : holder && holder->key == victim;

	if (!victim && !takes_over)
		return refuse_parameters(request);
	if (takes_over && !check_type(request, type))
		return false;
	change->announces_release = takes_over && type != next->type;
	if (!evict(request, victim, takes_over))
		return request_conflict(request);
	if (takes_over)
		set_reservation(next, type, find_own(request));
	return true;
}

static bool act(struct request *request, unsigned int action)
{
	struct registration *own = find_own(request);
	uint64_t key = get_be64(request->buffer), other_key = get_be64(request->buffer + 8);
	uint8_t type = request->cdb[2];

	if (request->buffer[FLAGS_AT] & FLAG_SPEC_I_PT)
		return refuse_parameters(request);
	if (action == SCSI_RESERVE_REGISTER_AND_IGNORE ||
	    (action == SCSI_RESERVE_REGISTER && key == (own ? own->key : 0)))
		return register_key(request, own, other_key);
	if (!own || key != own->key)
		return request_conflict(request);
	switch (action) {
	case SCSI_RESERVE_RESERVE:
		return reserve(request, own, type);
	case SCSI_RESERVE_RELEASE:
		return release(request, own, type);
	case SCSI_RESERVE_CLEAR:
		return evict(request, 0, false);
	default:
		return preempt(request, other_key, type);
	}
}

/* A port that is not logged in is not told: it must look for itself when it comes back. */
static void tell(const struct request *request, const struct initiator_port *port,
		 enum attention attention)
{
	struct nexus *nexus = find_nexus(request->device, port);

	if (nexus && !initiator_port_equal(port, &request->nexus->port))
		nexus_raise(nexus, request->unit, attention);
}

static void put_in_force(struct request *request)
{
	struct unit *unit = request->unit;
	struct reservation_change *change = unit->change;
	struct reservations old = unit->reservations;
	unsigned int action = request->cdb[1];

	for (unsigned int i = 0; i < old.count; i++) {
		const struct initiator_port *port = &old.registrations[i].port;

		if (reservations_find(&change->next, port)) {
			if (change->announces_release)
				tell(request, port, ATTENTION_RESERVATIONS_RELEASED);
			continue;
		}
		tell(request, port,
		     action == SCSI_RESERVE_CLEAR ? ATTENTION_RESERVATIONS_PREEMPTED
						  : ATTENTION_REGISTRATIONS_PREEMPTED);
		if (change->aborts)
			request->device->abort_commands(request->device, port, unit);
	}
	if (action != SCSI_RESERVE_RESERVE && action != SCSI_RESERVE_RELEASE)
		change->next.generation++;
	unit->reservations = change->next;
	change->next = old;
}

/* The copy has room for one more registration. */
static struct reservation_change *change_new(const struct reservations *current)
{
	struct reservation_change *change = calloc(1, sizeof(*change));
	struct registration *copy = calloc(current->count + 1, sizeof(*copy));

	if (!change || !copy) {
		free(change);
		free(copy);
		return NULL;
	}
	for (unsigned int i = 0; i < current->count; i++)
		copy[i] = current->registrations[i];
	change->next = *current;
	change->next.registrations = copy;
	return change;
}

bool reserve_out_decode(struct request *request)
{
	if (get_be32(request->cdb + 5) != PARAMETERS_BYTES)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_PARAMETER_LIST_LENGTH);
	request->direction = SCSI_TO_TARGET;
	request->transfer_bytes = PARAMETERS_BYTES;
	request->buffer_bytes = PARAMETERS_BYTES;
	return true;
}

enum request_step reserve_out_start(struct request *request)
{
	struct unit *unit = request->unit;

	if (unit->change)
		return REQUEST_AWAIT_CHANGE;
	unit->change = change_new(&unit->reservations);
	if (!unit->change) {
		request->status = SCSI_BUSY;
		return REQUEST_DONE;
	}
	unit->change->aborts = request->cdb[1] == SCSI_RESERVE_PREEMPT_AND_ABORT;
	if (act(request, request->cdb[1]) &&
	    (unit->reservations.aptpl || unit->change->next.aptpl) &&
	    !reservations_equal(&unit->reservations, &unit->change->next))
		return REQUEST_RUN;
	return reserve_out_finish(request);
}

void reserve_out_run(struct request *request)
{
	const struct unit *unit = request->unit;
	struct fault fault;

	if (!reservation_file_save(unit, &unit->change->next, &fault))
		return;
	log_error(unit->path, "refused a change to its reservations: %s", fault.text);
	/* The new file is in place if it was only the directory that could not be synced. */
	reservation_file_save(unit, &unit->reservations, &fault);
	/* ILLEGAL REQUEST would invite a retry without APTPL, and others rely on APTPL. */
	if (unit->reservations.aptpl)
		request_fail(request, SENSE_MEDIUM_ERROR, ASC_WRITE_ERROR);
	else
		refuse_parameters(request);
}

enum request_step reserve_out_finish(struct request *request)
{
	struct unit *unit = request->unit;
	/* Even after a conflict: this may repeat a preemption whose answer was lost. */
	bool fences = unit->change->aborts;

	if (request->status == SCSI_GOOD)
		put_in_force(request);
	reservations_free(&unit->change->next);
	free(unit->change);
	unit->change = NULL;
	return fences ? REQUEST_AWAIT_FENCE : REQUEST_DONE;
}
