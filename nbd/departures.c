/* The sockets of an export's clients in an epoll set, which reports those that send no more. */
#include "departures.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

int departures_init(struct departures *departures)
{
	*departures = (struct departures){ .epoll_fd = epoll_create1(EPOLL_CLOEXEC) };
	return departures->epoll_fd < 0 ? -errno : 0;
}

void departures_fini(struct departures *departures)
{
	if (departures->epoll_fd >= 0)
		close(departures->epoll_fd);
}

int departures_join(struct departures *departures, int fd)
{
	if (epoll_ctl(departures->epoll_fd, EPOLL_CTL_ADD, fd,
		      &(struct epoll_event){ .events = EPOLLRDHUP }))
		return -errno;
	departures->members++;
	return 0;
}

void departures_leave(struct departures *departures, int fd)
{
	if (!epoll_ctl(departures->epoll_fd, EPOLL_CTL_DEL, fd, NULL))
		departures->members--;
}

bool departures_are_pending(struct departures *departures)
{
	struct epoll_event event;

	return departures->members > 1 && epoll_wait(departures->epoll_fd, &event, 1, 0) != 0;
}

bool departures_has_begun(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, 0) > 0;
}
