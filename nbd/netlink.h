/* Commands to the kernel's NBD driver. They block. */
#pragma once

#include <stdbool.h>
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

/*
 * After @seconds with a request unanswered the kernel drops the socket, and soon fails all I/O. 0
 * is for ever, as in a new device. Either way it changes the queue's io_timeout.
 */
int netlink_set_patience(unsigned int index, const char *identifier, uint64_t seconds,
			 struct fault *fault);

/*
 * Waits for all I/O in flight, holding a lock that all of generic netlink needs. With
 * @ends_patience the kernel then sets that to 0, even if this process has been killed.
 */
int netlink_resize(unsigned int index, const char *identifier, uint64_t size_bytes,
		   bool ends_patience, struct fault *fault);

/* The kernel does not check whose device this is. */
int netlink_disconnect(unsigned int index, struct fault *fault);
