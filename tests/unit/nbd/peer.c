/* The other end of an NBD connection. */
#include "peer.h"

#include <stdlib.h>
#include <sys/socket.h>

uint8_t disk[FAKE_DISK_BYTES];

void fill_randomly(void *buffer, size_t bytes, uint64_t seed)
{
	struct scheduler source;

	scheduler_init(&source, 0, seed);
	for (size_t done = 0; done < bytes; done += 8) {
		uint64_t word = scheduler_random(&source);

		memcpy((uint8_t *)buffer + done, &word, MIN(8, bytes - done));
	}
}

void put_request(uint8_t header[28], uint16_t command, uint16_t flags, uint64_t cookie,
		 uint64_t offset, uint32_t length)
{
	put_be32(header, 0x25609513);
	put_be16(header + 4, flags);
	put_be16(header + 6, command);
	put_be64(header + 8, cookie);
	put_be64(header + 16, offset);
	put_be32(header + 24, length);
}

void send_all(int fd, const void *data, size_t bytes)
{
	cr_assert_eq(send(fd, data, bytes, MSG_NOSIGNAL), (ssize_t)bytes);
}

void send_request(int fd, uint16_t command, uint16_t flags, uint64_t cookie, uint64_t offset,
		  uint32_t length)
{
	uint8_t header[28];

	put_request(header, command, flags, cookie, offset, length);
	send_all(fd, header, sizeof(header));
}

void receive_all(int fd, void *data, size_t bytes)
{
	cr_assert_eq(recv(fd, data, bytes, MSG_WAITALL), (ssize_t)bytes);
}

uint32_t receive_reply(int fd, uint64_t *cookie)
{
	uint8_t reply[16];

	receive_all(fd, reply, sizeof(reply));
	cr_assert_eq(get_be32(reply), 0x67446698);
	if (cookie)
		*cookie = get_be64(reply + 8);
	return get_be32(reply + 4);
}

size_t drain(int fd)
{
	uint8_t buffer[4096];
	size_t total = 0;

	for (ssize_t got; (got = recv(fd, buffer, sizeof(buffer), 0)) > 0;)
		total += (size_t)got;
	return total;
}

void check_read(int fd, uint64_t offset, uint32_t length)
{
	static uint8_t data[FAKE_DISK_BYTES];
	uint64_t cookie;

	send_request(fd, READ, 0, offset ^ length, offset, length);
	cr_assert_eq(receive_reply(fd, &cookie), 0);
	cr_assert_eq(cookie, offset ^ length);
	receive_all(fd, data, length);
	cr_assert_eq(memcmp(data, disk + offset, length), 0);
}
