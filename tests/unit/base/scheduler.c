/* Timers and deferred calls, on a clock that the test moves. */
#include "base/scheduler.h"

#include <criterion/criterion.h>

static struct scheduler scheduler;
static char order[8];
static unsigned int calls;

struct lettered {
	struct timer timer;
	char letter;
};

static void note_letter(struct timer *timer)
{
	order[calls++] = container_of(timer, struct lettered, timer)->letter;
}

static void restart_at_once(struct timer *timer)
{
	calls++;
	timer_start(&scheduler, timer, 0);
}

static void defer_again(struct deferred *deferred)
{
	calls++;
	deferred_schedule(&scheduler, deferred);
}

static void set_up(void)
{
	scheduler_init(&scheduler, NS_PER_SECOND, 1);
}

TestSuite(scheduler, .init = set_up);

Test(scheduler, timers_run_by_deadline_and_then_in_the_order_started)
{
	static const uint64_t delays_ms[] = { 20, 10, 20, 5, 21 };
	struct lettered timers[ARRAY_LENGTH(delays_ms)];

	for (size_t i = 0; i < ARRAY_LENGTH(timers); i++) {
		timers[i] = (struct lettered){ { .expired = note_letter }, (char)('a' + i) };
		timer_start(&scheduler, &timers[i].timer, delays_ms[i]);
	}
	timer_stop(&timers[3].timer);
	scheduler_advance(&scheduler, NS_PER_SECOND + 20 * NS_PER_MS);
	cr_assert_str_eq(order, "bac");
	cr_assert_eq(scheduler_next_deadline_ns(&scheduler), NS_PER_SECOND + 21 * NS_PER_MS);
}

Test(scheduler, an_endless_delay_does_not_wrap_round)
{
	struct timer timer = { .expired = restart_at_once };

	timer_start(&scheduler, &timer, UINT64_MAX - 5);
	cr_assert_eq(scheduler_next_deadline_ns(&scheduler), SCHEDULER_NEVER);
}

Test(scheduler, work_that_renews_itself_cannot_hold_the_loop)
{
	struct timer timer = { .expired = restart_at_once };
	struct deferred deferred = { .run = defer_again };

	timer_start(&scheduler, &timer, 0);
	scheduler_advance(&scheduler, 2 * NS_PER_SECOND);
	cr_assert_eq(calls, 1);
	deferred_schedule(&scheduler, &deferred);
	scheduler_run_deferred(&scheduler);
	cr_assert_gt(calls, 1);
	cr_assert_eq(scheduler_next_deadline_ns(&scheduler), scheduler.now_ns);
}
