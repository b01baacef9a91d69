/*
 * Runs seeds: a storm of faults under load, then calm, in which every request must end.
 * usage: simulation FIRST_SEED COUNT    (a count of 1 also prints all that happens)
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define STORM_MS 40000
#define CALM_LIMIT_MS 120000
#define MEMORY_BYTES (512 * KIB)

struct user {
	struct model model;
	struct volume_siblings siblings;
	struct volume_info info;
	uint64_t no_path_timeout_ms;
	bool is_open;
	bool left_doubt;
};

struct run {
	struct world world;
	struct pool_config pool_config;
	struct pool *pool;
	unsigned int paths;
	struct user users[WORLD_LUNS];
	struct timer load_timer;
	struct timer fault_timer;
	bool wants_restart;
};

struct totals {
	uint64_t requests, late_writes, reinstatements, resets;
};

static void run_until(struct run *run, bool (*condition)(const struct run *run), const char *what)
{
	uint64_t deadline_ns = run->world.scheduler.now_ns + CALM_LIMIT_MS * NS_PER_MS;

	while (!condition(run))
		if (!world_step(&run->world) || run->world.scheduler.now_ns > deadline_ns)
			world_violation(&run->world, "stuck: waiting for %s", what);
}

static bool are_open(const struct run *run)
{
	return run->users[0].is_open && run->users[1].is_open;
}

static bool are_closed(const struct run *run)
{
	return !run->users[0].is_open && !run->users[1].is_open;
}

static bool are_idle(const struct run *run)
{
	return run->users[0].model.busy + run->users[1].model.busy == 0;
}

static bool are_up(const struct run *run)
{
	struct volume_status status;

	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++) {
		volume_get_status(run->users[lun].model.volume, &status);
		if (status.state != VOLUME_UP || status.awaiting_fence)
			return false;
	}
	return true;
}

static bool has_no_pool(const struct run *run)
{
	return !run->pool;
}

static bool is_storm_over(const struct run *run)
{
	return run->wants_restart || !timer_is_armed(&run->fault_timer);
}

static void on_opened(void *owner, const struct fault *fault)
{
	struct user *user = owner;

	if (fault)
		world_violation(user->model.world, "cannot open: %s", fault->text);
	user->info = *volume_info(user->model.volume);
	user->is_open = true;
}

static void on_event(void *owner, enum volume_event_kind kind, const char *message)
{
	const struct user *user = owner;

	world_trace(user->model.world, "LUN %u: %s", user->model.lun, message);
}

static void on_closed(void *context, bool in_doubt)
{
	struct user *user = context;

	user->is_open = false;
	user->left_doubt = in_doubt;
}

static void on_pool_closed(void *context)
{
	((struct run *)context)->pool = NULL;
}

static void start_initiator(struct run *run)
{
	run->pool = world_new_pool(&run->world, run->pool_config, run->paths);
	for (struct user *user = run->users; user < run->users + WORLD_LUNS; user++) {
		struct volume_config config = {
			.pool = run->pool,
			.siblings = &user->siblings,
			.lun = (uint16_t)user->model.lun,
			.no_path_timeout_ms = user->no_path_timeout_ms,
			.fence_delay_ms = FENCE_DELAY_MS,
			.known = user->info.block_size ? &user->info : NULL,
			.opened = on_opened,
			.event = on_event,
			.owner = user,
		};
		struct fault fault;

		user->siblings.barriers = 0;
		user->model.may_fail = user->no_path_timeout_ms != UINT64_MAX;
		if (volume_new(&config, &user->model.volume, &fault))
			world_violation(&run->world, "%s", fault.text);
		user->is_open = config.known;
		if (user->left_doubt)
			volume_fence_predecessor(user->model.volume, world_random(&run->world, 4));
	}
	run_until(run, are_open, "the volumes to open");
	timer_start(&run->world.scheduler, &run->load_timer, 0);
}

static void stop_initiator(struct run *run)
{
	timer_stop(&run->load_timer);
	for (struct user *user = run->users; user < run->users + WORLD_LUNS; user++) {
		user->model.may_fail = true;
		volume_abandon(user->model.volume);
	}
	run_until(run, are_idle, "abandoned requests");
	for (struct user *user = run->users; user < run->users + WORLD_LUNS; user++)
		volume_close(user->model.volume, true, on_closed, user);
	run_until(run, are_closed, "the volumes to close");
	pool_close(run->pool, on_pool_closed, run);
	run_until(run, has_no_pool, "the pool to close");
}

static void add_load(struct timer *timer)
{
	struct run *run = container_of(timer, struct run, load_timer);
	struct model *model = &run->users[world_random(&run->world, WORLD_LUNS)].model;

	for (uint32_t count = world_random(&run->world, MODEL_DEPTH); count > 0; count--)
		model_submit(model);
	timer_start(&run->world.scheduler, timer, world_random(&run->world, 600));
}

/* Only while it is cut, as a disk that is swapped under a live session cannot be noticed. */
static void mend(struct run *run, unsigned int path, bool to_impostor)
{
	struct world_path *model_path = &run->world.paths[path];

	if (model_path->leads_to_impostor != to_impostor)
		network_cut(&run->world, path);
	model_path->leads_to_impostor = to_impostor;
	model_path->is_cut = false;
}

static void inject_fault(struct timer *timer)
{
	struct run *run = container_of(timer, struct run, fault_timer);
	struct world *world = &run->world;
	unsigned int path = world_random(world, run->paths);
	uint32_t kind = world_random(world, 20);

	world_trace(world, "fault %u on path %u", kind, path);
	if (kind < 3)
		network_cut(world, path);
	else if (kind < 7)
		network_reset_path(world, path);
	else if (kind < 14)
		mend(run, path, kind == 7);
	else if (kind < 16)
		world->window = 1 + world_random(world, world_random(world, 2) ? 3 : 40);
	else if (kind < 17)
		world->paths[path].latency_ms = world_random(world, 200);
	else if (kind < 19 && are_open(run) && timer_is_armed(&run->load_timer))
		pool_enable_path(run->pool, path, path == 0 || world_random(world, 2));
	else
		run->wants_restart = true;
	if (world->scheduler.now_ns < STORM_MS * NS_PER_MS)
		timer_start(&world->scheduler, timer, world_random(world, 4000));
}

static void on_landed(struct world *world, unsigned int lun, uint64_t lba, uint32_t blocks)
{
	model_check_disk(&container_of(world, struct run, world)->users[lun].model, lba, blocks);
}

static void choose_world(struct run *run)
{
	static _Alignas(ARENA_PAGE_BYTES) uint8_t memory[MEMORY_BYTES];
	struct world *world = &run->world;

	world->landed = on_landed;
	world->fence_waits = world_random(world, 3);
	world->takes_immediate_data = world_random(world, 2);
	world->is_thin = world_random(world, 2);
	world->max_transfer_blocks = 2 + world_random(world, 12);
	world->window = 1 + world_random(world, 16);
	run->paths = 1 + world_random(world, WORLD_PATHS);
	for (unsigned int path = 0; path < run->paths; path++)
		world->paths[path] = (struct world_path){ .group = 1 + !world_random(world, 3),
							  .latency_ms = world_random(world, 5) };
	run->pool_config = (struct pool_config){
		.ping_interval_ms = 5000,
		.ping_timeout_ms = 2500,
		.command_timeout_ms = 60000,
		.memory = memory,
		.memory_bytes = sizeof(memory),
	};
	run->pool_config.connections = 1 + world_random(world, 2);
	run->pool_config.depth = 1 + world_random(world, 8);
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++) {
		model_init(&run->users[lun].model, world, lun);
		run->users[lun].no_path_timeout_ms =
			world_random(world, 3) ? UINT64_MAX : world_random(world, 5000);
	}
	run->load_timer.expired = add_load;
	run->fault_timer.expired = inject_fault;
}

static void calm_down(struct run *run)
{
	world_trace(&run->world, "the storm is over");
	run->world.is_stormy = false;
	for (unsigned int path = 0; path < run->paths; path++) {
		mend(run, path, false);
		pool_enable_path(run->pool, path, true);
	}
	timer_stop(&run->load_timer);
	run_until(run, are_idle, "requests to end");
	/* Requests show up the connections that were cut without a word. */
	for (unsigned int round = 0; round < 2; round++) {
		run_until(run, are_up, "every path to come back");
		for (unsigned int i = 0; i < WORLD_LUNS * MODEL_DEPTH; i++)
			model_submit(&run->users[i % WORLD_LUNS].model);
		run_until(run, are_idle, "the last requests");
	}
}

static void run_seed(uint64_t seed, bool is_tracing, struct totals *totals)
{
	static struct run the_run;
	struct run *run = memset(&the_run, 0, sizeof(the_run));

	world_init(&run->world, seed);
	run->world.is_tracing = is_tracing;
	choose_world(run);
	start_initiator(run);
	run->world.is_stormy = true;
	timer_start(&run->world.scheduler, &run->fault_timer, 500);
	while (timer_is_armed(&run->fault_timer)) {
		run_until(run, is_storm_over, "the storm to end");
		if (!run->wants_restart)
			continue;
		stop_initiator(run);
		start_initiator(run);
		run->wants_restart = false;
	}
	calm_down(run);
	stop_initiator(run);
	while (world_step(&run->world))
		continue;
	world_fini(&run->world);
	for (struct user *user = run->users; user < run->users + WORLD_LUNS; user++) {
		model_check_disk(&user->model, 0, MODEL_BLOCKS);
		totals->requests += user->model.completed;
	}
	totals->late_writes += run->world.late_writes;
	totals->reinstatements += run->world.reinstatements;
	totals->resets += run->world.resets;
}

int main(int argc, char **argv)
{
	struct totals totals = { 0 };

	if (argc != 3) {
		fputs("usage: simulation FIRST_SEED COUNT\n", stderr);
		return 2;
	}

	uint64_t first = strtoull(argv[1], NULL, 10);
	uint64_t count = strtoull(argv[2], NULL, 10);

	for (uint64_t seed = first; seed < first + count; seed++)
		run_seed(seed, count == 1, &totals);
	printf("%" PRIu64 " seeds passed: %" PRIu64 " requests, %" PRIu64 " late writes, %" PRIu64
	       " reinstatements, %" PRIu64 " LUN resets\n",
	       count, totals.requests, totals.late_writes, totals.reinstatements, totals.resets);
	return 0;
}
