/* The provider on rdma-core: InfiniBand, RoCE and iWARP devices. */
#pragma once

#include <limits.h>

#include "base/loop.h"
#include "provider.h"

/* FAULT_HOST, naming the missing module or device, if this host cannot use verbs. */
int verbs_provider_new(struct loop *loop, struct provider **result, struct fault *fault);

/* Any thread; these may block briefly. */
unsigned int verbs_device_count(void);
/* The sysfs directory of the RoCE or iWARP port under @interface, which may be a VLAN or a bond. */
bool verbs_find_port(const char *interface, char port[PATH_MAX]);
/*
 * Whether the route to @peer leaves by an RDMA device: 1, 0, or a negative errno with FAULT_HOST
 * if it does but the device cannot be used, as when a module is missing. @source may be NULL.
 */
int verbs_route_has_device(const struct sockaddr_storage *peer,
			   const struct sockaddr_storage *source, struct fault *fault);
