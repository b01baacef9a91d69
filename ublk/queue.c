/*
 * One hardware queue of a ublk device. A tag has a buffer only while it has a request: the kernel
 * asks for a write's buffer before it fills it, and takes a read's with the answer. One system call
 * carries all of a turn's answers and brings back all new requests.
 *
 * The kernel raises a flag in the ring when it has requests to hand over. The loop polls that flag
 * from an exchange until it next sleeps, and otherwise waits for the doorbell, so that a busy queue
 * is not signalled and an idle one costs nothing.
 */
#include "queue.h"

#include <errno.h>
#include <liburing.h>
#include <linux/ublk_cmd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"

#define SECTOR_SHIFT 9
#define SUBMIT_RETRY_MS 1

struct tag {
	struct list node;
	struct ublk_queue *queue;
	struct io_request request;
};

struct ublk_queue {
	struct ublk_queue_config config;
	struct loop *loop;
	const struct volume_info *info;
	struct io_client client;
	struct io_uring ring;
	const struct ublksrv_io_desc *descriptors;
	struct loop_poller poller;
	struct loop_watch doorbell;
	struct deferred pump;
	struct timer retry_timer;

	struct list answered; /* their buffers are in use until the next submission */

	bool flag_is_stuck;

	int start_error;
	atomic_bool expects_removal;
	bool is_stopping;
	bool is_drained;
	bool has_stopped;
	struct worker_job *awaiting_stop;
	struct tag tags[];
};

static uint16_t tag_number(const struct tag *tag)
{
	return (uint16_t)(tag - tag->queue->tags);
}

static const struct ublksrv_io_desc *descriptor_of(const struct tag *tag)
{
	return &tag->queue->descriptors[tag_number(tag)];
}

static void wake(struct ublk_queue *queue)
{
	deferred_schedule(loop_scheduler(queue->loop), &queue->pump);
}

/* A tag has one command at a time, so the ring always has room. */
static void queue_command(struct tag *tag, unsigned int number, int result)
{
	struct ublk_queue *queue = tag->queue;
	struct io_uring_sqe *entry = io_uring_get_sqe(&queue->ring);
	struct ublksrv_io_cmd command = {
		.q_id = queue->config.index,
		.tag = tag_number(tag),
		.result = result,
		.addr = (uintptr_t)tag->request.buffer,
	};

	io_uring_prep_rw(IORING_OP_URING_CMD, entry, queue->config.device_fd, NULL, 0, 0);
	entry->cmd_op = (uint32_t)_IOWR('u', number, struct ublksrv_io_cmd);
	entry->user_data = command.tag;
	memcpy((uint8_t *)entry + offsetof(struct io_uring_sqe, cmd), &command, sizeof(command));
	wake(queue);
}

static void answer(struct tag *tag, int result)
{
	queue_command(tag, UBLK_IO_COMMIT_AND_FETCH_REQ, result);
	list_append(&tag->queue->answered, &tag->node);
}

static void request_done(struct io_request *request)
{
	struct tag *tag = container_of(request, struct tag, request);
	struct ublk_queue *queue = tag->queue;

	/* Left unanswered, it is sent again to the process that takes over. */
	if (request->error == -ESHUTDOWN && queue->is_stopping)
		return;
	if (request->error)
		answer(tag, request->error == -ENOSPC ? -ENOSPC : -EIO);
	else
		answer(tag, tag->request.buffer ? (int)request->length : 0);
}

static void submit(struct tag *tag, enum io_op op)
{
	const struct ublksrv_io_desc *descriptor = descriptor_of(tag);
	struct io_request *request = &tag->request;
	struct ublk_queue *queue = tag->queue;

	request->op = op;
	request->flags = (descriptor->op_flags & UBLK_IO_F_FUA ? IO_FUA : 0) |
			 (descriptor->op_flags & UBLK_IO_F_NOUNMAP ? IO_KEEP_SPACE : 0);
	request->offset = op == IO_FLUSH ? 0 : descriptor->start_sector << SECTOR_SHIFT;
	request->length = (uint64_t)descriptor->nr_sectors << SECTOR_SHIFT;
	/* The device may date from a process with more memory. The kernel asks for the rest. */
	if (tag->request.buffer)
		request->length = MIN(request->length, queue->info->max_request_bytes);
	io_submit(&queue->client, request);
}

static void buffer_ready(struct io_request *request)
{
	struct tag *tag = container_of(request, struct tag, request);

	if (ublksrv_get_op(descriptor_of(tag)) == UBLK_IO_OP_READ)
		submit(tag, IO_READ);
	else
		queue_command(tag, UBLK_IO_NEED_GET_DATA, 0);
}

static void need_buffer(struct tag *tag, uint32_t bytes)
{
	if (io_prepare(&tag->queue->client, &tag->request, bytes))
		buffer_ready(&tag->request);
}

static void fetch_payload(struct tag *tag)
{
	struct ublk_queue *queue = tag->queue;
	uint32_t bytes = descriptor_of(tag)->nr_sectors << SECTOR_SHIFT;

	/* The kernel copies all of a write or none, and cannot be told to fail one yet. */
	if (bytes > io_memory_bytes(queue->client.queue))
		log_error(queue->config.name,
			  "a write of %u bytes waits, because this process has less locked memory "
			  "than the one that made the device; raise the limit and restart it",
			  bytes);
	else
		need_buffer(tag, bytes);
}

static void take_request(struct tag *tag)
{
	const struct ublksrv_io_desc *descriptor = descriptor_of(tag);

	switch (ublksrv_get_op(descriptor)) {
	case UBLK_IO_OP_READ:
		need_buffer(tag, MIN(descriptor->nr_sectors << SECTOR_SHIFT,
				     tag->queue->info->max_request_bytes));
		break;
	case UBLK_IO_OP_WRITE:
		submit(tag, IO_WRITE);
		break;
	case UBLK_IO_OP_FLUSH:
		submit(tag, IO_FLUSH);
		break;
	case UBLK_IO_OP_DISCARD:
		submit(tag, IO_TRIM);
		break;
	case UBLK_IO_OP_WRITE_ZEROES:
		submit(tag, IO_ZERO);
		break;
	default:
		answer(tag, -EOPNOTSUPP);
		break;
	}
}

static void reap(struct ublk_queue *queue)
{
	struct io_uring_cqe *completion;
	unsigned int count = 0;
	unsigned int head;

	io_uring_for_each_cqe(&queue->ring, head, completion)
	{
		struct tag *tag = &queue->tags[completion->user_data];

		if (completion->res == UBLK_IO_RES_OK)
			take_request(tag);
		else if (completion->res == UBLK_IO_RES_NEED_GET_DATA)
			fetch_payload(tag);
		else if (completion->res != UBLK_IO_RES_ABORT)
			log_error(queue->config.name, "the kernel refused a ublk command: %s",
				  strerror(-completion->res));
		else if (!queue->expects_removal)
			log_error(queue->config.name, "the ublk device was stopped");
		count++;
	}
	io_uring_cq_advance(&queue->ring, count);
}

static bool flag_is_raised(const struct ublk_queue *queue)
{
	return IO_URING_READ_ONCE(*queue->ring.sq.kflags) & IORING_SQ_TASKRUN;
}

static void use_flag(struct ublk_queue *queue)
{
	if (list_is_linked(&queue->poller.node))
		return;
	io_uring_cq_eventfd_toggle(&queue->ring, false);
	loop_poller_add(queue->loop, &queue->poller);
}

/* What came before this rang nothing, so the caller must look once more. */
static void use_doorbell(struct ublk_queue *queue)
{
	loop_poller_remove(queue->loop, &queue->poller);
	io_uring_cq_eventfd_toggle(&queue->ring, true);
	atomic_thread_fence(memory_order_seq_cst);
}

/*
 * The kernel raises the flag after it has queued a request, which we may have taken by then. It
 * then stays up until the next request, and polling it would keep the worker from ever sleeping.
 */
static void review_flag(struct ublk_queue *queue)
{
	bool was_stuck = queue->flag_is_stuck;

	queue->flag_is_stuck = flag_is_raised(queue) && !io_uring_cq_ready(&queue->ring);
	if (!queue->flag_is_stuck) {
		use_flag(queue);
	} else if (!was_stuck) {
		use_doorbell(queue);
		wake(queue);
	}
}

/* The kernel touches our buffers only inside this call. Returns false if it left commands. */
static bool exchange_with_kernel(struct ublk_queue *queue)
{
	if (!queue->flag_is_stuck)
		use_flag(queue);
	io_uring_submit_and_get_events(&queue->ring);
	review_flag(queue);
	return io_uring_sq_ready(&queue->ring) == 0;
}

static void shut_down(struct ublk_queue *queue)
{
	timer_stop(&queue->retry_timer);
	deferred_cancel(&queue->pump);
	loop_poller_remove(queue->loop, &queue->poller);
	loop_watch_remove(queue->loop, &queue->doorbell);
	for (uint16_t i = 0; i < queue->config.depth; i++)
		io_release(&queue->tags[i].request);
	io_client_close(&queue->client);
	queue->has_stopped = true;
	if (queue->awaiting_stop)
		worker_job_finish(queue->awaiting_stop);
}

static void pump(struct deferred *deferred)
{
	struct ublk_queue *queue = container_of(deferred, struct ublk_queue, pump);
	bool submitted_all = exchange_with_kernel(queue);

	if (queue->is_drained) {
		shut_down(queue);
		return;
	}
	if (!submitted_all) {
		timer_start(loop_scheduler(queue->loop), &queue->retry_timer, SUBMIT_RETRY_MS);
		return;
	}
	while (!list_is_empty(&queue->answered))
		io_release(&container_of(list_pop(&queue->answered), struct tag, node)->request);
	if (!queue->is_stopping)
		reap(queue);
}

static bool poll_flag(struct loop_poller *poller)
{
	struct ublk_queue *queue = container_of(poller, struct ublk_queue, poller);
	bool has_requests = flag_is_raised(queue);

	if (has_requests)
		wake(queue);
	return has_requests;
}

static void prepare_to_sleep(struct loop_poller *poller)
{
	use_doorbell(container_of(poller, struct ublk_queue, poller));
}

static void doorbell_rang(struct loop_watch *watch, uint32_t events)
{
	wake(container_of(watch, struct ublk_queue, doorbell));
}

static void retry_submission(struct timer *timer)
{
	wake(container_of(timer, struct ublk_queue, retry_timer));
}

static void on_drained(struct io_client *client)
{
	struct ublk_queue *queue = container_of(client, struct ublk_queue, client);

	queue->is_drained = true;
	wake(queue);
}

/* The kernel ties the ring, and the queue, to the thread that first uses them. */
static void start_on_worker(void *argument)
{
	struct ublk_queue *queue = argument;
	int error =
		io_uring_queue_init(queue->config.depth, &queue->ring,
				    IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
					    IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL);

	queue->start_error = error;
	if (error)
		return;
	error = io_uring_register_eventfd(&queue->ring, queue->doorbell.fd);
	/* On its edges, so that it never has to be read. */
	if (!error)
		error = loop_watch_add(queue->loop, &queue->doorbell, EPOLLIN | EPOLLET);
	queue->start_error = error;
	if (error) {
		io_uring_queue_exit(&queue->ring);
		return;
	}
	queue->info = io_info(queue->config.volume.io);
	io_client_open(&queue->client, queue->config.volume.io, SIZE_MAX);
	for (uint16_t i = 0; i < queue->config.depth; i++) {
		queue->tags[i].queue = queue;
		queue->tags[i].request.ready = buffer_ready;
		queue->tags[i].request.done = request_done;
		queue_command(&queue->tags[i], UBLK_IO_FETCH_REQ, 0);
	}
}

static size_t descriptor_bytes(unsigned int depth)
{
	return roundup(depth * sizeof(struct ublksrv_io_desc), (size_t)getpagesize());
}

static void free_queue(struct ublk_queue *queue)
{
	if (queue->descriptors != MAP_FAILED)
		munmap((void *)queue->descriptors, descriptor_bytes(queue->config.depth));
	if (queue->doorbell.fd >= 0)
		close(queue->doorbell.fd);
	free(queue);
}

int ublk_queue_start(const struct ublk_queue_config *config, struct ublk_queue **result)
{
	struct ublk_queue *queue = calloc(1, sizeof(*queue) + config->depth * sizeof(struct tag));
	off_t offset = (off_t)(config->index * descriptor_bytes(UBLK_MAX_QUEUE_DEPTH));

	if (!queue)
		return -ENOMEM;
	queue->config = *config;
	queue->loop = worker_loop(config->volume.worker);
	queue->pump.run = pump;
	queue->retry_timer.expired = retry_submission;
	list_init(&queue->answered);
	queue->poller = (struct loop_poller){ .poll = poll_flag, .arm = prepare_to_sleep };
	queue->doorbell.ready = doorbell_rang;
	queue->doorbell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	queue->descriptors = mmap(NULL, descriptor_bytes(config->depth), PROT_READ,
				  MAP_SHARED | MAP_POPULATE, config->device_fd, offset);
	if (queue->doorbell.fd < 0 || queue->descriptors == MAP_FAILED)
		queue->start_error = -errno;
	else
		worker_call(config->volume.worker, start_on_worker, queue);

	int error = queue->start_error;

	if (error)
		free_queue(queue);
	else
		*result = queue;
	return error;
}

void ublk_queue_expect_removal(struct ublk_queue *queue)
{
	queue->expects_removal = true;
}

static void abandon_io(void *io_queue)
{
	io_abandon(io_queue);
}

void ublk_queue_fail_requests(struct ublk_queue *queue)
{
	worker_call(queue->config.volume.worker, abandon_io, queue->config.volume.io);
}

static void stop_on_worker(void *argument)
{
	struct ublk_queue *queue = argument;

	queue->is_stopping = true;
	io_drain(&queue->client, IO_DRAIN_GRACE_MS, on_drained);
}

void ublk_queue_begin_stop(struct ublk_queue *queue)
{
	worker_call(queue->config.volume.worker, stop_on_worker, queue);
}

static void await_stop(struct worker_job *job, void *argument)
{
	struct ublk_queue *queue = argument;

	if (queue->has_stopped)
		worker_job_finish(job);
	else
		queue->awaiting_stop = job;
}

void ublk_queue_finish_stop(struct ublk_queue *queue, enum ublk_ring_fate fate)
{
	worker_await(queue->config.volume.worker, await_stop, queue);
	if (fate == UBLK_RING_CLOSE)
		io_uring_queue_exit(&queue->ring);
	free_queue(queue);
}
