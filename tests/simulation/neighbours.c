/* LUNs of one target, some of them sick. The healthy one must go on, and the others keep to a
 * share. */
#include <inttypes.h>

#include "storm.h"

#define HEALTHY_LUN 0
#define FLOOD_REQUESTS 24
#define FLOOD_MS 1000
#define SILENCE_MS 200
#define SILENT_DIVISOR 12
#define PROBE_GAP_MS 250
/* Five times what a probe takes at worst when all is well. */
#define PROBE_LIMIT_MS 750
#define SHORT_COMMAND_TIMEOUT_MS 1000

enum ailment { AILMENT_HUNG, AILMENT_UNMAPPED, AILMENT_SLOW, AILMENT_SLOW_CLIENT, AILMENTS };

struct ward {
	struct process *process;
	struct volume_options options;
	struct user *users[WORLD_LUNS];
	unsigned int sick_count;
	enum ailment ailment;
	bool was_silent; /* the sick LUNs had no answer for a while before their requests came */
};

static void open_lun(struct ward *ward, unsigned int lun)
{
	ward->options.lun = (uint16_t)lun;
	ward->users[lun] = user_open(ward->process, &ward->options);
}

/* How many commands the target takes from one queue at a time. */
static unsigned int slot_count(const struct ward *ward)
{
	const struct target_options *options = &ward->options.target;

	return options->portal_count * options->connections *
	       MIN(options->queue_depth, target.window);
}

static void sicken(struct ward *ward, unsigned int lun)
{
	static const enum disk_health healths[AILMENTS] = { DISK_HUNG, DISK_UNMAPPED, DISK_SLOW };
	static const enum tally kinds[AILMENTS] = { TALLY_HUNG_LUNS, TALLY_UNMAPPED_LUNS,
						    TALLY_SLOW_LUNS, TALLY_SLOW_CLIENTS };
	struct user *user = ward->users[lun];

	/* Only a client that borrows buffers can be slow to give them back. */
	user->has_own_memory &= ward->ailment != AILMENT_SLOW_CLIENT;
	if (!ward->was_silent) {
		load_add(user, 3);
		load_flood(user, 1);
		world_pause(30);
	}
	world_trace("LUN %u has ailment %d", lun, ward->ailment);
	tallies[kinds[ward->ailment]]++;
	target_set_health(lun, healths[ward->ailment]);
	user->keeps_buffers = ward->ailment == AILMENT_SLOW_CLIENT;
	load_flood(user, FLOOD_REQUESTS * ward->options.queues);
}

static void check_share(const struct ward *ward, unsigned int lun)
{
	const struct user *user = ward->users[lun];
	bool is_stuck = ward->ailment == AILMENT_HUNG || ward->ailment == AILMENT_UNMAPPED;
	unsigned int divisor = ward->was_silent && is_stuck ? SILENT_DIVISOR : 2;
	unsigned int queues = ward->options.queues;
	struct volume_status status;

	/* Beside its share it may read one block, to tell a hung path from a hung disk. */
	if (target_commands_at(lun) >
	    queues * (MAX(slot_count(ward) / divisor, 1) + (network.path_count > 1)))
		world_violation("starved: LUN %u holds %u commands of %u", lun,
				target_commands_at(lun), queues * slot_count(ward));
	if (load_held_bytes(user) > queues * POOL_MEMORY_BYTES / divisor)
		world_violation("starved: LUN %u holds %zu bytes", lun, load_held_bytes(user));
	volume_get_status(user->volume, &status);
	/* A slow LUN is being served, and may have got through all that it was asked. */
	if (ward->ailment != AILMENT_SLOW && status.state == VOLUME_UP && !status.waiting_requests)
		world_violation("starved: the status of LUN %u shows nothing waiting", lun);
}

static void check_progress(struct user *user, uint32_t duration_ms)
{
	for (uint64_t start_ns = world_now_ns();
	     world_ms_since(start_ns) < duration_ms || user->busy;) {
		if (!user->busy)
			load_add(user, 1);
		world_pause(PROBE_GAP_MS);
		if (load_longest_wait_ms(user) >= PROBE_LIMIT_MS)
			world_violation("starved: a request of the healthy LUN has waited %" PRIu64
					" ms",
					load_longest_wait_ms(user));
	}
}

static void sicken_beside_healthy(struct ward *ward)
{
	for (unsigned int lun = 0; lun <= ward->sick_count; lun++)
		open_lun(ward, lun);
	world_pause(SILENCE_MS + 100);
	for (unsigned int lun = 1; lun <= ward->sick_count; lun++)
		sicken(ward, lun);
	target.forbids_drops = true;
	check_progress(ward->users[HEALTHY_LUN], 500 + world_random(2500));
	target.forbids_drops = false;
	for (unsigned int lun = 1; lun <= ward->sick_count; lun++)
		check_share(ward, lun);
}

static void open_beside_sick(struct ward *ward)
{
	open_lun(ward, 1);
	load_prove_paths(ward->users[1]);
	world_pause(SILENCE_MS + 100);
	sicken(ward, 1);
	/* A slow client has answers until its memory runs out, and is stalled only after that. */
	if (ward->ailment == AILMENT_SLOW_CLIENT)
		world_pause(FLOOD_MS);
	world_pause(SILENCE_MS + 100);
	if (ward->ailment == AILMENT_HUNG && ward->options.queues == 1 &&
	    target_commands_at(1) < MIN(slot_count(ward), FLOOD_REQUESTS / 2))
		world_violation("starved: a lone volume has %u commands of %u",
				target_commands_at(1), slot_count(ward));
	tallies[TALLY_LATE_NEIGHBOURS]++;
	open_lun(ward, HEALTHY_LUN);
	check_progress(ward->users[HEALTHY_LUN], 500 + world_random(1000));
}

static void choose_ward(struct ward *ward)
{
	struct target_options *options = &ward->options.target;

	/* On that one, a lone volume that has dropped its connection waits for ever. */
	if (target.kind == &target_careless)
		target.kind = &target_tgt;
	ward->ailment = one_in(2) ? AILMENT_HUNG : world_random(AILMENTS);
	/* An unproved path is no part of the window. */
	target.has_weak_identity = false;
	ward->sick_count = 1 + one_in(2);
	ward->was_silent = one_in(2);
	network.path_count = 1 + one_in(3);
	for (unsigned int path = 0; path < network.path_count; path++)
		network.paths[path].latency_ms = world_random(3);
	ward->process = process_start(hosts, true);
	ward->options = process_options(ward->process, (1U << network.path_count) - 1);
	ward->options.queues = 1 + one_in(5);
	options->connections = 1 + one_in(5);
	/* Each sick LUN may keep half of what it finds. */
	options->queue_depth = (1U << ward->sick_count) + world_random(24);
	target.window = (1U << ward->sick_count) + world_random(24);
	target.max_transfer_blocks = ISCSI_SEGMENT_BYTES / BLOCK_BYTES;
	if (ward->ailment == AILMENT_HUNG && one_in(2))
		options->command_timeout_ms = SHORT_COMMAND_TIMEOUT_MS;
}

void neighbours_run(void)
{
	struct ward ward = { 0 };

	choose_ward(&ward);
	if (one_in(4))
		open_beside_sick(&ward);
	else
		sicken_beside_healthy(&ward);
	world_trace("all is well again");
	list_for_each(node, &users) {
		target_set_health(user_at(node)->lun, DISK_WELL);
		load_release_buffers(user_at(node));
	}
	list_for_each(node, &users)
		world_wait_until(!user_at(node)->busy, "a LUN to recover");
	users_end_process(ward.process, 0);
}
