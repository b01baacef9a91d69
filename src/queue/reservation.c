/*
 * Persistent reservations, as steps of a link's examination. A registration belongs to a session,
 * so every new one registers, and it carries I/O only after reading that the reservation is under
 * our key. It reads before it registers too: registering would itself give it the right to write.
 * A session registers once. If the target turns it away after that, the volume has been evicted.
 */
#include <inttypes.h>

#include "base/text.h"
#include "queue_private.h"

/* An idle holder asks this often whether it still is one. */
#define WATCH_MS 3000

static bool is_opening(const struct io_queue *queue)
{
	return queue->life == LIFE_OPENING && queue->reservation.state == RESERVATION_NONE;
}

static bool is_of_this_host(const struct io_queue *queue, uint64_t key)
{
	return reservation_keys_share_a_name(key, queue->shared->reservation_key);
}

/* A writer that wants none still looks once, to be refused now and not at its first write. */
bool reservation_is_wanted(const struct io_queue *queue)
{
	return queue->reservation.wish != RESERVE_NEVER ||
	       (queue->life == LIFE_OPENING && !queue->options->read_only);
}

void reservation_turned_away(struct io_queue *queue, unsigned int link)
{
	queue->reservation.turned_away |= LINK_BIT(link);
}

/* At once, as the connection or the target may be gone before an examination can confirm it. */
void reservation_preempted(struct io_queue *queue, unsigned int link)
{
	/* LIO tells every session of a name, and so us, when we take over from that name. */
	if (queue_is_opening(queue) && queue->reservation.state == RESERVATION_HELD &&
	    queue->reservation.victim_key) {
		queue->reservation.victim_key = 0;
		return;
	}
	reservation_turned_away(queue, link);
	if (queue->life == LIFE_OPEN && queue->reservation.registered & LINK_BIT(link))
		queue->shared->is_evicted = true;
}

void reservation_build(struct io_queue *queue, struct scsi_command *command)
{
	const struct examination *examination = &queue->validation.examination;
	uint64_t key = queue->shared->reservation_key;
	uint8_t *buffer = examination->buffer;

	switch (examination->step) {
	case STEP_READ_KEYS:
		scsi_build_reserve_in(command, SCSI_RESERVE_READ_KEYS, buffer);
		break;
	case STEP_NAME_HOLDER:
		scsi_build_reserve_in(command, SCSI_RESERVE_READ_FULL_STATUS, buffer);
		break;
	case STEP_REGISTER:
	case STEP_UNREGISTER:
		scsi_build_reserve_out(command, SCSI_RESERVE_REGISTER_AND_IGNORE, 0,
				       examination->step == STEP_REGISTER ? key : 0, buffer);
		/* The last registration, or removal of one, decides for all. */
		if (!queue->reservation.refuses_persistence)
			scsi_build_persist_reservations(command);
		break;
	case STEP_RESERVE:
		scsi_build_reserve_out(command, SCSI_RESERVE_RESERVE, key, 0, buffer);
		break;
	case STEP_PREEMPT_AND_ABORT:
	case STEP_PREEMPT:
		scsi_build_reserve_out(command,
				       examination->step == STEP_PREEMPT
					       ? SCSI_RESERVE_PREEMPT
					       : SCSI_RESERVE_PREEMPT_AND_ABORT,
				       key, queue->reservation.victim_key, buffer);
		break;
	case STEP_CLEAR:
		/* RELEASE works only from the session that reserved, which may be long gone. */
		scsi_build_reserve_out(command, SCSI_RESERVE_CLEAR, key, 0, buffer);
		break;
	default:
		scsi_build_reserve_in(command, SCSI_RESERVE_READ_RESERVATION, buffer);
	}
}

static enum examination_step give_way(struct io_queue *queue, const struct fault *fault)
{
	queue->validation.examination.fault = *fault;
	if (queue->life == LIFE_OPEN) {
		queue->shared->is_evicted = true;
		queue->reservation.state = RESERVATION_LOST;
		queue_event(queue, VOLUME_EVENT_RESERVATION, "%s", fault->text);
	}
	queue_break(queue, fault);
	return STEP_REFUSED;
}

static enum examination_step lose(struct io_queue *queue, const char *how)
{
	struct fault fault;

	fault_set(&fault, FAULT_IN_USE,
		  "%s, so another host may have written to the LUN; this volume has failed: detach "
		  "it",
		  how);
	return give_way(queue, &fault);
}

static enum examination_step stay_evicted(struct io_queue *queue)
{
	return lose(queue, "the reservation was taken from us");
}

enum reservation_wish reservation_wish_of(const struct access_options *options)
{
	if (options->exclusive)
		return RESERVE_ALWAYS;
	return options->exclusive_if_supported && !options->read_only ? RESERVE_IF_SUPPORTED
								      : RESERVE_NEVER;
}

/* The check that goes before a write covers the reservation too. */
static void watch(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, reservation.watch_timer);

	if (queue->life > LIFE_OPEN || queue->reservation.state != RESERVATION_HELD)
		return;
	timer_start(queue->scheduler, timer, WATCH_MS);
	if (queue->life == LIFE_OPEN && queue->usable && !queue->is_paused &&
	    queue->fence.reset == RESET_NONE)
		identity_checked_links(queue, LINK_BIT(FIRST_LINK(queue->usable)));
}

void reservation_init(struct io_queue *queue)
{
	queue->reservation.wish = queue->config.wish;
	queue->reservation.watch_timer.expired = watch;
	if (queue->shared->is_evicted)
		stay_evicted(queue);
}

void queue_set_wish(struct io_queue *queue, enum reservation_wish wish)
{
	struct reservation *reservation = &queue->reservation;

	if (reservation->state == RESERVATION_LOST)
		return;
	reservation->wish = wish;
	reservation->state = RESERVATION_NONE;
	reservation->holder_key = reservation->registered = reservation->turned_away = 0;
	examination_cancel(queue);
	validation_recheck(queue, UINT64_MAX, false);
}

static const char *remedy_for(const struct io_queue *queue, bool is_vacant)
{
	if (queue->life == LIFE_OPEN)
		return "the reservation was taken from us, so this volume has failed: detach it";
	if (is_vacant && queue->validation.examination.has_reserved)
		return "the target has refused a take-over, as LIO does if another process of this "
		       "name left it so: attach it through the daemon, or on another host";
	return is_vacant
		       ? "attach it with --exclusive on the host that is to take over"
		       : "detach it there, use --read-only, or take it with --exclusive --preempt";
}

static enum examination_step name_holder(struct io_queue *queue, struct scsi_answer answer)
{
	uint64_t key = queue->reservation.holder_key;
	bool is_our_key = is_of_this_host(queue, key);
	char name[ISCSI_NAME_SIZE];
	struct fault fault;

	scsi_parse_holder_name(answer, key, name, sizeof(name));
	if (key == RESERVATION_KEY_VACANT)
		fault_set(&fault, FAULT_IN_USE,
			  "the LUN is reserved as vacant, after an eviction or for a hand-over; %s",
			  remedy_for(queue, true));
	else
		fault_set(&fault, FAULT_IN_USE,
			  "the LUN is reserved by %s (key 0x%016" PRIx64 "); %s",
			  is_our_key ? "this host"
			  : *name    ? name
				     : "another host",
			  key, remedy_for(queue, false));
	fault.detail = is_our_key ? FAULT_DETAIL_NONE : FAULT_RESERVED;
	return give_way(queue, &fault);
}

static enum examination_step hold(struct io_queue *queue)
{
	struct reservation *reservation = &queue->reservation;

	if (reservation->state != RESERVATION_HELD)
		queue_event(queue, VOLUME_EVENT_RESERVATION, "reserved with key 0x%016" PRIx64,
			    reservation->holder_key);
	reservation->state = RESERVATION_HELD;
	if (reservation->wish == RESERVE_IF_OURS)
		reservation->wish = RESERVE_ALWAYS;
	if (!timer_is_armed(&reservation->watch_timer))
		timer_start(queue->scheduler, &reservation->watch_timer, WATCH_MS);
	return STEP_LIMITS;
}

static enum examination_step take_over(struct io_queue *queue, uint64_t holder_key)
{
	struct reservation *reservation = &queue->reservation;
	struct examination *examination = &queue->validation.examination;

	/* Registering on the holder's own nexus has changed the holder's key to ours. */
	if (!reservation->victim_key || holder_key != queue->shared->reservation_key)
		reservation->victim_key = holder_key;
	return examination->has_registered ? STEP_PREEMPT_AND_ABORT : STEP_REGISTER;
}

static enum examination_step on_our_reservation(struct io_queue *queue)
{
	struct reservation *reservation = &queue->reservation;
	uint64_t link = LINK_BIT(queue->validation.examination.link);

	if (!(reservation->registered & link))
		return STEP_REGISTER;
	return reservation->turned_away & link ? stay_evicted(queue) : hold(queue);
}

static enum examination_step on_reservation(struct io_queue *queue, struct scsi_reservation found)
{
	struct reservation *reservation = &queue->reservation;
	struct examination *examination = &queue->validation.examination;
	bool is_our_type = found.type == SCSI_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS;
	bool may_take = is_opening(queue) && !examination->has_reserved &&
			(queue->options->preempt ||
			 (queue->config.takes_vacant && found.key == RESERVATION_KEY_VACANT) ||
			 (queue->config.adopt_reservation && is_our_type &&
			  is_of_this_host(queue, found.key)));

	bool is_ours = found.is_held && is_our_type && found.key == queue->shared->reservation_key;

	if (!is_ours && reservation->wish == RESERVE_IF_OURS)
		return STEP_LIMITS;
	if (queue->life == LIFE_OPEN && reservation->wish != RESERVE_NEVER &&
	    !examination->has_registered) {
		if (is_ours) {
			queue->shared->may_be_evicted = false;
			proof_accept(queue, LINK_PATH(examination->link),
				     "it shows our reservation");
		} else if (!queue->shared->is_evicted &&
			   proof_doubts_reservation(queue, examination->link)) {
			if (found.is_held)
				queue->shared->may_be_evicted = true;
			fault_set(&examination->fault, FAULT_NOT_FOUND,
				  "it does not show our reservation, so it may lead to another "
				  "disk; leave this portal out");
			return STEP_REFUSED;
		}
	}
	reservation->holder_key = found.key;
	if (reservation->remade_seen != queue->shared->reservations_remade) {
		reservation->remade_seen = queue->shared->reservations_remade;
		reservation->registered = 0;
	}
	if (reservation->wish == RESERVE_NEVER)
		return found.is_held ? STEP_NAME_HOLDER : STEP_LIMITS;
	if (!found.is_held) {
		if (examination->has_registered && (is_opening(queue) || examination->may_reserve))
			return examination->has_reserved ? STEP_NOT_READY : STEP_RESERVE;
		return is_opening(queue) ? STEP_REGISTER : STEP_READ_KEYS;
	}
	/* Even from ourselves: LIO lets only sessions with the holder's ISID prefix write. */
	if (may_take)
		return take_over(queue, found.key);
	if (is_ours && !queue->shared->is_evicted &&
	    (!is_opening(queue) || examination->has_reserved))
		return on_our_reservation(queue);
	/* Now, since the examination may not get to its end. */
	if (queue->life == LIFE_OPEN)
		queue->shared->is_evicted = true;
	return examination->has_registered ? STEP_UNREGISTER : STEP_NAME_HOLDER;
}

/*
 * The reservation is gone. If another host has had the LUN meanwhile, our caches describe a disk
 * that is no longer there. A target that has restarted and forgotten looks just the same whether
 * or not that came first, so to reserve again then is only a best effort.
 */
static enum examination_step on_keys(struct io_queue *queue, struct scsi_answer answer)
{
	struct volume_shared *shared = queue->shared;
	struct examination *examination = &queue->validation.examination;
	/* Our own registration of a moment ago shows nothing. */
	bool is_registered =
		!examination->has_registered && scsi_keys_include(answer, shared->reservation_key);

	if (shared->is_evicted || shared->may_be_evicted ||
	    (!is_registered && !scsi_keys_are_untouched(answer)))
		return lose(queue, "the reservation was taken from us and then dropped");
	if (queue->options->strict_fencing || (!is_registered && shared->reservation_persists))
		return lose(queue, "the target no longer has our reservation");
	queue_event(
		queue, VOLUME_EVENT_ALARM,
		"the target has forgotten our reservation; reserving again, though another host "
		"may have written meanwhile, which --strict-fencing would not risk");
	queue->reservation.remade_seen = ++shared->reservations_remade;
	queue->reservation.registered = 0;
	examination->may_reserve = true;
	return STEP_REGISTER;
}

static enum examination_step on_registered(struct io_queue *queue)
{
	struct reservation *reservation = &queue->reservation;
	struct examination *examination = &queue->validation.examination;

	examination->has_registered = true;
	reservation->registered |= LINK_BIT(examination->link);
	reservation->turned_away &= ~LINK_BIT(examination->link);
	queue->shared->reservation_persists = !reservation->refuses_persistence;
	return STEP_READ_RESERVATION;
}

static enum examination_step on_unsupported(struct io_queue *queue)
{
	if (queue->reservation.wish != RESERVE_ALWAYS &&
	    queue->reservation.state == RESERVATION_NONE) {
		queue->reservation.wish = RESERVE_NEVER;
		return STEP_LIMITS;
	}
	fault_set(&queue->validation.examination.fault, FAULT_USAGE,
		  "the target has no persistent reservations; attach without --exclusive");
	return STEP_REFUSED;
}

enum examination_step reservation_not_recorded(struct io_queue *queue)
{
	fault_set(&queue->validation.examination.fault, FAULT_IO,
		  "the target cannot record a reservation key; with LIO, make the "
		  "directory /etc/target/pr there (pr under the path in "
		  "/sys/kernel/config/target/dbroot), or attach without --exclusive");
	return STEP_REFUSED;
}

static enum examination_step on_reserved(struct io_queue *queue, enum scsi_verdict verdict)
{
	struct examination *examination = &queue->validation.examination;

	if (verdict == SCSI_UNSUPPORTED && examination->step == STEP_PREEMPT_AND_ABORT)
		return STEP_PREEMPT;
	if (verdict != SCSI_SUCCEEDED && verdict != SCSI_CONFLICT)
		return STEP_NOT_READY;
	examination->has_reserved = true;
	if (verdict == SCSI_SUCCEEDED) {
		/* An attention restarts the examination, which must then know that this is ours. */
		queue->reservation.holder_key = queue->shared->reservation_key;
		/* A rival may have removed what other links registered in an earlier try. */
		queue->reservation.registered &= LINK_BIT(examination->link);
		hold(queue);
	}
	/*
	 * Without the abort, the old holder's last writes may still be on their way to the disk. So
	 * they may if the abort was that of an earlier try, whose answer never came.
	 */
	if (examination->step == STEP_PREEMPT ||
	    (examination->step == STEP_PREEMPT_AND_ABORT && verdict == SCSI_CONFLICT))
		fence_await_drain(queue, examination->step == STEP_PREEMPT);
	return STEP_READ_RESERVATION;
}

enum examination_step reservation_next_step(struct io_queue *queue, enum scsi_verdict verdict,
					    struct scsi_answer answer)
{
	struct examination *examination = &queue->validation.examination;
	enum examination_step step = examination->step;
	struct scsi_reservation found;

	if (verdict != SCSI_SUCCEEDED)
		answer.length = 0;
	if (step == STEP_CLEAR) {
		/* A conflict means that the reservation was no longer ours to drop. */
		queue->reservation.must_release &=
			verdict != SCSI_SUCCEEDED && verdict != SCSI_CONFLICT;
		return STEP_PASSED;
	}
	if ((step == STEP_REGISTER || step == STEP_UNREGISTER) && verdict == SCSI_UNSUPPORTED &&
	    !queue->reservation.refuses_persistence) {
		queue->reservation.refuses_persistence = true;
		return step;
	}
	if (step == STEP_UNREGISTER)
		return STEP_NAME_HOLDER;
	if (step == STEP_NAME_HOLDER)
		return name_holder(queue, answer);
	if (step == STEP_RESERVE || step == STEP_PREEMPT_AND_ABORT || step == STEP_PREEMPT)
		return on_reserved(queue, verdict);
	if (verdict == SCSI_UNSUPPORTED)
		return on_unsupported(queue);
	if (verdict != SCSI_SUCCEEDED)
		return queue->reservation.wish == RESERVE_NEVER ? STEP_LIMITS : STEP_NOT_READY;
	if (step == STEP_READ_KEYS)
		return on_keys(queue, answer);
	if (step == STEP_REGISTER)
		return on_registered(queue);
	return scsi_parse_reservation(answer, &found) ? on_reservation(queue, found)
						      : STEP_NOT_READY;
}
