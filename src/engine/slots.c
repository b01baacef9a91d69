/*
 * A target's paths. Each keeps its slot, and so its ISIDs, whichever volumes name it and for
 * however long none does. Only when all are taken does one with nothing in doubt get a new portal.
 */
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "engine_private.h"

#define DRAIN_TIMEOUT_MS 15000
#define DRAIN_POLL_US 10000

/* What all of the volumes want together. */
struct demand {
	uint8_t named_paths, used_paths;
	uint32_t connections, queue_depth;
};

struct pool_call {
	struct engine_target *target;
	struct engine_pool *pool;
	struct demand demand;
	unsigned int slot;
	bool is_busy;
	struct fault *fault;
	int error;
};

static void call_every_pool(void (*function)(void *argument), struct pool_call *call)
{
	struct engine_target *target = call->target;

	for (call->pool = target->pools; call->pool < target->pools + target->pool_count;
	     call->pool++)
		worker_call(engine_pool_worker(call->pool), function, call);
}

static struct demand demand_of(const struct engine_target *target)
{
	struct demand demand = { .connections = 1, .queue_depth = 1 };

	list_for_each(node, &target->uses) {
		const struct target_use *use = container_of(node, struct target_use, node);

		demand.named_paths |= use->named_paths;
		demand.used_paths |= use->named_paths;
		if (use->discovers_paths && !target->pools[0].plan.is_tight)
			demand.used_paths |= target->slots.reported_paths;
		demand.connections = MAX(demand.connections, use->connections);
		demand.queue_depth = MAX(demand.queue_depth, use->queue_depth);
	}
	return demand;
}

uint8_t slots_named(const struct engine_target *target)
{
	return demand_of(target).named_paths;
}

static void apply(void *argument)
{
	const struct pool_call *call = argument;
	const struct target_options *options = &call->target->options;
	const struct path_slots *slots = &call->target->slots;
	struct engine_pool *pool = call->pool;

	pool->dialer.patience_ms = options->ping_interval_ms ? options->ping_timeout_ms : 0;
	pool_tune(pool->pool, call->demand.connections,
		  &(struct connection_tuning){
			  .depth = MIN(call->demand.queue_depth, pool->plan.depth),
			  .ping_interval_ms = options->ping_interval_ms,
			  .ping_timeout_ms = options->ping_timeout_ms,
			  .command_timeout_ms = options->command_timeout_ms,
		  });
	for (unsigned int i = 0; i < slots->sessions.path_count; i++) {
		struct path_role role = {
			.use = !(call->demand.used_paths & PATH_BIT(i)) ? PATH_USE_DORMANT
			       : slots->disabled_paths & PATH_BIT(i)	? PATH_USE_DISABLED
									: PATH_USE_ENABLED,
			.is_named = call->demand.named_paths & PATH_BIT(i),
			.is_reported = slots->reported_paths & PATH_BIT(i),
		};

		pool_set_path(pool->pool, i, &slots->sessions.portals[i], role);
	}
}

void slots_apply(struct engine_target *target)
{
	struct pool_call call = { .target = target, .demand = demand_of(target) };

	keyring_set_paths(target->keyring, call.demand.used_paths, call.demand.named_paths);
	call_every_pool(apply, &call);
}

static void check_slot(void *argument)
{
	struct pool_call *call = argument;

	call->is_busy |= call->slot < pool_path_count(call->pool->pool) &&
			 !pool_path_is_spent(call->pool->pool, call->slot);
}

static bool is_spent(struct engine_target *target, unsigned int slot)
{
	struct pool_call call = { .target = target, .slot = slot };

	call_every_pool(check_slot, &call);
	return !call.is_busy;
}

static int find_spent_slot(struct engine_target *target, uint8_t taken)
{
	taken |= demand_of(target).used_paths;
	for (unsigned int slot = 0; slot < PATHS_MAX; slot++)
		if (!(taken & PATH_BIT(slot)) && is_spent(target, slot))
			return (int)slot;
	return -1;
}

int slots_find_or_add(struct engine_target *target, const struct portal *portal, uint8_t taken)
{
	struct path_slots *slots = &target->slots;
	int slot = session_set_find_path(&slots->sessions, portal);

	if (slot >= 0)
		return slot;
	slot = slots->sessions.path_count < PATHS_MAX ? (int)slots->sessions.path_count++
						      : find_spent_slot(target, taken);
	if (slot < 0)
		return slot;
	slots->sessions.portals[slot] = *portal;
	/* Fencing relies on tags, so only the target's word for one counts. */
	slots->sessions.portals[slot].group_tag = PORTAL_GROUP_UNKNOWN;
	slots->reported_paths &= (uint8_t)~PATH_BIT(slot);
	slots->disabled_paths &= (uint8_t)~PATH_BIT(slot);
	return slot;
}

int slots_assign(struct engine_target *target, struct target_use *use,
		 const struct target_options *options, struct fault *fault)
{
	struct session_set *sessions = &target->slots.sessions;
	char text[PORTAL_TEXT_SIZE];
	uint8_t slots[PATHS_MAX] = { 0 }, named = 0;

	for (unsigned int i = 0; i < options->portal_count; i++) {
		int slot = session_set_find_path(sessions, &options->portals[i]);

		if (slot >= 0)
			named |= PATH_BIT(slot);
	}
	for (unsigned int i = 0; i < options->portal_count; i++) {
		int slot = slots_find_or_add(target, &options->portals[i], named);

		if (slot < 0)
			return fault_set(fault, FAULT_USAGE,
					 "there is no room for %s, as the target has %d paths that "
					 "are in use or have writes in doubt; remove one first",
					 portal_format(&options->portals[i], text), PATHS_MAX);
		slots[i] = (uint8_t)slot;
		named |= PATH_BIT(slot);
	}
	memcpy(use->slots, slots, sizeof(slots));
	use->slot_count = options->portal_count;
	use->named_paths = named;
	sessions->retired_paths &= (uint8_t)~named;
	use->discovers_paths = options->discover_paths;
	use->connections = options->connections;
	use->queue_depth = options->queue_depth;
	sessions->connections = MAX(sessions->connections, options->connections);
	return 0;
}

bool slots_differ(const struct path_slots *a, const struct path_slots *b)
{
	return !session_set_same_paths(&a->sessions, &b->sessions) ||
	       a->reported_paths != b->reported_paths || a->disabled_paths != b->disabled_paths;
}

/* An ISID is on disk before it is used. */
int slots_save(struct engine_target *target, const struct path_slots *before, struct fault *fault)
{
	int error = slots_differ(&target->slots, before) ? saved_sessions_write(target, fault) : 0;

	if (error)
		target->slots = *before;
	return error;
}

static void count_connections(void *argument)
{
	struct pool_call *call = argument;
	size_t paths = (size_t)__builtin_popcount(call->demand.used_paths);

	if (!call->error)
		call->error =
			memory_count_connections(call->target->engine, &call->pool->plan,
						 paths * call->demand.connections, call->fault);
}

static int check_memory(struct engine_target *target, uint32_t old_depth, struct fault *fault)
{
	struct pool_call call = { .target = target, .demand = demand_of(target), .fault = fault };

	if (call.demand.queue_depth > MAX(old_depth, target->pools[0].plan.depth))
		return fault_set(fault, FAULT_HOST,
				 "the locked-memory limit left room for a queue depth of %u; raise "
				 "that limit, and attach the volume again",
				 target->pools[0].plan.depth);
	call_every_pool(count_connections, &call);
	return call.error;
}

static void remember_shape(struct engine_target *target, const struct target_options *options)
{
	pthread_mutex_lock(&target->engine->lock);
	target_options_copy_shape(&target->options, options);
	pthread_mutex_unlock(&target->engine->lock);
}

int engine_target_reshape(struct engine_target *target, struct target_use *use,
			  const struct target_options *options, struct fault *fault)
{
	pthread_mutex_lock(&target->lock);

	struct path_slots before = target->slots;
	struct target_use old = *use;
	struct demand old_demand = demand_of(target);
	int error = slots_assign(target, use, options, fault);

	target->slots.reported_paths &= (uint8_t)(~old.named_paths | use->named_paths);
	target->slots.disabled_paths &= demand_of(target).used_paths;
	if (!error)
		error = check_memory(target, old_demand.queue_depth, fault);
	if (!error)
		error = slots_save(target, &before, fault);
	if (error) {
		target->slots = before;
		*use = old;
	} else {
		remember_shape(target, options);
		slots_apply(target);
	}
	pthread_mutex_unlock(&target->lock);
	return error;
}

static void check_draining(void *argument)
{
	struct pool_call *call = argument;

	call->is_busy |= pool_is_draining(call->pool->pool);
}

static void drain(struct engine_target *target)
{
	uint64_t deadline_ns = monotonic_ns() + DRAIN_TIMEOUT_MS * NS_PER_MS;
	struct pool_call call = { .target = target };

	do {
		if (call.is_busy)
			usleep(DRAIN_POLL_US);
		call.is_busy = false;
		call_every_pool(check_draining, &call);
	} while (call.is_busy && monotonic_ns() < deadline_ns);
}

/* Or every later crash would have a portal to fence that is no longer there. */
static void retire_spent_slots(struct engine_target *target)
{
	struct path_slots before = target->slots;
	uint8_t kept = demand_of(target).named_paths | before.reported_paths;
	struct fault ignored;

	for (unsigned int slot = 0; slot < before.sessions.path_count; slot++)
		if (!(kept & PATH_BIT(slot)) && is_spent(target, slot))
			target->slots.sessions.retired_paths |= PATH_BIT(slot);
	slots_save(target, &before, &ignored);
}

void engine_target_drain(struct engine_target *target)
{
	pthread_mutex_lock(&target->lock);
	drain(target);
	retire_spent_slots(target);
	pthread_mutex_unlock(&target->lock);
}

int engine_target_forget_path(struct engine_target *target, unsigned int slot, struct fault *fault)
{
	pthread_mutex_lock(&target->lock);

	struct path_slots before = target->slots;

	target->slots.reported_paths &= (uint8_t)~PATH_BIT(slot);
	target->slots.disabled_paths &= demand_of(target).used_paths;

	int error = slots_save(target, &before, fault);

	slots_apply(target);
	pthread_mutex_unlock(&target->lock);
	return error;
}

int engine_target_enable_paths(struct engine_target *target, bool enable, path_choice *choose,
			       void *context, struct fault *fault)
{
	uint8_t *disabled = &target->slots.disabled_paths, paths = 0;
	struct fault cause;

	pthread_mutex_lock(&target->lock);

	uint8_t before = *disabled;
	int result = choose(context, &paths, fault);

	if (result == 0) {
		*disabled = enable ? before & (uint8_t)~paths : before | paths;
		result = *disabled != before;
	}
	if (result == 1 && target->engine->config.boot_id && saved_sessions_write(target, &cause))
		log_warning(target->options.iscsi.target_name,
			    "a restart will undo this change of a path: %s", cause.text);
	if (result >= 0) {
		slots_apply(target);
		drain(target);
	}
	pthread_mutex_unlock(&target->lock);
	return result;
}
