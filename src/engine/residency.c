/*
 * Gives a pool's memory its pages, and takes most of them back while the pool is idle.
 *
 * A page that faulted in under memory pressure could wait for a write to our own device, so a
 * worker never touches one that is missing. The arena hands out only what has pages. When that is
 * not enough the pager's thread fetches more, and requests take turns with what there is meanwhile.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/kernel_abi.h"
#include "engine_private.h"

/* It holds any one request of a block device, so that writeback never depends on the pager. */
#define FLOOR_BYTES (4 * MIB)
#define REVIEW_MS 5000

enum pager_job { PAGER_IDLE, PAGER_FETCHING, PAGER_RELEASING };

/* The worker's, except that the pager reads the job's range. */
struct residency {
	struct arena_backing backing;
	struct arena *arena;
	uint8_t *memory;
	size_t all_bytes;
	size_t backed_bytes;
	struct loop *home;
	struct loop *pager;
	struct timer review;
	bool keeps_pages;
	bool is_wanted_again;

	enum pager_job job;
	size_t job_from, job_to;
	struct loop_message message;
	struct worker_job *stopping;
};

static void fetch_pages(uint8_t *memory, size_t from, size_t to)
{
	madvise(memory + from, to - from, LINUX_MADV_POPULATE_WRITE);
}

static void set_backed(struct residency *residency, size_t bytes)
{
	residency->backed_bytes = bytes;
	arena_set_backed(residency->arena, bytes);
}

static void end_job(struct loop_message *message)
{
	struct residency *residency = container_of(message, struct residency, message);
	bool has_fetched = residency->job == PAGER_FETCHING;

	residency->job = PAGER_IDLE;
	if (residency->stopping) {
		worker_job_finish(residency->stopping);
	} else if (has_fetched) {
		set_backed(residency, residency->job_to);
		timer_start(loop_scheduler(residency->home), &residency->review, REVIEW_MS);
	} else if (residency->is_wanted_again) {
		residency->backing.ran_short(&residency->backing);
	}
}

static void do_job(struct loop_message *message)
{
	struct residency *residency = container_of(message, struct residency, message);

	if (residency->job == PAGER_FETCHING)
		fetch_pages(residency->memory, residency->job_from, residency->job_to);
	else
		madvise(residency->memory + residency->job_from,
			residency->job_to - residency->job_from, LINUX_MADV_DONTNEED_LOCKED);
	message->run = end_job;
	loop_post(residency->home, message);
}

static void start_job(struct residency *residency, enum pager_job job, size_t from, size_t to)
{
	timer_stop(&residency->review);
	residency->is_wanted_again = false;
	residency->job = job;
	residency->job_from = from;
	residency->job_to = to;
	residency->message.run = do_job;
	loop_post(residency->pager, &residency->message);
}

static void on_ran_short(struct arena_backing *backing)
{
	struct residency *residency = container_of(backing, struct residency, backing);

	if (residency->job == PAGER_IDLE)
		start_job(residency, PAGER_FETCHING, residency->backed_bytes,
			  MIN(2 * residency->backed_bytes, residency->all_bytes));
	else
		residency->is_wanted_again = true;
}

static void review(struct timer *timer)
{
	struct residency *residency = container_of(timer, struct residency, review);
	size_t backed_bytes = residency->backed_bytes;

	if (residency->keeps_pages)
		return;
	if (arena_take_high_water(residency->arena) > FLOOR_BYTES) {
		timer_start(loop_scheduler(residency->home), timer, REVIEW_MS);
		return;
	}
	set_backed(residency, FLOOR_BYTES);
	start_job(residency, PAGER_RELEASING, FLOOR_BYTES, backed_bytes);
}

static void attach(void *argument)
{
	struct residency *residency = argument;

	arena_set_backing(residency->arena, &residency->backing);
	set_backed(residency, FLOOR_BYTES);
}

void residency_start(struct engine_pool *pool)
{
	const struct arena_account *buffers = pool_buffers(pool->pool);
	bool is_elastic = pool->plan.is_elastic && buffers->limit_bytes > FLOOR_BYTES;
	struct residency *residency = is_elastic ? malloc(sizeof(*residency)) : NULL;
	uint8_t *memory = pool->dialer.memory;

	/* What follows the buffers is the scratch memory. */
	fetch_pages(memory, buffers->limit_bytes, pool->plan.memory_bytes);
	fetch_pages(memory, 0, residency ? FLOOR_BYTES : buffers->limit_bytes);
	if (!residency)
		return;
	*residency = (struct residency){
		.backing.ran_short = on_ran_short,
		.arena = buffers->arena,
		.memory = memory,
		.all_bytes = buffers->limit_bytes,
		.home = worker_loop(engine_pool_worker(pool)),
		.pager = worker_loop(pool->dialer.engine->pager),
		.review.expired = review,
	};
	pool->dialer.residency = residency;
	worker_call(engine_pool_worker(pool), attach, residency);
}

static void detach(struct worker_job *job, void *argument)
{
	struct residency *residency = argument;

	arena_set_backing(residency->arena, NULL);
	timer_stop(&residency->review);
	if (residency->job == PAGER_IDLE)
		worker_job_finish(job);
	else
		residency->stopping = job;
}

static void forget(void *argument)
{
	struct engine_dialer *dialer = argument;

	free(dialer->residency);
	dialer->residency = NULL;
}

void residency_stop(struct engine_pool *pool)
{
	if (!pool->dialer.residency)
		return;
	worker_await(engine_pool_worker(pool), detach, pool->dialer.residency);
	worker_call(engine_pool_worker(pool), forget, &pool->dialer);
}

/* A device would go on using the old page, and we a new one at the same address. */
bool residency_keep_pages(struct residency *residency)
{
	if (!residency)
		return true;
	residency->keeps_pages = true;
	return residency->job != PAGER_RELEASING;
}
