/* The state of the RDMA ports, and the addresses (GIDs) that they hold. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"
#include "base/text.h"
#include "diagnosis.h"

#define DEVICES "/sys/class/infiniband/"

static int check_state(const char *port, struct fault *fault)
{
	char line[SYSFS_LINE_SIZE], device[VERBS_NAME_SIZE], interface[SYSFS_LINE_SIZE];
	const char *state = strchrnul(sysfs_read(line, "%s/state", port), ' ');

	if (strstr(state, "ACTIVE"))
		return 0;
	fault_set(fault, FAULT_HOST, "port %s of %s is%s; ", basename(port),
		  verbs_port_device(port, device), state);
	if (strstr(state, "INIT"))
		return fault_append(fault, "no subnet manager has configured it: start one with "
					   "'systemctl start opensm'");
	if (!*sysfs_read(interface, "%s/gid_attrs/ndevs/0", port) &&
	    !*sysfs_read(interface, DEVICES "%s/parent", device))
		text_copy(interface, sizeof(interface), "INTERFACE");
	return fault_append(fault,
			    "run 'ip link set %s up', and check the cable and the switch port",
			    interface);
}

/* iWARP and InfiniBand connect without a GID made from an IP address. */
static bool is_roce(const char *port)
{
	char line[SYSFS_LINE_SIZE];

	return strcmp(sysfs_read(line, "%s/link_layer", port), "Ethernet") == 0 &&
	       !strstr(sysfs_read(line, "%s/../../node_type", port), "RNIC");
}

static struct in6_addr gid_of(const struct sockaddr_storage *address)
{
	struct in6_addr gid = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	if (address->ss_family == AF_INET6)
		return ((const struct sockaddr_in6 *)address)->sin6_addr;
	memcpy(&gid.s6_addr[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
	return gid;
}

/* With a NULL @wanted, any that an administrator's address gave it. */
static bool has_gid(const char *port, const struct in6_addr *wanted)
{
	char line[SYSFS_LINE_SIZE];
	struct in6_addr gid;
	bool found = false;

	for (unsigned int i = 0;
	     !found && inet_pton(AF_INET6, sysfs_read(line, "%s/gids/%u", port, i), &gid) == 1; i++)
		found = wanted ? IN6_ARE_ADDR_EQUAL(&gid, wanted)
			       : !IN6_IS_ADDR_UNSPECIFIED(&gid) && !IN6_IS_ADDR_LINKLOCAL(&gid);
	return found;
}

static int check_gids(const char *port, const struct in6_addr *wanted, struct fault *fault)
{
	char device[VERBS_NAME_SIZE], interface[SYSFS_LINE_SIZE];

	if (!is_roce(port) || has_gid(port, wanted))
		return 0;
	if (!*sysfs_read(interface, "%s/gid_attrs/ndevs/0", port))
		text_copy(interface, sizeof(interface), "INTERFACE");
	return fault_set(fault, FAULT_HOST,
			 "port %s of %s has no GID for %s; give its interface the address with 'ip "
			 "address add ADDRESS/BITS dev %s'",
			 basename(port), verbs_port_device(port, device),
			 wanted ? "our address on the route" : "an IP address", interface);
}

/* configfs shows a device's settings only while someone has made its directory there. */
static const char *read_default(char line[SYSFS_LINE_SIZE], const char *port, const char *setting)
{
	char device[VERBS_NAME_SIZE];

	return sysfs_read(line, "/sys/kernel/config/rdma_cm/%s/ports/%s/%s",
			  verbs_port_device(port, device), basename(port), setting);
}

/* Unless it is told otherwise, the kernel takes version 2 wherever the port has it. */
static int roce_version(const char *port)
{
	char line[SYSFS_LINE_SIZE];

	if (*read_default(line, port, "default_roce_mode"))
		return strstr(line, "v2") ? 2 : 1;
	for (unsigned int i = 0; *sysfs_read(line, "%s/gids/%u", port, i); i++)
		if (strstr(sysfs_read(line, "%s/gid_attrs/types/%u", port, i), "v2"))
			return 2;
	return 1;
}

/* Appends such as "; rxe0 port 1 uses RoCE v2, traffic class 104 (DSCP 26) from --tos". */
static void describe_traffic(const struct diagnosis *diagnosis, const char *port,
			     char text[FAULT_TEXT_SIZE])
{
	uint32_t chosen = diagnosis->options.volume.target.traffic.tos;
	char line[SYSFS_LINE_SIZE], device[VERBS_NAME_SIZE];
	size_t used = strlen(text);

	if (!is_roce(port))
		return;

	unsigned long host_tos = strtoul(read_default(line, port, "default_roce_tos"), NULL, 10);
	unsigned int tos = (uint8_t)(chosen ? chosen : host_tos);

	text_format(text + used, FAULT_TEXT_SIZE - used,
		    "; %s port %s uses RoCE v%d, traffic class %u (DSCP %u) %s",
		    verbs_port_device(port, device), basename(port), roce_version(port), tos,
		    tos >> 2,
		    chosen  ? "from --tos"
		    : *line ? "from default_roce_tos"
			    : "by default");
}

static int diagnose_route_port(struct diagnosis *diagnosis)
{
	const char *port = diagnosis->route.rdma_port;
	struct in6_addr source = gid_of(&diagnosis->route.source);
	char device[VERBS_NAME_SIZE], rate[SYSFS_LINE_SIZE], traffic[FAULT_TEXT_SIZE] = "";
	struct fault fault;

	if (check_state(port, &fault))
		return finding_fail(diagnosis, "port", fault.kind, "%s", fault.text);
	finding_ok(diagnosis, "port", "port %s of %s is active, at %s", basename(port),
		   verbs_port_device(port, device), sysfs_read(rate, "%s/rate", port));
	if (check_gids(port, &source, &fault))
		return finding_fail(diagnosis, "GIDs", fault.kind, "%s", fault.text);
	describe_traffic(diagnosis, port, traffic);
	finding_ok(diagnosis, "GIDs", "%s%s",
		   is_roce(port) ? "the port has one for our address"
				 : "this kind of port needs none for an IP address",
		   traffic);
	return 0;
}

/* Keeps the ports that pass. A host may have ports that it does not use, so one is enough. */
static int sift_ports(struct diagnosis *diagnosis, const char *layer, const char **ports,
		      size_t *count)
{
	bool by_gids = strcmp(layer, "GIDs") == 0;
	char traffic[FAULT_TEXT_SIZE] = "";
	size_t passed = 0;
	struct fault fault;

	for (size_t i = 0; i < *count; i++) {
		if ((by_gids ? check_gids(ports[i], NULL, &fault)
			     : check_state(ports[i], &fault)) == 0)
			ports[passed++] = ports[i];
		else if (passed == 0 && i + 1 == *count)
			return finding_fail(diagnosis, layer, fault.kind, "%s", fault.text);
		else
			finding_note(diagnosis, layer, "%s", fault.text);
	}
	for (size_t i = 0; by_gids && i < passed; i++)
		describe_traffic(diagnosis, ports[i], traffic);
	finding_ok(diagnosis, layer, "%zu of %zu ports %s%s", passed, *count,
		   by_gids ? "have what they need" : "are active", traffic);
	*count = passed;
	return 0;
}

int diagnose_ports(struct diagnosis *diagnosis)
{
	const char *ports[256];
	glob_t found;

	if (!diagnosis->needs_verbs)
		return 0;
	if (diagnosis->route.rdma_port[0])
		return diagnose_route_port(diagnosis);
	sysfs_find(&found, DEVICES "*/ports/*");
	size_t count = 0;

	for (; count < found.gl_pathc && count < ARRAY_LENGTH(ports); count++)
		ports[count] = found.gl_pathv[count];
	int error = sift_ports(diagnosis, "port", ports, &count);

	if (!error)
		error = sift_ports(diagnosis, "GIDs", ports, &count);
	globfree(&found);
	return error;
}
