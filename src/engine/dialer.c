/* Turns a route into a datamover on the right provider. */
#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "engine_private.h"
#include "iser/initiator.h"
#include "iwarp/iwarp.h"
#include "tcp/initiator.h"
#include "verbs/verbs.h"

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
						     dialer->plan ? dialer->plan->memory_bytes : 0,
						     dialer->options->keys, domain, fault);
	if (error)
		return error;
	(*domain)->traffic = dialer->options->traffic;
	(*domain)->patience_ms = dialer->patience_ms;
	*result = *domain;
	return 0;
}

static int open_datamover(struct dialer *base, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	struct engine_dialer *dialer = dialer_of(base);
	const struct sockaddr_storage *source = route->has_source ? &route->source : NULL;
	struct provider_domain *domain = NULL;
	struct datamover_config over_tcp = *config;

	over_tcp.tos = (uint8_t)dialer->options->traffic.tos;
	if (transport == TRANSPORT_TCP)
		return tcp_datamover_open(&over_tcp, worker_loop(dialer->home->worker),
					  &route->peer, source, datamover, fault);

	int error = *route->device
			    ? memory_use_device(dialer->engine, dialer->plan, route->device, fault)
			    : 0;

	if (!error)
		error = get_domain(dialer, route->use_verbs, &domain, fault);
	return error ? error
		     : iser_datamover_open(config, domain, &route->peer, source, datamover, fault);
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	random_fill(bytes, length);
}

static bool charge(struct engine_dialer *dialer, struct memory_loan *loan)
{
	struct engine *engine = dialer->engine;
	const struct memory_plan *plan = dialer->plan;
	size_t bytes = loan->bytes * plan->counted_devices;

	pthread_mutex_lock(&engine->lock);

	/* A quarter is left, or a lost connection might have no room to come back. */
	bool fits =
		bytes <= (plan->limit_bytes - MIN(engine->pinned_bytes, plan->limit_bytes)) / 4 * 3;

	loan->charged_bytes = fits ? bytes : 0;
	engine->pinned_bytes += loan->charged_bytes;
	pthread_mutex_unlock(&engine->lock);
	if (!fits)
		log_warning(loan->name,
			    "the client's data is copied, since its %zu MiB do not fit the "
			    "locked-memory limit; raise that with `ulimit -l unlimited` or "
			    "LimitMEMLOCK=infinity",
			    (size_t)(loan->bytes / MIB));
	return fits;
}

static void lend(struct dialer *base, struct memory_loan *loan)
{
	struct engine_dialer *dialer = dialer_of(base);
	bool is_safe = loan->is_trusted || dialer->options->keys == KEYS_WINDOW;

	if (dialer->verbs_domain && is_safe && charge(dialer, loan))
		dialer->home->verbs->ops->lend(dialer->verbs_domain, loan);
	else
		loan->settled(loan);
}

static void reclaim(struct dialer *base, struct memory_loan *loan)
{
	struct engine_dialer *dialer = dialer_of(base);

	if (!list_is_linked(&loan->node)) {
		loan->settled(loan);
		return;
	}
	pthread_mutex_lock(&dialer->engine->lock);
	dialer->engine->pinned_bytes -= loan->charged_bytes;
	pthread_mutex_unlock(&dialer->engine->lock);
	dialer->home->verbs->ops->reclaim(dialer->verbs_domain, loan);
}

void engine_dialer_init(struct engine_dialer *dialer, struct engine *engine,
			struct engine_worker *home, const struct target_options *options)
{
	static const struct dialer_ops ops = {
		.resolve = lookup_start,
		.cancel = lookup_cancel,
		.open = open_datamover,
		.random = fill_random,
		.lend = lend,
		.reclaim = reclaim,
	};

	*dialer = (struct engine_dialer){
		.dialer.ops = &ops,
		.engine = engine,
		.home = home,
		.options = options,
	};
}

void engine_dialer_fini(struct engine_dialer *dialer, void (*done)(void *context), void *context)
{
	if (dialer->soft_domain)
		dialer->home->soft->ops->domain_free(dialer->soft_domain);
	if (dialer->verbs_domain)
		dialer->home->verbs->ops->domain_free_then(dialer->verbs_domain, done, context);
	else
		done(context);
}
