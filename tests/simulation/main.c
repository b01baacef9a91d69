/*
 * Runs seeds, each of which has one theme.
 * usage: simulation FIRST_SEED COUNT [THEME]
 * A count of 1 also prints all that happens. A theme leaves out the seeds of the others.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "storm.h"

#define TALLY_WORDS(name, words) words,

static const struct theme paths = {
	.name = "paths",
	.acts = (const struct act[]){ { act_cut, 3 },
				      { act_reset, 4 },
				      { act_mend, 6 },
				      { act_hold, 3 },
				      { act_strand, 2 },
				      { act_change_window, 2 },
				      { act_change_latency, 1 },
				      { act_switch_path, 2 },
				      { act_sicken_path, 3 },
				      { act_replace_writer, 1 },
				      { 0 } },
	.act_count = 10,
	.host_count = 1,
	.variant_count = 1,
	.holds_packets = true,
};

static const struct theme partitions = {
	.name = "partitions",
	.acts = (const struct act[]){ { act_strand, 1 }, { 0 } },
	.act_count = 1,
	.host_count = 1,
	.variant_count = 2,
	.commands_one_in = 3,
	.holds_packets = true,
	.needs_groups = true,
};

static const struct theme writers = {
	.name = "writers",
	.acts = (const struct act[]){ { act_replace_writer, 10 },
				      { act_attach, 1 },
				      { act_attach_twice_at_once, 2 },
				      { act_die_while_attaching, 2 },
				      { act_kill, 1 },
				      { act_change_store, 2 },
				      { act_strand, 1 },
				      { act_cut, 1 },
				      { act_mend, 2 },
				      { 0 } },
	.act_count = 6,
	.host_count = 1,
	.variant_count = VARIANTS_MAX,
	.commands_one_in = 3,
	.holds_packets = true,
};

static const struct theme reservations = {
	.name = "reservations",
	.acts = (const struct act[]){ { act_preempt, 6 },
				      { act_replace_writer, 4 },
				      { act_restart_target, 4 },
				      { act_attach_twice_at_once, 1 },
				      { act_die_while_attaching, 1 },
				      { act_hold, 1 },
				      { act_reset, 2 },
				      { act_cut, 1 },
				      { act_mend, 1 },
				      { 0 } },
	.act_count = 5,
	.host_count = 2,
	.variant_count = 2,
	.commands_one_in = 3,
	.holds_packets = true,
};

static const struct theme media = {
	.name = "media",
	.acts = (const struct act[]){ { act_defer_error, 5 },
				      { act_swap_disk, 3 },
				      { act_reset, 1 },
				      { act_replace_writer, 2 },
				      { 0 } },
	.act_count = 5,
	.host_count = 1,
	.variant_count = 2,
	.commands_one_in = 4,
};

static const struct theme changes = {
	.name = "changes",
	.acts = (const struct act[]){ { act_change_paths, 8 },
				      { act_replace_writer, 3 },
				      { act_strand, 2 },
				      { act_hold, 1 },
				      { act_cut, 2 },
				      { act_mend, 3 },
				      { 0 } },
	.act_count = 7,
	.host_count = 1,
	.variant_count = 2,
	.commands_one_in = 8,
	.holds_packets = true,
};

static const struct theme snapshots = {
	.name = "snapshots",
	.acts = (const struct act[]){ { act_snapshot, 8 },
				      { act_replace_writer, 1 },
				      { act_hold, 1 },
				      { act_cut, 1 },
				      { act_reset, 3 },
				      { act_mend, 4 },
				      { act_sicken_path, 1 },
				      { act_change_window, 1 },
				      { 0 } },
	.act_count = 8,
	.host_count = 1,
	.variant_count = 1,
	.holds_packets = true,
};

static const struct theme neighbours = { .name = "neighbours" };

static const struct theme *theme_of(uint64_t seed)
{
	static const struct theme *const themes[] = {
		&paths,	  &writers,	 &reservations, &media,	  &neighbours,
		&writers, &reservations, &partitions,	&changes, &snapshots,
	};

	return themes[seed % ARRAY_LENGTH(themes)];
}

static void run_seed(uint64_t seed, bool is_tracing)
{
	const struct theme *theme = theme_of(seed);

	world_init(seed);
	world.is_tracing = is_tracing;
	processes_init();
	users_init();
	storm_choose_target();
	world_trace("theme %s, %s fencing, vendor %s", theme->name,
		    world.is_strict ? "strict" : "default", target.kind->vendor);
	if (theme->acts)
		storm_run(theme);
	else
		neighbours_run();
	for (uint64_t since_ns = world_now_ns(); world_step();)
		if (world_ms_since(since_ns) > PATIENCE_MS)
			world_violation("stuck: a timer has outlived every process");
	if (!list_is_empty(&network.wires) || !list_is_empty(&target.sessions))
		world_violation("a connection was left open");
}

int main(int argc, char **argv)
{
	static const char *const words[] = { TALLIES(TALLY_WORDS) };
	uint64_t passed = 0;

	if (argc != 3 && argc != 4) {
		fputs("usage: simulation FIRST_SEED COUNT [THEME]\n", stderr);
		return 2;
	}

	uint64_t first = strtoull(argv[1], NULL, 10);
	uint64_t count = strtoull(argv[2], NULL, 10);

	for (uint64_t seed = first; seed < first + count; seed++) {
		if (argc == 4 && strcmp(theme_of(seed)->name, argv[3]) != 0)
			continue;
		run_seed(seed, count == 1);
		passed++;
	}
	printf("%" PRIu64 " seeds passed", passed);
	for (unsigned int kind = 0; kind < TALLY_KINDS; kind++)
		printf("%s %" PRIu64 " %s", kind ? "," : ":", tallies[kind], words[kind]);
	putchar('\n');
	return passed ? 0 : 2;
}
