/* A set of sessions as a plain value: its ISIDs and its paths. */
#include "base/bytes.h"
#include "pool/pool.h"

void session_set_isid(const struct session_set *set, unsigned int path, unsigned int session,
		      uint8_t isid[ISCSI_ISID_BYTES])
{
	uint64_t number = set->first_isid + session / set->connections * LINKS_MAX +
			  path * CONNECTIONS_MAX + session % set->connections;

	put_be32(isid, (uint32_t)(number >> 16));
	put_be16(isid + 4, (uint16_t)number);
}

int session_set_find_path(const struct session_set *set, const struct portal *portal)
{
	for (unsigned int path = 0; path < set->path_count; path++)
		if (portal_is_same_path(&set->portals[path], portal))
			return (int)path;
	return -1;
}

bool session_set_same_paths(const struct session_set *a, const struct session_set *b)
{
	for (unsigned int i = 0; i < a->path_count; i++)
		if (!portal_is_same_path(&a->portals[i], &b->portals[i]) ||
		    a->portals[i].group_tag != b->portals[i].group_tag)
			return false;
	return a->path_count == b->path_count && a->connections == b->connections &&
	       a->retired_paths == b->retired_paths;
}
