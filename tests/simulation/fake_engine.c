/* In place of the engine's dialer, lookups and memory: the world's network, and plain memory. */
#include <netinet/in.h>
#include <stdlib.h>

#include "base/random.h"
#include "iser/initiator.h"
#include "network.h"
#include "src/engine/engine_private.h"

struct pending_name {
	struct timer timer;
	struct dialer_lookup *lookup;
	const struct process *process;
};

size_t pool_memory_bytes = POOL_MEMORY_BYTES;

/* Each begins with its node. To map them anew would take much of a run's time. */
static struct list spare_memory = { &spare_memory, &spare_memory };

static struct process *process_of(struct dialer *dialer)
{
	return worker_process(container_of(dialer, struct engine_dialer, dialer)->home->worker);
}

static void answer_lookup(struct timer *timer)
{
	struct pending_name *pending = container_of(timer, struct pending_name, timer);
	struct dialer_lookup *lookup = pending->lookup;
	struct dialer_route route = { .peer.ss_family = AF_INET };
	bool is_dead = pending->process->is_dead;
	struct fault fault;

	free(pending);
	if (is_dead) {
		fault_set(&fault, FAULT_UNREACHABLE, "the process is dead");
		lookup->done(lookup, NULL, 0, &fault);
		return;
	}
	((struct sockaddr_in *)&route.peer)->sin_port = (in_port_t)network_path(&lookup->portal);
	lookup->done(lookup, &route, 1, NULL);
}

static int resolve(struct dialer *dialer, struct dialer_lookup *lookup, struct fault *fault)
{
	struct pending_name *pending = world_allocate(sizeof(*pending));

	pending->timer.expired = answer_lookup;
	pending->lookup = lookup;
	pending->process = process_of(dialer);
	lookup->pending = pending;
	timer_start(&world.scheduler, &pending->timer, world_random(3));
	return 0;
}

static void cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	timer_stop(&((struct pending_name *)lookup->pending)->timer);
	free(lookup->pending);
}

static int open_datamover(struct dialer *dialer, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	return iser_datamover_open(config, &process_of(dialer)->fake.domain, &route->peer, NULL,
				   datamover, fault);
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	random_fill(bytes, length);
}

void engine_dialer_init(struct engine_dialer *dialer, struct engine *engine,
			struct engine_worker *home, const struct target_options *options)
{
	static const struct dialer_ops ops = {
		.resolve = resolve, .cancel = cancel, .open = open_datamover, .random = fill_random
	};

	*dialer = (struct engine_dialer){
		.dialer.ops = &ops,
		.engine = engine,
		.home = home,
		.options = options,
	};
}

void engine_dialer_fini(struct engine_dialer *dialer, void (*done)(void *context), void *context)
{
	done(context);
}

bool engine_portals_locality(const struct target_options *options, struct locality *locality)
{
	return false;
}

unsigned int memory_pools_that_fit(const struct target_options *options)
{
	return QUEUES_MAX;
}

void residency_start(struct engine_pool *pool)
{
}

void residency_stop(struct engine_pool *pool)
{
}

int memory_reserve(const struct engine_target *target, unsigned int pools, struct memory_plan *plan,
		   void **memory, struct fault *fault)
{
	*plan = (struct memory_plan){ .memory_bytes = pool_memory_bytes,
				      .depth = MAX(target->options.queue_depth, 8) };
	*memory = list_pop(&spare_memory);
	if (!*memory)
		*memory = aligned_alloc(ARENA_PAGE_BYTES, pool_memory_bytes);
	return *memory ? 0 : fault_out_of_memory(fault);
}

void memory_release(struct engine *engine, const struct memory_plan *plan, void *memory)
{
	if (memory)
		list_insert_after(&spare_memory, memory);
}

int memory_count_connections(struct engine *engine, struct memory_plan *plan, size_t connections,
			     struct fault *fault)
{
	return 0;
}
