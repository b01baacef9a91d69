/* The portals that a target reports for itself, taken on as further paths. */
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/log.h"
#include "engine_private.h"

#define ASKING_TIMEOUT_MS 2000

struct survey {
	struct pool *pool;
	struct path_status paths[PATHS_MAX];
	unsigned int count;
};

/* The named portals as addresses, so that one is not added again under its other spelling. */
struct named_addresses {
	struct sockaddr_storage addresses[PATHS_MAX][DIALER_ROUTES_MAX];
	int counts[PATHS_MAX];
};

static void take_survey(void *argument)
{
	struct survey *survey = argument;

	survey->count = pool_path_count(survey->pool);
	for (unsigned int i = 0; i < survey->count; i++)
		pool_get_path(survey->pool, i, &survey->paths[i]);
}

static int find_path(const struct session_record *record, const struct named_addresses *named,
		     const struct portal *portal, const struct sockaddr_storage *address)
{
	for (unsigned int i = 0; i < record->path_count; i++) {
		if (portal_equal(&record->paths[i].portal, portal))
			return (int)i;
		for (int n = 0; n < named->counts[i]; n++)
			if (!memcmp(&named->addresses[i][n], address, address_length(address)))
				return (int)i;
	}
	return -1;
}

static void add_portal(struct session_record *record, const struct named_addresses *named,
		       bool asked_loopback, const struct portal *portal)
{
	struct sockaddr_storage address;
	char text[PORTAL_TEXT_SIZE];
	struct fault fault;

	portal_format(portal, text);
	if (address_resolve(portal->host, portal->port, &address, 1, &fault) < 0) {
		log_info(text, "not used as a path: %s", fault.text);
		return;
	}

	int found = find_path(record, named, portal, &address);

	if (found >= 0) {
		struct saved_path *path = &record->paths[found];

		if (path->origin == PATH_DORMANT)
			path->origin = PATH_DISCOVERED;
		if (path->portal.group_tag == PORTAL_GROUP_UNKNOWN)
			path->portal.group_tag = portal->group_tag;
	} else if (address_is_loopback(&address) != asked_loopback) {
		/* Through a tunnel the target's addresses mean other hosts, and so does its
		 * loopback. */
		log_info(text,
			 "not used as a path: only one of it and the portal given is loopback");
	} else if (record->path_count == PATHS_MAX) {
		log_info(text, "not used as a path: there are %d already", PATHS_MAX);
	} else {
		record->paths[record->path_count++] =
			(struct saved_path){ *portal, PATH_DISCOVERED };
	}
}

static void ask_target(struct engine_target *target, unsigned int path)
{
	const struct target_options *options = &target->options;
	struct named_addresses named = { 0 };
	struct discovery_result found;
	struct fault fault;

	if (engine_discover_at(target->engine, options, &options->portals[path], ASKING_TIMEOUT_MS,
			       &found, &fault)) {
		log_info(options->iscsi.target_name, "cannot ask for further portals: %s",
			 fault.text);
		return;
	}
	for (unsigned int i = 0; i < options->portal_count; i++)
		named.counts[i] =
			address_resolve(options->portals[i].host, options->portals[i].port,
					named.addresses[i], DIALER_ROUTES_MAX, &fault);
	for (size_t i = 0; i < found.count && named.counts[path] > 0; i++) {
		if (strcasecmp(found.targets[i].name, options->iscsi.target_name) != 0)
			continue;
		for (unsigned int n = 0; n < found.targets[i].portal_count; n++)
			add_portal(&target->record, &named,
				   address_is_loopback(&named.addresses[path][0]),
				   &found.targets[i].portals[n]);
	}
	free(found.targets);
}

static void find_more_paths(struct engine_target *target, const struct survey *survey,
			    bool is_resuming)
{
	struct session_record *record = &target->record;

	/* The target may be down, or up only at a portal that it reported last time. */
	if (is_resuming) {
		for (unsigned int i = target->options.portal_count; i < record->path_count; i++)
			record->paths[i].origin = PATH_DISCOVERED;
		return;
	}
	for (unsigned int i = 0; i < target->options.portal_count && !target->has_asked_for_paths;
	     i++) {
		if (survey->paths[i].connections_up == 0)
			continue;
		target->has_asked_for_paths = true;
		ask_target(target, i);
	}
}

static bool needs_saving(const struct session_record *now, const struct session_record *before)
{
	for (unsigned int i = 0; i < before->path_count; i++)
		if (now->paths[i].portal.group_tag != before->paths[i].portal.group_tag)
			return true;
	return now->path_count != before->path_count;
}

static bool has_new_path(const struct session_record *now, const struct session_record *before)
{
	for (unsigned int i = 0; i < before->path_count; i++)
		if (now->paths[i].origin != before->paths[i].origin)
			return true;
	return now->path_count != before->path_count;
}

void paths_learn(struct engine_target *target, const struct volume_info *info, bool is_resuming)
{
	struct survey survey = { .pool = target->pools[0].pool };
	struct session_record *record = &target->record;
	struct fault fault;

	pthread_mutex_lock(&target->lock);

	struct session_record before = *record;

	worker_call(target->pools[0].dialer.home->worker, take_survey, &survey);
	for (unsigned int i = 0; i < survey.count; i++)
		if (survey.paths[i].has_been_up)
			record->paths[i].portal.group_tag = survey.paths[i].portal.group_tag;
	if (target->options.discover_paths && !info->weak_identity &&
	    !target->pools[0].plan.is_tight)
		find_more_paths(target, &survey, is_resuming);
	/* A path's ISIDs are on disk before they are used. */
	if (needs_saving(record, &before) && session_record_save(target, &fault)) {
		log_warning(target->options.iscsi.target_name, "using no further portals: %s",
			    fault.text);
		*record = before;
	}
	if (has_new_path(record, &before))
		engine_target_apply_paths(target);
	pthread_mutex_unlock(&target->lock);
}
