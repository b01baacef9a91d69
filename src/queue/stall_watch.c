/*
 * A path whose target still answers pings, but no longer its commands. The disk may only be slow,
 * so the path is blamed only if another reads the very place that it is stuck at, and quickly.
 */
#include "queue_private.h"

#define LOOK_MS 250
#define READ_STALL_MS 750
/* A disk may hold writes back for a while, and still read from its cache. */
#define WRITE_STALL_MS 2500

static uint64_t ms_since(const struct io_queue *queue, uint64_t then_ns)
{
	return (queue->scheduler->now_ns - then_ns) / NS_PER_MS;
}

static const struct connection_task *stalled_task(struct io_queue *queue, unsigned int link)
{
	unsigned int path = LINK_PATH(link);
	const struct connection_task *task =
		queue->link_in_flight[link] ? pool_oldest_task(queue->pool, link, queue->luns[path])
					    : NULL;

	if (!task || !transfer_moves_data(queue, task))
		return NULL;
	return ms_since(queue, MAX(task->sent_ns, queue->stall_watch.answered_ns[path])) >=
			       (task->command.direction == SCSI_FROM_TARGET ? READ_STALL_MS
									    : WRITE_STALL_MS)
		       ? task
		       : NULL;
}

static void on_probed(struct connection_task *task, const struct scsi_result *result)
{
	struct io_queue *queue = task->context;
	bool is_quick = ms_since(queue, task->sent_ns) <= LOOK_MS;

	queue->stall_watch.is_probing = false;
	if (probe_end(task, result, NULL) && is_quick)
		queue->stall_watch.outrun_paths |= PATH_BIT(queue->stall_watch.suspect);
}

static void probe(struct io_queue *queue, unsigned int path, const struct connection_task *task)
{
	struct stall_watch *watch = &queue->stall_watch;
	uint64_t others = queue->validation.valid & (queue->trusted | queue->named_links) &
			  ~links_of_paths(queue->health.failing_paths | PATH_BIT(path));

	/* A LUN that is hung on every path would only keep one more command from its neighbours. */
	for_each_link(link, others)
		if (queue->link_in_flight[link] &&
		    ms_since(queue, watch->answered_ns[LINK_PATH(link)]) >= READ_STALL_MS)
			return;
	for_each_link(link, gate_has_neighbours(&queue->gate) ? others : 0)
		if (pool_credit(queue->pool, LINK_BIT(link)) < 2)
			others &= ~LINK_BIT(link);
	watch->suspect = path;
	watch->is_probing = probe_start(
		queue, others, (struct scsi_range){ task->offset >> queue->block_shift, 1 },
		on_probed);
}

/* A write that lost its connection would wait for a fence, which this target cannot give now. */
static void give_up_on(struct io_queue *queue, const struct connection_task *task)
{
	unsigned int link = task->link, path = LINK_PATH(link);

	queue->health.paths[path].failed_lba = task->offset >> queue->block_shift;
	fault_set(&queue->refusals[path], FAULT_IO,
		  "it answers no I/O, while another path does; check this portal's side of the "
		  "target");
	health_suspend(queue, path);
	if (!pool_is_writing(queue->pool, link))
		pool_drop_link(queue->pool, link, &queue->refusals[path]);
}

static void look(struct timer *timer)
{
	struct io_queue *queue = container_of(timer, struct io_queue, stall_watch.timer);
	struct stall_watch *watch = &queue->stall_watch;
	uint8_t outrun_paths = watch->outrun_paths;

	watch->outrun_paths = 0;
	for_each_link(link, queue->validation.valid & pool_links(queue->pool)->up) {
		const struct connection_task *task = stalled_task(queue, (unsigned int)link);

		if (task && outrun_paths & PATH_BIT(LINK_PATH(link)))
			give_up_on(queue, task);
		else if (task && !watch->is_probing &&
			 !(queue->health.failing_paths & PATH_BIT(LINK_PATH(link))))
			probe(queue, LINK_PATH(task->link), task);
	}
	stall_watch_start(queue);
}

void stall_watch_start(struct io_queue *queue)
{
	queue->stall_watch.timer.expired = look;
	if (queue->in_flight && pool_path_count(queue->pool) > 1 &&
	    !timer_is_armed(&queue->stall_watch.timer))
		timer_start(queue->scheduler, &queue->stall_watch.timer, LOOK_MS);
}
