/* Which links may carry a volume's I/O: none until the LUN behind it has proved to be this disk. */
#include <inttypes.h>

#include "volume_private.h"

#define RETRY_SOON_MS 500
#define RETRY_LATER_MS 3000

uint64_t admission_candidates(const struct volume *volume)
{
	const struct pool_links *links = pool_links(volume->pool);
	/* A weak identity proves nothing, so only the user's word makes a portal one of its paths.
	 */
	bool trusts_discovery = volume->info.block_size && !volume->info.weak_identity;

	return links->up & (trusts_discovery ? UINT64_MAX : ~links->discovered);
}

static void forget(struct admission *admission, uint64_t links)
{
	admission->admitted &= ~links;
	admission->optimized &= ~links;
	admission->standby &= ~links;
	admission->refused &= ~links;
	admission->not_ready &= ~links;
}

void admission_link_lost(struct volume *volume, unsigned int link)
{
	struct admission *admission = &volume->admission;

	forget(admission, LINK_BIT(link));
	admission->proven &= ~LINK_BIT(link);
	admission->due |= LINK_BIT(link);
	if (admission->examination.link == link)
		examination_cancel(volume);
}

void admission_recheck(struct volume *volume, uint64_t links, bool suspend)
{
	volume->admission.due |= links;
	if (suspend) {
		volume->admission.admitted &= ~links;
		volume->admission.proven &= ~links;
		/* What it has seen so far may be from before the change. */
		if (links & LINK_BIT(volume->admission.examination.link) &&
		    volume->life != LIFE_CLOSING)
			examination_cancel(volume);
	}
	volume_changed(volume);
}

void admission_attention(struct volume *volume, unsigned int link, uint16_t sense_code)
{
	switch (sense_code) {
	case ASC_LUN_RESET:
	case ASC_COMMANDS_CLEARED:
		volume->strays.heard_of_reset = true;
		break;
	case ASC_ACCESS_STATE_CHANGED:
		admission_recheck(volume, UINT64_MAX, false);
		break;
	case ASC_CAPACITY_CHANGED:
	case ASC_MODE_PARAMETERS_CHANGED:
		admission_recheck(volume, LINK_BIT(link), false);
		break;
	default: /* it may be another disk now, or another host's */
		admission_recheck(volume, LINK_BIT(link), true);
	}
}

void admission_review(struct volume *volume)
{
	struct admission *admission = &volume->admission;
	uint64_t due = admission->due & admission_candidates(volume);

	if (admission->examination.is_active || volume->fence.reset == RESET_SENT)
		return;
	if (volume->life == LIFE_CLOSING) {
		if (volume->must_release && volume->usable) {
			unsigned int link = FIRST_LINK(volume->usable);

			/* Each link gets one try. */
			admission->admitted &= ~LINK_BIT(link);
			examination_start(volume, link, STEP_CLEAR);
		}
		return;
	}
	if (!due || volume->life == LIFE_BROKEN) {
		admission->rescan_asked = false;
		return;
	}

	/* A link that could restore I/O goes before one that already carries it. */
	unsigned int link =
		FIRST_LINK(due & ~admission->admitted ? due & ~admission->admitted : due);

	admission->due &= ~LINK_BIT(link);
	examination_start(volume, link, STEP_FIND_ADDRESS);
}

static void retry(struct timer *timer)
{
	struct volume *volume = container_of(timer, struct volume, admission.retry_timer);
	const struct admission *admission = &volume->admission;

	admission_recheck(volume, admission->standby | admission->refused | admission->not_ready,
			  false);
}

static void prove(struct admission *admission)
{
	admission->proven |= LINK_BIT(admission->examination.link);
	admission->proven_ns[admission->examination.link] = admission->examination.started_ns;
}

bool admission_is_proven_since(struct volume *volume, unsigned int link, uint64_t since_ns)
{
	struct admission *admission = &volume->admission;
	const struct examination *examination = &admission->examination;

	if (!(admission->proven & LINK_BIT(link)))
		return false;
	if (admission->proven_ns[link] >= since_ns)
		return true;
	if (!(admission->due & LINK_BIT(link)) &&
	    !(examination->is_active && examination->link == link))
		admission_recheck(volume, LINK_BIT(link), false);
	return false;
}

void admission_conclude(struct volume *volume)
{
	struct admission *admission = &volume->admission;
	const struct examination *examination = &admission->examination;
	uint64_t bit = LINK_BIT(examination->link);

	if (volume->life == LIFE_CLOSING || volume->life == LIFE_BROKEN)
		return;
	forget(admission, bit);
	if (examination->step == STEP_PASSED) {
		volume_describe(volume, examination);
		prove(admission);
		admission->admitted |= bit;
		admission->optimized |= examination->access == SCSI_ACCESS_OPTIMIZED ? bit : 0;
		return;
	}
	if (examination->step == STEP_STANDBY) {
		admission->standby |= bit;
	} else {
		admission->proven &= ~bit;
		*(examination->step == STEP_REFUSED ? &admission->refused
						    : &admission->not_ready) |= bit;
		volume->refusals[LINK_PATH(examination->link)] = examination->fault;
	}
	if (volume->life == LIFE_OPENING)
		volume->last_error = examination->fault;
	if (!timer_is_armed(&admission->retry_timer))
		timer_start(volume->scheduler, &admission->retry_timer,
			    admission->admitted || examination->step == STEP_REFUSED
				    ? RETRY_LATER_MS
				    : RETRY_SOON_MS);
}

static const char *or_none(const char *text)
{
	return *text ? text : "none";
}

static bool is_same_disk(const struct volume_info *info, const struct scsi_disk *disk,
			 struct fault *fault)
{
	if (strcmp(info->identity.designator, disk->designator) != 0 ||
	    strcmp(info->identity.serial, disk->serial) != 0)
		fault_set(fault, FAULT_NOT_FOUND,
			  "the LUN is a different disk: its serial is %s (%s), and this volume's "
			  "is %s (%s); put the original back, or detach",
			  or_none(disk->serial), or_none(disk->designator),
			  or_none(info->identity.serial), or_none(info->identity.designator));
	else if (info->block_size != disk->block_size)
		fault_set(fault, FAULT_NOT_FOUND,
			  "the LUN has %u-byte blocks, and this volume has %u-byte ones; change it "
			  "back, or detach",
			  disk->block_size, info->block_size);
	else if (info->protection && disk->protection_type != 1)
		fault_set(fault, FAULT_NOT_FOUND,
			  "the LUN has lost its protection information; restore it, or detach");
	else
		return true;
	return false;
}

static void apply_size(struct volume *volume, uint64_t size_bytes, uint64_t expected_bytes)
{
	uint64_t shrunk_to_bytes = size_bytes < expected_bytes ? size_bytes : 0;
	uint64_t shared_bytes = volume->config.siblings->size_bytes;

	if (shrunk_to_bytes && shrunk_to_bytes != volume->shrunk_to_bytes) {
		fault_set(&volume->last_error, FAULT_IO,
			  "the LUN has shrunk from %" PRIu64 " to %" PRIu64
			  " bytes; the volume keeps its size, and I/O past the new end fails until "
			  "the LUN is grown back",
			  expected_bytes, size_bytes);
		volume_event(volume, VOLUME_EVENT_ALARM, "%s", volume->last_error.text);
	}
	volume->shrunk_to_bytes = shrunk_to_bytes;
	/* Of the queues that see one growth, the first tells of it. */
	while (size_bytes > shared_bytes) {
		if (!atomic_compare_exchange_weak(&volume->config.siblings->size_bytes,
						  &shared_bytes, size_bytes))
			continue;
		volume_adopt_size(volume);
		volume_event(volume, VOLUME_EVENT_SIZE,
			     "grew from %" PRIu64 " to %" PRIu64 " bytes", shared_bytes,
			     size_bytes);
		break;
	}
}

static bool is_usable_disk(const struct scsi_disk *disk, struct fault *fault)
{
	if (disk->block_size < 512 || disk->block_size > ARENA_PAGE_BYTES ||
	    !powerof2(disk->block_size))
		fault_set(fault, FAULT_IO,
			  "the LUN has %u-byte blocks; give it blocks of 512, 1024, 2048 or 4096 "
			  "bytes",
			  disk->block_size);
	else if (disk->blocks == 0 || disk->blocks > (uint64_t)INT64_MAX / disk->block_size)
		fault_set(fault, FAULT_IO,
			  "the LUN reports an impossible size; check its backing store");
	else
		return true;
	return false;
}

enum examination_step admission_check_identity(struct volume *volume)
{
	struct admission *admission = &volume->admission;
	struct examination *examination = &admission->examination;
	const struct scsi_disk *disk = &examination->disk;
	uint64_t bit = LINK_BIT(examination->link);

	if (!is_usable_disk(disk, &examination->fault))
		return STEP_REFUSED;
	if (volume->info.block_size) {
		uint64_t size_bytes = disk->blocks * disk->block_size;
		/* With a weak identity, size is all that tells a new path's disk from ours. */
		bool may_differ = !volume->info.weak_identity || (admission->proven & bit) ||
				  (examination->is_rescan && !admission->proven);

		if (!is_same_disk(&volume->info, disk, &examination->fault))
			return STEP_REFUSED;
		if (size_bytes != examination->size_at_start && !may_differ) {
			fault_set(&examination->fault, FAULT_NOT_FOUND,
				  "the LUN has %" PRIu64 " bytes, not %" PRIu64
				  ", and no unique identity, so it may be a different disk; if it "
				  "was only resized, run rescan",
				  size_bytes, examination->size_at_start);
			return STEP_REFUSED;
		}
		apply_size(volume, size_bytes, examination->size_at_start);
		prove(admission);
	} else if (volume->config.identified) {
		struct volume_info info = volume_info_from(volume, examination);

		if (volume->config.identified(volume->config.owner, &info, &examination->fault))
			return STEP_REFUSED;
	}
	if (examination->access == SCSI_ACCESS_NONE) {
		fault_set(&examination->fault, FAULT_UNREACHABLE,
			  "this portal is on standby for the LUN; add an active one with --portal");
		return STEP_STANDBY;
	}
	return STEP_READ_RESERVATION;
}

void volume_rescan(struct volume *volume)
{
	volume->admission.rescan_asked = true;
	admission_recheck(volume, UINT64_MAX, false);
}

bool volume_is_examining(const struct volume *volume)
{
	return volume->life != LIFE_BROKEN &&
	       (volume->admission.examination.is_active ||
		(volume->admission.due & admission_candidates(volume)));
}

void admission_init(struct volume *volume)
{
	volume->admission.due = UINT64_MAX;
	volume->admission.retry_timer.expired = retry;
}

void admission_fini(struct volume *volume)
{
	timer_stop(&volume->admission.retry_timer);
}
