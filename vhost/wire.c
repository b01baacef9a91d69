/* Sending and receiving one vhost-user message, with its descriptors. */
#include "vhost/wire.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/list.h"
#include "base/scheduler.h"
#include "base/threads.h"

union rights {
	struct cmsghdr header;
	uint8_t space[CMSG_SPACE(VHOST_FDS_MAX * sizeof(int))];
};

static int closed_fault(struct fault *fault)
{
	int error = fault_set(fault, FAULT_UNREACHABLE, "the other side closed the connection");

	fault->detail = FAULT_PEER_CLOSED;
	return error;
}

int vhost_send(int fd, const struct vhost_message *message, struct fault *fault)
{
	size_t fd_bytes = message->fd_count * sizeof(int);
	union rights rights = { .space = { 0 } };
	struct iovec parts[] = { { (void *)&message->header, sizeof(message->header) },
				 { (void *)&message->payload, message->header.bytes } };
	struct msghdr packet = { .msg_iov = parts,
				 .msg_iovlen = ARRAY_LENGTH(parts),
				 .msg_control = &rights,
				 .msg_controllen = fd_bytes ? CMSG_SPACE(fd_bytes) : 0 };

	rights.header.cmsg_len = CMSG_LEN(fd_bytes);
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&rights.header), message->fds, fd_bytes);

	ssize_t sent = sendmsg(fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent == (ssize_t)(parts[0].iov_len + parts[1].iov_len))
		return 0;
	if (sent < 0 && errno != EAGAIN)
		return closed_fault(fault);
	return fault_set(fault, FAULT_IO, "the other side does not read what it is sent");
}

static bool take_rights(struct msghdr *packet, struct vhost_message *message)
{
	struct cmsghdr *rights = CMSG_FIRSTHDR(packet);
	size_t count = rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
	bool fits = !(packet->msg_flags & MSG_CTRUNC) && message->fd_count + count <= VHOST_FDS_MAX;

	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(rights) + i * sizeof(fd), sizeof(fd));
		if (fits)
			message->fds[message->fd_count++] = fd;
		else
			close(fd);
	}
	return fits;
}

static int receive_part(int fd, struct vhost_message *message, struct iovec rest,
			uint64_t deadline_ns, struct fault *fault)
{
	while (rest.iov_len) {
		union rights rights;
		struct msghdr packet = { .msg_iov = &rest,
					 .msg_iovlen = 1,
					 .msg_control = &rights,
					 .msg_controllen = sizeof(rights) };
		uint64_t now_ns = monotonic_ns();

		if (now_ns >= deadline_ns)
			return fault_set(fault, FAULT_IO, "a message did not arrive in time");
		poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
		     (int)howmany(deadline_ns - now_ns, NS_PER_MS));

		ssize_t bytes = recvmsg(fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (bytes < 0 && errno == EAGAIN)
			continue;
		if (bytes <= 0)
			return closed_fault(fault);
		if (!take_rights(&packet, message))
			return fault_set(fault, FAULT_IO,
					 "a message has more descriptors than can be taken");
		rest = (struct iovec){ (uint8_t *)rest.iov_base + bytes,
				       rest.iov_len - (size_t)bytes };
	}
	return 0;
}

int vhost_receive(int fd, struct vhost_message *message, uint64_t timeout_ms, struct fault *fault)
{
	uint64_t deadline_ns = deadline_in(timeout_ms);
	struct vhost_header *header = &message->header;

	memset(message, 0, sizeof(*message));

	int error = receive_part(fd, message, (struct iovec){ header, sizeof(*header) },
				 deadline_ns, fault);

	if (!error && ((header->flags & VHOST_VERSION_MASK) != VHOST_VERSION ||
		       header->bytes > sizeof(message->payload)))
		error = fault_set(fault, FAULT_IO, "the other side does not speak vhost-user");
	if (!error)
		error = receive_part(fd, message,
				     (struct iovec){ &message->payload, header->bytes },
				     deadline_ns, fault);
	if (error)
		vhost_message_release(message);
	return error;
}

void vhost_message_release(struct vhost_message *message)
{
	while (message->fd_count)
		if (message->fds[--message->fd_count] >= 0)
			close(message->fds[message->fd_count]);
}
