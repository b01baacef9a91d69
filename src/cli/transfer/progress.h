/* A transfer's progress on standard error: a bar on a terminal, and lines anywhere else. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PROGRESS_LINE_SIZE 160

struct progress {
	const char *verb;
	uint64_t total; /* 0 if it is not known */
	bool enabled;
	bool on_terminal;
	bool drawn;
	uint64_t sampled_ns;
	uint64_t sampled_done;
	double rate; /* bytes a second, smoothed */
};

void progress_start(struct progress *progress, const char *verb, uint64_t total, bool enabled,
		    uint64_t now_ns);
/* Cheap when it is too soon to print again. */
void progress_update(struct progress *progress, uint64_t done, uint64_t now_ns);
/* Takes the bar off the terminal. */
void progress_end(struct progress *progress);

/* The line alone, with a bar if one fits in @columns. */
void progress_format(const struct progress *progress, uint64_t done, unsigned int columns,
		     char line[PROGRESS_LINE_SIZE]);
