/* Which links may carry a volume's I/O: none until the LUN behind it has proved to be this disk. */
#include <inttypes.h>

#include "queue_private.h"

#define RETRY_SOON_MS 500
#define RETRY_LATER_MS 3000
/* The first path to answer stands for the disk, so that of the URL gets a start on the others. */
#define HEAD_START_MS 200
#define HEAD_START_IF_PROVED_MS 5000
#define HEAD_START_IF_NAMED_MS 2000 /* on portals that the target once reported */
/* The wait for one answer while another path waits its turn. It doubles, for a slow disk. */
#define PATIENCE_MS UINT64_C(500)
#define PATIENCE_DOUBLINGS_MAX 7U
#define CONFIRMING_MS 1000

uint64_t validation_eligible(const struct io_queue *queue)
{
	uint64_t credible = own_paths_credible_links(queue);
	uint64_t mere_reports = queue->own_links & ~credible;

	/* A link that was ours may be up for a neighbour, and its own login is its fence. */
	return credible | (queue->client.doubt_links & ~mere_reports);
}

uint64_t validation_candidates(const struct io_queue *queue)
{
	return pool_links(queue->pool)->up & validation_eligible(queue);
}

static void forget(struct validation *validation, uint64_t links)
{
	validation->valid &= ~links;
	validation->confirming &= ~links;
	validation->optimized &= ~links;
	validation->standby &= ~links;
	validation->refused &= ~links;
	validation->not_ready &= ~links;
}

void validation_link_lost(struct io_queue *queue, unsigned int link)
{
	struct validation *validation = &queue->validation;

	forget(validation, LINK_BIT(link));
	validation->identified &= ~LINK_BIT(link);
	validation->due |= LINK_BIT(link);
	if (validation->examination.link == link)
		examination_cancel(queue);
}

void validation_recheck(struct io_queue *queue, uint64_t links, bool suspend)
{
	queue->validation.due |= links;
	if (suspend) {
		queue->validation.valid &= ~links;
		queue->validation.identified &= ~links;
		/* What it has seen so far may be from before the change. */
		if (links & LINK_BIT(queue->validation.examination.link) &&
		    queue->life != LIFE_CLOSING)
			examination_cancel(queue);
	}
	queue_changed(queue);
}

static void on_confirming_timer(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, validation.confirming_timer);

	queue->validation.confirming = 0;
	queue_changed(queue);
}

/* Ours may be the LUN that changed. It seldom is, so a short check is not reported as an outage. */
static void confirm(struct io_queue *queue, uint64_t link)
{
	struct validation *validation = &queue->validation;

	if (queue->usable && validation->valid & link) {
		if (!validation->confirming)
			timer_start(queue->scheduler, &validation->confirming_timer, CONFIRMING_MS);
		validation->confirming |= link;
	}
	validation_recheck(queue, link, true);
}

void validation_attention(struct io_queue *queue, unsigned int link, uint16_t sense_code)
{
	switch (sense_code) {
	case ASC_LUN_RESET:
	case ASC_COMMANDS_CLEARED:
		queue->reset_watch.heard_of_reset = true;
		break;
	case ASC_SPACE_IS_LOW:
		break;
	case ASC_ACCESS_STATE_CHANGED:
		validation_recheck(queue, UINT64_MAX, false);
		break;
	case ASC_CAPACITY_CHANGED:
	case ASC_MODE_PARAMETERS_CHANGED:
		validation_recheck(queue, LINK_BIT(link), false);
		break;
	case ASC_LUNS_CHANGED:
		confirm(queue, LINK_BIT(link));
		break;
	case ASC_RESERVATIONS_PREEMPTED:
	case ASC_REGISTRATIONS_PREEMPTED:
		reservation_preempted(queue, link);
		validation_recheck(queue, LINK_BIT(link), true);
		break;
	default: /* it may be another disk now, or another host's */
		validation_recheck(queue, LINK_BIT(link), true);
	}
}

/* What may change a reservation is never left unanswered. */
static void keep_others_from_waiting(struct io_queue *queue, uint64_t due)
{
	struct validation *validation = &queue->validation;
	const struct examination *examination = &validation->examination;
	uint64_t patience_ms = PATIENCE_MS
			       << MIN(validation->times_set_aside, PATIENCE_DOUBLINGS_MAX);

	if (!(due & ~PATH_LINKS(LINK_PATH(examination->link))) || queue->life >= LIFE_BROKEN)
		return;

	bool may_leave = examination->is_waiting_for_answer &&
			 (examination->step < STEP_REGISTER || examination->step > STEP_CLEAR);
	uint64_t waited_ms =
		may_leave ? (queue->scheduler->now_ns - examination->task->sent_ns) / NS_PER_MS : 0;

	if (waited_ms < patience_ms) {
		timer_start(queue->scheduler, &validation->patience_timer, patience_ms - waited_ms);
	} else {
		validation->times_set_aside++;
		examination_set_aside(queue);
	}
}

static void on_patience_timer(struct timer *timer)
{
	queue_changed(container_of(timer, struct io_queue, validation.patience_timer));
}

/* Whether only other links are due, while one of @first may yet answer within @start_ms. */
static bool gives_head_start(struct io_queue *queue, uint64_t due, uint64_t first,
			     uint64_t start_ms)
{
	uint64_t age_ms = (queue->scheduler->now_ns - queue->validation.began_ns) / NS_PER_MS;

	if (queue->life != LIFE_IDENTIFYING || age_ms >= start_ms || due & first ||
	    !(pool_links(queue->pool)->untried & first))
		return false;
	timer_start(queue->scheduler, &queue->validation.retry_timer, start_ms - age_ms);
	return true;
}

void validation_review(struct io_queue *queue)
{
	struct validation *validation = &queue->validation;
	uint64_t left = ~validation_eligible(queue);
	uint64_t due = validation->due & ~validation->mute & validation_candidates(queue);
	uint8_t once_proved = queue->shared->once_proved_paths;
	uint64_t first =
		once_proved ? links_of_paths(once_proved) : PATH_LINKS(queue->config.first_path);

	forget(validation, left);
	validation->identified &= ~left;
	validation->due |= left;
	if (validation->examination.is_active) {
		keep_others_from_waiting(queue, due & ~validation->valid);
		return;
	}
	if (queue->fence.reset == RESET_SENT)
		return;
	if (queue->life == LIFE_CLOSING) {
		if (queue->reservation.must_release && queue->usable) {
			unsigned int link = FIRST_LINK(queue->usable);

			/* Each link gets one try. */
			validation->valid &= ~LINK_BIT(link);
			examination_start(queue, link, STEP_CLEAR);
		}
		return;
	}
	if (!due || queue->life == LIFE_BROKEN) {
		validation->rescan_asked = false;
		return;
	}

	if (gives_head_start(queue, due, queue->named_links, HEAD_START_IF_NAMED_MS) ||
	    gives_head_start(queue, due, first,
			     once_proved ? HEAD_START_IF_PROVED_MS : HEAD_START_MS))
		return;
	if (queue->life == LIFE_IDENTIFYING && due & first & queue->named_links)
		first &= queue->named_links;
	if (queue_is_opening(queue) && due & first)
		due &= first;

	/* A link that could restore I/O goes before one that already carries it. */
	unsigned int link = FIRST_LINK(due & ~validation->valid ? due & ~validation->valid : due);

	validation->due &= ~LINK_BIT(link);
	examination_start(queue, link, STEP_FIND_ADDRESS);
}

static void retry(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, validation.retry_timer);
	const struct validation *validation = &queue->validation;

	validation_recheck(queue, validation->standby | validation->refused | validation->not_ready,
			   false);
}

static void note_identified(struct validation *validation)
{
	validation->identified |= LINK_BIT(validation->examination.link);
	validation->identified_ns[validation->examination.link] =
		validation->examination.started_ns;
}

bool validation_is_identified_since(struct io_queue *queue, unsigned int link, uint64_t since_ns)
{
	struct validation *validation = &queue->validation;
	const struct examination *examination = &validation->examination;

	if (!(validation->identified & LINK_BIT(link)))
		return false;
	if (validation->identified_ns[link] >= since_ns)
		return true;
	if (!(validation->due & LINK_BIT(link)) &&
	    !(examination->is_active && examination->link == link))
		validation_recheck(queue, LINK_BIT(link), false);
	return false;
}

void validation_conclude(struct io_queue *queue)
{
	struct validation *validation = &queue->validation;
	const struct examination *examination = &validation->examination;
	uint64_t bit = LINK_BIT(examination->link);

	if (queue->life == LIFE_CLOSING || queue->life == LIFE_BROKEN)
		return;
	forget(validation, bit);
	if (examination->step == STEP_PASSED) {
		queue_describe(queue, examination);
		note_identified(validation);
		validation->times_set_aside = 0;
		identity_examined(queue, examination->link, examination->started_ns);
		proof_link_passed(queue, examination->link);
		validation->addressed_paths |= PATH_BIT(LINK_PATH(examination->link));
		validation->valid |= bit;
		validation->optimized |= examination->access == SCSI_ACCESS_OPTIMIZED ? bit : 0;
		return;
	}
	if (examination->step == STEP_STANDBY) {
		validation->standby |= bit;
	} else {
		validation->identified &= ~bit;
		*(examination->step == STEP_REFUSED ? &validation->refused
						    : &validation->not_ready) |= bit;
		queue->refusals[LINK_PATH(examination->link)] = examination->fault;
	}
	if (queue_is_opening(queue))
		queue->last_error = examination->fault;
	if (!timer_is_armed(&validation->retry_timer))
		timer_start(queue->scheduler, &validation->retry_timer,
			    validation->valid || examination->step == STEP_REFUSED ? RETRY_LATER_MS
										   : RETRY_SOON_MS);
}

static const char *or_none(const char *text)
{
	return *text ? text : "none";
}

static bool is_same_disk(const struct io_queue *queue, const struct examination *examination,
			 struct fault *fault)
{
	const struct volume_info *info = &queue->info;
	const struct scsi_disk *disk = &examination->disk;
	struct volume_info seen = queue_info_from(queue, examination);

	if (!queue_has_identity(queue, &seen.identity))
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

static void apply_size(struct io_queue *queue, uint64_t size_bytes, uint64_t expected_bytes)
{
	uint64_t shrunk_to_bytes = size_bytes < expected_bytes ? size_bytes : 0;
	uint64_t shared_bytes = queue->shared->size_bytes;

	if (shrunk_to_bytes && shrunk_to_bytes != queue->shrunk_to_bytes) {
		fault_set(&queue->last_error, FAULT_IO,
			  "the LUN has shrunk from %" PRIu64 " to %" PRIu64
			  " bytes; the volume keeps its size, and I/O past the new end fails until "
			  "the LUN is grown back",
			  expected_bytes, size_bytes);
		queue_event(queue, VOLUME_EVENT_ALARM, "%s", queue->last_error.text);
	}
	/* Those that were refused for their size may only have seen the change first. */
	if (size_bytes != (queue->shrunk_to_bytes ? queue->shrunk_to_bytes : expected_bytes))
		queue->validation.due |= queue->validation.refused;
	queue->shrunk_to_bytes = shrunk_to_bytes;
	/* Of the queues that see one growth, the first tells of it. */
	while (size_bytes > shared_bytes) {
		if (!atomic_compare_exchange_weak(&queue->shared->size_bytes, &shared_bytes,
						  size_bytes))
			continue;
		queue_adopt_size(queue);
		queue_event(queue, VOLUME_EVENT_SIZE, "grew from %" PRIu64 " to %" PRIu64 " bytes",
			    shared_bytes, size_bytes);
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

/* A change of size counts only when it is seen by a session that has known the disk, if any can. */
static bool has_our_size(struct io_queue *queue, struct examination *examination,
			 uint64_t size_bytes)
{
	const struct validation *validation = &queue->validation;
	unsigned int link = examination->link;
	uint64_t expected_bytes =
		queue->shrunk_to_bytes ? queue->shrunk_to_bytes : examination->size_at_start;
	bool is_proved = queue->shared->proved_paths & PATH_BIT(LINK_PATH(link));
	bool has_known_disk = is_proved || !queue->shared->proved_paths ||
			      validation->addressed_paths & PATH_BIT(LINK_PATH(link));
	uint64_t witnesses =
		proof_witnesses(queue, link) & (is_proved ? validation->valid : UINT64_MAX);

	if (size_bytes == expected_bytes || size_bytes == queue->shared->size_bytes)
		return true;
	if (witnesses && !(is_proved && validation->identified & LINK_BIT(link))) {
		validation_recheck(queue, witnesses, false);
		fault_set(&examination->fault, FAULT_NOT_FOUND,
			  "the LUN has %" PRIu64 " bytes here and %" PRIu64
			  " on another path, so it may be a different disk; leave this portal out, "
			  "or resize the LUN there too",
			  size_bytes, expected_bytes);
		return false;
	}
	if ((!queue->info.weak_identity && has_known_disk) ||
	    validation->identified & LINK_BIT(link) ||
	    (examination->is_rescan && !validation->identified) ||
	    (is_proved && size_bytes > expected_bytes && !disk_is_anonymous(&queue->info)))
		return true;
	fault_set(&examination->fault, FAULT_NOT_FOUND,
		  "the LUN has %" PRIu64 " bytes, not %" PRIu64
		  ", and %s, so it may be a different disk; if it was only resized, run rescan",
		  size_bytes, expected_bytes,
		  queue->info.weak_identity ? "no unique identity"
					    : "this path has never shown it");
	return false;
}

/* The address may be another target's by now. */
static bool may_open_through(struct io_queue *queue, const struct volume_info *info)
{
	struct examination *examination = &queue->validation.examination;
	uint8_t path = PATH_BIT(LINK_PATH(examination->link));
	char key[DIGEST_TEXT_SIZE];

	if (queue->named_links & LINK_BIT(examination->link))
		return true;
	disk_key(info, queue->options->target.iscsi.target_name, queue->options->lun, key);
	if (!strcmp(key, queue->shared->known_disk) && !disk_is_anonymous(info) &&
	    (!info->weak_identity || queue->shared->once_proved_paths & path))
		return true;
	fault_set(&examination->fault, FAULT_UNREACHABLE,
		  "no named portal can be used, and one that the target once reported is not "
		  "known to lead to the same disk; mend a portal, or name another");
	return false;
}

enum examination_step validation_check_identity(struct io_queue *queue)
{
	struct validation *validation = &queue->validation;
	struct examination *examination = &validation->examination;
	const struct scsi_disk *disk = &examination->disk;

	if (!is_usable_disk(disk, &examination->fault))
		return STEP_REFUSED;
	if (queue->info.block_size) {
		uint64_t size_bytes = disk->blocks * disk->block_size;

		if (!is_same_disk(queue, examination, &examination->fault) ||
		    !proof_admits(queue, LINK_PATH(examination->link), &examination->fault) ||
		    !has_our_size(queue, examination, size_bytes))
			return STEP_REFUSED;
		apply_size(queue, size_bytes, examination->size_at_start);
		note_identified(validation);
	} else {
		struct volume_info info = queue_info_from(queue, examination);

		if (!proof_admits(queue, LINK_PATH(examination->link), &examination->fault) ||
		    !may_open_through(queue, &info) ||
		    queue->config.events->check(queue->config.owner, &info, &examination->fault))
			return STEP_REFUSED;
		queue_set_info(queue, &info);
		examination->size_at_start = info.size_bytes;
		queue->life = LIFE_IDENTIFIED;
		queue->config.events->reached(queue->config.owner, QUEUE_IDENTIFIED);
		return STEP_CHECK_IDENTITY;
	}
	if (examination->access == SCSI_ACCESS_IN_TRANSITION) {
		fault_set(&examination->fault, FAULT_UNREACHABLE,
			  "this portal is changing its access state; if that lasts, check the "
			  "target");
		return STEP_NOT_READY;
	}
	if (examination->access == SCSI_ACCESS_NONE) {
		fault_set(&examination->fault, FAULT_UNREACHABLE,
			  "this portal is on standby for the LUN; add an active one with --portal");
		return STEP_STANDBY;
	}
	return STEP_READ_RESERVATION;
}

void queue_examine_again(struct io_queue *queue)
{
	validation_recheck(queue, UINT64_MAX, false);
}

void queue_rescan(struct io_queue *queue)
{
	queue->validation.rescan_asked = true;
	queue->validation.addressed_paths = 0;
	queue->proof.compared_paths &= queue->shared->proved_paths;
	queue->shared->suspect_paths |= queue->shared->disproved_paths;
	queue->shared->disproved_paths = 0;
	validation_recheck(queue, UINT64_MAX, false);
}

bool queue_is_examining(const struct io_queue *queue)
{
	return queue->life != LIFE_BROKEN &&
	       (queue->validation.examination.is_active ||
		(queue->validation.due & ~queue->validation.mute & validation_candidates(queue)));
}

void validation_init(struct io_queue *queue)
{
	queue->validation.due = UINT64_MAX;
	queue->validation.began_ns = queue->scheduler->now_ns;
	queue->validation.retry_timer.expired = retry;
	queue->validation.patience_timer.expired = on_patience_timer;
	queue->validation.confirming_timer.expired = on_confirming_timer;
}

void validation_fini(struct io_queue *queue)
{
	timer_stop(&queue->validation.retry_timer);
	timer_stop(&queue->validation.patience_timer);
	timer_stop(&queue->validation.confirming_timer);
}
