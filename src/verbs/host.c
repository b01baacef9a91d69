/* What this host has for RDMA, and the words for what it lacks. */
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address.h"
#include "base/text.h"
#include "internal.h"

#define CM_DEVICE "/dev/infiniband/rdma_cm"

static bool has_match(const char *pattern)
{
	glob_t found;
	bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;

	globfree(&found);
	return any;
}

unsigned int verbs_device_count(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices)
		return 0;
	ibv_free_device_list(devices);
	return (unsigned int)count;
}

int verbs_host_fault(struct fault *fault, int error)
{
	if (!has_match("/sys/class/infiniband/*"))
		return fault_set(
			fault, FAULT_HOST,
			"this host has no RDMA device; load the adapter's driver, add a "
			"software one with 'rdma link add rxe0 type rxe netdev INTERFACE', "
			"or use --rdma soft with an iWARP target");
	if (access("/sys/class/misc/rdma_cm", F_OK))
		return fault_set(
			fault, FAULT_HOST,
			"the kernel module rdma_ucm is not loaded; run 'modprobe rdma_ucm'");
	if (access(CM_DEVICE, R_OK | W_OK))
		return fault_set(fault, FAULT_HOST,
				 "cannot use " CM_DEVICE ": %s; give this user or container the "
				 "devices under /dev/infiniband",
				 strerror(errno));
	if (verbs_device_count() == 0)
		return fault_set(fault, FAULT_HOST,
				 "no RDMA device can be used from a program; run 'modprobe "
				 "ib_uverbs' and install ibverbs-providers");
	return fault_set(
		fault, FAULT_HOST,
		"cannot open the RDMA connection manager: %s; check the limit on open files",
		strerror(error));
}

int verbs_resource_fault(struct fault *fault, const struct verbs_device *device, const char *what,
			 int error)
{
	struct rlimit limit;

	fault_set(fault, FAULT_HOST, "%s cannot provide %s: %s; ", device->name, what,
		  strerror(error));
	if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
	    limit.rlim_cur != RLIM_INFINITY)
		return fault_append(fault,
				    "the locked-memory limit is %ju KiB: raise it with 'ulimit -l' "
				    "or LimitMEMLOCK",
				    (uintmax_t)(limit.rlim_cur / KIB));
	return fault_append(fault, "use fewer connections or a smaller queue depth, and see the "
				   "kernel's log");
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

struct interface {
	char name[IF_NAMESIZE];
	bool is_infiniband;
};

/* Leaves @interface as it is if none has @address. */
static void find_interface(const struct sockaddr_storage *address, struct interface *interface)
{
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (is_same_host(entry->ifa_addr, address)) {
			text_copy(interface->name, sizeof(interface->name), entry->ifa_name);
			interface->name[strcspn(interface->name, ":")] = '\0'; /* an alias */
		}
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (entry->ifa_addr && entry->ifa_addr->sa_family == AF_PACKET &&
		    strcmp(entry->ifa_name, interface->name) == 0)
			interface->is_infiniband =
				((const struct sockaddr_ll *)entry->ifa_addr)->sll_hatype ==
				ARPHRD_INFINIBAND;
	freeifaddrs(all);
}

int verbs_no_device_fault(struct fault *fault, const struct sockaddr_storage *address)
{
	struct sockaddr_storage source = *address;
	struct interface interface = { .name = "INTERFACE" };

	if (address_route_source(address, &source) == 0)
		find_interface(&source, &interface);
	return fault_set(fault, FAULT_HOST,
			 "no RDMA device serves the route to this address; use the address of an "
			 "RDMA port, or add a software device with 'rdma link add rxe_%s type rxe "
			 "netdev %s'",
			 interface.name, interface.name);
}

static bool file_holds_line(const char *path, const char *expected)
{
	char line[IF_NAMESIZE + 1] = "";
	FILE *file = fopen(path, "re");

	if (!file)
		return false;

	bool has_line = fgets(line, sizeof(line), file);

	fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return has_line && strcmp(line, expected) == 0;
}

/* A RoCE or iWARP port's table of addresses names each interface on it, VLANs and bonds too. */
static bool interface_has_device(const char *name)
{
	glob_t entries;
	bool found = false;

	if (glob("/sys/class/infiniband/*/ports/*/gid_attrs/ndevs", GLOB_NOSORT, NULL, &entries))
		return false;
	for (unsigned int index = 0, ports = 1; ports && !found; index++) {
		ports = 0;
		for (size_t port = 0; port < entries.gl_pathc && !found; port++) {
			char path[PATH_MAX];

			text_format(path, sizeof(path), "%s/%u", entries.gl_pathv[port], index);
			ports += access(path, F_OK) == 0;
			found = file_holds_line(path, name);
		}
	}
	globfree(&entries);
	return found;
}

/* From sysfs, since asking librdmacm would leave the device open for the life of the process. */
int verbs_route_has_device(const struct sockaddr_storage *peer,
			   const struct sockaddr_storage *source, struct fault *fault)
{
	struct sockaddr_storage local;
	struct interface interface = { 0 };

	if (!has_match("/sys/class/infiniband/*") ||
	    (!source && address_route_source(peer, &local)))
		return 0;
	find_interface(source ? source : &local, &interface);
	if (!interface.name[0] ||
	    !(interface.is_infiniband || interface_has_device(interface.name)))
		return 0;

	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel)
		return verbs_host_fault(fault, errno);
	rdma_destroy_event_channel(channel);
	return 1;
}
