/* Turns a portal into routes, off the worker, and a route into a datamover on the right provider.
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/bytes.h"
#include "engine_private.h"
#include "iser/initiator.h"
#include "iwarp/iwarp.h"
#include "tcp/initiator.h"
#include "verbs/verbs.h"

/* It has its own copy of all that it needs, as the pool may be gone before it is answered. */
struct pending_lookup {
	struct loop_message message;
	struct loop *home;
	_Atomic(struct dialer_lookup *) lookup; /* NULL once cancelled */
	struct portal portal;
	char sources[SOURCES_MAX][PORTAL_HOST_SIZE];
	unsigned int source_count;
	enum rdma_choice rdma;
	struct dialer_route routes[DIALER_ROUTES_MAX];
	unsigned int route_count;
	struct fault fault;
};

static struct engine_dialer *dialer_of(struct dialer *dialer)
{
	return container_of(dialer, struct engine_dialer, dialer);
}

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
	int has_device = pending->rdma == RDMA_VERBS;

	if (pending->rdma == RDMA_AUTO)
		has_device = verbs_route_has_device(
			&route->peer, route->has_source ? &route->source : NULL, &pending->fault);
	route->use_verbs = has_device > 0;
	return MIN(has_device, 0);
}

static void deliver(struct loop_message *message)
{
	struct pending_lookup *pending = container_of(message, struct pending_lookup, message);
	struct dialer_lookup *lookup = pending->lookup;

	if (lookup) {
		lookup->pending = NULL;
		lookup->done(lookup, pending->routes, pending->route_count,
			     pending->route_count ? NULL : &pending->fault);
	}
	free(pending);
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
	message->run = deliver;
	loop_post(pending->home, message);
}

static int resolve(struct dialer *base, struct dialer_lookup *lookup, struct fault *fault)
{
	struct engine_dialer *dialer = dialer_of(base);
	const struct target_options *options = dialer->options;
	struct pending_lookup *pending = calloc(1, sizeof(*pending));
	struct in_addr ipv4;
	bool is_address = strchr(lookup->portal.host, ':') || inet_aton(lookup->portal.host, &ipv4);

	if (!pending)
		return fault_out_of_memory(fault);
	pending->message.run = look_up;
	pending->home = worker_loop(dialer->home->worker);
	pending->lookup = lookup;
	pending->portal = lookup->portal;
	memcpy(pending->sources, options->sources, sizeof(pending->sources));
	pending->source_count = options->source_count;
	pending->rdma = options->iscsi.transport == TRANSPORT_TCP ? RDMA_SOFT : options->rdma;
	lookup->pending = pending;
	loop_post(worker_loop(is_address ? dialer->engine->address_resolver
					 : dialer->engine->name_resolver),
		  &pending->message);
	return 0;
}

static void cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	struct pending_lookup *pending = lookup->pending;

	pending->lookup = NULL;
	lookup->pending = NULL;
}

static int get_domain(struct engine_dialer *dialer, bool use_verbs, struct provider_domain **result,
		      struct fault *fault)
{
	static const struct iwarp_options defaults;
	struct loop *loop = worker_loop(dialer->home->worker);
	struct provider **provider = use_verbs ? &dialer->home->verbs : &dialer->home->soft;
	struct provider_domain **domain = use_verbs ? &dialer->verbs_domain : &dialer->soft_domain;
	int error = 0;

	if (!*provider)
		error = use_verbs ? verbs_provider_new(loop, provider, fault)
				  : iwarp_provider_new(loop, &defaults, provider, fault);
	if (!error && !*domain)
		error = (*provider)->ops->domain_new(*provider, dialer->memory,
						     dialer->memory_bytes, dialer->options->keys,
						     domain, fault);
	*result = *domain;
	return error;
}

static int open_datamover(struct dialer *base, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	struct engine_dialer *dialer = dialer_of(base);
	const struct sockaddr_storage *source = route->has_source ? &route->source : NULL;
	struct provider_domain *domain;

	if (transport == TRANSPORT_TCP)
		return tcp_datamover_open(config, worker_loop(dialer->home->worker), &route->peer,
					  source, datamover, fault);

	int error = get_domain(dialer, route->use_verbs, &domain, fault);

	return error ? error
		     : iser_datamover_open(config, domain, &route->peer, source, datamover, fault);
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	arc4random_buf(bytes, length);
}

void engine_dialer_init(struct engine_dialer *dialer, struct engine *engine,
			struct engine_worker *home, const struct target_options *options)
{
	static const struct dialer_ops ops = {
		.resolve = resolve,
		.cancel = cancel,
		.open = open_datamover,
		.random = fill_random,
	};

	*dialer = (struct engine_dialer){
		.dialer.ops = &ops,
		.engine = engine,
		.home = home,
		.options = options,
	};
}

void engine_dialer_fini(struct engine_dialer *dialer)
{
	if (dialer->verbs_domain)
		dialer->home->verbs->ops->domain_free(dialer->verbs_domain);
	if (dialer->soft_domain)
		dialer->home->soft->ops->domain_free(dialer->soft_domain);
}
