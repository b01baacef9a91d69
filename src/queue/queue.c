/* A queue's life, and how it follows the pool's links and outages. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "queue_private.h"

/* A process that has just started needs this long to log in, however short the timeout. */
#define LOGIN_GRACE_MS 5000
/* A target that is starting may take logins before it has its LUNs. */
#define WITHDRAWAL_MS UINT64_C(30000)
/* A fence takes a few seconds even when all goes well, which is no outage. */
#define FENCE_GRACE_MS 30000
/* How long commands may take to end by themselves before their connections are dropped. */
#define ABANDON_GRACE_MS 1000
#define CLOSE_GRACE_MS 3000
#define DROP_RETRY_MS 200

static struct io_queue *queue_of(struct pool_client *client)
{
	return container_of(client, struct io_queue, client);
}

static void update_refusal(struct io_queue *queue)
{
	queue->refusal = queue->is_abandoned				      ? -ESHUTDOWN
			 : queue->life == LIFE_BROKEN || queue->has_timed_out ? -EIO
									      : 0;
	if (queue->refusal)
		requests_refuse_waiting(queue);
}

void queue_changed(struct io_queue *queue)
{
	choice_update(queue);
	deferred_schedule(queue->scheduler, &queue->review);
}

/* Through a path that has led to this disk. A host with no LUN left may be refused at its login. */
static bool is_turned_away(const struct io_queue *queue)
{
	uint64_t proved = links_of_paths(queue->shared->proved_paths);

	return validation_candidates(queue) & queue->validation.refused & proved ||
	       pool_is_refused(queue->pool, proved & queue->own_links);
}

/*
 * How much longer I/O waits for a LUN that the target says is not ours. A cluster takes a LUN off
 * the access list of a host that it has given up, which can then never hear of its eviction.
 */
static uint64_t withdrawal_left_ms(struct io_queue *queue)
{
	uint64_t now_ns = queue->scheduler->now_ns;

	if (!queue->options->is_orchestrated || queue->usable || !is_turned_away(queue)) {
		queue->withdrawn_since_ns = 0;
		return WAIT_FOREVER;
	}
	if (!queue->withdrawn_since_ns)
		queue->withdrawn_since_ns = now_ns;
	return WITHDRAWAL_MS - MIN((now_ns - queue->withdrawn_since_ns) / NS_PER_MS, WITHDRAWAL_MS);
}

/* I/O is stalled with no link to use, and writes are while a fence is awaited. */
static void watch_outage(struct io_queue *queue)
{
	uint64_t now_ns = queue->scheduler->now_ns;
	uint64_t limit_ms = queue->shared->no_path_timeout_ms;
	uint64_t withdrawal_ms = withdrawal_left_ms(queue);
	bool was_timed_out = queue->has_timed_out;

	timer_stop(&queue->outage_timer);
	queue->client.patience_ms = limit_ms;
	queue->has_timed_out = false;
	if (queue->usable)
		queue->unanswered_since_ns = 0;
	if (queue->usable && !queue->client.doubt_links) {
		queue->outage_since_ns = 0;
		return;
	}
	if (!queue->outage_since_ns)
		queue->outage_since_ns = now_ns;
	if (queue->unanswered_since_ns)
		queue->outage_since_ns = MIN(queue->outage_since_ns, queue->unanswered_since_ns);
	if (queue->usable)
		limit_ms = MAX(limit_ms, FENCE_GRACE_MS);
	else if (!queue->is_described || queue->validation.examination.is_active)
		limit_ms = MAX(limit_ms, LOGIN_GRACE_MS);

	uint64_t waited_ms = (now_ns - queue->outage_since_ns) / NS_PER_MS;

	if (waited_ms < limit_ms && withdrawal_ms) {
		timer_start(queue->scheduler, &queue->outage_timer,
			    MIN(limit_ms - waited_ms, withdrawal_ms));
		return;
	}
	queue->has_timed_out = true;
	if (!was_timed_out && !withdrawal_ms)
		fault_set(
			&queue->last_error, FAULT_IO,
			"the target has withdrawn the LUN from this host, so I/O fails; detach it");
	else if (!was_timed_out)
		fault_set(&queue->last_error, FAULT_IO,
			  "%s for %llu s, so I/O fails until that is mended; see no-path-timeout",
			  queue->usable ? "a lost connection could not be fenced"
					: "no path worked",
			  (unsigned long long)(waited_ms / 1000));
}

static void on_outage_timer(struct timer *timer)
{
	queue_changed(container_of(timer, struct io_queue, outage_timer));
}

static void check_opening(struct io_queue *queue)
{
	const struct validation *validation = &queue->validation;
	const struct pool_links *links = pool_links(queue->pool);
	uint64_t candidates = validation_candidates(queue);
	struct fault failure;

	/* Whoever follows us would take a login for enough, so this cannot be left to a mark. */
	if (queue->usable && queue->fence.awaits_drain &&
	    disk_fencing_traits(&queue->info).login_drains)
		return;
	if (queue->usable) {
		queue->life = LIFE_OPEN;
		queue->was_open = true;
		queue->config.events->reached(queue->config.owner, QUEUE_OPENED);
	} else if (pool_has_failed(queue->pool, own_paths_credible_links(queue), &failure)) {
		queue_break(queue, &failure);
	} else if (candidates && !(links->untried & own_paths_credible_links(queue)) &&
		   !(candidates & ~validation->refused)) {
		queue_break(queue, &queue->refusals[LINK_PATH(FIRST_LINK(candidates))]);
	}
}

static void free_queue(struct io_queue *queue)
{
	void (*closed)(void *context, bool in_doubt) = queue->closed;
	void *context = queue->closed_context;
	bool in_doubt = queue->client.doubt_links;

	if (queue->reservation.must_release)
		queue_event(queue, VOLUME_EVENT_ALARM,
			    "the target could not be told to drop our reservation; another host "
			    "will need --preempt");
	validation_fini(queue);
	fence_fini(queue);
	requests_fini(queue);
	timer_stop(&queue->proof.timer);
	timer_stop(&queue->reservation.watch_timer);
	timer_stop(&queue->health.trial_timer);
	timer_stop(&queue->abilities.restore_timer);
	timer_stop(&queue->outage_timer);
	timer_stop(&queue->drop_timer);
	timer_stop(&queue->reset_watch.timer);
	timer_stop(&queue->stall_watch.timer);
	deferred_cancel(&queue->review);
	gate_fini(&queue->gate);
	arena_account_fini(&queue->scratch);
	pool_remove_client(queue->pool, &queue->client);
	free(queue);
	closed(context, in_doubt);
}

static void review(struct deferred *deferred)
{
	struct io_queue *queue = container_of(deferred, struct io_queue, review);

	choice_update(queue);
	validation_review(queue);
	if (queue->life == LIFE_CLOSING) {
		if (!queue->validation.examination.is_active && !queue->in_flight &&
		    !queue->sweep.connection && queue->fence.reset != RESET_SENT)
			free_queue(queue);
		return;
	}
	fence_review(queue);
	if (queue_is_opening(queue))
		check_opening(queue);
	if (queue->life == LIFE_OPEN)
		watch_outage(queue);
	update_refusal(queue);
	queue_report_changes(queue);
	/* The limits may have changed since it was set. */
	timer_stop(&queue->throttle_timer);
	queue->is_limited =
		queue->shared->request_limit.per_second || queue->shared->byte_limit.per_second;
	proof_review(queue);
	requests_run(queue);
	probe_review(queue);
}

static void on_link_lost(struct pool_client *client, unsigned int link)
{
	validation_link_lost(queue_of(client), link);
	identity_link_lost(queue_of(client), link);
	queue_of(client)->reservation.registered &= ~LINK_BIT(link);
	queue_of(client)->proof.doubted &= ~LINK_BIT(link);
	queue_changed(queue_of(client));
}

static void on_pool_changed(struct pool_client *client)
{
	stall_watch_start(queue_of(client));
	queue_changed(queue_of(client));
}

static void on_credit(struct pool_client *client)
{
	struct io_queue *queue = queue_of(client);

	examination_continue(queue);
	if (queue->proof.pending || queue->proof.step != PROOF_IDLE)
		proof_review(queue);
	requests_run(queue);
	probe_review(queue);
}

static void warn_of_space(struct io_queue *queue, struct scsi_sense sense)
{
	if (sense.code != ASC_SPACE_IS_LOW)
		return;
	queue->stats.space_warnings++;
	queue_event(queue, VOLUME_EVENT_ALARM,
		    "the target's thin pool has reached its threshold; add space there or trim, "
		    "before writes fail");
}

static void on_attention(struct pool_client *client, unsigned int link, struct scsi_sense sense)
{
	warn_of_space(queue_of(client), sense);
	validation_attention(queue_of(client), link, sense.code);
}

static void on_lost_write(struct pool_client *client, const char *cause)
{
	struct io_queue *queue = queue_of(client);

	if (queue->info.read_only && queue->shared->activity)
		queue->shared->activity->has_lost_write = true;
	else
		queue->shared->has_lost_write = true;
	fault_set(&queue->last_error, FAULT_IO,
		  "the target has lost a write that it had acknowledged: %s; check its disks, and "
		  "the data on this one",
		  cause);
	queue_event(queue, VOLUME_EVENT_ALARM, "%s", queue->last_error.text);
}

static bool has_old_task(struct io_queue *queue)
{
	for_each_link(link, pool_links(queue->pool)->up) {
		const struct connection_task *task = pool_oldest_task(
			queue->pool, (unsigned int)link, queue->luns[LINK_PATH(link)]);

		if (task && queue->scheduler->now_ns - task->sent_ns >= GATE_SILENCE_MS * NS_PER_MS)
			return true;
	}
	return false;
}

/* An idle queue is silent too, and may have a few questions of its own under way. */
static bool is_hogging(struct pool_client *client)
{
	struct io_queue *queue = queue_of(client);
	const struct arena_account *memory = &queue->gate.account;

	return (gate_is_silent(&queue->gate) || queue->is_limited) &&
	       (memory->held_bytes > arena_room(memory->parent) ||
		(queue->in_flight > pool_credit(queue->pool, UINT64_MAX) &&
		 (queue->in_flight > IDENTITY_QUESTIONS || has_old_task(queue))));
}

static struct connection_task *take_task(struct io_queue *queue, uint64_t links)
{
	struct connection_task *task = pool_take_task(queue->pool, links);

	if (task)
		memcpy(task->command.lun, queue->luns[LINK_PATH(task->link)], SCSI_LUN_BYTES);
	else
		pool_wait(queue->pool, &queue->client);
	return task;
}

/* Our own questions may hang too, so a second one leaves a link's last credit to the neighbours. */
struct connection_task *queue_take_task(struct io_queue *queue, uint64_t links)
{
	for_each_link(link, gate_has_neighbours(&queue->gate) ? links : 0)
		if (queue->link_in_flight[link] && pool_credit(queue->pool, LINK_BIT(link)) <= 1)
			links &= ~LINK_BIT(link);
	return take_task(queue, links);
}

/*
 * As with memory, it may hold no more than it leaves free, since a hung LUN gives nothing back.
 * That goes for each link, as a neighbour may be able to use no other.
 */
static uint64_t links_within_share(struct io_queue *queue, uint64_t links)
{
	uint32_t weight = gate_is_silent(&queue->gate) ? GATE_SILENT_DIVISOR - 1 : 1;

	for_each_link(link, links)
		if ((queue->link_in_flight[link] + 1U) * weight >=
		    pool_credit(queue->pool, LINK_BIT(link)))
			links &= ~LINK_BIT(link);
	return links;
}

struct connection_task *queue_take_shared_task(struct io_queue *queue, uint64_t links)
{
	if (queue->in_flight && gate_has_neighbours(&queue->gate))
		links = links_within_share(queue, links);
	return take_task(queue, links);
}

void queue_send(struct io_queue *queue, struct connection_task *task)
{
	scheduler_command_sent(queue->scheduler);
	queue->in_flight++;
	queue->link_in_flight[task->link]++;
	pool_send(task);
	if (!timer_is_armed(&queue->reset_watch.timer))
		reset_watch_start(queue);
	if (queue->in_flight == 1)
		stall_watch_start(queue);
}

void queue_task_ended(struct io_queue *queue, const struct connection_task *task,
		      const struct scsi_result *result)
{
	scheduler_command_ended(queue->scheduler);
	queue->in_flight--;
	queue->link_in_flight[task->link]--;
	pool_task_ended(task, result);
	if (result && result->status == SCSI_CHECK_CONDITION)
		warn_of_space(queue, scsi_sense_parse(result->sense, result->sense_bytes));
	if (queue->reset_watch.unanswered && task->sent_ns < queue->reset_watch.unanswered_from_ns)
		queue->reset_watch.unanswered--;
	if (queue->in_flight == 0 && (queue->must_show_life || queue->fence.reset != RESET_NONE ||
				      queue->life == LIFE_CLOSING))
		queue_changed(queue);
}

void queue_drop_busy_links(struct io_queue *queue)
{
	for_each_link(link, pool_links(queue->pool)->all)
		if (queue->link_in_flight[link] ||
		    (queue->fence.reset == RESET_SENT && queue->fence.reset_link == link))
			pool_drop_link(queue->pool, (unsigned int)link, NULL);
}

static void on_drop_timer(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, drop_timer);

	if (queue->life == LIFE_CLOSING)
		examination_cancel(queue);
	queue_drop_busy_links(queue);
	if (queue->life == LIFE_CLOSING)
		timer_start(queue->scheduler, timer, DROP_RETRY_MS);
}

void queue_break(struct io_queue *queue, const struct fault *fault)
{
	enum queue_life before = queue->life;

	if (before == LIFE_BROKEN || before == LIFE_CLOSING)
		return;
	queue->life = LIFE_BROKEN;
	queue->last_error = *fault;
	queue->validation.valid = queue->validation.confirming = 0;
	update_refusal(queue);
	queue_changed(queue);
	if (before != LIFE_OPEN)
		queue->config.events->reached(queue->config.owner, QUEUE_FAILED);
}

int queue_new(const struct queue_config *config, struct io_queue **result, struct fault *fault)
{
	struct io_queue *queue = calloc(1, sizeof(*queue));
	const struct pool_config *pool = pool_config(config->pool);
	struct arena_account *scratch = pool_scratch(config->pool);

	if (!queue)
		return fault_out_of_memory(fault);
	queue->config = *config;
	queue->config.known = NULL;
	queue->shared = config->shared;
	queue->options = config->shared->options;
	queue->pool = config->pool;
	queue->scheduler = pool->scheduler;
	queue->client = (struct pool_client){
		.link_lost = on_link_lost,
		.changed = on_pool_changed,
		.credit = on_credit,
		.attention = on_attention,
		.lost_write = on_lost_write,
		.is_hogging = is_hogging,
		.luns = queue->luns,
	};
	queue->review.run = review;
	queue->outage_timer.expired = on_outage_timer;
	queue->drop_timer.expired = on_drop_timer;
	queue->reported_state = VOLUME_WAITING;
	/* So that what a take-over says of other paths is forgotten. */
	queue->own_paths = UINT8_MAX;
	for (unsigned int path = 0; path < PATHS_MAX; path++) {
		queue->reported_paths[path] = PATH_CONNECTING;
		scsi_lun_encode(queue_lun_at(queue, path), queue->luns[path]);
	}
	gate_init(&queue->gate, queue->scheduler, pool_buffers(config->pool), pool->memory,
		  pool->memory_bytes);
	queue->gate.expects_neighbours = config->is_resumed;
	arena_account_init(&queue->scratch, scratch, scratch->limit_bytes / 2);
	requests_init(queue);
	validation_init(queue);
	fence_init(queue);
	proof_init(queue);
	health_init(queue);
	abilities_init(queue);
	if (config->known) {
		queue_set_info(queue, config->known);
		queue->life = LIFE_OPEN;
		queue->was_open = true;
	}
	reservation_init(queue);
	pool_add_client(queue->pool, &queue->client);
	queue_changed(queue);
	*result = queue;
	return 0;
}

void queue_proceed(struct io_queue *queue, struct disk_activity *activity)
{
	assert(queue->life == LIFE_IDENTIFIED || queue->life == LIFE_BROKEN);
	queue->shared->activity = activity;
	if (queue->life == LIFE_BROKEN)
		return;
	queue->life = LIFE_OPENING;
	examination_continue(queue);
	queue_changed(queue);
}

void queue_close(struct io_queue *queue, bool release_reservation,
		 void (*closed)(void *context, bool in_doubt), void *context)
{
	assert(queue->gate.account.children == 0);
	queue->life = LIFE_CLOSING;
	queue->closed = closed;
	queue->closed_context = context;
	queue->reservation.must_release = release_reservation && !queue->shared->is_evicted &&
					  queue->reservation.state == RESERVATION_HELD;
	/* Another host cannot read our mark. It waits for our writes only if it has to preempt. */
	if (queue->reservation.must_release &&
	    (queue->client.doubt_links || queue->shared->barriers)) {
		queue->reservation.must_release = false;
		queue_event(queue, VOLUME_EVENT_ALARM,
			    "the reservation stays, as a write is in doubt; the next writer will "
			    "need --preempt, unless it is this host's daemon");
	}
	examination_cancel(queue);
	sweep_stop(queue);
	timer_start(queue->scheduler, &queue->drop_timer, CLOSE_GRACE_MS);
	queue_changed(queue);
}

void queue_set_access(struct io_queue *queue, enum queue_access access)
{
	queue->refuses_writes = access != QUEUE_WRITABLE;
	queue->info.read_only = access == QUEUE_READ_ONLY;
}

bool queue_is_write_protected(const struct io_queue *queue)
{
	return queue->is_write_protected;
}

void queue_pause(struct io_queue *queue, bool is_paused)
{
	struct reservation *reservation = &queue->reservation;

	queue->is_paused = is_paused;
	/* The target would turn away a link whose examination has yet to register it. */
	if (!is_paused && reservation->wish > RESERVE_IF_OURS)
		validation_recheck(queue, queue->validation.valid & ~reservation->registered, true);
	queue_changed(queue);
}

bool queue_is_still(const struct io_queue *queue)
{
	return !queue->in_flight && !queue->validation.examination.is_active &&
	       !io_has_doubt(queue);
}

void io_abandon(struct io_queue *queue)
{
	if (queue->origin)
		snapshot_abandon(queue);
	if (queue->origin || queue->is_abandoned)
		return;
	queue->is_abandoned = true;
	update_refusal(queue);
	timer_start(queue->scheduler, &queue->drop_timer, ABANDON_GRACE_MS);
}

struct io_gate *queue_gate(struct io_queue *queue)
{
	return queue->origin ? &queue->origin->gate : &queue->gate;
}

uint64_t io_write_generation(const struct io_queue *queue)
{
	return atomic_load(&queue->shared->activity->writes);
}

bool io_is_stalled(const struct io_queue *queue)
{
	return !queue->refusal && (!queue->usable || queue->client.doubt_links);
}

bool io_has_doubt(const struct io_queue *queue)
{
	return queue->client.doubt_links || queue->shared->barriers;
}

void io_lend(struct io_queue *queue, struct memory_loan *loan)
{
	struct dialer *dialer = pool_config(queue->pool)->dialer;

	dialer->ops->lend(dialer, loan);
}

void io_reclaim(struct io_queue *queue, struct memory_loan *loan)
{
	struct dialer *dialer = pool_config(queue->pool)->dialer;

	dialer->ops->reclaim(dialer, loan);
}
