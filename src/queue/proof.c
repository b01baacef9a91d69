/*
 * That a path leads to this very disk, and not to another with its identity. The first path stands
 * for the disk. Another is proved by our reservation, or by a block that a client changes through
 * the first and that it then shows changed. It is disproved if it shows other contents.
 */
#include "queue_private.h"

/* A client's write waits no longer than this for the reads around it. */
#define PATIENCE_MS 200
#define COMPARISON_PATIENCE_MS 2000
/* After an attempt that showed nothing, as when a write changed nothing. */
#define PAUSE_MS 20
/* In turn through the proved path and the other, so that a change in between cannot mislead. */
#define COMPARISON_READS 21

static const char *portal_of(struct io_queue *queue, unsigned int path, char text[PORTAL_TEXT_SIZE])
{
	return portal_format(pool_portal(queue->pool, path), text);
}

void proof_accept(struct io_queue *queue, unsigned int path, const char *how)
{
	char portal[PORTAL_TEXT_SIZE];

	queue->shared->suspect_paths &= (uint8_t)~PATH_BIT(path);
	if (!(queue->own_paths & PATH_BIT(path)) ||
	    atomic_fetch_or(&queue->shared->proved_paths, PATH_BIT(path)) & PATH_BIT(path))
		return;
	queue_event(queue, VOLUME_EVENT_PROOF, "path %s leads to this disk: %s",
		    portal_of(queue, path, portal), how);
	queue_changed(queue);
}

static void disprove(struct io_queue *queue, unsigned int path, const char *how)
{
	char portal[PORTAL_TEXT_SIZE];

	if (!(queue->own_paths & PATH_BIT(path)) ||
	    atomic_fetch_or(&queue->shared->disproved_paths, PATH_BIT(path)) & PATH_BIT(path))
		return;
	queue_event(queue, VOLUME_EVENT_ALARM,
		    "path %s leads to another disk with the same identity: %s%s",
		    portal_of(queue, path, portal), how,
		    queue->proof.has_failed_over
			    ? "; I/O has gone there during a failover, so check the data on both"
			    : "");
	queue_changed(queue);
}

bool proof_admits(const struct io_queue *queue, unsigned int path, struct fault *fault)
{
	if (!(queue->shared->disproved_paths & PATH_BIT(path)))
		return true;
	fault_set(fault, FAULT_NOT_FOUND,
		  "it leads to another disk with the same identity; leave this portal out and give "
		  "each disk a serial of its own, or mend it and run rescan");
	return false;
}

void proof_link_passed(struct io_queue *queue, unsigned int link)
{
	struct volume_shared *shared = queue->shared;
	uint8_t none = 0, path = PATH_BIT(LINK_PATH(link));
	bool may_stand = shared->once_proved_paths ? shared->once_proved_paths & path
						   : !queue->info.weak_identity ||
							     queue->named_links & LINK_BIT(link);

	if (may_stand && queue->own_paths & path && !(shared->suspect_paths & path))
		atomic_compare_exchange_strong(&shared->proved_paths, &none, path);
}

uint64_t proof_witnesses(const struct io_queue *queue, unsigned int link)
{
	const struct pool_links *links = pool_links(queue->pool);
	const struct validation *validation = &queue->validation;

	return links_of_paths(queue->shared->proved_paths) & ~PATH_LINKS(LINK_PATH(link)) &
	       (links->untried | links->up) & queue->own_links &
	       ~(validation->standby | validation->refused | validation->not_ready);
}

bool proof_doubts_reservation(struct io_queue *queue, unsigned int link)
{
	struct proof *proof = &queue->proof;
	uint64_t witnesses = proof_witnesses(queue, link);

	if (queue->shared->proved_paths & PATH_BIT(LINK_PATH(link)) || !witnesses)
		return false;
	if (!(proof->doubted & LINK_BIT(link)))
		proof->doubted_ns = queue->scheduler->now_ns;
	for_each_link(witness,
		      proof->doubted & LINK_BIT(link) ? witnesses & queue->validation.valid : 0)
		if (queue->validation.identified_ns[witness] >= proof->doubted_ns)
			disprove(queue, LINK_PATH(link), "it does not show our reservation");
	proof->doubted |= LINK_BIT(link);
	validation_recheck(queue, witnesses, false);
	return true;
}

static void finish(struct io_queue *queue)
{
	struct proof *proof = &queue->proof;

	proof->compared_paths |= proof->paths;
	timer_stop(&proof->timer);
	if (proof->step != PROOF_COMPARING && proof->paths & ~queue->shared->proved_paths)
		timer_start(queue->scheduler, &proof->timer, PAUSE_MS);
	proof->step = PROOF_IDLE;
	proof->write = NULL;
	queue_changed(queue);
}

static void on_timer(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, proof.timer);

	if (queue->proof.step != PROOF_IDLE)
		finish(queue);
}

static void enter(struct io_queue *queue, enum proof_step step)
{
	struct proof *proof = &queue->proof;

	proof->step = step;
	proof->unread_paths = proof->paths;
	timer_stop(&proof->timer);
	if (step != PROOF_WRITING)
		timer_start(queue->scheduler, &proof->timer,
			    step == PROOF_COMPARING ? COMPARISON_PATIENCE_MS : PATIENCE_MS);
}

/* Nothing more can be learnt of a disk that we do not write, so a strong identity is believed. */
static void compare_next_place(struct io_queue *queue, unsigned int path)
{
	struct proof *proof = &queue->proof;
	uint64_t first_partition = MIB >> queue->block_shift;

	proof->reads = 0;
	if (!proof->lba && queue->info.size_bytes >= MIB + ARENA_PAGE_BYTES) {
		proof->lba = first_partition;
		return;
	}
	if (queue->info.read_only && !queue->info.weak_identity)
		proof_accept(queue, path, "it has its unique identity, and begins with its data");
	finish(queue);
}

static void take_comparison(struct io_queue *queue, uint64_t digest)
{
	struct proof *proof = &queue->proof;
	unsigned int path = FIRST_LINK(proof->paths);
	uint64_t *seen = proof->reads % 2 ? &proof->found[path] : &proof->expected;
	bool has_changed = proof->reads >= 2 && *seen != digest;

	*seen = digest;
	if (has_changed) {
		finish(queue);
	} else if (++proof->reads >= 2 && proof->expected == proof->found[path]) {
		compare_next_place(queue, path);
	} else if (proof->reads == COMPARISON_READS) {
		if (list_is_empty(&queue->writing) &&
		    io_write_generation(queue) == proof->writes_before)
			disprove(queue, path, "it holds other data");
		finish(queue);
	}
}

static void take_read_back(struct io_queue *queue, unsigned int path, uint64_t digest)
{
	struct proof *proof = &queue->proof;

	proof->unread_paths &= (uint8_t)~PATH_BIT(path);
	if (proof->step == PROOF_READING_BEFORE) {
		proof->found[path] = digest;
		if (!proof->unread_paths)
			enter(queue, PROOF_WRITING);
		return;
	}
	if (proof->found[path] != proof->expected && digest == proof->expected)
		proof_accept(queue, path, "it shows a block that was changed through another");
	else if (proof->found[path] != proof->expected && digest == proof->found[path])
		proof->unchanged_paths |= PATH_BIT(path);
	if (!proof->unread_paths && proof->unchanged_paths)
		enter(queue, PROOF_CONFIRMING);
	else if (!proof->unread_paths)
		finish(queue);
}

static void on_read(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	struct proof *proof = &queue->proof;
	uint64_t digest = 0;
	bool is_read = probe_end(task, result, &digest);

	proof->is_asking = false;
	if (proof->step == PROOF_IDLE)
		return;
	if (is_read && proof->step == PROOF_COMPARING) {
		take_comparison(queue, digest);
	} else if (is_read && proof->step != PROOF_CONFIRMING) {
		take_read_back(queue, LINK_PATH(task->link), digest);
	} else {
		/* Somebody else may have put the old contents back. */
		for_each_link(path,
			      is_read && digest == proof->expected ? proof->unchanged_paths : 0)
			disprove(queue, (unsigned int)path,
				 "it does not show what was written through another");
		finish(queue);
	}
}

static uint8_t pending_paths(const struct proof *proof)
{
	uint8_t paths = 0;

	for_each_link(link, proof->pending)
		paths |= PATH_BIT(LINK_PATH(link));
	return paths;
}

static void read_next(struct io_queue *queue)
{
	struct proof *proof = &queue->proof;
	bool is_comparing = proof->step == PROOF_COMPARING;
	bool asks_proved = is_comparing ? proof->reads % 2 == 0 : proof->step == PROOF_CONFIRMING;
	uint64_t links = asks_proved ? links_of_paths(proof->proved_paths)
				     : PATH_LINKS(FIRST_LINK(proof->unread_paths));
	uint32_t blocks = MIN(ARENA_PAGE_BYTES >> queue->block_shift,
			      queue->capabilities.max_transfer_blocks);

	blocks = is_comparing ? (uint32_t)MIN(blocks, queue->info.size_bytes >> queue->block_shift)
			      : 1;
	proof->is_asking = probe_start(queue, links & queue->validation.valid,
				       (struct scsi_range){ proof->lba, blocks }, on_read);
}

static void tell_of_failover(struct io_queue *queue)
{
	uint64_t unproved = queue->usable & ~links_of_paths(queue->proof.proved_paths);
	char portal[PORTAL_TEXT_SIZE];

	if (!unproved || !queue->info.weak_identity || queue->proof.has_failed_over)
		return;
	queue->proof.has_failed_over = true;
	queue_event(queue, VOLUME_EVENT_ALARM,
		    "I/O fails over to %s, which is not proved to lead to the same disk",
		    portal_of(queue, LINK_PATH(FIRST_LINK(unproved)), portal));
}

void proof_review(struct io_queue *queue)
{
	struct proof *proof = &queue->proof;
	uint64_t disproved = links_of_paths(proof->disproved_paths) & queue->validation.valid;
	uint8_t uncompared = pending_paths(proof) & (uint8_t)~proof->compared_paths;

	if (queue->life != LIFE_OPEN)
		return;
	if (disproved)
		validation_recheck(queue, disproved, true);
	tell_of_failover(queue);
	if (proof->step == PROOF_IDLE && uncompared && !proof->is_asking) {
		proof->paths = PATH_BIT(FIRST_LINK(uncompared));
		proof->reads = 0;
		proof->lba = 0;
		proof->writes_before = io_write_generation(queue);
		enter(queue, PROOF_COMPARING);
	}
	if (proof->step != PROOF_IDLE && proof->step != PROOF_WRITING && !proof->is_asking)
		read_next(queue);
}

bool proof_lets_write(struct io_queue *queue, const struct io_request *request)
{
	struct proof *proof = &queue->proof;
	uint64_t block_bytes = queue->info.block_size;
	uint64_t offset = roundup(request->offset, block_bytes);
	uint64_t end = request->offset + request->length;

	if (proof->step >= PROOF_READING_AFTER)
		return end <= proof->lba * block_bytes ||
		       request->offset >= (proof->lba + 1) * block_bytes;
	if (proof->step != PROOF_IDLE)
		return proof->step != PROOF_READING_BEFORE;
	if (!proof->pending || proof->is_asking || timer_is_armed(&proof->timer) ||
	    request->op != IO_WRITE || offset + block_bytes > end)
		return true;

	struct iovec data = bounce_place_of(request, offset);

	if (data.iov_len < block_bytes)
		return true;
	proof->write = request;
	proof->paths = pending_paths(proof);
	proof->unchanged_paths = 0;
	proof->lba = offset >> queue->block_shift;
	proof->expected = probe_digest(data.iov_base, block_bytes);
	enter(queue, PROOF_READING_BEFORE);
	read_next(queue);
	return false;
}

void proof_write_ended(struct io_queue *queue)
{
	struct proof *proof = &queue->proof;
	const struct io_request *request = proof->write;

	proof->write = NULL;
	if (proof->step != PROOF_WRITING || request->error ||
	    request->progress.used_paths & proof->paths) {
		finish(queue);
		return;
	}
	enter(queue, PROOF_READING_AFTER);
	read_next(queue);
}

void proof_init(struct io_queue *queue)
{
	queue->proof.timer.expired = on_timer;
}
