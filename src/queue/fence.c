/*
 * Writes in doubt. One that was in flight on a lost connection may still reach the disk, so it is
 * acknowledged only once that session is known to be over: by a login with its ISID, or failing
 * that by a LUN reset. If it was failed instead, no later write starts until then.
 */
#include <assert.h>
#include <errno.h>

#include "queue_private.h"

/* How long a login gets to do the job before the LUN is reset, which other hosts notice. */
#define RESET_AFTER_MS 1000
#define RESET_DESPITE_LOGIN_MS 20000
#define RESET_RETRY_MS 5000
#define RESET_BUSY_MS 50
#define QUIETING_MS UINT64_C(250)

static void set_barrier(struct io_queue *queue, uint64_t links)
{
	if (links && !queue->fence.barrier)
		queue->shared->barriers++;
	if (!links && queue->fence.barrier)
		queue->shared->barriers--;
	queue->fence.barrier = links;
}

static void keep_quiet(struct io_queue *queue, uint64_t delay_ms)
{
	uint64_t until_ns = queue->scheduler->now_ns + delay_ms * NS_PER_MS;

	if (queue->shared->quiet_until_ns < until_ns)
		queue->shared->quiet_until_ns = until_ns;
}

/* They have yet to be cut off. */
static uint64_t unfenced(const struct io_queue *queue)
{
	return queue->client.doubt_links & ~queue->fence.settling & ~queue->fence.undrained;
}

static void look_again(struct io_queue *queue, uint64_t delay_ms)
{
	timer_start(queue->scheduler, &queue->fence.reset_timer, delay_ms);
}

static void clear_doubt(struct io_queue *queue, uint64_t links)
{
	struct fence *fence = &queue->fence;

	if (!links)
		return;
	queue->client.doubt_links &= ~links;
	fence->settling &= ~links;
	fence->undrained &= ~links;
	fence->needs_reset &= ~links;
	fence->needs_no_login &= ~links;
	set_barrier(queue, fence->barrier & ~links);
	if (!queue->client.doubt_links) {
		fence->is_stuck = false;
		sweep_stop(queue);
		queue_event(queue, VOLUME_EVENT_FENCE, "no write is in doubt any more");
		queue->config.events->reached(queue->config.owner, QUEUE_FENCED);
	}
	requests_links_fenced(queue, links);
	queue_changed(queue);
}

static void on_settled(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, fence.settle_timer);

	clear_doubt(queue, queue->fence.settling);
}

static void settle(struct io_queue *queue, uint64_t links)
{
	queue->fence.settling |= links;
	queue->fence.undrained &= ~links;
	timer_start(queue->scheduler, &queue->fence.settle_timer, queue->shared->fence_delay_ms);
}

static void cut_off(struct io_queue *queue, uint64_t links)
{
	struct fence *fence = &queue->fence;

	if (!links)
		return;
	if (disk_fencing_traits(&queue->info).login_drains && !fence->awaits_drain) {
		clear_doubt(queue, links);
	} else if (!queue->options->strict_fencing && !fence->awaits_drain) {
		settle(queue, links);
	} else {
		fence->undrained |= links;
		if (fence->reset == RESET_NONE)
			look_again(queue, 0);
	}
}

void fence_add_doubt(struct io_queue *queue, uint64_t links)
{
	struct fence *fence = &queue->fence;

	if (!unfenced(queue)) {
		fence->since_ns = queue->scheduler->now_ns;
		look_again(queue, RESET_AFTER_MS);
	}
	queue->client.doubt_links |= links;
	fence->settling &= ~links;
	fence->undrained &= ~links;
	fence->needs_no_login &= ~links;
	fence->being_reset &= ~links;
	pool_request_fence(queue->pool);
	queue_changed(queue);
}

void fence_raise_barrier(struct io_queue *queue, uint64_t links)
{
	assert((links & queue->client.doubt_links) == links);
	set_barrier(queue, queue->fence.barrier | links);
}

void fence_await_drain(struct io_queue *queue, bool delay_will_do)
{
	uint64_t link = LINK_BIT(queue->validation.examination.link);

	if (delay_will_do && !queue->options->strict_fencing) {
		keep_quiet(queue, queue->shared->fence_delay_ms);
		return;
	}
	fence_add_doubt(queue, link);
	fence_raise_barrier(queue, link);
	queue->fence.undrained |= link;
	queue->fence.awaits_drain = true;
	look_again(queue, RESET_BUSY_MS);
}

void queue_await_other_host(struct io_queue *queue)
{
	fence_await_drain(queue, true);
}

void queue_fence_earlier_writers(struct io_queue *queue, const struct earlier_writers *writers)
{
	const struct pool_links *links = pool_links(queue->pool);
	uint64_t suspects = links->all & (links->wanted | ~links_of_paths(writers->unused_paths));
	struct fence *fence = &queue->fence;

	assert(list_is_empty(&queue->writing) && writers->other_count <= EARLIER_WRITERS_MAX);
	if (!writers->used_this_pool && !writers->some_are_unknown && !writers->other_count)
		return;
	fence_add_doubt(queue, suspects);
	fence_raise_barrier(queue, suspects);
	fence->needs_no_login = writers->used_this_pool ? 0 : suspects;
	queue->client.spared_links = fence->needs_no_login;
	fence->needs_reset = writers->some_are_unknown ? suspects
			     : writers->used_this_pool ? links->regrouped & suspects
						       : 0;
	sweep_start(queue, writers->others, writers->other_count);
}

/* The links that a LUN reset would fence. */
static uint64_t worth_a_reset(const struct io_queue *queue)
{
	struct fencing_traits traits = disk_fencing_traits(&queue->info);

	if (!queue->options->strict_fencing || traits.reset_cuts_off)
		return unfenced(queue) | queue->fence.undrained;
	return traits.reset_drains ? queue->fence.undrained : 0;
}

/*
 * Under another target name, the LUN may belong to another server that shares the disk and knows
 * nothing of our writes.
 */
static uint64_t resetting_links(const struct io_queue *queue)
{
	for_each_link(link, queue->usable ? worth_a_reset(queue) : 0) {
		uint64_t links = queue->trusted & pool_namesakes(queue->pool, (unsigned int)link);

		if (links)
			return links & queue->usable ? links & queue->usable : links;
	}
	return worth_a_reset(queue) && !queue->options->strict_fencing ? queue->usable : 0;
}

static void on_reset_done(void *context, int result)
{
	struct io_queue *queue = context;
	struct fence *fence = &queue->fence;

	fence->reset = RESET_NONE;
	queue->shared->activity->resets++;
	queue->reset_watch.resets_seen++;
	queue_changed(queue);
	if (queue->life == LIFE_CLOSING)
		return;
	fence->awaits_drain &= result != 0;
	look_again(queue, result == -EOPNOTSUPP ? RESET_RETRY_MS : RESET_AFTER_MS);
	if (result == -EOPNOTSUPP)
		queue_event(queue, VOLUME_EVENT_ALARM,
			    "the target refused a LUN reset, so writes wait until the lost path "
			    "is back");
	else if (result == 0 && queue->options->strict_fencing)
		clear_doubt(queue, fence->being_reset & worth_a_reset(queue));
	else if (result == 0 &&
		 fence->being_reset & ~pool_namesakes(queue->pool, fence->reset_link))
		settle(queue, fence->being_reset & worth_a_reset(queue));
	else if (result == 0)
		cut_off(queue, fence->being_reset & worth_a_reset(queue));
}

static bool has_waited_out_logins(const struct io_queue *queue)
{
	return queue->scheduler->now_ns - queue->fence.since_ns >=
	       RESET_DESPITE_LOGIN_MS * NS_PER_MS;
}

static bool login_will_do(const struct io_queue *queue)
{
	const struct fence *fence = &queue->fence;

	if (has_waited_out_logins(queue))
		return false;
	if (queue->sweep.set_count)
		return !queue->sweep.has_failed;
	if (fence->needs_reset)
		return false;
	for_each_link(link, unfenced(queue)) {
		uint64_t when_ns;
		bool awaits_proof =
			pool_fenced_through(queue->pool, (unsigned int)link, &when_ns) >= 0 &&
			queue_is_examining(queue);

		if (!awaits_proof && !pool_can_fence(queue->pool, (unsigned int)link))
			return false;
	}
	return true;
}

/*
 * A link that does not show the disk, on a path that does, has reached a stand-in that has gone
 * since. Its next login will do better than a reset.
 */
static bool log_in_again_where_astray(struct io_queue *queue)
{
	const struct validation *validation = &queue->validation;
	uint64_t links = unfenced(queue) & ~queue->fence.needs_reset &
			 validation_candidates(queue) & ~validation->valid;
	bool has_dropped = false;

	if (has_waited_out_logins(queue))
		return false;
	for_each_link(link, links)
		if (validation->valid & PATH_LINKS(LINK_PATH(link))) {
			pool_drop_link(queue->pool, (unsigned int)link, NULL);
			has_dropped = true;
		}
	return has_dropped;
}

static void report_stuck(struct io_queue *queue)
{
	if (queue->fence.is_stuck)
		return;
	queue->fence.is_stuck = true;
	fault_set(
		&queue->last_error, FAULT_IO,
		"writes wait, since %s; %sonce the target's disk is quiet, detach with --force and "
		"attach once without --strict-fencing",
		unfenced(queue) ? "a session with writes in doubt cannot be ended for certain"
				: "this kind of target is not known to finish old writes first",
		unfenced(queue) ? "bring its path back, or, " : "");
	queue_event(queue, VOLUME_EVENT_ALARM, "%s", queue->last_error.text);
	queue_changed(queue);
}

static void on_reset_timer(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, fence.reset_timer);
	struct fence *fence = &queue->fence;

	if (fence->reset == RESET_QUIETING) {
		fence->reset = RESET_READY;
		queue_changed(queue);
	}
	if (!(unfenced(queue) | fence->undrained) || fence->reset != RESET_NONE)
		return;
	/* Time without any path says nothing of whether a login can fence. */
	if (!queue->usable)
		fence->since_ns = queue->scheduler->now_ns;

	bool is_time =
		queue->usable &&
		!(unfenced(queue) && (login_will_do(queue) || log_in_again_where_astray(queue)));

	if (is_time && resetting_links(queue)) {
		fence->reset = queue->options->queues > 1 ? RESET_WANTED : RESET_READY;
		queue_changed(queue);
		return;
	}
	if (is_time)
		report_stuck(queue);
	look_again(queue, RESET_AFTER_MS);
}

/* A reset ends our own commands too, perhaps without a word, so none may be in flight. */
static void send_reset(struct io_queue *queue)
{
	struct fence *fence = &queue->fence;

	if (resetting_links(queue)) {
		if (queue->in_flight || queue->validation.examination.is_active)
			return;
		/* Else the others would lose writes to this reset, and we would to theirs. */
		if (fence->reset == RESET_WANTED) {
			fence->reset = RESET_QUIETING;
			keep_quiet(queue, 2 * QUIETING_MS);
			look_again(queue, QUIETING_MS);
			return;
		}
		fence->reset_link = FIRST_LINK(resetting_links(queue));
		if (!pool_reset_lun(queue->pool, fence->reset_link,
				    queue->luns[LINK_PATH(fence->reset_link)], on_reset_done,
				    queue)) {
			fence->reset = RESET_SENT;
			fence->being_reset =
				worth_a_reset(queue) &
				(queue->options->strict_fencing
					 ? pool_namesakes(queue->pool, fence->reset_link)
					 : UINT64_MAX);
			queue_event(
				queue, VOLUME_EVENT_FENCE, "resetting the LUN, %s",
				fence->being_reset & unfenced(queue)
					? "as no login can end the session that has writes in doubt"
					: "to wait for the writes in doubt that the target has");
			return;
		}
	}
	fence->reset = RESET_NONE;
	/* The connection takes one reset at a time, and each of its LUNs may want one. */
	look_again(queue, RESET_BUSY_MS);
}

void fence_review(struct io_queue *queue)
{
	struct fence *fence = &queue->fence;
	uint64_t open = queue->sweep.set_count ? 0 : unfenced(queue) & ~fence->needs_reset;
	uint64_t links = open & fence->needs_no_login;
	uint64_t spared = ~queue->client.doubt_links | fence->needs_no_login;
	uint64_t useless = queue->validation.refused | ~validation_eligible(queue);

	/* A link that was kept up only for this may go. */
	if (queue->client.refused_links != useless || queue->client.spared_links != spared) {
		queue->client.spared_links = spared;
		queue->client.refused_links = useless;
		pool_request_fence(queue->pool);
	}
	/* A login counts only if it reached the target that has this disk, and not its stand-in. */
	for_each_link(link, open & ~links) {
		uint64_t when_ns;
		int through = pool_fenced_through(queue->pool, (unsigned int)link, &when_ns);

		if (through >= 0 &&
		    validation_is_identified_since(queue, (unsigned int)through, when_ns))
			links |= LINK_BIT(link);
	}
	cut_off(queue, links);
	if (fence->reset == RESET_WANTED || fence->reset == RESET_READY)
		send_reset(queue);
}

void fence_init(struct io_queue *queue)
{
	queue->fence.settle_timer.expired = on_settled;
	queue->fence.reset_timer.expired = on_reset_timer;
}

void fence_fini(struct io_queue *queue)
{
	timer_stop(&queue->fence.settle_timer);
	timer_stop(&queue->fence.reset_timer);
}
