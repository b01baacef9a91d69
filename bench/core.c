/*
 * 4 KiB commands through gate, queue, pool, iSCSI and iSER on one core, over a provider that
 * completes at once and moves no data. The time includes the model target's own share.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/simulation/target.h"

#define DEPTH 32
#define REQUEST_BYTES 4096U
#define DISK_BYTES (1024 * GIB)
#define WARM_UP_COMMANDS 10000
#define COMMANDS 5000000

static struct io_client client;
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

static void submit(struct io_request *request)
{
	to_submit--;
	request->offset = (uint64_t)world_random(DISK_BYTES / REQUEST_BYTES) * REQUEST_BYTES;
	if (!io_prepare(&client, request, REQUEST_BYTES))
		world_violation("a request had to wait for its buffer");
	io_submit(&client, request);
}

static void on_done(struct io_request *request)
{
	if (request->error)
		world_violation("a request failed with %d", request->error);
	io_release(request);
	to_complete--;
	if (to_submit)
		submit(request);
}

static void run(enum io_op op, uint64_t commands)
{
	static struct io_request requests[DEPTH];

	to_submit = to_complete = commands;
	for (unsigned int i = 0; i < DEPTH; i++) {
		requests[i] =
			(struct io_request){ .op = op, .length = REQUEST_BYTES, .done = on_done };
		submit(&requests[i]);
	}
	while (to_complete)
		world_step();
}

static void measure(const char *name, enum io_op op)
{
	run(op, WARM_UP_COMMANDS);
	allocations = 0;

	clock_t start = clock();

	run(op, COMMANDS);

	double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

	printf("%-6s %.2f million commands a CPU second, %" PRIu64 " allocations\n", name,
	       COMMANDS / seconds / 1e6, allocations);
}

int main(void)
{
	struct volume *volume;
	struct fault fault;

	world_init(1);
	world.is_instant = true;
	processes_init();
	pool_memory_bytes = 4 * MIB;
	disks[0].blocks = DISK_BYTES / BLOCK_BYTES;

	struct process *process = process_start(hosts, true);
	struct volume_options options = process_options(process, 1);

	if (volume_open(process->engine, &options, &(struct volume_hooks){ 0 }, &volume, &fault))
		world_violation("%s", fault.text);
	io_client_open(&client, volume_queues(volume)->io, SIZE_MAX);
	measure("reads", IO_READ);
	measure("writes", IO_WRITE);
	return 0;
}
