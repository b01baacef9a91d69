/* A listening unix socket and its name in the file system. These calls block. */
#pragma once

#include <sys/types.h>

#include "base/fault.h"

struct socket_file {
	int fd;
	dev_t filesystem;
	ino_t inode;
};

/* Non-blocking, and open to its owner alone. Replaces a socket that nobody listens on. */
int socket_file_open(struct socket_file *file, const char *path, struct fault *fault);

/*
 * The same, but a path that has such a socket is free at no moment, if there is room for a longer
 * one. `ss` then shows that other name.
 */
int socket_file_replace(struct socket_file *file, const char *path, struct fault *fault);

/* Removes @path, unless something else has taken its place. */
void socket_file_unlink(const struct socket_file *file, const char *path);
