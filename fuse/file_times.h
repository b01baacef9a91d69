/*
 * The file's modification time. Backup programs skip a file whose time they have seen before, and
 * complain if it moves while they read. We cannot know when another host writes, so the time is
 * the present while the file is closed, and never the same from one open to the next.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define FILE_TIMES_OPENERS 16

struct file_opener {
	pid_t thread; /* 0 when the entry is free */
	uint64_t stamp_ns;
};

/* Zero it. */
struct file_times {
	unsigned int open_count;
	uint64_t generation;
	uint64_t stamp_ns;   /* the latest given out */
	uint64_t written_ns; /* when a write of ours was last noticed */
	/* Their time stands still while others open and close the file. */
	struct file_opener openers[FILE_TIMES_OPENERS];
};

/* Returns a handle for file_times_close(). @thread is 0 if it is unknown. */
uint64_t file_times_open(struct file_times *times, pid_t thread, uint64_t now_ns);
void file_times_close(struct file_times *times, uint64_t handle, uint64_t now_ns);

/* What @thread is shown. @generation is io_write_generation(). */
uint64_t file_times_get(struct file_times *times, pid_t thread, uint64_t generation,
			uint64_t now_ns);
