/* A listening unix socket and its name in the file system. These calls block. */
#pragma once

#include "frontend.h"

struct socket_file {
	int fd;
	dev_t filesystem;
	ino_t inode;
};

/* Listens on @config->location, replacing a socket that nobody listens on. */
int socket_file_open(struct socket_file *file, const struct frontend_config *config,
		     struct fault *fault);

/* Removes @path, unless something else has taken its place. */
void socket_file_unlink(const struct socket_file *file, const char *path);
