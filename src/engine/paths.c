/* Following the list of portals that a target reports. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/bytes.h"
#include "base/log.h"
#include "engine_private.h"
#include "values/known_targets.h"

#define ASKING_TIMEOUT_MS 2000
/* Between two tries, in which a refusal has the secret files read again. */
#define REFUSED_PAUSE_US 100000
/* For all names together. A name server that has used it up costs each further one a moment. */
#define NAMES_TIMEOUT_MS 1000
#define LATE_NAME_TIMEOUT_MS 50U

struct survey {
	struct pool *pool;
	struct path_status paths[PATHS_MAX];
	unsigned int count;
};

struct name_call {
	struct engine_pool *pool;
	struct dialer_lookup lookup;
	struct worker_job *job;
	struct timer timer;
	uint64_t deadline_ns;
	struct dialer_route routes[DIALER_ROUTES_MAX];
	unsigned int count;
	struct fault fault;
};

/* The named portals as addresses, so that one is not added again under its other spelling. */
struct named_addresses {
	struct dialer_route routes[PATHS_MAX][DIALER_ROUTES_MAX];
	unsigned int counts[PATHS_MAX];
};

static void on_resolved(struct dialer_lookup *lookup, const struct dialer_route *routes,
			unsigned int count, const struct fault *fault)
{
	struct name_call *call = container_of(lookup, struct name_call, lookup);

	timer_stop(&call->timer);
	if (fault)
		call->fault = *fault;
	for (; !fault && call->count < count; call->count++)
		call->routes[call->count] = routes[call->count];
	worker_job_finish(call->job);
}

static void on_name_timeout(struct timer *timer)
{
	struct name_call *call = container_of(timer, struct name_call, timer);
	struct dialer *dialer = &call->pool->dialer.dialer;

	dialer->ops->cancel(dialer, &call->lookup);
	fault_set(&call->fault, FAULT_UNREACHABLE, "the name server did not answer in time");
	worker_job_finish(call->job);
}

static void start_resolving(struct worker_job *job, void *argument)
{
	struct name_call *call = argument;
	struct dialer *dialer = &call->pool->dialer.dialer;
	struct scheduler *scheduler = pool_scheduler(call->pool->pool);
	uint64_t left_ms = scheduler_ms_until(scheduler, call->deadline_ns);

	call->job = job;
	call->lookup.done = on_resolved;
	call->timer.expired = on_name_timeout;
	if (dialer->ops->resolve(dialer, &call->lookup, &call->fault))
		worker_job_finish(job);
	else
		timer_start(scheduler, &call->timer, MAX(left_ms, LATE_NAME_TIMEOUT_MS));
}

/* Returns how many routes it found. */
static unsigned int resolve(struct name_call *call, const struct portal *portal)
{
	call->lookup.portal = *portal;
	call->count = 0;
	worker_await(engine_pool_worker(call->pool), start_resolving, call);
	return call->count;
}

static void take_survey(void *argument)
{
	struct survey *survey = argument;

	survey->count = pool_path_count(survey->pool);
	for (unsigned int i = 0; i < survey->count; i++)
		pool_get_path(survey->pool, i, &survey->paths[i]);
}

/* A named one goes first, as a slot with this very address may be one that nobody uses. */
static int find_path(const struct session_set *sessions, const struct named_addresses *named,
		     const struct portal *portal, const struct sockaddr_storage *address)
{
	for (unsigned int i = 0; i < sessions->path_count; i++)
		for (unsigned int n = 0; n < named->counts[i]; n++)
			if (!memcmp(&named->routes[i][n].peer, address, address_length(address)))
				return (int)i;
	for (unsigned int i = 0; i < sessions->path_count; i++)
		if (portal_equal(&sessions->portals[i], portal))
			return (int)i;
	return -1;
}

/* Returns the path that it is, as a bit, or none. */
static uint8_t add_portal(struct engine_target *target, const struct named_addresses *named,
			  bool asked_loopback, const struct portal *portal,
			  const struct sockaddr_storage *address, uint8_t taken)
{
	struct session_set *sessions = &target->slots.sessions;
	int slot = find_path(sessions, named, portal, address);
	char text[PORTAL_TEXT_SIZE];

	portal_format(portal, text);
	/* Through a tunnel the target's addresses, and its loopback, mean other hosts. */
	if (slot < 0 && address_is_loopback(address) != asked_loopback) {
		log_info(text,
			 "not used as a path: only one of it and the portal given is loopback");
		return 0;
	}
	if (slot < 0)
		slot = slots_find_or_add(target, portal, taken);
	if (slot < 0) {
		log_info(text, "not used as a path: there are %d already", PATHS_MAX);
		return 0;
	}
	if (*sessions->portals[slot].alias.target_name)
		return 0;
	if (sessions->portals[slot].group_tag == PORTAL_GROUP_UNKNOWN)
		sessions->portals[slot].group_tag = portal->group_tag;
	return PATH_BIT(slot);
}

static void take_portals(struct engine_target *target, unsigned int asked,
			 const struct discovered_target *found)
{
	struct name_call call = { .pool = target->pools,
				  .deadline_ns = monotonic_ns() + NAMES_TIMEOUT_MS * NS_PER_MS };
	struct named_addresses named = { 0 };
	uint8_t named_paths = slots_named(target), listed = 0;
	/* A target that listens on every address may list only the one that it is asked at. */
	bool is_whole = found->portal_count > (named_paths & PATH_BIT(asked) ? 0U : 1U);
	char text[PORTAL_TEXT_SIZE];

	for_each_link(path, named_paths | PATH_BIT(asked)) {
		named.counts[path] = resolve(&call, &target->slots.sessions.portals[path]);
		memcpy(named.routes[path], call.routes, sizeof(call.routes));
	}
	if (!named.counts[asked])
		return;
	for (unsigned int i = 0; i < found->portal_count; i++) {
		if (resolve(&call, &found->portals[i])) {
			listed |= add_portal(target, &named,
					     address_is_loopback(&named.routes[asked][0].peer),
					     &found->portals[i], &call.routes[0].peer, listed);
			continue;
		}
		is_whole = false;
		log_info(portal_format(&found->portals[i], text), "not used as a path: %s",
			 call.fault.text);
	}
	target->slots.sessions.retired_paths &= (uint8_t)~listed;
	target->slots.reported_paths = is_whole ? listed : listed | target->slots.reported_paths;
}

/* Sessions outlast a change of secret, so the last to be accepted may be good no longer. */
static int discover(struct engine_target *target, unsigned int path, struct discovery_result *found,
		    struct fault *fault)
{
	struct pool_keyring *keyring = keyring_for_pools(target->keyring);
	const struct portal *portal = &target->slots.sessions.portals[path];
	struct target_options options = target->options;

	keyring->choose(keyring, KEYRING_LAST_ACCEPTED, &options.iscsi);

	int error = engine_discover_at(target->engine, &options, portal, ASKING_TIMEOUT_MS, found,
				       fault);
	struct connection_options last = connection_options_of(&options), next;

	for (uint32_t attempt = 0; error; attempt++) {
		keyring->choose(keyring, attempt, &options.iscsi);
		next = connection_options_of(&options);
		if (!connection_options_equal(&last, &next))
			error = engine_discover_at(target->engine, &options, portal,
						   ASKING_TIMEOUT_MS, found, fault);
		if (!error || fault->kind != FAULT_AUTHENTICATION ||
		    !keyring->refused(keyring, attempt).has_more)
			break;
		usleep(REFUSED_PAUSE_US);
	}
	explicit_bzero(&options, sizeof(options));
	explicit_bzero(&last, sizeof(last));
	explicit_bzero(&next, sizeof(next));
	return error;
}

static void ask_target(struct engine_target *target, unsigned int path)
{
	const char *name = target->options.iscsi.target_name;
	struct discovery_result found;
	struct fault fault;

	target->has_asked_for_paths = true;
	if (discover(target, path, &found, &fault)) {
		log_info(name, "cannot ask for further portals: %s", fault.text);
		return;
	}
	for (size_t i = 0; i < found.count; i++) {
		if (strcasecmp(found.targets[i].name, name) != 0)
			continue;
		take_portals(target, path, &found.targets[i]);
		break;
	}
	free(found.targets);
}

/* A named one if any is up. Else -1. */
static int path_to_ask(const struct survey *survey, const struct target_use *use, uint8_t reported)
{
	uint8_t up = 0;

	for (unsigned int i = 0; i < survey->count; i++)
		if (survey->paths[i].connections_up && !*survey->paths[i].portal.alias.target_name)
			up |= PATH_BIT(i);
	for (unsigned int i = 0; i < use->slot_count; i++)
		if (up & PATH_BIT(use->slots[i]))
			return use->slots[i];
	return up & reported ? (int)FIRST_LINK(up & reported) : -1;
}

void engine_target_learn_paths(struct engine_target *target, const struct target_use *use,
			       const struct volume_info *info, enum path_inquiry inquiry)
{
	struct survey survey = { .pool = target->pools[0].pool };
	struct fault fault;

	pthread_mutex_lock(&target->lock);

	struct path_slots before = target->slots;

	worker_call(engine_pool_worker(target->pools), take_survey, &survey);
	for (unsigned int i = 0; i < survey.count; i++)
		if (survey.paths[i].has_been_up)
			target->slots.sessions.portals[i].group_tag =
				survey.paths[i].portal.group_tag;

	int path = path_to_ask(&survey, use, before.reported_paths);

	if (path >= 0 && use->discovers_paths && !disk_is_anonymous(info) &&
	    !target->pools[0].plan.is_tight &&
	    (inquiry == PATHS_ASK_AGAIN ||
	     (inquiry == PATHS_ASK_ONCE && !target->has_asked_for_paths)))
		ask_target(target, (unsigned int)path);
	target->slots.disabled_paths &=
		(uint8_t)(~before.reported_paths | target->slots.reported_paths |
			  slots_named(target));
	if (slots_save(target, &before, &fault))
		log_warning(target->options.iscsi.target_name, "using no further portals: %s",
			    fault.text);
	if (slots_differ(&target->slots, &before))
		slots_apply(target);
	pthread_mutex_unlock(&target->lock);
}
