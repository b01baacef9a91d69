/* What daemons and commands do in a storm: attach, detach, hand over, die and resume. */
#include "storm.h"

#define DETACH_GRACE_MS 3000
#define STEPS_TO_LIVE_MAX 16

static struct daemon {
	struct process *process;
	struct saved_volume saved[WORLD_LUNS];
} daemons[WORLD_HOSTS];

static const struct variant *last_variants[WORLD_LUNS];

static struct daemon *daemon_of(const struct host *host)
{
	return &daemons[host - hosts];
}

static bool has_volume(const struct process *process)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++)
		if (process->tenures[lun])
			return true;
	return false;
}

/* It has one thread, which an act takes for itself by setting is_busy. */
static void end_call(struct process *process)
{
	process->steps_to_live = 0;
	if (process->is_dead || (!process->is_daemon && !has_volume(process)))
		users_end_process(process, 0);
	process->is_busy = false;
}

static void resume_volumes(struct process *process)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS && !process->is_dead; lun++) {
		struct saved_volume *saved = &daemon_of(process->host)->saved[lun];
		struct saved_volume copy = *saved;

		if (!saved->tenure)
			continue;
		saved->is_complete = false;

		struct user *user = user_resume(process, &copy);

		if (user) {
			user_save(user, saved);
			load_add(user, USER_DEPTH);
		} else if (!process->is_dead) {
			saved->tenure = NULL;
		}
	}
}

/* The host's daemon, started if need be; or NULL if another act has it. */
static struct process *call_daemon(struct host *host, unsigned int steps_to_live)
{
	struct daemon *daemon = daemon_of(host);
	struct process *process = daemon->process;
	bool is_running = process && process->engine && !process->is_dead;

	if (is_running && process->is_busy)
		return NULL;
	if (!is_running)
		process = daemon->process = process_start(host, true);
	process->is_busy = true;
	process->steps_to_live = steps_to_live;
	if (!is_running)
		resume_volumes(process);
	return process;
}

static struct volume_options choose_options(const struct process *process, unsigned int lun)
{
	const struct variant *variant = &storm.variants[world_random(storm.theme->variant_count)];
	struct volume_options options = process_options(process, variant->paths);

	tallies[TALLY_OPTION_CHANGES] += last_variants[lun] && last_variants[lun] != variant;
	last_variants[lun] = variant;
	options.lun = (uint16_t)lun;
	options.queues = variant->queues;
	options.no_path_timeout_ms = variant->no_path_timeout_ms;
	options.exclusive = storm.theme->host_count > 1;
	options.target.connections = variant->connections;
	options.target.queue_depth = variant->depth;
	options.target.ping_timeout_ms = variant->ping_timeout_ms;
	return options;
}

static bool attach(struct host *host, unsigned int lun, bool preempts, unsigned int steps_to_live)
{
	bool is_command = storm.theme->commands_one_in && one_in(storm.theme->commands_one_in);
	struct process *process =
		is_command ? process_start(host, false) : call_daemon(host, steps_to_live);

	if (!process)
		return false;
	process->is_busy = true;
	if (is_command)
		process->steps_to_live = steps_to_live;
	if (!process->is_dead && !process->tenures[lun]) {
		struct volume_options options = choose_options(process, lun);

		options.preempt = preempts && options.exclusive;

		struct user *user = user_open(process, &options);

		if (user && process->is_daemon)
			user_save(user, &daemon_of(host)->saved[lun]);
		if (user)
			load_add(user, USER_DEPTH);
	}

	bool is_attached = process->tenures[lun] && !process->is_dead;

	end_call(process);
	return is_attached;
}

bool writer_attach(struct host *host, unsigned int lun, bool preempts)
{
	return attach(host, lun, preempts, 0);
}

static void attach_anywhere(unsigned int steps_to_live)
{
	struct host *host = &hosts[world_random(storm.theme->host_count)];
	unsigned int lun = world_random(storm.lun_count);

	attach(host, lun, one_in(2), steps_to_live);
}

void act_attach(void)
{
	attach_anywhere(0);
}

void act_die_while_attaching(void)
{
	attach_anywhere(1 + world_random(STEPS_TO_LIVE_MAX));
}

void act_kill(void)
{
	unsigned int count = 0;
	struct process *process = NULL;

	list_for_each(node, &users)
		if (!user_at(node)->process->is_dead && one_in(++count))
			process = user_at(node)->process;
	if (!process)
		return;
	process_kill(process);
	if (process->is_busy)
		return;
	process->is_busy = true;
	end_call(process);
}

static void detach(struct user *user, uint64_t grace_ms)
{
	struct process *process = user->process;

	if (process->is_daemon && !process->is_dead)
		daemon_of(process->host)->saved[user->lun].tenure = NULL;
	user_close(user, grace_ms, NULL);
}

static struct user *user_of(const struct process *process, unsigned int lun)
{
	list_for_each(node, &users)
		if (user_at(node)->process == process && user_at(node)->lun == lun)
			return user_at(node);
	return NULL;
}

static void hand_over(struct process *process)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++)
		if (process->tenures[lun])
			user_close(user_of(process, lun), IO_DRAIN_GRACE_MS,
				   &daemon_of(process->host)->saved[lun]);
	tallies[TALLY_HAND_OVERS]++;
	if (!process->is_dead)
		process_exit(process);
}

/* In any of the ways in which a writer can go, with writes under way. */
static void end_writer(struct user *user)
{
	struct process *process = user->process;
	uint32_t way = world_random(8);

	process->is_busy = true;
	faults_sow_doubt(user);
	if (one_in(4))
		process->steps_to_live = 1 + world_random(STEPS_TO_LIVE_MAX / 4);
	if (way < 3) {
		/* A daemon that does not come back to the volume, or does with other options. */
		if (way == 0 && process->is_daemon && !process->is_dead)
			daemon_of(process->host)->saved[user->lun].tenure = NULL;
		process_kill(process);
	} else if (way < 5 && process->is_daemon) {
		hand_over(process);
	} else {
		tallies[TALLY_FORCED_DETACHES] += way < 7;
		detach(user, way < 7 ? 0 : DETACH_GRACE_MS);
	}
	end_call(process);
}

void act_replace_writer(void)
{
	struct user *user = storm_pick_user();

	if (!user) {
		act_attach();
		return;
	}

	struct host *host = user->process->host;
	unsigned int lun = user->lun;

	if (!user->process->is_busy)
		end_writer(user);
	if (one_in(4))
		host = &hosts[world_random(storm.theme->host_count)];
	writer_attach(host, lun, one_in(2));
}

void act_attach_twice_at_once(void)
{
	struct user *user = storm_pick_user();

	if (user && !user->process->is_busy)
		end_writer(user);
	storm_interject(one_in(5) ? act_kill : act_attach, 40);
	act_attach();
}

void act_preempt(void)
{
	struct user *victim = storm_pick_user();

	if (!victim) {
		act_attach();
		return;
	}

	struct host *host = &hosts[victim->process->host == hosts];
	unsigned int lun = victim->lun;

	if (one_in(2))
		faults_sow_doubt(victim);
	/* It may have been the victim before. */
	list_for_each(node, &users) {
		struct user *user = user_at(node);
		struct process *process = user->process;

		if (process->host != host || user->lun != lun || process->is_busy)
			continue;
		process->is_busy = true;
		detach(user, 0);
		end_call(process);
		break;
	}
	writer_attach(host, lun, true);
}

static void switch_path(struct user *user, unsigned int index, bool enable)
{
	const struct portal *portal = &user->options.target.portals[index];
	struct fault fault;

	world_trace("process %u %s path %u", user->process->number, enable ? "enables" : "disables",
		    network_path(portal));
	network.paths[network_path(portal)].is_disabled |= !enable;
	if (volume_enable_path(user->volume, portal, enable, &fault) < 0 && enable &&
	    !user->process->is_dead)
		world_violation("refused: %s", fault.text);
}

void act_switch_path(void)
{
	struct user *user = storm_pick_user();

	if (!user || user->process->is_busy)
		return;

	unsigned int index = world_random(user->options.target.portal_count);

	user->process->is_busy = true;
	switch_path(user, index, one_in(2));
	end_call(user->process);
}

/* Any of its portals may go with writes in doubt, and the daemon may die at any step. */
void act_snapshot(void)
{
	struct user *user = storm_pick_user();

	if (!user || user->process->is_busy)
		return;
	user->process->is_busy = true;
	snapshots_try(user);
	end_call(user->process);
}

void act_change_paths(void)
{
	struct user *user = storm_pick_user();

	if (!user || !user->process->is_daemon || user->process->is_busy)
		return;

	struct process *process = user->process;
	struct volume_options options =
		process_options(process, 1 + world_random((1U << network.path_count) - 1));
	struct fault fault;

	options.target.connections = 1 + world_random(2);
	options.target.queue_depth = 1 + world_random(8);
	options.limit_iops = one_in(3) ? 100 : 0;
	world_trace("process %u changes LUN %u to %u portals from %s, %u connections",
		    process->number, user->lun, options.target.portal_count,
		    options.target.portals[0].host, options.target.connections);
	process->is_busy = true;
	if (one_in(2))
		faults_sow_doubt(user);
	if (one_in(4))
		process->steps_to_live = 1 + world_random(2 * STEPS_TO_LIVE_MAX);
	volume_set_limits(user->volume, &options);
	if (volume_set_paths(user->volume, &options.target, &fault)) {
		world_trace("the change is refused: %s", fault.text);
	} else {
		tallies[TALLY_LIVE_CHANGES]++;
		user->options.target = volume_options(user->volume)->target;
		user_save(user, &daemon_of(process->host)->saved[user->lun]);
		load_add(user, USER_DEPTH);
	}
	end_call(process);
}

void writers_enable_paths(void)
{
	list_for_each(node, &users) {
		const struct target_options *options = &user_at(node)->options.target;

		for (unsigned int index = 0; index < options->portal_count; index++)
			if (network.paths[network_path(&options->portals[index])].is_disabled)
				switch_path(user_at(node), index, true);
	}
}

void writers_end(void)
{
	while (!list_is_empty(&users))
		users_end_process(user_at(users.next)->process, 0);
	for (struct daemon *daemon = daemons; daemon < daemons + WORLD_HOSTS; daemon++)
		if (daemon->process && daemon->process->engine)
			process_exit(daemon->process);
	memset(daemons, 0, sizeof(daemons));
	memset(last_variants, 0, sizeof(last_variants));
}
