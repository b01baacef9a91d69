/* The engine's workers, and discovery sessions on them. */
#include <sched.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "engine_private.h"

#define DISCOVERY_TIMEOUT_MS 6000
/* A portal that has TCP answers at once, and the first attempt may have used most of the time. */
#define TCP_FALLBACK_TIMEOUT_MS 3000

struct discovery_call {
	struct engine_dialer dialer;
	struct connection_config config;
	struct worker_job *job;
	struct discovery_result result;
	struct fault fault;
};

static int start_worker(const char *name, struct worker **worker, struct fault *fault)
{
	int error = worker_new(name, worker);

	if (error)
		return fault_set(fault, FAULT_HOST,
				 "cannot start a thread: %s; raise this process's limits",
				 strerror(-error));
	return 0;
}

int engine_new(const char *state_directory, struct engine **result, struct fault *fault)
{
	struct engine *engine = calloc(1, sizeof(*engine));
	cpu_set_t cpus;
	int error = 0;

	if (!engine)
		return fault_out_of_memory(fault);
	pthread_mutex_init(&engine->lock, NULL);
	pthread_mutex_init(&engine->records_lock, NULL);
	list_init(&engine->targets);
	list_init(&engine->disks);
	engine->worker_limit = sched_getaffinity(0, sizeof(cpus), &cpus)
				       ? QUEUES_MAX
				       : (unsigned int)MIN(CPU_COUNT(&cpus), QUEUES_MAX);
	engine->state_directory = state_directory ? strdup(state_directory) : NULL;
	if (state_directory && !engine->state_directory)
		error = fault_out_of_memory(fault);
	if (!error)
		error = start_worker("routes", &engine->address_resolver, fault);
	if (!error)
		error = start_worker("names", &engine->name_resolver, fault);
	if (error) {
		engine_free(engine);
		return error;
	}
	*result = engine;
	return 0;
}

static void free_providers(void *argument)
{
	struct engine_worker *worker = argument;

	if (worker->verbs)
		worker->verbs->ops->free(worker->verbs);
	if (worker->soft)
		worker->soft->ops->free(worker->soft);
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	/* These first: their last answers go to the workers, which free them. */
	worker_free(engine->address_resolver);
	worker_free(engine->name_resolver);
	for (unsigned int i = 0; i < QUEUES_MAX; i++) {
		if (!engine->workers[i].worker)
			continue;
		worker_call(engine->workers[i].worker, free_providers, &engine->workers[i]);
		worker_free(engine->workers[i].worker);
	}
	pthread_mutex_destroy(&engine->lock);
	pthread_mutex_destroy(&engine->records_lock);
	free(engine->state_directory);
	free(engine);
}

int engine_get_worker(struct engine *engine, unsigned int number, struct engine_worker **result,
		      struct fault *fault)
{
	struct engine_worker *worker = &engine->workers[number % engine->worker_limit];
	char name[16];

	text_format(name, sizeof(name), "worker-%u", number % engine->worker_limit);
	pthread_mutex_lock(&engine->lock);

	int error = worker->worker ? 0 : start_worker(name, &worker->worker, fault);

	pthread_mutex_unlock(&engine->lock);
	*result = worker;
	return error;
}

static void on_discovered(void *context, struct discovery_result result, const struct fault *fault)
{
	struct discovery_call *call = context;

	call->result = result;
	if (fault)
		call->fault = *fault;
	worker_job_finish(call->job);
}

static void start_discovery(struct worker_job *job, void *argument)
{
	struct discovery_call *call = argument;

	call->job = job;
	if (discovery_start(&call->config, on_discovered, call, &call->fault))
		worker_job_finish(job);
}

static void end_discovery(void *dialer)
{
	engine_dialer_fini(dialer);
}

int engine_discover_at(struct engine *engine, const struct target_options *options,
		       const struct portal *portal, uint32_t timeout_ms,
		       struct discovery_result *result, struct fault *fault)
{
	struct iscsi_settings settings = options->iscsi;
	struct discovery_call call = { 0 };
	struct engine_worker *home;
	char text[PORTAL_TEXT_SIZE];
	int error = engine_get_worker(engine, 0, &home, fault);

	if (error)
		return error;
	*settings.target_name = '\0';
	engine_dialer_init(&call.dialer, engine, home, options);
	call.config = (struct connection_config){
		.scheduler = loop_scheduler(worker_loop(home->worker)),
		.dialer = &call.dialer.dialer,
		.settings = &settings,
		.portal = *portal,
		.connect_timeout_ms = timeout_ms,
		.login_timeout_ms = timeout_ms,
		.command_timeout_ms = timeout_ms,
	};
	arc4random_buf(call.config.isid, sizeof(call.config.isid));
	call.config.isid[0] = ISID_RANDOM_FORMAT;
	worker_await(home->worker, start_discovery, &call);
	worker_call(home->worker, end_discovery, &call.dialer);
	explicit_bzero(&settings, sizeof(settings));
	if (call.fault.kind) {
		fault_copy(fault, &call.fault);
		return fault_prefix(fault, "%s", portal_format(portal, text));
	}
	*result = call.result;
	return 0;
}

int engine_discover(struct engine *engine, const struct target_options *options,
		    struct discovery_result *result, struct fault *fault)
{
	int error = engine_discover_at(engine, options, &options->portals[0], DISCOVERY_TIMEOUT_MS,
				       result, fault);

	if (!error || options->iscsi.transport == TRANSPORT_TCP ||
	    fault->kind == FAULT_AUTHENTICATION)
		return error;

	struct target_options over_tcp = *options;
	struct fault tcp_fault;

	over_tcp.iscsi.transport = TRANSPORT_TCP;
	if (!engine_discover_at(engine, &over_tcp, &options->portals[0], TCP_FALLBACK_TIMEOUT_MS,
				result, &tcp_fault)) {
		log_warning(NULL, "discovery worked only over TCP; over iSER: %s", fault->text);
		error = 0;
	}
	explicit_bzero(&over_tcp, sizeof(over_tcp));
	return error;
}
