/* Commands to the kernel's NBD driver. They block. */
#pragma once

#include <stdint.h>

#include "base/fault.h"

/* Makes a device of size 0, on any free index, that sends its requests down @fd. */
int netlink_connect(const char *identifier, int fd, uint32_t block_size, uint16_t export_flags,
		    unsigned int *index, struct fault *fault);

/*
 * Offers @fd in place of a dead socket. The kernel reports success even if its socket is alive,
 * and ignores the offer. FAULT_NOT_FOUND if this is no longer a connected device of ours.
 */
int netlink_offer_socket(unsigned int index, const char *identifier, int fd, struct fault *fault);

/* Waits for all I/O in flight, holding a lock that all of generic netlink needs. */
int netlink_resize(unsigned int index, const char *identifier, uint64_t size_bytes,
		   struct fault *fault);

/* The kernel does not check whose device this is. */
int netlink_disconnect(unsigned int index, struct fault *fault);
