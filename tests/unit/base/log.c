/* What a flood of log lines may drop, and what it may not. */
#include "base/log.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"

#define FLOOD 5000

static int log_fd;
static char logged[1 << 20];

static void capture(void)
{
	log_fd = memfd_create("log", 0);
	cr_assert_eq(dup2(log_fd, STDERR_FILENO), STDERR_FILENO);
	log_set_level(LOG_LEVEL_DEBUG);
}

static int count(const char *part)
{
	ssize_t length = pread(log_fd, logged, sizeof(logged) - 1, 0);
	int found = 0;

	cr_assert(length > 0 && (size_t)length < sizeof(logged) - 1);
	logged[length] = '\0';
	for (const char *at = logged; (at = strstr(at, part)); at++)
		found++;
	return found;
}

/* One format for all, as a volume's events have. */
static void flood(enum log_level level, const char *prefix, int subjects)
{
	char subject[32];

	for (int i = 0; i < FLOOD; i++) {
		text_format(subject, sizeof(subject), "%s%d", prefix, i % subjects);
		log_line(level, subject, "%s", "flood");
	}
}

static void flood_and_raise_alarms(void)
{
	flood(LOG_LEVEL_INFO, "db", 1);
	flood(LOG_LEVEL_INFO, "db", FLOOD);
	flood(LOG_LEVEL_DEBUG, "db", FLOOD);
	flood(LOG_LEVEL_WARNING, "noisy", 5);
	flood(LOG_LEVEL_ERROR, "noisy", 5);
	log_line(LOG_LEVEL_WARNING, "db0", "%s", "alarm");
	log_line(LOG_LEVEL_ERROR, "db0", "%s", "alarm");
	log_line(LOG_LEVEL_WARNING, NULL, "%s", "alarm");
}

TestSuite(log, .init = capture);

Test(log, a_flood_is_limited_and_drops_no_other_alarm)
{
	flood_and_raise_alarms();
	cr_assert_eq(count("alarm"), 3);
	/* The flood may span two windows. */
	cr_assert_geq(count("warning: noisy0: flood"), 100);
	cr_assert_leq(count("warning: noisy0: flood"), 200);
	cr_assert_lt(count(": db"), 5000);
	cr_assert_gt(count("were dropped"), 0);
}

Test(log, a_stuck_writer_keeps_room_for_alarms_and_counts_the_rest)
{
	flockfile(stderr);
	cr_assert_eq(log_start_writer(LOG_STYLE_TERMINAL), 0);
	flood_and_raise_alarms();
	funlockfile(stderr);
	log_stop_writer();
	cr_assert_eq(count("alarm"), 3);
	cr_assert_geq(count("noisy4: flood"), 4);

	int lines = count(": flood");

	for (const char *at = logged; (at = strstr(at, "warning: ")); at++)
		lines += (int)strtol(at + strlen("warning: "), NULL, 10);
	cr_assert_eq(lines, 5 * FLOOD);
}
