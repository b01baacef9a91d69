/* When a loop polls, and what that can cost. */
#include "base/spin.h"

#include <criterion/criterion.h>

#include "base/scheduler.h"

#define POLL_NS NS_PER_US
#define WAITS 10000U

struct rig {
	struct spin spin;
	uint64_t now_ns;
	uint64_t turn_ns;
	uint64_t spun_ns;
};

/* A turn of work, and then a wait. Returns true if the loop was still polling when that ended. */
static bool work_and_wait(struct rig *rig, uint32_t commands, uint64_t wait_ns)
{
	uint64_t next_ns = rig->now_ns + rig->turn_ns + wait_ns;

	spin_note_work(&rig->spin, rig->now_ns, rig->now_ns + rig->turn_ns, commands);
	rig->now_ns += rig->turn_ns;
	for (; rig->now_ns < next_ns && spin_goes_on(&rig->spin, rig->now_ns);
	     rig->now_ns += POLL_NS)
		rig->spun_ns += POLL_NS;

	bool was_polling = rig->now_ns >= next_ns;

	rig->now_ns = next_ns;
	return was_polling;
}

static unsigned int count_polled(struct rig *rig, uint32_t commands, uint64_t wait_ns)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < WAITS; i++)
		count += work_and_wait(rig, commands, wait_ns);
	return count;
}

Test(spin, a_loop_that_has_done_nothing_sleeps)
{
	cr_assert_not(spin_goes_on(&(struct spin){ 0 }, 1));
}

Test(spin, a_quick_target_is_polled_for)
{
	struct rig rig = { .turn_ns = 2 * NS_PER_US };

	cr_assert_eq(count_polled(&rig, 1, 20 * NS_PER_US), WAITS);
}

Test(spin, a_slow_target_costs_almost_nothing_and_polling_returns_when_it_is_quick)
{
	struct rig rig = { .turn_ns = 2 * NS_PER_US };

	cr_assert_eq(count_polled(&rig, 1, NS_PER_MS), 0);
	cr_assert_lt(rig.spun_ns, WAITS * rig.turn_ns / 10);
	cr_assert_geq(count_polled(&rig, 1, 20 * NS_PER_US), WAITS - SPIN_REST_MAX);
}

Test(spin, a_quick_client_is_polled_for_beside_a_slow_target)
{
	struct rig rig = { .turn_ns = 2 * NS_PER_US };

	for (unsigned int i = 0; i < WAITS; i++) {
		cr_assert_not(work_and_wait(&rig, 1, NS_PER_MS));
		cr_assert(work_and_wait(&rig, 0, 10 * NS_PER_US));
	}
}

Test(spin, a_deep_queue_is_not_polled_for_when_it_runs_low_until_it_has_paused)
{
	struct rig rig = { .turn_ns = 2 * NS_PER_US };

	for (uint32_t i = 0; i < WAITS; i++)
		work_and_wait(&rig, i % 2000 ? i % 2 : 32, 10 * NS_PER_US);
	cr_assert_eq(rig.spun_ns, 0);
	work_and_wait(&rig, 0, NS_PER_SECOND);
	cr_assert_eq(count_polled(&rig, 1, 10 * NS_PER_US), WAITS);
}

Test(spin, a_slow_machine_polls_longer_but_within_the_limit)
{
	struct rig rig = { .turn_ns = NS_PER_SECOND };

	for (unsigned int i = 0; i < 10; i++)
		cr_assert(work_and_wait(&rig, 1, SPIN_MAX_NS / 2));
	rig.spun_ns = 0;
	cr_assert_not(work_and_wait(&rig, 1, NS_PER_SECOND));
	cr_assert_eq(rig.spun_ns, SPIN_MAX_NS);
}

/* Each yield to a program that never sleeps loses the CPU for a whole time slice. */
Test(spin, it_stops_on_a_cpu_that_another_program_keeps)
{
	struct spin spin = { 0 };
	unsigned int yields = 0;

	for (uint64_t i = 0, now_ns = 0; i < WAITS; i++) {
		spin_note_work(&spin, now_ns, now_ns + NS_PER_US, 1);

		bool has_yielded = spin_goes_on(&spin, now_ns + NS_PER_US);

		yields += has_yielded;
		now_ns += has_yielded ? 3 * NS_PER_MS : 20 * NS_PER_US;
	}
	cr_assert_lt(yields, WAITS / 400);
}

Test(spin, an_allowance_extends_polling_to_exactly_that_depth)
{
	struct rig rig = { .turn_ns = 2 * NS_PER_US,
			   .spin.extra_commands = 16 - SPIN_COMMANDS_MAX };

	cr_assert_eq(count_polled(&rig, 16, 20 * NS_PER_US), WAITS);
	cr_assert_eq(count_polled(&rig, 17, 20 * NS_PER_US), 0);
}

static unsigned int count_looks(struct spin *spin, uint32_t commands, bool from_pollers,
				bool from_descriptors)
{
	unsigned int looks = 0;

	for (unsigned int i = 0; i < WAITS; i++) {
		spin_note_work(spin, 0, NS_PER_US, commands);
		spin_note_sources(spin, from_pollers, from_descriptors);
		looks += !spin_skips_look(spin);
	}
	return looks;
}

Test(spin, descriptors_are_looked_at_seldom_only_while_pollers_bring_all_the_work)
{
	struct spin spin = { 0 };

	cr_assert_eq(count_looks(&spin, 1, true, true), WAITS);
	cr_assert_lt(count_looks(&spin, 1, true, false), WAITS / 10);
	cr_assert_eq(count_looks(&spin, 1, true, false), WAITS / SPIN_TURNS_PER_LOOK);
	cr_assert_eq(count_looks(&spin, 1, false, true), WAITS);
}

Test(spin, a_deep_queue_does_not_keep_the_loop_from_its_descriptors)
{
	struct spin spin = { 0 };

	cr_assert_eq(count_looks(&spin, 32, true, false), WAITS);
}
