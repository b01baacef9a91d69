/* Asks a port mapper over UDP, and says when to stop waiting for it. */
#include "port_query.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "base/address.h"
#include "base/bytes.h"

/* The request leaves before each wait. It is overdue after the first, and silent after the last. */
static const uint32_t waits_ms[] = { 20, 80, 200 };

static struct sockaddr_storage with_port(const struct sockaddr_storage *address, uint16_t port)
{
	struct sockaddr_storage result = *address;

	if (result.ss_family == AF_INET)
		((struct sockaddr_in *)&result)->sin_port = htons(port);
	else
		((struct sockaddr_in6 *)&result)->sin6_port = htons(port);
	return result;
}

void port_query_stop(struct port_query *query)
{
	if (query->state == PORT_QUERY_IDLE || query->state == PORT_QUERY_OVER)
		return;
	query->state = PORT_QUERY_OVER;
	timer_stop(&query->timer);
	loop_watch_remove(query->loop, &query->watch);
	close(query->watch.fd);
}

static void socket_ready(struct loop_watch *watch, uint32_t events)
{
	struct port_query *query = container_of(watch, struct port_query, watch);
	uint8_t answer[PORT_REQUEST_BYTES];
	ssize_t length = recv(watch->fd, answer, sizeof(answer), MSG_TRUNC);
	uint16_t port = 0;

	/* Any other error came by ICMP, and says that there is no mapper. */
	if (length < 0 ? errno == EAGAIN || errno == EINTR
		       : !port_answer_decode(query->request, answer, (size_t)length, &port))
		return;
	if (port) {
		query->mapped = with_port(&query->portal, port);
		port_answer_acknowledge(answer);
		send(watch->fd, answer, PORT_ANSWER_BYTES, 0);
	}
	port_query_stop(query);
	query->changed(query);
}

static bool ask(struct port_query *query)
{
	if (send(query->watch.fd, query->request, sizeof(query->request), 0) < 0)
		return false;
	timer_start(loop_scheduler(query->loop), &query->timer, waits_ms[query->waits]);
	return true;
}

static void wait_ended(struct timer *timer)
{
	struct port_query *query = container_of(timer, struct port_query, timer);
	enum port_query_state was = query->state;

	if (++query->waits == ARRAY_LENGTH(waits_ms))
		query->state = PORT_QUERY_SILENT;
	else if (ask(query))
		query->state = PORT_QUERY_OVERDUE;
	else
		port_query_stop(query);
	if (query->state != was)
		query->changed(query);
}

/* The socket is connected, so it receives only from the mapper, and gets ICMP errors. */
static int open_socket(const struct sockaddr_storage *mapper, const struct sockaddr_storage *source,
		       struct sockaddr_storage *local)
{
	int fd = socket(mapper->ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(*local);

	if (fd < 0)
		return -1;
	if ((source && bind(fd, (const struct sockaddr *)source, address_length(source))) ||
	    connect(fd, (const struct sockaddr *)mapper, address_length(mapper)) ||
	    getsockname(fd, (struct sockaddr *)local, &length)) {
		close(fd);
		return -1;
	}
	return fd;
}

bool port_query_start(struct port_query *query, struct loop *loop,
		      const struct sockaddr_storage *portal, uint16_t mapper_port,
		      const struct sockaddr_storage *source)
{
	struct sockaddr_storage mapper = with_port(portal, mapper_port);

	query->loop = loop;
	query->portal = *portal;
	query->timer.expired = wait_ended;
	query->watch.ready = socket_ready;
	query->watch.fd = open_socket(&mapper, source, &query->source);
	if (query->watch.fd < 0)
		return false;
	if (loop_watch_add(loop, &query->watch, EPOLLIN)) {
		close(query->watch.fd);
		return false;
	}
	query->state = PORT_QUERY_ASKING;
	/*
	 * The handle must not be 0: iwpmd would replace it, and then not recognise our
	 * acknowledgement.
	 */
	port_request_encode(portal, &query->source, scheduler_random(loop_scheduler(loop)) | 1,
			    query->request);
	if (ask(query))
		return true;
	port_query_stop(query);
	return false;
}
