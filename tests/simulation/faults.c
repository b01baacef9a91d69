/* What goes wrong in the network, on the target and on the hosts. */
#include "storm.h"

#define HOLD_MAX_MS 9000
#define REST_MAX_MS 3000

static unsigned int pick_path(const char *what)
{
	unsigned int path = world_random(network.path_count);

	world_trace("path %u %s", path, what);
	return path;
}

static void add_load(void)
{
	struct user *user = storm_pick_user();

	if (user) {
		load_add(user, 3);
		world_pause(world_random(8));
	}
}

void act_cut(void)
{
	add_load();
	network_cut(pick_path("is cut"));
}

void act_reset(void)
{
	add_load();
	network_reset_path(pick_path("is reset"));
}

void act_mend(void)
{
	bool to_impostor = one_in(7);

	network_mend(pick_path(to_impostor ? "leads to an impostor" : "is mended"), to_impostor);
}

static void load_process(const struct process *process)
{
	list_for_each(node, &users)
		if (user_at(node)->process == process && user_at(node)->is_open &&
		    !storm.is_resting)
			load_add(user_at(node), USER_DEPTH);
}

/* A write follows a look at the disk's identity, and a hold that began at once would catch that. */
static const struct process *start_writing(struct user *user)
{
	const struct process *process = user->process;

	load_add(user, 3);
	world_pause(world_random(40));
	return process;
}

void faults_sow_doubt(struct user *user)
{
	const unsigned int all_paths = (1U << WORLD_PATHS) - 1;
	const struct process *process = start_writing(user);

	if (storm.theme->holds_packets && !one_in(3)) {
		unsigned int paths = one_in(2) ? all_paths : world_random(all_paths);

		network_hold(process, paths, world_random(HOLD_MAX_MS));
	}
	load_process(process);
	world_pause(world_random(15));
}

void act_hold(void)
{
	struct user *user = storm_pick_user();

	if (user)
		faults_sow_doubt(user);
}

/* Packets are held where no login can follow them. */
void act_strand(void)
{
	struct user *user = storm_pick_user();
	unsigned int stranded = pick_path("is stranded");

	if (!user)
		return;

	const struct process *process = start_writing(user);

	for (unsigned int path = 0; path < network.path_count; path++) {
		if (network.paths[path].group != network.paths[stranded].group)
			continue;
		network_hold(process, 1U << path, HOLD_MAX_MS - world_random(HOLD_MAX_MS / 4));
		network_cut(path);
	}
	load_process(process);
	if (one_in(2))
		act_replace_writer();
	/* Newer writes, for the held ones to land on. */
	for (unsigned int round = 0; round < 2; round++) {
		world_pause(HOLD_MAX_MS / 3);
		user = storm_pick_user();
		if (user && !storm.is_resting)
			load_add(user, USER_DEPTH);
	}
}

/* Only with answers that must be waited out, so that no request may fail. */
void act_sicken_path(void)
{
	static const uint16_t codes[] = { ASC_PORT_IN_TRANSITION, ASC_ALLOCATING_SPACE,
					  ASC_BECOMING_READY };
	struct network_path *path = &network.paths[pick_path("answers with errors")];

	path->sick_until_ns = world_now_ns() + world_random(HOLD_MAX_MS) * NS_PER_MS;
	path->sick_status = one_in(4) ? SCSI_BUSY : SCSI_CHECK_CONDITION;
	path->sick_key = SENSE_NOT_READY;
	path->sick_code = codes[world_random(ARRAY_LENGTH(codes))];
	target.task_set_size = world_random(6);
	add_load();
}

void act_change_window(void)
{
	target.window = 1 + world_random(one_in(2) ? 3 : 40);
}

void act_change_latency(void)
{
	unsigned int path = pick_path("changes its latency");

	network.paths[path].latency_ms = world_random(200);
}

void act_change_store(void)
{
	struct host *host = &hosts[world_random(storm.theme->host_count)];

	host->store = host->store != STORE_WRITABLE ? STORE_WRITABLE
		      : one_in(2)		    ? STORE_FULL
						    : STORE_READ_ONLY;
	world_trace("the store of host %td is in state %d", host - hosts, host->store);
}

void act_restart_target(void)
{
	target_restart(one_in(4));
}

void act_defer_error(void)
{
	disks[world_random(storm.lun_count)].has_deferred_error = true;
	if (one_in(3))
		act_reset();
	else
		add_load();
}

/* No write is under way, and none may be sent before a new look at the disk. */
static bool is_idle(unsigned int lun)
{
	uint32_t latency_ms = 0;

	list_for_each(node, &users)
		if (user_at(node)->lun == lun && (user_at(node)->busy || !user_at(node)->is_open))
			return false;
	for (unsigned int path = 0; path < network.path_count; path++)
		latency_ms = MAX(latency_ms, network.paths[path].latency_ms);
	return !target_commands_at(lun) &&
	       world_ms_since(disks[lun].identified_ns) > IDENTITY_LIFE_MS + 2 * latency_ms + 1;
}

void act_swap_disk(void)
{
	unsigned int lun = world_random(storm.lun_count);

	storm.is_resting = true;
	for (unsigned int ms = 0; ms < REST_MAX_MS && !is_idle(lun); ms += 100)
		world_pause(100);
	storm.is_resting = false;
	if (!is_idle(lun) || disks[lun].is_swapped)
		return;
	world_trace("LUN %u is swapped", lun);
	disks[lun].is_swapped = true;
	add_load();
	world_pause(world_random(1500));
	world_trace("LUN %u is swapped back", lun);
	disks[lun].is_swapped = false;
}
