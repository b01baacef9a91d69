/* The times that a backup program sees. */
#include <criterion/criterion.h>

#include "fuse/file_times.h"

enum { BACKUP = 100, OTHER = 200, ONLOOKER = 300 };

static struct file_times times;

Test(file_times, a_closed_file_shows_the_present)
{
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 1000), 1000);
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 2000), 2000);
}

Test(file_times, stand_still_while_the_file_is_open)
{
	file_times_open(&times, BACKUP, 1000);
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 2000), 1000);
	cr_assert_eq(file_times_get(&times, ONLOOKER, 0, 3000), 1000);
}

Test(file_times, a_reader_is_not_disturbed_by_another_open)
{
	file_times_open(&times, BACKUP, 1000);
	file_times_close(&times, file_times_open(&times, OTHER, 2000), 3000);
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 4000), 1000);
}

Test(file_times, a_lasting_open_does_not_make_two_backups_look_alike)
{
	file_times_open(&times, OTHER, 1000);

	uint64_t handle = file_times_open(&times, BACKUP, 2000);
	uint64_t saved = file_times_get(&times, BACKUP, 0, 3000);

	file_times_close(&times, handle, 4000);
	cr_assert_gt(file_times_get(&times, BACKUP, 0, 5000), saved);
}

Test(file_times, our_own_write_moves_them_for_a_reader_once)
{
	file_times_open(&times, BACKUP, 1000);
	cr_assert_eq(file_times_get(&times, BACKUP, 1, 2000), 2000);
	cr_assert_eq(file_times_get(&times, BACKUP, 1, 3000), 2000);
}

Test(file_times, never_repeat_when_the_clock_goes_back)
{
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 1000), 1000);
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 1000), 1001);
	cr_assert_eq(file_times_get(&times, BACKUP, 0, 5), 1002);
}

Test(file_times, more_openers_than_the_table_holds_are_counted)
{
	uint64_t handles[3 * FILE_TIMES_OPENERS];

	for (int i = 0; i < 3 * FILE_TIMES_OPENERS; i++)
		handles[i] = file_times_open(&times, i, 1000);
	for (int i = 1; i < 3 * FILE_TIMES_OPENERS; i++)
		file_times_close(&times, handles[i], 2000);
	cr_assert_lt(file_times_get(&times, 0, 0, 8000), 8000);
	file_times_close(&times, handles[0], 8500);
	cr_assert_eq(file_times_get(&times, 0, 0, 9000), 9000);
}
