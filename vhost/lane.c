/* Polling a client's rings on one worker, and passing their requests to its queue. */
#include "lane.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/bytes.h"
#include "signaller.h"

#define LANE_REQUESTS 256U
/* From one ring, before the next has its turn. */
#define BATCH 32

struct served_ring {
	struct ring ring;
	struct lane *lane;
	struct list node; /* while it may have requests to take */
	struct loop_watch kick;
	int call_fd;
	struct deferred signal;
	bool must_signal;
	bool is_held;
	unsigned int requests;
	struct ring_leftover leftovers[];
};

struct slot {
	struct block_request request;
	struct served_ring *served;
	struct slot *next_free;
};

struct lane {
	struct device_setup *setup;
	unsigned int number;
	struct volume_queue queue;
	struct loop *loop;
	struct io_client client;
	struct loop_poller poller;
	struct signaller signaller;
	char serial[VIRTIO_BLK_ID_BYTES];

	/* As last adopted. */
	enum device_state state;
	bool is_deserted; /* also when the export ends afterwards */
	uint64_t features;
	struct client_memory memory;
	struct served_ring *rings[RINGS_MAX];
	struct list polled;

	struct slot *free_slots;
	unsigned int used_slots; /* the others have never been touched */
	struct slot slots[LANE_REQUESTS];
};

static void complain(struct lane *lane, const char *offence)
{
	const char *none = NULL;

	if (atomic_compare_exchange_strong(&lane->setup->offence, &none, offence))
		eventfd_write(lane->setup->wake_fd, 1);
}

static bool is_sound(struct lane *lane)
{
	if (lane->setup->has_lost_memory)
		complain(lane, "part of its shared memory is gone");
	else if (lane->memory.has_outgrown_log)
		complain(lane, "its log of dirty pages is too small for its memory");
	else
		return true;
	return false;
}

static void signal_client(struct deferred *deferred)
{
	struct served_ring *served = container_of(deferred, struct served_ring, signal);
	bool is_wanted = served->ring.descriptors && ring_needs_signal(&served->ring);

	if ((is_wanted || served->must_signal) && served->call_fd >= 0 &&
	    !signaller_signal(&served->lane->signaller, served->call_fd))
		complain(served->lane, "its descriptor for answers is not an eventfd");
	served->must_signal = false;
	is_sound(served->lane);
}

/* What is not answered stays in the ring's record, for whoever serves the client next. */
static void finish(struct io_request *io)
{
	struct slot *slot = container_of(io, struct slot, request.io);
	struct served_ring *served = slot->served;
	struct lane *lane = served->lane;

	if (is_sound(lane) && served->ring.descriptors && !lane->is_deserted &&
	    (lane->state == DEVICE_REMOVED || io->error != -ESHUTDOWN)) {
		block_answer(&slot->request, &served->ring);
		deferred_schedule(loop_scheduler(lane->loop), &served->signal);
	}
	served->requests--;
	slot->next_free = lane->free_slots;
	lane->free_slots = slot;
}

/* Memory is lost from the end of a file. Finding that out now keeps zeros off the disk. */
static void touch_ends(const struct chain *chain)
{
	for (unsigned int i = 0; i < chain->readable_count; i++)
		if (chain->places[i].iov_len)
			guard_touch((uint8_t *)chain->places[i].iov_base +
					    chain->places[i].iov_len - 1,
				    1, ARENA_PAGE_BYTES);
}

static bool start_request(struct lane *lane, struct served_ring *served)
{
	if (!lane->free_slots && lane->used_slots < LANE_REQUESTS)
		lane->free_slots = &lane->slots[lane->used_slots++];

	struct slot *slot = lane->free_slots;

	if (!slot || (served->is_held && !served->ring.leftover_count) ||
	    !ring_take(&served->ring, &slot->request.chain))
		return false;
	lane->free_slots = slot->next_free;
	slot->served = served;
	slot->request.io.done = finish;
	served->requests++;

	bool needs_disk = block_prepare(&slot->request, lane->features, lane->serial);

	touch_ends(&slot->request.chain);
	if (needs_disk && is_sound(lane))
		io_submit(&lane->client, &slot->request.io);
	else
		finish(&slot->request.io);
	return true;
}

static bool poll_rings(struct loop_poller *poller)
{
	struct lane *lane = container_of(poller, struct lane, poller);
	struct served_ring *first_served = NULL;

	list_for_each(node, &lane->polled) {
		struct served_ring *served = container_of(node, struct served_ring, node);

		for (int i = 0; i < BATCH && is_sound(lane) && start_request(lane, served); i++)
			first_served = first_served ? first_served : served;
		if (is_sound(lane) && served->ring.offence)
			complain(lane, served->ring.offence);
	}
	/* So that no ring gets every slot that comes free. */
	if (first_served) {
		list_remove(&first_served->node);
		list_append(&lane->polled, &first_served->node);
	}
	return first_served;
}

static void ask_for_kicks(struct loop_poller *poller)
{
	list_for_each(node, &container_of(poller, struct lane, poller)->polled)
		ring_ask_for_kick(&container_of(node, struct served_ring, node)->ring);
}

/* Waking the loop was all. The descriptor is never read, since the client could make that block. */
static void on_kick(struct loop_watch *watch, uint32_t events)
{
}

static void watch_kicks(struct served_ring *served, int fd)
{
	if (served->kick.fd == fd)
		return;
	if (served->kick.fd >= 0)
		loop_watch_remove(served->lane->loop, &served->kick);
	served->kick = (struct loop_watch){ .fd = fd, .ready = on_kick };
	if (fd >= 0 && loop_watch_add(served->lane->loop, &served->kick, EPOLLIN | EPOLLET))
		complain(served->lane, "its descriptor for requests cannot be watched");
}

static struct served_ring *start_ring(struct lane *lane, const struct ring_setup *setup)
{
	struct served_ring *served =
		calloc(1, sizeof(*served) + setup->size * sizeof(served->leftovers[0]));

	if (!served) {
		complain(lane, "there is no memory for its rings");
		return NULL;
	}
	served->ring = (struct ring){
		.memory = &lane->memory,
		.size = setup->size,
		.has_event_index = lane->features & FEATURE(VIRTIO_RING_F_EVENT_IDX),
		.record = setup->record,
		.leftovers = served->leftovers,
	};
	bool is_shared = ring_locate(&served->ring, &setup->addresses);

	if (!is_shared || (setup->record && setup->size > setup->record_size)) {
		complain(lane, is_shared ? "a ring is larger than its record"
					 : "a ring is outside the shared memory; give QEMU "
					   "memory-backend-memfd with share=on");
		free(served);
		return NULL;
	}
	served->lane = lane;
	served->kick.fd = served->call_fd = -1;
	served->signal.run = signal_client;
	ring_start(&served->ring, setup->base);
	return served;
}

static void stop_ring(struct served_ring *served, struct ring_setup *setup)
{
	struct ring *ring = &served->ring;

	/* Whoever serves the ring next may expect to be kicked. */
	if (ring->descriptors && !served->lane->is_deserted)
		ring_ask_for_kick(ring);
	if (list_is_linked(&served->signal.node))
		signal_client(&served->signal);
	deferred_cancel(&served->signal);
	watch_kicks(served, -1);
	list_remove(&served->node);
	setup->base = (uint16_t)(ring->next_available - ring->leftover_count);
	free(served);
}

static void adopt_ring(struct lane *lane, struct served_ring **place, struct ring_setup *setup)
{
	/* QEMU starts its rings before it gives their log. */
	bool may_run = lane->state <= DEVICE_HELD &&
		       (lane->memory.log || !(lane->features & FEATURE(VHOST_F_LOG_ALL)));

	if (*place && setup->kick_fd < 0) {
		stop_ring(*place, setup);
		*place = NULL;
	} else if (!*place && may_run && !setup->is_disabled && setup->kick_fd >= 0 &&
		   setup->size && setup->has_addresses) {
		*place = start_ring(lane, setup);
	}

	struct served_ring *served = *place;

	if (!served)
		return;
	served->is_held = lane->state != DEVICE_RUNNING || setup->is_disabled || setup->is_stopping;
	watch_kicks(served, setup->kick_fd);
	list_remove(&served->node);
	if (ring_locate(&served->ring, &setup->addresses) && may_run)
		list_append(&lane->polled, &served->node);
	/* An answer may have been given with nobody told, by us or by a process that died. */
	if (served->call_fd != setup->call_fd) {
		served->must_signal = true;
		deferred_schedule(loop_scheduler(lane->loop), &served->signal);
	}
	served->call_fd = setup->call_fd;
}

/* The session's thread looks for itself. */
static void on_drained(struct io_client *client)
{
}

static void adopt(void *argument)
{
	struct lane *lane = argument;
	struct device_setup *setup = lane->setup;

	is_sound(lane);
	lane->state = setup->state;
	lane->is_deserted |= setup->state == DEVICE_DESERTED;
	lane->features = setup->features;
	lane->memory = setup->memory;
	if (!(lane->features & FEATURE(VHOST_F_LOG_ALL)))
		lane->memory.log = NULL;
	for (unsigned int i = lane->number; i < RINGS_MAX; i += setup->config->queue_count)
		adopt_ring(lane, &lane->rings[i], &setup->rings[i]);
	if (lane->state > DEVICE_HELD)
		io_drain(&lane->client,
			 lane->state == DEVICE_DESERTED ? IO_DRAIN_FOREVER : IO_DRAIN_GRACE_MS,
			 on_drained);
}

void lane_adopt(struct lane *lane)
{
	worker_call(lane->queue.worker, adopt, lane);
}

struct question {
	struct lane *lane;
	unsigned int ring;
	struct mapping *mapping;
	bool answer;
};

static void check_idle(void *argument)
{
	struct question *question = argument;

	for (unsigned int i = 0; i < RINGS_MAX; i++) {
		const struct served_ring *served = question->lane->rings[i];

		if (served && (question->ring == i || question->ring == EVERY_RING) &&
		    (served->requests ||
		     (served->ring.leftover_count && list_is_linked(&served->node))))
			return;
	}
	question->answer = true;
}

bool lane_is_idle(struct lane *lane, unsigned int ring)
{
	struct question question = { .lane = lane, .ring = ring };

	worker_call(lane->queue.worker, check_idle, &question);
	return question.answer;
}

static void check_doubt(void *argument)
{
	struct question *question = argument;

	question->answer = io_has_doubt(question->lane->queue.io);
}

bool lane_has_doubt(struct lane *lane)
{
	struct question question = { .lane = lane };

	worker_call(lane->queue.worker, check_doubt, &question);
	return question.answer;
}

static void on_settled(struct memory_loan *loan)
{
	worker_job_finish(container_of(loan, struct mapping_use, loan)->job);
}

static void use_mapping(struct worker_job *job, void *argument)
{
	const struct question *question = argument;
	struct lane *lane = question->lane;
	const struct memory_loan *pages = &question->mapping->pages;
	struct mapping_use *use = &question->mapping->uses[lane->number];

	*use = (struct mapping_use){ .guard = { .start = pages->memory,
						.bytes = pages->bytes,
						.page_bytes = pages->page_bytes,
						.has_faulted = &lane->setup->has_lost_memory },
				     .loan = *pages,
				     .job = job };
	use->loan.name = lane->setup->config->name;
	use->loan.is_trusted = lane->setup->config->exposes_client_memory;
	use->loan.settled = on_settled;
	guard_add(&use->guard);
	if (question->mapping->is_lent)
		io_lend(lane->queue.io, &use->loan);
	else
		worker_job_finish(job);
}

static void leave_mapping(struct worker_job *job, void *argument)
{
	const struct question *question = argument;
	struct mapping_use *use = &question->mapping->uses[question->lane->number];

	guard_remove(&use->guard);
	use->job = job;
	use->loan.settled = on_settled;
	if (question->mapping->is_lent)
		io_reclaim(question->lane->queue.io, &use->loan);
	else
		worker_job_finish(job);
}

void lane_add_mapping(struct lane *lane, struct mapping *mapping)
{
	worker_await(lane->queue.worker, use_mapping,
		     &(struct question){ .lane = lane, .mapping = mapping });
}

void lane_remove_mapping(struct lane *lane, struct mapping *mapping)
{
	worker_await(lane->queue.worker, leave_mapping,
		     &(struct question){ .lane = lane, .mapping = mapping });
}

static void open_lane(void *argument)
{
	struct lane *lane = argument;

	io_client_open(&lane->client, lane->queue.io, SIZE_MAX);
	loop_poller_add(lane->loop, &lane->poller);
}

static void close_lane(void *argument)
{
	struct lane *lane = argument;

	loop_poller_remove(lane->loop, &lane->poller);
	io_client_close(&lane->client);
}

int lane_new(struct device_setup *setup, unsigned int number, struct lane **result,
	     struct fault *fault)
{
	const struct frontend_config *config = setup->config;
	struct lane *lane = calloc(1, sizeof(*lane));
	int error = lane ? signaller_init(&lane->signaller, setup->wake_fd, fault)
			 : fault_out_of_memory(fault);

	if (!lane || error) {
		free(lane);
		return error;
	}
	lane->setup = setup;
	lane->number = number;
	lane->queue = config->queues[number];
	lane->loop = worker_loop(lane->queue.worker);
	lane->poller = (struct loop_poller){ .poll = poll_rings, .arm = ask_for_kicks };
	list_init(&lane->polled);
	block_serial(&config->info, config->name, lane->serial);
	worker_call(lane->queue.worker, open_lane, lane);
	*result = lane;
	return 0;
}

void lane_free(struct lane *lane)
{
	worker_call(lane->queue.worker, close_lane, lane);
	signaller_fini(&lane->signaller);
	free(lane);
}
