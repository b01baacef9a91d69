/* A target's links as its clients see them: which one takes a command, and who is next. */
#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/probe.h"
#include "base/text.h"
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
	assert(config->connections >= 1 && config->connections <= CONNECTIONS_MAX);
	if (!pool)
		return fault_out_of_memory(fault);
	pool->config = *config;
	pool->command_timeout_ms = config->command_timeout_ms;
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

void pool_add_path(struct pool *pool, const struct portal *portal, enum path_origin origin)
{
	unsigned int number = pool->path_count++;

	assert(number < PATHS_MAX);
	pool->paths[number] = (struct path){
		.pool = pool,
		.portal = *portal,
		.use = PATH_USE_DORMANT,
		.discovered = origin != PATH_NAMED,
	};
	for (unsigned int n = 0; n < pool->config.connections; n++) {
		unsigned int link = number * CONNECTIONS_MAX + n;

		pool_link_init(&pool->links[link], pool, link);
		pool->masks.all |= LINK_BIT(link);
	}
	if (origin != PATH_NAMED)
		pool->masks.discovered |= PATH_LINKS(number);
	if (origin != PATH_DORMANT)
		pool_enable_path(pool, number, true);
}

void pool_enable_path(struct pool *pool, unsigned int number, bool enable)
{
	struct path *path = &pool->paths[number];
	uint64_t links = PATH_LINKS(number) & pool->masks.all;

	if (enable == (path->use == PATH_USE_ENABLED))
		return;
	path->use = enable ? PATH_USE_ENABLED : PATH_USE_DISABLED;
	path->flaps = 0;
	pool->masks.held &= ~links;
	pool->masks.untried = enable ? pool->masks.untried | links : pool->masks.untried & ~links;
	pool_announce_change(pool);
}

unsigned int pool_path_count(const struct pool *pool)
{
	return pool->path_count;
}

static void add_link_status(const struct link *link, struct path_status *status)
{
	struct connection_status connection;

	connection_get_status(link->connection, &connection);
	status->connections_up++;
	status->credits += connection_credit(link->connection);
	status->in_flight += connection.in_flight;
	status->remote_invalidations += connection.datamover.remote_invalidations;
	text_copy(status->provider, sizeof(status->provider), connection.datamover.provider);
	text_copy(status->device, sizeof(status->device), connection.datamover.device);
	text_copy(status->key_strategy, sizeof(status->key_strategy),
		  connection.datamover.key_strategy);
}

bool pool_get_path(struct pool *pool, unsigned int number, struct path_status *status)
{
	const struct path *path = &pool->paths[number];
	uint64_t links = PATH_LINKS(number) & pool->masks.all;
	bool has_session = false;

	*status = (struct path_status){
		.portal = path->portal,
		.discovered = path->discovered,
		.has_been_up = path->has_been_up,
		.latency_ns = path->latency_ns,
		.commands = path->commands,
		.reconnects = path->reconnects,
		.last_error = path->last_error,
	};
	for_each_link(index, links) {
		const struct link *link = &pool->links[index];

		if (link->state == LINK_UP || link->state == LINK_DRAINING)
			add_link_status(link, status);
		has_session |= link->state != LINK_IDLE && link->visited_path == number;
	}
	if (path->use != PATH_USE_ENABLED)
		status->state = has_session ? PATH_DRAINING : PATH_DISABLED;
	else if (links & pool->masks.up)
		status->state = links & pool->masks.held ? PATH_HELD : PATH_UP;
	else
		status->state = links & pool->masks.untried ? PATH_CONNECTING : PATH_DOWN;
	return path->use != PATH_USE_DORMANT;
}

const char *path_state_name(enum path_state state)
{
	static const char *const names[] = {
		[PATH_UP] = "up",
		[PATH_CONNECTING] = "connecting",
		[PATH_DOWN] = "down",
		[PATH_HELD] = "held",
		[PATH_STANDBY] = "standby",
		[PATH_REFUSED] = "refused",
		[PATH_DRAINING] = "draining",
		[PATH_DISABLED] = "disabled",
	};

	return names[state];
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

bool pool_has_failed(const struct pool *pool, struct fault *fault)
{
	const struct path *best = NULL;
	char portal[PORTAL_TEXT_SIZE];

	if (pool->masks.up || pool->masks.untried || pool->false_starts)
		return false;
	/* A portal that answered and said why tells more than one that did not answer. */
	for (const struct path *path = pool->paths; path < pool->paths + pool->path_count; path++) {
		enum fault_kind kind = path->last_error.kind;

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

void pool_add_client(struct pool *pool, struct pool_client *client)
{
	list_append(&pool->clients, &client->node);
}

void pool_remove_client(struct pool_client *client)
{
	list_remove(&client->node);
	list_remove(&client->waiting_node);
}

struct arena_account *pool_buffers(struct pool *pool)
{
	return arena_root(pool->buffers);
}

struct arena_account *pool_scratch(struct pool *pool)
{
	return arena_root(pool->scratch);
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

	if (task)
		task->owner = link;
	return task;
}

void pool_send(struct connection_task *task)
{
	struct link *link = task->owner;

	PROBE(post, task->context, link->number, task->command.cdb[0], task->command.length_bytes);
	link->path->commands++;
	connection_task_send(link->connection, task);
}

unsigned int pool_task_link(const struct connection_task *task)
{
	return ((const struct link *)task->owner)->number;
}

void pool_task_ended(const struct connection_task *task, const struct scsi_result *result)
{
	struct link *link = task->owner;
	struct path *path = link->path;

	if (result)
		path->latency_ns = (path->latency_ns * (LATENCY_SMOOTHING - 1) +
				    link->pool->config.scheduler->now_ns - task->sent_ns) /
				   LATENCY_SMOOTHING;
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

int pool_fence_witness(const struct pool *pool, unsigned int link, uint64_t *when_ns)
{
	*when_ns = pool->links[link].fenced_ns;
	return pool->links[link].witness;
}

bool pool_can_fence(const struct pool *pool, unsigned int link)
{
	return pool->links[link].state != LINK_UP &&
	       pool_link_fencing_host(&pool->links[link]) >= 0;
}

int pool_reset_lun(struct pool *pool, unsigned int link, const uint8_t lun[SCSI_LUN_BYTES],
		   void (*done)(void *context, int result), void *context)
{
	assert(pool->links[link].state == LINK_UP);
	return connection_reset_lun(pool->links[link].connection, lun, done, context);
}

void pool_drop_link(struct pool *pool, unsigned int link)
{
	pool_link_drop(&pool->links[link]);
}
