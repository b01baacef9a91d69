/* What an engine's volumes share, and discovery sessions. */
#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "engine_private.h"

#define DISCOVERY_TIMEOUT_MS 6000
/* A portal that has TCP answers at once, and the first attempt may have used most of the time. */
#define TCP_FALLBACK_TIMEOUT_MS 3000

struct shared_activity {
	struct disk_activity activity;
	char key[DIGEST_TEXT_SIZE];
	unsigned int volumes;
	struct list node;
};

struct discovery_call {
	struct engine_dialer dialer;
	struct connection_config config;
	struct worker_job *job;
	struct discovery_result result;
	struct fault fault;
};

static bool copy_directory(const char **copy, const char *directory)
{
	*copy = directory ? strdup(directory) : NULL;
	return *copy || !directory;
}

int engine_new(const struct engine_config *config, struct engine **result, struct fault *fault)
{
	struct engine *engine = calloc(1, sizeof(*engine));

	if (!engine)
		return fault_out_of_memory(fault);
	pthread_mutex_init(&engine->lock, NULL);
	pthread_mutex_init(&engine->sessions_lock, NULL);
	list_init(&engine->targets);
	list_init(&engine->activities);
	if (config)
		engine->config = *config;
	engine->config.state_directory = engine->config.runtime_directory = NULL;

	int error = workers_init(engine, fault);

	if (!error && config &&
	    (!copy_directory(&engine->config.state_directory, config->state_directory) ||
	     !copy_directory(&engine->config.runtime_directory, config->runtime_directory)))
		error = fault_out_of_memory(fault);
	if (error) {
		engine_free(engine);
		return error;
	}
	*result = engine;
	return 0;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	assert(list_is_empty(&engine->targets) && list_is_empty(&engine->activities));
	workers_fini(engine);
	pthread_mutex_destroy(&engine->lock);
	pthread_mutex_destroy(&engine->sessions_lock);
	free((char *)engine->config.state_directory);
	free((char *)engine->config.runtime_directory);
	free(engine);
}

const struct engine_config *engine_config(const struct engine *engine)
{
	return &engine->config;
}

struct disk_activity *engine_activity_get(struct engine *engine, const char *key)
{
	struct shared_activity *found = NULL;

	pthread_mutex_lock(&engine->lock);
	list_for_each(node, &engine->activities)
		if (!strcmp(container_of(node, struct shared_activity, node)->key, key))
			found = container_of(node, struct shared_activity, node);
	if (!found && (found = calloc(1, sizeof(*found)))) {
		text_copy(found->key, sizeof(found->key), key);
		list_append(&engine->activities, &found->node);
	}
	if (found)
		found->volumes++;
	pthread_mutex_unlock(&engine->lock);
	return found ? &found->activity : NULL;
}

void engine_activity_put(struct engine *engine, struct disk_activity *activity)
{
	struct shared_activity *shared = container_of(activity, struct shared_activity, activity);

	pthread_mutex_lock(&engine->lock);
	if (--shared->volumes == 0) {
		list_remove(&shared->node);
		free(shared);
	}
	pthread_mutex_unlock(&engine->lock);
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

static void finish_job(void *job)
{
	worker_job_finish(job);
}

static void end_discovery(struct worker_job *job, void *dialer)
{
	engine_dialer_fini(dialer, finish_job, job);
}

int engine_discover_at(struct engine *engine, const struct target_options *options,
		       const struct portal *portal, uint32_t timeout_ms,
		       struct discovery_result *result, struct fault *fault)
{
	struct iscsi_settings settings = options->iscsi;
	struct discovery_call call = { 0 };
	struct engine_worker *home;
	char text[PORTAL_TEXT_SIZE];
	int error = workers_get(engine, &engine->anywhere, 0, 0, &home, fault);

	if (error)
		return error;
	*settings.target_name = '\0';
	engine_dialer_init(&call.dialer, engine, home, options);
	call.dialer.patience_ms = options->ping_interval_ms ? options->ping_timeout_ms : 0;
	call.config = (struct connection_config){
		.scheduler = loop_scheduler(worker_loop(home->worker)),
		.dialer = &call.dialer.dialer,
		.settings = &settings,
		.portal = *portal,
		.connect_timeout_ms = timeout_ms,
		.login_timeout_ms = timeout_ms,
		.command_timeout_ms = timeout_ms,
	};
	random_fill(call.config.isid, sizeof(call.config.isid));
	call.config.isid[0] = ISID_RANDOM_FORMAT;
	worker_await(home->worker, start_discovery, &call);
	worker_await(home->worker, end_discovery, &call.dialer);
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
		char portal[PORTAL_TEXT_SIZE];

		/* A login to its targets will give the cause in full. */
		log_warning(
			NULL,
			"discovery worked only over TCP; if the portal has no iSER, use iscsi://%s",
			portal_format(&options->portals[0], portal));
		log_debug(NULL, "discovery over iSER: %s", fault->text);
		error = 0;
	}
	explicit_bzero(&over_tcp, sizeof(over_tcp));
	return error;
}
