/* The layers between this host and a LUN's data, examined from the bottom up. */
#pragma once

#include <net/if.h>

#include "../command.h"

/* How packets would leave for the portal. */
struct route {
	struct fault fault; /* FAULT_NONE if there is a way */
	struct sockaddr_storage peer;
	struct sockaddr_storage source;
	char interface[IF_NAMESIZE];
	unsigned int mtu;
	char rdma_port[PATH_MAX]; /* its directory in sysfs, or empty if it has no device */
};

struct examination {
	struct attach_options options;
	bool has_portal;
	struct route route;
	bool needs_verbs;
	bool prints; /* each finding, as it is made */
	json_t *findings;
	const char *failed_layer;
	struct fault fault;
};

void finding_ok(struct examination *examination, const char *layer, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Something that may matter, but does not stop this attempt. */
void finding_note(struct examination *examination, const char *layer, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* The text is "cause; remedy". Returns a negative errno, which ends the examination. */
int finding_fail(struct examination *examination, const char *layer, enum fault_kind kind,
		 const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Sends nothing but a name lookup. */
void route_find(const struct target_options *target, struct route *route);
/* The MTU at the portal's end, from the segment size that its TCP offers, or 0 if unknown. */
unsigned int route_probe_peer_mtu(const struct route *route);
/* The device of a port's directory in sysfs. Returns @name. */
const char *rdma_port_device(const char *port, char name[NAME_MAX + 1]);

/* Each returns 0, or the result of finding_fail(). */
int examine_host(struct examination *examination);
int examine_ports(struct examination *examination);
int examine_route(struct examination *examination);
int examine_target(struct examination *examination, const struct invocation *invocation);
int examine_reads(struct examination *examination, struct disk *disk);
