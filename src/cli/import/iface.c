/* From the iface that a node record is bound to, to an address of this host. */
#include "iface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../output.h"
#include "base/text.h"
#include "node_records.h"
#include "notes.h"

#define HARDWARE_ADDRESS_TEXT_SIZE 32

/* "" unless the key names something. */
static const char *binding(const json_t *node, const char *key)
{
	const char *value = field_text(node, key);
	bool is_unset =
		!strcmp(value, "default") || !strcmp(value, "0.0.0.0") || !strcmp(value, "::");

	return is_unset ? "" : value;
}

/* An offload adapter's address is its own, and not the host's. */
static bool is_local(const char *address)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;

	if (getaddrinfo(address, NULL, &hints, &found))
		return false;
	int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool is_bound = fd >= 0 && bind(fd, found->ai_addr, found->ai_addrlen) == 0;

	if (fd >= 0)
		close(fd);
	freeaddrinfo(found);
	return is_bound;
}

static bool has_hardware_address(const struct ifaddrs *all, const char *name, const char *wanted)
{
	for (; all; all = all->ifa_next) {
		const struct sockaddr_ll *link = (const struct sockaddr_ll *)all->ifa_addr;
		char text[HARDWARE_ADDRESS_TEXT_SIZE] = "";

		if (!link || link->sll_family != AF_PACKET || strcmp(all->ifa_name, name) != 0)
			continue;
		for (size_t i = 0; i < link->sll_halen && i < sizeof(link->sll_addr); i++)
			text_format(text + strlen(text), sizeof(text) - strlen(text), "%s%02x",
				    i ? ":" : "", link->sll_addr[i]);
		return strcasecmp(text, wanted) == 0;
	}
	return false;
}

static const uint8_t *bytes_of(const struct sockaddr *address)
{
	return address->sa_family == AF_INET
		       ? (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr
		       : ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
}

/* Best is one on the portal's network, and worst one that is good for its link alone. */
static int rank_address(const struct ifaddrs *entry, const struct portal *portal)
{
	int family = entry->ifa_addr->sa_family;
	size_t length = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	const uint8_t *own = bytes_of(entry->ifa_addr);
	uint8_t peer[sizeof(struct in6_addr)];
	bool is_near = entry->ifa_netmask && inet_pton(family, portal->host, peer) == 1;

	for (size_t i = 0; is_near && i < length; i++)
		is_near = !((own[i] ^ peer[i]) & bytes_of(entry->ifa_netmask)[i]);
	if (is_near)
		return 3;
	return family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)own) ? 1 : 2;
}

static void find_address(const char *hardware, const char *name, const struct portal *portal,
			 char source[PORTAL_HOST_SIZE])
{
	int family = strchr(portal->host, ':') ? AF_INET6 : AF_INET;
	struct ifaddrs *all = NULL;
	int best = 0;

	getifaddrs(&all);
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (!entry->ifa_addr || entry->ifa_addr->sa_family != family ||
		    rank_address(entry, portal) <= best ||
		    !(*hardware ? has_hardware_address(all, entry->ifa_name, hardware)
				: strcmp(entry->ifa_name, name) == 0))
			continue;
		best = rank_address(entry, portal);
		getnameinfo(entry->ifa_addr, sizeof(struct sockaddr_in6), source, PORTAL_HOST_SIZE,
			    NULL, 0, NI_NUMERICHOST);
	}
	freeifaddrs(all);
}

void iface_find_source(const json_t *node, const struct portal *portal,
		       char source[PORTAL_HOST_SIZE], json_t *notes)
{
	const char *transport = field_text(node, NODE_TRANSPORT);
	const char *hardware = binding(node, "iface.hwaddress");
	const char *name = binding(node, "iface.net_ifacename");
	const char *address = binding(node, "iface.ipaddress");
	const char *tie = *hardware ? hardware : name;
	/* Over TCP, open-iscsi binds only by hardware address or, failing that, by name. */
	bool is_tie_first = *tie && (!*transport || strcmp(transport, "tcp") == 0);

	*source = '\0';
	if (*address && !is_tie_first) {
		if (is_local(address)) {
			text_copy(source, PORTAL_HOST_SIZE, address);
			return;
		}
		note_add(notes, "iface.ipaddress = %s, which is no address of this host", address);
	}
	if (!*tie)
		return;
	find_address(hardware, name, portal, source);
	if (*source)
		note_add(notes, "the tie to %s, which becomes one to its present address, %s", tie,
			 source);
	else
		note_add(notes, "the tie to %s, which has no address here; see --source", tie);
}
