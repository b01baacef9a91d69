/* Random requests, checked against what has been acknowledged. */
#include <stdlib.h>

#include "user.h"

#define REQUEST_GRAINS_MAX 40

struct request {
	struct io_request io;
	struct list node;
	struct user *user;
	struct io_client *client;
	uint32_t number;
	uint64_t started_ns;
	bool is_done;
	/* Of a flush: it is the next after a deferred error, unless another fails first. */
	bool must_fail;
	uint32_t failed_flushes;
	/* Of a read or a flush: what had been acknowledged when it was submitted. */
	uint32_t floors[DISK_GRAINS];
	struct iovec segments[REQUEST_GRAINS_MAX];
	uint8_t own_memory[];
};

#define request_at(list_node) container_of(list_node, struct request, node)
#define for_each_grain(index, io)                                   \
	for (uint32_t index = (uint32_t)(io)->offset / GRAIN_BYTES; \
	     (index) < ((io)->offset + (io)->length) / GRAIN_BYTES; (index)++)

static uint8_t *grain_in(const struct io_request *io, uint32_t index)
{
	const struct iovec *segment = io->segments;
	size_t offset = index * GRAIN_BYTES - io->offset;

	if (!segment)
		return (uint8_t *)io->buffer + offset;
	while (offset >= segment->iov_len)
		offset -= segment++->iov_len;
	return (uint8_t *)segment->iov_base + offset;
}

/* Back to front, so that one run of memory cannot pass for the request. */
static void use_own_memory(struct request *request)
{
	uint32_t unit = one_in(4) ? GRAIN_BYTES : BLOCK_BYTES;
	uint32_t left = (uint32_t)request->io.length;

	for (struct iovec *segment = request->segments; left; segment++) {
		bool is_last = segment == &request->segments[REQUEST_GRAINS_MAX - 1];
		uint32_t bytes = is_last ? left : (1 + world_random(left / unit)) * unit;

		left -= bytes;
		*segment = (struct iovec){ request->own_memory + left, bytes };
	}
	request->io.segments = request->segments;
}

static void check_stable(const struct disk *disk, uint32_t index, uint32_t floor)
{
	if (!grain_is_current(disk, index, disk->stable[index], floor))
		world_violation("volatile: grain %u of LUN %td has write %u stable, and not %u",
				index, disk - disks, disk->stable[index], floor);
}

static void check_read(const struct request *request, const struct disk *disk)
{
	for_each_grain(index, &request->io)
	{
		uint32_t number =
			grain_number(disk, grain_in(&request->io, index), index, "a read");

		if (!grain_is_current(disk, index, number, request->floors[index]))
			world_violation("overtaken: a read of LUN %td has write %u in grain %u, "
					"though %u was acknowledged",
					disk - disks, number, index, request->floors[index]);
	}
}

static void acknowledge_write(const struct request *request, struct disk *disk)
{
	for_each_grain(index, &request->io)
	{
		disk->acknowledged[index] = MAX(disk->acknowledged[index], request->number);
		request->user->written[index] = MAX(request->user->written[index], request->number);
		disk_check_grain(disk, index);
		if (request->io.flags & IO_FUA)
			check_stable(disk, index, request->number);
	}
	tallies[TALLY_FLUSHES] += request->io.flags & IO_FUA;
}

static void judge_success(const struct request *request)
{
	const struct user *user = request->user;
	struct disk *disk = &disks[user->lun];
	enum io_op op = request->io.op;

	tallies[TALLY_REQUESTS]++;
	if (request->must_fail && request->failed_flushes == user->failed_flushes)
		world_violation("deferred: a flush of LUN %u succeeded after a write was lost",
				user->lun);
	if (op == IO_WRITE || op == IO_ZERO)
		acknowledge_write(request, disk);
	/* Only writes are kept from a disk that has been swapped in. */
	if (disk->stranger_used_ns >= request->started_ns)
		return;
	if (op == IO_READ)
		check_read(request, disk);
	for (uint32_t index = 0; op == IO_FLUSH && index < DISK_GRAINS; index++)
		check_stable(disk, index, request->floors[index]);
	tallies[TALLY_FLUSHES] += op == IO_FLUSH;
}

static void judge_failure(const struct request *request)
{
	struct user *user = request->user;
	struct tenure *tenure = user->tenure;
	bool is_failed_flush = request->io.op == IO_FLUSH && request->io.error == -EIO;

	if (is_failed_flush) {
		tallies[TALLY_FAILED_FLUSHES] += tenure->owes_failed_flush;
		tenure->owes_failed_flush = false;
		user->failed_flushes++;
	}
	if (!user->is_open || user->options.no_path_timeout_ms != WAIT_FOREVER ||
	    tenure->is_evicted || tenure->was_forgotten)
		return;
	if (!is_failed_flush || tenure->flushes_that_may_fail-- == 0)
		world_violation("failed: request %u of LUN %u ended with %d", request->number,
				user->lun, request->io.error);
}

static void free_request(struct request *request)
{
	request->user->busy--;
	io_release(&request->io);
	list_remove(&request->node);
	free(request);
}

static void on_done(struct io_request *io)
{
	struct request *request = container_of(io, struct request, io);
	struct user *user = request->user;

	world_trace("LUN %u: request %u ends with %d", user->lun, request->number, io->error);
	request->is_done = true;
	if (!user->process->is_dead)
		(io->error ? judge_failure : judge_success)(request);
	if (io->segments && network_exposes(request->own_memory, io->length))
		world_violation("a client's memory came back within the target's reach");
	if (io->buffer) {
		if (network_exposes(io->buffer, io->length))
			world_violation("a buffer came back within the target's reach");
		memset(io->buffer, 0xee, io->length);
	}
	if (!user->keeps_buffers)
		free_request(request);
}

static void submit(struct io_request *io)
{
	struct request *request = container_of(io, struct request, io);
	struct user *user = request->user;
	struct disk *disk = &disks[user->lun];

	request->number = ++disk->last_number;
	if (io->op == IO_READ || io->op == IO_FLUSH)
		memcpy(request->floors, io->op == IO_READ ? disk->acknowledged : user->written,
		       sizeof(request->floors));
	if (io->op == IO_WRITE) {
		for_each_grain(index, io)
			grain_fill(disk, grain_in(io, index), index, request->number);
	} else if (io_changes_disk(io->op) && !user->process->is_dead) {
		for_each_grain(index, io) disk->zeroed[index] = request->number;
	} else if (io->op == IO_FLUSH && !user->process->is_dead) {
		request->must_fail = user->tenure->owes_failed_flush;
		request->failed_flushes = user->failed_flushes;
		if (user->tenure->owes_alarm)
			world_violation("deferred: LUN %u lost a write with no alarm", user->lun);
	}
	world_trace("LUN %u: request %u of process %u, queue %td, is op %d on blocks %g+%g%s",
		    user->lun, request->number, user->process->number,
		    request->client - user->clients, io->op, (double)io->offset / BLOCK_BYTES,
		    (double)io->length / BLOCK_BYTES, io->flags & IO_FUA ? " with FUA" : "");
	io_submit(request->client, io);
}

static bool write_same_blocks(const struct io_request *a, const struct io_request *b)
{
	return io_changes_disk(a->op) && io_changes_disk(b->op) &&
	       a->offset / BLOCK_BYTES < howmany(b->offset + b->length, BLOCK_BYTES) &&
	       b->offset / BLOCK_BYTES < howmany(a->offset + a->length, BLOCK_BYTES);
}

/* Only one queue keeps overlapping writes in order. NULL if no queue will do. */
static struct io_client *choose_client(struct user *user, const struct io_request *io)
{
	struct io_client *client = NULL;

	list_for_each(node, &user->requests) {
		const struct request *other = request_at(node);

		if (!write_same_blocks(io, &other->io))
			continue;
		if (client && client != other->client)
			return NULL;
		client = other->client;
	}
	return client ? client : &user->clients[world_random(user->client_count)];
}

static void start(struct user *user, enum io_op op, unsigned int flags, uint32_t offset,
		  uint32_t length)
{
	const struct io_request io = {
		.op = op,
		.flags = flags,
		.offset = offset,
		.length = length,
		.ready = submit,
		.done = on_done,
	};
	struct io_client *client = choose_client(user, &io);
	bool has_data = op == IO_READ || op == IO_WRITE;
	bool is_own = has_data && user->has_own_memory;

	if (!client)
		return;

	struct request *request = world_allocate(sizeof(*request) + (is_own ? length : 0));

	request->io = io;
	request->user = user;
	request->client = client;
	request->started_ns = world_now_ns();
	list_append(&user->requests, &request->node);
	user->busy++;
	if (is_own)
		use_own_memory(request);
	if (!has_data || is_own || io_prepare(client, &request->io, length))
		submit(&request->io);
}

void load_flush(struct user *user)
{
	start(user, IO_FLUSH, 0, 0, 0);
}

void load_add(struct user *user, unsigned int count)
{
	static const enum io_op ops[] = { IO_READ,  IO_WRITE, IO_WRITE, IO_WRITE,
					  IO_WRITE, IO_ZERO,  IO_TRIM,	IO_FLUSH };

	for (; count > 0 && user->busy < USER_DEPTH && !user->process->is_dead; count--) {
		enum io_op op = ops[world_random(ARRAY_LENGTH(ops))];
		uint32_t unit = op == IO_READ || user->has_own_memory || !one_in(3) ? BLOCK_BYTES
										    : GRAIN_BYTES;
		uint32_t length =
			(1 + world_random(REQUEST_GRAINS_MAX * GRAIN_BYTES / unit)) * unit;
		uint32_t offset =
			world_random((DISK_BLOCKS * BLOCK_BYTES - length) / unit + 1) * unit;

		if (op == IO_FLUSH)
			load_flush(user);
		else
			start(user, op, io_changes_disk(op) && one_in(8) ? IO_FUA : 0, offset,
			      length);
	}
}

void load_prove_paths(struct user *user)
{
	bool has_own_memory = user->has_own_memory;

	/* A block in pieces shows nothing, nor does one that comes while paths are compared. */
	user->has_own_memory = false;
	for (unsigned int i = 0; i < 2 * network.path_count; i++) {
		world_pause(100);
		start(user, IO_WRITE, 0, 0, BLOCK_BYTES);
		world_wait_until(!user->busy, "a first write");
	}
	user->has_own_memory = has_own_memory;
}

void load_flood(struct user *user, unsigned int count)
{
	while (count-- > 0)
		start(user, IO_READ, 0, 0, DISK_BLOCKS * BLOCK_BYTES);
}

void load_release_buffers(struct user *user)
{
	user->keeps_buffers = false;
	list_for_each(node, &user->requests)
		if (request_at(node)->is_done || io_withdraw(&request_at(node)->io))
			free_request(request_at(node));
}

size_t load_held_bytes(const struct user *user)
{
	size_t bytes = 0;

	list_for_each(node, &user->requests)
		if (request_at(node)->io.buffer)
			bytes += request_at(node)->io.length;
	return bytes;
}

uint64_t load_longest_wait_ms(const struct user *user)
{
	return user->busy ? world_ms_since(request_at(user->requests.next)->started_ns) : 0;
}

void load_start(struct user *user)
{
	user->has_own_memory = one_in(4);
	user->client_count = volume_queue_count(user->volume);
	for (unsigned int i = 0; i < user->client_count; i++)
		io_client_open(&user->clients[i], volume_queues(user->volume)[i].io, SIZE_MAX);
}

static void on_drained(struct io_client *client)
{
}

void load_stop(struct user *user, uint64_t grace_ms)
{
	load_release_buffers(user);
	for (unsigned int i = 0; i < user->client_count; i++)
		io_drain(&user->clients[i], grace_ms, on_drained);
	world_wait_until(!user->busy, "abandoned requests");
	for (unsigned int i = 0; i < user->client_count; i++)
		io_client_close(&user->clients[i]);
}
