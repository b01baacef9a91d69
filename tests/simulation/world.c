/* The simulation's clock and chance, and the pool that lives by them. */
#include "world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

void world_init(struct world *world, uint64_t seed)
{
	*world = (struct world){ .seed = seed, .window = WIRE_SLOTS, .fence_waits = true };
	scheduler_init(&world->scheduler, NS_PER_SECOND, seed);
	list_init(&world->wires);
	list_init(&world->spare_packets);
	list_init(&world->sessions);
	list_init(&world->tasks);
	network_init(world);
}

void world_fini(struct world *world)
{
	if (!list_is_empty(&world->wires))
		world_violation(world, "a connection was left open");
	target_fini(world);
	for (struct list *node; (node = list_pop(&world->spare_packets));)
		free(container_of(node, struct packet, node));
}

bool world_step(struct world *world)
{
	uint64_t next_ns = scheduler_next_deadline_ns(&world->scheduler);

	if (next_ns == SCHEDULER_NEVER)
		return false;
	scheduler_advance(&world->scheduler, MAX(next_ns, world->scheduler.now_ns));
	scheduler_run_deferred(&world->scheduler);
	return true;
}

struct pool *world_new_pool(struct world *world, struct pool_config config, unsigned int paths)
{
	static const struct iscsi_settings settings = {
		.initiator_name = "iqn.2026-01.com.example:host",
		.target_name = "iqn.2026-01.com.example:model",
	};
	struct fault fault;
	struct pool *pool;

	config.scheduler = &world->scheduler;
	config.dialer = &world->dialer;
	config.settings = &settings;
	config.isid[0] = 0x80;
	if (pool_new(&config, &pool, &fault))
		world_violation(world, "%s", fault.text);
	for (unsigned int path = 0; path < paths; path++) {
		struct portal portal = { .port = (uint16_t)path,
					 .group_tag = world->paths[path].group };

		text_copy(portal.host, sizeof(portal.host), "model");
		pool_add_path(pool, &portal, PATH_NAMED);
	}
	return pool;
}

uint32_t world_random(struct world *world, uint32_t bound)
{
	return (uint32_t)(scheduler_random(&world->scheduler) % bound);
}

__attribute__((format(printf, 2, 0))) static void say(const struct world *world, const char *format,
						      va_list list)
{
	printf("seed %" PRIu64 " at %" PRIu64 " ms: ", world->seed,
	       world->scheduler.now_ns / NS_PER_MS);
	vprintf(format, list);
	putchar('\n');
}

void world_trace(struct world *world, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	if (world->is_tracing)
		say(world, format, list);
	va_end(list);
}

void world_violation(struct world *world, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	say(world, format, list);
	va_end(list);
	fflush(stdout);
	_Exit(EXIT_FAILURE);
}
