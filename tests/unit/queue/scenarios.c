/* Chosen moments in the simulation's world, which its random storms do not reach or judge. */
#include <criterion/criterion.h>

#include "queue/queue.h"
#include "tests/simulation/target.h"

static struct process *process;
static struct volume_options options;
static struct volume *volume;
static struct io_client client;
static struct fault fault;
static bool is_done;

static void on_done(struct io_request *request)
{
	cr_assert_eq(request->error, 0);
	is_done = true;
}

static void start_process(struct host *host, unsigned int paths)
{
	process = process_start(host, true);
	options = process_options(process, paths);
	options.target.queue_depth = 8;
	options.target.ping_timeout_ms = 700;
}

static void set_up(void)
{
	world_init(1);
	processes_init();
	target.max_transfer_blocks = DISK_BLOCKS;
	start_process(hosts, 1);
}

TestSuite(scenario, .init = set_up);

/* Returns how long it took. */
static uint64_t wait_until_done(void)
{
	uint64_t start_ns = world_now_ns();

	while (!is_done)
		cr_assert(world_step() && world_ms_since(start_ns) < 60000);
	is_done = false;
	return world_ms_since(start_ns);
}

static int try_to_open(void)
{
	return volume_open(process->engine, &options, &(struct volume_hooks){ 0 }, &volume, &fault);
}

/* The client is on the last queue. */
static void open_volume(void)
{
	cr_assert_eq(try_to_open(), 0, "%s", fault.text);
	io_client_open(&client, volume_queues(volume)[options.queues - 1].io, SIZE_MAX);
}

static void start_write(void)
{
	static struct io_request request = { .op = IO_WRITE,
					     .length = BLOCK_BYTES,
					     .done = on_done };

	cr_assert(io_prepare(&client, &request, BLOCK_BYTES));
	memset(request.buffer, 0, BLOCK_BYTES);
	io_submit(&client, &request);
}

Test(scenario, a_fence_through_a_path_that_dies_is_given_up_with_it)
{
	struct volume_status status;

	options.target.portals[options.target.portal_count++] = network_portal(1);
	open_volume();
	world_pause(100);
	start_write();
	volume_get_status(volume, &status);
	cr_assert(status.state == VOLUME_UP && status.in_flight == 1);

	unsigned int busy = status.paths[1].in_flight;

	network_reset_path(busy);
	network_cut(!busy);
	/* The ping takes under 1.5 s, and a connection attempt that is left to time out takes 6. */
	cr_assert_lt(wait_until_done(), 2000);
}

Test(scenario, growth_that_one_queue_finds_shows_on_the_others)
{
	options.queues = 2;
	open_volume();
	world_pause(100);
	disks[0].blocks = 2 * DISK_BLOCKS;
	queue_rescan(volume_queues(volume)[0].io);
	world_pause(100);
	cr_assert_eq(io_info(client.queue)->size_bytes, 2 * DISK_BLOCKS * BLOCK_BYTES);
}

static bool starts_with_a_hole(void)
{
	struct io_extent extent;

	cr_assert_eq(volume_find_extent(volume, 0, 1000, &extent, &fault), 0, "%s", fault.text);
	return extent.is_hole;
}

Test(scenario, nothing_is_a_hole_once_the_target_stops_promising_zeros)
{
	target.is_thin = target.reports_holes = true;
	open_volume();
	cr_assert(starts_with_a_hole());
	target.is_thin = false;
	cr_assert_eq(volume_rescan(volume, &fault), 0, "%s", fault.text);
	cr_assert_not(starts_with_a_hole());
}

Test(scenario, every_queue_waits_after_a_preemption_that_aborted_nothing)
{
	target.kind = &target_tgt;
	target.registers_sessions = true;
	target.has_aptpl = target.has_preempt_and_abort = false;
	options.exclusive = true;
	open_volume();

	uint64_t start_ns = world_now_ns();

	start_process(&hosts[1], 1);
	options.exclusive = options.preempt = true;
	options.queues = 2;
	open_volume();
	start_write();
	wait_until_done();
	cr_assert_geq(disks[0].first_write_ns, start_ns + FENCE_DELAY_MS * NS_PER_MS);
}

Test(scenario, a_registration_that_lio_cannot_record_names_the_directory)
{
	target.cannot_register = true;
	options.exclusive = true;
	cr_assert_lt(try_to_open(), 0);
	cr_assert(strstr(fault.text, "/etc/target/pr"), "%s", fault.text);
}
