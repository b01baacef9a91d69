/* The pools of one target, one for each queue, shared by every disk with the same options. */
#include <stdlib.h>

#include "base/bytes.h"
#include "engine_private.h"
#include "volume/inventory.h"

struct pool_call {
	struct engine_target *target;
	struct engine_pool *pool;
	struct fault *fault;
	int error;
};

struct inventory_call {
	struct pool *pool;
	struct worker_job *job;
	uint16_t *luns;
	size_t count;
	struct fault fault;
};

static bool same_credentials(const struct chap_credentials *a, const struct chap_credentials *b)
{
	return !strcmp(a->user, b->user) && !strcmp(a->secret, b->secret);
}

static bool same_login(const struct iscsi_settings *a, const struct iscsi_settings *b)
{
	return a->transport == b->transport && !strcmp(a->initiator_name, b->initiator_name) &&
	       !strcmp(a->target_name, b->target_name) && same_credentials(&a->chap, &b->chap) &&
	       same_credentials(&a->target_chap, &b->target_chap) &&
	       a->chap_algorithm == b->chap_algorithm && a->header_digest == b->header_digest &&
	       a->data_digest == b->data_digest;
}

static bool same_options(const struct target_options *a, const struct target_options *b)
{
	if (!same_login(&a->iscsi, &b->iscsi) || a->portal_count != b->portal_count ||
	    a->source_count != b->source_count)
		return false;
	for (unsigned int i = 0; i < a->portal_count; i++)
		if (!portal_equal(&a->portals[i], &b->portals[i]))
			return false;
	for (unsigned int i = 0; i < a->source_count; i++)
		if (strcmp(a->sources[i], b->sources[i]) != 0)
			return false;
	return a->rdma == b->rdma && a->keys == b->keys && a->connections == b->connections &&
	       a->queue_depth == b->queue_depth && a->ping_interval_ms == b->ping_interval_ms &&
	       a->ping_timeout_ms == b->ping_timeout_ms &&
	       a->command_timeout_ms == b->command_timeout_ms &&
	       a->discover_paths == b->discover_paths;
}

static struct worker *worker_of(const struct engine_pool *pool)
{
	return pool->dialer.home->worker;
}

static void apply_paths(void *argument)
{
	const struct pool_call *call = argument;
	const struct session_record *record = &call->target->record;
	struct pool *pool = call->pool->pool;

	for (unsigned int i = 0; i < record->path_count; i++) {
		struct path_status status;

		if (i >= pool_path_count(pool))
			pool_add_path(pool, &record->paths[i].portal, record->paths[i].origin);
		else if (!pool_get_path(pool, i, &status) &&
			 record->paths[i].origin != PATH_DORMANT)
			pool_enable_path(pool, i, true);
	}
}

void engine_target_apply_paths(struct engine_target *target)
{
	for (unsigned int i = 0; i < target->pool_count; i++) {
		struct pool_call call = { .target = target, .pool = &target->pools[i] };

		worker_call(worker_of(call.pool), apply_paths, &call);
	}
}

static void start_pool(void *argument)
{
	struct pool_call *call = argument;
	const struct engine_target *target = call->target;
	struct engine_pool *pool = call->pool;
	unsigned int queue = (unsigned int)(pool - target->pools);
	struct pool_config config = {
		.scheduler = loop_scheduler(worker_loop(worker_of(pool))),
		.dialer = &pool->dialer.dialer,
		.settings = &target->options.iscsi,
		.connections = target->options.connections,
		.depth = pool->plan.depth,
		.ping_interval_ms = target->options.ping_interval_ms,
		.ping_timeout_ms = target->options.ping_timeout_ms,
		.command_timeout_ms = target->options.command_timeout_ms,
		.memory = pool->dialer.memory,
		.memory_bytes = pool->dialer.memory_bytes,
	};

	/*
	 * Only the last two bytes differ. LIO compares the first four with those of the session
	 * that holds a reservation, and refuses the writes of one that differs even if it is
	 * registered.
	 */
	memcpy(config.isid, target->record.isid_prefix, sizeof(target->record.isid_prefix));
	put_be16(config.isid + 4,
		 (uint16_t)((target->record.slot * QUEUES_MAX + queue) * LINKS_MAX));
	call->error = pool_new(&config, &pool->pool, call->fault);
	if (!call->error)
		apply_paths(call);
}

static int add_pool(struct engine_target *target, unsigned int queues, struct fault *fault)
{
	struct engine_pool *pool = &target->pools[target->pool_count];
	struct pool_call call = { .target = target, .pool = pool, .fault = fault };
	struct engine_worker *home;
	int error = engine_get_worker(target->engine, target->first_worker + target->pool_count,
				      &home, fault);

	if (error)
		return error;
	engine_dialer_init(&pool->dialer, target->engine, home, &target->options);
	error = memory_reserve(target->engine, &target->options, queues - target->pool_count,
			       &pool->plan, &pool->dialer.memory, fault);
	if (error)
		return error;
	pool->dialer.memory_bytes = pool->plan.memory_bytes;
	worker_call(home->worker, start_pool, &call);
	if (call.error)
		memory_release(target->engine, &pool->plan, pool->dialer.memory);
	else
		target->pool_count++;
	return call.error;
}

static void on_pool_closed(void *argument)
{
	struct engine_pool *pool = argument;

	engine_dialer_fini(&pool->dialer);
	pool->pool = NULL;
	if (pool->awaited_by)
		worker_job_finish(pool->awaited_by);
}

static void begin_closing(void *argument)
{
	struct engine_pool *pool = argument;

	pool->awaited_by = NULL;
	pool_close(pool->pool, on_pool_closed, pool);
}

static void await_closing(struct worker_job *job, void *argument)
{
	struct engine_pool *pool = argument;

	if (pool->pool)
		pool->awaited_by = job;
	else
		worker_job_finish(job);
}

/* Side by side, so that a target which is gone costs one logout's patience and not one each. */
static void close_pools(struct engine_target *target)
{
	for (unsigned int i = 0; i < target->pool_count; i++)
		worker_call(worker_of(&target->pools[i]), begin_closing, &target->pools[i]);
	for (unsigned int i = 0; i < target->pool_count; i++) {
		struct engine_pool *pool = &target->pools[i];

		worker_await(worker_of(pool), await_closing, pool);
		memory_release(target->engine, &pool->plan, pool->dialer.memory);
	}
	target->pool_count = 0;
	target->has_asked_for_paths = false;
}

static struct engine_target *find_or_add(struct engine *engine,
					 const struct target_options *options)
{
	list_for_each(node, &engine->targets)
		if (same_options(&container_of(node, struct engine_target, node)->options, options))
			return container_of(node, struct engine_target, node);

	struct engine_target *target = calloc(1, sizeof(*target));

	if (!target)
		return NULL;
	target->engine = engine;
	target->options = *options;
	target->first_worker = engine->next_worker++;
	pthread_mutex_init(&target->lock, NULL);
	session_record_choose_key(target);
	list_append(&engine->targets, &target->node);
	return target;
}

int engine_target_get(struct engine *engine, const struct target_options *options,
		      unsigned int queues, struct engine_target **result, struct fault *fault)
{
	pthread_mutex_lock(&engine->lock);

	struct engine_target *target = find_or_add(engine, options);

	if (target)
		target->references++;
	pthread_mutex_unlock(&engine->lock);
	if (!target)
		return fault_out_of_memory(fault);

	pthread_mutex_lock(&target->lock);
	target->users++;

	int error = target->pool_count ? 0 : session_record_open(target, fault);

	while (!error && target->pool_count < queues)
		error = add_pool(target, queues, fault);
	pthread_mutex_unlock(&target->lock);
	if (error)
		engine_target_put(target);
	else
		*result = target;
	return error;
}

/* It stays listed while it logs out, so that nobody logs in with its ISIDs meanwhile. */
void engine_target_put(struct engine_target *target)
{
	struct engine *engine = target->engine;

	pthread_mutex_lock(&target->lock);
	if (--target->users == 0)
		close_pools(target);
	pthread_mutex_unlock(&target->lock);

	pthread_mutex_lock(&engine->lock);

	bool is_last = --target->references == 0;

	if (is_last)
		list_remove(&target->node);
	pthread_mutex_unlock(&engine->lock);
	if (!is_last)
		return;
	pthread_mutex_destroy(&target->lock);
	explicit_bzero(&target->options, sizeof(target->options));
	free(target);
}

static void on_inventory(void *context, uint16_t *luns, size_t count, const struct fault *fault)
{
	struct inventory_call *call = context;

	call->luns = luns;
	call->count = count;
	if (fault)
		call->fault = *fault;
	worker_job_finish(call->job);
}

static void start_inventory(struct worker_job *job, void *argument)
{
	struct inventory_call *call = argument;

	call->job = job;
	if (inventory_start(call->pool, OPEN_TIMEOUT_MS, on_inventory, call, &call->fault))
		worker_job_finish(job);
}

int engine_list_disks(struct engine *engine, const struct target_options *options, uint16_t **luns,
		      size_t *count, struct fault *fault)
{
	struct inventory_call call = { 0 };
	struct engine_target *target = NULL;
	int error = engine_target_get(engine, options, 1, &target, fault);

	if (error)
		return error;
	call.pool = target->pools[0].pool;
	worker_await(worker_of(&target->pools[0]), start_inventory, &call);
	engine_target_put(target);
	*luns = call.luns;
	*count = call.count;
	return call.fault.kind ? fault_copy(fault, &call.fault) : 0;
}
