/* The layers between this host and a LUN's data, examined from the bottom up. */
#pragma once

#include <net/if.h>

#include "../command.h"
#include "verbs/verbs.h"

/* How packets would leave for the portal. */
struct route {
	struct fault fault; /* FAULT_NONE if there is a way */
	struct sockaddr_storage peer;
	struct sockaddr_storage source;
	char interface[IF_NAMESIZE];
	unsigned int mtu;
	char rdma_port[PATH_MAX]; /* its directory in sysfs, or empty if it has no device */
};

struct diagnosis {
	struct attach_options options;
	bool has_portal;
	struct route route;
	json_t *running; /* the daemon's report of the volume, if it is attached */
	bool needs_verbs;
	bool lacks_module;
	bool prints; /* each finding, as it is made */
	json_t *findings;
	const char *failed_layer;
	struct fault fault;
};

void finding_ok(struct diagnosis *diagnosis, const char *layer, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Something that may matter, but does not stop this attempt. */
void finding_note(struct diagnosis *diagnosis, const char *layer, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* The text is "cause; remedy". Returns a negative errno, which ends the diagnosis. */
int finding_fail(struct diagnosis *diagnosis, const char *layer, enum fault_kind kind,
		 const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Sends nothing but a name lookup. */
void route_find(const struct target_options *target, struct route *route);
/* The MTU at the portal's end, from the segment size that its TCP offers, or 0 if unknown. */
unsigned int route_probe_peer_mtu(const struct route *route);

/* If the daemon has a volume called @text, takes the options that it is using, and returns true. */
bool running_find(struct diagnosis *diagnosis, const struct directories *directories,
		  const char *text);
/* What differs from the files. */
void running_describe(struct diagnosis *diagnosis);

/* Each returns 0, or the result of finding_fail(). */
int diagnose_host(struct diagnosis *diagnosis);
int diagnose_ports(struct diagnosis *diagnosis);
int diagnose_route(struct diagnosis *diagnosis);
int diagnose_target(struct diagnosis *diagnosis, const struct invocation *invocation);
int diagnose_reads(struct diagnosis *diagnosis, struct volume *volume);
int diagnose_running(struct diagnosis *diagnosis);
