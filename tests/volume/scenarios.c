/* Chosen moments in the simulation's world, which its random storms do not reach or judge. */
#include <criterion/criterion.h>

#include "scsi/codes.h"
#include "scsi/sense.h"
#include "tests/simulation/world.h"

#define BLOCKS 64U
#define OUR_KEY 1

static _Alignas(ARENA_PAGE_BYTES) uint8_t memory[512 * KIB];
static uint8_t disk[2 * BLOCKS * BLOCK_BYTES];
static struct world world;
static struct volume_siblings siblings;
static struct volume_config config;
static struct fault refusal;
static uint64_t holder_key;
static uint64_t first_landing_ns;
static bool is_done;

static void on_opened(void *owner, const struct fault *fault)
{
	if (fault)
		refusal = *fault;
	is_done = true;
}

static void on_event(void *owner, enum volume_event_kind kind, const char *message)
{
	world_trace(&world, "%s", message);
}

static void on_landed(struct world *unused, unsigned int lun, uint64_t lba, uint32_t blocks)
{
	if (!first_landing_ns)
		first_landing_ns = world.scheduler.now_ns;
}

static void on_done(struct volume_request *request)
{
	cr_assert_eq(request->error, 0);
	is_done = true;
}

static void set_up(void)
{
	world_init(&world, 1);
	world.disks[0] = (struct world_disk){ .blocks = BLOCKS, .data = disk };
	world.max_transfer_blocks = BLOCKS;
	world.paths[0].group = world.paths[1].group = 1;
	world.landed = on_landed;
	config = (struct volume_config){
		.siblings = &siblings,
		.reservation_key = OUR_KEY,
		.no_path_timeout_ms = UINT64_MAX,
		.fence_delay_ms = FENCE_DELAY_MS,
		.opened = on_opened,
		.event = on_event,
	};
}

TestSuite(scenario, .init = set_up);

static uint64_t ms_since(uint64_t then_ns)
{
	return (world.scheduler.now_ns - then_ns) / NS_PER_MS;
}

/* Returns how long it took. */
static uint64_t wait_until_done(void)
{
	uint64_t start_ns = world.scheduler.now_ns;

	while (!is_done)
		cr_assert(world_step(&world) && ms_since(start_ns) < 60000);
	is_done = false;
	return ms_since(start_ns);
}

static void let_it_settle(void)
{
	for (uint64_t start_ns = world.scheduler.now_ns; ms_since(start_ns) < 100;)
		world_step(&world);
}

static struct volume *open_first_queue(unsigned int paths)
{
	const struct pool_config pool = {
		.connections = 1,
		.depth = 8,
		.ping_interval_ms = 5000,
		.ping_timeout_ms = 700,
		.command_timeout_ms = 60000,
		.memory = memory,
		.memory_bytes = sizeof(memory),
	};
	struct volume *volume;

	config.pool = world_new_pool(&world, pool, paths);
	cr_assert_eq(volume_new(&config, &volume, &refusal), 0);
	wait_until_done();
	return volume;
}

static struct volume *open_queue_like(struct volume *first)
{
	struct volume *volume;

	config.known = volume_info(first);
	config.preempt = false;
	cr_assert_eq(volume_new(&config, &volume, &refusal), 0);
	return volume;
}

static void start_write(struct volume *volume)
{
	static struct volume_request request;

	request = (struct volume_request){
		.op = VOLUME_WRITE,
		.length = BLOCK_BYTES,
		.buffer = arena_get(volume_buffers(volume), BLOCK_BYTES, NULL),
		.done = on_done,
	};
	volume_submit(volume, &request);
}

Test(scenario, a_fence_through_a_path_that_dies_is_given_up_with_it)
{
	struct volume *volume = open_first_queue(2);
	struct volume_status status;

	let_it_settle();
	start_write(volume);
	volume_get_status(volume, &status);
	cr_assert(status.state == VOLUME_UP && status.in_flight == 1);

	unsigned int busy = status.paths[1].in_flight;

	network_reset_path(&world, busy);
	network_cut(&world, !busy);
	/* The ping takes under 1.5 s, and a connection attempt that is left to time out takes 6. */
	cr_assert_lt(wait_until_done(), 2000);
}

Test(scenario, growth_that_one_queue_finds_shows_on_the_others)
{
	struct volume *first = open_first_queue(1);
	struct volume *second = open_queue_like(first);

	let_it_settle();
	world.disks[0].blocks = 2 * BLOCKS;
	volume_rescan(first);
	let_it_settle();
	cr_assert_eq(volume_info(second)->size_bytes, sizeof(disk));
}

static int answer_all_is_unmapped(const uint8_t *cdb, uint8_t *answer, struct scsi_sense *sense)
{
	if (cdb[0] != SCSI_SERVICE_ACTION_IN)
		return -1;
	put_be32(answer, 20);
	put_be32(answer + 16, BLOCKS);
	answer[20] = 1;
	return 24;
}

static bool starts_with_a_hole(struct volume *volume)
{
	struct volume_extent extent;
	struct volume_request request = {
		.op = VOLUME_MAP,
		.length = BLOCK_BYTES,
		.extents = &extent,
		.extent_capacity = 1,
		.done = on_done,
	};

	volume_submit(volume, &request);
	wait_until_done();
	return extent.is_hole;
}

Test(scenario, nothing_is_a_hole_once_the_target_stops_promising_zeros)
{
	world.is_thin = true;
	world.answer_other = answer_all_is_unmapped;

	struct volume *volume = open_first_queue(1);

	cr_assert(starts_with_a_hole(volume));
	world.is_thin = false;
	volume_rescan(volume);
	let_it_settle();
	cr_assert_not(starts_with_a_hole(volume));
}

static int answer_reservation(uint8_t *answer)
{
	answer[7] = holder_key ? 16 : 0;
	put_be64(answer + 8, holder_key);
	answer[21] = SCSI_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS;
	return 24;
}

static int answer_like_tgt(const uint8_t *cdb, uint8_t *answer, struct scsi_sense *sense)
{
	if (cdb[0] == SCSI_PERSISTENT_RESERVE_IN)
		return answer_reservation(answer);
	if (cdb[0] != SCSI_PERSISTENT_RESERVE_OUT || cdb[1] == SCSI_RESERVE_PREEMPT_AND_ABORT)
		return -1;
	if (cdb[1] == SCSI_RESERVE_PREEMPT)
		holder_key = OUR_KEY;
	return 0;
}

Test(scenario, every_queue_waits_after_a_preemption_that_aborted_nothing)
{
	uint64_t start_ns = world.scheduler.now_ns;

	world.fence_waits = false;
	world.answer_other = answer_like_tgt;
	holder_key = OUR_KEY + 1;
	config.reserve = RESERVE_ALWAYS;
	config.preempt = true;
	start_write(open_queue_like(open_first_queue(1)));
	wait_until_done();
	cr_assert_geq(first_landing_ns, start_ns + FENCE_DELAY_MS * NS_PER_MS);
}

static int answer_like_lio_without_its_directory(const uint8_t *cdb, uint8_t *answer,
						 struct scsi_sense *sense)
{
	if (cdb[0] == SCSI_PERSISTENT_RESERVE_IN)
		return answer_reservation(answer);
	if (cdb[0] == SCSI_PERSISTENT_RESERVE_OUT)
		*sense = (struct scsi_sense){ .key = SENSE_NOT_READY,
					      .code = ASC_COMMUNICATION_FAILURE };
	return -1;
}

Test(scenario, a_registration_that_lio_cannot_record_names_the_directory)
{
	world.answer_other = answer_like_lio_without_its_directory;
	config.reserve = RESERVE_ALWAYS;
	open_first_queue(1);
	cr_assert(strstr(refusal.text, "/etc/target/pr"), "%s", refusal.text);
}
