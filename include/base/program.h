/* Running another program to its end. */
#pragma once

#include "base/fault.h"

/*
 * Blocks, and returns the exit status or a negative errno. @complaint gets the start of its
 * standard error, on one line. It has no input, and neither our secrets nor our service manager.
 */
int program_run(char *const arguments[], char complaint[FAULT_TEXT_SIZE]);

struct program_streams {
	int input, output;
	int timeout_ms; /* it is then killed, and the result is -ETIMEDOUT */
};

/* The same, for one that reads a request and writes a reply. */
int program_run_with(char *const arguments[], const struct program_streams *streams,
		     char complaint[FAULT_TEXT_SIZE]);

/*
 * Closes @fd, and waits for a child that another thread is starting to drop its copy. Until then a
 * device that was opened exclusively is still busy.
 */
void program_close_for_good(int fd);
