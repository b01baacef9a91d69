/* The provider on rdma-core: InfiniBand, RoCE and iWARP devices. */
#pragma once

#include <limits.h>

#include "base/loop.h"
#include "provider.h"

#define VERBS_NAME_SIZE 64
#define VERBS_SYSFS_CLASS "/sys/class/infiniband"

/* FAULT_HOST, naming the missing module or device, if this host cannot use verbs. */
int verbs_provider_new(struct loop *loop, struct provider **result, struct fault *fault);

/* Any thread; these may block briefly. */
unsigned int verbs_device_count(void);
/* The sysfs directory of the RDMA port under @interface, which may be a VLAN or a bond. */
bool verbs_find_port(const char *interface, char port[PATH_MAX]);
/* The same for a physical interface, though its port may be down or unfit for connections. */
bool verbs_find_adapter_port(const char *interface, char port[PATH_MAX]);
/* The device of such a directory. Returns @name. */
const char *verbs_port_device(const char *port, char name[VERBS_NAME_SIZE]);
/* The device that the route to @peer leaves by, or false and "". @source may be NULL. */
bool verbs_route_device(const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
			char name[VERBS_NAME_SIZE]);
/*
 * Whether the route to @peer leaves by an RDMA device: 1, 0, or a negative errno with FAULT_HOST
 * if it does but the device cannot be used, as when a module is missing. @source may be NULL.
 */
int verbs_route_has_device(const struct sockaddr_storage *peer,
			   const struct sockaddr_storage *source, struct fault *fault);
