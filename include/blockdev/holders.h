/* Finding who is using a file or a block device. These calls walk /proc, and block. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define HOLDER_TEXT_SIZE 64

/* "process 4242 (restic)". Returns @text. */
const char *holder_describe_process(pid_t pid, char text[HOLDER_TEXT_SIZE]);

/*
 * Another process that has this file open or mapped, or 0 if none can be seen. Asks no file
 * system for fresh attributes, so a hung mount cannot hold it up.
 */
pid_t holder_find_file_opener(dev_t filesystem, ino_t inode);
