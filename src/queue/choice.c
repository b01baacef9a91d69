/* Which of the valid links take a queue's commands. */
#include "queue_private.h"

static uint64_t prefer(uint64_t links, uint64_t better)
{
	return links & better ? links & better : links;
}

/*
 * An unproved path may lead to another disk with the same identity. So just one is used, which the
 * user has named, and only when it is certain that no proved one will do.
 */
static uint64_t failover_links(const struct io_queue *queue, uint64_t valid, uint64_t failing)
{
	uint64_t named = valid & queue->named_links;

	if (!named)
		return 0;

	unsigned int link = FIRST_LINK(prefer(named, ~failing));
	uint64_t witnesses = proof_witnesses(queue, link);

	if (witnesses & ~failing || (witnesses && failing & LINK_BIT(link)))
		return 0;
	return named & PATH_LINKS(LINK_PATH(link));
}

static void choose(struct io_queue *queue)
{
	const struct pool_links *links = pool_links(queue->pool);
	struct proof *proof = &queue->proof;

	proof->proved_paths = queue->shared->proved_paths;
	proof->disproved_paths = queue->shared->disproved_paths;

	uint64_t valid = queue->validation.valid & links->up & own_paths_credible_links(queue) &
			 ~links_of_paths(proof->disproved_paths);
	uint64_t proved = valid & links_of_paths(proof->proved_paths);
	uint64_t failing = links_of_paths(queue->health.failing_paths);
	uint64_t unproved = valid & ~proved & ~links_of_paths(queue->shared->suspect_paths);
	uint64_t carriers = proved;

	if (queue->info.weak_identity) {
		carriers |= proved & ~failing ? 0 : failover_links(queue, unproved, failing);
		queue->trusted = carriers;
	} else {
		carriers |= proved & ~failing & ~links->held
				    ? unproved & links_of_paths(proof->compared_paths)
				    : unproved;
		queue->trusted = proved | unproved;
	}
	queue->usable = prefer(prefer(prefer(carriers, ~failing), ~links->held),
			       queue->validation.optimized);
	proof->pending = proved & ~failing & ~links->held ? valid & ~proved & ~failing : 0;
}

void choice_update(struct io_queue *queue)
{
	bool has_lost_proof = own_paths_update(queue);
	uint8_t none = 0;

	choose(queue);
	/* The user has removed the last proved path, so a usable one stands for the disk. */
	if (has_lost_proof && queue->usable) {
		atomic_compare_exchange_strong(&queue->shared->proved_paths, &none,
					       PATH_BIT(LINK_PATH(FIRST_LINK(queue->usable))));
		choose(queue);
	}
}

static uint64_t links_with_room(const struct io_queue *queue, uint64_t links)
{
	for_each_link(link, queue->own_depth ? links : 0)
		if (queue->link_in_flight[link] >= queue->own_depth)
			links &= ~LINK_BIT(link);
	for_each_link(link, links & queue->health.limited_links)
		if (queue->link_in_flight[link] >= queue->health.limits[link].commands)
			links &= ~LINK_BIT(link);
	return links;
}

uint64_t choice_for(const struct io_request *request)
{
	const struct io_progress *progress = &request->progress;
	struct io_queue *queue = progress->queue;
	uint64_t links = queue->usable;

	/*
	 * A clone would lack what has been written. The first write that changes a block settles
	 * it.
	 */
	if (queue->proof.pending &&
	    (request->op != IO_READ || io_write_generation(queue) || queue->config.is_resumed)) {
		uint64_t proved = links_of_paths(queue->proof.proved_paths);

		links = links & proved ? links & proved : prefer(queue->trusted, proved);
	}
	if (progress->failed_paths) {
		uint64_t untried = ~links_of_paths(progress->failed_paths);

		links = links & untried || !(queue->trusted & untried)
				? prefer(links, untried)
				: prefer(queue->trusted & untried,
					 ~links_of_paths(queue->health.failing_paths));
	}
	if (io_changes_disk(request->op) || request->op == IO_FLUSH)
		links = identity_checked_links(queue, links);
	return links_with_room(queue, links);
}
