/* A pool's memory, sized so that registering it stays within the locked-memory limit. */
#include <errno.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "engine_private.h"
#include "iser/initiator.h"

#define ARENA_MIN_BYTES (512 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define DEPTH_MIN 4U
#define MEMLOCK_REMEDY "raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity"

/* The kernel charges the arena once for each device that it is registered on. */
static size_t pinned_by(const struct memory_plan *plan, size_t connections, size_t devices)
{
	return devices * plan->memory_bytes + connections * iser_datamover_ring_bytes(plan->depth);
}

static int fit(const struct target_options *options, size_t budget_bytes, unsigned int devices,
	       struct memory_plan *plan)
{
	size_t connections = (size_t)PATHS_MAX * options->connections;

	/* The queue depth can then be raised only by attaching again. */
	if (pinned_by(plan, connections, devices) > budget_bytes)
		plan->depth = options->queue_depth;
	if (pinned_by(plan, connections, devices) <= budget_bytes) {
		plan->pinned_bytes = pinned_by(plan, connections, devices);
		plan->counted_connections = connections;
		return 0;
	}
	connections = (size_t)options->portal_count * options->connections;
	plan->counted_connections = connections;
	plan->is_tight = true;
	while (plan->depth > DEPTH_MIN && pinned_by(plan, connections, 0) > budget_bytes / 3)
		plan->depth = MAX(plan->depth / 2, DEPTH_MIN);

	size_t rest_bytes = budget_bytes - MIN(pinned_by(plan, connections, 0), budget_bytes);

	plan->memory_bytes =
		MIN(rest_bytes / devices, plan->memory_bytes) / ARENA_PAGE_BYTES * ARENA_PAGE_BYTES;
	plan->pinned_bytes = pinned_by(plan, connections, devices);
	return plan->memory_bytes < ARENA_MIN_BYTES ? -ENOMEM : 0;
}

static bool has_device(const struct device_set *set, const char *name)
{
	for (unsigned int i = 0; i < set->count; i++)
		if (!strcmp(set->names[i], name))
			return true;
	return false;
}

static void add_device(struct device_set *set, const char *name)
{
	if (set->count < PATHS_MAX && !has_device(set, name))
		text_copy(set->names[set->count++], VERBS_NAME_SIZE, name);
}

/* Those of the named portals. One with no route yet, or with a host's name, may need its own. */
static unsigned int count_devices(const struct target_options *options)
{
	struct device_set known = { 0 };
	unsigned int unknown = 0;

	for (unsigned int i = 0; i < options->portal_count; i++) {
		char name[VERBS_NAME_SIZE];

		if (engine_portal_device(options, &options->portals[i], name))
			add_device(&known, name);
		else
			unknown++;
	}
	return MIN(known.count + unknown, verbs_device_count());
}

static struct memory_plan full_plan(const struct target_options *options)
{
	bool may_pin = options->iscsi.transport == TRANSPORT_ISER && options->rdma != RDMA_SOFT;
	size_t limit_bytes = may_pin ? process_lockable_bytes() : SIZE_MAX;

	return (struct memory_plan){
		.memory_bytes = options->buffer_bytes
					? roundup(options->buffer_bytes, HUGE_PAGE_BYTES)
					: DEFAULT_BUFFER_BYTES,
		.depth = DEFAULT_QUEUE_DEPTH,
		.limit_bytes = limit_bytes,
		.counted_devices = limit_bytes == SIZE_MAX ? 0 : count_devices(options),
	};
}

/* A quarter is left for the next target, and for the queues that a device's driver pins. */
static size_t budget_of(size_t free_bytes)
{
	return free_bytes / 4 * 3;
}

unsigned int memory_pools_that_fit(const struct target_options *options)
{
	struct memory_plan plan = full_plan(options);

	plan.depth = options->queue_depth;

	size_t each_bytes =
		pinned_by(&plan, (size_t)PATHS_MAX * options->connections, plan.counted_devices);

	if (!plan.counted_devices)
		return QUEUES_MAX;
	return (unsigned int)MIN(MAX(budget_of(plan.limit_bytes) / each_bytes, 1), QUEUES_MAX);
}

static int plan_memory(struct engine *engine, const struct target_options *options,
		       unsigned int pools, struct memory_plan *plan, struct fault *fault)
{
	*plan = full_plan(options);

	size_t limit_bytes = plan->limit_bytes;
	unsigned int devices = plan->counted_devices;

	if (!devices)
		return 0;
	pthread_mutex_lock(&engine->lock);

	size_t free_bytes = limit_bytes - MIN(engine->pinned_bytes, limit_bytes);
	int error = fit(options, budget_of(free_bytes) / pools, devices, plan);

	if (!error)
		engine->pinned_bytes += plan->pinned_bytes;
	pthread_mutex_unlock(&engine->lock);
	if (error)
		return fault_set(
			fault, FAULT_HOST,
			"too little locked memory for RDMA buffers: %zu KiB of the limit of %zu "
			"KiB is free; " MEMLOCK_REMEDY,
			free_bytes / 1024, limit_bytes / 1024);
	return 0;
}

/* Only a preference, so that a full node or a forbidden call does no harm. */
static void prefer_node(void *memory, size_t bytes, unsigned int node)
{
	unsigned long nodes[LOCALITY_NODES_MAX / LONG_BIT] = { 0 };

	nodes[node / LONG_BIT] = 1UL << node % LONG_BIT;
	syscall(SYS_mbind, memory, bytes, MPOL_PREFERRED, nodes, LOCALITY_NODES_MAX + 1UL, 0U);
}

static void *map_memory(const struct engine_target *target, struct memory_plan *plan)
{
	size_t bytes = plan->memory_bytes;
	bool wants_huge_pages = bytes % HUGE_PAGE_BYTES == 0;
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	void *memory = MAP_FAILED;

	if (wants_huge_pages)
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			      flags | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
	/*
	 * Keep reserved huge pages: no other use needs them, and one that is given back may not
	 * return.
	 */
	plan->is_elastic = memory == MAP_FAILED && target->engine->pager && !plan->is_tight;
	if (memory == MAP_FAILED)
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
	if (memory == MAP_FAILED)
		return NULL;
	if (wants_huge_pages)
		madvise(memory, bytes, MADV_HUGEPAGE);
	/* A child would get a copy of pinned pages, and a core dump would hold users' data. */
	madvise(memory, bytes, MADV_DONTFORK);
	madvise(memory, bytes, MADV_DONTDUMP);
	if (target->group->is_near_adapter)
		prefer_node(memory, bytes, target->group->locality.node);
	return memory;
}

int memory_reserve(const struct engine_target *target, unsigned int pools, struct memory_plan *plan,
		   void **memory, struct fault *fault)
{
	const struct target_options *options = &target->options;
	struct engine *engine = target->engine;
	int error = plan_memory(engine, options, pools, plan, fault);

	if (error)
		return error;
	if (plan->is_tight)
		log_info(options->iscsi.target_name,
			 "the locked-memory limit leaves %zu KiB for buffers%s; " MEMLOCK_REMEDY,
			 plan->memory_bytes / 1024,
			 options->discover_paths ? ", and no room to discover paths" : "");
	*memory = map_memory(target, plan);
	if (*memory)
		return 0;
	memory_release(engine, plan, NULL);
	return fault_out_of_memory(fault);
}

static bool pin_more(struct engine *engine, struct memory_plan *plan, size_t bytes)
{
	pthread_mutex_lock(&engine->lock);

	bool fits = engine->pinned_bytes + bytes <= plan->limit_bytes;

	if (fits)
		engine->pinned_bytes += bytes;
	pthread_mutex_unlock(&engine->lock);
	plan->pinned_bytes += fits ? bytes : 0;
	return fits;
}

int memory_count_connections(struct engine *engine, struct memory_plan *plan, size_t connections,
			     struct fault *fault)
{
	if (!plan->counted_devices || connections <= plan->counted_connections)
		return 0;
	if (!pin_more(engine, plan, pinned_by(plan, connections - plan->counted_connections, 0)))
		return fault_set(fault, FAULT_HOST,
				 "too little locked memory for %zu connections: the limit is %zu "
				 "KiB; " MEMLOCK_REMEDY,
				 connections, plan->limit_bytes / 1024);
	plan->counted_connections = connections;
	return 0;
}

int memory_use_device(struct engine *engine, struct memory_plan *plan, const char *device,
		      struct fault *fault)
{
	if (has_device(&plan->used_devices, device))
		return 0;
	if (plan->used_devices.count == plan->counted_devices) {
		if (!pin_more(engine, plan, plan->memory_bytes))
			return fault_set(fault, FAULT_HOST,
					 "too little locked memory to use %s too: it needs another "
					 "%zu KiB, and the limit is %zu KiB; " MEMLOCK_REMEDY,
					 device, plan->memory_bytes / 1024,
					 plan->limit_bytes / 1024);
		plan->counted_devices++;
	}
	add_device(&plan->used_devices, device);
	return 0;
}

void memory_release(struct engine *engine, const struct memory_plan *plan, void *memory)
{
	if (memory)
		munmap(memory, plan->memory_bytes);
	pthread_mutex_lock(&engine->lock);
	engine->pinned_bytes -= plan->pinned_bytes;
	pthread_mutex_unlock(&engine->lock);
}
