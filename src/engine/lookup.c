/* Turns a portal into routes, off the worker. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/bytes.h"
#include "engine_private.h"
#include "verbs/verbs.h"

/* It has its own copy of all that it needs, as the pool may be gone before it is answered. */
struct pending_lookup {
	struct loop_message message;
	struct loop *home;
	_Atomic(struct dialer_lookup *) lookup; /* NULL once cancelled */
	struct engine_dialer *dialer;		/* for its worker, until then */
	struct portal portal;
	char sources[SOURCES_MAX][PORTAL_HOST_SIZE];
	unsigned int source_count;
	enum rdma_choice rdma;
	bool counts_devices;
	struct dialer_route routes[DIALER_ROUTES_MAX];
	unsigned int route_count;
	struct fault fault;
};

static const uint8_t *host_bytes(const struct sockaddr_storage *address, size_t *length)
{
	*length = address->ss_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	if (address->ss_family == AF_INET)
		return (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
	return ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
}

/* One more than the leading bits that the two share, or 0 if their families differ. */
static size_t nearness(const struct sockaddr_storage *a, const struct sockaddr_storage *b)
{
	size_t length, bits = 0;

	if (a->ss_family != b->ss_family)
		return 0;

	const uint8_t *left = host_bytes(a, &length);
	const uint8_t *right = host_bytes(b, &length);

	while (bits < 8 * length && !((left[bits / 8] ^ right[bits / 8]) & 0x80 >> bits % 8))
		bits++;
	return bits + 1;
}

static int choose_source(struct pending_lookup *pending, struct dialer_route *route)
{
	size_t best = 0;

	for (unsigned int i = 0; i < pending->source_count; i++) {
		struct sockaddr_storage source;
		int found = address_resolve(pending->sources[i], 0, &source, 1, &pending->fault);

		if (found < 0)
			return found;
		if (nearness(&source, &route->peer) > best) {
			best = nearness(&source, &route->peer);
			route->source = source;
			route->has_source = true;
		}
	}
	if (pending->source_count && !route->has_source)
		return fault_set(
			&pending->fault, FAULT_USAGE,
			"no --source is of this portal's address family; add one, or give none");
	return 0;
}

static int choose_provider(struct pending_lookup *pending, struct dialer_route *route)
{
	const struct sockaddr_storage *source = route->has_source ? &route->source : NULL;
	int has_device = pending->rdma == RDMA_VERBS;

	if (pending->rdma == RDMA_AUTO)
		has_device = verbs_route_has_device(&route->peer, source, &pending->fault);
	route->use_verbs = has_device > 0;
	if (route->use_verbs && pending->counts_devices)
		verbs_route_device(&route->peer, source, route->device);
	return MIN(has_device, 0);
}

static bool is_address(const struct portal *portal)
{
	struct in_addr ipv4;

	return strchr(portal->host, ':') || inet_aton(portal->host, &ipv4);
}

bool engine_portal_device(const struct target_options *options, const struct portal *portal,
			  char device[VERBS_NAME_SIZE])
{
	struct pending_lookup pending = { .source_count = options->source_count };
	struct dialer_route route = { 0 };

	if (!is_address(portal))
		return false;
	memcpy(pending.sources, options->sources, sizeof(pending.sources));
	return address_resolve(portal->host, portal->port, &route.peer, 1, &pending.fault) > 0 &&
	       !choose_source(&pending, &route) &&
	       verbs_route_device(&route.peer, route.has_source ? &route.source : NULL, device);
}

bool engine_portals_locality(const struct target_options *options, struct locality *locality)
{
	for (unsigned int i = 0; i < options->portal_count; i++) {
		char device[VERBS_NAME_SIZE];
		struct locality found;

		if (!engine_portal_device(options, &options->portals[i], device) ||
		    !locality_read(VERBS_SYSFS_CLASS, device, &found) ||
		    (i > 0 && found.node != locality->node))
			return false;
		*locality = found;
	}
	return options->portal_count;
}

static bool leads_to_a_device(const struct pending_lookup *pending)
{
	for (unsigned int i = 0; i < pending->route_count; i++)
		if (pending->routes[i].use_verbs)
			return true;
	return false;
}

static void go_home(struct loop_message *message);

static void deliver(struct loop_message *message)
{
	struct pending_lookup *pending = container_of(message, struct pending_lookup, message);
	struct dialer_lookup *lookup = pending->lookup;

	if (lookup && leads_to_a_device(pending) &&
	    !residency_keep_pages(pending->dialer->residency)) {
		message->run = go_home;
		loop_post(worker_loop(pending->dialer->engine->pager), message);
		return;
	}
	if (lookup) {
		lookup->pending = NULL;
		lookup->done(lookup, pending->routes, pending->route_count,
			     pending->route_count ? NULL : &pending->fault);
	}
	free(pending);
}

static void go_home(struct loop_message *message)
{
	message->run = deliver;
	loop_post(container_of(message, struct pending_lookup, message)->home, message);
}

static void look_up(struct loop_message *message)
{
	struct pending_lookup *pending = container_of(message, struct pending_lookup, message);
	struct sockaddr_storage peers[DIALER_ROUTES_MAX];
	int count = pending->lookup ? address_resolve(pending->portal.host, pending->portal.port,
						      peers, DIALER_ROUTES_MAX, &pending->fault)
				    : 0;

	for (int i = 0; i < count; i++) {
		struct dialer_route route = { .peer = peers[i] };

		if (!choose_source(pending, &route) && !choose_provider(pending, &route))
			pending->routes[pending->route_count++] = route;
	}
	go_home(message);
}

int lookup_start(struct dialer *base, struct dialer_lookup *lookup, struct fault *fault)
{
	struct engine_dialer *dialer = dialer_of(base);
	const struct target_options *options = dialer->options;
	struct pending_lookup *pending = calloc(1, sizeof(*pending));

	if (!pending)
		return fault_out_of_memory(fault);
	pending->message.run = look_up;
	pending->home = worker_loop(dialer->home->worker);
	pending->lookup = lookup;
	pending->dialer = dialer;
	pending->portal = lookup->portal;
	memcpy(pending->sources, options->sources, sizeof(pending->sources));
	pending->source_count = options->source_count;
	pending->rdma = options->iscsi.transport == TRANSPORT_TCP ? RDMA_SOFT : options->rdma;
	pending->counts_devices = dialer->plan && dialer->plan->counted_devices;
	lookup->pending = pending;
	loop_post(worker_loop(is_address(&lookup->portal) ? dialer->engine->address_resolver
							  : dialer->engine->name_resolver),
		  &pending->message);
	return 0;
}

void lookup_cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	struct pending_lookup *pending = lookup->pending;

	pending->lookup = NULL;
	lookup->pending = NULL;
}
