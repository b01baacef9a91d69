/*
 * Writes in doubt. One that was in flight on a lost connection may still reach the disk, so it is
 * acknowledged only once that session is known to be over: by a login with its ISID, or failing
 * that by a LUN reset. If it was failed instead, no later write starts until then.
 */
#include <errno.h>

#include "volume_private.h"

/* How long a login gets to do the job before the LUN is reset, which other hosts notice. */
#define RESET_AFTER_MS 1000
#define RESET_DESPITE_LOGIN_MS 20000
#define RESET_RETRY_MS 5000

/* Whether the target's login and LUN reset wait for the disk I/O of the commands they end. */
static bool target_waits(const struct volume_info *info)
{
	return !strcmp(info->vendor, "LIO-ORG") || !strncmp(info->vendor, "SCST_", 5) ||
	       !strcmp(info->vendor, "ISERATT");
}

static void set_barrier(struct volume *volume, uint64_t links)
{
	if (links && !volume->fence.barrier)
		volume->config.siblings->barriers++;
	if (!links && volume->fence.barrier)
		volume->config.siblings->barriers--;
	volume->fence.barrier = links;
}

static void clear_doubt(struct volume *volume, uint64_t links)
{
	if (!links)
		return;
	volume->client.doubt_links &= ~links;
	volume->fence.settling &= ~links;
	volume->fence.needs_reset &= ~links;
	set_barrier(volume, volume->fence.barrier & ~links);
	if (!volume->client.doubt_links) {
		timer_stop(&volume->fence.reset_timer);
		volume_event(volume, VOLUME_EVENT_FENCE, "no write is in doubt any more");
	}
	queue_links_fenced(volume, links);
	volume_changed(volume);
}

static void on_settled(struct timer *timer)
{
	struct volume *volume = container_of(timer, struct volume, fence.settle_timer);

	clear_doubt(volume, volume->fence.settling);
}

static void fenced(struct volume *volume, uint64_t links)
{
	if (!links)
		return;
	if (target_waits(&volume->info)) {
		clear_doubt(volume, links);
		return;
	}
	volume->fence.settling |= links;
	timer_start(volume->scheduler, &volume->fence.settle_timer, volume->config.fence_delay_ms);
}

static uint64_t unfenced(const struct volume *volume)
{
	return volume->client.doubt_links & ~volume->fence.settling;
}

void fence_add_doubt(struct volume *volume, uint64_t links)
{
	struct fence *fence = &volume->fence;

	if (!unfenced(volume)) {
		fence->since_ns = volume->scheduler->now_ns;
		timer_start(volume->scheduler, &fence->reset_timer, RESET_AFTER_MS);
	}
	volume->client.doubt_links |= links;
	fence->settling &= ~links;
	fence->being_reset &= ~links;
	pool_request_fence(volume->pool);
	volume_changed(volume);
}

void fence_raise_barrier(struct volume *volume, uint64_t links)
{
	set_barrier(volume, volume->fence.barrier | links);
}

void volume_fence_predecessor(struct volume *volume, bool same_isids)
{
	uint64_t links = pool_links(volume->pool)->all;

	fence_add_doubt(volume, links);
	fence_raise_barrier(volume, links);
	volume->fence.needs_reset = same_isids ? 0 : links;
}

static void on_reset_done(void *context, int result)
{
	struct volume *volume = context;
	struct fence *fence = &volume->fence;

	fence->reset = RESET_NONE;
	volume->counters->resets++;
	volume->strays.resets_seen++;
	volume_changed(volume);
	if (volume->life == LIFE_CLOSING)
		return;
	if (result == 0)
		fenced(volume, fence->being_reset & unfenced(volume));
	else if (result == -EOPNOTSUPP)
		volume_event(volume, VOLUME_EVENT_ALARM,
			     "the target refused a LUN reset, so writes wait until the lost path "
			     "is back");
	if (unfenced(volume))
		timer_start(volume->scheduler, &fence->reset_timer,
			    result == -EOPNOTSUPP ? RESET_RETRY_MS : RESET_AFTER_MS);
}

static bool login_will_do(const struct volume *volume)
{
	if (volume->fence.needs_reset || volume->scheduler->now_ns - volume->fence.since_ns >=
						 RESET_DESPITE_LOGIN_MS * NS_PER_MS)
		return false;
	for_each_link(link, unfenced(volume)) {
		uint64_t when_ns;
		bool awaits_proof =
			pool_fence_witness(volume->pool, (unsigned int)link, &when_ns) >= 0 &&
			volume_is_examining(volume);

		if (!awaits_proof && !pool_can_fence(volume->pool, (unsigned int)link))
			return false;
	}
	return true;
}

static void on_reset_timer(struct timer *timer)
{
	struct volume *volume = container_of(timer, struct volume, fence.reset_timer);

	if (!unfenced(volume) || volume->fence.reset != RESET_NONE)
		return;
	/* Time without any path says nothing of whether a login can fence. */
	if (!volume->usable)
		volume->fence.since_ns = volume->scheduler->now_ns;
	if (!volume->usable || login_will_do(volume)) {
		timer_start(volume->scheduler, timer, RESET_AFTER_MS);
		return;
	}
	volume->fence.reset = RESET_WANTED;
	volume_changed(volume);
}

/* A reset ends our own commands too, perhaps without a word, so none may be in flight. */
static void send_reset(struct volume *volume)
{
	struct fence *fence = &volume->fence;

	if (unfenced(volume) && volume->usable) {
		if (volume->in_flight || volume->admission.examination.is_active)
			return;
		fence->reset_link = FIRST_LINK(volume->usable);
		if (!pool_reset_lun(volume->pool, fence->reset_link, volume->lun, on_reset_done,
				    volume)) {
			fence->reset = RESET_SENT;
			fence->being_reset = unfenced(volume);
			volume_event(volume, VOLUME_EVENT_FENCE,
				     "resetting the LUN, as no login can end the session that has "
				     "writes in doubt");
			return;
		}
	}
	fence->reset = RESET_NONE;
	/* The connection takes one reset at a time, and each of its LUNs may want one. */
	timer_start(volume->scheduler, &fence->reset_timer, 50);
}

void fence_review(struct volume *volume)
{
	uint64_t links = 0;

	/* A login counts only if it reached the target that has this disk, and not its stand-in. */
	for_each_link(link, unfenced(volume) & ~volume->fence.needs_reset) {
		uint64_t when_ns;
		int witness = pool_fence_witness(volume->pool, (unsigned int)link, &when_ns);

		if (witness >= 0 &&
		    admission_is_proven_since(volume, (unsigned int)witness, when_ns))
			links |= LINK_BIT(link);
	}
	fenced(volume, links);
	if (volume->fence.reset == RESET_WANTED)
		send_reset(volume);
}

void fence_init(struct volume *volume)
{
	volume->fence.settle_timer.expired = on_settled;
	volume->fence.reset_timer.expired = on_reset_timer;
}

void fence_fini(struct volume *volume)
{
	timer_stop(&volume->fence.settle_timer);
	timer_stop(&volume->fence.reset_timer);
}
