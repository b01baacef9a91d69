/* A target's links as its clients see them: which one takes a command, and who is next. */
#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/probe.h"
#include "pool_private.h"

#define SCRATCH_SHARE 16
#define SCRATCH_MIN_BYTES (128 * KIB)
/* Latencies closer than this are the same path for all practical purposes. */
#define LATENCY_FLOOR_NS (50 * NS_PER_US)
#define LATENCY_SMOOTHING 16
/* So often a command goes to the next link in turn, which keeps a slow path's latency current. */
#define SAMPLE_EVERY 32

static void serve_waiting(struct deferred *deferred)
{
	struct pool *pool = container_of(deferred, struct pool, wake);
	struct list round;

	/* Whoever goes first takes all the credit there is, and so goes last the next time. */
	list_move_all(&pool->waiting, &round);

	struct list *first = round.next;

	for (struct list *node; (node = list_pop(&round));) {
		struct pool_client *client = container_of(node, struct pool_client, waiting_node);

		client->credit(client);
	}
	if (pool->waiting.next == first)
		list_append(&pool->waiting, list_pop(&pool->waiting));
}

static void free_pool(struct pool *pool)
{
	for (unsigned int path = 0; path < pool->path_count; path++)
		timer_stop(&pool->paths[path].hold_timer);
	deferred_cancel(&pool->wake);
	deferred_cancel(&pool->announce);
	arena_free(pool->buffers);
	arena_free(pool->scratch);
	free(pool);
}

static void announce(struct deferred *deferred)
{
	struct pool *pool = container_of(deferred, struct pool, announce);
	bool is_idle = true;

	for_each_link(link, pool->masks.all) {
		pool_link_review(&pool->links[link]);
		is_idle &= pool->links[link].state == LINK_IDLE;
	}
	list_for_each(node, &pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		client->changed(client);
	}
	if (pool->closed && is_idle) {
		void (*closed)(void *context) = pool->closed;
		void *context = pool->closed_context;

		free_pool(pool);
		closed(context);
	}
}

void pool_announce_change(struct pool *pool)
{
	deferred_schedule(pool->config.scheduler, &pool->announce);
}

int pool_new(const struct pool_config *config, struct pool **result, struct fault *fault)
{
	size_t scratch_bytes = MAX(config->memory_bytes / SCRATCH_SHARE, SCRATCH_MIN_BYTES) /
			       ARENA_PAGE_BYTES * ARENA_PAGE_BYTES;
	size_t buffer_bytes = config->memory_bytes - scratch_bytes;
	struct pool *pool = calloc(1, sizeof(*pool));

	assert(config->memory_bytes >= 2 * scratch_bytes);
	if (!pool)
		return fault_out_of_memory(fault);
	pool->config = *config;
	pool->wake.run = serve_waiting;
	pool->announce.run = announce;
	list_init(&pool->clients);
	list_init(&pool->waiting);
	pool->buffers = arena_new(config->scheduler, config->memory, buffer_bytes);
	pool->scratch = arena_new(config->scheduler, (uint8_t *)config->memory + buffer_bytes,
				  scratch_bytes);
	if (!pool->buffers || !pool->scratch) {
		free_pool(pool);
		return fault_out_of_memory(fault);
	}
	*result = pool;
	return 0;
}

void pool_close(struct pool *pool, void (*closed)(void *context), void *context)
{
	assert(list_is_empty(&pool->clients));
	pool->closed = closed;
	pool->closed_context = context;
	pool_announce_change(pool);
}

struct scheduler *pool_scheduler(struct pool *pool)
{
	return pool->config.scheduler;
}

const struct pool_config *pool_config(const struct pool *pool)
{
	return &pool->config;
}

uint64_t pool_namesakes(const struct pool *pool, unsigned int link)
{
	const char *usual = pool->config.settings.target_name;
	const char *name = portal_target_name(&pool->paths[LINK_PATH(link)].portal, usual);
	uint64_t links = 0;

	for (unsigned int path = 0; path < pool->path_count; path++)
		if (!strcasecmp(portal_target_name(&pool->paths[path].portal, usual), name))
			links |= PATH_LINKS(path);
	return links;
}

uint64_t pool_reconnects(const struct pool *pool)
{
	uint64_t reconnects = 0;

	for (unsigned int path = 0; path < pool->path_count; path++)
		reconnects += pool->paths[path].reconnects;
	return reconnects;
}

const struct pool_links *pool_links(const struct pool *pool)
{
	return &pool->masks;
}

static bool are_all_down(const struct pool *pool, uint64_t links)
{
	return !(links & (pool->masks.up | pool->masks.untried | pool->false_starts));
}

bool pool_has_failed(const struct pool *pool, uint64_t links, struct fault *fault)
{
	const struct path *best = NULL;
	char portal[PORTAL_TEXT_SIZE];

	if (!are_all_down(pool, links))
		return false;
	/* A portal that answered and said why tells more than one that did not answer. */
	for (const struct path *path = pool->paths; path < pool->paths + pool->path_count; path++) {
		enum fault_kind kind = path->discovered ? FAULT_NONE : path->last_error.kind;

		if (kind && (!best || (best->last_error.kind == FAULT_UNREACHABLE &&
				       kind != FAULT_UNREACHABLE)))
			best = path;
	}
	if (!best)
		return false;
	*fault = best->last_error;
	fault_prefix(fault, "%s", portal_format(&best->portal, portal));
	return true;
}

bool pool_is_refused(const struct pool *pool, uint64_t links)
{
	if (!are_all_down(pool, links))
		return false;
	for (unsigned int number = 0; number < pool->path_count; number++) {
		const struct path *path = &pool->paths[number];

		if (links & PATH_LINKS(number) && !path->discovered &&
		    path->last_error.kind == FAULT_ACCESS)
			return true;
	}
	return false;
}

void pool_add_client(struct pool *pool, struct pool_client *client)
{
	list_append(&pool->clients, &client->node);
}

void pool_remove_client(struct pool *pool, struct pool_client *client)
{
	list_remove(&client->node);
	list_remove(&client->waiting_node);
	pool_wake(pool);
}

bool pool_is_clogged(struct pool *pool)
{
	list_for_each(node, &pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		if (client->is_hogging && client->is_hogging(client))
			return true;
	}
	return false;
}

struct arena_account *pool_buffers(struct pool *pool)
{
	return arena_root(pool->buffers);
}

struct arena_account *pool_scratch(struct pool *pool)
{
	return arena_root(pool->scratch);
}

bool pool_can_reach(struct pool *pool, uint64_t links, const void *buffer, size_t bytes)
{
	for_each_link(link, links & pool->masks.up)
		if (!connection_can_reach(pool->links[link].connection, buffer, bytes))
			return false;
	return true;
}

const struct connection_task *pool_oldest_task(const struct pool *pool, unsigned int link,
					       const uint8_t lun[SCSI_LUN_BYTES])
{
	return connection_oldest_task(pool->links[link].connection, lun);
}

bool pool_is_writing(const struct pool *pool, unsigned int link)
{
	return connection_is_writing(pool->links[link].connection);
}

uint32_t pool_credit(struct pool *pool, uint64_t links)
{
	uint32_t credit = 0;

	for_each_link(link, links & pool->masks.up)
		credit += connection_credit(pool->links[link].connection);
	return credit;
}

static struct link *next_in_turn(struct pool *pool, uint64_t links)
{
	for (uint32_t skip = pool->choices / SAMPLE_EVERY % (uint32_t)__builtin_popcountll(links);
	     skip > 0; skip--)
		links &= links - 1;
	return &pool->links[FIRST_LINK(links)];
}

static struct link *choose_link(struct pool *pool, uint64_t links)
{
	struct link *best = NULL;
	uint64_t best_credit = 0;
	uint64_t best_latency_ns = 1;

	if (powerof2(links))
		return &pool->links[FIRST_LINK(links)];
	if (++pool->choices % SAMPLE_EVERY == 0) {
		struct link *link = next_in_turn(pool, links);

		if (connection_credit(link->connection))
			return link;
	}
	for_each_link(number, links) {
		struct link *link = &pool->links[number];
		uint64_t credit = connection_credit(link->connection);
		uint64_t latency_ns = link->path->latency_ns + LATENCY_FLOOR_NS;

		if (credit * best_latency_ns > best_credit * latency_ns) {
			best = link;
			best_credit = credit;
			best_latency_ns = latency_ns;
		}
	}
	return best;
}

struct connection_task *pool_take_task(struct pool *pool, uint64_t links)
{
	links &= pool->masks.up;

	struct link *link = links ? choose_link(pool, links) : NULL;
	struct connection_task *task = link ? connection_task_get(link->connection) : NULL;

	if (task) {
		task->owner = link;
		task->link = link->number;
	}
	return task;
}

void pool_send(struct connection_task *task)
{
	struct link *link = task->owner;

	PROBE(post, task->context, link->number, task->command.cdb[0], task->command.length_bytes);
	link->path->commands++;
	connection_task_send(link->connection, task);
}

void pool_report_lost_write(struct pool *pool, unsigned int path, const uint8_t lun[SCSI_LUN_BYTES],
			    const struct scsi_result *result)
{
	char cause[SCSI_RESULT_TEXT_SIZE];

	if (result->status != SCSI_CHECK_CONDITION ||
	    !scsi_sense_is_lost_write(scsi_sense_parse(result->sense, result->sense_bytes)))
		return;
	scsi_result_describe(result, cause);
	list_for_each(node, &pool->clients) {
		struct pool_client *client = container_of(node, struct pool_client, node);

		if (pool_client_has_lun(client, path, lun))
			client->lost_write(client, cause);
	}
}

void pool_task_ended(const struct connection_task *task, const struct scsi_result *result)
{
	struct link *link = task->owner;
	struct path *path = link->path;

	/* A path that is quick to fail must not look like a good one. */
	if (result && result->status == SCSI_GOOD && !result->target_failure)
		path->latency_ns = (path->latency_ns * (LATENCY_SMOOTHING - 1) +
				    link->pool->config.scheduler->now_ns - task->sent_ns) /
				   LATENCY_SMOOTHING;
	if (result && result->status != SCSI_GOOD)
		pool_report_lost_write(link->pool, LINK_PATH(link->number), task->command.lun,
				       result);
	pool_wake(link->pool);
}

void pool_wait(struct pool *pool, struct pool_client *client)
{
	if (!list_is_linked(&client->waiting_node))
		list_append(&pool->waiting, &client->waiting_node);
}

bool pool_wait_behind_others(struct pool *pool, struct pool_client *client)
{
	if (list_is_empty(&pool->waiting))
		return false;
	pool_wait(pool, client);
	pool_wake(pool);
	return true;
}

void pool_wake(struct pool *pool)
{
	deferred_schedule(pool->config.scheduler, &pool->wake);
}

void pool_request_fence(struct pool *pool)
{
	pool_announce_change(pool);
}

int pool_fenced_through(const struct pool *pool, unsigned int link, uint64_t *when_ns)
{
	*when_ns = pool->links[link].fenced_ns;
	return pool->links[link].fenced_through;
}

bool pool_can_fence(const struct pool *pool, unsigned int link)
{
	return pool->links[link].state != LINK_UP &&
	       pool_link_in_stale_group(&pool->links[link]) >= 0;
}

int pool_reset_lun(struct pool *pool, unsigned int link, const uint8_t lun[SCSI_LUN_BYTES],
		   void (*done)(void *context, int result), void *context)
{
	assert(pool->links[link].state == LINK_UP);
	return connection_reset_lun(pool->links[link].connection, lun, done, context);
}

void pool_drop_link(struct pool *pool, unsigned int link, const struct fault *cause)
{
	pool_link_drop(&pool->links[link], cause);
}
