/* A pool has what any of its volumes asks for. This is the part of that which one of them uses. */
#include "queue_private.h"

/* The slot may have been another portal's. */
static void reset_path(struct io_queue *queue, unsigned int path)
{
	uint8_t others = (uint8_t)~PATH_BIT(path);

	scsi_lun_encode(queue_lun_at(queue, path), queue->luns[path]);
	queue->reported_paths[path] = PATH_CONNECTING;
	queue->refusals[path] = (struct fault){ 0 };
	queue->validation.addressed_paths &= others;
	queue->proof.compared_paths &= others;
	queue->health.failing_paths &= others;
	queue->health.paths[path] = (struct path_health){ 0 };
}

/* Returns whether that took the last proof. */
static bool forget_verdicts(struct volume_shared *shared, uint8_t paths)
{
	uint8_t others = (uint8_t)~paths;
	uint8_t proved = atomic_fetch_and(&shared->proved_paths, others);

	shared->once_proved_paths &= others;
	shared->disproved_paths &= others;
	shared->suspect_paths &= others;
	return proved && !(proved & others);
}

bool own_paths_update(struct io_queue *queue)
{
	struct volume_shared *shared = queue->shared;
	uint64_t reported = shared->discovers_paths ? pool_links(queue->pool)->reported : 0;
	uint64_t on_each_path = (LINK_BIT(shared->connections) - 1) * (UINT64_MAX / PATH_LINKS(0));
	uint32_t depth = shared->queue_depth;
	uint8_t named = shared->named_paths, paths = named, before = queue->own_paths;

	for_each_link(link, reported & (UINT64_MAX / PATH_LINKS(0)))
		paths |= PATH_BIT(LINK_PATH(link));
	queue->own_paths = paths;
	queue->own_links = links_of_paths(paths) & on_each_path;
	queue->named_links = links_of_paths(named) & on_each_path;
	queue->own_depth = depth < pool_config(queue->pool)->tuning.depth ? depth : 0;
	for_each_link(path, (uint8_t)(paths & ~before))
		reset_path(queue, (unsigned int)path);
	return before & ~paths && forget_verdicts(shared, (uint8_t)(before & ~paths));
}

/* With no identity to go by, only the user's word makes a portal a path. */
uint64_t own_paths_credible_links(const struct io_queue *queue)
{
	bool trusts_reports = queue->info.block_size ? !disk_is_anonymous(&queue->info)
						     : *queue->shared->known_disk;

	return trusts_reports ? queue->own_links : queue->named_links;
}
