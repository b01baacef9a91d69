/*
 * Keeping requests in flight, each submitted again from its own completion. That happens on a
 * volume's workers, or on the calling thread for a vhost-user socket.
 */
#include "load.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "transfer/wakeup.h"
#include "vhost/driver.h"

#define WAKE_INTERVAL_NS (250 * NS_PER_MS)
#define STOP_GRACE_NS (2 * NS_PER_SECOND)
#define BUCKET_BITS 4

struct load_request {
	struct io_request io;
	struct load_queue *queue;
	uint64_t submitted_ns;
	bool owns_buffer;
};

struct load_queue {
	const struct load_settings *settings;
	struct io_queue *io;
	struct io_client client;
	struct vhost_driver *driver; /* in place of those two */
	struct scheduler *scheduler;
	uint64_t block_count;
	uint64_t next_block;
	uint64_t started_ns;
	uint64_t deadline_ns;
	uint64_t in_flight;
	atomic_bool stopping;
	atomic_bool finished;
	struct load_result result;
	struct load_request requests[LOAD_DEPTH_MAX];
};

static size_t bucket_of(uint64_t ns)
{
	int shift = MAX(63 - __builtin_clzll(ns | 1) - BUCKET_BITS, 0);

	return (size_t)shift * LOAD_BUCKETS_PER_DOUBLING + (size_t)(ns >> shift);
}

static uint64_t bucket_middle_ns(size_t bucket)
{
	size_t shift = MAX(bucket / LOAD_BUCKETS_PER_DOUBLING, 1) - 1;

	return ((uint64_t)(bucket - shift * LOAD_BUCKETS_PER_DOUBLING) << shift) +
	       (UINT64_C(1) << shift) / 2;
}

void load_result_add(struct load_result *result, uint64_t latency_ns)
{
	result->requests++;
	result->latency_total_ns += latency_ns;
	result->latency_max_ns = MAX(result->latency_max_ns, latency_ns);
	result->latencies[bucket_of(latency_ns)]++;
}

uint64_t load_result_percentile_ns(const struct load_result *result, double fraction)
{
	uint64_t seen = 0;

	for (size_t bucket = 0; bucket < LOAD_BUCKETS; bucket++) {
		seen += result->latencies[bucket];
		if ((double)seen >= fraction * (double)result->requests)
			return MIN(bucket_middle_ns(bucket), result->latency_max_ns);
	}
	return result->latency_max_ns;
}

static uint64_t next_offset(struct load_queue *queue)
{
	const struct load_settings *settings = queue->settings;

	if (settings->random)
		queue->next_block = scheduler_random(queue->scheduler) % queue->block_count;
	else if (queue->next_block == queue->block_count)
		queue->next_block = 0;
	return settings->offset + queue->next_block++ * settings->block_bytes;
}

static void submit(struct load_request *request)
{
	struct load_queue *queue = request->queue;

	request->io.offset = next_offset(queue);
	request->submitted_ns = queue->scheduler->now_ns;
	if (queue->driver)
		vhost_driver_submit(queue->driver, (unsigned int)(request - queue->requests),
				    queue->settings->writes, request->io.offset);
	else
		io_submit(&queue->client, &request->io);
}

static void finish(struct load_queue *queue)
{
	for (size_t i = 0; i < queue->settings->depth; i++) {
		if (queue->requests[i].owns_buffer)
			arena_put(&queue->client.account, queue->requests[i].io.buffer,
				  queue->settings->block_bytes);
	}
	io_client_close(&queue->client);
	queue->result.elapsed_ns = queue->scheduler->now_ns - queue->started_ns;
	queue->finished = true;
	wakeup_post();
}

static void request_done(struct io_request *io)
{
	struct load_request *request = container_of(io, struct load_request, io);
	struct load_queue *queue = request->queue;
	uint64_t now_ns = queue->scheduler->now_ns;

	if (!io->error) {
		load_result_add(&queue->result, now_ns - request->submitted_ns);
	} else if (!queue->result.error) {
		queue->result.error = io->error;
		queue->result.error_offset = io->offset;
	}
	if (now_ns < queue->deadline_ns && !queue->result.error && !queue->stopping)
		submit(request);
	else if (--queue->in_flight == 0 && !queue->driver)
		finish(queue);
}

/* Random, so that a target which compresses, or looks for zeros, has to store it. */
static void fill(struct scheduler *scheduler, uint64_t *words, size_t bytes)
{
	for (size_t i = 0; i < bytes / sizeof(*words); i++)
		words[i] = scheduler_random(scheduler);
}

/* Nobody looks at the bytes, so requests share buffers when there is too little memory. */
static bool prepare_requests(struct load_queue *queue)
{
	const struct load_settings *settings = queue->settings;
	size_t owned = 0;

	for (size_t i = 0; i < settings->depth; i++) {
		void *buffer = arena_get(&queue->client.account, settings->block_bytes, NULL);

		if (!buffer && !owned)
			return false;
		if (buffer && settings->writes)
			fill(queue->scheduler, buffer, settings->block_bytes);
		owned += buffer != NULL;
		queue->requests[i] = (struct load_request){
			.io = { .op = settings->writes ? IO_WRITE : IO_READ,
				.length = settings->block_bytes,
				.buffer = buffer ? buffer : queue->requests[i % owned].io.buffer,
				.done = request_done },
			.queue = queue,
			.owns_buffer = buffer != NULL,
		};
	}
	return true;
}

static void begin(struct load_queue *queue)
{
	queue->started_ns = queue->scheduler->now_ns;
	queue->deadline_ns = queue->started_ns + queue->settings->time_ms * NS_PER_MS;
	queue->in_flight = queue->settings->depth;
	for (size_t i = 0; i < queue->settings->depth; i++)
		submit(&queue->requests[i]);
}

static void start_on_worker(void *argument)
{
	struct load_queue *queue = argument;

	io_client_open(&queue->client, queue->io, SIZE_MAX);
	if (!prepare_requests(queue)) {
		io_client_close(&queue->client);
		queue->result.error = -ENOMEM;
		queue->finished = true;
		return;
	}
	begin(queue);
}

static void wait_for(struct volume *volume, struct load_queue *queues, unsigned int count)
{
	uint64_t abandon_ns = SCHEDULER_NEVER;

	for (unsigned int i = 0; i < count; i++) {
		while (!queues[i].finished) {
			wakeup_wait(monotonic_ns() + WAKE_INTERVAL_NS);
			if (!wakeup_signal())
				continue;
			for (unsigned int j = 0; j < count; j++)
				queues[j].stopping = true;
			abandon_ns = MIN(abandon_ns, monotonic_ns() + STOP_GRACE_NS);
			if (monotonic_ns() >= abandon_ns)
				volume_abandon(volume);
		}
	}
}

static void merge(struct load_result *total, const struct load_result *part)
{
	total->requests += part->requests;
	total->elapsed_ns = MAX(total->elapsed_ns, part->elapsed_ns);
	total->latency_total_ns += part->latency_total_ns;
	total->latency_max_ns = MAX(total->latency_max_ns, part->latency_max_ns);
	for (size_t i = 0; i < LOAD_BUCKETS; i++)
		total->latencies[i] += part->latencies[i];
	if (!total->error) {
		total->error = part->error;
		total->error_offset = part->error_offset;
	}
}

int load_run(struct volume *volume, const struct load_settings *settings,
	     struct load_result *result, struct fault *fault)
{
	unsigned int count = volume_queue_count(volume);
	struct load_queue *queues = calloc(count, sizeof(*queues));

	if (!queues)
		return fault_out_of_memory(fault);
	for (unsigned int i = 0; i < count; i++) {
		const struct volume_queue *queue = &volume_queues(volume)[i];

		queues[i].settings = settings;
		queues[i].io = queue->io;
		queues[i].scheduler = loop_scheduler(worker_loop(queue->worker));
		queues[i].block_count = settings->length / settings->block_bytes;
		queues[i].next_block = queues[i].block_count / count * i;
		worker_call(queue->worker, start_on_worker, &queues[i]);
	}
	wait_for(volume, queues, count);
	*result = (struct load_result){ 0 };
	for (unsigned int i = 0; i < count; i++)
		merge(result, &queues[i].result);
	free(queues);
	return 0;
}

static int drive(struct load_queue *queue, struct fault *fault)
{
	unsigned int number;
	bool has_failed;
	int error = 0;

	begin(queue);
	while (queue->in_flight && !error && !wakeup_signal()) {
		error = vhost_driver_wait(queue->driver, fault);
		queue->scheduler->now_ns = monotonic_ns();
		while (vhost_driver_reap(queue->driver, &number, &has_failed)) {
			queue->requests[number].io.error = has_failed ? -EIO : 0;
			request_done(&queue->requests[number].io);
		}
	}
	queue->result.elapsed_ns = queue->scheduler->now_ns - queue->started_ns;
	return error;
}

int load_run_vhost(struct vhost_driver *driver, const struct load_settings *settings,
		   struct load_result *result, struct fault *fault)
{
	struct scheduler scheduler;
	void *buffers;
	int error = vhost_driver_start(driver, (unsigned int)settings->depth,
				       (uint32_t)settings->block_bytes, &buffers, fault);

	if (error)
		return error;

	struct load_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return fault_out_of_memory(fault);
	scheduler_init(&scheduler, 0, monotonic_ns());
	if (settings->writes)
		fill(&scheduler, buffers, settings->depth * settings->block_bytes);
	scheduler.now_ns = monotonic_ns();
	queue->settings = settings;
	queue->driver = driver;
	queue->scheduler = &scheduler;
	queue->block_count = settings->length / settings->block_bytes;
	for (size_t i = 0; i < settings->depth; i++)
		queue->requests[i].queue = queue;
	error = drive(queue, fault);
	*result = queue->result;
	free(queue);
	return error;
}
