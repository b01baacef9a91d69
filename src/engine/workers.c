/* The engine's threads. On a NUMA host, a target's workers run near its adapter. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/process.h"
#include "base/text.h"
#include "engine_private.h"

static int start_worker(const char *name, struct worker **worker, struct fault *fault)
{
	int error = worker_new(name, worker);

	if (error)
		return fault_set(fault, FAULT_HOST,
				 "cannot start a thread: %s; raise this process's limits",
				 strerror(-error));
	return 0;
}

int workers_init(struct engine *engine, struct fault *fault)
{
	cpu_set_t *cpus = &engine->anywhere.locality.cpus;

	list_init(&engine->near_groups);
	engine->anywhere.limit = sched_getaffinity(0, sizeof(*cpus), cpus)
					 ? QUEUES_MAX
					 : (unsigned int)MIN(CPU_COUNT(cpus), QUEUES_MAX);

	int error = start_worker("routes", &engine->address_resolver, fault);

	if (!error)
		error = start_worker("names", &engine->name_resolver, fault);
	if (!error && process_is_prepared())
		error = start_worker("pager", &engine->pager, fault);
	return error;
}

static void free_providers(void *argument)
{
	struct engine_worker *worker = argument;

	if (worker->verbs)
		worker->verbs->ops->free(worker->verbs);
	if (worker->soft)
		worker->soft->ops->free(worker->soft);
}

static void stop_group(struct worker_group *group)
{
	for (unsigned int i = 0; i < group->limit; i++) {
		if (!group->workers[i].worker)
			continue;
		worker_call(group->workers[i].worker, free_providers, &group->workers[i]);
		worker_free(group->workers[i].worker);
	}
}

void workers_fini(struct engine *engine)
{
	/* These first: their last answers go to the workers, which free them. */
	worker_free(engine->address_resolver);
	worker_free(engine->name_resolver);
	worker_free(engine->pager);
	stop_group(&engine->anywhere);
	for (struct list *node; (node = list_pop(&engine->near_groups));) {
		struct worker_group *group = container_of(node, struct worker_group, node);

		stop_group(group);
		free(group);
	}
}

/* With the engine's lock. */
static struct worker_group *group_at(struct engine *engine, const struct locality *locality)
{
	struct worker_group *group;

	list_for_each(node, &engine->near_groups) {
		group = container_of(node, struct worker_group, node);
		if (group->locality.node == locality->node)
			return group;
	}
	group = calloc(1, sizeof(*group));
	if (!group)
		return &engine->anywhere;
	group->locality = *locality;
	group->is_near_adapter = true;
	group->limit = (unsigned int)MIN(CPU_COUNT(&locality->cpus), QUEUES_MAX);
	list_append(&engine->near_groups, &group->node);
	return group;
}

struct worker_group *workers_find_group(struct engine *engine, const struct target_options *options)
{
	const cpu_set_t *allowed = &engine->anywhere.locality.cpus;
	struct locality near;

	if (!engine_portals_locality(options, &near))
		return &engine->anywhere;
	CPU_AND(&near.cpus, &near.cpus, allowed);
	if (!CPU_COUNT(&near.cpus) || CPU_EQUAL(&near.cpus, allowed))
		return &engine->anywhere;
	pthread_mutex_lock(&engine->lock);

	struct worker_group *group = group_at(engine, &near);

	pthread_mutex_unlock(&engine->lock);
	return group;
}

/* Refused only if those CPUs have since been taken from us, and any other will do. */
static void move_to_cpus(void *cpus)
{
	sched_setaffinity(0, sizeof(cpu_set_t), cpus);
}

static int start_member(struct worker_group *group, unsigned int number, struct fault *fault)
{
	struct worker **worker = &group->workers[number].worker;
	char name[16];

	if (group->is_near_adapter)
		text_format(name, sizeof(name), "worker-%u.%u", group->locality.node, number);
	else
		text_format(name, sizeof(name), "worker-%u", number);

	int error = start_worker(name, worker, fault);

	if (!error && group->is_near_adapter)
		worker_call(*worker, move_to_cpus, &group->locality.cpus);
	return error;
}

int workers_get(struct engine *engine, struct worker_group *group, unsigned int first,
		unsigned int queue, struct engine_worker **result, struct fault *fault)
{
	if (queue >= group->limit)
		group = &engine->anywhere;

	unsigned int number = (first + queue) % group->limit;

	pthread_mutex_lock(&engine->lock);

	int error = group->workers[number].worker ? 0 : start_member(group, number, fault);

	pthread_mutex_unlock(&engine->lock);
	*result = &group->workers[number];
	return error;
}

unsigned int engine_choose_queues(struct engine *engine, const struct target_options *options)
{
	unsigned int cpus = workers_find_group(engine, options)->limit;
	unsigned int pools = memory_pools_that_fit(options);

	return MIN(cpus, pools);
}
