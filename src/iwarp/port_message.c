/* The port mapper's request, its two answers, and the acknowledgement. */
#include "port_message.h"

#include <netinet/in.h>

#include "base/address.h"
#include "base/bytes.h"

/* The first byte is the protocol's version, which is 0, the type, and the IP version. */
#define TYPE_ACCEPT 0x10
#define TYPE_ACKNOWLEDGE 0x20
#define TYPE_REJECT 0x30
#define IP_VERSION_MASK 0x0f

#define MAPPED_SOURCE_PORT_OFFSET 2
#define PORTAL_PORT_OFFSET 4
#define SOURCE_PORT_OFFSET 6
#define HANDLE_OFFSET 8
#define SOURCE_HOST_OFFSET 16
#define PORTAL_HOST_OFFSET 32
#define MAPPED_SOURCE_HOST_OFFSET 48

/* Returns the IP version on the wire. */
static uint8_t put_host(uint8_t *field, const struct sockaddr_storage *address)
{
	const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
	const void *ipv4 = &((const struct sockaddr_in *)address)->sin_addr;

	if (address->ss_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(ipv6)) {
		memcpy(field, ipv6, sizeof(*ipv6));
		return 6;
	}
	memcpy(field, address->ss_family == AF_INET ? ipv4 : &ipv6->s6_addr[12],
	       sizeof(struct in_addr));
	return 4;
}

void port_request_encode(const struct sockaddr_storage *portal,
			 const struct sockaddr_storage *source, uint64_t handle,
			 uint8_t request[PORT_REQUEST_BYTES])
{
	memset(request, 0, PORT_REQUEST_BYTES);
	request[0] = put_host(request + PORTAL_HOST_OFFSET, portal);
	put_be16(request + PORTAL_PORT_OFFSET, address_port(portal));
	put_be64(request + HANDLE_OFFSET, handle);
	put_host(request + SOURCE_HOST_OFFSET, source);
	put_be16(request + SOURCE_PORT_OFFSET, address_port(source));
	put_host(request + MAPPED_SOURCE_HOST_OFFSET, source);
	put_be16(request + MAPPED_SOURCE_PORT_OFFSET, address_port(source));
}

bool port_answer_decode(const uint8_t request[PORT_REQUEST_BYTES], const uint8_t *bytes,
			size_t length, uint16_t *port)
{
	size_t host_bytes = request[0] == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);

	if ((length != PORT_ANSWER_BYTES && length != PORT_REQUEST_BYTES) ||
	    get_be64(bytes + HANDLE_OFFSET) != get_be64(request + HANDLE_OFFSET) ||
	    memcmp(bytes + PORTAL_HOST_OFFSET, request + PORTAL_HOST_OFFSET, host_bytes) != 0)
		return false;
	*port = bytes[0] == (TYPE_ACCEPT | request[0]) ? get_be16(bytes + PORTAL_PORT_OFFSET) : 0;
	return *port || bytes[0] == (TYPE_REJECT | request[0]);
}

void port_answer_acknowledge(uint8_t answer[PORT_ANSWER_BYTES])
{
	answer[0] = (uint8_t)(TYPE_ACKNOWLEDGE | (answer[0] & IP_VERSION_MASK));
}
