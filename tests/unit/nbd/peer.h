/* The other end of an NBD connection, byte by byte as the protocol's document gives it. */
#pragma once

#include <criterion/criterion.h>
#include <unistd.h>

#include "fake_queue.h"

enum { READ = 0, WRITE = 1, DISC = 2, FLUSH = 3, TRIM = 4, ZERO = 6, STATUS = 7 };

/* The least that a volume promises. */
#define SCARCE_MEMORY_BYTES (2 * FAKE_REQUEST_BYTES + 2 * ARENA_PAGE_BYTES)

#define wait_for(condition)                                   \
	for (int tries = 0; !(condition); tries++) {          \
		cr_assert_lt(tries, 10000, "%s", #condition); \
		usleep(1000);                                 \
	}

extern uint8_t disk[FAKE_DISK_BYTES];

void fill_randomly(void *buffer, size_t bytes, uint64_t seed);

void put_request(uint8_t header[28], uint16_t command, uint16_t flags, uint64_t cookie,
		 uint64_t offset, uint32_t length);
void send_all(int fd, const void *data, size_t bytes);
void send_request(int fd, uint16_t command, uint16_t flags, uint64_t cookie, uint64_t offset,
		  uint32_t length);
void receive_all(int fd, void *data, size_t bytes);
/* Takes a simple reply's header, and returns its error. */
uint32_t receive_reply(int fd, uint64_t *cookie);
/* Reads to the end of the stream, and returns how many bytes came first. */
size_t drain(int fd);
/* Reads through the connection, and compares with the disk. */
void check_read(int fd, uint64_t offset, uint32_t length);
