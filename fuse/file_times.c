/* Chooses the modification time that each caller sees. No I/O and no clock. */
#include "file_times.h"

#include <sys/param.h>

/* Never repeats, even if the clock is set back. */
static uint64_t next_stamp(struct file_times *times, uint64_t now_ns)
{
	times->stamp_ns = MAX(now_ns, times->stamp_ns + 1);
	return times->stamp_ns;
}

uint64_t file_times_open(struct file_times *times, pid_t thread, uint64_t now_ns)
{
	struct file_opener opener = { thread, next_stamp(times, now_ns) };

	times->open_count++;
	for (uint64_t handle = 0; thread && handle < FILE_TIMES_OPENERS; handle++) {
		if (!times->openers[handle].thread) {
			times->openers[handle] = opener;
			return handle;
		}
	}
	return FILE_TIMES_OPENERS;
}

void file_times_close(struct file_times *times, uint64_t handle, uint64_t now_ns)
{
	if (handle < FILE_TIMES_OPENERS)
		times->openers[handle].thread = 0;
	times->open_count--;
	next_stamp(times, now_ns);
}

uint64_t file_times_get(struct file_times *times, pid_t thread, uint64_t generation,
			uint64_t now_ns)
{
	uint64_t opened_ns = 0;

	if (generation != times->generation) {
		times->generation = generation;
		times->written_ns = next_stamp(times, now_ns);
	}
	if (times->open_count == 0)
		return next_stamp(times, now_ns);
	for (size_t i = 0; thread && i < FILE_TIMES_OPENERS; i++) {
		if (times->openers[i].thread == thread)
			opened_ns = MAX(opened_ns, times->openers[i].stamp_ns);
	}
	return opened_ns ? MAX(opened_ns, times->written_ns) : times->stamp_ns;
}
