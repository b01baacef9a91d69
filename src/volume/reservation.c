/*
 * Persistent reservations, as steps of a link's examination. A registration belongs to a session,
 * so every new one registers, and it carries I/O only after reading that the reservation is under
 * our key. It reads before it registers too: registering would itself give it the right to write.
 */
#include <inttypes.h>

#include "base/text.h"
#include "volume_private.h"

static bool is_opening(const struct volume *volume)
{
	return volume->life == LIFE_OPENING && volume->reservation == RESERVATION_NONE;
}

/* A writer that wants none still looks once, to be refused now and not at its first write. */
bool reservation_is_wanted(const struct volume *volume)
{
	return volume->config.reserve != RESERVE_NEVER ||
	       (volume->life == LIFE_OPENING && !volume->config.read_only);
}

void reservation_build(struct volume *volume, struct scsi_command *command)
{
	const struct examination *examination = &volume->admission.examination;
	uint64_t key = volume->config.reservation_key;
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
				       key, volume->holder_key, buffer);
		break;
	case STEP_CLEAR:
		/* RELEASE works only from the session that reserved, which may be long gone. */
		scsi_build_reserve_out(command, SCSI_RESERVE_CLEAR, key, 0, buffer);
		break;
	default:
		scsi_build_reserve_in(command, SCSI_RESERVE_READ_RESERVATION, buffer);
	}
}

static enum examination_step give_way(struct volume *volume, const struct fault *fault)
{
	volume->admission.examination.fault = *fault;
	if (volume->life == LIFE_OPEN) {
		volume->reservation = RESERVATION_LOST;
		volume_event(volume, VOLUME_EVENT_RESERVATION, "%s", fault->text);
	}
	volume_break(volume, fault);
	return STEP_REFUSED;
}

static enum examination_step name_holder(struct volume *volume, struct scsi_answer answer)
{
	bool is_our_key = volume->holder_key == volume->config.reservation_key;
	char name[ISCSI_NAME_SIZE];
	struct fault fault;

	scsi_parse_holder_name(answer, volume->holder_key, name, sizeof(name));
	fault_set(
		&fault, FAULT_IN_USE, "the LUN is reserved by %s (key 0x%016" PRIx64 "); %s",
		is_our_key ? "this host"
		: *name	   ? name
			   : "another host",
		volume->holder_key,
		volume->life == LIFE_OPEN
			? "the reservation was taken from us, so this volume has failed: detach it"
			: "detach it there, use --read-only, or take it with --exclusive "
			  "--preempt");
	return give_way(volume, &fault);
}

static enum examination_step hold(struct volume *volume)
{
	if (volume->reservation != RESERVATION_HELD)
		volume_event(volume, VOLUME_EVENT_RESERVATION, "reserved with key 0x%016" PRIx64,
			     volume->holder_key);
	volume->reservation = RESERVATION_HELD;
	volume->config.preempt = false;
	return STEP_LIMITS;
}

static enum examination_step on_reservation(struct volume *volume, struct scsi_reservation found)
{
	const struct volume_config *config = &volume->config;
	struct examination *examination = &volume->admission.examination;
	bool is_ours = found.key == config->reservation_key &&
		       found.type == SCSI_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS;
	bool may_take = is_opening(volume) && !examination->has_claimed &&
			(config->preempt || (is_ours && config->adopt_reservation));

	volume->holder_key = found.key;
	if (config->reserve == RESERVE_NEVER)
		return found.is_held ? STEP_NAME_HOLDER : STEP_LIMITS;
	if (!found.is_held) {
		if (examination->has_registered)
			return examination->has_claimed ? STEP_NOT_READY : STEP_RESERVE;
		return is_opening(volume) ? STEP_REGISTER : STEP_READ_KEYS;
	}
	/* Even from ourselves: LIO lets only sessions with the holder's ISID prefix write. */
	if (may_take)
		return examination->has_registered ? STEP_PREEMPT_AND_ABORT : STEP_REGISTER;
	if (is_ours && (!is_opening(volume) || examination->has_claimed))
		return examination->has_registered ? hold(volume) : STEP_REGISTER;
	return examination->has_registered ? STEP_UNREGISTER : STEP_NAME_HOLDER;
}

/*
 * The reservation is gone. A target that restarted has forgotten it, and then nobody has registered
 * since. Otherwise another host has had the LUN meanwhile, and our caches describe a disk that
 * is no longer there.
 */
static enum examination_step on_keys(struct volume *volume, struct scsi_answer answer)
{
	struct fault fault;

	if (scsi_keys_show_no_other_claim(answer, volume->config.reservation_key))
		return STEP_REGISTER;
	fault_set(&fault, FAULT_IN_USE,
		  "the reservation was taken from us and then dropped, so another host may have "
		  "written to the LUN; this volume has failed: detach it");
	return give_way(volume, &fault);
}

static enum examination_step on_unsupported(struct volume *volume)
{
	if (volume->config.reserve != RESERVE_ALWAYS && volume->reservation == RESERVATION_NONE) {
		volume->config.reserve = RESERVE_NEVER;
		return STEP_LIMITS;
	}
	fault_set(&volume->admission.examination.fault, FAULT_USAGE,
		  "the target has no persistent reservations; attach without --exclusive");
	return STEP_REFUSED;
}

enum examination_step reservation_not_recorded(struct volume *volume)
{
	fault_set(&volume->admission.examination.fault, FAULT_IO,
		  "the target cannot record a reservation key; with LIO, make the "
		  "directory /etc/target/pr there (pr under the path in "
		  "/sys/kernel/config/target/dbroot), or attach without --exclusive");
	return STEP_REFUSED;
}

static enum examination_step on_claim(struct volume *volume, enum scsi_verdict verdict)
{
	struct examination *examination = &volume->admission.examination;

	if (verdict == SCSI_UNSUPPORTED && examination->step == STEP_PREEMPT_AND_ABORT)
		return STEP_PREEMPT;
	if (verdict != SCSI_SUCCEEDED && verdict != SCSI_CONFLICT)
		return STEP_NOT_READY;
	examination->has_claimed = true;
	if (verdict == SCSI_SUCCEEDED) {
		/* An attention restarts the examination, which must then know that this is ours. */
		volume->holder_key = volume->config.reservation_key;
		hold(volume);
	}
	/* Without the abort, the old holder's last writes may still be on their way to the disk. */
	if (examination->step == STEP_PREEMPT) {
		volume->config.siblings->quiet_until_ns =
			volume->scheduler->now_ns + volume->config.fence_delay_ms * NS_PER_MS;
		queue_keep_quiet(volume);
	}
	return STEP_READ_RESERVATION;
}

enum examination_step reservation_next_step(struct volume *volume, enum scsi_verdict verdict,
					    struct scsi_answer answer)
{
	struct examination *examination = &volume->admission.examination;
	enum examination_step step = examination->step;
	struct scsi_reservation found;

	if (verdict != SCSI_SUCCEEDED)
		answer.length = 0;
	if (step == STEP_CLEAR) {
		/* A conflict means that the reservation was no longer ours to drop. */
		volume->must_release &= verdict != SCSI_SUCCEEDED && verdict != SCSI_CONFLICT;
		return STEP_PASSED;
	}
	if (step == STEP_UNREGISTER)
		return STEP_NAME_HOLDER;
	if (step == STEP_NAME_HOLDER)
		return name_holder(volume, answer);
	if (step == STEP_RESERVE || step == STEP_PREEMPT_AND_ABORT || step == STEP_PREEMPT)
		return on_claim(volume, verdict);
	if (verdict == SCSI_UNSUPPORTED)
		return on_unsupported(volume);
	if (verdict != SCSI_SUCCEEDED)
		return volume->config.reserve == RESERVE_NEVER ? STEP_LIMITS : STEP_NOT_READY;
	if (step == STEP_READ_KEYS)
		return on_keys(volume, answer);
	if (step == STEP_REGISTER) {
		examination->has_registered = true;
		return STEP_READ_RESERVATION;
	}
	return scsi_parse_reservation(answer, &found) ? on_reservation(volume, found)
						      : STEP_NOT_READY;
}
