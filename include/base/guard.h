/*
 * Memory that another process shares with us, and can take away by shrinking its file. Touching
 * it then raises SIGBUS. Under a guard the page turns into one of zeros, and a flag is set.
 */
#pragma once

#include <stdatomic.h>
#include <sys/socket.h>

#include "base/list.h"

/* Zero it, and set the first four. */
struct guard {
	void *start;
	size_t bytes;
	size_t page_bytes; /* @start and @bytes are multiples of it */
	atomic_bool *has_faulted;
	unsigned int patches;
	struct list node;
};

/* A guard covers what the calling thread touches, and only that thread may remove it. */
void guard_add(struct guard *guard);
void guard_remove(struct guard *guard);

/* Reads a byte of each page. */
void guard_touch(const void *start, size_t bytes, size_t page_bytes);

/* Where the kernel meets a missing page it fails the call instead. These then go on. */
ssize_t guard_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t guard_recvmsg(int fd, struct msghdr *message, int flags);
