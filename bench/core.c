/*
 * 4 KiB commands through volume, pool, iSCSI and iSER on one core, over a provider that completes
 * at once and moves no data. The time includes the model target's own share.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/simulation/world.h"

#define DEPTH 32
#define REQUEST_BYTES 4096U
#define DISK_BYTES (1024 * GIB)
#define WARM_UP_COMMANDS 10000
#define COMMANDS 5000000

static struct world world;
static struct volume *volume;
static bool is_open;
static uint64_t to_submit;
static uint64_t to_complete;
static uint64_t allocations;

#define COUNTED(function, parameters, ...)             \
	void *__real_##function parameters;            \
	void *__wrap_##function parameters;            \
	void *__wrap_##function parameters             \
	{                                              \
		allocations++;                         \
		return __real_##function(__VA_ARGS__); \
	}

COUNTED(malloc, (size_t bytes), bytes)
COUNTED(calloc, (size_t count, size_t bytes), count, bytes)
COUNTED(realloc, (void *old, size_t bytes), old, bytes)

static void submit(struct volume_request *request)
{
	to_submit--;
	request->offset =
		(uint64_t)world_random(&world, DISK_BYTES / REQUEST_BYTES) * REQUEST_BYTES;
	request->buffer = arena_get(volume_buffers(volume), REQUEST_BYTES, NULL);
	volume_submit(volume, request);
}

static void on_done(struct volume_request *request)
{
	if (request->error)
		world_violation(&world, "a request failed with %d", request->error);
	arena_put(volume_buffers(volume), request->buffer, REQUEST_BYTES);
	to_complete--;
	if (to_submit)
		submit(request);
}

static void run(enum volume_op op, uint64_t commands)
{
	static struct volume_request requests[DEPTH];

	to_submit = to_complete = commands;
	for (unsigned int i = 0; i < DEPTH; i++) {
		requests[i] = (struct volume_request){ .op = op,
						       .length = REQUEST_BYTES,
						       .done = on_done };
		submit(&requests[i]);
	}
	while (to_complete)
		world_step(&world);
}

static void measure(const char *name, enum volume_op op)
{
	run(op, WARM_UP_COMMANDS);
	allocations = 0;

	clock_t start = clock();

	run(op, COMMANDS);

	double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

	printf("%-6s %.2f million commands a CPU second, %" PRIu64 " allocations\n", name,
	       COMMANDS / seconds / 1e6, allocations);
}

static void on_opened(void *owner, const struct fault *fault)
{
	if (fault)
		world_violation(&world, "%s", fault->text);
	is_open = true;
}

static void on_event(void *owner, enum volume_event_kind kind, const char *message)
{
	world_trace(&world, "%s", message);
}

int main(void)
{
	static _Alignas(ARENA_PAGE_BYTES) uint8_t memory[4 * MIB];
	static struct volume_siblings siblings;
	const struct pool_config pool = {
		.connections = 1,
		.depth = 112,
		.ping_interval_ms = 5000,
		.ping_timeout_ms = 2500,
		.command_timeout_ms = 60000,
		.memory = memory,
		.memory_bytes = sizeof(memory),
	};
	struct volume_config config = { .siblings = &siblings,
					.opened = on_opened,
					.event = on_event };
	struct fault fault;

	world_init(&world, 1);
	world.is_instant = true;
	world.disks[0].blocks = DISK_BYTES / BLOCK_BYTES;
	config.pool = world_new_pool(&world, pool, 1);
	if (volume_new(&config, &volume, &fault))
		world_violation(&world, "%s", fault.text);
	while (!is_open)
		world_step(&world);
	measure("reads", VOLUME_READ);
	measure("writes", VOLUME_WRITE);
	return 0;
}
