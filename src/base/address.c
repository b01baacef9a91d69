/* Socket addresses of either family, and TCP connections to them. */
#include "base/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static const struct sockaddr_in *as_ipv4(const struct sockaddr_storage *address)
{
	return (const struct sockaddr_in *)address;
}

static const struct sockaddr_in6 *as_ipv6(const struct sockaddr_storage *address)
{
	return (const struct sockaddr_in6 *)address;
}

socklen_t address_length(const struct sockaddr_storage *address)
{
	return address->ss_family == AF_INET ? sizeof(struct sockaddr_in)
					     : sizeof(struct sockaddr_in6);
}

uint16_t address_port(const struct sockaddr_storage *address)
{
	return ntohs(address->ss_family == AF_INET ? as_ipv4(address)->sin_port
						   : as_ipv6(address)->sin6_port);
}

bool address_is_loopback(const struct sockaddr_storage *address)
{
	if (address->ss_family == AF_INET)
		return ntohl(as_ipv4(address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
		       IN_LOOPBACKNET;

	const struct in6_addr *host = &as_ipv6(address)->sin6_addr;

	return IN6_IS_ADDR_LOOPBACK(host) ||
	       (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

const char *address_format(const struct sockaddr_storage *address, char text[ADDRESS_TEXT_SIZE])
{
	char host[ADDRESS_TEXT_SIZE] = "?";

	getnameinfo((const struct sockaddr *)address, address_length(address), host, sizeof(host),
		    NULL, 0, NI_NUMERICHOST);
	text_format(text, ADDRESS_TEXT_SIZE, address->ss_family == AF_INET6 ? "[%s]:%u" : "%s:%u",
		    host, address_port(address));
	return text;
}

int address_resolve(const char *host, uint16_t port, struct sockaddr_storage *addresses,
		    unsigned int capacity, struct fault *fault)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct addrinfo *found;
	char service[8];
	unsigned int count = 0;

	text_format(service, sizeof(service), "%u", port);

	int error = getaddrinfo(host, service, &hints, &found);

	if (error)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "cannot resolve %s: %s; check the name, or give an address", host,
				 gai_strerror(error));
	for (struct addrinfo *entry = found; entry && count < capacity; entry = entry->ai_next) {
		addresses[count] = (struct sockaddr_storage){ 0 };
		memcpy(&addresses[count++], entry->ai_addr, entry->ai_addrlen);
	}
	freeaddrinfo(found);
	return (int)count;
}

int address_route_source(const struct sockaddr_storage *peer, struct sockaddr_storage *source)
{
	int fd = socket(peer->ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(*source);
	int error = 0;

	if (fd < 0)
		return -errno;
	*source = (struct sockaddr_storage){ 0 };
	if (connect(fd, (const struct sockaddr *)peer, address_length(peer)) ||
	    getsockname(fd, (struct sockaddr *)source, &length))
		error = -errno;
	close(fd);
	/* The port is at the same place in both families. */
	((struct sockaddr_in *)source)->sin_port = 0;
	return error;
}

static bool is_same_host(const struct sockaddr *a, const struct sockaddr_storage *b)
{
	if (!a || a->sa_family != b->ss_family)
		return false;
	if (a->sa_family == AF_INET)
		return ((const struct sockaddr_in *)a)->sin_addr.s_addr ==
		       ((const struct sockaddr_in *)b)->sin_addr.s_addr;

	const struct sockaddr_in6 *a6 = (const struct sockaddr_in6 *)a;
	const struct sockaddr_in6 *b6 = (const struct sockaddr_in6 *)b;

	return IN6_ARE_ADDR_EQUAL(&a6->sin6_addr, &b6->sin6_addr) &&
	       (!b6->sin6_scope_id || a6->sin6_scope_id == b6->sin6_scope_id);
}

bool address_find_interface(const struct sockaddr_storage *address, char name[IF_NAMESIZE])
{
	struct ifaddrs *all;
	bool found = false;

	if (getifaddrs(&all))
		return false;
	for (const struct ifaddrs *entry = all; entry && !found; entry = entry->ifa_next) {
		found = is_same_host(entry->ifa_addr, address);
		if (found) /* An alias follows a colon. */
			text_format(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
				    entry->ifa_name);
	}
	freeifaddrs(all);
	return found;
}

int address_connect(const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
		    struct fault *fault)
{
	int fd = socket(peer->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int on = 1;
	int error;

	if (fd < 0)
		return fault_set(fault, FAULT_HOST, "cannot make a socket: %s", strerror(errno));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	if (source && bind(fd, (const struct sockaddr *)source, address_length(source)))
		error = fault_set(fault, FAULT_HOST,
				  "cannot use the source address: %s; give one of this host's own",
				  strerror(errno));
	else if (connect(fd, (const struct sockaddr *)peer, address_length(peer)) &&
		 errno != EINPROGRESS)
		error = address_connect_fault(fault, errno);
	else
		return fd;
	close(fd);
	return error;
}

void address_set_tos(int fd, uint8_t tos)
{
	const int value = tos;

	/* An IPv6 socket uses the first with a mapped address, and IPv4 refuses the second. */
	setsockopt(fd, IPPROTO_IP, IP_TOS, &value, sizeof(value));
	setsockopt(fd, IPPROTO_IPV6, IPV6_TCLASS, &value, sizeof(value));
}

void address_set_reset_on_close(int fd, bool reset)
{
	struct linger linger = { .l_onoff = reset };
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

int address_connect_fault(struct fault *fault, int error)
{
	error = error < 0 ? -error : error;
	return fault_set(fault, FAULT_UNREACHABLE, "cannot connect: %s; %s", strerror(error),
			 error == ECONNREFUSED
				 ? "check the port, and that the target is running"
				 : "check the address, the route to it and any firewall");
}
