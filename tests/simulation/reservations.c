/* The model target's persistent reservations: Write Exclusive, Registrants Only. */
#include <inttypes.h>
#include <stdlib.h>

#include "target.h"

#define PARAMETER_BYTES 24
#define APTPL_AT 20

struct registration {
	struct list node;
	struct nexus nexus;
	uint64_t key;
};

struct reservation {
	struct list registrations;
	struct registration *holder;
	uint32_t generation;
	bool is_stored; /* by APTPL */
};

/* A PERSISTENT RESERVE OUT. */
struct order {
	struct session *session;
	const struct packet *command;
	unsigned int lun;
	struct reservation *reservation;
	struct registration *own;
	uint64_t key;
	uint64_t action_key;
	bool aptpl;
};

#define registration_at(list_node) container_of(list_node, struct registration, node)

static struct reservation reservations[WORLD_LUNS];

static bool belongs_to(const struct registration *registration, const struct session *session)
{
	if (target.registers_sessions)
		return registration->nexus.session_number == session->nexus.session_number;
	return nexus_equal(&registration->nexus, &session->nexus);
}

static struct registration *find(struct reservation *reservation, const struct session *session)
{
	list_for_each(node, &reservation->registrations)
		if (belongs_to(registration_at(node), session))
			return registration_at(node);
	return NULL;
}

static void unregister(struct reservation *reservation, struct registration *registration)
{
	if (reservation->holder == registration)
		reservation->holder = NULL;
	list_remove(&registration->node);
	free(registration);
}

static void erase(struct reservation *reservation)
{
	if (list_is_linked(&reservation->registrations))
		list_for_each(node, &reservation->registrations)
			free(registration_at(node));
	*reservation = (struct reservation){ 0 };
	list_init(&reservation->registrations);
}

void reservations_erase(void)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++)
		erase(&reservations[lun]);
}

void reservations_restart(bool forgets)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++) {
		struct reservation *reservation = &reservations[lun];
		bool is_kept = reservation->is_stored && !forgets;

		if (reservation->holder)
			tallies[is_kept ? TALLY_RESERVATIONS_KEPT : TALLY_RESERVATIONS_LOST]++;
		reservation->generation = 0;
		if (is_kept)
			continue;
		erase(reservation);
		eviction_note_loss(lun);
	}
}

bool reservation_lets_write(const struct session *session, const struct packet *command)
{
	struct reservation *reservation = &reservations[bhs_lun(packet_bhs(command))];

	if (reservation->holder && !find(reservation, session))
		return false;
	return !changes_disk(packet_bhs(command)[BHS_CDB]) ||
	       eviction_judge_write(session, command, reservation->holder);
}

static void refuse(struct session *session, const struct packet *command, uint16_t code)
{
	command_reply_sense(session, command,
			    (struct scsi_sense){ .key = SENSE_ILLEGAL_REQUEST, .code = code });
}

void reservation_in(struct session *session, const struct packet *command)
{
	unsigned int lun = bhs_lun(packet_bhs(command));
	const struct reservation *reservation = &reservations[lun];
	const struct tenure *tenure = command->sender.tenure;
	uint8_t action = packet_bhs(command)[BHS_CDB + 1];
	uint8_t answer[ANSWER_BYTES] = { 0 };
	uint32_t length = 8;

	if (action == SCSI_RESERVE_REPORT_CAPABILITIES) {
		put_be16(answer, 8);
		answer[2] = target.has_aptpl;
		answer[3] = reservation->is_stored;
		command_reply_data(session, command, answer, length);
		return;
	}
	if (action == SCSI_RESERVE_READ_FULL_STATUS) {
		refuse(session, command, ASC_INVALID_FIELD_IN_CDB);
		return;
	}
	if (action == SCSI_RESERVE_READ_KEYS) {
		list_for_each(node, &reservation->registrations) {
			if (length == ANSWER_BYTES)
				break;
			put_be64(answer + length, registration_at(node)->key);
			length += 8;
		}
	} else if (reservation->holder) {
		put_be64(answer + 8, reservation->holder->key);
		answer[21] = SCSI_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS;
		length = 24;
	}
	put_be32(answer, reservation->generation);
	put_be32(answer + 4, length - 8);

	struct packet *packet = command_reply_data(session, command, answer, length);

	if (action != SCSI_RESERVE_READ_RESERVATION || !tenure)
		return;
	session->luns[lun].saw_tenure_intact =
		!tenure->is_evicted || (tenure->may_reserve_again && !reservation->holder);
	/* A best effort may take a reservation that is merely absent for one that was forgotten. */
	if (tenure->is_evicted && (reservation->holder || world.is_strict || tenure->has_aptpl))
		packet->news = NEWS_EVICTION;
}

static void answer(const struct order *order, uint8_t status)
{
	command_reply_status(order->session, order->command, status);
}

static void set_key(const struct order *order)
{
	struct reservation *reservation = order->reservation;
	struct registration *own = order->own;
	const struct sender *sender = &order->command->sender;

	if (target.has_aptpl && !order->aptpl)
		world_violation(
			"evicted: APTPL was not asked for, so a restart would undo an eviction");
	if (order->action_key)
		eviction_judge_registration(order->session, order->command);
	if (own && own == reservation->holder && order->action_key)
		eviction_note_holder(order->lun, sender);
	else if (own && own == reservation->holder)
		eviction_judge_release(order->lun, sender);
	if (!order->action_key) {
		if (own)
			unregister(reservation, own);
		return;
	}
	if (!own) {
		own = world_allocate(sizeof(*own));
		own->nexus = order->session->nexus;
		list_append(&reservation->registrations, &own->node);
	}
	own->key = order->action_key;
	if (sender->tenure)
		sender->tenure->has_aptpl |= order->aptpl;
}

static void register_key(const struct order *order)
{
	if (target.cannot_register) {
		command_reply_sense(order->session, order->command,
				    (struct scsi_sense){ .key = SENSE_NOT_READY,
							 .code = ASC_COMMUNICATION_FAILURE });
	} else if (order->aptpl && !target.has_aptpl) {
		refuse(order->session, order->command,
		       target.registers_sessions ? ASC_INVALID_FIELD_IN_CDB
						 : ASC_INVALID_FIELD_IN_PARAMETERS);
	} else {
		set_key(order);
		order->reservation->is_stored = order->aptpl;
		order->reservation->generation++;
		answer(order, SCSI_GOOD);
	}
}

static void reserve(const struct order *order)
{
	struct reservation *reservation = order->reservation;

	if (!reservation->holder) {
		reservation->holder = order->own;
		eviction_note_holder(order->lun, &order->command->sender);
	}
	answer(order, reservation->holder == order->own ? SCSI_GOOD : SCSI_RESERVATION_CONFLICT);
}

static void take_away(const struct order *order, struct registration *registration,
		      uint16_t attention)
{
	list_for_each(node, &target.sessions)
		if (belongs_to(registration, session_at(node)))
			session_at(node)->luns[order->lun].attention = attention;
	list_for_each(node, &target.tasks)
		if (belongs_to(registration, task_at(node)->session))
			task_at(node)->is_preempted = true;
	unregister(order->reservation, registration);
}

static void clear(const struct order *order)
{
	struct reservation *reservation = order->reservation;

	if (reservation->holder)
		eviction_judge_release(order->lun, &order->command->sender);
	unregister(reservation, order->own);
	list_for_each(node, &reservation->registrations)
		take_away(order, registration_at(node), ASC_RESERVATIONS_PREEMPTED);
	reservation->generation++;
	answer(order, SCSI_GOOD);
}

static bool preemption_waits_for(const struct task *preemption, const struct task *command)
{
	return command->is_preempted && bhs_lun(preemption->bhs) == bhs_lun(command->bhs);
}

static void preempt(const struct order *order, bool aborts)
{
	struct reservation *reservation = order->reservation;
	bool takes_over = reservation->holder && reservation->holder->key == order->action_key;
	bool has_matched = false;

	list_for_each(node, &reservation->registrations) {
		struct registration *registration = registration_at(node);

		if (registration->key != order->action_key)
			continue;
		has_matched = true;
		if (registration != order->own)
			take_away(order, registration, ASC_REGISTRATIONS_PREEMPTED);
	}
	if (takes_over) {
		reservation->holder = order->own;
		eviction_note_preemption(order->lun, &order->command->sender, aborts);
	}
	reservation->generation += has_matched;
	if (has_matched && aborts)
		task_start(order->session, order->command, 0)->waits_for = preemption_waits_for;
	else
		answer(order, has_matched ? SCSI_GOOD : SCSI_RESERVATION_CONFLICT);
}

void reservation_out(struct session *session, const struct packet *command)
{
	uint8_t action = packet_bhs(command)[BHS_CDB + 1];
	unsigned int lun = bhs_lun(packet_bhs(command));
	uint8_t parameters[PARAMETER_BYTES];

	if (wire_fetch(session->wire, command, NULL) != sizeof(parameters))
		world_violation("a reservation's parameters have the wrong length");
	wire_fetch(session->wire, command, parameters);

	const struct order order = {
		.session = session,
		.command = command,
		.lun = lun,
		.reservation = &reservations[lun],
		.own = find(&reservations[lun], session),
		.key = get_be64(parameters),
		.action_key = get_be64(parameters + 8),
		.aptpl = parameters[APTPL_AT] & 1,
	};
	bool has_its_key = order.key == (order.own ? order.own->key : 0);

	world_trace("session %u: reservation action %u on LUN %u with keys %" PRIx64
		    " and %" PRIx64,
		    session->nexus.session_number, action, lun, order.key, order.action_key);
	if (action == SCSI_RESERVE_REGISTER_AND_IGNORE ||
	    (action == SCSI_RESERVE_REGISTER && has_its_key))
		register_key(&order);
	else if (action == SCSI_RESERVE_PREEMPT_AND_ABORT && !target.has_preempt_and_abort)
		refuse(session, command, ASC_INVALID_FIELD_IN_CDB);
	else if (!order.own || !has_its_key)
		answer(&order, SCSI_RESERVATION_CONFLICT);
	else if (action == SCSI_RESERVE_RESERVE)
		reserve(&order);
	else if (action == SCSI_RESERVE_CLEAR)
		clear(&order);
	else if (action == SCSI_RESERVE_PREEMPT || action == SCSI_RESERVE_PREEMPT_AND_ABORT)
		preempt(&order, action == SCSI_RESERVE_PREEMPT_AND_ABORT);
	else
		world_violation("the model has no reservation action %u", action);
}
