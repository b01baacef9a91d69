/* Running another program to its end. */
#pragma once

#include "base/fault.h"

/*
 * Blocks, and returns the exit status or a negative errno. @complaint gets the start of its
 * standard error, on one line. It has no input, and neither our secrets nor our service manager.
 */
int program_run(char *const arguments[], char complaint[FAULT_TEXT_SIZE]);
