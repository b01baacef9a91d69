/*
 * Which RDMA port lies under an interface or a route. From sysfs, since asking librdmacm would
 * leave the device open for the life of the process.
 */
#include <errno.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "internal.h"

#define DEVICES VERBS_SYSFS_CLASS "/"

static bool is_infiniband(const char *interface)
{
	char type[SYSFS_LINE_SIZE];

	return strtol(sysfs_read(type, "/sys/class/net/%s/type", interface), NULL, 10) ==
	       ARPHRD_INFINIBAND;
}

/* Entry by entry across the ports, since the tables are long and mostly empty. */
static bool find_port_by_gid(const char *interface, char port[PATH_MAX])
{
	char line[SYSFS_LINE_SIZE];
	bool found = false;
	glob_t ports;

	sysfs_find(&ports, DEVICES "*/ports/*");
	for (unsigned int index = 0, entries = 1; entries && !found; index++) {
		entries = 0;
		for (size_t i = 0; i < ports.gl_pathc && !found; i++) {
			char entry[PATH_MAX];

			text_format(entry, sizeof(entry), "%s/gid_attrs/ndevs/%u",
				    ports.gl_pathv[i], index);
			entries += access(entry, F_OK) == 0;
			found = strcmp(sysfs_read(line, "%s", entry), interface) == 0;
			if (found)
				text_copy(port, PATH_MAX, ports.gl_pathv[i]);
		}
	}
	globfree(&ports);
	return found;
}

bool verbs_find_adapter_port(const char *interface, char port[PATH_MAX])
{
	char line[SYSFS_LINE_SIZE];
	glob_t devices;
	bool found = sysfs_find(&devices, "/sys/class/net/%s/device/infiniband/*", interface);

	if (found)
		text_format(port, PATH_MAX, DEVICES "%s/ports/%ld", basename(devices.gl_pathv[0]),
			    1 + strtol(sysfs_read(line, "/sys/class/net/%s/dev_port", interface),
				       NULL, 10));
	globfree(&devices);
	return found;
}

/* A bond's active member, or else the first that @interface stands on. */
static bool find_lower(const char *interface, char lower[SYSFS_LINE_SIZE])
{
	glob_t links;

	if (*sysfs_read(lower, "/sys/class/net/%s/bonding/active_slave", interface))
		return true;
	if (sysfs_find(&links, "/sys/class/net/%s/lower_*", interface))
		text_copy(lower, SYSFS_LINE_SIZE, basename(links.gl_pathv[0]) + strlen("lower_"));
	globfree(&links);
	return *lower;
}

/*
 * RoCE's GIDs name the VLANs and bonds above a port. InfiniBand's name no interface, and iWARP's
 * only the physical one, above which the kernel takes a VLAN and nothing else.
 */
bool verbs_find_port(const char *interface, char port[PATH_MAX])
{
	char lower[SYSFS_LINE_SIZE], line[SYSFS_LINE_SIZE], lower_port[PATH_MAX];

	if (is_infiniband(interface))
		return verbs_find_adapter_port(interface, port) ||
		       (find_lower(interface, lower) && verbs_find_adapter_port(lower, port));
	if (find_port_by_gid(interface, port))
		return true;
	return !strcmp(sysfs_read(line, "/sys/class/net/%s/uevent", interface), "DEVTYPE=vlan") &&
	       find_lower(interface, lower) && find_port_by_gid(lower, lower_port) &&
	       strstr(sysfs_read(line, "%s/../../node_type", lower_port), "RNIC") &&
	       text_copy(port, PATH_MAX, lower_port);
}

const char *verbs_port_device(const char *port, char name[VERBS_NAME_SIZE])
{
	const char *start = port + strlen(DEVICES);

	text_format(name, VERBS_NAME_SIZE, "%.*s", (int)strcspn(start, "/"), start);
	return name;
}

bool verbs_route_device(const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
			char name[VERBS_NAME_SIZE])
{
	struct sockaddr_storage local;
	char interface[IF_NAMESIZE];
	char port[PATH_MAX];

	*name = '\0';
	if (!sysfs_find(NULL, DEVICES "*") || (!source && address_route_source(peer, &local)) ||
	    !address_find_interface(source ? source : &local, interface))
		return false;
	if (verbs_find_port(interface, port))
		verbs_port_device(port, name);
	else if (is_infiniband(interface))
		text_copy(name, VERBS_NAME_SIZE, interface);
	return *name;
}

int verbs_route_has_device(const struct sockaddr_storage *peer,
			   const struct sockaddr_storage *source, struct fault *fault)
{
	char name[VERBS_NAME_SIZE];

	if (!verbs_route_device(peer, source, name))
		return 0;

	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel)
		return verbs_host_fault(fault, errno);
	rdma_destroy_event_channel(channel);
	return 1;
}
