/* What this host has for RDMA, and the words for what it lacks. */
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "internal.h"

#define CM_DEVICE "/dev/infiniband/rdma_cm"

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
	if (!sysfs_find(NULL, VERBS_SYSFS_CLASS "/*"))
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

int verbs_no_device_fault(struct fault *fault, const struct sockaddr_storage *address)
{
	struct sockaddr_storage source = *address;
	char interface[IF_NAMESIZE] = "INTERFACE";

	if (address_route_source(address, &source) == 0)
		address_find_interface(&source, interface);
	return fault_set(fault, FAULT_HOST,
			 "no RDMA device serves the route to this address; use the address of an "
			 "RDMA port, or add a software device with 'rdma link add rxe_%s type rxe "
			 "netdev %s'",
			 interface, interface);
}
