/* Runs a storm, and then calm, in which every request must end and a writer must get through. */
#include "storm.h"

#define STORM_LIMIT_MS 30000
#define ACT_GAP_MAX_MS 2000
#define LOAD_GAP_MAX_MS 1500

struct storm storm;

static struct timer act_timer;
static struct timer load_timer;
static void (*interjection)(void);
static unsigned int acts_left;
static bool is_act_due;

struct user *storm_pick_user(void)
{
	unsigned int count = 0;
	struct user *user = NULL;

	list_for_each(node, &users)
		if (user_at(node)->is_open && !user_at(node)->process->is_dead && one_in(++count))
			user = user_at(node);
	return user;
}

static void on_load_due(struct timer *timer)
{
	struct user *user = storm_pick_user();

	if (user && !storm.is_resting)
		load_add(user, 1 + world_random(4));
	timer_start(&world.scheduler, timer, world_random(LOAD_GAP_MAX_MS));
}

static void on_act_due(struct timer *timer)
{
	is_act_due = true;
}

void storm_interject(void (*run)(void), uint32_t within_ms)
{
	interjection = run;
	timer_start(&world.scheduler, &act_timer, world_random(within_ms));
}

static const struct act *draw_act(void)
{
	const struct act *act;
	unsigned int total = 0;

	for (act = storm.theme->acts; act->weight; act++)
		total += act->weight;
	total = world_random(total);
	for (act = storm.theme->acts; total >= act->weight; act++)
		total -= act->weight;
	return act;
}

/* An act that waits lets the next ones run meanwhile, on top of it. */
static void act_if_due(void)
{
	if (!is_act_due || !acts_left || storm.is_resting)
		return;

	void (*run)(void) = interjection ? interjection : draw_act()->run;

	is_act_due = false;
	interjection = NULL;
	acts_left--;
	timer_start(&world.scheduler, &act_timer, world_random(one_in(4) ? 100 : ACT_GAP_MAX_MS));
	run();
}

void storm_choose_target(void)
{
	static const struct target_kind *const kinds[] = {
		&target_lio,	 &target_lio, &target_lio, &target_iseratt,
		&target_iseratt, &target_tgt, &target_tgt, &target_like_tgt,
	};

	world.is_strict = one_in(3);
	target.kind = kinds[world_random(ARRAY_LENGTH(kinds))];
	if (target.kind == &target_like_tgt && world.is_strict)
		target.kind = &target_careless;
	target.takes_immediate_data = one_in(2);
	target.has_weak_identity = one_in(4);
	target.is_thin = one_in(2);
	target.has_write_cache = !one_in(8);
	target.has_fua = one_in(2);
	target.max_transfer_blocks = 3 + world_random(12);
	target.window = 1 + world_random(16);
	if (target.kind->login_waits) {
		target.has_aptpl = !one_in(3);
	} else {
		/* Two sessions with one ISID that can live side by side are two nexuses. */
		target.registers_sessions = target.kind != &target_like_tgt || one_in(2);
		target.has_aptpl = !target.registers_sessions && one_in(2);
		target.has_preempt_and_abort = target.kind != &target_tgt && one_in(2);
	}
}

static void choose_paths(void)
{
	/* tgt has a single portal group. */
	bool has_groups = (target.kind->login_waits || world.is_strict) &&
			  (storm.theme->needs_groups || one_in(2));

	network.path_count = MAX(1 + world_random(WORLD_PATHS), 1U + storm.theme->needs_groups);
	for (unsigned int path = 0; path < network.path_count; path++) {
		network.paths[path].group = 1 + (has_groups && path && !one_in(4));
		network.paths[path].latency_ms = world_random(4);
	}
}

static void choose_variant(struct variant *variant)
{
	unsigned int all_paths = (1U << network.path_count) - 1;

	variant->paths =
		one_in(storm.theme->needs_groups ? 4 : 2) ? 1 + world_random(all_paths) : all_paths;
	variant->connections = 1 + one_in(4);
	variant->queues = 1 + one_in(4);
	variant->depth = 1 + world_random(8);
	variant->ping_timeout_ms = one_in(2) ? DEFAULT_PING_TIMEOUT_MS : 1000;
	variant->no_path_timeout_ms = one_in(4) ? world_random(5000) : WAIT_FOREVER;
}

/* Strict fencing leaves nothing that could end a doubt on a target of which nothing is known. */
static bool may_wait_for_ever(const struct user *user)
{
	struct volume_status status;

	if (target.kind != &target_careless)
		return false;
	volume_get_status(user->volume, &status);
	return status.awaiting_fence;
}

static bool is_settled(const struct user *user)
{
	struct volume_status status;

	if (user->busy)
		return may_wait_for_ever(user);
	if (user->tenure->is_evicted || user->tenure->was_forgotten || may_wait_for_ever(user))
		return true;
	volume_get_status(user->volume, &status);
	return status.state == VOLUME_UP && !status.awaiting_fence;
}

static void settle(const char *what)
{
	uint64_t since_ns = world_now_ns();

	list_for_each(node, &users) {
		for (uint64_t pause_ms = 50; !is_settled(user_at(node)); pause_ms += pause_ms / 2) {
			if (world_ms_since(since_ns) > PATIENCE_MS)
				world_violation("stuck: LUN %u of process %u does not settle %s",
						user_at(node)->lun, user_at(node)->process->number,
						what);
			world_pause(pause_ms);
		}
	}
}

/* Requests show up the connections that were cut without a word. */
static void use_every_volume(void)
{
	list_for_each(node, &users) {
		load_add(user_at(node), 3);
		load_flush(user_at(node));
	}
	settle("in the calm");
}

static bool has_writer(unsigned int lun)
{
	list_for_each(node, &users)
		if (user_at(node)->lun == lun && !user_at(node)->tenure->is_evicted)
			return true;
	return false;
}

static bool is_quiet(void)
{
	for (unsigned int lun = 0; lun < storm.lun_count; lun++)
		if (target_commands_at(lun))
			return false;
	return !network_holds_packets();
}

static void calm_down(void)
{
	world_trace("the storm is over");
	world.is_stormy = false;
	for (unsigned int host = 0; host < WORLD_HOSTS; host++)
		hosts[host].store = STORE_WRITABLE;
	for (unsigned int path = 0; path < network.path_count; path++) {
		network_mend(path, false);
		network.paths[path].latency_ms = MIN(network.paths[path].latency_ms, 3);
	}
	writers_enable_paths();
	settle("after the storm");
	use_every_volume();

	unsigned int lun = world_random(storm.lun_count);

	if (has_writer(lun))
		return;
	writers_end();
	world_wait_until(is_quiet(), "the last writes to land");
	writer_attach(hosts, lun, true);
	use_every_volume();
}

void storm_run(const struct theme *theme)
{
	storm = (struct storm){ .theme = theme, .lun_count = 1 + one_in(3) };
	choose_paths();
	for (unsigned int i = 0; i < theme->variant_count; i++)
		choose_variant(&storm.variants[i]);
	if (theme->host_count > 1 && one_in(3))
		hosts[1].initiator_name = hosts[0].initiator_name;
	for (unsigned int lun = 0; lun < storm.lun_count; lun++)
		writer_attach(hosts, lun, false);

	uint64_t start_ns = world_now_ns();

	acts_left = theme->act_count;
	is_act_due = false;
	interjection = NULL;
	act_timer.expired = on_act_due;
	load_timer.expired = on_load_due;
	timer_start(&world.scheduler, &act_timer, world_random(200));
	timer_start(&world.scheduler, &load_timer, world_random(LOAD_GAP_MAX_MS));
	world.is_stormy = true;
	world.interlude = act_if_due;
	world_wait_until(!acts_left || world_ms_since(start_ns) > STORM_LIMIT_MS, "the last act");
	world.interlude = NULL;
	timer_stop(&act_timer);
	world_pause(world_random(ACT_GAP_MAX_MS));
	timer_stop(&load_timer);
	calm_down();
	writers_end();
}
