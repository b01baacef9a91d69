/* The way to the portal: its address, our own, the interface and that interface's RDMA port. */
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "diagnosis.h"
#include "verbs/verbs.h"

#define PROBE_TIMEOUT_MS 2000
#define TCP_HEADER_BYTES 20
#define TCP_TIMESTAMP_BYTES 12

static const char *host_text(const struct sockaddr *address, char text[NI_MAXHOST])
{
	if (getnameinfo(address, sizeof(struct sockaddr_in6), text, NI_MAXHOST, NULL, 0,
			NI_NUMERICHOST))
		text[0] = '\0';
	return text;
}

static int find_source(const struct target_options *target, struct route *route)
{
	struct fault *fault = &route->fault;
	char text[ADDRESS_TEXT_SIZE];
	int error = address_route_source(&route->peer, &route->source);

	if (error)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "there is no route to %s (%s); bring its interface up with 'ip "
				 "link set INTERFACE up', and give it an address on that network "
				 "with 'ip address add'",
				 address_format(&route->peer, text), strerror(-error));
	/* With several, the engine takes the nearest, which is most often the route's own. */
	if (target->source_count == 1 &&
	    address_resolve(target->sources[0], 0, &route->source, 1, fault) < 0)
		return fault_prefix(fault, "source");
	if (!address_find_interface(&route->source, route->interface))
		return fault_set(fault, FAULT_USAGE,
				 "no interface has the source address; give --source one that 'ip "
				 "address' lists");
	return 0;
}

void route_find(const struct target_options *target, struct route *route)
{
	const struct portal *portal = &target->portals[0];
	char line[SYSFS_LINE_SIZE];

	*route = (struct route){ 0 };
	if (address_resolve(portal->host, portal->port, &route->peer, 1, &route->fault) < 0 ||
	    find_source(target, route))
		return;
	route->mtu = (unsigned int)strtoul(
		sysfs_read(line, "/sys/class/net/%s/mtu", route->interface), NULL, 10);
	/* A port that is down may have no GID. */
	if (!verbs_find_port(route->interface, route->rdma_port))
		verbs_find_adapter_port(route->interface, route->rdma_port);
}

unsigned int route_probe_peer_mtu(const struct route *route)
{
	struct fault ignored;
	struct pollfd probe = { address_connect(&route->peer, &route->source, &ignored), POLLOUT,
				0 };
	struct tcp_info info = { 0 };
	socklen_t length = sizeof(info);

	if (probe.fd < 0)
		return 0;
	if (poll(&probe, 1, PROBE_TIMEOUT_MS) == 1)
		getsockopt(probe.fd, IPPROTO_TCP, TCP_INFO, &info, &length);
	close(probe.fd);
	if (info.tcpi_state != TCP_ESTABLISHED)
		return 0;
	return info.tcpi_snd_mss + TCP_HEADER_BYTES +
	       (route->peer.ss_family == AF_INET6 ? 40 : 20) +
	       (info.tcpi_options & TCPI_OPT_TIMESTAMPS ? TCP_TIMESTAMP_BYTES : 0);
}

int diagnose_route(struct diagnosis *diagnosis)
{
	const struct route *route = &diagnosis->route;
	const char *interface = route->interface;
	char peer[ADDRESS_TEXT_SIZE], source[NI_MAXHOST], line[SYSFS_LINE_SIZE],
		device[VERBS_NAME_SIZE];
	bool is_iser = diagnosis->options.volume.target.iscsi.transport == TRANSPORT_ISER;

	if (route->fault.kind != FAULT_NONE)
		return finding_fail(diagnosis, "route", route->fault.kind, "%s", route->fault.text);
	address_format(&route->peer, peer);
	if (strcmp(sysfs_read(line, "/sys/class/net/%s/carrier", interface), "0") == 0)
		return finding_fail(diagnosis, "route", FAULT_UNREACHABLE,
				    "the route to %s leaves by %s, which has no link; check the "
				    "cable and the switch port, with 'ip link show %s'",
				    peer, interface, interface);
	if (diagnosis->needs_verbs && !route->rdma_port[0])
		return finding_fail(diagnosis, "route", FAULT_HOST,
				    "the route to %s leaves by %s, which has no RDMA device; use "
				    "the target's address on an RDMA network, or run 'rdma link "
				    "add rxe_%s type rxe netdev %s'",
				    peer, interface, interface, interface);
	const char *carrier = diagnosis->needs_verbs ? verbs_port_device(route->rdma_port, device)
			      : is_iser		     ? "the built-in iWARP"
						     : "TCP";

	finding_ok(diagnosis, "route", "to %s from %s on %s (MTU %u), by %s", peer,
		   host_text((const struct sockaddr *)&route->source, source), interface,
		   route->mtu, carrier);
	return 0;
}
