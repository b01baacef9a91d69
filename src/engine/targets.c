/*
 * The pools of one target, one for each queue, shared by the volumes with the same options. A
 * listing of the target's disks uses them too.
 */
#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/spin.h"
#include "engine_private.h"
#include "iscsi/login.h"
#include "pool/inventory.h"

struct pool_call {
	struct engine_target *target;
	struct engine_pool *pool;
	struct fault *fault;
	int error;
	bool is_clogged;
};

struct inventory_call {
	struct pool *pool;
	struct worker_job *job;
	uint32_t *luns;
	size_t count;
	struct fault fault;
};

static bool same_login(const struct iscsi_settings *a, const struct iscsi_settings *b)
{
	return a->transport == b->transport && !strcmp(a->initiator_name, b->initiator_name) &&
	       !strcmp(a->target_name, b->target_name) && a->chap_algorithm == b->chap_algorithm &&
	       a->header_digest == b->header_digest && a->data_digest == b->data_digest;
}

/* In those that cannot change. */
static bool same_build(const struct target_options *a, const struct target_options *b)
{
	if (!same_login(&a->iscsi, &b->iscsi) || a->source_count != b->source_count)
		return false;
	for (unsigned int i = 0; i < a->source_count; i++)
		if (strcmp(a->sources[i], b->sources[i]) != 0)
			return false;
	return a->rdma == b->rdma && a->keys == b->keys && a->traffic.tos == b->traffic.tos &&
	       a->traffic.ack_timeout_ms == b->traffic.ack_timeout_ms &&
	       a->buffer_bytes == b->buffer_bytes && a->poll_depth == b->poll_depth;
}

static bool same_shape(const struct target_options *a, const struct target_options *b)
{
	for (unsigned int i = 0; i < a->portal_count; i++)
		if (!portal_is_same_path(&a->portals[i], &b->portals[i]))
			return false;
	return a->portal_count == b->portal_count && a->connections == b->connections &&
	       a->queue_depth == b->queue_depth && a->discover_paths == b->discover_paths;
}

/* With the engine's lock. */
static bool get_connection_options(struct engine_target *target, struct connection_options *options,
				   struct credentials *previous)
{
	*options = connection_options_of(&target->options);
	return keyring_get(target->keyring, &options->credentials, previous);
}

/*
 * Needs the engine's lock. A volume that is taken over is matched by its key, since its options may
 * have changed.
 */
static bool suits(struct engine_target *target, const struct target_options *options,
		  const char *key)
{
	if (!same_build(&target->options, options))
		return false;
	if (key && *key)
		return !strcmp(target->key, key);

	struct connection_options running, wanted = connection_options_of(options);
	struct credentials previous;

	get_connection_options(target, &running, &previous);

	bool is_same = same_shape(&target->options, options) &&
		       connection_options_equal(&running, &wanted);

	explicit_bzero(&running, sizeof(running));
	explicit_bzero(&wanted, sizeof(wanted));
	explicit_bzero(&previous, sizeof(previous));
	return is_same;
}

/* A loop counts the commands of all its pools together, so their allowances add up. */
static void extend_polling(const struct engine_pool *pool, int32_t sign)
{
	uint32_t depth = MAX(pool->dialer.options->poll_depth, SPIN_COMMANDS_MAX);

	loop_extend_polling(worker_loop(engine_pool_worker(pool)),
			    sign * (int32_t)(depth - SPIN_COMMANDS_MAX));
}

static void start_pool(void *argument)
{
	struct pool_call *call = argument;
	const struct engine_target *target = call->target;
	struct engine_pool *pool = call->pool;
	unsigned int queue = (unsigned int)(pool - target->pools);
	struct pool_config config = {
		.scheduler = loop_scheduler(worker_loop(engine_pool_worker(pool))),
		.dialer = &pool->dialer.dialer,
		.keyring = keyring_for_pools(target->keyring),
		.settings = target->options.iscsi,
		.known_connections = target->slots.sessions.connections,
		.depth_max = pool->plan.depth,
		.memory = pool->dialer.memory,
		.memory_bytes = pool->plan.memory_bytes,
	};

	/*
	 * Only the last two bytes differ. LIO compares the first four with those of the session
	 * that holds a reservation, and refuses the writes of one that differs even if it is
	 * registered.
	 */
	session_set_isid(&target->slots.sessions, 0, queue * config.known_connections, config.isid);
	explicit_bzero(&config.settings.chap, sizeof(config.settings.chap));
	explicit_bzero(&config.settings.target_chap, sizeof(config.settings.target_chap));
	call->error = pool_new(&config, &pool->pool, call->fault);
	if (!call->error)
		extend_polling(pool, 1);
}

static int add_pool(struct engine_target *target, unsigned int queues, struct fault *fault)
{
	struct engine_pool *pool = &target->pools[target->pool_count];
	struct pool_call call = { .target = target, .pool = pool, .fault = fault };
	struct engine_worker *home;
	int error = workers_get(target->engine, target->group, target->first_worker,
				target->pool_count, &home, fault);

	if (error)
		return error;
	engine_dialer_init(&pool->dialer, target->engine, home, &target->options);
	error = memory_reserve(target, queues - target->pool_count, &pool->plan,
			       &pool->dialer.memory, fault);
	if (error)
		return error;
	pool->dialer.plan = &pool->plan;
	worker_call(home->worker, start_pool, &call);
	if (call.error) {
		memory_release(target->engine, &pool->plan, pool->dialer.memory);
		return call.error;
	}
	residency_start(pool);
	target->pool_count++;
	return 0;
}

static void on_memory_unpinned(void *argument)
{
	struct engine_pool *pool = argument;

	pool->pool = NULL;
	if (pool->awaited_by)
		worker_job_finish(pool->awaited_by);
}

static void on_pool_closed(void *argument)
{
	struct engine_pool *pool = argument;

	extend_polling(pool, -1);
	engine_dialer_fini(&pool->dialer, on_memory_unpinned, pool);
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
	for (unsigned int i = 0; i < target->pool_count; i++) {
		residency_stop(&target->pools[i]);
		worker_call(engine_pool_worker(&target->pools[i]), begin_closing,
			    &target->pools[i]);
	}
	for (unsigned int i = 0; i < target->pool_count; i++) {
		struct engine_pool *pool = &target->pools[i];

		worker_await(engine_pool_worker(pool), await_closing, pool);
		memory_release(target->engine, &pool->plan, pool->dialer.memory);
	}
	target->pool_count = 0;
	target->has_asked_for_paths = false;
}

/* With the engine's lock. Looks only at those listed after @after. */
static struct engine_target *find_or_add(struct engine *engine, const struct list *after,
					 const struct target_options *options, const char *key)
{
	struct engine_target *target;

	for (struct list *node = after->next; node != &engine->targets; node = node->next) {
		target = container_of(node, struct engine_target, node);
		if (suits(target, options, key))
			return target;
	}
	target = calloc(1, sizeof(*target));
	if (!target)
		return NULL;

	struct credentials credentials = { options->iscsi.chap, options->iscsi.target_chap };

	target->keyring = keyring_new(&credentials);
	explicit_bzero(&credentials, sizeof(credentials));
	if (!target->keyring) {
		free(target);
		return NULL;
	}
	target->engine = engine;
	target->options = *options;
	list_init(&target->uses);
	pthread_mutex_init(&target->lock, NULL);
	saved_sessions_choose_key(target, key);
	list_append(&engine->targets, &target->node);
	return target;
}

/* Returns it with its lock held. */
static struct engine_target *join(struct engine *engine, const struct list *after,
				  const struct target_options *options, const char *key)
{
	pthread_mutex_lock(&engine->lock);

	struct engine_target *target = find_or_add(engine, after, options, key);

	if (target)
		target->references++;
	pthread_mutex_unlock(&engine->lock);
	if (target)
		pthread_mutex_lock(&target->lock);
	return target;
}

static void leave(struct engine_target *target)
{
	struct engine *engine = target->engine;

	pthread_mutex_lock(&engine->lock);

	bool is_last = --target->references == 0;

	if (is_last)
		list_remove(&target->node);
	pthread_mutex_unlock(&engine->lock);
	if (!is_last)
		return;
	keyring_put(target->keyring);
	pthread_mutex_destroy(&target->lock);
	explicit_bzero(&target->options, sizeof(target->options));
	free(target);
}

static void look_for_clog(void *argument)
{
	struct pool_call *call = argument;

	call->is_clogged |= pool_is_clogged(call->pool->pool);
}

static bool is_clogged(struct engine_target *target)
{
	struct pool_call call = { 0 };

	for (call.pool = target->pools; call.pool < target->pools + target->pool_count; call.pool++)
		worker_call(engine_pool_worker(call.pool), look_for_clog, &call);
	return call.is_clogged;
}

static int do_without_saving(const struct engine_target *target,
			     const struct target_request *request, int error,
			     const struct fault *fault)
{
	if (!error || !request->resumed_key || fault->kind == FAULT_USAGE)
		return error;
	log_warning(target->options.iscsi.target_name, "going on with ISIDs that are not saved: %s",
		    fault->text);
	return 0;
}

static int add_use(struct engine_target *target, const struct target_request *request,
		   struct target_use *use, struct fault *fault)
{
	bool is_first = !target->pool_count;
	int error = is_first ? saved_sessions_open(target, fault) : 0;

	error = do_without_saving(target, request, error, fault);
	if (error)
		return error;

	struct path_slots before = target->slots;

	if (is_first && !request->is_returning && !request->resumed_key)
		target->slots.disabled_paths = 0;
	error = slots_assign(target, use, request->options, fault);
	if (!error && slots_differ(&target->slots, &before))
		error = do_without_saving(target, request, saved_sessions_write(target, fault),
					  fault);
	if (error)
		target->slots = before;
	else
		list_append(&target->uses, &use->node);
	return error;
}

/* A crash may have come between the records of two volumes that changed together. */
static void offer_credentials(struct engine_target *target, const struct target_request *request)
{
	struct connection_options own = connection_options_of(request->options);

	keyring_offer(target->keyring, &own.credentials);
	if (request->previous_credentials)
		keyring_offer(target->keyring, request->previous_credentials);
	explicit_bzero(&own, sizeof(own));
}

static void choose_workers(struct engine_target *target)
{
	target->group = workers_find_group(target->engine, &target->options);
	pthread_mutex_lock(&target->engine->lock);
	target->first_worker = target->group->next_worker++;
	pthread_mutex_unlock(&target->engine->lock);
}

int engine_target_get(struct engine *engine, const struct target_request *request,
		      struct target_use *use, struct engine_target **result, struct fault *fault)
{
	const struct target_options *options = request->options;
	struct engine_target *target =
		join(engine, &engine->targets, options, request->resumed_key);

	assert(request->queues >= 1 && request->queues <= QUEUES_MAX);
	/* A volume that was alone may have hung with all of the window or arena in its hands. */
	while (target && !request->resumed_key && is_clogged(target)) {
		struct engine_target *clogged = target;

		pthread_mutex_unlock(&clogged->lock);
		target = join(engine, &clogged->node, options, NULL);
		leave(clogged);
	}
	if (!target)
		return fault_out_of_memory(fault);
	if (!target->group)
		choose_workers(target);
	*use = (struct target_use){ 0 };
	offer_credentials(target, request);

	int error = add_use(target, request, use, fault);

	while (!error && target->pool_count < request->queues)
		error = add_pool(target, request->queues, fault);
	if (!error)
		slots_apply(target);
	pthread_mutex_unlock(&target->lock);
	if (error)
		engine_target_put(target, use);
	else
		*result = target;
	return error;
}

static void take_if_changed(uint32_t *value, uint32_t before, uint32_t after)
{
	if (before != after)
		*value = after;
}

int engine_target_retune(struct engine_target *target, const struct connection_options *before,
			 const struct connection_options *after, struct fault *fault)
{
	struct connection_options now;
	struct credentials previous;

	pthread_mutex_lock(&target->lock);
	engine_target_options(target, &now, &previous);
	if (!chap_credentials_equal(&before->credentials.ours, &after->credentials.ours))
		now.credentials.ours = after->credentials.ours;
	if (!chap_credentials_equal(&before->credentials.targets, &after->credentials.targets))
		now.credentials.targets = after->credentials.targets;

	struct iscsi_settings settings = { .chap = now.credentials.ours,
					   .target_chap = now.credentials.targets };
	int error = login_check_settings(&settings, fault);

	if (!error) {
		struct target_options *options = &target->options;

		keyring_set(target->keyring, &now.credentials);
		pthread_mutex_lock(&target->engine->lock);
		take_if_changed(&options->ping_interval_ms, before->ping_interval_ms,
				after->ping_interval_ms);
		take_if_changed(&options->ping_timeout_ms, before->ping_timeout_ms,
				after->ping_timeout_ms);
		take_if_changed(&options->command_timeout_ms, before->command_timeout_ms,
				after->command_timeout_ms);
		pthread_mutex_unlock(&target->engine->lock);
		slots_apply(target);
	}
	pthread_mutex_unlock(&target->lock);
	explicit_bzero(&now, sizeof(now));
	explicit_bzero(&previous, sizeof(previous));
	explicit_bzero(&settings, sizeof(settings));
	return error;
}

bool engine_target_options(struct engine_target *target, struct connection_options *options,
			   struct credentials *previous)
{
	pthread_mutex_lock(&target->engine->lock);

	bool has_previous = get_connection_options(target, options, previous);

	pthread_mutex_unlock(&target->engine->lock);
	return has_previous;
}

void engine_target_watch_secrets(struct engine_target *target, const char *our_file,
				 const char *targets_file)
{
	keyring_watch(target->keyring, our_file, targets_file);
}

const char *engine_target_key(const struct engine_target *target)
{
	return target->key;
}

struct pool *engine_target_pool(const struct engine_target *target, unsigned int queue)
{
	return target->pools[queue].pool;
}

struct worker *engine_target_worker(const struct engine_target *target, unsigned int queue)
{
	return engine_pool_worker(&target->pools[queue]);
}

bool engine_target_sessions(struct engine_target *target, unsigned int queues,
			    struct session_set *set)
{
	pthread_mutex_lock(&target->lock);
	*set = target->slots.sessions;
	pthread_mutex_unlock(&target->lock);
	set->pools = queues;
	return target->had_sessions;
}

/* It stays listed while it logs out, so that nobody logs in with its ISIDs meanwhile. */
void engine_target_put(struct engine_target *target, struct target_use *use)
{
	pthread_mutex_lock(&target->lock);
	list_remove(&use->node);
	if (list_is_empty(&target->uses))
		close_pools(target);
	else
		slots_apply(target);
	pthread_mutex_unlock(&target->lock);
	leave(target);
}

static void on_inventory(void *context, uint32_t *luns, size_t count, const struct fault *fault)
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

int engine_list_disks(struct engine *engine, const struct target_options *options, uint32_t **luns,
		      size_t *count, struct fault *fault)
{
	struct inventory_call call = { 0 };
	struct engine_target *target = NULL;
	struct target_use use;
	int error = engine_target_get(engine, &(struct target_request){ options, .queues = 1 },
				      &use, &target, fault);

	if (error)
		return error;
	call.pool = target->pools[0].pool;
	worker_await(engine_pool_worker(&target->pools[0]), start_inventory, &call);
	engine_target_put(target, &use);
	*luns = call.luns;
	*count = call.count;
	return call.fault.kind ? fault_copy(fault, &call.fault) : 0;
}
