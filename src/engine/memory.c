/* A pool's memory, sized so that registering it stays within the locked-memory limit. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/bytes.h"
#include "engine_private.h"
#include "iser/initiator.h"
#include "verbs/verbs.h"

#define ARENA_BYTES (32 * MIB)
#define ARENA_MIN_BYTES (512 * KIB)
#define DEPTH_MIN 4U

/*
 * Asking the kernel is the only sure way: CAP_IPC_LOCK lifts the limit, but not when it is held
 * only inside a user namespace. The range is locked on fault, and is never touched.
 */
static bool may_exceed(rlim_t limit_bytes)
{
	size_t bytes = limit_bytes + ARENA_PAGE_BYTES;
	void *range =
		mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (range == MAP_FAILED)
		return false;

	bool is_locked = !mlock2(range, bytes, MLOCK_ONFAULT);

	munmap(range, bytes);
	return is_locked;
}

size_t engine_lockable_bytes(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    may_exceed(limit.rlim_cur))
		return SIZE_MAX;
	return limit.rlim_cur;
}

/* The kernel charges the arena once for each device that it is registered on. */
static size_t pinned_by(const struct memory_plan *plan, size_t connections, size_t devices)
{
	return devices * plan->memory_bytes + connections * iser_datamover_ring_bytes(plan->depth);
}

static int fit(const struct target_options *options, size_t budget_bytes, unsigned int devices,
	       struct memory_plan *plan)
{
	size_t connections = (size_t)PATHS_MAX * options->connections;

	if (pinned_by(plan, connections, devices) <= budget_bytes) {
		plan->pinned_bytes = pinned_by(plan, connections, devices);
		return 0;
	}
	connections = (size_t)options->portal_count * options->connections;
	devices = MIN(devices, options->portal_count);
	plan->is_tight = true;
	while (plan->depth > DEPTH_MIN && pinned_by(plan, connections, 0) > budget_bytes / 3)
		plan->depth = MAX(plan->depth / 2, DEPTH_MIN);

	size_t rest_bytes = budget_bytes - MIN(pinned_by(plan, connections, 0), budget_bytes);

	plan->memory_bytes =
		MIN(rest_bytes / devices, ARENA_BYTES) / ARENA_PAGE_BYTES * ARENA_PAGE_BYTES;
	plan->pinned_bytes = pinned_by(plan, connections, devices);
	return plan->memory_bytes < ARENA_MIN_BYTES ? -ENOMEM : 0;
}

static int plan_memory(struct engine *engine, const struct target_options *options,
		       unsigned int pools, struct memory_plan *plan, struct fault *fault)
{
	bool may_pin = options->iscsi.transport == TRANSPORT_ISER && options->rdma != RDMA_SOFT;
	unsigned int devices = may_pin ? verbs_device_count() : 0;
	size_t limit_bytes = devices ? engine_lockable_bytes() : SIZE_MAX;

	*plan = (struct memory_plan){ .memory_bytes = ARENA_BYTES, .depth = options->queue_depth };
	if (limit_bytes == SIZE_MAX)
		return 0;
	pthread_mutex_lock(&engine->lock);

	/* A quarter is left for the next target, and for the queues that a device's driver pins. */
	size_t free_bytes = limit_bytes - MIN(engine->pinned_bytes, limit_bytes);
	int error = fit(options, free_bytes / 4 * 3 / pools, devices, plan);

	if (!error)
		engine->pinned_bytes += plan->pinned_bytes;
	pthread_mutex_unlock(&engine->lock);
	if (error)
		return fault_set(
			fault, FAULT_HOST,
			"too little locked memory for RDMA buffers: %zu KiB of the limit of %zu "
			"KiB is free; raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity",
			free_bytes / 1024, limit_bytes / 1024);
	return 0;
}

static void *map_memory(size_t bytes, bool wants_huge_pages)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	void *memory = MAP_FAILED;

	if (wants_huge_pages)
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			      flags | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
	if (memory == MAP_FAILED)
		memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
	if (memory == MAP_FAILED)
		return NULL;
	if (wants_huge_pages)
		madvise(memory, bytes, MADV_HUGEPAGE);
	/* A child would get its own copy of pinned pages, and a core dump would hold users' data.
	 */
	madvise(memory, bytes, MADV_DONTFORK);
	madvise(memory, bytes, MADV_DONTDUMP);
	/* A page that faulted in under memory pressure could wait for a write to our own device. */
	madvise(memory, bytes, MADV_POPULATE_WRITE);
	return memory;
}

int memory_reserve(struct engine *engine, const struct target_options *options, unsigned int pools,
		   struct memory_plan *plan, void **memory, struct fault *fault)
{
	int error = plan_memory(engine, options, pools, plan, fault);

	if (error)
		return error;
	*memory = map_memory(plan->memory_bytes, plan->memory_bytes == ARENA_BYTES);
	if (*memory)
		return 0;
	memory_release(engine, plan, NULL);
	return fault_out_of_memory(fault);
}

void memory_release(struct engine *engine, const struct memory_plan *plan, void *memory)
{
	if (memory)
		munmap(memory, plan->memory_bytes);
	pthread_mutex_lock(&engine->lock);
	engine->pinned_bytes -= plan->pinned_bytes;
	pthread_mutex_unlock(&engine->lock);
}
