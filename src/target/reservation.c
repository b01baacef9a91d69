/* Who may use a reserved unit, and PERSISTENT RESERVE OUT, which changes that. */
#include <stdlib.h>

#include "operation.h"
#include "scsi/codes.h"

#define PARAMETERS_BYTES 24U
#define FLAGS_AT 20
#define FLAG_NAMES_OTHER_PORTS 0x08
#define FLAG_OUTLAST_POWER_LOSS 0x01

enum reservation_type {
	WRITE_EXCLUSIVE = 1,
	EXCLUSIVE_ACCESS = 3,
	WRITE_EXCLUSIVE_REGISTRANTS = 5,
	EXCLUSIVE_ACCESS_REGISTRANTS = 6,
	WRITE_EXCLUSIVE_ALL = 7,
	EXCLUSIVE_ACCESS_ALL = 8,
};

static bool admits_registrants(uint8_t type)
{
	return type >= WRITE_EXCLUSIVE_REGISTRANTS;
}

static bool is_held_by_all(uint8_t type)
{
	return type >= WRITE_EXCLUSIVE_ALL;
}

static bool holds(const struct reservations *reservations, const struct registration *registration)
{
	return reservations->holder == registration || is_held_by_all(reservations->type);
}

static struct registration *find(const struct reservations *reservations,
				 const struct initiator_port *port)
{
	list_for_each(node, &reservations->registrations) {
		struct registration *registration = container_of(node, struct registration, node);

		if (initiator_port_equal(&registration->port, port))
			return registration;
	}
	return NULL;
}

bool reservations_allow(const struct reservations *reservations, const struct initiator_port *port,
			bool writes)
{
	uint8_t type = reservations->type;
	const struct registration *registration;

	if (!type || (!writes && (type == WRITE_EXCLUSIVE || type == WRITE_EXCLUSIVE_REGISTRANTS ||
				  type == WRITE_EXCLUSIVE_ALL)))
		return true;
	registration = find(reservations, port);
	return registration && (admits_registrants(type) || reservations->holder == registration);
}

void reservations_init(struct reservations *reservations)
{
	*reservations = (struct reservations){ 0 };
	list_init(&reservations->registrations);
}

static void set_reservation(struct reservations *reservations, uint8_t type,
			    struct registration *holder)
{
	reservations->type = type;
	reservations->holder = is_held_by_all(type) ? NULL : holder;
}

static void unregister(struct reservations *reservations, struct registration *registration)
{
	if (!--reservations->count || reservations->holder == registration)
		set_reservation(reservations, 0, NULL);
	list_remove(&registration->node);
	free(registration);
}

void reservations_clear(struct reservations *reservations)
{
	list_for_each(node, &reservations->registrations)
		unregister(reservations, container_of(node, struct registration, node));
}

/* A port that is not logged in is not told: it must look for itself when it comes back. */
static void tell(const struct request *request, const struct registration *registration,
		 enum attention attention)
{
	list_for_each(node, &request->device->nexuses) {
		struct nexus *nexus = container_of(node, struct nexus, node);

		if (nexus != request->nexus &&
		    initiator_port_equal(&nexus->port, &registration->port))
			nexus_raise(nexus, request->unit, attention);
	}
}

static void tell_other_registrants(const struct request *request, enum attention attention)
{
	list_for_each(node, &request->unit->reservations.registrations)
		tell(request, container_of(node, struct registration, node), attention);
}

static bool refuse_parameters(struct request *request)
{
	return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_FIELD_IN_PARAMETERS);
}

/* Each action returns true if it succeeded. */

static bool register_key(struct request *request, struct registration *own, uint64_t key)
{
	struct reservations *reservations = &request->unit->reservations;

	if (request->buffer[FLAGS_AT] & FLAG_OUTLAST_POWER_LOSS)
		return refuse_parameters(request);
	if (!key) {
		if (own && reservations->holder == own && admits_registrants(reservations->type))
			tell_other_registrants(request, ATTENTION_RESERVATIONS_RELEASED);
		if (own)
			unregister(reservations, own);
		return true;
	}
	if (!own) {
		own = reservations->count < REGISTRATIONS_MAX ? calloc(1, sizeof(*own)) : NULL;
		if (!own)
			return request_fail(request, SENSE_ILLEGAL_REQUEST,
					    ASC_NO_REGISTRATION_RESOURCES);
		own->port = request->nexus->port;
		list_append(&reservations->registrations, &own->node);
		reservations->count++;
	}
	own->key = key;
	return true;
}

/* The scope, in the high bits, is always the whole unit, which is 0. */
static bool check_type(struct request *request, uint8_t type)
{
	return type == WRITE_EXCLUSIVE || type == EXCLUSIVE_ACCESS ||
	       (type >= WRITE_EXCLUSIVE_REGISTRANTS && type <= EXCLUSIVE_ACCESS_ALL) ||
	       request_refuse_cdb(request);
}

static bool reserve(struct request *request, struct registration *own, uint8_t type)
{
	struct reservations *reservations = &request->unit->reservations;

	if (!check_type(request, type))
		return false;
	if (reservations->type && (reservations->type != type || !holds(reservations, own)))
		return request_conflict(request);
	set_reservation(reservations, type, own);
	return true;
}

static bool release(struct request *request, struct registration *own, uint8_t type)
{
	struct reservations *reservations = &request->unit->reservations;

	if (!holds(reservations, own))
		return true;
	if (reservations->type != type)
		return request_fail(request, SENSE_ILLEGAL_REQUEST, ASC_INVALID_RELEASE);
	if (admits_registrants(type))
		tell_other_registrants(request, ATTENTION_RESERVATIONS_RELEASED);
	set_reservation(reservations, 0, NULL);
	return true;
}

/* A @victim of 0 stands for everyone else. Returns false if nobody has that key. */
static bool evict(struct request *request, struct registration *own, uint64_t victim, bool aborts)
{
	struct reservations *reservations = &request->unit->reservations;
	bool found = false;

	list_for_each(node, &reservations->registrations) {
		struct registration *other = container_of(node, struct registration, node);

		if (victim && other->key != victim)
			continue;
		found = true;
		if (other == own)
			continue;
		tell(request, other, ATTENTION_REGISTRATIONS_PREEMPTED);
		if (aborts)
			request->device->abort_commands(request->device, &other->port,
							request->unit);
		unregister(reservations, other);
	}
	return found;
}

static bool preempt(struct request *request, struct registration *own, uint64_t victim,
		    uint8_t type, bool aborts)
{
	struct reservations *reservations = &request->unit->reservations;
	uint8_t old_type = reservations->type;
	bool takes_over = is_held_by_all(old_type)
				  ? !victim
				  : reservations->holder && reservations->holder->key == victim;

	if (!victim && !takes_over)
		return refuse_parameters(request);
	if (takes_over && !check_type(request, type))
		return false;
	if (!evict(request, own, victim, aborts))
		return request_conflict(request);
	if (takes_over) {
		set_reservation(reservations, type, own);
		if (type != old_type)
			tell_other_registrants(request, ATTENTION_RESERVATIONS_RELEASED);
	}
	return true;
}

static bool act(struct request *request, unsigned int action)
{
	struct reservations *reservations = &request->unit->reservations;
	struct registration *own = find(reservations, &request->nexus->port);
	uint64_t key = get_be64(request->buffer), other_key = get_be64(request->buffer + 8);
	uint8_t type = request->cdb[2];

	if (request->buffer[FLAGS_AT] & FLAG_NAMES_OTHER_PORTS)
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
		tell_other_registrants(request, ATTENTION_RESERVATIONS_PREEMPTED);
		reservations_clear(reservations);
		return true;
	default:
		return preempt(request, own, other_key, type,
			       action == SCSI_RESERVE_PREEMPT_AND_ABORT);
	}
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
	unsigned int action = request->cdb[1];

	if (!act(request, action))
		return REQUEST_DONE;
	if (action != SCSI_RESERVE_RESERVE && action != SCSI_RESERVE_RELEASE)
		request->unit->reservations.generation++;
	return action == SCSI_RESERVE_PREEMPT_AND_ABORT ? REQUEST_AWAIT_FENCE : REQUEST_DONE;
}
