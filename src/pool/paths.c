/* A pool's paths and their links: which there are, which are wanted, and how they are doing. */
#include <assert.h>

#include "base/bytes.h"
#include "base/text.h"
#include "pool_private.h"

static uint64_t first_links(unsigned int path, uint32_t count)
{
	return (LINK_BIT(count) - 1) << path * CONNECTIONS_MAX;
}

static void update_links(struct pool *pool, unsigned int path)
{
	struct pool_links *masks = &pool->masks;
	uint64_t known = first_links(path, pool->config.known_connections);
	uint64_t wanted = pool->paths[path].use == PATH_USE_ENABLED
				  ? first_links(path, pool->config.connections)
				  : 0;
	uint64_t unwanted = PATH_LINKS(path) & ~wanted;

	for_each_link(link, known & ~masks->all)
		pool_link_init(&pool->links[link], pool, (unsigned int)link);
	masks->all |= known;
	masks->untried = (masks->untried | (wanted & ~masks->wanted)) & ~unwanted;
	masks->wanted = (masks->wanted | wanted) & ~unwanted;
	pool->false_starts &= ~unwanted;
	pool_announce_change(pool);
}

void pool_tune(struct pool *pool, uint32_t connections, const struct connection_tuning *tuning)
{
	struct pool_config *config = &pool->config;

	assert(connections >= 1 && connections <= CONNECTIONS_MAX);
	if (tuning->command_timeout_ms != config->tuning.command_timeout_ms)
		pool->command_timeout_ms = tuning->command_timeout_ms;
	config->connections = connections;
	config->known_connections = MAX(config->known_connections, connections);
	config->tuning = *tuning;
	for (unsigned int path = 0; path < pool->path_count; path++)
		update_links(pool, path);
	for_each_link(link, pool->masks.all)
		pool_link_tune(&pool->links[link]);
	pool_wake(pool);
}

static void empty_slot(struct pool *pool, unsigned int number)
{
	assert(pool_path_is_spent(pool, number));
	timer_stop(&pool->paths[number].hold_timer);
	for_each_link(link, PATH_LINKS(number) & pool->masks.all)
		timer_stop(&pool->links[link].timer);
	pool->masks.all &= ~PATH_LINKS(number);
	pool->masks.regrouped &= ~PATH_LINKS(number);
}

void pool_set_path(struct pool *pool, unsigned int number, const struct portal *portal,
		   struct path_role role)
{
	struct path *path = &pool->paths[number];
	struct pool_links *masks = &pool->masks;
	bool is_new = number == pool->path_count;

	assert(number <= pool->path_count && number < PATHS_MAX);
	if (is_new || !portal_is_same_path(&path->portal, portal)) {
		if (!is_new)
			empty_slot(pool, number);
		pool->path_count += is_new;
		*path = (struct path){ .pool = pool, .portal = *portal };
	}
	if (path->use != role.use) {
		path->flaps = 0;
		masks->held &= ~PATH_LINKS(number);
	}
	path->use = role.use;
	path->discovered = !role.is_named;
	masks->discovered = role.is_named ? masks->discovered & ~PATH_LINKS(number)
					  : masks->discovered | PATH_LINKS(number);
	masks->reported &= ~PATH_LINKS(number);
	if (role.is_reported && role.use != PATH_USE_DORMANT)
		masks->reported |= PATH_LINKS(number);
	update_links(pool, number);
}

bool pool_path_is_spent(const struct pool *pool, unsigned int number)
{
	list_for_each(node, &pool->clients)
		if (container_of(node, struct pool_client, node)->doubt_links & PATH_LINKS(number))
			return false;
	for_each_link(index, pool->masks.all) {
		const struct link *link = &pool->links[index];

		if (link->state != LINK_IDLE &&
		    (LINK_PATH(index) == number || link->dialled_path == number))
			return false;
	}
	return pool->paths[number].use == PATH_USE_DORMANT;
}

bool pool_is_draining(const struct pool *pool)
{
	for_each_link(index, pool->masks.all & ~pool->masks.wanted) {
		const struct link *link = &pool->links[index];

		if (link->state >= LINK_UP && link->dialled_path == LINK_PATH(index))
			return true;
	}
	return false;
}

const struct portal *pool_portal(const struct pool *pool, unsigned int number)
{
	return &pool->paths[number].portal;
}

unsigned int pool_path_count(const struct pool *pool)
{
	return pool->path_count;
}

static void add_link_status(const struct link *link, struct path_status *status)
{
	struct connection_status connection;

	connection_get_status(link->connection, &connection);
	status->connections_up++;
	status->credits += connection_credit(link->connection);
	status->in_flight += connection.in_flight;
	status->remote_invalidations += connection.datamover.remote_invalidations;
	text_copy(status->provider, sizeof(status->provider), connection.datamover.provider);
	text_copy(status->device, sizeof(status->device), connection.datamover.device);
	text_copy(status->key_strategy, sizeof(status->key_strategy),
		  connection.datamover.key_strategy);
}

bool pool_get_path(struct pool *pool, unsigned int number, struct path_status *status)
{
	const struct path *path = &pool->paths[number];
	uint64_t links = PATH_LINKS(number) & pool->masks.all;
	bool has_session = false;

	*status = (struct path_status){
		.portal = path->portal,
		.slot = number,
		.discovered = path->discovered,
		.has_been_up = path->has_been_up,
		.latency_ns = path->latency_ns,
		.commands = path->commands,
		.reconnects = path->reconnects,
		.last_error = path->last_error,
	};
	for_each_link(index, links) {
		const struct link *link = &pool->links[index];

		if (link->state == LINK_UP || link->state == LINK_DRAINING)
			add_link_status(link, status);
		has_session |= link->state != LINK_IDLE && link->dialled_path == number;
	}
	if (path->use != PATH_USE_ENABLED)
		status->state = has_session ? PATH_DRAINING : PATH_DISABLED;
	else if (links & pool->masks.up)
		status->state = links & pool->masks.held ? PATH_HELD : PATH_UP;
	else
		status->state = links & pool->masks.untried ? PATH_CONNECTING : PATH_DOWN;
	return path->use != PATH_USE_DORMANT;
}
